"""The state of a message, the spool and the mesh, as the JSON that every face gives."""

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import messages, store
from agent_comm.node.mail.delivery import STATUSES, Delivery
from agent_comm.node.spool.database import Spool


def delivery_report(directory: Directory, id: str, d: Delivery) -> Json:
    return {
        "id": d.id,
        "message_id": id,
        "recipient_agent_id": directory.address(d.node, d.agent),
        "status": d.status,
        "attempt": d.attempt,
        "max_attempts": d.max_attempts,
        "lease_until": d.lease_until and validation.iso(d.lease_until),
        "last_error": d.last_error,
        "created_at": validation.iso(d.created_at),
        "updated_at": validation.iso(d.updated_at),
    }


def message_status(spool: Spool, id: str) -> Json:
    id = messages.checked_id(id)
    store.expire_due(spool)
    with spool.read() as db:
        deliveries = store.find(db, "m.id = ? ORDER BY d.id", id)
        if not deliveries:
            return {"found": False, "message_id": id, "deliveries": []}
        directory = Directory(db)
        return {
            "found": True,
            "message_id": id,
            "status": min((d.status for d in deliveries), key=STATUSES.index),
            "deliveries": [delivery_report(directory, id, d) for d in deliveries],
            "body": db.value("SELECT body FROM messages WHERE id = ?", id),
        }


def find_message(spool: Spool, id: str) -> messages.Message:
    id = messages.checked_id(id)
    with spool.read() as db:
        deliveries = store.find(db, "m.id = ? ORDER BY d.node, d.id LIMIT 1", id)
        if not deliveries:
            raise store.unknown_message(id)
        return store.load(Directory(db), deliveries[0])


def spool_stats(spool: Spool) -> Json:
    store.expire_due(spool)
    with spool.read() as db:
        counts = db.rows(
            "SELECT status, count(*) FROM deliveries JOIN messages ON seq = message WHERE NOT cleaned GROUP BY status"
        )
        return {
            "success": True,
            "total_messages": db.value("SELECT count(*) FROM messages WHERE NOT cleaned"),
            "deliveries": dict.fromkeys(STATUSES, 0) | {row[0]: row[1] for row in counts},
            "peers": [
                {key: peer[key] for key in ("name", "id", "role", "online", "last_error")}
                for peer in registry.list_peers(spool)["peers"]
            ],
        }
