"""Files in tools: attaching and saving them inside the sandbox, and listing them within a result's budget."""

from collections.abc import Sequence
from dataclasses import replace

from agent_comm.crypto.encoding import Json
from agent_comm.mcp import budget
from agent_comm.mcp.tools import Call
from agent_comm.node.agentspool import downloads
from agent_comm.node.attachments import listing, saving
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.attachments.sandbox import Sandbox
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import attachments
from agent_comm.node.mail.messages import Draft, Message
from agent_comm.node.mail.send import Sent

# The arguments that name paths or repositories of this device
ARGUMENTS = ("attachments", "save_to", "branch", "base", "repo")

_ROOM = budget.ROOM // 3


def sandbox(call: Call) -> Sandbox:
    if call.session.folder is None:
        raise AgentCommError("This client cannot name the files of the server's device.", code="not_allowed")
    return attachments.sandbox(call.spool, call.session.folder, call.session.agent, call.session.conversation)


def send(call: Call, sender: str, draft: Draft) -> Sent:
    with attachments.staged(call.spool, [draft], sandbox(call) if draft.attachments else None) as ready:
        return call.mailbox.send(sender, ready)[0]


def save(call: Call, id: str, folder: str) -> list[Attachment]:
    """Saves a message's files. A server that is bound to an agent saves only those of that agent's mail."""
    call.session.await_name()
    allowed = sandbox(call)
    return saving.save(attachments.of_message(call.spool, id, call.session.agent), folder, allowed)


def visible(call: Call, files: Sequence[Attachment]) -> list[Attachment]:
    """The files, without their paths for a client that is not on this device."""
    return [replace(each, path=None) for each in files] if call.session.folder is None else list(files)


def message(call: Call, mail: Message) -> Json:
    return listed(call, mail.to_dict())


def listed(call: Call, about: Json, offset: int | None = None, room: int = _ROOM) -> Json:
    """A message, status or other object, with its `attachments` cut to a few, or to those that fit from `offset`."""
    if not about.get("attachments"):
        return about
    files = visible(call, [Attachment(**entry) for entry in about["attachments"]])
    indexes = listing.chosen(files) if offset is None else listing.order(files)[offset:]
    # No entry is shorter than its hash.
    entries = _entries(call, about.get("message_id") or about["id"], files, indexes[: room // 64])
    shown = budget.leading(entries, room)
    if len(shown) == len(files):
        return about | {"attachments": shown}
    count, size, folder = listing.summary(files)
    summary = {"count": count, "size": size, **({"folder": folder} if folder else {})}
    more = {"next_attachment_offset": end} if (end := (offset or 0) + len(shown)) < count else {}
    return about | {"attachments": shown, "all_attachments": summary, **more}


def _entries(call: Call, id: str, files: list[Attachment], indexes: list[int]) -> list[Json]:
    """These files of a message, for a token's holder each with the link that downloads it."""
    relay_url, agent = call.session.relay_url, call.session.agent
    if not (relay_url and agent):
        return [files[index].to_dict() for index in indexes]
    with call.spool.read() as db:
        return [files[i].to_dict() | {"url": relay_url + downloads.url(db, agent, id, i)} for i in indexes]
