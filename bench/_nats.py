"""Real NATS servers on loopback, for the fleet benchmark and for the tests."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

PROGRAM = shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin")
DEPLOYED = Path(__file__).parent.parent / "deploy" / "nats" / "nats.conf"
PASSWORD = "7only-on-loopback"
LOGIN = f'[nats]\nuser = "node"\npassword = "{PASSWORD}"\n'

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_ports(count: int) -> list[int]:
    """Below the range from which the system picks, so that none is taken while its server is down."""
    found: list[int] = []
    while len(found) < count:
        port = 12000 + int.from_bytes(os.urandom(2)) % 20000
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            found += [port] * (port not in found)
    return found


class Server:
    def __init__(self, folder: Path, config: Path, port: int, monitor: int, **variables: object) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.name, self.store, self.log = folder.name, folder / "store", folder / "log"
        self.port, self.url = port, f"nats://127.0.0.1:{port}"
        self.process: subprocess.Popen[bytes] | None = None
        self._monitor = monitor
        # The monitor listens on the clients' host, which is loopback.
        self.command = [str(PROGRAM), "--config", str(config), "--http_port", str(monitor)]
        variables |= {"NAME": self.name, "LISTEN": f"127.0.0.1:{port}", "STORE": str(self.store)}
        self._variables = {f"NATS_{name}": json.dumps(value) for name, value in variables.items()}

    def start(self) -> "Server":
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=self._variables)
        deadline = time.monotonic() + 60
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"nats-server did not start: {self.log.read_text()}")
            time.sleep(0.02)

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def wipe(self) -> None:
        self.kill()
        shutil.rmtree(self.store, ignore_errors=True)

    def report(self, page: str) -> Any:
        with _DIRECT.open(f"http://127.0.0.1:{self._monitor}/{page}", timeout=30) as response:
            return json.load(response)

    def stream(self) -> Any:
        """As this server sees it, or None."""
        accounts = self.report("jsz?streams=1&config=1").get("account_details", [])
        return next((stream for account in accounts for stream in account.get("stream_detail", [])), None)


def cluster(folder: Path) -> list[Server]:
    """Three servers with the configuration in deploy/, not yet started."""
    ports = free_ports(9)
    routes = [f"nats://route:{PASSWORD}@127.0.0.1:{port}" for port in ports[6:]]
    shared = {"ROUTES": routes, "PASSWORD": PASSWORD, "ROUTE_PASSWORD": PASSWORD}
    return [
        Server(
            folder / f"nats{n}", DEPLOYED, ports[n], ports[3 + n], CLUSTER_LISTEN=f"127.0.0.1:{ports[6 + n]}", **shared
        )
        for n in range(3)
    ]
