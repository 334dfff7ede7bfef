"""What a transfer holds, validly sealed and named: any bytes, and a well-formed head with any texts and manifest."""

import contextlib
import hashlib
import json
import shutil
from pathlib import Path

from agent_comm.crypto.encoding import b64, frame
from agent_comm.crypto.segments import SegmentCipher
from agent_comm.node.federation.wire import RawEnvelope, Sync
from agent_comm.node.transfers import answering
from agent_comm.node.transfers.table import TransferTable
from agent_comm.node.transfers.wire import Head
from fuzz.world import world
from support.network import at_once, finish, store

WORDS = ("../x", "/etc/x", ".git/config", "a/.GIT/x", "CON", "a", "A", "a/b", "a//b", "a\\b", "C:x", "a.", "git~1")
ID, _KEY = "1" * 32, bytes(range(32))


def sealed(plain):
    return SegmentCipher(_KEY, ID).seal(0, plain)


def item_for(plain, head_size):
    sha256 = hashlib.sha256(plain[:head_size]).hexdigest()
    transfer = {"id": ID, "key": b64(_KEY), "size": len(plain), "head_size": head_size, "head_sha256": sha256}
    content = {"from": "ana", "timestamp": "2027-01-15T08:00:00Z", "payload_type": "text"}
    return {"kind": "message", "id": "long", "to": "bob", "ttl": 60, "content": content, "transfer": transfer}


def _transfer(data):
    """A JSON object's values become a head's texts, and what follows its line the files. Other bytes are a head."""
    line, _, files = data.partition(b"\n")
    with contextlib.suppress(ValueError, RecursionError, AttributeError):
        if not isinstance((given := json.loads(line)).get("body"), int):
            texts = {name: text if isinstance(text, str) else json.dumps(text) for name, text in given.items()}
            parts = [text.encode(errors="surrogatepass") for text in texts.values()]
            head = frame(dict(zip(texts, map(len, parts), strict=True)), *parts)
            return head + files, len(head)
    return data, len(data)


@contextlib.contextmanager
def target(folder):
    with world(folder) as made:
        desk, laptop = made.desk, made.laptop

        def check(data):
            protocol, (plain, head_size) = made.reset(), _transfer(data or b" ")
            shutil.rmtree(root := desk.home.path / "files", ignore_errors=True)
            envelope = made.seal(laptop, protocol, [item_for(plain, head_size)])
            store(protocol, laptop.id, Sync("", 0, [], envelopes=[RawEnvelope(envelope.to_bytes())]))
            table = TransferTable(protocol, at_once)
            finish(answering.answer(table, laptop.id, Head(laptop.id, ID, desk.id, len(plain)).encode(sealed(plain))))
            finish(table.deliver(table.take_whole(1)))
            assert not desk.value("SELECT count(*) FROM incoming"), "it was neither stored nor refused"
            files = [each for message in made.use(protocol) for each in message.attachments]
            assert {Path(each.path).resolve() for each in files} == set(filter(Path.is_file, root.resolve().rglob("*")))
            assert all(hashlib.sha256(Path(each.path).read_bytes()).hexdigest() == each.sha256 for each in files)

        def listed(name, content):
            return {"name": name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}

        files = [listed("a", b"one") | {"executable": True}, listed("logs/b.txt", b"two"), listed("logs/c", b"")]
        texts = {"body": "Grüße", "payload_data": {"n": [1]}, "metadata": {"extra": {"a": 1}}}
        with_files = texts | {"attachments": [each | {"media_type": "text/plain"} for each in files]}
        yield [json.dumps(with_files).encode() + b"\nonetwo", json.dumps(texts).encode(), b'{"body":2}\nhi'], check
