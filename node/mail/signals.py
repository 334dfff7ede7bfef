"""Signals: a token with which something that is no agent can tell one address something, and do nothing else."""

import json
import os
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl

from agent_comm.crypto.encoding import Json
from agent_comm.node import files, liveness, urls, validation
from agent_comm.node.agents import absence, profiles, registry, tokens
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import message_v2, routing
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.send import Post, Sent
from agent_comm.node.spool.database import Row, Snapshot, Spool

_PREFIX = "acsig_"

# What a signal may say, under the names that webhooks and home automation use
_FIELDS = {
    **dict.fromkeys(("body", "text", "message"), "body"),
    **dict.fromkeys(("subject", "title"), "subject"),
    **dict.fromkeys(("key", "idempotency_key"), "idempotency_key"),
    "priority": "priority",
    "data": "payload_data",
    "type": "message_type",
    "status": "status",
    "current_task": "current_task",
}


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    spelling: str
    address: str


def _shown(db: Snapshot, row: Row) -> Json:
    return {
        "source": Directory(db).spelling("", row["name"]),
        "to": row["address"],
        "created_at": validation.iso(row["created_at"]),
        "last_used": row["used_at"] and validation.iso(row["used_at"]),
    }


def _reaches(db: Snapshot, row: Row, agent: str | None) -> bool:
    """An agent sees and changes only the sources that write to itself. None is the person at this node."""
    if agent is None:
        return True
    name, _, node = row["address"].partition("@")
    return node == db.meta("name") and registry.local_name(db, name) == registry.local_name(db, agent)


def add(spool: Spool, source: str, to: str = "", *, by: str | None = None) -> Json:
    """One that an agent adds writes to that agent. Adding it again replaces its token, which only the result shows."""
    token = _PREFIX + os.urandom(32).hex()
    with spool.write() as tx:
        name = registry.local_name(tx, source)
        old = tx.row("SELECT * FROM signal_sources WHERE name = ?", name)
        profile = tx.value("SELECT profile FROM agents WHERE name = ?", name)
        if not (_reaches(tx, old, by) if old else profile is None or (profile == profiles.SOURCE and by is None)):
            raise AgentCommError(
                f"The name {quote(source)} is another agent's, and a token must not speak for it. Choose another.",
                code="name_taken",
            )
        if by is not None:
            to = Directory(tx).full_address("", registry.ensure_registered(tx, by, implicit=True))
        registry.update(tx, source, None, None, None, None, profile=profiles.SOURCE)
        directory, address = Directory(tx), routing.normalise(to)
        targets = routing.resolve(directory, address, name)
        if not address.startswith(("#", "cap:", "*")):
            # In full, so that a namesake on another node cannot make it ambiguous later.
            address = directory.full_address(targets[0].node, targets[0].agent)
        row = tx.execute(
            "INSERT OR REPLACE INTO signal_sources VALUES (?, ?, ?, ?, NULL) RETURNING *",
            *(name, tokens.digest(token), address, tx.now),
        ).fetchall()[0]
        known = json.loads(tx.meta("urls") or "[]")
        warnings = [target.warning for target in targets]
        if old:
            warnings.append("The source's earlier token no longer works.")
        if not directory.relay_running:
            warnings.append(f"Signals need this node's relay. {liveness.serve_hint(spool.home)}")
        elif not known:
            warnings.append("This node's relay has no open port. Add the source on a node that listens.")
        warning = " ".join(filter(None, warnings))
        result = {"success": True, "token": token, **_shown(tx, row), **({"warning": warning} if warning else {})}
        return result | {"url": (known[0] if known else urls.build("127.0.0.1", urls.DEFAULT_PORT)) + "/signal"}


def listing(spool: Spool, *, by: str | None = None) -> Json:
    with spool.read() as db:
        found = [
            _shown(db, row) for row in db.rows("SELECT * FROM signal_sources ORDER BY name") if _reaches(db, row, by)
        ]
    return {"count": len(found), "sources": found}


def remove(spool: Spool, source: str, *, by: str | None = None) -> Json:
    with spool.write() as tx:
        row = tx.row("SELECT * FROM signal_sources WHERE name = ?", registry.local_name(tx, source))
        if row is None or not _reaches(tx, row, by):
            raise AgentCommError(
                f"There is no source {quote(source)}. See: agent-comm signal list", code="unknown_source"
            )
        result = {"success": True, **_shown(tx, row)}
        tx.execute("DELETE FROM signal_sources WHERE name = ?", row["name"])
        registry.forget(tx, row["name"])
        return result


def source_of(db: Snapshot, token: str) -> Source:
    row = db.row("SELECT name, address FROM signal_sources WHERE digest = ?", tokens.digest(token))
    if row is None:
        raise AgentCommError(
            'The token is missing or not known here. Send it as "Authorization: Bearer TOKEN", or get a new one with: '
            "agent-comm signal add",
            code="unauthorized",
        )
    return Source(row["name"], Directory(db).spelling("", row["name"]), row["address"])


def read(data: bytes, content_type: str) -> Json:
    """A JSON object, a form or plain text. curl calls everything a form, so the content decides where it can."""
    kind, _, parameters = content_type.lower().partition(";")
    charset = parameters.partition("charset=")[2].partition(";")[0].strip(' "')
    try:
        text = data.decode(charset) if charset.startswith(("iso-8859", "windows-", "latin")) else files.decode(data)
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict") if "form-urlencoded" in kind else []
    except (UnicodeDecodeError, LookupError):
        raise InvalidInput("The signal is not UTF-8 text. Send it as UTF-8, or name its charset.") from None
    if "multipart/" in kind:
        raise InvalidInput("A signal cannot be multipart. Send JSON, a URL-encoded form or plain text.")
    if "json" in kind or ("text/" not in kind and text.lstrip().startswith('{"')):
        return message_v2.parse(text.encode(), "The signal")
    return dict(pairs) if any(_FIELDS.get(name) == "body" for name, _ in pairs) else {"body": text}


def send(spool: Spool, token: str, given: Json) -> Sent:
    for name in given.keys() - _FIELDS.keys():
        raise InvalidInput(
            f"A signal has no field {quote(name)}. It takes body, subject, priority, data, type, status, current_task "
            "and key; its token fixes the sender and the recipient."
        )
    fields = {_FIELDS[name]: value for name, value in given.items() if value is not None}
    if not validation.text(fields.setdefault("body", ""), "The body").strip():
        raise InvalidInput('The signal is empty. Send some text, or {"body": "..."}.')
    with spool.write() as tx:
        source = source_of(tx, token)
        tx.execute("UPDATE signal_sources SET used_at = ? WHERE name = ?", tx.now, source.name)
        sent = Post(tx).accept(
            registry.ensure_registered(tx, source.name, implicit=True), Draft(source.address, **fields)
        )
    return replace(sent, warning=absence.for_outsider(sent.warning))
