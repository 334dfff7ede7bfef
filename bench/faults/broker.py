"""The run's NATS server."""

import shutil
from pathlib import Path

import _nats

# setpriv ends the server with the run, whatever becomes of that.
_TIED = "setpriv", "--pdeathsig", "KILL"


def why_unavailable() -> str | None:
    missing = {"nats-server": _nats.PROGRAM, _TIED[0]: shutil.which(_TIED[0])}
    return next((f"{program} is not on PATH" for program, path in missing.items() if path is None), None)


def start(folder: Path) -> _nats.Server:
    config = folder / "nats.conf"
    config.write_text("listen: $NATS_LISTEN\njetstream { store_dir: $NATS_STORE, max_file_store: 8GB }\n")
    server = _nats.Server(folder / "nats", config, *_nats.free_ports(2))
    server.command[:0] = shutil.which(_TIED[0]), *_TIED[1:]
    return server.start()
