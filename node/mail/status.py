"""The status of one message, and the counts of all mail, in the form in which every front end gives them."""

from dataclasses import replace
from typing import NotRequired, TypedDict, cast

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents import peer_list, registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mail import delays, messages, peeks, pooling, queries, steps, store, transfers
from agent_comm.node.mail.delivery import IN_TRANSIT, OPEN, Cancel, Delivery, Status, addressed, overall, shown
from agent_comm.node.mail.privacy import OWNER, Reader, is_withheld
from agent_comm.node.spool.database import Snapshot, Spool


class DeliveryReport(steps.StepReport):
    id: int
    message_id: str
    recipient_agent_id: str
    status: Status
    attempt: int
    max_attempts: int
    lease_until: str | None
    last_error: str | None
    created_at: str
    updated_at: str
    transfer: NotRequired[transfers.TransferReport]
    holder: NotRequired[str]
    cancel: NotRequired[Cancel]
    due_at: NotRequired[str]


class StatusReport(TypedDict):
    found: bool
    message_id: str
    status: NotRequired[Status]
    deliveries: list[DeliveryReport]
    body: NotRequired[str | None]
    attachments: NotRequired[list[Json]]


def delivery_report(directory: Directory, id: str, d: Delivery, *, with_step: bool = False) -> DeliveryReport:
    """A worker's step, like a window's activity, is only for this device's own users: they ask `with_step`."""
    report: DeliveryReport = {
        "id": d.id,
        "message_id": id,
        "recipient_agent_id": directory.address(d.node, d.agent),
        "status": shown(d.status),
        "attempt": d.attempt,
        "max_attempts": d.max_attempts,
        "lease_until": validation.iso(d.lease_until) if d.lease_until else None,
        "last_error": d.last_error,
        "created_at": validation.iso(d.created_at),
        "updated_at": validation.iso(d.updated_at),
    }
    reader = pooling.parse_ref(d.holder) if d.holder else AgentRef(d.node, d.agent)
    if d.holder:
        report["holder"] = directory.full_address(*reader)
    if d.cancel:
        report["cancel"] = d.cancel
    if due_at := delays.due_at(directory.db, d):
        report["due_at"] = validation.iso(due_at)
    if with_step and d.status in OPEN and (step := steps.of_message(directory.db, reader, id)):
        report = cast(DeliveryReport, {**report, **step})
    if d.status in IN_TRANSIT:
        transfer, error = transfers.progress(directory.db, d.message, d.node)
        if transfer:
            report["transfer"], report["last_error"] = transfer, error or d.last_error
    return report


def status_report(id: str, deliveries: list[DeliveryReport]) -> StatusReport:
    """A message's status, from its deliveries. Without any, it was not found."""
    if not deliveries:
        return {"found": False, "message_id": id, "deliveries": []}
    status = overall(delivery["status"] for delivery in deliveries)
    return {"found": True, "message_id": id, "status": status, "deliveries": deliveries}


def message_status(spool: Spool, id: str, visible_to: str | None = None, reader: Reader = OWNER) -> StatusReport:
    """A message's status, body and files.

    With `visible_to`, a sender sees every delivery, a recipient only its own, and neither sees this device's paths.
    The body and files are left out if they are private to a person, and kept from that agent or the `reader`.
    """
    id = messages.checked_id(id)
    store.expire_due(spool)

    def read(db: Snapshot) -> StatusReport:
        deliveries, directory = queries.deliveries(db, id), Directory(db)
        if visible_to is not None:
            viewer = LOCAL, registry.local_name(db, visible_to)
            deliveries = [d for d in deliveries if (d.origin, d.sender) == viewer or d.is_for(*viewer)]
        deliveries = addressed(deliveries)
        report = status_report(id, [delivery_report(directory, id, d, with_step=not visible_to) for d in deliveries])
        if deliveries and not is_withheld(db, deliveries[0].message, visible_to or reader):
            report["body"] = queries.body(db, id)
            if text := queries.manifest(db, seq := deliveries[0].message):
                files = queries.attachments(db, seq, text)
                report["attachments"] = [(replace(each, path=None) if visible_to else each).to_dict() for each in files]
        return report

    return peeks.noted(spool, visible_to or reader, read, lambda report: [id] * ("body" in report))


def transfer_progress(spool: Spool, id: str) -> tuple[int, int]:
    """The bytes sent, and the bytes in all, of a message's transfer to the nodes that still lack it."""
    with spool.read() as db:
        moving = {(d.message, d.node) for d in queries.deliveries(db, id) if d.status in IN_TRANSIT}
        reports = [report for message, node in moving if (report := transfers.progress(db, message, node)[0])]
    return sum(report["done"] for report in reports), sum(report["total"] for report in reports)


def find_message(spool: Spool, id: str, reader: Reader = OWNER) -> messages.Message:
    id = messages.checked_id(id)

    def read(db: Snapshot) -> messages.Message:
        header = queries.header(db, id)
        if header is None or is_withheld(db, header["seq"], reader):
            raise messages.unknown_message(id)
        return queries.load_by_seq(Directory(db), header["seq"])

    return peeks.noted(spool, reader, read, lambda _: [id])


def spool_stats(spool: Spool, visible_to: str | None = None) -> Json:
    """The counts of all mail, or with `visible_to` of what one local agent sent or received."""
    store.expire_due(spool)
    with spool.read() as db:
        total, counts = queries.count_by_status(db, visible_to and registry.local_name(db, visible_to))
        keys = ("name", "id", "role", "online", "last_error")
        peers = [{key: peer[key] for key in keys} for peer in peer_list.list_peers(spool)["peers"]]
    return {"success": True, "total_messages": total, "deliveries": counts, "peers": peers}
