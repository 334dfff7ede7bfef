"""A space and a handoff as the dashboard shows them."""

from collections.abc import Collection

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.monitor import previews, store
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoffs, spaces

MAX_POSTS = 10 * previews.PAGE


def space(spool: Spool, title: str, whole: Collection[str] = (), pages: object = 1) -> Json:
    """A space's members, and so many pages of its latest posts. Those with an id in `whole` are not cut."""
    count = min(validation.integer(pages, "The number of pages", minimum=1) * previews.PAGE, MAX_POSTS)
    posts, shown = spaces.history(spool, title, limit=count + 1)["posts"], []
    with spool.read() as db:
        for post in posts[-count:]:
            body = post["body"][: None if post["id"] in whole else previews.MAX_CHARACTERS]
            marks = dict(db.rows(store.MARKS, post["id"])[0])
            shown.append(post | marks | {"body": body, "cut": body != post["body"]})
    earlier = {"earlier": len(posts) > count, "at_limit": count == MAX_POSTS}
    return spaces.members(spool, title) | {"posts": shown, **earlier}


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
