"""`agent-comm demo`: two real relays on loopback. Every line that it prints reports what has just been checked."""

import contextlib
import filecmp
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agent_comm.client import Client
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail.messages import Message
from agent_comm.service.manager import wait_for

_STEP_SECONDS = 30.0


def _failed(what: str) -> AgentCommError:
    return AgentCommError(f"The demo failed: {what}", code="demo_failed")


class _Device:
    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.home = folder / name
        self._log = folder / f"{name}.log"
        self._command = [sys.executable, "-m", "agent_comm", "--home", str(self.home)]
        self._relay: subprocess.Popen[bytes] | None = None
        self._port = 0

    def run(self, *arguments: str) -> Any:
        done = subprocess.run([*self._command, *arguments, "--json"], stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise _failed(f"{arguments[0]} on {self.name} said: {done.stderr.decode(errors='replace').strip()}")
        return json.loads(done.stdout)

    def start(self) -> str:
        serve = [*self._command, "serve", "--host", "127.0.0.1", "--port", str(self._port), "--json"]
        with self._log.open("ab") as log:
            self._relay = subprocess.Popen(serve, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log)
        first_line = self._relay.stdout.readline() if self._relay.stdout else b""
        self._port = json.loads(first_line or "{}").get("port")
        if not self._port:
            raise _failed(f"the relay of {self.name} did not start: {self._log.read_text(errors='replace').strip()}")
        return f"http://127.0.0.1:{self._port} (pid {self._relay.pid})"

    def stop(self) -> None:
        if self._relay is not None:
            relay, self._relay = self._relay, None
            relay.kill()
            relay.communicate()


def _await(what: str, condition: Callable[[], object]) -> None:
    if not wait_for(condition, _STEP_SECONDS):
        raise _failed(f"waited {_STEP_SECONDS:g} s for {what}.")


def _receive(client: Client, id: str) -> Message:
    mail = client.poll(wait=_STEP_SECONDS)
    if [message.id for message in mail] != [id]:
        raise _failed(f"{client.name} should have got {id} once, and got {[message.id for message in mail]}.")
    client.ack(id)
    return mail[0]


def run(tell: Callable[[str], None]) -> None:
    # The user's own settings must not reach the throw-away nodes, and a SIGTERM must still clean up.
    for name in [name for name in os.environ if name.startswith("AGENT_COMM_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agent-comm-demo-")))
        laptop, desk = _Device(folder, "laptop"), _Device(folder, "desk")
        tell("1. Two nodes start, each with its own keys, spool and relay process.")
        for device in (laptop, desk):
            stack.callback(device.stop)
            device.run("init", "--name", device.name)
            tell(f"   {device.name} listens at {device.start()}")
        ana = stack.enter_context(Client("ana", laptop.home))
        bob = stack.enter_context(Client("bob", desk.home, capabilities=["review"]))

        tell("2. They pair once: laptop invites, desk joins.")
        joined = desk.run("join", laptop.run("invite")["token"])
        tell(f"   desk is a {joined['role']}, and knows {', '.join(joined['peers'])}")
        _await("laptop to learn of bob", lambda: ana.discover("review"))
        reviewer = ana.discover("review")[0]["address"]
        tell(f"   ana asks who can review, and finds {reviewer}")

        tell("3. A task and its reply cross, sealed.")
        task = ana.send(reviewer, "Please review the CSV export.", subject="Review", priority="high")
        got = _receive(bob, task)
        tell(f'   bob got "{got.body}" from {got.from_agent}, and acknowledged it')
        answer = _receive(ana, bob.reply(got, "Reviewed: it is good to ship."))
        tell(f'   ana got "{answer.body}" from {answer.from_agent}')
        _await("the ack to reach laptop", lambda: ana.status(task)["status"] == "acked")
        tell("   ana sees her task as: acked")

        tell("4. A file crosses too.")
        (export := folder / "export.csv").write_text("".join(f"{n},{n * n}\n" for n in range(200_000)))
        got = _receive(bob, ana.send(reviewer, "Here is the export.", attachments=[export]))
        (saved,) = bob.save(got, folder / "saved")
        if not filecmp.cmp(export, saved.path or "", shallow=False):
            raise _failed(f"{saved.name} arrived changed.")
        tell(f"   bob got {saved.name} ({saved.size:,} bytes), and saved a copy that matches ana's byte for byte")

        tell("5. desk's relay is killed, and ana writes to bob all the same.")
        desk.stop()
        later = ana.send(reviewer, "One more thing: tag the release.")
        _await("laptop to notice", lambda: not laptop.run("peers")["peers"][0]["online"])
        tell(f"   laptop sees desk as offline: {laptop.run('peers')['peers'][0]['last_error']}")
        if (status := ana.status(later)["status"]) != "outbound" or bob.poll():
            raise _failed(f"the message should be waiting on laptop, and is {status}.")
        tell(f"   the message waits on laptop's disk as: {status}")

        tell("6. desk comes back.")
        tell(f"   desk listens at {desk.start()}")
        tell(f'   bob got "{_receive(bob, later).body}"')
        _await("the ack to reach laptop", lambda: ana.status(later)["status"] == "acked")
        if bob.poll():
            raise _failed("bob got a message twice.")
        tell("   ana sees it as: acked, and bob got it once")
    tell("Done. The relays are stopped and the nodes deleted.")
