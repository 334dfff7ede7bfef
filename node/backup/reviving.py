"""Making a restored spool fit to run: what was true at the backup, and may not be now, is ended or named."""

import contextlib
from dataclasses import dataclass

from agent_comm.node import clients, ledger, secrets
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.mesh import identity, keyring
from agent_comm.node.spool import Spool, Transaction


@dataclass(frozen=True)
class Revived:
    messages: int
    warnings: list[str]


def revive(spool: Spool, present: Home) -> Revived:
    """`present` is the home that it is about to become. If that still has this node's keys, they are the newer."""
    with spool.write() as tx:
        identity.load_keys(tx)
        # The key of the backup may be one that was rotated away since, for good reason. It only opens mail from now on.
        keyring.rotate(tx.home, tx.now)
        same_node = keyring.inherit(tx.home, present, tx.meta("node"), tx.now)
        secrets_are_current = same_node and _inherit_secrets(tx.home, present)
        # Peers may hold later cards than the backup does. A version from the clock outranks them all at once.
        identity.draw_epoch(tx, identity.load_keys(tx), above=int(tx.now * 1000))
        identity.anchor_self(tx)
        # Their readers are gone, and being restored is no fault of a message's.
        for delivery in ledger.find(tx, "d.due_at IS NOT NULL AND d.status = 'leased'"):
            ledger.change(tx, delivery, lambda d: d.release(d.attempt))
        # Each may have had its one use since.
        tx.run("DELETE FROM invitations WHERE used_by IS NULL")
        # They name processes of another time, or another device. Each name stays its folder's.
        tx.run("UPDATE windows SET pid = 0, activity = NULL, reserved_until = NULL, terminals = NULL")
        clients.nonces_lost(tx)
        return Revived(tx.value("SELECT count(*) FROM messages"), _unknowable(tx, secrets_are_current))


def _inherit_secrets(restored: Home, present: Home) -> bool:
    with contextlib.suppress(AgentCommError, OSError):
        if secrets.path(present).exists():
            secrets.copy(present, restored)
            return True
    return False


def _unknowable(tx: Transaction, secrets_are_current: bool) -> list[str]:
    """Only this node knew what became of these."""
    kinds = {
        "token list": tx.row("SELECT 1 FROM mcp_tokens"),
        "signal list": tx.row("SELECT 1 FROM signal_sources"),
        "relay list-secrets": not secrets_are_current and secrets.path(tx.home).exists(),
        "state shares": tx.row("SELECT 1 FROM state_shares"),
        "trust list": tx.row("SELECT 1 FROM trust WHERE granted IS NOT NULL"),
    }
    warnings = []
    if commands := [f"agent-comm {command}" for command, found in kinds.items() if found]:
        warnings.append(f"Access that was revoked after the backup works again. Check: {'; '.join(commands)}.")
    if tx.row("SELECT 1 FROM team_logs WHERE home = ''"):
        warnings.append(
            "In the spaces and handoffs whose home this node is, its own agents' later moves are lost, removals "
            "included. Check: agent-comm space list; agent-comm handoff list."
        )
    return warnings
