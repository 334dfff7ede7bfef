"""An HTTP response from a relay nearby, whole and as the network may cut it up."""

import contextlib

from agent_comm.transports.http.fast_post import _Reading

WORDS = ("\r\n", "\r\n\r\n", "HTTP/1.0 ", "content-length: ", "transfer-encoding: chunked", "connection: close", "101")

_SEEDS = [
    b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nSignature: sig=:YQ==:\r\n\r\nhello",
    b"HTTP/1.1 403 No\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhe\r\n3;x=y\r\nllo\r\n0\r\nsignature: late\r\n\r\n",
    b"HTTP/1.1 103 Early\r\nlink: </>\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n",
    b"HTTP/1.0 502 Bad Gateway\r\n\r\nUntil the connection ends",
    b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\naHTTP/1.1 500 Again\r\ncontent-length: 1\r\n\r\nb",
]


def _read(data, step):
    reading = _Reading(lambda size: None)
    try:
        for at in range(0, len(data), step):
            reading.feed(data[at : at + step])
            if reading.is_whole:
                break
    except ConnectionError:
        return None
    return reading.response() if reading.is_whole or reading.ends_with_connection else None


def check(data):
    """Junk behind a response is an error only if it comes with it, so the pieces may succeed where the whole fails."""
    whole = _read(data, len(data) or 1)
    for step in (1, 7):
        pieces = _read(data, step)
        assert whole is None or pieces == whole
        assert pieces is None or (pieces.status >= 200 and len(pieces.body) < len(data))


@contextlib.contextmanager
def target(_):
    assert [_read(seed, 1).body for seed in _SEEDS] == [b"hello", b"hello", b"", b"Until the connection ends", b"a"]
    yield _SEEDS, check
