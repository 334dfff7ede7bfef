"""The `person notify` group: the services through which a person hears of questions and mail."""

import sys
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import read_stdin, the_spool
from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import typed
from agent_comm.node.person import notifications, notify_failures, notify_targets, notify_urls
from agent_comm.node.person.notifications import Outgoing

notify_app = typer.Typer(help="Be told of questions and mail: by ntfy, Telegram, Slack and more.", no_args_is_help=True)
# The parser's complaint about a further argument would repeat it, so `_only` makes that complaint.
_SECRET_ARGUMENT = {"allow_extra_args": True}

Person = Annotated[str | None, typer.Option(metavar="NAME", help="Whose, if this node has several persons.")]


@notify_app.command(context_settings=_SECRET_ARGUMENT)
def add(
    ctx: typer.Context,
    url: Annotated[
        str, typer.Argument(metavar="URL", help="An Apprise URL, such as ntfys://ntfy.sh/TOPIC. - reads it from stdin.")
    ],
    person: Person = None,
    show_mail: Annotated[
        bool | None,
        typer.Option("--show-mail/--hide-mail", help="Also give this service the sender, subject and first words."),
    ] = None,
    link: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where your phone reaches this relay, if through a proxy.")
    ] = None,
) -> None:
    """Add a service. It gets a count and a link, and no mail unless you say so. The URL is never shown again."""
    from agent_comm.transports import apprise_services

    spool, url = the_spool(), notify_urls.parse(_only(ctx, url))
    checked = apprise_services.check(url)
    done = notify_targets.add(spool, person, url, checked.service, show_mail=show_mail, link=link)
    what = f"{done['service']} ({done['id']}) for {done['person']}"
    if done["added"]:
        summary = f"Added {what}. To try it: {typed(spool.home, 'person', 'notify', 'test')}"
    else:
        summary = f"Changed the options of {what}." if done["changed"] else f"{what} is there already. Nothing changed."
    output.result(done | _warning(done["person"], checked.warning), summary)


@notify_app.command("list")
def list_targets(person: Person = None) -> None:
    """List the services, each with its last success or its error."""
    spool = the_spool()
    found = notify_targets.listed(spool, person)
    empty = f"No notifications. Add a service with: {typed(spool.home, 'person', 'notify', 'add', 'URL')}"
    headings = "ID", "PERSON", "SERVICE", "SENDS", "LINK", "LAST SUCCESS", "ERROR"
    output.listing(found | _warning(person), headings, map(_row, found["targets"]), empty)


def _row(target: Json) -> tuple[str, ...]:
    error = f"Since {target['failing_since']}: {target['last_error']}" if target["last_error"] else ""
    options = "mail" if target["show_mail"] else "count", target["link"] or "default"
    return target["id"], target["person"], target["service"], *options, target["last_success"] or "never", error


@notify_app.command("test", context_settings=_SECRET_ARGUMENT)
def send_test(
    ctx: typer.Context,
    which: Annotated[str | None, typer.Argument(metavar="[ID]", help="One service's id. Default: all.")] = None,
    person: Person = None,
) -> None:
    """Send a notification now. The exit status is 1 if any service fails."""
    import asyncio

    spool = the_spool()
    with spool.read() as db:
        targets = notify_targets.named(db, person, _only(ctx, which)) if which else notify_targets.of_person(db, person)
        trials = [notifications.trial(db, target) for target in targets]
    if not trials:
        remedy = f"Add one with: {typed(spool.home, 'person', 'notify', 'add', 'URL')}"
        raise AgentCommError(f"There is no notification service to test. {remedy}", code="unknown_notify_target")

    async def try_all() -> list[Json]:
        return await asyncio.gather(*map(_try, trials))

    results = asyncio.run(try_all())
    failed = sum(not result["sent"] for result in results)
    error = {"error": "notify_failed", "message": f"{failed} of {len(results)} failed."} if failed else {}
    done = {"success": not failed, **error, "count": len(results), "results": results}
    output.result(done | _warning(person), "\n".join(map(_outcome, results)))
    if failed:
        raise typer.Exit(1)


async def _try(trial: Outgoing) -> Json:
    from agent_comm.transports import notifier

    failure, target = await notifier.send(trial), trial.target
    notifications.record(the_spool(), trial, failure)
    cause, remedy = notify_failures.explain(failure) if failure else (None, None)
    about = {"id": target.id, "person": target.person, "service": target.service}
    return about | {"sent": not failure, "link": trial.notification.link, "cause": cause, "remedy": remedy}


def _outcome(result: Json) -> str:
    what = f"{result['service']} ({result['id']}) for {result['person']}"
    return f"Sent: {what}" if result["sent"] else f"FAILED: {what}. {result['cause']} {result['remedy']}"


@notify_app.command(context_settings=_SECRET_ARGUMENT)
def remove(
    ctx: typer.Context,
    which: Annotated[str, typer.Argument(metavar="ID", help="A service's id, or its URL. - reads it from stdin.")],
    person: Person = None,
) -> None:
    """Remove a service, and forget its URL."""
    done = notify_targets.remove(the_spool(), person, _only(ctx, which))
    output.result(done, f"Removed {done['service']} ({done['id']}) for {done['person']}.")


def _only(ctx: typer.Context, argument: str) -> str:
    """The command's one argument, or for `-` what is piped in or typed unseen."""
    if ctx.args:
        raise typer.BadParameter("Give one URL or id. Put a URL in quotes, since the shell acts on blanks, & and ?.")
    if argument != "-":
        return argument
    return str(typer.prompt("URL", hide_input=True, err=True)) if sys.stdin and sys.stdin.isatty() else read_stdin()


def _warning(person: str | None, *others: str | None) -> Json:
    """The `warning` key, with whatever keeps notifications from being sent or their links from working."""
    spool = the_spool()
    with spool.read() as db:
        targets = notify_targets.of_person(db, person)
        warnings = [*others, *(" ".join(notifications.link_problem(db, target) or ()) for target in targets)]
    if targets and not liveness.relay_is_running(spool.home):
        warnings.append(f"The relay sends the notifications, and is not running. {liveness.serve_hint(spool.home)}")
    text = " ".join(dict.fromkeys(filter(None, warnings)))
    return {"warning": text} if text else {}
