"""Changing and showing access rules. Only the command line may call this: no tool, route or SDK method."""

from collections.abc import Iterable

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import access, activity, registry, store
from agent_comm.node.agents.access import ALLOW, ANYONE, DENY, GUESTS, MEMBERS, Pattern
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.home import shell_line
from agent_comm.node.mail import routing
from agent_comm.node.spool import doorbell, orm
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.spool.models.directory import AccessRuleRow, GuestShareRow

MAX_RULES = 1000

_FORMS = "A pattern is eve@host, *@host, members or guests."


def add(spool: Spool, effect: str, agent: str, patterns: Iterable[str]) -> Json:
    """Adds allow or deny rules to a local agent. Each replaces the opposite rule with the same pattern."""
    with spool.write() as tx:
        directory, name = Directory(tx), registry.inbox_name(tx, agent)
        warnings = _unknown_agent(directory, name)
        was_open, reached_by = not access.rules(tx, name, ALLOW), access.guests_that_reach(directory, name)
        parsed = [pattern for text in _split(patterns) for pattern in _parse(directory, text, warnings)]
        for pattern in parsed:
            _delete(tx, name, pattern)
            orm.save(tx, AccessRuleRow(agent=name, effect=effect, node=pattern.node, sender=pattern.sender))
        if len(access.rules(tx, name, ALLOW) | access.rules(tx, name, DENY)) > MAX_RULES:
            cause = f"An agent may have {MAX_RULES:,} rules."
            raise InvalidInput(f"{cause} Name whole nodes, as in *@host.", code="limit_exceeded")
        if effect == ALLOW:
            warnings += _overruled(directory, name, parsed)
            if lost := sorted(set(reached_by) - set(access.guests_that_reach(directory, name))):
                warnings.append(
                    f"These guests could reach it, and now cannot unless you allow them: {', '.join(lost)}."
                )
            if was_open and Pattern(MEMBERS, ANYONE) not in parsed:
                more = shell_line("agent-comm", "access", "allow", directory.display_name(LOCAL, name), MEMBERS)
                shut_out = "Nobody else can write to it now"
                if activity.is_worker(tx, name):
                    shut_out += ", so this worker takes no more work from members"
                warnings.append(f"{shut_out}. To keep your own agents in: {more}")
        elif not was_open and not access.rules(tx, name, ALLOW):
            warnings.append(_open_again(tx, name))
        return _result(tx, name, warnings)


def clear(spool: Spool, agent: str, patterns: Iterable[str] = ()) -> Json:
    """Removes a local agent's rules: those with the given patterns, or all."""
    with spool.write() as tx:
        directory, name = Directory(tx), registry.inbox_name(tx, agent)
        was_open, warnings = not access.rules(tx, name, ALLOW), _unknown_agent(directory, name)
        # By how they are shown, since a rule may name a node that has left and can no longer be resolved.
        own = {names.fold(_shown(directory, p)): p for e in (ALLOW, DENY) for p in access.rules(tx, name, e)}
        given = _split(patterns)
        for text in given or own:
            for pattern in [own[text]] if text in own else _parse(directory, text, []):
                if not _delete(tx, name, pattern):
                    warnings.append(f"It had no rule for {_shown(directory, pattern)}.")
        if given and not was_open and not access.rules(tx, name, ALLOW):
            warnings.append(_open_again(tx, name))
        return _result(tx, name, warnings)


def show(spool: Spool, agent: str | None = None) -> Json:
    """One local agent's rules, or those of every agent that has a rule, is shared with a guest or is a worker."""
    with spool.read() as db:
        directory = Directory(db)
        if agent is None:
            rows: list[AccessRuleRow | GuestShareRow] = [*orm.select(db, AccessRuleRow), *orm.select(db, GuestShareRow)]
            listed, warnings = sorted({*(row.agent for row in rows), *activity.workers(db)}), []
        else:
            listed = [registry.inbox_name(db, agent)]
            warnings = _unknown_agent(directory, listed[0])
        found = [_describe(directory, name) for name in listed]
        warnings += [warning for name in listed for warning in _kept_from_worker(directory, name)]
    return {"count": len(found), "agents": found, **({"warning": " ".join(warnings)} if warnings else {})}


def _result(tx: Transaction, name: str, warnings: list[str]) -> Json:
    # Restricted guests see an agent for as long as they can reach it.
    tx.ring(doorbell.RELAY)
    warnings = warnings + _kept_from_worker(Directory(tx), name)
    return {"success": True, **_describe(Directory(tx), name), **({"warning": " ".join(warnings)} if warnings else {})}


def _describe(directory: Directory, name: str) -> Json:
    db = directory.db
    shares = orm.select(db, GuestShareRow, GuestShareRow.agent == name)
    return {
        "agent_id": directory.display_name(LOCAL, name),
        **{effect: sorted(_shown(directory, p) for p in access.rules(db, name, effect)) for effect in (ALLOW, DENY)},
        "shared_with": sorted(directory.node_name(row.guest) for row in shares),
        "guests": access.guests_that_reach(directory, name),
        **({"worker": True} if activity.is_worker(db, name) else {}),
    }


def _open_again(db: Snapshot, name: str) -> str:
    whom = "any member" if activity.is_worker(db, name) else "anyone"
    return f"It has no allow rule left, so it takes mail from {whom} who is not denied."


def _kept_from_worker(directory: Directory, name: str) -> list[str]:
    """Warnings of the guests, signal sources and A2A callers that were pointed at a worker, and cannot start it."""
    db, worker = directory.db, AgentRef(LOCAL, name)
    if not activity.is_worker(db, name):
        return []
    warnings: list[str | None] = []
    for row in () if access.rules(db, name, ALLOW) else orm.select(db, GuestShareRow, GuestShareRow.agent == name):
        if access.is_reachable(db, name, row.guest):
            warnings.append(access.share_warning(directory, worker, f"{ANYONE}@{directory.node_name(row.guest)}"))
    for source, address in db.rows(store.SIGNAL_SOURCES):
        to, _, node = address.partition("@")
        is_for_it = LOCAL in directory.nodes_named(node) and directory.canonical_name(LOCAL, names.fold(to)) == name
        if is_for_it and not access.has_deny_rule(db, name, AgentRef(LOCAL, source)):
            warnings.append(access.signal_warning(directory, source, worker))
    return [*filter(None, warnings), *access.caller_warnings(directory, name)]


def _shown(directory: Directory, pattern: Pattern) -> str:
    if pattern.node in (MEMBERS, GUESTS):
        return pattern.node
    return directory.full_address(*pattern)


def _delete(tx: Transaction, name: str, pattern: Pattern) -> int:
    row = AccessRuleRow
    return orm.delete(tx, row, row.agent == name, row.node == pattern.node, row.sender == pattern.sender)


def _unknown_agent(directory: Directory, name: str) -> list[str]:
    if name == names.POSTMASTER:
        raise InvalidInput(f"{name} only sends notices, and reads no mail. Name an agent.", code="invalid_name")
    if directory.profile(LOCAL, name) is not None:
        return []
    hint = names.suggest(name, ((agent.display_name, agent.display_name) for agent in registry.local_agents(directory)))
    return [f"No agent {name} is registered on this node. Its rules hold for whoever takes that name.{hint}"]


def _overruled(directory: Directory, name: str, allowed: list[Pattern]) -> list[str]:
    senders = (p for p in allowed if p.node not in (MEMBERS, GUESTS))
    denied = [_shown(directory, p) for p in senders if access.has_deny_rule(directory.db, name, AgentRef(*p))]
    return [f"A deny rule still keeps {', '.join(denied)} out, since deny wins."] if denied else []


def _split(given: Iterable[str]) -> list[str]:
    """Patterns as they are compared. Each text may hold several, with commas between."""
    texts = [validation.text(text, "The pattern") for text in given]
    parts = ("@".join(map(str.strip, names.fold(part).split("@"))) for text in texts for part in text.split(","))
    found = [part for part in parts if part]
    if texts and not found:
        raise InvalidInput(f"The pattern is empty. {_FORMS}")
    return found


def _parse(directory: Directory, text: str, warnings: list[str]) -> list[Pattern]:
    if text in (MEMBERS, GUESTS):
        return [Pattern(text, ANYONE)]
    if text in (ANYONE, "*@*"):
        return [Pattern(MEMBERS, ANYONE), Pattern(GUESTS, ANYONE)]
    sender, _, node = text.partition("@")
    if sender == ANYONE and ANYONE not in node:
        return [Pattern(routing.resolve_node(directory, node), ANYONE)]
    if ANYONE in text or not routing.names_one(text):
        raise InvalidInput(f"{quote(text)} is not a pattern. {_FORMS}")
    try:
        target = routing.resolve_one(directory, routing.normalise(text))
    except AgentCommError as error:
        if error.code != "unknown_agent":
            raise
        raise InvalidInput(f"No agent named {quote(text)}. {_FORMS}", code=error.code) from None
    if directory.profile(target.node, target.agent) is None:
        warnings.append(f"No agent {directory.full_address(target.node, target.agent)} is known here yet.")
    return [Pattern(target.node, target.agent)]
