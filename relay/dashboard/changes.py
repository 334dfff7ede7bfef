"""The actions that change the node's mail."""

from agent_comm.crypto.encoding import Json
from agent_comm.node.mail import dead_letters
from agent_comm.node.mail.messages import Draft
from agent_comm.relay.dashboard.calls import Action, Call
from agent_comm.transports.mailbox.choice import local_mailbox

_DRAFT_KEYS = ("to", "body", "subject", "priority", "reply_to", "idempotency_key")


async def send(call: Call) -> Json:
    sender = call.text("from")
    texts: Json = {key: call.optional(key) or "" for key in _DRAFT_KEYS}
    return (await call.write(lambda: local_mailbox(call.spool).send(sender, [Draft(**texts)])[0])).to_dict()


async def retry(call: Call) -> Json:
    id = call.text("id")
    return {"retried": await call.write(lambda: dead_letters.retry(call.spool, id))}


ACTIONS: dict[str, Action] = {"send": send, "retry": retry}
