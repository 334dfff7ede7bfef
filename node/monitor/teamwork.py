"""A space and a handoff as the dashboard shows them."""

from collections.abc import Collection

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.monitor import previews, store
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoffs, notes, spaces

MAX_POSTS = 10 * previews.PAGE


def space(spool: Spool, title: str, whole: Collection[str] = (), pages: object = 1) -> Json:
    """A space's members and notes, and so many pages of its latest posts. Those with an id in `whole` are not cut."""
    count = min(validation.integer(pages, "The number of pages", minimum=1) * previews.PAGE, MAX_POSTS)
    posts, shown = spaces.history(spool, title, limit=count + 1)["posts"], []
    with spool.read() as db:
        for post in posts[-count:]:
            marks = {} if "earlier" in post else dict(db.rows(store.MARKS, post["id"])[0])
            shown.append(post | marks | _preview(post["id"], post["body"], whole))
    texts = notes.listing(spool, title, texts=True)["notes"]
    written = [note | _preview(f"note {note['note']}", note.pop("text"), whole) for note in texts]
    earlier = {"earlier": len(posts) > count, "at_limit": count == MAX_POSTS}
    return spaces.members(spool, title) | {"notes": written, "posts": shown, **earlier}


def _preview(id: str, text: str, whole: Collection[str]) -> Json:
    body = text[: None if id in whole else previews.MAX_CHARACTERS]
    return {"id": id, "body": body, "cut": body != text}


def handoff(spool: Spool, id: str) -> Json:
    """A handoff in full. Its files are named by the messages that hold them, and not by their paths."""
    found = handoffs.show(spool, id)
    # It changes by the second, and the page is sent a handoff again whenever that has changed.
    found.pop("due", None)
    with spool.read() as db:
        for entry in found.get("files", ()):
            if entry.pop("attachments", None):
                entry["conversation_id"] = db.rows(store.MARKS, entry["message_id"])[0]["conversation_id"]
    return found
