"""Address hints from `tailscale status --json`. They are only places to try: a node still has to prove who it is."""

import contextlib
import ipaddress
import json
import os
import subprocess
from dataclasses import dataclass

from agent_comm.node import files, names, programs, urls
from agent_comm.node.errors import AgentCommError

# On macOS the command may exist only inside the app.
_IN_APP = "/Applications/Tailscale.app/Contents/MacOS/Tailscale"


@dataclass(frozen=True)
class Machine:
    names: frozenset[str]
    dns_name: str
    addresses: tuple[str, ...]
    is_online: bool = True

    def urls(self, ports: list[int]) -> list[str]:
        """Where a relay on it may be. `tailscale serve`'s URL comes last."""
        found = [urls.build(address, port) for address in self.addresses for port in ports]
        with contextlib.suppress(AgentCommError):
            found.append(urls.base_url(f"https://{self.dns_name}"))
        return found


def machines() -> list[Machine]:
    """The other machines of the tailnet, or an empty list if Tailscale is absent, stopped or broken."""
    command = programs.on_path("tailscale") or _IN_APP
    # Started by anything but a terminal, the app's program opens its window unless it is told to be the command.
    variables = os.environ | {"TAILSCALE_BE_CLI": "1"}
    try:
        done = subprocess.run(
            [command, "status", "--json"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=5,
            creationflags=programs.NO_WINDOW,
            env=variables,
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return parse(done.stdout)


def parse(output: bytes) -> list[Machine]:
    try:
        status = json.loads(files.decode(output))
        # The command succeeds in any state, and lists stale peers when it is logged out or stopped.
        peers = list((status.get("Peer") or {}).values()) if status.get("BackendState") == "Running" else []
    except (ValueError, AttributeError, RecursionError):
        return []
    found = []
    for peer in peers:
        with contextlib.suppress(ValueError, AttributeError, TypeError):
            dns_name = (peer.get("DNSName") or "").rstrip(".")
            labels = (name.partition(".")[0] for name in (peer.get("HostName") or "", dns_name))
            addresses = tuple(str(ipaddress.ip_address(address)) for address in peer.get("TailscaleIPs") or ())
            known_as = frozenset(names.derive(label, "") for label in labels)
            found.append(Machine(known_as, dns_name, addresses, peer.get("Online") is not False))
    return found


def hints(tailnet: list[Machine], node_name: str, ports: list[int]) -> list[str]:
    """The URLs of every machine with the node's name, which need not be unique."""
    return [url for machine in tailnet if node_name in machine.names for url in machine.urls(ports)]
