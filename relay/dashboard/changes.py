"""The actions that change the node's mail and handoffs."""

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.send import Sent
from agent_comm.node.person import handoffs, owner, writing
from agent_comm.node.spool.database import Spool
from agent_comm.node.team.handoffs import awaited
from agent_comm.relay.dashboard.calls import Action, Call
from agent_comm.transports.mailbox.choice import local_mailbox

_DRAFT_KEYS = ("to", "body", "subject", "priority", "reply_to", "conversation_id", "idempotency_key")


async def send(call: Call) -> Json:
    """Sends as a local person or agent. Only with `create` may the name be a new one."""
    sender, create = call.text("from"), call.given.get("create") is True
    texts: Json = {key: call.optional(key) or "" for key in _DRAFT_KEYS}
    return (await call.write(lambda: _send(call.spool, sender, Draft(**texts), create=create))).to_dict()


def _send(spool: Spool, sender: str, draft: Draft, *, create: bool) -> Sent:
    if owner.is_person(spool, sender):
        return writing.send(spool, sender, draft)
    if not create:
        owner.check_sender(spool, sender)
    (sent,) = local_mailbox(spool).send(sender, [draft])
    try:
        if draft.reply_to:
            owner.mark_read(spool, sender, draft.reply_to)
    except AgentCommError as error:
        # The reply is stored, so this must not read as a refusal.
        sent.warning = f"What it answers is still unread: {error.message} {sent.warning or ''}".strip()
    return sent


async def mark_read(call: Call) -> Json:
    return {"marked": await call.write(lambda: owner.mark_read(call.spool, call.text("reader"), call.text("id")))}


async def retry(call: Call) -> Json:
    return {"retried": await call.write(lambda: owner.retry(call.spool, call.text("id")))}


async def cancel(call: Call) -> Json:
    found = await call.write(lambda: owner.cancel(call.spool, call.text("id")))
    return {"outcome": found["outcome"], "detail": found["detail"]}


async def move(call: Call) -> Json:
    """Runs a command on a handoff: as the `person` if one is named, and else as its creator."""
    spool, action, id, note = call.spool, call.text("move"), call.text("id"), call.optional("note")
    seen = None if call.given.get("seen") is None else validation.integer(call.given["seen"], "The field seen")
    terms = {name: call.optional(name) for name in ("to", "deadline")}
    if (person := call.optional("person")) is None:
        return await call.write(lambda: owner.move_as_creator(spool, action, id, note, seen, **terms))
    proof, creator = call.optional("proof"), call.optional("creator")
    done = await call.write(
        lambda: handoffs.run(spool, person, action, id, note=note, proof=proof, creator=creator, seen=seen, **terms)
    )
    done = await call.write(lambda: awaited(spool, person, done))
    # The page is given no paths of this device.
    return {key: value for key, value in done.items() if key != "files"}


ACTIONS: dict[str, Action] = {"send": send, "mark-read": mark_read, "retry": retry, "cancel": cancel, "move": move}
