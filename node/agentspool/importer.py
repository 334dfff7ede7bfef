"""Taking over an agentspool's agents, secrets and mail. What is here already always wins, so a repeat is harmless."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import persons, registry, secrets
from agent_comm.node.agents.directory import LOCAL
from agent_comm.node.agentspool import source, store
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.home import Home
from agent_comm.node.mail import message_v2, messages, queries, send
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Content, Draft
from agent_comm.node.mail.store import add_delivery, add_message, change
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.settings import Limits
from agent_comm.node.spool.database import Spool, Transaction

# agentspool has no limits, and what it accepted is not turned away now.
_NO_LIMITS = Limits(message_bytes=sys.maxsize, metadata_bytes=sys.maxsize, subject_characters=sys.maxsize)
_BATCH = 1000
_SAME_COLUMNS = ("id", "subject", "priority", "payload_type", "payload_data", "reply_to", "conversation_id")


def run(home: Home, given: Path, progress: Progress = no_progress) -> Json:
    """Imports the agentspool folder `given`. Everything is read before anything is changed."""
    folder = source.locate(given, home.spool)
    in_place = home.spool.exists() and home.spool.parent.samefile(folder)
    # A program may have kept its database in the project root, beside the data folder.
    convert = (in_place or (home.spool.exists() and home.spool.parent.samefile(given))) and _is_agentspools(home)
    others = [path for path in source.databases(folder) if not (in_place and path.name == home.spool.name)]
    progress("Reading", 0, None)
    data = source.read(folder, others + [home.spool] * convert)
    backup = None
    if convert:
        backup = source.set_aside(home.spool)
        # Again, for what was written up to the moment at which it was set aside.
        data = source.read(folder, [*others, backup])
    with contextlib.closing(open_spool(home)) as spool:
        return _Import(spool).run(data, progress) | {"backup": backup and str(backup)}


def _is_agentspools(home: Home) -> bool:
    try:
        open_spool(home).close()
    except AgentCommError as error:
        if error.code != "agentspool_database":
            raise
        return True
    return False


class _Import:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._counts = {"agents": 0, "secrets": 0, "messages": 0, "already_here": 0}
        self._skipped: list[str] = []
        self._renamed: dict[str, str] = {}

    def run(self, data: source.Data, progress: Progress) -> Json:
        with self._spool.write() as tx:
            for agent, profile in data.agents.items():
                with self._one(tx, f"The agent {quote(agent)}"):
                    self._count("agents", self._agent(tx, self._name(agent), profile))
            for agent, secret in data.secrets.items():
                with self._one(tx, f"The secret of {quote(agent)}"):
                    self._count("secrets", self._secret(tx, self._name(agent), secrets.parse(secret)))
        for start in range(0, len(data.mail), _BATCH):
            progress("Importing", start, len(data.mail))
            with self._spool.write() as tx:
                for row, deliveries in data.mail[start : start + _BATCH]:
                    with self._one(tx, f"The message {quote(row['id'])}"):
                        self._count("messages", self._message(tx, row, deliveries))
        found = {"skipped": self._skipped, "renamed": self._renamed}
        return {"success": True, "source": str(data.folder), **self._counts, **found}

    @contextlib.contextmanager
    def _one(self, tx: Transaction, what: str) -> Iterator[None]:
        try:
            with tx.savepoint():
                yield
        except AgentCommError as error:
            self._skipped.append(f"{what} was left out: {error}")

    def _count(self, kind: str, new: bool) -> None:
        self._counts[kind if new else "already_here"] += 1

    def _name(self, given: object) -> str:
        """The name that an agentspool name has here. Raises if that is a person's."""
        with self._spool.read() as db:
            persons.check_not_reserved(db, names.canonical(name := self._nearest_name(given)))
        return name

    def _nearest_name(self, given: object) -> str:
        """The nearest valid name to an agentspool name, which may be any text."""
        try:
            return names.display_name(given)
        except InvalidInput:
            if not (nearest := names.derive(validation.text(given, "An agent's name"), "")):
                raise
            return self._renamed.setdefault(str(given), nearest)

    def _agent(self, tx: Transaction, agent: str, profile: object) -> bool:
        given = validation.json_object(profile, "Its entry", tx.settings.limits.json_depth)[0]
        name = names.canonical(agent)
        if not tx.execute(store.NOTE_IMPORTED, "agent", name).rowcount or tx.row(store.IS_REGISTERED, name):
            return False
        registry.update(tx, agent, *(given.get(key) for key in ("capabilities", "transport", "device", "metadata")))
        if given.get("last_seen"):
            tx.execute(store.SET_LAST_SEEN, min(_seconds(given["last_seen"]), tx.now), name)
        return True

    def _secret(self, tx: Transaction, agent: str, digits: str) -> bool:
        name = names.canonical(agent)
        kept = [secret.secret for secret in secrets.held(tx, name)]
        fingerprint = secrets.Secret(digits, 0).fingerprint(name)
        if not tx.execute(store.NOTE_IMPORTED, "secret", fingerprint).rowcount or digits in kept:
            return False
        if kept:
            raise InvalidInput(f"{agent} has another one here. To replace it: agent-comm relay import-secret {agent}")
        if not tx.row(store.IS_REGISTERED, name):
            registry.ensure_registered(tx, agent, implicit=False)
        secrets.store(tx, name, digits)
        return True

    def _message(self, tx: Transaction, row: Json, deliveries: list[Json]) -> bool:
        expires_at = _seconds(row["expires_at"]) if row.get("expires_at") else tx.now + validation.MAX_SECONDS
        content = self._content(tx, row, expires_at)
        if not deliveries:
            raise InvalidInput("It has no delivery.")
        known = queries.header(tx, content.id)
        if known and (known["origin"] or known["digest"] != content.digest()):
            raise InvalidInput("A different message has its id here.")
        message = queries.sort_key(tx, known["seq"]) if known else add_message(tx, content)
        registry.remember_former(tx, content.sender)
        for given in deliveries:
            agent = names.canonical(self._name(given["recipient_agent_id"]))
            found = queries.deliveries_from(tx, LOCAL, content.id, agent)
            if not found:
                _restore(tx, queries.delivery(tx, add_delivery(tx, message, LOCAL, agent, expires_at)), given)
            elif given.get("status") == "acked":
                # Work that was done over there since the last import is not offered again here.
                change(tx, found[0], lambda d: d.ack() or (d.lease(tx.now, 0) and d.ack()))
        return not known

    def _content(self, tx: Transaction, row: Json, expires_at: float) -> Content:
        hours = round((expires_at - _seconds(row.get("created_at"))) / 3600, 3)
        metadata = validation.json_object(row.get("metadata") or {}, "The metadata", _NO_LIMITS.json_depth)[0]
        same: Json = {key: row.get(key) for key in _SAME_COLUMNS}
        draft = Draft(
            to=self._name(row.get("to_agent")),
            body=row.get("body") or "",
            **same,
            ttl_hours=min(hours, validation.MAX_SECONDS / 3600) if hours > 0 else None,
            metadata=message_v2.own_metadata(metadata),
            timestamp=row["created_at"],
        )
        sender = names.canonical(self._name(row["from_agent"]))
        return send.compose(sender, draft, replace(tx.settings, limits=_NO_LIMITS), tx.now)


def _seconds(timestamp: object) -> float:
    return datetime.fromisoformat(messages.utc_timestamp(timestamp)).timestamp()


def _restore(tx: Transaction, delivery: Delivery, given: Json) -> None:
    """Takes a new delivery through the events that lead to the state that it had."""
    status = validation.choice(given.get("status"), "Its status", ("queued", "leased", "acked", "failed"))
    attempt = validation.integer(given.get("attempt") or 0, "Its attempt")
    limit = validation.integer(given.get("max_attempts") or delivery.max_attempts, "Its max_attempts", minimum=1)
    lease_until = _seconds(given["lease_until"]) if given.get("lease_until") else tx.now

    def replay(d: Delivery) -> bool:
        # What ended before the import causes no notice now.
        d.noticed = status == "failed" or d.expires_at <= tx.now
        if status != "queued":
            d.lease(lease_until, 0)
        if status == "acked":
            d.ack()
        if status == "failed":
            d.max_attempts = d.attempt
            d.nack(tx.now, None)
        d.attempt, d.max_attempts = max(attempt, d.attempt), limit
        d.last_error = validation.text(given["last_error"], "Its last error") if given.get("last_error") else None
        return True

    change(tx, delivery, replay)
    times = [_seconds(given.get(column)) for column in ("created_at", "updated_at")]
    tx.execute(store.SET_DELIVERY_TIMES, *times, delivery.id)
