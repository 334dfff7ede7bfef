"""Windows' firewall, which on a stock PC drops every call to a relay: reading its rules, and saying how to open it."""

import ntpath
from collections.abc import Iterable, Sequence
from typing import Literal
from urllib.parse import urlsplit

from agent_comm.node import urls

Verdict = Literal["allowed", "blocked", "no_rule"]

_TCP = "6"
# A rule with one of these is about a service or a Store app, which a relay is not.
_OF_OTHERS = {"svc", "apppkgid", "pfn", "luown"}


def how_to_open(port: int) -> str:
    """For every kind of network, since Windows calls a new one public; but only for callers on the same subnet."""
    rule = f"name=agent-comm dir=in action=allow protocol=TCP localport={port} remoteip=localsubnet"
    return f"as administrator: netsh advfirewall firewall add rule {rule}"


def after_timeout(called: Sequence[str]) -> str:
    """The last sentence of an error about relays that gave no answer, with a space before it. It may be empty."""
    ports = [urlsplit(url).port for url in called if url.startswith("http:") and urls.is_nearby(url)]
    if not ports:
        return ""
    return f" If that device runs Windows, its firewall drops calls until you run there, {how_to_open(ports[0] or 80)}"


def verdict(rules: Iterable[str], program: str, port: int) -> Verdict:
    """What rules such as `v2.30|Action=Allow|Active=TRUE|Dir=In|LPort=8420|` say of calls to a program's port.

    A rule that blocks beats one that allows. The networks and callers that a rule is limited to are not considered.
    """
    actions = {action for rule in map(_fields, rules) if _applies(rule, program, port) for action in rule["action"]}
    return "blocked" if "block" in actions else "allowed" if "allow" in actions else "no_rule"


def _fields(rule: str) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {"action": []}
    for key, _, value in (field.partition("=") for field in rule.lower().split("|")):
        # Ranges of ports have keys such as LPort2_10.
        fields.setdefault("lport" if key.startswith("lport") else key, []).append(value)
    return fields


def _applies(rule: dict[str, list[str]], program: str, port: int) -> bool:
    if rule.get("active") != ["true"] or rule.get("dir") != ["in"] or _OF_OTHERS & rule.keys():
        return False
    programs = [ntpath.normcase(ntpath.expandvars(path)) for path in rule.get("app", [program])]
    has_port = "lport" not in rule or any(_holds(ports, port) for ports in rule["lport"])
    return has_port and _TCP in rule.get("protocol", [_TCP]) and ntpath.normcase(program) in programs


def _holds(ports: str, port: int) -> bool:
    first, _, last = ports.partition("-")
    return (first + last).isdecimal() and int(first or 0) <= port <= int(last or first)
