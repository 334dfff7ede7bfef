"""Judges questions to the person, and prompts to workers."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from faults.judge import Finding, Judge, Timeline, tally
from faults.logs import Entry
from faults.topology import PERSON

UNANSWERED, TWO_REPLIES, FALSE_REPLY, UNALLOWED = KINDS = (
    *("replies lost", "two replies"),
    *("false replies", "commands that nobody allowed"),
)

# What docs/guides/backup.md and docs/guides/workers.md say of restores and kills
FORGOTTEN = "asks forgotten by their restored asker"
REPLY_FORGOTTEN = "replies forgotten by the restored node that wrote them"
AGAIN = "asks answered again after a restore"
EXHAUSTED = "prompts that failed as their worker was stopped three times"

_ATTEMPTS = 3


class Reply(NamedTuple):
    at: float
    body: str
    from_person: bool


@dataclass
class Answer:
    """What the person said to a question, or to a worker's request for permission."""

    question: str
    text: str
    begun: float
    done: float = math.inf


@dataclass
class Ask:
    origin: str = ""
    to: str = ""
    fate: str = ""
    at: float = 0
    id: str | None = None
    sent_at: float = math.inf
    status: str = "never looked at"
    ended_at: float = math.inf
    answers: list[Answer] = field(default_factory=list)
    """Those that were not refused."""
    is_dismissed: bool = False

    @property
    def is_question(self) -> bool:
        return self.to == "human"

    @property
    def destination(self) -> str:
        return PERSON if self.is_question else self.to.partition("@")[2]


class Asks(Judge):
    kinds, roles = KINDS, ("asker", "person")

    def __init__(self, timeline: Timeline) -> None:
        super().__init__(timeline)
        self._asks: dict[int, Ask] = defaultdict(Ask)
        self._replies: dict[str, dict[str, Reply]] = defaultdict(dict)
        """By the id of the ask, and then by their own."""
        self._noticed: set[str] = set()
        self.ran: Counter[int] = Counter()
        """How often the command of each ask was run."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        judge = super().read(folder)
        judge.ran.update(int(word) for path in folder.glob("ran") for word in path.read_text().split())
        return judge

    def add(self, node: str, log: Iterable[Entry]) -> None:
        for entry in log:
            at, ask = entry["at"], self._asks[serial] if (serial := entry.get("serial") or entry.get("key")) else Ask()
            match entry["event"]:
                case "asking":
                    ask.origin, ask.to, ask.fate, ask.at = node, entry["to"], entry["fate"], at
                case "asked":
                    ask.id, ask.sent_at = entry["id"], at
                case "stands":
                    ask.status, ask.ended_at = entry["seen"], at
                case "reply":
                    self._replies[entry["about"]].setdefault(
                        entry["id"], Reply(at, entry["body"], entry["from_person"])
                    )
                case "notice":
                    self._noticed.add(entry["about"])
                case "dismissing":
                    ask.is_dismissed = True
                case "answering":
                    ask.answers.append(Answer(entry["question"], entry["text"], at))
                case "answered":
                    ask.answers[-1].done = at
                case "refused":
                    ask.answers.pop()

    def findings(self) -> Iterator[Finding]:
        for serial in self._asks.keys() | self.ran.keys():
            ask = self._asks[serial]
            replies = list(self._replies.get(ask.id, {}).values())
            found = *self._truth(serial, ask, replies), *self._once(ask, replies), *self._ending(ask, replies)
            for kind, text in dict(found).items():
                yield kind, f"ask {serial} from {ask.origin} to {ask.to} ({ask.id or 'no id'}): {text}"

    def _truth(self, serial: int, ask: Ask, replies: list[Reply]) -> Iterator[Finding]:
        """No answer is never a yes, and an `Allow` allows only once."""
        if self.ran[serial] > (allowed := sum(answer.text == "Allow" for answer in ask.answers)):
            yield UNALLOWED, f"its command ran {self.ran[serial]} times, and was allowed {allowed} times"
        for reply in replies:
            if reply.from_person != ask.is_question:
                yield FALSE_REPLY, f"from_person is {reply.from_person}"
            elif ask.is_question and not any(a.text == reply.body and a.begun < reply.at for a in ask.answers):
                yield FALSE_REPLY, f"the person never said {reply.body!r}"
            elif not ask.is_question and f"Done: {serial}" not in reply.body:
                yield FALSE_REPLY, f"the coding agent never said {reply.body!r}"

    def _once(self, ask: Ask, replies: list[Reply]) -> Iterator[Finding]:
        for one, other in itertools.combinations(ask.answers, 2):
            is_second = one.question == other.question and max(one.done, other.done) < math.inf
            if is_second and not self.undone(AGAIN, ask, PERSON, one.begun, one.done, other.done):
                yield TWO_REPLIES, "the person could answer twice"
        # The asker's node keeps only the first answer to a question. A worker's reply is committed with its ack.
        keeper = ask.origin if ask.is_question else ask.destination
        for before, reply in itertools.pairwise(replies):
            if not self.undone(AGAIN, ask, keeper, ask.at, before.at, reply.at):
                yield TWO_REPLIES, f"its asker got {len(replies)}"

    def _ending(self, ask: Ask, replies: list[Reply]) -> Iterator[Finding]:
        # A send that a kill cut short promised nothing.
        if ask.id is None or (replies and ask.status == "acked"):
            return
        timeline, answers = self.timeline, [answer for answer in ask.answers if answer.done < math.inf]
        if ask.status == "not found":
            is_lawful = self.undone(FORGOTTEN, ask, ask.origin, ask.at, ask.sent_at)
        elif ask.status == "acked":
            written = [(a.begun, a.done) for a in ask.answers] if ask.is_question else [(ask.at, ask.ended_at)]
            is_undone = bool(written) and all(timeline.forgot(ask.destination, *times) for times in written)
            is_lawful = self.allows(REPLY_FORGOTTEN, id(ask), is_undone)
        elif ask.id not in self._noticed:
            is_lawful = False
        elif ask.is_question:
            is_lawful = not answers and ask.status == ("failed" if ask.is_dismissed else "expired")
            is_lawful &= ask.is_dismissed or ask.fate == "ignore"
        else:
            stops = timeline.stops(ask.destination, ask.at, ask.ended_at)
            is_lawful = self.allows(EXHAUSTED, id(ask), ask.status == "failed" and stops >= _ATTEMPTS)
        if not is_lawful:
            yield UNANSWERED, f"it ended as {ask.status}, with {len(replies)} replies"

    @property
    def was_tried(self) -> bool:
        return bool(self._replies)

    def summary(self) -> str:
        asks = [ask for ask in self._asks.values() if ask.id and ask.status != "not found"]
        questions, prompts = ([ask for ask in asks if ask.is_question is wanted] for wanted in (True, False))
        return (
            f"{len(questions):,} questions: {tally(ask.status for ask in questions)}\n"
            f"{len(prompts):,} prompts: {tally(ask.status for ask in prompts)}\n"
            f"    Permissions: {tally(answer.text for ask in prompts for answer in ask.answers)}. "
            f"{self.ran.total():,} commands ran"
        )
