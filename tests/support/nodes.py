"""A real node in a temporary folder, with its command line, relay process and MCP server."""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from unittest import mock

import typer

from agent_comm import Client
from agent_comm.cli import main
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.mesh import identity
from support import wait_until
from support.homes import open_home


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@cache
def _parser(wanted, build=main.build):
    """Making it takes longer than most commands do."""
    return typer.main.get_command(build(wanted))


def cli(*arguments, stdin=b""):
    """The command line inside this process, which saves half a second over starting one."""
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="") for _ in range(2))
    with (
        mock.patch.multiple(sys, stdin=io.TextIOWrapper(io.BytesIO(stdin)), stdout=out, stderr=err),
        mock.patch.object(main, "build", _parser),
    ):
        code = main.run([str(argument) for argument in arguments])
    return Ran(code, *(stream.detach().getvalue().decode() for stream in (out, err)))


def process(*arguments, stdin=b"", **options):
    """The command line as a process of its own."""
    command = [sys.executable, "-m", "agent_comm", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=120, **options)
    return Ran(done.returncode, *(text.decode().replace(os.linesep, "\n") for text in (done.stdout, done.stderr)))


class Tools:
    """An MCP client whose calls return the parsed result."""

    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        return json.loads((await self.client.call_tool(tool, arguments)).content[0].text)


class Node:
    root = ""
    """What a path that the node gives needs before it, to be opened from here."""

    def __init__(self, home, name):
        self.home = home
        self.name = name
        self.log = home.with_name(f"{home.name}.log")
        self.command = [sys.executable, "-m", "agent_comm", "--home", str(home)]
        self.relay = None
        self.port = 0
        self._open = contextlib.ExitStack()
        self.create()

    def create(self):
        with contextlib.closing(open_home(self.home)) as spool, spool.write() as tx:
            identity.rename(tx, self.name)

    def close(self):
        self.kill()
        self._open.close()
        self.__dict__.pop("spool", None)

    @cached_property
    def spool(self):
        return self._open.enter_context(contextlib.closing(open_spool(Home(self.home))))

    @property
    def id(self):
        with self.spool.read() as db:
            return db.meta("node")

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def configure(self, text):
        """Takes effect in whatever is opened afterwards."""
        (self.home / "config.toml").write_text(text)

    def client(self, name, **options):
        return self._open.enter_context(Client(name, self.home, **options))

    def cli(self, *arguments, stdin=b""):
        return cli("--home", self.home, *arguments, stdin=stdin)

    def json(self, *arguments, stdin=b""):
        """A command that must succeed."""
        ran = self.cli(*arguments, "--json", stdin=stdin)
        assert ran.code == 0, ran.err
        return ran.json

    def serve(self, *flags, host="127.0.0.1", env=None, prefix=()):
        """Starts the relay, on the same port as last time, and returns once it answers."""
        command = [*prefix, *self.command, "serve", "--host", host, "--port", str(self.port), "--json", *flags]
        with self.log.open("ab") as log:
            self.relay = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, env={**os.environ, **(env or {})}
            )
        self.facts = json.loads(self.relay.stdout.readline() or "{}")
        assert "port" in self.facts, self.log.read_text()
        self.port = self.facts["port"] or 0
        return self

    def stop(self):
        relay, self.relay = self.relay, None
        relay.terminate()
        relay.communicate(timeout=30)
        self._keep_port()
        # Windows has no SIGTERM: there, this was a kill.
        assert relay.returncode == 0 or sys.platform == "win32", self.log.read_text()

    def kill(self):
        if self.relay is not None:
            relay, self.relay = self.relay, None
            relay.kill()
            relay.communicate()
            self._keep_port()

    def _keep_port(self):
        """Or another test may be given it. On Linux, a socket that does not listen still lets the relay come back."""
        if self.port and sys.platform == "linux":
            keeper = self._open.enter_context(socket.socket())
            keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            with contextlib.suppress(OSError):
                keeper.bind(("127.0.0.1", self.port))

    def join(self, inviter, *flags, guest=False):
        self.json("join", inviter.json("invite", *["--guest"] * guest, *flags)["token"])
        return self

    def peer(self, name):
        """As `peers` shows it, or None."""
        from agent_comm.node.agents import peer_list

        return next((peer for peer in peer_list.list_peers(self.spool)["peers"] if peer["name"] == name), None)

    def agent(self, address):
        """As `agents` shows it, or None."""
        from agent_comm.node.agents import registry

        return next(
            (agent for agent in registry.list_agents(self.spool)["agents"] if agent["address"] == address), None
        )

    def await_online(self, *names):
        wait_until(lambda: all((self.peer(name) or {}).get("online") for name in names))

    @contextlib.asynccontextmanager
    async def mcp(self, *flags, env=None, cwd=None, **options):
        """The official client, on a real stdio server."""
        import mcp

        arguments = [*self.command[1:], "mcp", *flags]
        server = mcp.StdioServerParameters(
            command=sys.executable, args=arguments, env={**os.environ, **(env or {})}, cwd=cwd
        )
        async with mcp.Client(server, **options) as client:
            yield Tools(client)


@contextlib.contextmanager
def served_pair(tmp_path_factory):
    """As the fixture `pair`, for one of a wider scope."""
    laptop, desk = (Node(tmp_path_factory.mktemp(name) / "home", name) for name in ("laptop", "desk"))
    with contextlib.closing(laptop), contextlib.closing(desk):
        desk.join(laptop.serve()).serve()
        laptop.await_online("desk")
        yield laptop, desk
    assert "Traceback" not in laptop.log.read_text() + desk.log.read_text()
