"""Starting a turn in a Codex thread, and finding the terminals that may show one.

Codex runs its threads in a daemon, which keeps a thread for a minute after its window has closed.
"""

import contextlib
import itertools
import json
import os
import socket
import subprocess
from pathlib import PurePath

import psutil

from agent_comm import __version__
from agent_comm.hooks import headless, processes
from agent_comm.node import programs
from agent_comm.node.errors import AgentCommError, quote

# This long after a window has closed, the daemon has ended the hooks of its thread.
CLOSING_SECONDS = 75.0
_QUEUE_SECONDS = 60.0
_WINDOWLESS_COMMANDS = {"app-server", "exec", "e", "queue", "mcp-server", "sandbox"}
_USAGE_ERROR = 2


class CannotQueue(AgentCommError):
    """No Codex that has the command was found, so trying again is of no use."""


def _is_codex(path: str) -> bool:
    return PurePath(path).name.lower() in ("codex", "codex.exe")


def queue(ancestry: processes.Ancestry, thread: str, text: str) -> None:
    """Queues a message for a thread, if possible with the Codex that runs it: another on the PATH may be older."""
    running = ancestry.client_executable() or ""
    program = running if _is_codex(running) and os.path.exists(running) else programs.on_path("codex")
    if program is None:
        raise CannotQueue("There is no codex on the PATH, so an idle thread cannot be woken.")
    command = [program, "queue", "--thread", thread, "--message", text]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_QUEUE_SECONDS,
            creationflags=programs.NO_WINDOW,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentCommError(f"codex queue failed with {quote(str(error))}.") from None
    failure = "codex queue failed with " + quote(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    if done.returncode == _USAGE_ERROR:
        raise CannotQueue(f"{failure}. It needs Codex 0.149 or later.")
    if done.returncode:
        raise AgentCommError(f"{failure}.")


def restart_queue(thread: str) -> None:
    """Restarts a thread's queue, which Esc pauses until the next prompt. Only the daemon's protocol can do that."""
    if not hasattr(socket, "AF_UNIX"):
        return
    from websockets import WebSocketException
    from websockets.sync.client import unix_connect

    home = os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex")
    hello = {"clientInfo": {"name": "agent-comm", "version": __version__}, "capabilities": {"experimentalApi": True}}
    requests = {"initialize": hello, "thread/queue/start": {"threadId": thread}}
    # The link is resolved, since a socket's path may have only about a hundred bytes
    path = os.path.realpath(os.path.join(home, "app-server-control", "app-server-control.sock"))
    # The wake is queued either way, and trying again would queue another.
    with contextlib.suppress(OSError, ValueError, WebSocketException), unix_connect(path, compression=None) as daemon:
        for id, (method, params) in enumerate(requests.items()):
            daemon.send(json.dumps({"id": id, "method": method, "params": params}))
            while json.loads(daemon.recv(_QUEUE_SECONDS)).get("id") != id:
                pass


def runs_in_daemon(ancestry: processes.Ancestry) -> bool:
    return "--managed-daemon" in ancestry.client_command()


def terminals(folder: str) -> list[int]:
    """The pids of the Codex windows open in a folder. The daemon does not say which of them shows which thread."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if _is_codex(process.name()) and _shows(process, folder):
                found.append(process.pid)
    return found


def _shows(process: psutil.Process, folder: str) -> bool:
    arguments = process.cmdline()[1:]
    if _WINDOWLESS_COMMANDS.intersection(headless.without_values(arguments)):
        return False
    words = [part for word in arguments for part in word.split("=", 1)]
    chosen = next((value for flag, value in itertools.pairwise(words) if flag in ("-C", "--cd")), "")
    return processes.folder(os.path.join(process.cwd(), chosen)) == folder
