"""Commands that send and receive mail."""

import sys
import time
from typing import Annotated

import typer

from agent_comm.cli import durations, output
from agent_comm.cli.context import AgentName, Attach, MessageId, read_stdin, the_mailbox, the_spool
from agent_comm.node import times, validation
from agent_comm.node.agents import persons, registry
from agent_comm.node.mail.messages import Draft, is_handoff_id
from agent_comm.node.mail.privacy import OWNER
from agent_comm.node.mail.request_reply import NoReply
from agent_comm.node.mail.send import Sent
from agent_comm.node.mail.status import transfer_progress


def send(
    sender: Annotated[str, typer.Argument(metavar="FROM", help="An agent on this node; sending registers it.")],
    to: Annotated[str, typer.Argument(metavar="TO", help="bob, bob@desk, human, '#space', cap:X, pool:X or '*'.")],
    body: Annotated[str, typer.Argument(metavar="BODY", help="The text, or - to read it from stdin.")],
    subject: Annotated[str | None, typer.Option("--subject", "-s", help="One line about it.")] = None,
    priority: Annotated[str, typer.Option("--priority", "-p", help="low, normal, high or urgent.")] = "normal",
    reply_to: Annotated[str | None, typer.Option(metavar="ID", help="The message that this answers.")] = None,
    ack: Annotated[bool, typer.Option("--ack", help="Acknowledge that message in the same commit.")] = False,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="By default a reply's, else a new one.")
    ] = None,
    payload_type: Annotated[str | None, typer.Option(help="Such as task_assignment or task_result.")] = None,
    payload_data: Annotated[str | None, typer.Option(metavar="JSON", help="A JSON object.")] = None,
    ttl: Annotated[
        float | None, durations.option("hours", "How long it may wait. Default: 24, or 720 for a person or handoff.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="Repeating a send with the same key stores one copy.")] = None,
    message_type: Annotated[str | None, typer.Option("--type", help="inform, reply, offer or request.")] = None,
    status: Annotated[str | None, typer.Option(metavar="STATE", help="What you are doing, such as building.")] = None,
    task: Annotated[str | None, typer.Option(help="Your current task, with --status.")] = None,
    attach: Attach = None,
    choice: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="An answer to offer, which makes it a question. Repeatable."),
    ] = None,
    wait: Annotated[float, durations.option("seconds", "Wait this long for the reply, and print it.")] = 0,
    after: Annotated[
        str | None, typer.Option("--in", metavar="DURATION", help="Deliver it after this long: 90s, 10m, 2h, 7d.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Deliver it at this time: 17:30, 'tomorrow 9am' or ISO 8601.")
    ] = None,
) -> None:
    """Send a message. It is on disk when this prints its id."""
    if after is not None and at is not None:
        raise typer.BadParameter("Give either --in or --at, not both.")
    spool, mailbox, seconds = the_spool(), the_mailbox(), validation.wait_seconds(wait)
    if is_handoff_id(conversation) or is_handoff_id(reply_to):
        from agent_comm.cli import teamwork

        conversation = teamwork.conversation_meant(conversation, reply_to)
        reply_to = None if (reply_to or "").strip() == conversation else reply_to
    text = read_stdin(spool.settings.limits) if body == "-" else body
    options = subject, priority, payload_type, payload_data, reply_to, conversation, ttl, key
    draft = Draft(to, text, *options, message_type=message_type, status=status, current_task=task, attachments=attach)
    draft.choices, draft.delay_seconds, draft.ack = choice, _delay(after, at), ack
    (sent,) = _send_with_files(sender, draft) if attach else mailbox.send(sender, [draft])
    if not (output.as_json() and seconds):
        due = f"\nDue: {output.moment(sent.due_at)}" if sent.due_at else ""
        output.result(sent.to_dict(), f"Sent: {sent.id}\nTo: {sent.to} ({sent.status}){due}")
    if not seconds:
        return
    from agent_comm.cli import progress

    try:
        with progress.following("Sending", lambda: transfer_progress(spool, sent.id)):
            reply = mailbox.wait_for_reply(sender, sent.id, seconds)
    except NoReply as error:
        if output.as_json():
            output.json(mailbox.ask_result(sent, error))
        else:
            output.warn(error.message)
        return
    if output.as_json():
        output.json(mailbox.ask_result(sent, reply))
    else:
        print()
        output.message(reply)
    mailbox.ack(sender, [reply.id])


def _delay(after: str | None, at: str | None) -> float | None:
    if at is not None:
        return times.seconds_until(at, time.time(), "--at")
    return None if after is None else times.duration(after, "--in")


def _send_with_files(sender: str, draft: Draft) -> list[Sent]:
    from agent_comm.cli import progress
    from agent_comm.node.mail import attachments

    with progress.shown() as report, attachments.staged(the_spool(), [draft], progress=report) as ready:
        return the_mailbox().send(sender, ready)


def poll(
    agent: AgentName,
    limit: Annotated[int, typer.Option("--limit", "-l", help="At most this many.")] = 10,
    lease: Annotated[float | None, durations.option("seconds", "Time to ack in. Default: 60.")] = None,
    wait: Annotated[float, durations.option("seconds", "Wait this long for mail to come.")] = 0,
    frame: Annotated[bool, typer.Option("--frame", help="Show each message under a one-line heading.")] = False,
) -> None:
    """Fetch waiting mail. What is not acknowledged before its lease ends is offered again."""
    mailbox = the_mailbox()
    messages = mailbox.poll(agent, limit, lease, wait)
    if output.as_json():
        shown = [message.to_dict() | ({"frame": message.frame} if frame else {}) for message in messages]
        output.json(mailbox.poll_result(agent, shown))
    elif not messages:
        print(f"No messages for {output.line(agent)}")
    else:
        for message in messages:
            if frame:
                output.frame(message)
                print(f"ID: {output.line(message.id)}", file=sys.stderr, flush=True)
            else:
                output.message(message)


def save(
    id: MessageId,
    agent: AgentName,
    to: Annotated[str, typer.Option("--to", metavar="DIR", help="The folder, which is made if need be.")],
) -> None:
    """Copy a message's files into a folder. Nothing is overwritten."""
    from agent_comm.cli import progress
    from agent_comm.node.attachments import listing, saving
    from agent_comm.node.mail import attachments

    with the_spool().read() as db:
        is_person = persons.is_person(db, registry.inbox_name(db, agent))
    files = attachments.of_message(the_spool(), id, OWNER if is_person else agent)
    with progress.shown() as report:
        saved = saving.save(files, to, progress=report)
    count, size, folder = listing.summary(saved)
    result = {"success": True, "message_id": id.strip(), "attachments": [each.to_dict() for each in saved]}
    output.result(result, f"Saved: {count:,} file{'s' * (count != 1)} ({listing.size_text(size)}) in {folder}")


def ack(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The ids that poll printed.")], agent: AgentName
) -> None:
    """Mark messages as done: all of them, or after an error none."""
    mailbox = the_mailbox()
    mailbox.ack(agent, ids)
    output.result(mailbox.ack_result(ids), "\n".join(f"Acked: {id.strip()}" for id in ids))


def nack(
    id: MessageId,
    agent: AgentName,
    error: Annotated[str | None, typer.Option("--error", "-e", help="Why; the sender can read it.")] = None,
    attempt: Annotated[int | None, typer.Option(help="Do nothing if the message has been offered again since.")] = None,
    delay: Annotated[float, durations.option("seconds", "Offer it again only after this long.")] = 0,
) -> None:
    """Give a message back, to be offered again or, after its last attempt, to fail."""
    warning = the_mailbox().nack(agent, id, error, attempt, delay)
    result = {"success": True, "message_id": id.strip(), **({"warning": warning} if warning else {})}
    output.result(result, f"Nacked: {id.strip()}")
