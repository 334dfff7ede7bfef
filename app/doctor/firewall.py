"""The check of Windows' firewall, for a relay on Windows or inside WSL."""

import contextlib
import platform
import sys
from collections.abc import Iterator
from urllib.parse import urlsplit

import psutil

from agent_comm.doctor.findings import Finding, note, warning
from agent_comm.node import firewall, liveness, urls
from agent_comm.node.home import Home

# The PC's own rules, and those of a group policy. Any user may read them, and unlike netsh they have no language.
RULE_KEYS = (
    r"SYSTEM\CurrentControlSet\Services\SharedAccess\Parameters\FirewallPolicy\FirewallRules",
    r"SOFTWARE\Policies\Microsoft\WindowsFirewall\FirewallRules",
)
_ONE_WAY = "That does no harm if this node can call them."


def check(home: Home) -> Iterator[Finding]:
    """Says nothing unless the relay listens for other devices, and Windows is likely to stand in their way."""
    relay = liveness.relay_note(home)
    place = urlsplit(relay.url or "" if relay else "")
    if not (relay and place.port) or urls.is_loopback(place.hostname or ""):
        return
    if sys.platform == "win32":
        yield from _on_windows(relay.pid, place.port)
    elif platform.release().endswith("WSL2"):
        message = f"This relay is inside WSL 2, which other devices cannot call as it comes. {_ONE_WAY}"
        yield note("inside_wsl", message, "Invite from the other device, and join here. Or see docs/guides/wsl.md.")


def warnings(home: Home) -> list[str]:
    """The same for `setup`."""
    return [f"{finding.message} {finding.remedy}" for finding in check(home)]


def _on_windows(pid: int, port: int) -> Iterator[Finding]:
    try:
        # The firewall knows the interpreter, and not the launcher in a virtual environment.
        program = psutil.Process(pid).exe()
    except psutil.Error:
        return
    match firewall.verdict(_rules(), program, port):
        case "blocked":
            message = f"A rule of Windows' firewall blocks other devices' calls to {program}, port {port}. {_ONE_WAY}"
            remedy = "Otherwise delete it under Inbound Rules in wf.msc (cancelling the firewall's prompt makes one)"
            yield warning("firewall_blocks", message, f"{remedy}, and run {firewall.how_to_open(port)}")
        case "no_rule":
            message = f"No rule of Windows' firewall lets other devices call port {port}. {_ONE_WAY}"
            yield note("firewall_closed", message, f"Otherwise run {firewall.how_to_open(port)}")


def _rules() -> list[str]:
    rules: list[str] = []
    if sys.platform == "win32":
        import winreg

        for path in RULE_KEYS:
            with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                rules += (str(winreg.EnumValue(key, index)[1]) for index in range(winreg.QueryInfoKey(key)[1]))
    return rules
