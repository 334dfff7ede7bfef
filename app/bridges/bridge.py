"""What the author of a bridge in Python implements, and what its `forward` returns."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any

from agent_comm.message_types import MessageV2, PayloadType


@dataclass
class BridgeResult:
    """A success acknowledges the message, and replies if it has text, a payload or files. A failure gives it back."""

    success: bool
    reply_text: str | None = None
    error: str | None = None
    """Why it failed. The sender can read it."""
    raw_response: str | None = None
    """For the bridge's own use. It is neither sent nor stored."""
    _: KW_ONLY
    payload_type: PayloadType | str | None = None
    payload_data: dict[str, Any] | None = None
    retry: bool = True
    """Whether a failure is worth another attempt."""


class Bridge(ABC):
    """Answers one agent's mail. `BridgeRunner` calls it, and does everything else."""

    @property
    @abstractmethod
    def agent_id(self) -> str:
        """The agent's name. A plain class attribute will do."""

    @abstractmethod
    def forward(self, message: MessageV2) -> BridgeResult:
        """Does the work for one message, for as long as that takes. An exception counts as a failure."""

    def is_available(self) -> bool:
        """Whether `forward` could work now. It is asked before each message, which waits while the answer is no."""
        return True

    def cancel(self, message: MessageV2) -> None:
        """Called from another thread when the `forward` of this message should end, since its result is not wanted."""
        return
