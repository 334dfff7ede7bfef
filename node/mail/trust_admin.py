"""The owner's power to fix an agent's trust tier, and to reset it."""

from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness, validation
from agent_comm.node.agents import trust
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.agents.trust import TIERS
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import trust_report
from agent_comm.node.release import DIRECTORY
from agent_comm.node.spool import orm
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.spool.models.agents import FloodRow, TrustRow
from agent_comm.node.spool.models.directory import MeshGrantRow
from agent_comm.node.spool.models.team import HandoffOutcomeRow

MAX_MESH_GRANTS = 1000


def grant(spool: Spool, address: str, tier: str, *, mesh: bool = False) -> Json:
    """Fixes an agent's tier, here or on every member. Only the command line may call this: no tool, route or SDK."""
    numbers = tuple(str(number) for number in range(1, len(TIERS) + 1))
    word = validation.choice(tier, "The tier", (*TIERS, *numbers))
    number = int(word) if word in numbers else TIERS.index(word) + 1
    with spool.write() as tx:
        ref = trust_report.find_agent(tx, address)
        row = orm.first(tx, TrustRow, *_about(TrustRow, ref)) or TrustRow(
            **ref._asdict(), acked=0, hour_began=0, sent=0
        )
        row.granted = None if mesh else number
        orm.save(tx, row)
        if mesh:
            _check_releases(Directory(tx))
            _grant_for_mesh(tx, ref, number)
        return _result(tx, ref, mesh)


def reset(spool: Spool, address: str, *, mesh: bool = False) -> Json:
    """Takes back a granted tier, with `mesh` also one for the whole mesh, and forgives the bad evidence seen here."""
    with spool.write() as tx:
        ref, abandoned = trust_report.find_agent(tx, address), HandoffOutcomeRow.outcome == "abandoned"
        orm.update(tx, TrustRow, *_about(TrustRow, ref), granted=None, sent=0)
        orm.delete(tx, FloodRow, *_about(FloodRow, ref))
        orm.update(tx, HandoffOutcomeRow, *_about(HandoffOutcomeRow, ref), abandoned, counts=0)
        if mesh:
            _grant_for_mesh(tx, ref, None)
        return _result(tx, ref, mesh)


def _result(tx: Transaction, ref: AgentRef, mesh: bool) -> Json:
    directory = Directory(tx)
    result = {"success": True, **trust_report.explain(directory, *ref)}
    if mesh and not directory.relay_running:
        result["warning"] = liveness.waits_for_relay(tx.home)
    elif not mesh and trust.score(tx, *ref).granter:
        result["warning"] = "The grant for the whole mesh still holds. To take that back, add --mesh."
    return result


def _check_releases(directory: Directory) -> None:
    older = [directory.node_name(p.id) for p in directory.peers.values() if p.member and not p.supports(DIRECTORY)]
    if older:
        cause = f"{', '.join(older)} would not hear of a grant for the whole mesh."
        raise AgentCommError(f"{cause} Upgrade agent-comm there, or grant on each node.", code="unsupported")


def _grant_for_mesh(tx: Transaction, ref: AgentRef, tier: int | None) -> None:
    """Stores a grant that outranks those known here. The relay publishes it in the members' feed."""
    if not any(peer.admitted for peer in Directory(tx).peers.values()):
        raise AgentCommError("This node has no peers. Leave out --mesh, or first add a device.", code="not_allowed")
    if tx.meta("role") == "guest":
        raise AgentCommError(
            "This node is a guest, so it cannot grant for the mesh. Do it on a member.", code="not_allowed"
        )
    me, known = tx.meta("node"), orm.select(tx, MeshGrantRow, *_about(MeshGrantRow, ref))
    latest = max(known, key=lambda row: (row.version, row.granter), default=None)
    if tier == (latest and latest.tier) and (tier is None or (latest and latest.granter == me)):
        return
    version = latest.version + 1 if latest else 1
    orm.save(tx, MeshGrantRow(**ref._asdict(), granter=me, tier=tier, version=version, generation=0))
    if len(orm.select(tx, MeshGrantRow, MeshGrantRow.granter == me)) > MAX_MESH_GRANTS:
        cause = f"One node may grant for the whole mesh to {MAX_MESH_GRANTS:,} agents."
        raise AgentCommError(f"{cause} Do it on another member.", code="limit_exceeded")
    trust.grants_changed(tx)


def _about(model: type[TrustRow | FloodRow | HandoffOutcomeRow | MeshGrantRow], ref: AgentRef) -> tuple[Any, ...]:
    return model.node == ref.node, model.agent == ref.agent
