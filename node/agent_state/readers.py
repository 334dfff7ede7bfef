"""Answering a query from a folder. Whatever its files hold, the answer is a result, if only an error result."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Decimal

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agent_state import bitcoin, logs, named_files, parsing, queries, values
from agent_comm.node.agent_state.folder import Folder, Outside
from agent_comm.node.agent_state.queries import Query, Unreadable, damaged
from agent_comm.node.spool.database import Spool

_ACTIVITY = queries.SOURCES[queries.LEARNINGS].file
# Of a saved result
_BITCOIN_KEYS = {"tip", "fees_sat_vb", "mempool_tx_count", "observed_at", "written_at", "source"}

# The micro-goal is the next multiple of this many sats above the balance.
_GOAL_STEP = 1000
_SCALES = {"k": 1000, "m": 1_000_000}
_BALANCE = re.compile(
    r"""
    (?P<other> \b(?:previous|prev|prior|old|opening|starting|initial|target|goal|min|minimum|re|im)[\s_-] )?
    (?<![^\W_]) balance
    (?: [\s:=~≈"'–—→>] | -(?!\d) | \b(?:is|now|of|at|to|about|stands)\b ){0,12}
    (?: \d[\d,.]{0,20} \s? (?:sats?\s?)? (?:->|→|=>) \s? )?
    (?P<sign> [-−] )?
    (?: (?P<scaled> \d{1,6} (?:[.,]\d{1,3})? ) \s? (?P<scale> k | m(?=\s) )  # "msats" are thousandths
      | (?P<whole> [1-9]\d{0,2} (?P<mark>[,.'’_\s]) (?:\d{2,3}(?P=mark)){0,4} \d{3} | \d{1,15} ) (?:[.,]\d{1,3})?
    )
    \s{0,4} sat(?:oshi)?s? (?![^\W_])
    """,
    re.IGNORECASE | re.VERBOSE,
)


def read(spool: Spool, folder: Folder, query: Query) -> Json:
    """The result of a query. Raises Outside for a path or link that leads out of the folder, or UnknownFile."""
    folder = folder.within(query.root)
    name = folder.relative(query.file)
    try:
        return _read(spool, folder, query, name) | {"observed_at": validation.iso(spool.clock()), "source": name}
    except Unreadable as failure:
        return query.error_result(failure, spool.clock(), name)


def _read(spool: Spool, folder: Folder, query: Query, name: str) -> Json:
    if query.name:
        return named_files.read(spool, folder, folder.path_named(name), query.n)
    if query.tool == queries.FILE:
        return named_files.listing(folder)
    if query.tool == queries.FORGE:
        return _forge_state(folder, name)
    if query.tool == queries.LEARNINGS:
        return _learnings(folder, query.n)
    if query.tool == queries.TICKS:
        tail = logs.tail(spool, folder, name, query.n, logs.OBJECTS, _tick)
        return {"ticks": tail.entries, **tail.counts(query.n)}
    if query.tool == queries.PULSE:
        return _pulse(folder, name)
    # Only this reader needs the Markdown parser, which is slow to load.
    from agent_comm.node.agent_state import hypotheses

    return hypotheses.read(folder, name)


def _forge_state(folder: Folder, name: str) -> Json:
    state, _ = folder.json(name)
    if not isinstance(state, dict):
        raise damaged(name, "it is not a JSON object")
    scores = parsing.mapping(state.get("action_scores"))
    return {
        "tick_count": parsing.number(state.get("tick_count")),
        "last_action": parsing.text(state.get("last_action")),
        "last_score": parsing.number(state.get("last_score")),
        "streak": parsing.streak(state.get("streak")),
        **_goal_fields(folder),
        "action_score_summary": {parsing.text(a): _score(s) for a, s in scores.items() if isinstance(s, dict)},
    }


def _score(score: Json) -> Json:
    average = parsing.number(score.get("avg_score"))
    rounded = average and parsing.number(float(Decimal(average).quantize(Decimal("0.001"), ROUND_HALF_UP)))
    return {"avg_score": rounded, **{key: parsing.number(score.get(key)) or 0 for key in ("count", "adjustment")}}


def _goal_fields(folder: Folder) -> Json:
    """The micro-goal, with a warning if the activity log exists but cannot be read."""
    try:
        entries, _ = _activity(folder)
    except (Unreadable, Outside) as failure:
        cause = failure.cause if isinstance(failure, Unreadable) else None
        if cause == "changing":
            raise
        return {"micro_goal": None} | ({} if cause == "missing" else {"warning": f"No micro-goal: {failure}"})
    descriptions = (entry.get("description") for entry in entries)
    return {"micro_goal": micro_goal(text for text in descriptions if isinstance(text, str))}


def micro_goal(descriptions: Iterable[str]) -> Json | None:
    """The goal above the newest balance. `descriptions` are newest first; within one, the last balance is newest."""
    for description in descriptions:
        plain = re.sub(r"[*`]", "", unicodedata.normalize("NFKC", description))
        if found := [match for match in _BALANCE.finditer(plain) if not match["other"]]:
            if found[-1]["sign"]:
                return None
            current = _sats(found[-1])
            target = (current // _GOAL_STEP + 1) * _GOAL_STEP
            return {"target": target, "current": current, "pct": (200 * current + target) // (2 * target)}
    return None


def _sats(match: re.Match[str]) -> int:
    if match["whole"]:
        return int(re.sub(r"\D", "", match["whole"]))
    return int(Decimal(match["scaled"].replace(",", ".")) * _SCALES[match["scale"].casefold()])


def _activity(folder: Folder) -> tuple[list[Json], int]:
    """The activity log's entries, and how many values in it are not entries."""
    log, _ = folder.json(_ACTIVITY)
    if not isinstance(log, list):
        raise damaged(_ACTIVITY, "it is not a JSON array", code="activity_log_invalid")
    entries = [entry for entry in log if isinstance(entry, dict)]
    return entries, len(log) - len(entries)


def _learnings(folder: Folder, n: int) -> Json:
    entries, skipped = _activity(folder)
    learnings = []
    for entry in entries[:n]:
        texts = {key: parsing.text(entry.get(key)) or "" for key in ("emoji", "description")}
        learnings.append({"time": parsing.timestamp(entry.get("time")), **texts})
    return {"learnings": learnings, "count": len(learnings), "requested": n, "skipped": skipped}


def _tick(entry: Json) -> Json:
    hour = parsing.number(entry.get("hour_utc"))
    if hour is None and (moment := parsing.moment(entry.get("ts"))):
        hour = moment.hour
    return {
        "ts": parsing.timestamp(entry.get("ts")),
        "tick": parsing.number(entry.get("tick")),
        "action": parsing.text(entry.get("action")),
        "score": parsing.number(entry.get("score")),
        "held": parsing.flag(entry.get("held")),
        "hour_utc": hour,
        "streak": parsing.streak(entry.get("streak")),
        "learning": parsing.text(entry.get("learning")) or "",
    }


def _pulse(folder: Folder, name: str) -> Json:
    """The Bitcoin pulse if the file has one, and under `pulse` the whole file if it has anything else."""
    document, version = folder.json(name)
    if document in (None, {}):
        raise damaged(name, "it holds nothing")
    saved, found = parsing.mapping(document), {"written_at": version.written_at}
    tip, fees = parsing.mapping(saved.get("tip")), saved.get("fees_sat_vb")
    try:
        found = bitcoin.build(tip.get("height"), tip.get("hash"), fees, saved.get("mempool_tx_count")) | found
        if saved.keys() <= _BITCOIN_KEYS or not folder.whole_pulse:
            return found
    except ValueError as error:
        # Only a file that means to be Bitcoin's pulse can fail to be one.
        if "fees_sat_vb" in saved:
            raise damaged(name, str(error)) from None
        if not folder.whole_pulse:
            remedy = "Its owner can share all of it by running again: agent-comm state share AGENT DIR"
            raise Unreadable("damaged", f"{name} is not Bitcoin's pulse, and only that is shared. {remedy}") from None
    value, is_cut = values.fitted(document, queries.MAX_CHARACTERS, queries.SOURCES[queries.PULSE].depth - 1)
    return {"pulse": value} | found | ({"truncated": True} if is_cut else {})
