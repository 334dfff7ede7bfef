"""Adding, listing and removing signal sources."""

import json
import os

from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness, urls, validation
from agent_comm.node.agents import access, profiles, registry, tokens
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import routing
from agent_comm.node.spool import orm
from agent_comm.node.spool.database import Snapshot, Spool
from agent_comm.node.spool.models.agents import SignalSourceRow

_PREFIX = "acsig_"


def _shown(db: Snapshot, row: SignalSourceRow) -> Json:
    return {
        "source": Directory(db).display_name(LOCAL, row.name),
        "to": row.address,
        "created_at": validation.iso(row.created_at),
        "last_used": row.used_at and validation.iso(row.used_at),
    }


def _reaches(db: Snapshot, row: SignalSourceRow, agent: str | None) -> bool:
    """Whether an agent may see and change a source, which must write to that agent. None is the node's owner."""
    if agent is None:
        return True
    name, _, node = row.address.partition("@")
    return LOCAL in Directory(db).nodes_named(node) and registry.inbox_name(db, name) == registry.local_name(db, agent)


def add(spool: Spool, source: str, to: str = "", *, by: str | None = None) -> Json:
    """Adds a source, or replaces its token, which only the result shows. One added `by` an agent writes to it."""
    token = _PREFIX + os.urandom(32).hex()
    with spool.write() as tx:
        name = registry.local_name(tx, source)
        old = orm.first(tx, SignalSourceRow, SignalSourceRow.name == name)
        profile = Directory(tx).profile(LOCAL, name)
        if not (_reaches(tx, old, by) if old else profile is None or (profile == profiles.SOURCE and by is None)):
            cause = f"The name {quote(source)} is another agent's, and a token must not speak for it. Choose another."
            raise AgentCommError(cause, code="name_taken")
        if by is not None:
            to = Directory(tx).full_address(LOCAL, registry.ensure_registered(tx, by, implicit=True))
        registry.update(tx, source, profile=profiles.SOURCE)
        directory, address = Directory(tx), routing.normalise(to)
        targets = routing.resolve(directory, address, name).targets
        if routing.names_one(address):
            # In full, so that a namesake on another node cannot make it ambiguous later.
            address = directory.full_address(targets[0].node, targets[0].agent)
        row = SignalSourceRow(name=name, digest=tokens.digest(token), address=address, created_at=tx.now, used_at=None)
        orm.save(tx, row)
        known = json.loads(tx.meta("urls") or "[]")
        warnings = [target.warning for target in targets]
        if routing.names_one(address):
            warnings.append(access.signal_warning(directory, name, AgentRef(targets[0].node, targets[0].agent)))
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
        rows = orm.select(db, SignalSourceRow, order_by=SignalSourceRow.name)
        found = [_shown(db, row) for row in rows if _reaches(db, row, by)]
    return {"count": len(found), "sources": found}


def remove(spool: Spool, source: str, *, by: str | None = None) -> Json:
    with spool.write() as tx:
        row = orm.first(tx, SignalSourceRow, SignalSourceRow.name == registry.local_name(tx, source))
        if row is None or not _reaches(tx, row, by):
            raise AgentCommError(
                f"There is no source {quote(source)}. See: agent-comm signal list", code="unknown_source"
            )
        result = {"success": True, **_shown(tx, row)}
        orm.delete(tx, SignalSourceRow, SignalSourceRow.name == row.name)
        registry.forget(tx, row.name)
        return result
