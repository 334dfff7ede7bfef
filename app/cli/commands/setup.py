"""The command that sets a device up. It shows the plan that setup_plan.py makes, and asks before it acts."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import read_stdin, the_home, the_spool
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import typed

_NOTHING_CHANGED = "Nothing was changed. For the choices: agent-comm setup --help"


def setup(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CODE | TOKEN | OPTIONS OF serve",
            help="No code or token on the first device; - reads it from stdin. Options such as --host, --port, --hub "
            "and --no-listen go to the relay.",
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="NODE", help="This node's name. Default: the host name.")] = None,
    url: Annotated[str | None, typer.Option(help="The inviter's address, if it is not found by itself.")] = None,
    no_clients: Annotated[bool, typer.Option("--no-clients", help="Leave the MCP clients alone.")] = False,
    person: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Add a person, whom agents can ask. Best on a node that stays on."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do it all without asking.")] = False,
) -> None:
    """Set this device up: create the node, join a mesh, run the relay as a service, and plug into MCP clients."""
    from agent_comm import setup_plan
    from agent_comm.cli import inviting, service_args
    from agent_comm.service import control, jobs

    def say(text: str) -> None:
        print(output.line(text), file=sys.stderr if output.as_json() else sys.stdout, flush=True)

    parsed = service_args.parse(jobs.SERVE, words or [], ctx)
    # A code with spaces, or a token that was wrapped on its way, arrives as several words.
    token = read_stdin() if parsed.rest == ["-"] else " ".join(parsed.rest) if parsed.rest else None
    if url is not None and token is None:
        raise typer.BadParameter("--url goes with a CODE or TOKEN; for this relay's own address, give --advertise")
    is_watched, has_relay_options = inviting.is_watched() and not yes, len(parsed.words) > 1
    if token is None and is_watched and not has_relay_options and setup_plan.is_newcomer(the_home()):
        token, url = _ask_for_invitation()
    job = control.job_for(the_home(), parsed.words, keep=not has_relay_options)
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
            raise AgentCommError(_NOTHING_CHANGED, code="not_confirmed")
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
    if is_watched and "code" in result:
        try:
            inviting.await_joiner(the_spool(), str(result["code"]))
        except AgentCommError as error:
            # This device is set up whatever becomes of the code, and a script may go on to use it.
            output.warn(error.message)


def _ask_for_invitation() -> tuple[str | None, str | None]:
    """Asks whether this device is the first. For a further one, returns its code or token, and any URL after it."""
    from agent_comm.crypto import codes

    print("Is this your first device with agent-comm, or a further one?", file=sys.stderr)
    print("  1  The first: start a new mesh\n  2  A further one: join with a code from another", file=sys.stderr)
    while (answer := _ask("1 or 2? [1]").lower().rstrip(".")) not in ("2", "further", "second"):
        if answer in ("", "1", "first"):
            return None, None
        print(f"Answer 1 or 2, not {quote(answer)}.", file=sys.stderr)
    print(
        "The other device shows a code once you run there: agent-comm setup, or: agent-comm invite --code",
        file=sys.stderr,
    )
    while True:
        given, _, url = _ask(f"The code, such as {codes.EXAMPLE}:").partition("--url")
        try:
            codes.read(given)
        except AgentCommError as error:
            print(output.line(error.message), file=sys.stderr)
        else:
            return given, url.strip("= '\"") or None


def _ask(question: str) -> str:
    """Returns the line that is typed. The end of input ends the command."""
    print(f"{question} ", end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise AgentCommError(_NOTHING_CHANGED, code="not_confirmed")
    return line.strip()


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
