"""The other nodes of the mesh, as `agent-comm peers` and the dashboard list them."""

from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness, validation
from agent_comm.node.agents.directory import Directory
from agent_comm.node.spool.database import SpoolReader

COPIED_PEER = (
    "Two devices are running copies of {name}, so mail may reach either. Run agent-comm doctor on the one that is "
    "not meant to be {name}."
)


def list_peers(spool: SpoolReader) -> Json:
    """The other nodes of the mesh, without revoked ones."""
    with spool.read() as db:
        directory = Directory(db)
        stopped = f"This node's relay is not running. {liveness.serve_hint(spool.home)}"
        listed = [
            {
                "name": directory.node_name(peer.id),
                "id": peer.id,
                "role": peer.role,
                "online": directory.is_online(peer),
                "last_error": directory.last_error(peer) if directory.relay_running else stopped,
                "hub": peer.hub,
                "via": peer.via and directory.node_name(peer.via),
                "url": peer.url,
                "last_heard": peer.last_heard and validation.iso(peer.last_heard),
                "release": peer.release,
                "restricted": bool(peer.restricted),
                "copied": bool(peer.copied),
            }
            for peer in directory.peers.values()
            if peer.admitted
        ]
        copied = [COPIED_PEER.format(name=peer["name"]) for peer in listed if peer["copied"]]
        warning = " ".join(filter(None, (db.meta("warning"), *copied)))
    return {"peers": listed, **({"warning": warning} if warning else {})}
