"""Finding mail by its text. The spool has the last word on every match, so a result never depends on the index."""

import bisect
import itertools
import re
from collections.abc import Callable

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import InvalidInput
from agent_comm.node.mail import queries, search_index
from agent_comm.node.mail.search_index import plain
from agent_comm.node.spool.database import Row, Spool

_TERM = re.compile(r'["“„]([^"“”]*[^"“”\s][^"“”]*)["”“]|(\S+)')
_BEFORE, _SNIPPET = 30, 120


class _Term:
    """A word, or a phrase whose spaces stand for any. It is strict about accents only if it has some."""

    def __init__(self, text: str) -> None:
        folded = names.fold(text)
        self.words = plain(folded).split()
        self.form: Callable[[str], str] = plain if plain(folded) == folded else names.fold
        self.pattern = re.compile(r"\s+".join(map(re.escape, folded.split())))

    def place(self, text: str) -> int | None:
        """The index of the first match in the text as written, whose length may differ from its folded form's."""
        if (match := self.pattern.search(self.form(text))) is None:
            return None
        start = match.start()
        if text.isascii():
            return start
        return bisect.bisect_left(range(len(text)), start, key=lambda end: len(self.form(text[:end])))


def search(spool: Spool, text: str, limit: int = 50, wanted: Callable[[], bool] = lambda: True) -> Json:
    """The messages that hold every word and quoted phrase, newest first. It gives up once it is not `wanted`."""
    typed = validation.text(text, "The text to find").replace("\0", " ")
    terms = [_Term(phrase or word) for phrase, word in dict.fromkeys(_TERM.findall(typed))]
    if not terms:
        raise InvalidInput("The text to find is empty. Give a word or phrase.")
    limit = validation.integer(limit, "The limit", minimum=1)
    words = [word for term in terms for word in term.words]
    rows = itertools.takewhile(lambda _: wanted(), search_index.narrowed(spool, words))
    found = []
    for row in itertools.islice((row for row in rows if _matches(row, terms)), limit):
        with spool.read() as db:
            message = queries.load_by_seq(Directory(db), row["seq"])
        found.append(message.to_dict() | {"snippet": _snippet(row, terms)})
    return {"count": len(found), "messages": found}


def _matches(row: Row, terms: list[_Term]) -> bool:
    text = search_index.text_of(row)
    simple = plain(text)
    return all(term.pattern.search(simple if term.form is plain else term.form(text)) for term in terms)


def _snippet(row: Row, terms: list[_Term]) -> str:
    """One line from around a match, in the body if there is one there."""
    texts = [" ".join(text.split()) for text in search_index.texts_of(row)]
    places = ((text, place) for text in texts for term in terms if (place := term.place(text)) is not None)
    text, place = next(places, (texts[0], 0))
    start = text.find(" ", place - _BEFORE, place) + 1 or place - _BEFORE if place > _BEFORE else 0
    return "…" * (start > 0) + text[start : start + _SNIPPET] + "…" * (start + _SNIPPET < len(text))
