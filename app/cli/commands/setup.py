"""The command that sets a device up. It shows the plan that setup_plan.py makes, and asks before it acts."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import read_stdin, the_home, the_spool
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import typed


def setup(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TOKEN | OPTIONS OF serve",
            help="No token on the first device; - reads it from stdin. Options such as --host, --port, --hub and "
            "--no-listen go to the relay.",
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="NODE", help="This node's name. Default: the host name.")] = None,
    url: Annotated[str | None, typer.Option(help="Reach the inviter here instead of at the token's addresses.")] = None,
    no_clients: Annotated[bool, typer.Option("--no-clients", help="Leave the MCP clients alone.")] = False,
    person: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Add a person, whom agents can ask. Best on a node that stays on."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do it all without asking.")] = False,
) -> None:
    """Set this device up: create the node, join a mesh, run the relay as a service, and plug into MCP clients."""
    from agent_comm import setup_plan
    from agent_comm.cli import service_args
    from agent_comm.service import control, jobs

    def say(text: str) -> None:
        print(output.line(text), file=sys.stderr if output.as_json() else sys.stdout, flush=True)

    parsed = service_args.parse(jobs.SERVE, words or [], ctx)
    # A token that was wrapped on its way arrives as several words.
    token = read_stdin() if parsed.rest == ["-"] else "".join(parsed.rest) if parsed.rest else None
    if url is not None and token is None:
        raise typer.BadParameter("--url goes with a TOKEN; for this relay's own address, give --advertise")
    job = control.job_for(the_home(), parsed.words, keep=len(parsed.words) == 1)
    plan = setup_plan.plan(job, token, name, url, with_clients=not no_clients, person=person)
    service_args.check_relay(plan.service)
    changes = [*plan.changes, *map(setup_plan.describe_client_change, plan.clients)]
    say("This will:" if changes else "Nothing to change.")
    for change in changes:
        say(f"  - {change}")
    for warning in (known := list(plan.warnings)):
        output.warn(warning)
    if changes and not yes:
        if not (sys.stdin and sys.stdin.isatty()):
            cause = "Nothing was changed, because there is no terminal to ask at. To go ahead, add --yes."
            raise AgentCommError(cause, code="not_confirmed")
        if plan.changes and not _agrees("Go ahead?" + " You are asked about each client next." * bool(plan.clients)):
            raise AgentCommError("Nothing was changed. For the choices: agent-comm setup --help", code="not_confirmed")
        plan.clients = [client for client in plan.clients if _agrees(f"Add agent-comm to {client.name}?")]
    result = {"success": True, **setup_plan.carry_out(the_spool(), plan, say)}
    if setup_plan.lacks_person(the_spool()):
        if yes or not (sys.stdin and sys.stdin.isatty()):
            say(f"So that agents can ask you, on a node that stays on: {typed(the_home(), 'person', 'add', 'NAME')}")
        else:
            result["person"] = _offer_person(say)
    if output.as_json():
        output.json(result | ({"warning": " ".join(plan.warnings)} if plan.warnings else {}))
        return
    for warning in plan.warnings[len(known) :]:
        output.warn(warning)
    print(f"\n{output.text(str(result['next']))}")


def _offer_person(say: Callable[[str], None]) -> str | None:
    """Asks for a name until one is taken or none is given, and returns the new person's address."""
    from agent_comm import setup_plan

    print(
        "Agents can ask a person, who answers here or on a phone. Add one on a device that stays on.", file=sys.stderr
    )
    while True:
        print("Your name, or Enter to skip: ", end="", file=sys.stderr, flush=True)
        if (name := sys.stdin.readline().strip()).lower() in ("", "n", "no"):
            return None
        if name.lower() in ("y", "yes"):
            continue
        try:
            return setup_plan.add_person(the_spool(), name, say)
        except AgentCommError as error:
            print(output.line(error.message), file=sys.stderr)


def _agrees(question: str) -> bool:
    """Asks a yes-or-no question. The end of input counts as no."""
    while True:
        print(f"{question} [Y/n] ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        answer = line.strip().lower()
        if answer in ("", "y", "yes", "n", "no"):
            return bool(line) and not answer.startswith("n")
        print(f"Answer y or n, not {quote(answer)}.", file=sys.stderr)
