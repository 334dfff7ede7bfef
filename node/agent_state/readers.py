"""Answering a query from a folder. Whatever its files hold, the answer is a result or the error envelope."""

from decimal import ROUND_HALF_UP, Decimal

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agent_state import bitcoin, parsing, queries, ticks
from agent_comm.node.agent_state.folder import Folder, Outside
from agent_comm.node.agent_state.queries import Query, Unreadable, damaged
from agent_comm.node.spool.database import Spool

_ACTIVITY = queries.SOURCES[queries.LEARNINGS].file


def read(spool: Spool, folder: Folder, query: Query) -> Json:
    """Raises Outside for a path or link that leads out of the folder."""
    folder = folder.within(query.root)
    name = folder.relative(query.file)
    try:
        result = _read(spool, folder, query, name)
    except Unreadable as trouble:
        return query.envelope(trouble, spool.clock(), name)
    return result | {"observed_at": validation.iso(spool.clock()), "source": name}


def _read(spool: Spool, folder: Folder, query: Query, name: str) -> Json:
    if query.tool == queries.FORGE:
        return _forge_state(folder, name)
    if query.tool == queries.LEARNINGS:
        return _learnings(folder, query.n)
    if query.tool == queries.TICKS:
        return ticks.read(spool, folder, name, query.n)
    if query.tool == queries.PULSE:
        return _pulse(folder, name)
    # Only this reader needs the Markdown parser, which is slow to load.
    from agent_comm.node.agent_state import hypotheses

    return hypotheses.read(folder, name)


def _forge_state(folder: Folder, name: str) -> Json:
    state, _ = folder.json(name)
    if not isinstance(state, dict):
        raise damaged(name, "it is not a JSON object")
    scores = bitcoin.members(state.get("action_scores"))
    return {
        "tick_count": parsing.number(state.get("tick_count")),
        "last_action": parsing.text(state.get("last_action")),
        "last_score": parsing.number(state.get("last_score")),
        "streak": parsing.streak(state.get("streak")),
        **_micro_goal(folder),
        "action_score_summary": {parsing.text(a): _score(s) for a, s in scores.items() if isinstance(s, dict)},
    }


def _score(score: Json) -> Json:
    average = parsing.number(score.get("avg_score"))
    return {
        "avg_score": average and parsing.number(float(Decimal(average).quantize(Decimal("0.001"), ROUND_HALF_UP))),
        "count": parsing.number(score.get("count")) or 0,
        "adjustment": parsing.number(score.get("adjustment")) or 0,
    }


def _micro_goal(folder: Folder) -> Json:
    """An agent need not keep an activity log, but one that cannot be read must not pass for one without a balance."""
    try:
        entries, _ = _activity(folder)
    except (Unreadable, Outside) as trouble:
        cause = trouble.cause if isinstance(trouble, Unreadable) else None
        if cause == "changing":
            raise
        return {"micro_goal": None} | ({} if cause == "missing" else {"warning": f"No micro-goal: {trouble}"})
    descriptions = (entry.get("description") for entry in entries)
    return {"micro_goal": bitcoin.micro_goal(text for text in descriptions if isinstance(text, str))}


def _activity(folder: Folder) -> tuple[list[Json], int]:
    """The entries, and how many other things stand among them."""
    log, _ = folder.json(_ACTIVITY)
    if not isinstance(log, list):
        raise damaged(_ACTIVITY, "it is not a JSON array", code="activity_log_invalid")
    entries = [entry for entry in log if isinstance(entry, dict)]
    return entries, len(log) - len(entries)


def _learnings(folder: Folder, n: int) -> Json:
    entries, skipped = _activity(folder)
    learnings = [
        {
            "time": parsing.timestamp(entry.get("time")),
            "emoji": parsing.text(entry.get("emoji")) or "",
            "description": parsing.text(entry.get("description")) or "",
        }
        for entry in entries[:n]
    ]
    return {"learnings": learnings, "count": len(learnings), "requested": n, "skipped": skipped}


def _pulse(folder: Folder, name: str) -> Json:
    document, stamp = folder.json(name)
    try:
        return bitcoin.from_file(document) | {"written_at": validation.iso(stamp.modified_ns / 1e9)}
    except ValueError as error:
        raise damaged(name, str(error)) from None
