"""The secrets with which /api/v1 requests are signed, and how they rotate.

To rotate is to `store` a new secret, as `generate`, `adopt` and `rotate` all do. It becomes the agent's current secret,
and each earlier one works on for a grace period (an hour by default) that a further rotation can only shorten. Nothing
rotates by itself: a secret stops working at `[secrets] max_age_days`, after `warn_days` of warnings. `revoke` ends all
of an agent's secrets at once.

They are kept in keys/secrets.json, of mode 0600. Each agent's current secret is first, and `until` ends a grace period:

    {"version": 1, "agents": {NAME: [{"secret": HEX, "created_at": SECONDS, "until": SECONDS or null}, ...]}}

The file is read at every request, so a change counts at once. It is written only under the spool's write lock.
"""

import hashlib
import json
import math
import os
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from agent_comm.crypto.encoding import Json
from agent_comm.node import files, validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.agents.store import NOTE_SECRET_USED, SECRET_USED_AT
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.home import Home
from agent_comm.node.settings import DAY, SecretsSettings, Settings
from agent_comm.node.spool.database import Snapshot, Spool, SpoolReader, Transaction

GRACE_SECONDS = 3600.0
_VERSION = 1


@dataclass(frozen=True, slots=True)
class Secret:
    secret: str = field(repr=False)
    created_at: float
    until: float | None = None

    @property
    def key(self) -> bytes:
        return bytes.fromhex(self.secret)

    def fingerprint(self, name: str) -> str:
        return hashlib.sha256(f"agent-comm secret 1\n{name}\n{self.secret}".encode()).hexdigest()

    def ends_at(self, db: Snapshot) -> float:
        aged = self.created_at + policy(db.settings).max_age_days * DAY
        return aged if self.until is None else min(aged, self.until)


def policy(settings: Settings) -> SecretsSettings:
    return settings.table("secrets", SecretsSettings())


def path(home: Home) -> Path:
    return home.keys / "secrets.json"


def parse(text: object) -> str:
    """The digits of a secret that was pasted or piped. The error never repeats them."""
    digits = text.strip().strip("\"'").lower().removeprefix("0x") if isinstance(text, str) else ""
    if not re.fullmatch("[0-9a-f]{64}", digits):
        cause = "A secret is 64 hexadecimal digits and nothing else."
        raise InvalidInput(f"{cause} Copy it as gen-secret printed it.", code="invalid_secret")
    return digits


def _secret(entry: Json) -> Secret:
    return Secret(parse(entry["secret"]), float(entry["created_at"]), entry["until"] and float(entry["until"]))


def _load(home: Home) -> dict[str, list[Secret]]:
    try:
        document = json.loads(files.decode(files.read_bytes(path(home))))
        if document["version"] == _VERSION:
            return {name: list(map(_secret, entries)) for name, entries in document["agents"].items() if entries}
        cause = "was written by a newer agent-comm. Upgrade this one"
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError, InvalidInput):
        cause = "is damaged. Restore it from a backup, or remove it and make the secrets anew"
    raise AgentCommError(f"The file {path(home)} {cause}.", code="secrets_unusable")


def _save(home: Home, agents: dict[str, list[Secret]]) -> None:
    document = {"version": _VERSION, "agents": {name: list(map(asdict, held)) for name, held in agents.items()}}
    home.keys.mkdir(mode=0o700, exist_ok=True)
    files.replace(path(home), json.dumps(document, indent=2).encode())


def copy(source: Home, target: Home) -> None:
    _save(target, _load(source))


def held(db: Snapshot, name: str) -> list[Secret]:
    """An agent's secrets, the current one first, including any that have ended."""
    return _load(db.home).get(name, [])


def valid(db: Snapshot, name: str) -> list[Secret]:
    return [secret for secret in held(db, name) if db.now < secret.ends_at(db)]


def store(tx: Transaction, name: str, digits: str, grace: float = GRACE_SECONDS) -> Json:
    """Makes `digits` the agent's current secret. Earlier ones last `grace` seconds more at most."""
    agents = _load(tx.home)
    earlier = agents.get(name, [])
    current = next((replace(s, until=None) for s in earlier if s.secret == digits), Secret(digits, tx.now))
    ending = [replace(s, until=min(s.ends_at(tx), tx.now + grace)) for s in earlier if s.secret != digits]
    ending = [secret for secret in ending if tx.now < secret.ends_at(tx)]
    _save(tx.home, {**agents, name: [current, *ending]})
    result = {"success": True, "agent_id": Directory(tx).display_name(LOCAL, name), "secrets_path": str(path(tx.home))}
    return result | ({"previous_valid_until": validation.iso(max(s.ends_at(tx) for s in ending))} if ending else {})


def _grace(seconds: object) -> float:
    return validation.number(seconds, "The grace in seconds")


def generate(spool: Spool, agent: str, grace: float = GRACE_SECONDS) -> Json:
    """Makes a random secret, and registers the agent so that mail can be sent to it."""
    digits = os.urandom(32).hex()
    return adopt(spool, agent, digits, grace) | {"secret_hex": digits}


def adopt(spool: Spool, agent: str, secret: str, grace: float = GRACE_SECONDS) -> Json:
    """Stores a secret that was made elsewhere, and registers the agent."""
    digits, seconds = parse(secret), _grace(grace)
    with spool.write() as tx:
        return store(tx, registry.ensure_registered(tx, agent, implicit=False), digits, seconds)


def rotate(spool: Spool, agent: str, grace: float = GRACE_SECONDS) -> Json:
    """Makes a random secret for an agent that has one already."""
    digits, seconds = os.urandom(32).hex(), _grace(grace)
    with spool.write() as tx:
        return store(tx, _holder(tx, agent), digits, seconds) | {"secret_hex": digits}


def revoke(spool: Spool, agent: str) -> Json:
    """Ends all of an agent's secrets, even those in their grace period. The agent and its mail stay."""
    with spool.write() as tx:
        name = _holder(tx, agent)
        _save(tx.home, {other: kept for other, kept in _load(tx.home).items() if other != name})
        return {"success": True, "agent_id": Directory(tx).display_name(LOCAL, name)}


def _holder(db: Snapshot, agent: str) -> str:
    name = registry.local_name(db, agent)
    if not held(db, name):
        cause = f"The agent {quote(agent)} has no secret."
        raise AgentCommError(f"{cause} See: agent-comm relay list-secrets", code="no_secret")
    return name


def note_use(tx: Transaction, name: str, secret: Secret) -> None:
    tx.execute(NOTE_SECRET_USED, secret.fingerprint(name), tx.now)


def warning(db: Snapshot, name: str, secret: Secret) -> str | None:
    """The warning for a secret that has been replaced, or is near or past its maximum age."""
    ends_at = secret.ends_at(db)
    if secret.until is not None:
        return f"This secret of {name} has been replaced, and works until {validation.iso(ends_at)}. Use the new one."
    if ends_at - db.now > policy(db.settings).warn_days * DAY:
        return None
    when = f"{'reaches' if db.now < ends_at else 'reached'} its maximum age at {validation.iso(ends_at)}"
    return f"The secret of {name} {when}. Replace it with: agent-comm relay rotate-secret {name}"


def list_names(spool: SpoolReader) -> Json:
    with spool.read() as db:
        agents = [Directory(db).display_name(LOCAL, name) for name in sorted(_load(db.home))]
    return {"count": len(agents), "agents": agents}


def describe(spool: SpoolReader) -> Json:
    """`list_names`, and everything about each secret but its value."""
    with spool.read() as db:
        agents = sorted(_load(db.home).items())
        warnings = " ".join(filter(None, (warning(db, name, kept[0]) for name, kept in agents)))
        details = [_details(db, name, kept) for name, kept in agents]
    listed = {"count": len(details), "agents": [entry["agent_id"] for entry in details], "secrets": details}
    return listed | ({"warning": warnings} if warnings else {})


def _details(db: Snapshot, name: str, kept: list[Secret]) -> Json:
    def last_used(among: list[Secret]) -> str | None:
        uses = [db.value(SECRET_USED_AT, s.fingerprint(name)) for s in among]
        return validation.iso(max(filter(None, uses))) if any(uses) else None

    current, ending = kept[0], [secret for secret in kept[1:] if db.now < secret.ends_at(db)]
    return {
        "agent_id": Directory(db).display_name(LOCAL, name),
        "created_at": validation.iso(current.created_at),
        "age_seconds": max(int(db.now - current.created_at), 0),
        "last_used": last_used([current]),
        "expires_at": validation.iso(current.ends_at(db)) if math.isfinite(current.ends_at(db)) else None,
        "previous_valid_until": validation.iso(max(secret.ends_at(db) for secret in ending)) if ending else None,
        "previous_last_used": last_used(ending),
    }
