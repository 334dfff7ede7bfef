"""Installations of agent-comm that a test can upgrade under running programs, and nodes that run from them."""

import contextlib
import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest

from agent_comm.node.spool import migrations
from support.frozen import HOMES
from support.nodes import Node, Ran

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "a9ecf24"
_INNER = ("crypto", "deploy", "node", "relay", "transports")


def first_release_source(folder):
    command = ["git", "-C", ROOT, "archive", FIRST_RELEASE]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if archive is None or archive.returncode:
        pytest.skip(f"there is no git history with commit {FIRST_RELEASE}, so its transcript is replayed instead")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return folder


def present_source(folder):
    for name in ("app", "agent_comm_mcp", *_INNER):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def first_format_home(folder):
    """A home that the first release left, with mail in it. Returns its spool's file."""
    frozen = json.loads((HOMES / "format-9.json").read_text(encoding="utf-8"))["nodes"]["desk"]
    (folder / "keys").mkdir(mode=0o700, parents=True)
    for name, content in frozen["keys_hex"].items():
        (folder / "keys" / name).write_bytes(bytes.fromhex(content))
    with contextlib.closing(sqlite3.connect(folder / "coordination.db")) as connection:
        connection.executescript("\n".join(["PRAGMA synchronous = OFF;", *frozen["sql"]]))
    return folder / "coordination.db"


def stored_format(spool_file):
    with contextlib.closing(sqlite3.connect(spool_file)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def _pip(*arguments):
    done = subprocess.run([sys.executable, "-m", "pip", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def wheel_of(source):
    _pip("wheel", "--no-deps", "--wheel-dir", source / "dist", source)
    return next((source / "dist").glob("*.whl"))


class Environment:
    """A virtual environment of its own for agent-comm. It borrows the dependencies of the one that runs the tests."""

    def __init__(self, folder):
        venv.create(folder, symlinks=os.name != "nt")
        paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
        self.python = shutil.which("python", path=paths["scripts"])
        self.package = Path(paths["purelib"], "agent_comm")
        self.package.with_name("borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def pip_install(self, wheel):
        _pip("--python", self.python, "install", "--no-deps", "--no-index", "--no-compile", "--force-reinstall", wheel)

    @contextlib.contextmanager
    def _replacing(self):
        """Yields a copy of this code, and then installs it at one stroke, so that no program restarts on half of it."""
        new, old = (self.package.with_name(name) for name in ("new", "old"))
        # With the bytecode, which stays valid because the files keep their times. Other tests may be writing more.
        for name in ("app", *_INNER):
            shutil.copytree(ROOT / name, new / name.removeprefix("app"), ignore=shutil.ignore_patterns("*.pyc.*"))
        yield new
        if self.package.exists():
            self.package.rename(old)
        new.rename(self.package)
        shutil.rmtree(old, ignore_errors=True)

    def lay_out(self):
        """Puts in this code, as an installer would and in a fraction of its time."""
        with self._replacing():
            return self

    def lay_out_next(self, *, new_format, every_module=None):
        """Replaces the installed code with a later version, 99.0.0. `every_module` is the text to give them all."""
        with self._replacing() as package:
            release = package / "node" / "release.py"
            release.write_text(f'{release.read_text()}VERSION = "99.0.0"\n')
            if new_format:
                added = package / "node" / "spool" / "migrations" / f"{migrations.VERSION + 1:04}_next.sql"
                added.write_text("CREATE TABLE next (x);\n")
            for module in package.rglob("*.py") if every_module else ():
                module.write_text(every_module)


class InstalledNode(Node):
    """Only the programs of its environment open its home."""

    def __init__(self, environment, home, name):
        self.environment = environment
        super().__init__(home, name)

    def create(self):
        self.command[0] = self.environment.python
        self.json("init", "--name", self.name)

    def cli(self, *arguments, stdin=b""):
        done = subprocess.run([*self.command, *map(str, arguments)], input=stdin, capture_output=True, timeout=600)
        return Ran(done.returncode, done.stdout.decode(), done.stderr.decode())

    def start(self, *arguments):
        """A program that keeps running, until the node is closed at the latest."""
        with self.log.open("ab") as log:
            program = subprocess.Popen(
                [*self.command, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self._open.enter_context(program)
        self._open.callback(program.terminate)
        return program

    def start_mcp(self, *flags):
        return McpServer(self.start("mcp", *flags))


class McpServer:
    def __init__(self, process):
        self.process = process
        client = {"name": "test", "version": "1"}
        self._ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._tell(method="notifications/initialized")

    def _tell(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def _ask(self, method, **params):
        self._tell(id=1, method=method, params=params)
        while "id" not in (answer := json.loads(self.process.stdout.readline())):
            pass
        return answer["result"]

    def __call__(self, tool, **arguments):
        return json.loads(self._ask("tools/call", name=tool, arguments=arguments)["content"][0]["text"])
