"""The actions of a person's inbox. Each takes the `person` whose inbox it is."""

import asyncio
import hashlib

from starlette.requests import Request

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.agents import persons, registry
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.agentspool import downloads
from agent_comm.node.attachments import uploads
from agent_comm.node.errors import InvalidInput
from agent_comm.node.mail import conversations, messages
from agent_comm.node.mail.messages import Draft
from agent_comm.node.monitor import person_thread, previews
from agent_comm.node.person import handoffs, inbox, notifications, writing
from agent_comm.node.settings import MIB
from agent_comm.node.team import store as team_store
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.relay.dashboard import markdown
from agent_comm.relay.dashboard.calls import Action, Call
from agent_comm.relay.http import requests

_MAX_HANDOFFS = 50
_MAX_ADDRESSES = 2000
# nginx takes this much in a request unless it is told otherwise.
_PART_BYTES = MIB
_DRAFT_KEYS = ("subject", "priority", "reply_to", "conversation_id", "idempotency_key")


async def look(call: Call) -> str:
    """The list of threads, and the thread `id` if one is named. It is left out if the page has its `version`."""

    def versioned() -> Json:
        view = _view(call)
        version = hashlib.sha256(dumps(view).encode()).hexdigest()[:16]
        return {"version": version, "view": None if version == call.given.get("version") else view}

    return await call.read("inbox", versioned)


def _view(call: Call) -> Json:
    spool, given, after = call.spool, call.optional("person"), call.optional("after")
    id = call.optional("id") and messages.checked_id(call.given["id"], "The conversation id")
    with spool.read() as db:
        usual = call.optional("usual")
        person = person_thread.reader(db, usual, id) if id and not given else persons.chosen(db, given or usual)
    waiting = [] if after else handoffs.waiting(spool, person, _MAX_HANDOFFS + 1)
    listed = {"handoffs": waiting[:_MAX_HANDOFFS], "more_handoffs": len(waiting) > _MAX_HANDOFFS}
    thread = _thread(call, person, id) if id else None
    return inbox.threads(spool, person, after) | listed | {"name": person, "thread": thread}


def _thread(call: Call, person: str, id: str) -> Json:
    with call.spool.read() as db:
        signer, is_handoff = downloads.for_dashboard(db, call.token), team_store.get(db, id, Handoff) is not None
    first_file = validation.integer(call.given.get("first_file") or 0, "The first file")
    window = person_thread.Window(
        first=call.optional("first"),
        earlier=call.given.get("earlier") is True,
        until=call.optional("until"),
        whole=set(_ids(call, "whole")),
        known=set(_ids(call, "known")),
    )
    listing = previews.FileListing(signer.ticket, call.optional("files_of"), first_file)
    thread = person_thread.view(call.spool, person, id, window, listing)
    markdown.parse_bodies([message["text"] for message in thread["messages"] if "text" in message])
    return thread | {"is_handoff": is_handoff}


def _ids(call: Call, key: str) -> list[str]:
    given = call.given.get(key) or []
    if not isinstance(given, list) or len(given) > person_thread.MAX_SHOWN:
        raise InvalidInput(f"The field {key} must be a list of at most {person_thread.MAX_SHOWN} message ids.")
    return [messages.checked_id(id) for id in given]


async def addresses(call: Call) -> str:
    """The agents that a person may want to write to, live ones first."""

    def listed() -> Json:
        with call.spool.read() as db:
            me, agents = (LOCAL, persons.chosen(db, call.optional("person"))), registry.all_agents(Directory(db))
        others = sorted((a for a in agents if (a.node, a.name) != me), key=lambda a: (a.status == "offline", a.address))
        found = [{"address": a.address, "status": a.status, "guest": a.guest} for a in others[:_MAX_ADDRESSES]]
        return {"agents": found, "more": len(others) > _MAX_ADDRESSES}

    return await call.read("detail", listed)


async def linked_thread(call: Call) -> str:
    return await call.read("detail", lambda: {"id": notifications.linked_thread(call.spool, call.given.get("number"))})


async def mark_read(call: Call) -> Json:
    """Marks the messages `ids` as read, or else all of the thread `id` up to the message `until`."""
    spool, person = call.spool, call.optional("person")
    if ids := _ids(call, "ids"):
        return {"read": await call.write(lambda: inbox.mark_shown(spool, person, ids))}
    return {"read": await call.write(lambda: inbox.mark_read(spool, person, call.text("id"), call.text("until")))}


async def dismiss(call: Call) -> Json:
    await call.write(lambda: writing.dismiss(call.spool, call.text("id"), call.optional("person")))
    return {}


async def send(call: Call) -> Json:
    """Sends a draft with the `files` that have been uploaded. One that `answers` a question needs no `to`."""
    spool, person, answers = call.spool, call.optional("person"), call.optional("answers")
    options: Json = {key: call.optional(key) for key in _DRAFT_KEYS}
    draft = Draft("" if answers else call.text("to"), call.optional("body") or "", **options)
    upload = _upload_id(call) if call.given.get("files") else None
    if not (draft.body.strip() or upload):
        raise InvalidInput("The message is empty. Write something, or attach a file.")

    def store() -> Json:
        draft.attachments = uploads.finished(spool.home, upload) if upload else None
        if answers:
            # The page numbers no choices, so a number in the box is the answer itself.
            sent = writing.answer(spool, answers, draft.body, person, draft, by_number=False)
        else:
            sent = writing.send(spool, person, draft)
        if upload:
            uploads.discard(spool.home, upload)
        return sent.to_dict() | {"conversation_id": conversations.conversation_of(spool, sent.id)}

    return await call.write(store)


def _upload_id(call: Call) -> str:
    """The same files, by name, size and time of change, are the same upload, so a page that was reloaded finds it."""
    return hashlib.sha256(dumps([call.token, call.given.get("files")]).encode()).hexdigest()


async def check_files(call: Call) -> Json:
    await asyncio.to_thread(uploads.checked, call.given.get("files"), call.spool.settings.limits)
    return {}


async def begin_upload(call: Call) -> Json:
    """Opens the upload of `files`, or takes it up again. Their bytes then go to `take_part`."""
    home, limits, upload = call.spool.home, call.spool.settings.limits, _upload_id(call)
    received = await asyncio.to_thread(
        lambda: uploads.begin(home, upload, uploads.checked(call.given.get("files"), limits))
    )
    return {"upload": upload, "received": received, "part_bytes": min(_PART_BYTES, limits.request_bytes)}


async def discard_upload(call: Call) -> Json:
    await asyncio.to_thread(uploads.discard, call.spool.home, _upload_id(call))
    return {}


async def take_part(request: Request) -> None:
    """Stores the request's body as a part of a file. It is no action, since its body is not JSON."""
    await requests.require_token(request, "dashboard")
    spool, given = requests.relay_of(request).spool, request.path_params
    index, offset = (validation.integer(given[key], f"The {key}") for key in ("index", "offset"))
    part = await requests.read(request, spool.settings.limits.request_bytes)
    await asyncio.to_thread(uploads.write, spool.home, given["upload"], index, offset, part)


ACTIONS: dict[str, Action] = {
    "inbox": look,
    "inbox-addresses": addresses,
    "inbox-linked-thread": linked_thread,
    "inbox-read": mark_read,
    "inbox-dismiss": dismiss,
    "inbox-send": send,
    "inbox-check-files": check_files,
    "inbox-begin-upload": begin_upload,
    "inbox-discard-upload": discard_upload,
}
