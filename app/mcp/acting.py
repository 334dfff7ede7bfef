"""Under `--compact`, a command on a handoff or space acknowledges the notices that led to it."""

import contextlib
from collections.abc import Iterator

from agent_comm.crypto.encoding import Json
from agent_comm.mcp.tools import Call
from agent_comm.node.errors import AgentCommError
from agent_comm.node.team import folding


@contextlib.contextmanager
def on_notices(call: Call, agent: str, action: str, given: Json) -> Iterator[None]:
    """Runs a team tool's action. The notices are looked up first, so that none that comes meanwhile is among them."""
    about = given.get("handoff_id"), given.get("space")
    ids = folding.answered_by(call.spool, agent, action, *about) if call.session.folds else []
    yield
    if ids:
        # The command is stored, so the call must not fail now. At worst the notices come again.
        with contextlib.suppress(AgentCommError):
            call.mailbox.ack(agent, ids)
