"""The Python SDK: one agent's mailbox, on this node or at a relay."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from agent_comm.node import validation
from agent_comm.node.agents import registry, rename
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.home import Home
from agent_comm.node.mail import dead_letters, trust_report
from agent_comm.node.mail.messages import Draft, Message
from agent_comm.node.mail.pulse import Pulse
from agent_comm.node.spool.database import Spool
from agent_comm.sdk_remedies import NamingItsHome
from agent_comm.transports.mailbox.base import Mailbox, needs_a_node
from agent_comm.transports.mailbox.choice import local_mailbox

if TYPE_CHECKING:
    from agent_comm.node.attachments.manifest import Attachment
    from agent_comm.node.pools.results import Collector, Result
    from agent_comm.team import Handoffs, Signals, Spaces

_SEND_OPTIONS = (
    *("subject", "priority", "payload_type", "payload_data"),
    *("reply_to", "conversation_id", "ttl_hours", "idempotency_key"),
    *("message_type", "status", "current_task", "attachments", "choices", "delay_seconds", "ack"),
)


class Client(NamingItsHome):
    """Registers the agent `name` in `home` (by default AGENT_COMM_HOME, else ~/.agent-comm).

    A call that returns has been committed to disk; one that raises AgentCommError stored nothing. Threads may share
    a client.

    With `capabilities` it is a worker of their pools, and is given `slots` tasks at a time (by default one). A task
    that it has polled goes to another worker soon after this process dies or the client is closed.

    With `relay_url` and `secret` it needs no node, and uses that relay's /api/v1. It can then send, reply, ask, poll,
    ack, nack, save and see a status. Each message is a request of its own, and after the error `unreachable` it may or
    may not have been stored: repeat it with an `idempotency_key`.
    """

    def __init__(
        self,
        name: str,
        home: str | os.PathLike[str] | None = None,
        *,
        capabilities: Iterable[str] | None = None,
        device: str | None = None,
        metadata: dict[str, Any] | None = None,
        profile: str | None = None,
        slots: int | None = None,
        relay_url: str | None = None,
        secret: str | bytes | None = None,
    ) -> None:
        self._mailbox: Mailbox
        self._own_spool: Spool | None = None
        with contextlib.ExitStack() as undo:
            if relay_url is None and secret is None:
                spool = self._own_spool = undo.enter_context(contextlib.closing(open_spool(Home.locate(home))))
                self._home = spool.home
                self._mailbox = local_mailbox(spool, name, undo.enter_context(contextlib.closing(Pulse(spool))))
                registered = registry.register(spool, name, capabilities, None, device, metadata, None, profile, slots)
                self._name = registered.display_name
            elif relay_url is None or secret is None or profile or (home, metadata, slots) != (None, None, None):
                raise InvalidInput(
                    "A client of a relay takes both relay_url and secret, and no home, metadata, profile or slots."
                )
            else:
                from agent_comm.transports.mailbox.http import HttpMailbox

                relay = self._mailbox = undo.enter_context(contextlib.closing(HttpMailbox(relay_url, name, secret)))
                self._name, self._address = relay.agent, relay.register(capabilities, device)
            self._open = undo.pop_all()

    @property
    def _spool(self) -> Spool:
        if self._own_spool is None:
            raise needs_a_node()
        return self._own_spool

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """The agent stays registered, and its mail waits."""
        self._open.close()

    @property
    def name(self) -> str:
        return self._name

    @property
    def address(self) -> str:
        """`name@node`, which works from any node of the mesh."""
        if self._own_spool is None:
            return self._address
        with self._spool.read() as db:
            return Directory(db).full_address(LOCAL, registry.local_name(db, self._name))

    def send(
        self,
        to: str,
        body: str,
        *,
        subject: str | None = None,
        priority: str = "normal",
        payload_type: str | None = None,
        payload_data: dict[str, Any] | None = None,
        reply_to: str | None = None,
        conversation_id: str | None = None,
        ttl_hours: float | None = None,
        idempotency_key: str | None = None,
        message_type: str | None = None,
        status: str | None = None,
        current_task: str | None = None,
        attachments: Sequence[str | os.PathLike[str]] | None = None,
        choices: Sequence[str] | None = None,
        delay_seconds: float | None = None,
        ack: bool = False,
    ) -> str:
        """Returns the message's id. A warning, such as that no relay runs, goes to the `agent_comm` logger.

        `attachments` are files and folders. They are copied before this returns, so later edits do not change the mail.
        With `choices` it is a question, which takes one answer. The address `human` is the mesh's person, and
        `pool:CAPABILITY` the next free worker. With `delay_seconds` it leaves at once, and is offered after that long.
        With `ack`, the same commit acknowledges the message `reply_to`.
        """
        options = subject, priority, payload_type, payload_data, reply_to, conversation_id, ttl_hours, idempotency_key
        draft = Draft(to, body, *options, message_type=message_type, status=status, current_task=current_task)
        draft.attachments, draft.choices, draft.delay_seconds, draft.ack = attachments, choices, delay_seconds, ack
        return self._send([draft])[0]

    def send_many(self, messages: Iterable[Mapping[str, Any]]) -> list[str]:
        """Each is a dict of `to`, `body` and any of `send`'s options. All are stored in one commit, or none."""
        return self._send([_draft(fields) for fields in messages])

    def _send(self, drafts: list[Draft]) -> list[str]:
        results = self._mailbox.send(self._name, drafts)
        self._warn({sent.warning for sent in results if sent.warning})
        return [sent.id for sent in results]

    def reply(self, message: Message, body: str, **options: Any) -> str:
        """Answers in the same conversation, with `send`'s options. Only `ack=True` acknowledges `message` too."""
        if not isinstance(message, Message):
            raise InvalidInput(
                "reply takes a Message, as poll returns it. With only an id, use send(..., reply_to=id)."
            )
        return self._send([_draft({**options, "to": message.from_agent, "body": body, "reply_to": message.id})])[0]

    def ask(self, to: str, body: str, *, timeout: float = 30, **options: Any) -> Message:
        """Sends, and returns the reply, already acknowledged. Other mail stays in the inbox.

        Raises with the code `timeout` if none comes in time, or `undelivered` if it failed, expired or was cancelled.
        """
        seconds = validation.wait_seconds(timeout)
        id = self._send([_draft({**options, "to": to, "body": body})])[0]
        answer = self._mailbox.wait_for_reply(self._name, id, seconds)
        self.ack(answer.id)
        return answer

    def map(
        self,
        to: str,
        bodies: Iterable[str | dict[str, Any]],
        *,
        timeout: float | None = None,
        retry: bool = False,
        **options: Any,
    ) -> "Iterator[Result]":
        """Stores a task for each body, with `send`'s options, and gives one result for each as they come.

        A result is the reply, already acknowledged, with its task's `index`. If no reply came, its `error` says why.
        Calling it again gives every result again and sends no task twice. Another `idempotency_key` runs the tasks
        anew, and `retry` those that ended without a reply.
        """
        return iter(self._start_map(to, bodies, timeout, retry, options))

    def _start_map(
        self, to: str, bodies: Iterable[object], timeout: float | None, retry: bool, options: dict[str, Any]
    ) -> "Collector":
        from agent_comm.node.pools.mapping import Map

        run = Map(self._spool, self._name, _draft({**options, "to": to, "body": ""}), bodies)
        collector = run.send(timeout, retry=retry)
        self._warn(run.warnings)
        if run.earlier:
            found = f"{run.earlier:,} of {len(run):,} tasks are from an earlier run, and were not sent again."
            self._warn([f"{found} To run them anew, give a new idempotency_key."])
        return collector

    def poll(self, limit: int = 10, lease_seconds: float | None = None, wait: float = 0) -> list[Message]:
        """Leases waiting mail, most urgent first. What is not acknowledged before its lease ends is offered again."""
        return self._mailbox.poll(self._name, limit, lease_seconds, wait)

    def save(self, message: Message | str, to: str | os.PathLike[str]) -> "list[Attachment]":
        """Copies the files of a message, or of its id, into a folder. Returns them with their new paths.

        It overwrites nothing: if another file is in the way, it raises with the code `conflict` and saves none.
        """
        from agent_comm.node.attachments import saving

        id = message.id if isinstance(message, Message) else message
        return saving.save(self._mailbox.attachments(self._name, id), to, read=self._mailbox.read_attachment)

    def ack(self, *ids: str) -> None:
        """Marks messages as done, in one commit."""
        if ids:
            self._mailbox.ack(self._name, ids)

    def nack(self, id: str, error: str | None = None, *, attempt: int | None = None, delay_seconds: float = 0) -> None:
        """Gives a message back, to be offered again or, after its last attempt, to fail."""
        if warning := self._mailbox.nack(self._name, id, error, attempt, delay_seconds):
            self._warn([warning])

    def heartbeat(self, message_id: str | None = None) -> None:
        """Shows the agent as active, and renews the lease on one message."""
        self._mailbox.heartbeat(self._name, message_id)

    def should_stop(self, message: Message | str) -> bool:
        """Whether a polled message is no longer wanted: its sender cancelled it, or another worker has finished it.

        It is one read, so long work can ask often. After True, `nack` the message to free its slot.
        """
        return self._mailbox.should_stop(self._name, message.id if isinstance(message, Message) else message)

    def status(self, id: str) -> dict[str, Any]:
        """Where a message is: `found`, `status`, its `deliveries`, and on a node its `body` and any `attachments`."""
        return dict(self._mailbox.status(id))

    def cancel(self, id: str, *, wait: float = 0) -> dict[str, Any]:
        """Withdraws a message that this agent sent. Only the `outcome` `cancelled` means that no reader had it.

        It is `requested` until another node has answered, for which this waits up to `wait` seconds.
        """
        return dict(self._mailbox.cancel(self._name, id, wait))

    def retry(self, id: str) -> None:
        """Gives a failed, expired or unconfirmed message new attempts and a new TTL."""
        dead_letters.retry(self._spool, id)

    def discover(
        self, capability: str | None = None, status: str | Iterable[str] | None = None
    ) -> list[dict[str, Any]]:
        """The agents of the whole mesh, live ones first. `status` is active, idle, offline or live, or several."""
        agents: list[dict[str, Any]] = registry.list_agents(self._spool, capability, status)["agents"]
        return agents

    def conversation(self, id: str) -> list[Message]:
        """Oldest first. Reading it leases nothing."""
        return self._mailbox.conversation(id).messages

    @property
    def spaces(self) -> "Spaces":
        from agent_comm.team import Spaces

        return Spaces(self._spool, self._name)

    @property
    def handoffs(self) -> "Handoffs":
        from agent_comm.team import Handoffs

        return Handoffs(self._spool, self._name)

    @property
    def signals(self) -> "Signals":
        from agent_comm.team import Signals

        return Signals(self._spool, self._name)

    def trust(self, address: str) -> dict[str, Any]:
        """The tier that this node gives an agent, and why."""
        return trust_report.show(self._spool, address)

    def rename(self, new_name: str) -> None:
        """Its inbox, spaces and trust stay, and its old name still works."""
        self._name = rename.rename(self._spool, self._name, new_name)["agent_id"]

    def deregister(self) -> None:
        """Takes the agent out of the registry. Its mail stays."""
        registry.deregister(self._spool, self._name)


def _draft(fields: Mapping[str, Any]) -> Draft:
    if not isinstance(fields, Mapping) or not {"to", "body"} <= fields.keys():
        raise InvalidInput('A message is a dict with "to" and "body", such as {"to": "bob", "body": "hello"}.')
    for key in fields.keys() - {"to", "body", *_SEND_OPTIONS}:
        raise InvalidInput(f"A message has no option {quote(key)}. The options are: {', '.join(_SEND_OPTIONS)}.")
    return Draft(**fields)
