"""The `dashboard` command, which opens the relay's live page."""

import json
import os
import sys
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import spool_alone
from agent_comm.node import liveness, validation
from agent_comm.node.agents import tokens
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.database import Spool


def dashboard(
    print_only: Annotated[bool, typer.Option("--print", help="Print the link, and open no browser.")] = False,
) -> None:
    """Open a live page of the mesh and its mail. The link works once, within 10 minutes."""
    spool = spool_alone()
    bases = _bases(spool)
    secret, lapses_at = tokens.create_link(spool)
    # A browser sends the fragment to no server, so it is in no log and no Referer.
    url, *others = (f"{base}/dashboard/#{secret}" for base in bases)
    if output.as_json():
        output.json({"success": True, "url": url, "other_urls": others, "expires_at": validation.iso(lapses_at)})
        return
    print(url, flush=True)
    opened = not print_only and _open(url)
    notes = [f"{'Opened in your browser' if opened else 'Open it in a browser'}. It works once, within 10 minutes."]
    if others and not opened:
        notes += ["From another device:", *(f"  {other}" for other in others)]
        if any(other.startswith("http:") for other in others):
            notes.append("Plain HTTP shows the token and the mail to whoever can listen. Use a tailnet or HTTPS.")
    print("\n".join(notes), file=sys.stderr)


def _bases(spool: Spool) -> list[str]:
    """The relay's URL on this device, then those that it advertises."""
    note = liveness.relay_note(spool.home)
    if note is None:
        cause = f"The relay serves the dashboard, and it is not running. {liveness.serve_hint(spool.home)}"
        raise AgentCommError(cause, code="relay_not_running")
    if note.url is None:
        raise AgentCommError(
            "The relay runs with --no-listen, so it has no port to serve the dashboard on. To open one to this device "
            "alone, start it with --host 127.0.0.1 instead. Or follow the mail here: agent-comm watch",
            code="relay_not_listening",
        )
    with spool.read() as db:
        advertised = json.loads(db.meta("urls") or "[]")
    return list(dict.fromkeys([note.url.replace("//0.0.0.0:", "//127.0.0.1:"), *advertised]))


def _open(url: str) -> bool:
    import webbrowser

    # Without a screen, the fallback is a text browser, which would take over the terminal and cannot run the page.
    has_screen = sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return bool(has_screen or os.environ.get("BROWSER")) and webbrowser.open(url)
