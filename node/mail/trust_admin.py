"""The owner's power to fix an agent's trust tier, and to reset it."""

from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.agents.trust import TIERS
from agent_comm.node.mail import trust_report
from agent_comm.node.spool import orm
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.models.agents import FloodRow, TrustRow
from agent_comm.node.spool.models.team import HandoffOutcomeRow


def grant(spool: Spool, address: str, tier: str) -> Json:
    """Fixes an agent's tier. Only the command line may call this: no tool, route or SDK method."""
    numbers = tuple(str(number) for number in range(1, len(TIERS) + 1))
    word = validation.choice(tier, "The tier", (*TIERS, *numbers))
    with spool.write() as tx:
        ref = trust_report.find_agent(tx, address)
        row = orm.first(tx, TrustRow, *_about(TrustRow, ref)) or TrustRow(
            **ref._asdict(), acked=0, hour_began=0, sent=0
        )
        row.granted = int(word) if word in numbers else TIERS.index(word) + 1
        orm.save(tx, row)
        return {"success": True, **trust_report.explain(Directory(tx), *ref)}


def reset(spool: Spool, address: str) -> Json:
    """Takes back a granted tier, and forgives the bad evidence."""
    with spool.write() as tx:
        ref, abandoned = trust_report.find_agent(tx, address), HandoffOutcomeRow.outcome == "abandoned"
        orm.update(tx, TrustRow, *_about(TrustRow, ref), granted=None, sent=0)
        orm.delete(tx, FloodRow, *_about(FloodRow, ref))
        orm.update(tx, HandoffOutcomeRow, *_about(HandoffOutcomeRow, ref), abandoned, counts=0)
        return {"success": True, **trust_report.explain(Directory(tx), *ref)}


def _about(model: type[TrustRow | FloodRow | HandoffOutcomeRow], ref: AgentRef) -> tuple[Any, ...]:
    return model.node == ref.node, model.agent == ref.agent
