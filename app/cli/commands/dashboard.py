"""The `dashboard` command, which opens the relay's live page."""

import os
import sys
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import spool_alone
from agent_comm.node import liveness, validation
from agent_comm.node.agents import tokens
from agent_comm.node.errors import AgentCommError
from agent_comm.node.person import notify_targets, page_links
from agent_comm.node.spool.database import Spool

_EXPOSED = (
    "Plain HTTP shows the token and the mail to whoever can listen on that network, and with the token they can "
    "write in your name. Use a tailnet or HTTPS."
)


def dashboard(
    print_only: Annotated[bool, typer.Option("--print", help="Print the link, and open no browser.")] = False,
    qr: Annotated[bool, typer.Option("--qr", help="Print a QR code that signs a phone in.")] = False,
) -> None:
    """Open a live page of the mesh and its mail. The link works once, within 10 minutes."""
    spool = spool_alone()
    bases = _bases(spool)
    if qr:
        bases = list(dict.fromkeys([_phone_base(spool), *bases]))
    secret, lapses_at = tokens.create_link(spool)
    url, *others = (page_links.link(base, secret) for base in bases)
    if output.as_json():
        output.json({"success": True, "url": url, "other_urls": others, "expires_at": validation.iso(lapses_at)})
    elif qr:
        _print_for_phone(url)
    else:
        _print_for_browser(url, others, may_open=not print_only)


def _print_for_browser(url: str, others: list[str], *, may_open: bool) -> None:
    print(url, flush=True)
    opened = may_open and _open(url)
    notes = [f"{'Opened in your browser' if opened else 'Open it in a browser'}. It works once, within 10 minutes."]
    if others and not opened:
        notes += ["From another device:", *(f"  {other}" for other in others)]
        if any(map(page_links.is_exposed, others)):
            notes.append(_EXPOSED)
    print("\n".join(notes), file=sys.stderr)


def _print_for_phone(url: str) -> None:
    from agent_comm.cli import qr_code

    print(*qr_code.lines(url, sys.stdout.encoding or "ascii"), url, sep="\n", flush=True)
    print(
        "Scan it with the phone's camera. It works once, within 10 minutes, and the phone then stays signed in.\n"
        + output.advised("To see or end sign-ins, open the page's Devices, or: agent-comm token list"),
        file=sys.stderr,
    )
    output.warn(_EXPOSED if page_links.is_exposed(url) else None)


def _phone_base(spool: Spool) -> str:
    """Where notifications link to, since a sign-in holds for one address only."""
    with spool.read() as db:
        base = next((each.link for each in notify_targets.every(db) if each.link), None) or page_links.phone_base(db)
    if base is None or page_links.is_loopback(base):
        raise AgentCommError(
            "The relay gives only a loopback address, which no phone can reach. Start it with --host and this "
            "device's address on a tailnet or LAN, or behind a proxy with --advertise and the proxy's URL.",
            code="relay_not_listening",
        )
    return base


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
        advertised = page_links.advertised(db)
    return list(dict.fromkeys([note.url.replace("//0.0.0.0:", "//127.0.0.1:"), *advertised]))


def _open(url: str) -> bool:
    import webbrowser

    # Without a screen, the fallback is a text browser, which would take over the terminal and cannot run the page.
    has_screen = sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return bool(has_screen or os.environ.get("BROWSER")) and webbrowser.open(url)
