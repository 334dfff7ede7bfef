"""What the `space` and `handoff` commands print alike."""

from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.crypto.encoding import Json

Viewer = Annotated[
    str | None, typer.Argument(metavar="AGENT", help="Show only what this agent may see. Default: all on this node.")
]


def command_result(result: Json, done: str, asked: str) -> None:
    """Prints `done`, or that `asked` is pending."""
    output.result(result, f"Pending: {asked}, until its home node answers" if result["pending"] else done)


def flagged(entry: Json, key: str) -> str:
    """A value of a listed space or handoff, followed by whether that is pending or has ended."""
    return str(entry[key]) + " (pending)" * bool(entry["pending"]) + " (ended)" * ("ended" in entry)


def field(label: str, value: object) -> None:
    """Prints a labelled value. Further lines are indented, so that none can pass for a heading."""
    lines = "\n".join(f"- {entry}" for entry in value) if isinstance(value, list) else str(value)
    print(f"{label}:" + ("\n  " if isinstance(value, list) else " ") + output.text(lines).replace("\n", "\n  "))


def history(found: Json) -> None:
    def details(event: Json) -> str:
        parts = {name: event.get(name) for name in ("to", "seat", "changed", "note", "proof")}
        return "; ".join(f"{k}: {', '.join(v) if isinstance(v, list) else v}" for k, v in parts.items() if v)

    output.table(
        ("#", "TIME", "BY", "MOVE", "DETAILS"),
        (
            (e.get("seq"), e.get("time") if "seq" in e else "pending", e["by"], e["move"], details(e))
            for e in found["events"] + found["pending"]
        ),
    )
    if "ended" in found:
        field("Ended", found["ended"])
