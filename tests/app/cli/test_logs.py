import io
import logging
import sys
import threading

import pytest

from agent_comm.cli import logs


@pytest.fixture
def written(monkeypatch):
    """Starts the logging of `serve`, and gives what it has written."""
    monkeypatch.setenv("AGENT_COMM_LOG_LEVEL", "debug")
    for owner, name in ((sys, "excepthook"), (threading, "excepthook"), (logging, "raiseExceptions")):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.start()
    logging.root.handlers[0].setStream(stream := io.StringIO())
    yield lambda: stream.getvalue().splitlines()
    logging.getLogger("agent_comm").setLevel(logging.NOTSET)


log = logging.getLogger("agent_comm.test")
MAIL = "the launch code"


def test_other_peoples_text_forges_no_line_and_moves_no_terminal(written):
    log.warning("From %s", "a\n2026-01-01 00:00:00 INFO forged\r\x1b[2J\x9b\x85\u2028\u202e" + "x" * 100_000)
    (line,) = written()
    assert line.isprintable() and len(line) < 5000


def test_a_failure_is_one_line_that_says_where_and_quotes_no_value(written):
    try:
        try:
            int(MAIL)
        except ValueError as error:
            raise ExceptionGroup("several", [KeyError(MAIL).with_traceback(error.__traceback__)]) from None
    except ExceptionGroup as group:
        group.exceptions[0].__cause__ = OSError(28, "No space left")
        log.exception("It failed.")
        sys.excepthook(type(group), group, None)
    first, second = written()
    assert "Traceback: KeyError at " in first and "test_logs:" in first and "No space left" in first
    assert "CRITICAL" in second and MAIL not in first + second


def test_a_librarys_line_keeps_its_opening_words_only(written):
    library = logging.getLogger("library")
    library.warning(f"Failed to validate request: input_value={MAIL!r}")
    library.warning("Bad value %s", MAIL)
    library.info("chatter")
    log.warning("%d", MAIL)
    assert [line.split(" ", 2)[2] for line in written()] == [
        "WARNING library: Failed to validate request",
        "WARNING library: Bad value",
    ]


@pytest.mark.parametrize("secret", ["acmcp_" + "5e" * 32, "acsig_" + "5e" * 9, "acinv1" + "q" * 90, "5E" * 32])
def test_a_secret_that_reaches_a_line_is_hidden(written, secret):
    log.debug('No agent "%s" at nats://ana:p@ss@host:4222/x', secret)
    assert written()[0].endswith('No agent "[hidden]" at nats://[hidden]@host:4222/x')


def test_a_flood_of_one_line_is_cut_and_counted_and_hides_no_other(written, clock):
    logging.root.handlers[0].filters = [logs.Limiter(clock)]
    for number in range(1001):
        if number == 1000:
            log.warning("Something else")
            clock.advance(60)
        log.warning("Refused %d", number)
    lines = written()
    assert len(lines) == logs.LINES_A_MINUTE + 2
    assert "left out" in lines[-3] and "Something else" in lines[-2] and "980 lines like this" in lines[-1]
    for number in range(100):
        log.info("Answered %d", number)
    assert len(written()) == len(lines) + 100
