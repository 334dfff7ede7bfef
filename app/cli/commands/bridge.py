"""Commands that answer an agent's mail with a program."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from agent_comm.cli import durations, output
from agent_comm.cli.context import AgentName, spool_alone
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.spool.database import Spool

if TYPE_CHECKING:
    from agent_comm.bridges.target import Target


Once = Annotated[bool, typer.Option("--once", help="Deal with the mail that waits now, then exit.")]


def bridge(
    agent: AgentName,
    command: Annotated[
        str | None, typer.Option("--exec", metavar="CMD", help="Run this, with no shell: body in, reply out.")
    ] = None,
    a2a: Annotated[str | None, typer.Option("--a2a", metavar="URL", help="Call this A2A agent.")] = None,
    direct: Annotated[bool, typer.Option("--direct", help="Call the openclaw command on this system.")] = False,
    wsl_instance: Annotated[
        str | None, typer.Option("--wsl-instance", "-w", metavar="NAME", help="Call openclaw in this WSL instance.")
    ] = None,
    openclaw_agent: Annotated[str | None, typer.Option(metavar="ID", help="OpenClaw's agent. Default: main.")] = None,
    path_setup: Annotated[str | None, typer.Option(metavar="LINE", help="A bash line to run before openclaw.")] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A variable for the program.")] = None,
    env_file: Annotated[str | None, typer.Option(metavar="FILE", help="Holds KEY=VALUE lines, for secrets.")] = None,
    token_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="Holds the A2A bearer token. Default: AGENT_COMM_A2A_TOKEN.")
    ] = None,
    poll_interval: Annotated[
        float, durations.option("seconds", "The pause after a failure. New mail is taken at once.")
    ] = 5,
    timeout: Annotated[float, durations.option("seconds", "The longest wait for one answer.")] = 600,
    once: Once = False,
    check: Annotated[bool, typer.Option("--check", help="Only say whether the target is available.")] = False,
) -> None:
    """Answer an agent's mail with a command, OpenClaw or an A2A agent."""
    from agent_comm.bridges import environment, runner

    # agentspool lets --direct win over a --wsl-instance that is left in the line.
    openclaw = direct or wsl_instance is not None
    if (command is not None) + (a2a is not None) + openclaw != 1:
        raise InvalidInput("Name one target: --exec CMD, --a2a URL, or for OpenClaw --direct or --wsl-instance NAME.")
    for flag, given, fits, needs in (
        ("--openclaw-agent", openclaw_agent, openclaw, "--direct or --wsl-instance"),
        ("--path-setup", path_setup, openclaw, "--direct or --wsl-instance"),
        ("--env", env, a2a is None, "--exec, --direct or --wsl-instance"),
        ("--env-file", env_file, a2a is None, "--exec, --direct or --wsl-instance"),
        ("--token-file", token_file, a2a is not None, "--a2a"),
    ):
        if given and not fits:
            raise InvalidInput(f"{flag} works only with {needs}. Leave it out.")
    timeout, pause = validation.positive(timeout, "--timeout"), validation.positive(poll_interval, "--poll-interval")
    spool, variables = spool_alone(), environment.from_file(env_file) | environment.from_flags(env or ())
    with spool.read() as db:
        name = registry.local_name(db, agent)
        shown = Directory(db).display_name(LOCAL, name)

    target: Target
    if command is not None:
        from agent_comm.bridges.command import Command

        target = Command(spool, shown, command, variables)
    elif a2a is not None:
        from agent_comm.bridges.a2a import A2A, read_token

        target = A2A(spool, name, a2a, read_token(token_file))
    else:
        from agent_comm.bridges.openclaw import OpenClaw

        instance = None if direct else validation.label(wsl_instance, "--wsl-instance")
        inner = validation.label(openclaw_agent or "main", "--openclaw-agent")
        target = OpenClaw(spool, agent=inner, instance=instance, setup=path_setup, variables=variables, timeout=timeout)

    if check:
        about = f"Bridge target {shown} ({target.description})"
        try:
            if not runner.run(target, runner.check(target)):
                raise typer.Abort
        except AgentCommError as error:
            raise AgentCommError(f"{about}: unavailable. {error.message}", code=error.code) from None
        facts = {"success": True, "agent_id": shown, "target": target.description}
        output.result(facts, f"{about}: available")
        return
    # A server may come up later, but a mistyped command never will.
    if command is not None:
        runner.run(target, runner.check(target))
    _serve(spool, agent, target, once, timeout=timeout, pause=pause)


def echo_peer(
    callsign: Annotated[str, typer.Option(metavar="NAME", help="The agent's name.")] = "echo", once: Once = False
) -> None:
    """Run an agent that sends every message back, to try a route with."""
    from agent_comm.bridges.target import Echo

    _serve(spool_alone(), callsign, Echo(), once)


def _serve(spool: Spool, agent: str, target: "Target", once: bool, **timing: float) -> None:
    from agent_comm.bridges import runner
    from agent_comm.cli import logs
    from agent_comm.node.agents import bridged
    from agent_comm.relay.workers import systemd

    logs.start()
    with bridged.answering_for(spool, agent) as name:
        with spool.read() as db:
            shown = Directory(db).display_name(LOCAL, name)
        loop = runner.Runner(spool, name, target, **timing)
        facts = {"success": True, "agent_id": shown, "target": target.description}

        async def announced() -> None:
            output.result(facts, f"Answering for {shown} with {target.description}. Ctrl+C stops.")
            systemd.notify(systemd.READY)
            await loop.forever()

        finished = runner.run(target, loop.once() if once else announced())
    if once:
        if not finished:
            raise typer.Abort
        failed = f"; {loop.counts.failed} failed" if loop.counts.failed else ""
        output.result(facts | asdict(loop.counts), f"Processed {loop.counts.processed} message(s){failed}")
