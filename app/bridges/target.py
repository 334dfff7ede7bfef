"""What stands behind a bridge, and the three ways in which it can fail."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.responder import Reply
from agent_comm.node.spool.errors import TRANSIENT, Busy

log = logging.getLogger(__name__)

BUSY_TRIES = 20
_BUSY_PAUSE_SECONDS = 0.5
T = TypeVar("T")


class Failed(AgentCommError):
    """The target had the message and failed. That costs an attempt."""

    code = "bridge_failed"

    def __init__(self, message: str) -> None:
        # The message is stored, and quotes the target, whose JSON may hold a lone surrogate.
        super().__init__(message.encode(errors="replace").decode())


class Unretryable(Failed):
    """The message fails at once: another attempt would fail alike, or could do the work a second time."""


class Unavailable(AgentCommError):
    """The target never took the message, and would take no other now. Mail waits for it at no cost in attempts."""

    code = "bridge_unavailable"


def unexpected_failure(message: Message, error: Exception) -> Failed:
    """Logs an exception of the target's. Its text may be private, so the sender is told only its kind."""
    log.error("The bridge failed on %s", message.id, exc_info=error)
    return Failed(f"The bridge failed unexpectedly ({type(error).__name__}). See its log.")


def is_storage_error(error: AgentCommError) -> bool:
    return error.code in TRANSIENT or error.code.startswith("spool_")


@contextlib.contextmanager
def refusal_is_final(preface: str = "") -> Iterator[None]:
    """Makes the node's refusal Unretryable, since it would refuse again. A storage error is no refusal."""
    try:
        yield
    except AgentCommError as error:
        if is_storage_error(error):
            raise
        raise Unretryable(preface + error.message) from None


@contextlib.contextmanager
def logging_refusal() -> Iterator[None]:
    """Only logs the node's refusal, since it would refuse again. A storage error is raised."""
    try:
        yield
    except AgentCommError as error:
        if is_storage_error(error):
            raise
        log.warning("%s", error)


async def retry_if_busy(write: Callable[[], T], tries: int = BUSY_TRIES) -> T:
    """Stores the outcome of work that would be costly to do again."""
    for _ in range(tries - 1):
        try:
            return write()
        except Busy as error:
            log.warning("%s", error)
        await asyncio.sleep(_BUSY_PAUSE_SECONDS)
    return write()


class Target(ABC):
    """The program or server to which a bridge hands each message."""

    description: str
    stops_when_cancelled = True
    """Whether ending `answer` early also ends the work, so that it is safe to start again."""
    is_worker = False
    """Whether it is a coding agent with sessions, which is also given notices and so can take handoffs."""
    keeps_conversations = True
    """Whether it remembers a conversation, so that even a pool's tasks in one of them must take turns."""

    @abstractmethod
    async def answer(self, message: Message, folder: Path) -> Reply | None:
        """Handles a message, and returns the reply, or None if there is nothing to say.

        `folder` is empty. Whatever files are left in it go with the reply, even if that is None.
        """

    async def stop(self, message: Message, answering: asyncio.Task[Reply | None]) -> None:
        """Ends the work on a message that is no longer wanted, or raises to say why that is not possible.

        `answering` is its `answer`, which is cancelled afterwards.
        """
        if not self.stops_when_cancelled:
            raise AgentCommError(f"There is no call that ends a turn of {self.description}.", code="not_supported")

    def check_slots(self, slots: int) -> None:
        """Raises InvalidInput unless it can work on so many messages at once."""
        return

    def check_setup(self) -> None:
        """Raises for what waiting would not mend. A server may come up later, but a mistyped command never will."""
        return

    async def check(self) -> None:
        """Raises unless the target could take a message now."""
        self.check_setup()

    def warning(self) -> str | None:
        """What its owner should know about how it is set up."""
        return None

    async def close(self) -> None:
        return


class Echo(Target):
    description = "an echo"

    async def answer(self, message: Message, folder: Path) -> Reply:
        received = received_folder(message)
        return Reply(message.body, message.payload_type, message.payload_data, received and received.resolve())


def received_folder(message: Message) -> Path | None:
    """The folder that holds a message's files and nothing else, if it has any."""
    if not message.attachments:
        return None
    first = message.attachments[0]
    return Path(first.path or "").parents[first.name.count("/")]
