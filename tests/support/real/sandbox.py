"""A network namespace with loopback alone, a scratch HOME, an empty environment, and terminals under tmux."""

import contextlib
import itertools
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

# Runs inside. It hands the test two sockets that listen there, and lives until the test closes their connection.
_HOLDER = """
import os, socket, subprocess, sys
ip, mount, private, *shared = sys.argv[1:]
subprocess.run([ip, "link", "set", "lo", "up"], check=True)
for name in shared:
    os.mkdir(f"{private}/{name}")
    subprocess.run([mount, "--bind", f"/tmp/{name}", f"{private}/{name}"], check=True)
subprocess.run([mount, "--rbind", private, "/tmp"], check=True)
test, listeners = socket.socket(fileno=0), [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
socket.send_fds(test, [b"x"], [listener.fileno() for listener in listeners])
test.recv(1)
"""


class Unavailable(Exception):
    """This machine cannot make a sandbox."""


def _program(name):
    found = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    if found is None:
        raise Unavailable(f"{name} is not installed")
    return found


class Sandbox:
    """It has its own process ids, so nothing that a client starts outlives `close`.

    It has its own /tmp too, where clients keep sockets through which they would find the user's real sessions.
    """

    def __init__(self, user_folder, programs):
        unshare, nsenter, ip, mount, self._tmux = map(_program, ("unshare", "nsenter", "ip", "mount", "tmux"))
        # Short, since a socket's path may have only about a hundred bytes
        self._sockets, self._private = tempfile.TemporaryDirectory(), tempfile.TemporaryDirectory()
        needed = map(Path, (user_folder, programs, self._sockets.name, sys.prefix, __file__))
        shared = {path.parts[2] for path in needed if path.is_relative_to("/tmp")}
        self.user_folder = Path(user_folder)
        self.environment = {"HOME": str(user_folder), "PATH": f"{programs}:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self._connection, theirs = socket.socketpair()
        as_root = ["--map-root-user"] if os.geteuid() else []
        # The shell stays as process 1, to reap the orphans of a closed client.
        inside = ["/bin/sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", _HOLDER, ip, mount, self._private.name]
        with theirs:
            command = [unshare, *as_root, "--net", "--pid", "--kill-child", "--mount-proc", *inside, *shared]
            self._holder = subprocess.Popen(command, stdin=theirs, stderr=subprocess.PIPE, text=True, env={})
        descriptors = socket.recv_fds(self._connection, 1, 2)[1]
        if not descriptors:
            raise Unavailable(self._holder.communicate()[1].strip())
        self.listener, self.second_listener = (socket.socket(fileno=descriptor) for descriptor in descriptors)
        spaces = f"/proc/{self._holder.pid}/ns"
        self.prefix = [nsenter, f"--net={spaces}/net", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]
        self.prefix += [f"--user={spaces}/user", "--preserve-credentials"] if as_root else []
        self._numbers = itertools.count()
        self.terminals = []

    def close(self):
        self._connection.close()
        self.listener.close()
        self.second_listener.close()
        self._holder.communicate()
        self._sockets.cleanup()
        self._private.cleanup()

    def run(self, *command, folder="/", variables=None):
        """A command that must succeed."""
        done = subprocess.run(
            [*self.prefix, "env", "-C", str(folder), *map(str, command)],
            env=self.environment | (variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def start(self, *command, log, variables=None):
        """A command that runs until `stop`, with its output in a file."""
        with log.open("ab") as output:
            words, environment = [*self.prefix, *map(str, command)], self.environment | (variables or {})
            return subprocess.Popen(words, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def stop(self, process):
        """Sends SIGTERM to a command inside, which nsenter would not pass on, and returns its exit status."""
        for child in psutil.Process(process.pid).children():
            child.terminate()
        process.communicate(timeout=60)
        return process.returncode

    def programs(self):
        """The command lines of all that runs inside."""
        (first,) = psutil.Process(self._holder.pid).children()
        namespace, found = os.readlink(f"/proc/{first.pid}/ns/pid"), []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == namespace:
                    found.append(" ".join(process.cmdline()))
        return sorted(filter(None, found))

    def on_its_network(self, program):
        """The path of a script that runs a program of the test's own, such as a browser, on this loopback."""
        script = Path(self._sockets.name, Path(program).name)
        words = [word for word in self.prefix if not word.startswith(("--mount", "--pid"))]
        script.write_text(f'#!/bin/sh\nexec {shlex.join([*words, program])} "$@"\n')
        script.chmod(0o700)
        return str(script)

    def terminal(self, *command, folder, variables=None):
        tmux = [self._tmux, "-f", "/dev/null", "-S", f"{self._sockets.name}/{next(self._numbers)}"]
        # When the command has ended, its last screen stays to be read.
        line = f"{shlex.join(map(str, command))}; echo {Terminal.ENDED}; exec sleep 1000"
        self.run(*tmux, "new-session", "-d", "-x", 200, "-y", 60, "sh", "-c", line, folder=folder, variables=variables)
        self.terminals.append(Terminal(tmux))
        return self.terminals[-1]


class Terminal:
    ENDED = "[the program has ended]"

    def __init__(self, tmux):
        self._tmux = tmux

    def _ask(self, *words):
        return subprocess.run([*self._tmux, *words], capture_output=True, text=True, env={"LANG": "C.UTF-8"}).stdout

    @property
    def screen(self):
        return self._ask("capture-pane", "-p", "-J")

    def await_text(self, *texts, seconds=90):
        """The first of these texts to appear."""
        deadline = time.monotonic() + seconds
        while not (found := [text for screen in [self.screen] for text in texts if text in screen]):
            assert time.monotonic() < deadline, f"{texts} never appeared on:\n{self.screen}"
            time.sleep(0.2)
        return found[0]

    def press(self, *keys):
        self._ask("send-keys", *keys)

    def press_at(self, text, *keys):
        """Answers the question that has this text."""
        self.await_text(text)
        # Clients ignore keys that come at the moment a question appears.
        time.sleep(1)
        self.press(*keys)

    def type(self, text):
        """Types a line and sends it."""
        self._ask("send-keys", "-l", text)
        self.await_text(text)
        # Clients take an Enter that follows other keys at once for a line break in pasted text.
        time.sleep(0.5)
        self.press("Enter")

    def close(self):
        """As when the user closes the terminal's window."""
        self._ask("kill-server")
