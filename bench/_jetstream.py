"""The reference: NATS JetStream with file storage, doing the same job through nats-py.

Between two nodes, each server has a stream of its own and the second sources the first's over a leaf connection. So a
send is confirmed by the sender's own machine, the other may be away meanwhile, and mail is read from the reader's.
"""

import asyncio
import contextlib
import re
import shutil
import subprocess
import time
from collections.abc import AsyncIterator, Iterator
from multiprocessing.connection import Connection

import _nats
import _rig
import nats
import uvloop
from _shaper import Cable
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api

_CONFIG = """
server_name: {name}
listen: "127.0.0.1:{port}"
jetstream {{ store_dir: "{folder}/{name}", domain: {name}, {sync} }}
leafnodes {{ {leaf} }}
"""


def version() -> str:
    found = shutil.which("nats-server") and subprocess.run(["nats-server", "-v"], capture_output=True, text=True).stdout
    numbers = re.search(r"(\d+)\.(\d+)\.\d+", found or "")
    if not numbers or (int(numbers[1]), int(numbers[2])) < (2, 10):
        raise SystemExit(
            f"This needs nats-server 2.10 or later on PATH, and found {numbers[0] if numbers else 'none'}. "
            "docs/internals/performance.md says where to get it."
        )
    return numbers[0]


@contextlib.asynccontextmanager
async def _client(url: str) -> AsyncIterator[JetStreamContext]:
    connection = await nats.connect(url)
    try:
        yield connection.jetstream(timeout=60)
    finally:
        await connection.close()


class JetStream:
    def __init__(self, near: str, far: str) -> None:
        self._near, self._far = near, far
        uvloop.run(self._make_streams())

    async def _make_streams(self) -> None:
        async with _client(self._near) as near, _client(self._far) as far:
            await near.add_stream(name="local", subjects=["local"], retention=api.RetentionPolicy.WORK_QUEUE)
            await near.add_stream(name="outbox", subjects=["mail"])
            source = api.StreamSource("outbox", external=api.ExternalStream("$JS.near.API"))
            await far.add_stream(name="inbox", sources=[source])
            await far.add_consumer(
                "inbox", durable_name="bob", deliver_subject="to.bob", max_ack_pending=-1, ack_wait=600
            )

    def local_cycles(self, bodies: list[str]) -> list[str]:
        async def run() -> list[str]:
            async with _client(self._near) as js:
                inbox, read = await js.pull_subscribe("local", "bob"), []
                for body in bodies:
                    await js.publish("local", body.encode())
                    (message,) = await inbox.fetch(1)
                    await message.ack_sync()
                    read.append(message.data.decode())
                return read

        return uvloop.run(run())

    def send(self, batches: Iterator[list[str]]) -> None:
        async def run() -> None:
            async with _client(self._near) as js:
                for batch in batches:
                    if len(batch) == 1:
                        await js.publish("mail", batch[0].encode())
                    else:
                        await asyncio.gather(*[await js.publish_async("mail", body.encode()) for body in batch])

        uvloop.run(run())

    def receive(self, count: int, sender: Connection, in_turn: bool) -> list[tuple[str, float]]:
        """A push consumer, which is this client's quickest. Only the last ack is waited for."""

        async def run() -> list[tuple[str, float]]:
            arrivals: list[tuple[str, float]] = []
            done = asyncio.Event()

            async def take(message: Msg) -> None:
                arrivals.append((_rig.label(message.data.decode()), time.monotonic()))
                await (message.ack_sync() if in_turn or len(arrivals) == count else message.ack())
                if in_turn:
                    sender.send("next")
                if len(arrivals) == count:
                    done.set()

            async with _client(self._far) as js:
                await js.subscribe("mail", stream="inbox", durable="bob", cb=take, manual_ack=True)
                sender.send("ready")
                await asyncio.wait_for(done.wait(), 600)
            return arrivals

        return uvloop.run(run())


@contextlib.contextmanager
def servers(*, always: bool, cable: Cable | None = None) -> Iterator[JetStream]:
    near, far, leaf = _nats.free_ports(3)
    dialled = cable.to(leaf) if cable else leaf
    with _rig.scratch() as folder, contextlib.ExitStack() as stack:
        for name, port, link, ready in (
            ("near", near, f'listen: "127.0.0.1:{leaf}"', "Server is ready"),
            ("far", far, f'remotes: [{{url: "nats://127.0.0.1:{dialled}"}}]', "Leafnode connection created"),
        ):
            config, log = folder / f"{name}.conf", folder / f"{name}.log"
            sync = "sync_interval: always" if always else ""
            config.write_text(_CONFIG.format(name=name, port=port, folder=folder, sync=sync, leaf=link))
            server = stack.enter_context(subprocess.Popen(["nats-server", "-c", config, "-l", log]))
            stack.callback(server.terminate)
            _rig.wait(lambda log=log, ready=ready: log.exists() and ready in log.read_text(), 20)
        yield JetStream(f"nats://127.0.0.1:{near}", f"nats://127.0.0.1:{far}")
