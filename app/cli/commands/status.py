"""Commands that find mail, show what became of it, and retry or remove it."""

import sys
import time
from operator import itemgetter
from typing import Annotated

import typer

from agent_comm.cli import output, progress
from agent_comm.cli.context import AllNodes, MessageId, Nodes, spool_alone, the_mailbox, the_spool
from agent_comm.node.mail import conversations, dead_letters, messages, retention
from agent_comm.node.mail.status import DeliveryReport, spool_stats


def status(id: MessageId) -> None:
    """Show where a message is. JSON when stdout is not a terminal."""
    found = the_mailbox().status(id)
    if output.as_json() or not sys.stdout.isatty():
        output.json(found, indent=None if output.as_json() else 2)
    elif found["found"]:
        print(f"{output.line(found['message_id'])}: {found['status']}")
        rows = []
        for d in found["deliveries"]:
            attempt = f"{d['attempt']}/{d['max_attempts']}"
            rows.append((d["recipient_agent_id"], _standing(d), attempt, d["updated_at"], d["last_error"]))
        output.table(("RECIPIENT", "STATUS", "ATTEMPT", "UPDATED", "LAST ERROR"), rows)
        for d in found["deliveries"]:
            if remarks := output.remarks(d):
                print(f"{output.line(d['recipient_agent_id'])}: {'; '.join(remarks)}")
            if step := output.step(d):
                print(f"{output.line(d['recipient_agent_id'])} is {step}")
        output.files(found.get("attachments", ()))
    if not found["found"] and not output.as_json():
        raise messages.unknown_message(id)


def _standing(delivery: DeliveryReport) -> str:
    if "transfer" not in delivery:
        return delivery["status"]
    from agent_comm.node.attachments.listing import size_text

    done, total = delivery["transfer"]["done"], delivery["transfer"]["total"]
    return f"{delivery['status']} ({100 * done // total}% of {size_text(total)})"


def stats() -> None:
    """Count the mail by status. JSON when stdout is not a terminal."""
    found = spool_stats(spool_alone())
    if output.as_json() or not sys.stdout.isatty():
        output.json(found, indent=None if output.as_json() else 2)
        return
    online = sum(peer["online"] for peer in found["peers"])
    print(f"Messages: {found['total_messages']}\nPeers online: {online} of {len(found['peers'])}")
    output.table(("STATUS", "DELIVERIES"), found["deliveries"].items())


def conversation(
    id: Annotated[str, typer.Argument(metavar="ID", help="A conversation's id; by default its first message's.")],
    limit: Annotated[int | None, typer.Option("--limit", "-l", help="At most this many.")] = None,
    after: Annotated[str | None, typer.Option(metavar="ID", help="Start after this message.")] = None,
    node: Annotated[
        str | None, typer.Option("--node", metavar="NODE", help="Read it on a node that allows that.")
    ] = None,
) -> None:
    """Show a conversation, oldest first. It leases nothing."""
    if node is not None:
        from agent_comm.cli import reading_nodes

        if other := reading_nodes.other_node(node):
            reading_nodes.conversation(other, id, limit, after)
            return
    page = the_mailbox().conversation(id, limit, after)
    if output.as_json():
        output.json(page.to_dict())
        return
    for message in page.messages:
        output.message(message)
    if not page.messages:
        print(f"No messages in conversation {output.line(id)}")
        if (joined := conversations.conversation_of(the_spool(), id)) not in (None, id.strip()):
            output.warn(f"That is the id of a message in the conversation {joined}. Give that id instead.")


def failed() -> None:
    """List the mail that failed, expired or is unconfirmed."""
    found = dead_letters.failed(spool_alone())
    rows = map(itemgetter("message_id", "from", "recipient_agent_id", "status", "last_error"), found["deliveries"])
    output.listing(found, ("ID", "FROM", "TO", "STATUS", "LAST ERROR"), rows, "No failed messages")
    barred = {(d["message_id"], d["not_retryable"]): None for d in found["deliveries"] if "not_retryable" in d}
    for id, why in () if output.as_json() else barred:
        print(output.line(f"{id} cannot be retried. {output.advised(why)}"))


def retry(id: MessageId) -> None:
    """Give a failed, expired or unconfirmed message new attempts and a new TTL."""
    count = dead_letters.retry(spool_alone(), id)
    output.result({"success": True, "message_id": id.strip(), "retried": count}, f"Retrying: {id.strip()}")


def cleanup() -> None:
    """Remove the text of mail that has ended and whose TTL is over. Waiting mail is never touched."""
    spool = spool_alone()
    with progress.shown() as report:
        count = retention.cleanup(spool, progress=report)
    output.result({"success": True, "removed_count": count}, f"Removed {count} expired messages")


def search(
    text: Annotated[
        list[str], typer.Argument(metavar="TEXT", help="Words that must all occur, or a phrase in double quotes.")
    ],
    limit: Annotated[int, typer.Option("--limit", "-l", help="At most this many.")] = 50,
    node: Nodes = None,
    all_nodes: AllNodes = False,
) -> None:
    """Find mail by its subject, body, payload, sender or recipient, newest first."""
    from agent_comm.node.mail import search, search_index

    spool, started = spool_alone(), time.monotonic()
    if node or all_nodes:
        from agent_comm.cli import reading_nodes

        reading_nodes.search(node or (), " ".join(text), limit, everyone=all_nodes)
    else:
        found = search.search(spool, " ".join(text), limit)
        rows = ((m["id"], m["from"], m["to"], (m["subject"] or "")[:40], m["snippet"]) for m in found["messages"])
        output.listing(found, ("ID", "FROM", "TO", "SUBJECT", "MATCH"), rows, "No messages found")
    sys.stdout.flush()
    # After the answer is out, extend the index for as long as the search took: a slow one gains the most from it.
    until = 2 * time.monotonic() - started
    search_index.extend(spool, lambda: time.monotonic() < until)
