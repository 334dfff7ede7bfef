"""The secrets with which programs that have no node sign their requests: one file of mode 0600 in the home."""

import json
import os
from pathlib import Path

from agent_comm.crypto.encoding import Json
from agent_comm.node import files, registry
from agent_comm.node.home import Home
from agent_comm.node.spool import Spool


def path(home: Home) -> Path:
    return home.keys / "secrets.json"


def _load(home: Home) -> Json:
    return dict(json.loads(path(home).read_bytes())) if path(home).exists() else {}


def generate(spool: Spool, agent: str) -> Json:
    secret = os.urandom(32).hex()
    with spool.write() as tx:
        name = registry.enrol(tx, agent, implicit=False)
        files.replace(path(tx.home), json.dumps({**_load(tx.home), name: secret}).encode())
    return {"success": True, "agent_id": name, "secret_hex": secret, "secrets_path": str(path(spool.home))}


def list_names(spool: Spool) -> Json:
    agents = sorted(_load(spool.home))
    return {"count": len(agents), "agents": agents}
