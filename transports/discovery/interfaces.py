"""The addresses at which this device may be reached."""

import ipaddress
import socket

import psutil

# Bridges to containers and virtual machines, which other devices can seldom reach
_VIRTUAL_BRIDGES = ("docker", "br-", "virbr", "vmnet", "vboxnet", "cni", "podman")


def addresses(*, ipv6: bool = True) -> list[str]:
    """This device's addresses, with those that another device is likeliest to reach first."""
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    families = (socket.AF_INET, socket.AF_INET6) if ipv6 else (socket.AF_INET,)
    found = []
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if name in up and entry.family in families:
                address = ipaddress.ip_address(entry.address.partition("%")[0])
                if not (address.is_loopback or address.is_link_local):
                    found.append((name.startswith(_VIRTUAL_BRIDGES), address.version, str(address)))
    return list(dict.fromkeys(address for *_, address in sorted(found)))
