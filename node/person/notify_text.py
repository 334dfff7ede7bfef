"""What a notification says. It holds nothing that a sender chose, unless its target has `show_mail`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from agent_comm.node.person import page_links
from agent_comm.node.person.notify_pacing import News

MAX_PREVIEWS = 3
TEXT_CHARACTERS = 140
_HEADING_CHARACTERS = 60

_GENERATED_ID = re.compile(r"msg_[0-9]{8}_[0-9]{6}_[0-9a-f]{16}")
# Chat services find markup and mentions even in plain text, and share no way to escape them. The full-width forms of
# these characters read the same, and mean nothing to any.
_FULL_WIDTH = {ord(character): ord(character) + 0xFEE0 for character in "@<>[]*_`~|#&\\"}
_NO_LINK = "There is no link, since the relay has no open port. To read it, run there: agent-comm inbox"


class Notification(NamedTuple):
    title: str
    body: str
    link: str | None


class Preview(NamedTuple):
    sender: str
    subject: str
    text: str


def of_news(news: News, base: str | None, previews: Sequence[Preview]) -> Notification:
    """The notification of new mail. `base` is the relay's URL, and there are `previews` only with `show_mail`."""
    kinds = ((news.questions, "question"), (news.count - news.questions, "message"))
    title = " and ".join(f"{number:,} new {noun}{'s' * (number != 1)}" for number, noun in kinds if number)
    if news.urgent:
        title += " (urgent)" if news.urgent == news.count else f" ({news.urgent:,} urgent)"
    lines = [_line(preview) for preview in previews]
    if previews and (rest := news.count - len(previews)):
        lines.append(f"and {rest:,} more")
    return _with_link(title, lines, base, _view(news))


def _view(news: News) -> str:
    """The view of the page that shows the news. A thread whose id is its sender's own words is named by a number."""
    if news.conversation is None:
        return "/inbox"
    return f"/inbox/{news.conversation}" if _GENERATED_ID.fullmatch(news.conversation) else f"/mail/{news.newest}"


def of_test(base: str | None) -> Notification:
    return _with_link("a test", ["Notifications reach you here."], base, "/inbox")


def _with_link(title: str, lines: list[str], base: str | None, view: str) -> Notification:
    link = base and page_links.link(base, view)
    return Notification(f"agent-comm: {title}", "\n".join([*lines, link or _NO_LINK]), link)


def _line(preview: Preview) -> str:
    sender, subject = (_plain(part, _HEADING_CHARACTERS) for part in (preview.sender, preview.subject))
    return f"From {sender}: " + " - ".join(filter(None, (subject, _plain(preview.text, TEXT_CHARACTERS))))


def _plain(text: str, limit: int) -> str:
    """The start of a text, as one line without control codes, markup, mentions or URLs."""
    words = "".join(character if character.isprintable() else " " for character in text[:limit]).split()
    return " ".join(words).translate(_FULL_WIDTH).replace("://", "\uff1a//") + "..." * (len(text) > limit)
