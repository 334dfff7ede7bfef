"""Finding mail by text and agent. The spool has the last word on a match, so no result depends on the index."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterator

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory, is_url
from agent_comm.node.errors import InvalidInput
from agent_comm.node.mail import messages, queries, search_index
from agent_comm.node.mail.search_index import Clue, Part, plain
from agent_comm.node.spool.database import Row, Spool

_TERM = re.compile(r'["“„]([^"“”]*[^"“”\s][^"“”]*)["”“]|(\S+)')
_BEFORE, _SNIPPET = 30, 120


class _Term:
    """A word, or a phrase whose spaces stand for any. It is strict about accents only if it has some."""

    def __init__(self, text: str, agents: set[AgentRef]) -> None:
        folded = names.fold(text)
        self.agents = agents
        """The agents that it would be the whole name or address of. Their mail matches, whatever its text."""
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


def search(
    spool: Spool, text: str, limit: int = 50, wanted: Callable[[], bool] = lambda: True, *, before: str | None = None
) -> Json:
    """The messages that match every word and quoted phrase, newest first, and older than the message `before`.

    A word matches if the text holds it, or if it is the name of the sender or a recipient. The search gives up once it
    is not `wanted`.
    """
    matching, found = hits(spool, text, wanted, before=before), []
    for seq, snippet in itertools.islice(matching, validation.integer(limit, "The limit", minimum=1)):
        with spool.read() as db:
            found.append(queries.load_by_seq(Directory(db), seq).to_dict() | {"snippet": snippet})
    return {"count": len(found), "messages": found}


def hits(
    spool: Spool, text: str, wanted: Callable[[], bool] = lambda: True, *, before: str | None = None
) -> Iterator[tuple[int, str]]:
    """The `seq` and a snippet of each message that `search` finds."""
    typed = validation.text(text, "The text to find").replace("\0", " ")
    with spool.read() as db:
        directory, parts = Directory(db), dict.fromkeys(_TERM.findall(typed))
        terms = [_Term(phrase or word, _agents_named(directory, word)) for phrase, word in parts]
        last = search_index.END
        if before is not None:
            if (header := queries.header(db, messages.checked_id(before))) is None:
                raise messages.unknown_message(before)
            last = header["seq"] - 1
    if not terms:
        raise InvalidInput("The text to find is empty. Give a word or phrase.")
    return ((row["seq"], _snippet(row, terms)) for row in _matching(spool, terms, last, wanted))


def _agents_named(directory: Directory, word: str) -> set[AgentRef]:
    """Whom `bob`, `@bob` or `bob@desk` could mean. They need not be registered, since mail outlasts its agents."""
    name, _, node = names.fold(word).removeprefix("@").partition("@")
    nodes = directory.nodes_named(node) if node else [LOCAL, *directory.peers]
    return {AgentRef(each, directory.canonical_name(each, name)) for each in nodes if name}


def _matching(spool: Spool, terms: list[_Term], last: int, wanted: Callable[[], bool]) -> Iterator[Row]:
    """The messages up to the `seq` `last` that match, newest first."""
    for part in search_index.newest_first(spool, last):
        clues = _clues(spool, part, terms)
        for row in search_index.narrowed(spool, part, clues):
            if not wanted():
                return
            if _matches(row, terms, clues):
                yield row


def _clues(spool: Spool, part: Part, terms: list[_Term]) -> list[Clue]:
    """What to look for in a part. Recipients come from the spool, since they can change after a part is indexed."""
    with spool.read() as db:
        sent = queries.sent_to(db, {ref.agent for term in terms for ref in term.agents}, part.after, part.last)
    return [
        Clue(
            term.words,
            {ref.agent for ref in term.agents},
            {seq for seq, node, agent in sent if (LOCAL if is_url(node) else node, agent) in term.agents},
        )
        for term in terms
    ]


def _matches(row: Row, terms: list[_Term], clues: list[Clue]) -> bool:
    text = search_index.text_of(row)
    simple = plain(text)
    return all(
        term.pattern.search(simple if term.form is plain else term.form(text))
        or row["seq"] in clue.seqs
        or (row["origin"], row["sender"]) in term.agents
        for term, clue in zip(terms, clues, strict=True)
    )


def _snippet(row: Row, terms: list[_Term]) -> str:
    """One line from around a match, in the body if there is one there."""
    texts = [" ".join(text.split()) for text in search_index.texts_of(row)]
    places = ((text, place) for text in texts for term in terms if (place := term.place(text)) is not None)
    text, place = next(places, (texts[0], 0))
    start = text.find(" ", place - _BEFORE, place) + 1 or place - _BEFORE if place > _BEFORE else 0
    return "…" * (start > 0) + text[start : start + _SNIPPET] + "…" * (start + _SNIPPET < len(text))
