"""The state of a message, the spool and the mesh, as the JSON that every face gives."""

from collections.abc import Iterable

from agent_comm.crypto.encoding import Json
from agent_comm.node import ledger, messages, reading, registry, sessions, values
from agent_comm.node.delivery import STATUSES, Delivery
from agent_comm.node.directory import Directory
from agent_comm.node.spool import Spool


def delivery(directory: Directory, id: str, d: Delivery) -> Json:
    return {
        "id": d.id,
        "message_id": id,
        "recipient_agent_id": directory.address(d.node, d.agent),
        "status": d.status,
        "attempt": d.attempt,
        "max_attempts": d.max_attempts,
        "lease_until": d.lease_until and values.iso(d.lease_until),
        "last_error": d.last_error,
        "created_at": values.iso(d.created_at),
        "updated_at": values.iso(d.updated_at),
    }


def status(spool: Spool, id: str) -> Json:
    id = messages.checked_id(id)
    ledger.catch_up(spool)
    with spool.read() as db:
        deliveries = ledger.find(db, "m.id = ? ORDER BY d.id", id)
        if not deliveries:
            return {"found": False, "message_id": id, "deliveries": []}
        directory = Directory(db)
        return {
            "found": True,
            "message_id": id,
            "status": min((d.status for d in deliveries), key=STATUSES.index),
            "deliveries": [delivery(directory, id, d) for d in deliveries],
            "body": db.value("SELECT body FROM messages WHERE id = ?", id),
        }


def message(spool: Spool, id: str) -> messages.Message:
    id = messages.checked_id(id)
    with spool.read() as db:
        deliveries = ledger.find(db, "m.id = ? ORDER BY d.node, d.id LIMIT 1", id)
        if not deliveries:
            raise reading.unknown_message(id)
        return reading.message(Directory(db), deliveries[0])


def stats(spool: Spool) -> Json:
    ledger.catch_up(spool)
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
                for peer in peers(spool)["peers"]
            ],
        }


def agents(spool: Spool, capability: str | None = None, status: str | Iterable[str] | None = None) -> Json:
    """Live agents come first."""
    wanted, statuses = values.text(capability or "", "The capability").strip(), registry.statuses_meant(status)
    with spool.read() as db:
        listed = sorted(registry.all_agents(Directory(db)), key=lambda agent: agent.status == "offline")
    found = [a.to_dict() for a in listed if a.status in statuses and (not wanted or a.can(wanted))]
    return {"count": len(found), "agents": found}


def peers(spool: Spool) -> Json:
    """This node and revoked ones are left out."""
    with spool.read() as db:
        directory = Directory(db)
        hint = sessions.serve_hint(spool.home)
        stopped = None if directory.relay_running else f"This node's relay is not running. {hint}"
        listed = [
            {
                "name": directory.node_name(peer.id),
                "id": peer.id,
                "role": peer.role,
                "online": directory.is_online(peer),
                "last_error": stopped or peer.last_error,
                "hub": peer.hub,
                "via": peer.via and directory.node_name(peer.via),
                "url": peer.url,
                "last_heard": peer.last_heard and values.iso(peer.last_heard),
            }
            for peer in directory.peers.values()
            if peer.admitted
        ]
        warning = db.meta("warning")
    return {"peers": listed, **({"warning": warning} if warning else {})}
