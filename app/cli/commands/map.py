"""The `map` command."""

import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from agent_comm.cli import durations, output, task_files
from agent_comm.cli.context import Attach, the_spool
from agent_comm.node.mail.messages import Draft, file_lines

if TYPE_CHECKING:
    from agent_comm.node.pools.results import Result

_INTERRUPTED = (
    "Interrupted. The tasks that were sent go on. Run the same command to go on too, or add --cancel to cancel what "
    "is left."
)


def map(
    sender: Annotated[str, typer.Argument(metavar="FROM", help="An agent on this node; sending registers it.")],
    to: Annotated[str, typer.Argument(metavar="TO", help="pool:work, pool:work@hub, cap:work or one agent.")],
    file: Annotated[str, typer.Argument(metavar="FILE", help="One task a line, or JSON Lines. - is stdin.")],
    subject: Annotated[str | None, typer.Option("--subject", "-s", help="One line about every task.")] = None,
    priority: Annotated[str, typer.Option("--priority", "-p", help="low, normal, high or urgent.")] = "normal",
    payload_type: Annotated[str | None, typer.Option(help="Such as task_assignment.")] = None,
    payload_data: Annotated[str | None, typer.Option(metavar="JSON", help="A JSON object for every task.")] = None,
    attach: Attach = None,
    ttl: Annotated[float | None, durations.option("hours", "How long a task may wait. Default: 24.")] = None,
    timeout: Annotated[float | None, durations.option("seconds", "Stop waiting after this long.")] = None,
    key: Annotated[str | None, typer.Option(help="A name for the run. Another name runs the same tasks anew.")] = None,
    retry: Annotated[bool, typer.Option("--retry", help="Send the tasks that ended without a reply again.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Send nothing, and cancel the open tasks.")] = False,
    jsonl: Annotated[
        bool | None, typer.Option("--jsonl/--lines", help="How to read FILE. Default: by its name and first line.")
    ] = None,
) -> None:
    """Send a file of tasks, and print the replies as they come. Running it again repeats no task."""
    from agent_comm.cli import progress
    from agent_comm.node.pools.mapping import Map

    spool = the_spool()
    tasks = task_files.read(file, jsonl, spool.settings.limits.inbox_messages)
    lines, outcomes = list(tasks), Counter[str]()
    shared = Draft(to, "", subject, priority, payload_type, payload_data, ttl_hours=ttl, idempotency_key=key)
    shared.attachments = attach
    with progress.shown() as report:
        run = Map(spool, sender, shared, tasks.values(), lambda index: f"Line {lines[index]}", report)
    if cancel:
        with progress.shown() as report:
            cancelled = run.cancel(report)
        summary = f"Open tasks: {cancelled.total():,}{_listed(cancelled)}"
        output.result({"success": True, "count": cancelled.total(), "outcomes": cancelled}, summary)
        return
    try:
        with progress.shown() as report:
            results = run.send(timeout, retry=retry, progress=report)
        for warning in run.warnings:
            output.warn(warning)
        with progress.shown() as report:
            report(step := f"{len(run):,} tasks", 0, len(run))
            for result in results:
                _print(result, lines[result.index])
                outcomes[result.outcome] += 1
                report(step, outcomes.total(), len(run))
    except KeyboardInterrupt:
        print(f"{_INTERRUPTED} Results so far: {outcomes.total():,} of {len(run):,}.", file=sys.stderr)
        raise typer.Exit(130) from None
    print(_summary(outcomes, run.earlier), file=sys.stderr)
    if outcomes["replied"] < len(run):
        raise typer.Exit(1)


def _print(result: "Result", line: int) -> None:
    """A body's further lines are indented, so that none can pass for another task's result."""
    if output.as_json():
        output.json({"line": line, **result.to_dict()})
    elif not result.error:
        parts = [output.text(result.body).removesuffix("\n"), *(output.line(f) for f in file_lines(result.attachments))]
        print(f"{line}\t" + "\n".join(parts).replace("\n", "\n\t"), flush=True)
    elif result.outcome != "timeout":
        print(output.line(f"Line {line}, {result.outcome}: {result.error} ({result.reply_to})"), file=sys.stderr)


def _listed(outcomes: Counter[str]) -> str:
    return f" ({', '.join(f'{count:,} {word}' for word, count in outcomes.most_common())})" if outcomes else ""


def _summary(outcomes: Counter[str], earlier: int) -> str:
    sentences = [f"Tasks: {outcomes.total():,}{_listed(outcomes)}."]
    if earlier:
        sentences.append(f"From an earlier run: {earlier:,}. To run them anew, give a new --key.")
    if outcomes["timeout"]:
        sentences.append("To wait for the rest, run it again; to cancel them, add --cancel.")
    if outcomes.total() > outcomes["replied"] + outcomes["timeout"]:
        sentences.append("To try those without a reply again, add --retry.")
    return " ".join(sentences)
