"""Whether something from another node's agent belongs in a space, when the two nodes may know different amounts.

The sender says how many events it knew. That number can only make this node wait for the home's word, or admit an
agent that the home has already entitled to be there.
"""

from agent_comm.node.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh.events import NotYet
from agent_comm.node.team import logs
from agent_comm.node.team.logs import Log
from agent_comm.node.team.moves import Party
from agent_comm.node.team.space import Space

# The same words whether or not there is such a space
_OUTSIDE = "The destination knows no such space with both the sender and the recipient in it."


def speaking_in(directory: Directory, id: str, version: int, sender: Party, recipient: str = "") -> Log[Space]:
    log = next(iter(logs.find(directory.db, Space, "id = ?", id)), None)
    if log is None:
        raise NotYet(_OUTSIDE)
    space, behind = log.state, version > len(log.events)
    speaks = (
        sender in space.members
        or (behind and space.may_join(sender, logs.is_guest(directory, sender.node)))
        # Last words may be overtaken by the news that their sender has left.
        or version < space.left.get(sender, 0)
    )
    reader = Party("", recipient)
    hears = not recipient or reader in space.members or (behind and reader in logs.expected(directory.db, log).members)
    if speaks and hears and not log.ended:
        return log
    raise NotYet(_OUTSIDE) if behind and not log.ended else refusal()


def refusal() -> AgentCommError:
    return AgentCommError(_OUTSIDE, code="not_a_member")
