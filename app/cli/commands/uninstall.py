"""The command that undoes `setup`. It shows the plan that uninstall_plan.py makes, and asks before it acts."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_home
from agent_comm.crypto.encoding import Json
from agent_comm.node.errors import AgentCommError

if TYPE_CHECKING:
    from agent_comm.uninstall_plan import UninstallPlan


def uninstall(
    purge: Annotated[bool, typer.Option("--purge", help="Also delete the node: its mail, files and keys.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do it without asking.")] = False,
) -> None:
    """Remove this node's services, and take it out of every MCP client. Mail and keys stay, unless you --purge."""
    from agent_comm import uninstall_plan

    def say(text: str) -> None:
        print(output.line(text), file=sys.stderr if output.as_json() else sys.stdout, flush=True)

    plan = uninstall_plan.plan(the_home(), purges=purge)
    changes, known = uninstall_plan.changes(plan), len(plan.problems)
    say(("This would:" if dry_run else "This will:") if changes else "Nothing to remove.")
    for line in (*(f"  - {change}" for change in changes), *plan.notes):
        say(line)
    for problem in plan.problems:
        output.warn(problem.message)
    if not dry_run:
        uninstall_plan.check_idle(plan)
        if changes and not yes:
            _confirm()
        uninstall_plan.carry_out(plan)
    if plan.problems and not dry_run:
        causes = " ".join(problem.message for problem in plan.problems[known:] or plan.problems)
        rest = "The node was not deleted" if plan.purged else "Everything else was removed"
        message = f"Not all could be removed. {causes} {rest}, and `uninstall` can be run again."
        raise AgentCommError(message, code="uninstall_incomplete")
    if output.as_json():
        output.json({"success": True, "changed": bool(changes) and not dry_run, "dry_run": dry_run, **_listed(plan)})
    elif changes and not dry_run:
        clients = ", ".join(dict.fromkeys(client for file, _ in plan.files for client in file.clients))
        say("Done." + f" Restart {clients} for it to take effect." * bool(clients))
        say("The program itself stays until you remove it, as with: pipx uninstall agent-comm")


def _confirm() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        cause = "Nothing was changed, because there is no terminal to ask at. To go ahead, add --yes."
        raise AgentCommError(cause, code="not_confirmed")
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise AgentCommError("Nothing was changed.", code="not_confirmed")


def _listed(plan: "UninstallPlan") -> Json:
    return {
        "services": plan.services,
        "files": [{"path": str(file.path), "clients": file.clients, "action": action} for file, action in plan.files],
        "backups": [str(path) for path in plan.backups],
        "purged": [str(path) for path in plan.purged],
        "notes": plan.notes,
    } | ({"warning": " ".join(problem.message for problem in plan.problems)} if plan.problems else {})
