"""What the `space`, `handoff` and `peers replace` commands print."""

from collections.abc import Iterable
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_spool
from agent_comm.crypto.encoding import Json
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.team import handoffs, store
from agent_comm.node.team.handoff_state import Handoff

_REPEATED_CHARACTERS = 60
_MAX_NAMED = 20

SpaceName = Annotated[str, typer.Argument(metavar="SPACE", help="Its name, or NAME@HOME if several have it.")]
Viewer = Annotated[
    str | None, typer.Argument(metavar="AGENT", help="Show only what this agent may see. Default: all on this node.")
]
Mover = Annotated[
    str | None, typer.Argument(metavar="AGENT", help="Look only among what this agent sees. Default: all on this node.")
]
MoveTo = Annotated[str | None, typer.Option("--to", metavar="NODE", help="Its new home. Default: this node.")]


def conversation_meant(conversation: str | None, reply_to: str | None) -> str | None:
    """The conversation of mail that is meant for a handoff. A worker would take mail that misses it for new work."""
    with the_spool().read() as db:
        if not (id := (conversation or "").strip()):
            return log.id if (log := store.get(db, (reply_to or "").strip(), Handoff)) else conversation
        near = None if store.get(db, id) else handoffs.similar(db, id, None)
    # A longer id may have been made from the handoff's on purpose.
    if near and len(id) <= len(near):
        raise AgentCommError(f"No handoff has the id {quote(id)}. Did you mean {near}?", code="unknown_handoff")
    return conversation


def move_result(result: Json, what: str) -> None:
    lines = [f"Took over: {what}"] * result["took_over"]
    pending = f"Pending: the move of {what} from {result['home']} to {result['to']}, until both nodes have answered"
    output.result(result, "\n".join([*lines, pending if result["pending"] else f"Home of {what}: {result['home']}"]))


def command_result(result: Json, done: str, asked: str) -> None:
    """Prints `done`, or that `asked` is pending."""
    output.result(result, f"Pending: {asked}, until its home node answers" if result["pending"] else done)


def replace_result(result: Json) -> None:
    def place(entry: Json) -> str:
        return f"{entry['agent']} in {entry.get('space') or entry['handoff_id']}"

    counts, maybe_read = result["counts"], f" (it had reached {result['old']}, and may have been read there)"
    lines = [f"Sent on: {m['message_id']} to {m['to']}{maybe_read * m['had_arrived']}" for m in result["sent"]]
    lines += [f"Not sent on: {m['message_id']} to {m['to']}. {m['reason']}" for m in result["not_sent"]]
    lines += [f"Replaced: {place(p)} with {p['to']}{' (pending)' * p['pending']}" for p in result["replaced"]]
    lines += [f"Not replaced: {place(p)}. {p['reason']}" for p in result["not_replaced"]]
    if unlisted := sum(counts.values()) - len(lines):
        lines.append(f"And {unlisted:,} more. In all, {counts['sent']:,} were sent on and {counts['not_sent']:,} not.")
    output.result(result, "\n".join(lines) or f"Nothing on this node is left for {result['old']}.")


def flagged(entry: Json, key: str) -> str:
    """A value of a listed space or handoff, followed by whether that is overdue, pending, moving or ended."""
    moving = f" (moving to {entry['moving_to']})" if "moving_to" in entry else ""
    flags = "".join(f" ({flag})" for flag in ("overdue", "pending") if entry.get(flag))
    return str(entry[key]) + flags + moving + " (ended)" * ("ended" in entry)


def first_few(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + f" and {rest} more (see --json)" * (rest > 0)


def field(label: str, value: object) -> None:
    """Prints a labelled value. Further lines are indented, so that none can pass for a heading."""
    lines = "\n".join(f"- {entry}" for entry in value) if isinstance(value, list) else str(value)
    print(f"{label}:" + ("\n  " if isinstance(value, list) else " ") + output.text(lines).replace("\n", "\n  "))


def history(found: Json, above: Iterable[str | None] = ()) -> None:
    """Prints the events. A long text that has been printed `above` is not repeated."""
    long = [text for text in above if text and (len(text) > _REPEATED_CHARACTERS or "\n" in text)]

    def details(event: Json) -> str:
        parts = {name: event.get(name) for name in ("to", "seat", "changed", "note", "proof")}
        parts |= {name: "as above" for name, value in parts.items() if value in long}
        return "; ".join(f"{k}: {first_few(v) if isinstance(v, list) else v}" for k, v in parts.items() if v)

    output.table(
        ("#", "TIME", "BY", "MOVE", "DETAILS"),
        (
            (e.get("seq"), e.get("time") if "seq" in e else "pending", e["by"], e["move"], details(e))
            for e in found["events"] + found["pending"]
        ),
    )
    if step := output.step(found):
        field("Now", step)
    if "moving_to" in found:
        field("Moving to", found["moving_to"])
    if "ended" in found:
        field("Ended", found["ended"])
