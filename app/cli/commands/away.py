"""The command that sends a node's permission prompts to the person while its user is away."""

from typing import Annotated

import typer

from agent_comm.cli import durations, output
from agent_comm.cli.context import the_spool
from agent_comm.node import validation
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import InvalidInput
from agent_comm.node.home import typed


def away(
    state: Annotated[str | None, typer.Argument(metavar="[on|off]", help="Without it, show which it is.")] = None,
    person: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Whom to ask, if there are several.")] = None,
    timeout: Annotated[float | None, durations.option("minutes", "How long a request waits. Default: 12h.")] = None,
) -> None:
    """While it is on, the permission prompts of this node's Claude Code and Codex windows go to the person."""
    from agent_comm.doctor.away import problems
    from agent_comm.node.person import away as setting
    from agent_comm.node.person import permissions

    wanted = None if state is None else validation.choice(state, "Away", ("on", "off"))
    if wanted != "on" and (person, timeout) != (None, None):
        raise InvalidInput("--person and --timeout go with: agent-comm away on")
    spool = the_spool()
    permissions.withdraw_abandoned(spool)
    if wanted == "on":
        setting.turn_on(spool, person, None if timeout is None else timeout * 60)
    elif wanted == "off":
        setting.turn_off(spool)
    with spool.read() as db:
        report, found = setting.report(db), problems(Directory(db))
    if report["away"]:
        lines = [
            f"Away is on. Permission prompts go to {report['person']}, and wait {_length(report['timeout_seconds'])}.",
            *(f"Waiting: {each['agent']} ({each['id']})" for each in report["waiting"]),
            f"When you are back: {typed(spool.home, 'away', 'off')}",
        ]
    else:
        lines = ["Away is off. Permission prompts stay at the keyboard."]
    listed = [{"code": each.code, "message": each.message, "remedy": each.remedy} for each in found]
    output.result({"success": True, **report, "problems": listed}, "\n".join(lines))
    for problem in [] if output.as_json() else found:
        output.warn(f"{problem.message} {problem.remedy}")


def _length(seconds: float) -> str:
    """A time in the largest unit that fits it exactly."""
    from agent_comm.doctor.findings import count

    units = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
    return next(count(round(seconds) // size, unit) for unit, size in units if round(seconds) % size == 0)
