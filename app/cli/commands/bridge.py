"""Commands that answer an agent's mail with a program."""

import contextlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_comm.cli import durations, output
from agent_comm.cli.context import CURRENT, AgentName, spool_alone
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.capabilities import checked_slots
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.spool.database import Spool

if TYPE_CHECKING:
    from agent_comm.bridges.runner import Runner
    from agent_comm.bridges.target import Target


_WORKERS = "Coding agents"


def _worker_option(flag: str, metavar: str | None, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel=_WORKERS)


Once = Annotated[bool, typer.Option("--once", help="Deal with the mail that waits now, then exit.")]


def bridge(
    agent: AgentName,
    command: Annotated[
        str | None, typer.Option("--exec", metavar="CMD", help="Run this, with no shell: body in, reply out.")
    ] = None,
    a2a: Annotated[str | None, typer.Option("--a2a", metavar="URL", help="Call this A2A agent.")] = None,
    acp: Annotated[
        str | None,
        _worker_option(
            "--acp", "COMMAND", "Start this coding agent: claude, codex, gemini, opencode or a command line."
        ),
    ] = None,
    capabilities: Annotated[
        str | None, typer.Option("--capabilities", "-c", metavar="A,B", help="Work for the pools of these.")
    ] = None,
    slots: Annotated[
        int | None, typer.Option(metavar="N", help="Messages at once. Default: as the agent last had it, or 1.")
    ] = None,
    cwd: Annotated[str | None, _worker_option("--cwd", "DIR", "The agent's folder. Default: this one.")] = None,
    worktree: Annotated[
        bool, _worker_option("--worktree", None, "Give each conversation a git worktree, and send its commits back.")
    ] = False,
    permissions: Annotated[
        str | None, _worker_option("--permissions", "ask|deny|edits|all", "What the agent may do. Default: ask.")
    ] = None,
    person: Annotated[str | None, _worker_option("--person", "NAME", "Whom to ask, if there are several.")] = None,
    permission_timeout: Annotated[
        float | None, durations.option("seconds", "How long the person has to answer. Default: 30m.", _WORKERS)
    ] = None,
    max_sessions: Annotated[
        int | None, _worker_option("--max-sessions", "N", "Agents at once. Default: 2, or --slots.")
    ] = None,
    max_turns: Annotated[int | None, _worker_option("--max-turns", "N", "Turns in an hour. Default: 60.")] = None,
    idle_timeout: Annotated[
        float | None, durations.option("seconds", "When an idle agent's process ends. Default: 10m.", _WORKERS)
    ] = None,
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
    timeout: Annotated[
        float | None, durations.option("seconds", "The longest wait for one answer. Default: 10m, or with --acp 1h.")
    ] = None,
    once: Once = False,
    check: Annotated[bool, typer.Option("--check", help="Only say whether the target is available.")] = False,
) -> None:
    """Answer an agent's mail with a coding agent, a command, OpenClaw or an A2A agent."""
    from agent_comm.bridges import environment, runner
    from agent_comm.cli import logs

    # agentspool lets --direct win over a --wsl-instance that is left in the line.
    openclaw = direct or wsl_instance is not None
    is_worker = acp is not None
    if is_worker + (command is not None) + (a2a is not None) + openclaw != 1:
        targets = "--acp COMMAND, --exec CMD, --a2a URL, or for OpenClaw --direct or --wsl-instance NAME"
        raise InvalidInput(f"Name one target: {targets}.")
    for_workers = {
        "cwd": cwd,
        "worktree": worktree or None,
        "permissions": permissions,
        "person": person,
        "permission_timeout": permission_timeout,
        "max_sessions": max_sessions,
        "max_turns": max_turns,
        "idle_timeout": idle_timeout,
    }
    chosen: dict[str, Any] = {name: value for name, value in for_workers.items() if value is not None}
    for flag, given, fits, needs in (
        ("--openclaw-agent", openclaw_agent, openclaw, "--direct or --wsl-instance"),
        ("--path-setup", path_setup, openclaw, "--direct or --wsl-instance"),
        ("--env", env, a2a is None, "--acp, --exec, --direct or --wsl-instance"),
        ("--env-file", env_file, a2a is None, "--acp, --exec, --direct or --wsl-instance"),
        ("--token-file", token_file, a2a is not None, "--a2a"),
        *((f"--{name.replace('_', '-')}", True, is_worker, "--acp") for name in chosen),
    ):
        if given and not fits:
            raise InvalidInput(f"{flag} works only with {needs}. Leave it out.")
    timeout = (3600 if is_worker else 600) if timeout is None else timeout
    timeout, pause = validation.positive(timeout, "--timeout"), validation.positive(poll_interval, "--poll-interval")
    if not check:
        logs.start()
    spool, variables = spool_alone(), environment.from_file(env_file) | environment.from_flags(env or ())
    with spool.read() as db:
        name = registry.local_name(db, agent)
        shown = Directory(db).display_name(LOCAL, name)
        slots_now = registry.slots(db, name) if slots is None else checked_slots(slots)
    able = None if capabilities is None else registry.capability_list(capabilities)

    target: Target
    loop: Runner | None = None
    if acp is not None:
        from agent_comm.bridges.worker import options
        from agent_comm.bridges.worker.scheduler import Scheduler
        from agent_comm.bridges.worker.worker import Worker

        target = Worker(
            spool, name, options.checked(spool, name, acp, variables, timeout, pause, slots=slots_now, **chosen)
        )
        loop = Scheduler(spool, name, target)
    elif command is not None:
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

    target.check_slots(slots_now)
    if check:
        try:
            if not runner.run(target, runner.check(target)):
                raise typer.Abort
        except AgentCommError as error:
            cause = f"Bridge target {shown} ({target.description}): unavailable. {error.message}"
            raise AgentCommError(cause, code=error.code) from None
        facts = {"success": True, "agent_id": shown, "target": target.description}
        output.result(facts | _warning(target), f"Bridge target {shown} ({target.description}): available")
        return
    target.check_setup()
    loop = loop or runner.Runner(spool, name, target, timeout=timeout, pause=pause, slots=slots_now)
    # A pipe, as from `--env-file <(...)`, would be empty when a new version read it again.
    restarts = all(Path(file).expanduser().is_file() for file in (env_file, token_file) if file)
    _serve(spool, agent, target, once, loop, able, slots, restarts=restarts)


def echo_peer(
    callsign: Annotated[str, typer.Option(metavar="NAME", help="The agent's name.")] = "echo", once: Once = False
) -> None:
    """Run an agent that sends every message back, to try a route with."""
    from agent_comm.bridges.target import Echo
    from agent_comm.cli import logs

    logs.start()
    _serve(spool_alone(), callsign, Echo(), once)


def _warning(target: "Target") -> dict[str, str]:
    return {"warning": warning} if (warning := target.warning()) else {}


def _serve(
    spool: Spool,
    agent: str,
    target: "Target",
    once: bool,
    loop: "Runner | None" = None,
    capabilities: list[str] | None = None,
    slots: int | None = None,
    restarts: bool = True,
) -> None:
    from agent_comm.bridges import runner, serving
    from agent_comm.relay.workers import systemd
    from agent_comm.upgrade.restarting import Successor

    successor, finished = Successor(), True
    taking_over = successor.taking_over() if restarts and not once else contextlib.nullcontext()
    with taking_over, serving.registered(spool, agent, target, capabilities, slots) as registered:
        shown = registered.display_name
        loop = loop or runner.Runner(spool, registered.name, target)
        facts = {"success": True, "agent_id": shown, "target": target.description} | _warning(target)

        async def announced() -> None:
            output.result(facts, f"Answering for {shown} with {target.description}. Ctrl+C stops.")
            systemd.notify(systemd.READY)
            if restarts:
                await serving.until(successor.wait(spool, loop.stop_taking_mail, loop.is_busy), loop.forever())
            else:
                await loop.forever()

        finished = runner.run(target, loop.once() if once else announced())
    if successor.is_due and finished:
        CURRENT.get().close()
        successor.start()
    if once:
        assert loop
        if not finished:
            raise typer.Abort
        failed = f"; {loop.counts.failed} failed" if loop.counts.failed else ""
        output.result(facts | asdict(loop.counts), f"Processed {loop.counts.processed} message(s){failed}")
