"""Sending the tasks of a `map`, so that running it again sends none twice. results.py collects the replies.

The rules:
- A task is known by its address, what its worker is given, the run's idempotency key, and how many equal tasks stand
  before it. So its place in the list, its priority and its TTL do not matter.
- The spool's idempotency keys are the only record, and are stored with the tasks. A kill leaves nothing to repair.
- Every task is checked before any is stored. They are then stored in short transactions.
- A retry is a new message, whose key ends in the next round's number.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from agent_comm.crypto.encoding import dumps
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, LimitExceeded, quote
from agent_comm.node.mail import attachments, cancelling, delays, messages, routing, send
from agent_comm.node.mail import store as mail_store
from agent_comm.node.mail.messages import Draft
from agent_comm.node.pools import results, store
from agent_comm.node.pools.results import Collector, Task
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.spool.database import Snapshot, Spool

# What one task may have of its own
TASK_OPTIONS = ("subject", "priority", "payload_type", "payload_data", "attachments", "ttl_hours")

# One transaction stores at most so much.
_BATCH_TASKS = 200
_BATCH_BYTES = 1024 * 1024


@dataclass(slots=True)
class _Planned:
    index: int
    draft: Draft
    key: str
    """Its idempotency key, less the round."""
    size: int


class Map:
    """The checked tasks of one run. Making it stores nothing.

    `shared` has the address and the options of all tasks. Each task is a body, or a dict of `body` and TASK_OPTIONS.
    `name` gives the words for the task at an index, for an error.
    """

    def __init__(
        self,
        spool: Spool,
        sender: str,
        shared: Draft,
        tasks: Iterable[object],
        name: Callable[[int], str] = "The task at index {}".format,
        progress: Progress = no_progress,
    ) -> None:
        if spool.settings.transport == "file":
            raise AgentCommError('A map needs the spool. Set transport = "sqlite".', code="not_supported")
        if isinstance(tasks, str | bytes | dict) or not isinstance(tasks, Iterable):
            raise InvalidInput(f'A map takes a list of tasks, such as ["one", "two"], not {type(tasks).__name__}.')
        if messages.is_group(address := routing.normalise(shared.to)):
            raise InvalidInput(f"A map needs one reply for each task, so it cannot go to {quote(address)}. Use pool:.")
        self._spool, self._sender = spool, sender
        self._run = validation.label(shared.idempotency_key, "The idempotency key") if shared.idempotency_key else ""
        self._manifests: dict[str, str] = {}
        self._planned: list[_Planned] = []
        self.warnings: dict[str, None] = {}
        self.earlier = 0
        """How many tasks `send` found, and did not send again."""
        delays.checked(shared.delay_seconds)
        self._identify(shared)
        self._plan(shared, tasks, name, progress)

    def __len__(self) -> int:
        return len(self._planned)

    def _plan(self, shared: Draft, tasks: Iterable[object], name: Callable[[int], str], progress: Progress) -> None:
        equal: Counter[str] = Counter()
        for index, task in enumerate(tasks):
            if index >= self._spool.settings.limits.inbox_messages:
                raise LimitExceeded(f"There are more than {index:,} tasks.", "inbox_messages", "Map a part at a time")
            try:
                identity, size = self._identify(draft := _draft(shared, task))
            except AgentCommError as error:
                raise AgentCommError(f"{name(index)}: {error.message} Nothing was sent.", code=error.code) from None
            equal[identity] += 1
            self._planned.append(_Planned(index, draft, f"map:{identity}:{equal[identity]}:", size))
            if index % _BATCH_TASKS == _BATCH_TASKS - 1:
                progress("Checking", index, None)

    def _identify(self, draft: Draft) -> tuple[str, int]:
        """Checks a task, and returns its hash and size. Spools keep the hash, so its recipe must never change."""
        content = send.compose("", draft, self._spool.settings, 0)
        content.priority, content.attachments = 0, self._manifest(draft)
        identity = hashlib.sha256(dumps([self._run, content.address]).encode() + content.digest()).hexdigest()[:32]
        return identity, _BATCH_BYTES if draft.attachments else content.size

    def _manifest(self, draft: Draft) -> str | None:
        if not draft.attachments:
            return None
        if (given := repr(draft.attachments)) not in self._manifests:
            with attachments.staged(self._spool, [draft]) as (ready,):
                assert ready.files
                self._manifests[given] = ready.files.manifest
        return self._manifests[given]

    def send(self, timeout: float | None = None, *, retry: bool = False, progress: Progress = no_progress) -> Collector:
        """Stores the tasks that no earlier run has stored, and with `retry` those that ended without a reply."""
        seconds = None if timeout is None else validation.wait_seconds(timeout)
        with self._spool.write() as tx:
            agent = registry.ensure_registered(tx, self._sender, implicit=True)
            last_delivery = tx.value(store.LAST_DELIVERY)
        mail_store.expire_due(self._spool)
        tasks: list[Task] = []
        for batch in self._batches("Sending", progress):
            new, drafts = [], []
            with self._spool.read() as db:
                for planned in batch:
                    task, rounds = _latest(db, agent, planned)
                    if task and not (retry and results.needs_retry(Directory(db), agent, task)):
                        tasks.append(task)
                    else:
                        new.append(planned)
                        drafts.append(replace(planned.draft, idempotency_key=f"{planned.key}{rounds}", quiet=True))
            for planned, sent in zip(new, send.send_many(self._spool, agent, drafts) if new else (), strict=True):
                tasks.append(Task(planned.index, planned.draft.body, sent.id, sent.duplicate))
                self.warnings.update({sent.warning: None} if sent.warning else {})
        self.earlier = sum(task.is_earlier for task in tasks)
        return Collector(self._spool, agent, tasks, last_delivery, seconds)

    def cancel(self, progress: Progress = no_progress) -> Counter[str]:
        """Cancels the tasks that are still open, and counts the outcomes."""
        outcomes: Counter[str] = Counter()
        for batch in self._batches("Cancelling", progress):
            with self._spool.write() as tx:
                agent = registry.local_name(tx, self._sender)
                for task, _ in (_latest(tx, agent, planned) for planned in batch):
                    if task and results.is_open(Directory(tx), agent, task):
                        outcomes[cancelling.cancel_within(tx, task.id, agent)["outcome"]] += 1
        return outcomes

    def _batches(self, step: str, progress: Progress) -> Iterator[list[_Planned]]:
        batch, size = [], 0
        for planned in self._planned:
            batch.append(planned)
            size += planned.size
            if len(batch) == _BATCH_TASKS or size >= _BATCH_BYTES or planned is self._planned[-1]:
                yield batch
                progress(step, planned.index + 1, len(self))
                batch, size = [], 0


def _draft(shared: Draft, task: object) -> Draft:
    fields = task if isinstance(task, dict) else {"body": task}
    for key in fields.keys() - {"body", *TASK_OPTIONS}:
        raise InvalidInput(f"A task has no option {quote(key)}. Beside body it takes: {', '.join(TASK_OPTIONS)}.")
    return replace(shared, **{"body": None, **fields})


def _latest(db: Snapshot, agent: str, planned: _Planned) -> tuple[Task | None, int]:
    """The task as an earlier run last sent it, and how many times it has been sent."""
    ids = db.rows(store.ROUNDS, agent, planned.key)
    return Task(planned.index, planned.draft.body, ids[-1][0], True) if ids else None, len(ids)
