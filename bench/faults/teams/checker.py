"""Judges spaces, handoffs and posts."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from faults.judge import Finding, Judge, Timeline, tally
from faults.logs import Entry
from faults.topology import FIRST_RELEASE

COMMAND_LOST, HISTORY, TWO_OWNERS, POSTS = KINDS = (
    *("commands lost", "histories that differ or are false"),
    *("work with two owners", "posts lost or doubled"),
)

# What docs/guides/teamwork.md says of rivals and restores
OUTRUN = "accepts that lost to a rival"
FORGOTTEN = "commands and posts forgotten by their restored node"
REPLACED = "commands that another took the place of after a restore"
OVERTAKEN = "commands refused, with a notice, as the first release let them lose their order in a restore"
ENDED = "spaces and handoffs that ended as their home was restored to before them"
REWOUND = "histories that a restore shortened"
POST_AGAIN = "posts handed out again by a restored node"
POST_REFUSED = "posts not taken as a restore had undone a membership or the space"


class Event(NamedTuple):
    move: str
    by: str
    mark: int | None


class View(NamedTuple):
    """A node's copy of a log, or the statuses of its post. `seen` is None if it does not know the thing."""

    at: float
    seen: dict[str, Any] | None

    @property
    def events(self) -> list[Event]:
        return [Event(*event) for event in (self.seen or {}).get("events", ())]


@dataclass
class Command:
    node: str
    move: str
    key: str | None
    begun: float
    done: float = math.inf
    is_refused: bool = False
    is_yours: bool = False


@dataclass
class Read:
    node: str
    id: str
    since: float
    acked: float = math.inf


@dataclass
class Post:
    command: Command | None = None
    space: str = ""
    members: list[str] = field(default_factory=list)
    """The others in the space, as its sender had last seen it."""
    reads: list[Read] = field(default_factory=list)


class Teams(Judge):
    kinds, roles = KINDS, ("member",)

    def __init__(self, timeline: Timeline) -> None:
        super().__init__(timeline)
        self._commands: dict[int, Command] = {}
        self._posts: dict[int, Post] = defaultdict(Post)
        self._views: dict[str, dict[str, list[View]]] = defaultdict(lambda: defaultdict(list))
        """By the log or the post, and then by the node."""
        self._refusals: dict[tuple[str, str, str], list[float]] = defaultdict(list)
        """By the node, the log and the move: when its agent read that the home refused one."""

    def add(self, node: str, log: Iterable[Entry]) -> None:
        reads: list[Read] = []
        for entry in log:
            at, mark = entry["at"], entry.get("mark", 0)
            match entry["event"]:
                case "doing":
                    self._commands[mark] = Command(node, entry["move"], entry["key"], at)
                case "did":
                    command = self._commands[mark]
                    command.key, command.done, command.is_yours = entry["key"], at, entry["yours"]
                case "refused":
                    self._commands[mark].is_refused = True
                case "posting":
                    post = self._posts[mark]
                    post.command, post.space, post.members = (
                        Command(node, "post", None, at),
                        entry["space"],
                        entry["members"],
                    )
                case "posted":
                    self._posts[mark].command.key, self._posts[mark].command.done = entry["key"], at
                case "stands":
                    self._views[entry["key"]][node].append(View(at, entry["seen"]))
                case "read":
                    for key, move in entry.get("refusals", ()):
                        self._refusals[node, key, move].append(at)
                    reads = [Read(node, id, entry["since"]) for _, id in entry["posts"]]
                    for (mark, _), read in zip(entry["posts"], reads, strict=True):
                        self._posts[mark].reads.append(read)
                case "acked":
                    for read in reads:
                        read.acked = at

    def findings(self) -> Iterator[Finding]:
        by_log: dict[str, dict[int, Command]] = defaultdict(dict)
        for mark, command in self._commands.items():
            by_log[command.key][mark] = command
        for key in (self._views.keys() | by_log.keys()) - {None}:
            if not key.startswith("msg_"):
                yield from ((kind, f"{key}: {text}") for kind, text in dict(self._log(key, by_log[key])).items())
        for mark, post in self._posts.items():
            yield from ((POSTS, f"post {mark} in {post.space}: {text}") for text in [*self._post(post)][:1])

    def _first(self, key: str) -> Command | None:
        """The command that began a log. One that a kill cut short has not logged its key."""
        shown = (view.events[0].mark for views in self._views[key].values() for view in views if view.events)
        if mark := next(shown, None):
            return self._commands.get(mark)
        return next((c for c in self._commands.values() if c.key == key and c.move in ("create", "offer")), None)

    def _is_forgotten(self, command: Command) -> bool:
        return self.timeline.forgot(command.node, command.begun, command.done)

    def _log(self, key: str, commands: dict[int, Command]) -> Iterator[Finding]:
        views = self._views[key]
        if (first := self._first(key)) is None:
            yield from [(HISTORY, "nobody began it")] * any(view.events for each in views.values() for view in each)
            return
        home = first.node
        final = views[home][-1].events if views.get(home) else []
        for node, each in views.items():
            yield from self._growth(node, home, each)
        if not final:
            if not self.allows(ENDED, key, self._is_forgotten(first)):
                yield COMMAND_LOST, f"its home {home} does not have it"
            for node, each in views.items():
                if each[-1].seen and not each[-1].seen.get("ended"):
                    yield HISTORY, f"it goes on at {node}, though its home does not have it"
            return
        # Its creator hears of a handoff's every event, as do the candidates. A space is seen only by its members.
        for node in views.keys() | {_node(event.by) for event in final}:
            last = views[node][-1] if views.get(node) else View(0, None)
            if last.events != final or (last.seen or {}).get("pending"):
                yield HISTORY, f"{node} ends with {last.seen}, and its home with {len(final)} events"
        if first.move == "offer" and final[-1].move != "approve":
            yield COMMAND_LOST, f"it got no further than {final[-1].move}"
        yield from self._events(final, {event for each in views.values() for view in each for event in view.events})
        for mark, command in commands.items():
            yield from self._command(mark, command, first, final)

    def _growth(self, node: str, home: str, views: list[View]) -> Iterator[Finding]:
        """A history only grows, but for what a restore of that node or of the home undoes."""
        for before, view in itertools.pairwise(views):
            kept = len(list(itertools.takewhile(bool, map(tuple.__eq__, before.events, view.events))))
            # The home may have been restored well before this node heard of it.
            for event in before.events[kept:][:1]:
                since = self._commands[event.mark].begun if event.mark in self._commands else before.at
                if not self.allows(
                    REWOUND, id(view), any(self.timeline.forgot(n, since, before.at, view.at) for n in (node, home))
                ):
                    yield HISTORY, f"on {node} it lost {event}"

    def _events(self, final: list[Event], shown: set[Event]) -> Iterator[Finding]:
        for event in shown:
            command = self._commands.get(event.mark)
            if command is None or (command.move, command.node) != (event.move, _node(event.by)):
                yield HISTORY, f"nobody made {event}"
            elif command.is_refused and command.move != "accept":
                yield HISTORY, f"{event} was refused, yet it counted"
        for event in (event for event, count in Counter(final).items() if count > 1):
            yield HISTORY, f"{event} counted twice"

    def _command(self, mark: int, command: Command, first: Command, final: list[Event]) -> Iterator[Finding]:
        # A handoff has each move once, and a space each agent's join.
        rival = next((e for e in final if e.move == command.move and (first.move == "offer" or _is(e, command))), None)
        if command.is_yours and rival and not _is(rival, command):
            if not self.allows(REPLACED, mark, self.timeline.forgot(first.node, command.begun, command.done)):
                yield TWO_OWNERS, f"{command.node} was told that it is theirs, and so it is of {rival.by}"
        elif command.done < math.inf and not any(event.mark == mark for event in final):
            is_taken = rival is not None and command.move != "seat"
            if not (
                self.allows(OUTRUN, mark, is_taken and command.move == "accept" and not _is(rival, command))
                or self.allows(FORGOTTEN, mark, self._is_forgotten(command))
                or self.allows(REPLACED, mark, is_taken and self._is_replaced(command, rival, first))
                or self.allows(OVERTAKEN, mark, self._is_overtaken(command, first))
            ):
                yield COMMAND_LOST, f"the {command.move} {mark} of {command.node} never counted"

    def _is_replaced(self, command: Command, rival: Event, first: Command) -> bool:
        """Whether a restore made an agent give a command twice, or had the work go to another."""
        other = self._commands.get(rival.mark, command)
        if not _is(rival, command):
            return self.timeline.was_restored([first.node], first.begun, other.begun)
        return self.timeline.was_restored({first.node, command.node}, *sorted((command.begun, other.begun)))

    def _is_overtaken(self, command: Command, first: Command) -> bool:
        """Whether the agent read of a refusal after a restore of the home. Each notice counts for one command."""
        told = self._refusals[command.node, command.key, command.move]
        at = next((at for at in told if at > command.begun), None)
        if at is None or FIRST_RELEASE not in (first.node, command.node):
            return False
        told.remove(at)
        return self.timeline.was_restored([first.node], first.begun, at)

    def _post(self, post: Post) -> Iterator[str]:
        command = post.command
        if command is None or len({read.id for read in post.reads} | {command.key} - {None}) > 1:
            yield "it was read under an id that nobody sent"
            return
        for one, other in itertools.permutations(post.reads, 2):
            is_again = one.node == other.node and one.acked < other.since
            if is_again and not self.undone(POST_AGAIN, post, one.node, one.since, one.acked, other.since):
                yield f"{one.node} read it again after its ack"
        if command.key is None:
            return
        views = self._views[command.key][command.node]
        if not (views and views[-1].seen):
            if not self.allows(FORGOTTEN, id(post), self._is_forgotten(command)):
                yield "its sender's node does not know it"
            return
        for address in set(post.members) - views[-1].seen["statuses"].keys():
            if not self.allows(POST_REFUSED, id(post), self._was_left_out(post)):
                yield f"it was not sent to {address}"
        for address, status in views[-1].seen["statuses"].items():
            is_read = status == "acked" and any(read.node == _node(address) for read in post.reads)
            if not is_read and not self.allows(POST_REFUSED, id(post), self._is_refused(post, address, views[-1])):
                yield f"it ended as {status} for {address}, after {len(post.reads)} reads in all"

    def _was_left_out(self, post: Post) -> bool:
        """Whether a restore of the home may have undone a membership before the post was sent."""
        first = self._first(post.space)
        return first is not None and self.timeline.was_restored([first.node], first.begun, post.command.done)

    def _is_refused(self, post: Post, address: str, view: View) -> bool:
        """A node refuses a post that its copy of the space does not admit. With no copy, it lets the post wait."""
        first, status = self._first(post.space), view.seen["statuses"][address]
        if first is None or status == "acked":
            return False
        if status == "failed":
            return self.timeline.was_restored({_node(address), post.command.node, first.node}, first.begun, view.at)
        return self._is_forgotten(first)

    @property
    def was_tried(self) -> bool:
        return any(command.move == "join" and command.done < math.inf for command in self._commands.values())

    def summary(self) -> str:
        moves = [command.move for command in self._commands.values() if command.done < math.inf]
        return (
            f"{moves.count('offer'):,} handoffs and {moves.count('create'):,} spaces, with {len(self._posts):,} posts\n"
            f"    {len(moves):,} commands: {tally(moves)}"
        )


def _node(address: str) -> str:
    return address.partition("@")[2]


def _is(event: Event, command: Command) -> bool:
    """Whether an event is by the agent that gave a command."""
    return _node(event.by) == command.node
