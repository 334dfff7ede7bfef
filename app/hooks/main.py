"""The entry point of `agent-comm hook`. It runs after every tool call, so it loads events.py only if there is work.

To a client, exit status 2 means "block". So a hook that fails says why on stderr and exits 0, and one that was
called wrongly exits 1.
"""

import json
import os
import sys

from agent_comm.hooks import clients
from agent_comm.hooks.payload import Payload
from agent_comm.node import names
from agent_comm.node.errors import AgentCommError, InvalidInput, as_json, quote
from agent_comm.node.home import Home
from agent_comm.node.wake import precheck

_GLOBAL_FLAGS = ("--home", "--project-root", "--transport")
_INPUT_SECONDS = 2.0


class Hook:
    """One run of a hook. `agent` is as given and `name` its canonical form; both are None under `--agent auto`."""

    def __init__(self, event: str | None, client: str | None, agent: str | None, wants_json: bool) -> None:
        if not event or not client:
            raise InvalidInput("A hook needs an event and a client: agent-comm hook stop --client claude-code")
        self.client = clients.named(client)
        self.event = names.fold(event)
        if self.event not in (events := clients.EVENTS.get(self.client, ())):
            raise InvalidInput(f"{self.client} has no hook {quote(event)}. It has: {', '.join(events) or 'none'}.")
        self.agent = None if agent is None or clients.is_auto(agent) else names.without_mention(agent)
        self.name = self.agent and names.canonical(self.agent.partition("@")[0])
        self.wants_json = wants_json


def main(arguments: list[str]) -> int | None:
    """The exit status; or None if these arguments ask for another command, or for help."""
    words, given, plain = iter(arguments), dict[str, str](), list[str]()
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in (("--client", "--agent") if plain else _GLOBAL_FLAGS):
            given[flag] = value if equals else next(words, "")
        else:
            plain.append(word)
    if plain[:1] != ["hook"] or "--help" in plain or "-h" in plain:
        return None
    event, *extra = [word for word in plain[1:] if word != "--json"] or [""]
    try:
        if extra:
            raise InvalidInput(f"A hook does not take {quote(' '.join(extra))}. See: agent-comm hook --help")
        hook = Hook(event, given.get("--client"), given.get("--agent"), "--json" in plain)
        home = Home.locate(given.get("--home"), given.get("--project-root"))
    except AgentCommError as error:
        if "--json" in plain:
            tell("stdout", json.dumps(as_json(error)))
        tell("stderr", f"Error: {error.message}")
        return 1
    return run(hook, home)


def run(hook: Hook, home: Home) -> int:
    try:
        payload = Payload(_read_input())
        if _may_have_work(hook, home, payload):
            from agent_comm.hooks import events

            if (status := events.handle(hook, home, payload)) is not None:
                return status
    except KeyboardInterrupt:
        pass
    except Exception as error:
        tell("stderr", f"agent-comm hook: {error.message if isinstance(error, AgentCommError) else repr(error)}")
    if hook.wants_json:
        tell("stdout", "{}")
    return 0


def _may_have_work(hook: Hook, home: Home, payload: Payload) -> bool:
    # A program that runs another client's hook is not its window. Editors do obey Claude Code's `stop` for a name.
    if payload.is_borrowed(hook.client) and not (hook.agent and (hook.client, hook.event) == ("claude-code", "stop")):
        return False
    if hook.event in ("stop", "tool") and not payload.ends_subagent:
        return precheck.has_work(home, hook.event, hook.client, hook.name, payload.thread)
    return True


def tell(name: str, text: str) -> bool:
    """Prints a line on "stdout" or "stderr", and returns whether that worked."""
    stream = getattr(sys, name)
    if stream is None:
        return False
    try:
        print(text, file=stream, flush=True)
    except (OSError, ValueError):
        # Or Python would try the stream again as it exits, and change the exit status.
        setattr(sys, name, None)
        return False
    return True


def _read_input() -> bytes:
    """Reads stdin even if it is not needed, or the client's write could fail. Input that stalls is cut short."""
    if sys.stdin is None or sys.stdin.isatty():
        return b""
    try:
        import select

        descriptor, parts = sys.stdin.fileno(), []
        while select.select([descriptor], [], [], _INPUT_SECONDS)[0] and (part := os.read(descriptor, 65536)):
            parts.append(part)
        return b"".join(parts)
    except OSError:
        # Windows cannot select on a pipe.
        return sys.stdin.buffer.read()
