"""A device's home or its backup as JSON, and back."""

import base64
import contextlib
import sqlite3
from pathlib import Path

from agent_comm.node.backup import create, restore
from agent_comm.node.home import Home
from support.network import Device

BACKUPS = Path(__file__).parent.parent / "node" / "backups"
HOMES = Path(__file__).parent.parent / "node" / "homes"
TRANSCRIPTS = Path(__file__).parent.parent / "node" / "transcripts"


def freeze(device):
    with contextlib.closing(sqlite3.connect(device.home.spool)) as connection:
        pragmas = [
            f"PRAGMA {name} = {connection.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("journal_mode", "application_id", "user_version")
        ]
        return {
            "keys_hex": {path.name: path.read_bytes().hex() for path in sorted(device.home.keys.iterdir())},
            "sql": [*pragmas, *connection.iterdump()],
            "files_base64": {
                path.relative_to(device.home.path).as_posix(): base64.b64encode(path.read_bytes()).decode()
                for folder in ("files", "transfers")
                for path in sorted((device.home.path / folder).rglob("*"))
                if path.is_file()
            },
        }


def thaw(network, name, frozen, *, hub=False):
    """The device, with its relay not yet started."""
    keys = network.folder / name / "keys"
    keys.mkdir(parents=True)
    for file, content in frozen["keys_hex"].items():
        (keys / file).write_bytes(bytes.fromhex(content))
    for file, content in frozen.get("files_base64", {}).items():
        (keys.parent / file).parent.mkdir(parents=True, exist_ok=True)
        (keys.parent / file).write_bytes(base64.b64decode(content))
    with contextlib.closing(sqlite3.connect(keys.parent / "coordination.db")) as connection:
        connection.executescript("\n".join(frozen["sql"]))
    network.devices.append(device := Device(network, name, hub))
    return device


def back_up(device):
    create.save(device.home, path := device.network.folder / f"{device.name}.backup")
    return {"backup_base64": base64.b64encode(path.read_bytes()).decode()}


def restored(network, name, frozen):
    """The device of a frozen backup, with its relay not yet started."""
    (path := network.folder / f"{name}.backup").write_bytes(base64.b64decode(frozen["backup_base64"]))
    restore.restore(Home(network.folder / name), path, clock=network.clock)
    network.devices.append(device := Device(network, name, False))
    return device
