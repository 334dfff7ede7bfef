"""agent-comm: durable, sealed mail between AI agents on any number of devices.

The public Python interface is the names in `__all__`, here and in `testing`, `bridges`, `coordinator`, `config` and
`message_types`. Everything else is private.
"""

from agent_comm.node.release import VERSION as __version__

# Names load on first use, because every command and hook imports this package and most need none of them.
_EXPORTS = {
    "AgentCommError": "agent_comm.node.errors",
    "AsyncClient": "agent_comm.async_client",
    "Attachment": "agent_comm.node.attachments.manifest",
    "Client": "agent_comm.client",
    "Message": "agent_comm.node.mail.messages",
    "Result": "agent_comm.node.pools.results",
}
__all__ = ["AgentCommError", "AsyncClient", "Attachment", "Client", "Message", "Result", "__version__"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent_comm.async_client import AsyncClient
    from agent_comm.client import Client
    from agent_comm.node.attachments.manifest import Attachment
    from agent_comm.node.errors import AgentCommError
    from agent_comm.node.mail.messages import Message
    from agent_comm.node.pools.results import Result
else:

    def __getattr__(name):
        if name not in _EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(_EXPORTS[name]), name)
