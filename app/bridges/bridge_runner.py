"""Running a `Bridge` on the runner that every bridge has.

The runner's event loop gets a thread of its own, where it keeps the leases, and the caller's thread runs `forward`. So
Ctrl+C interrupts the work itself, and a bridge may use what belongs to the thread that made it.
"""

import asyncio
import contextlib
import inspect
import logging
import math
import signal
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any

from agent_comm.bridges import runner, serving
from agent_comm.bridges.bridge import Bridge
from agent_comm.bridges.in_process import Calls, InProcess
from agent_comm.bridges.runner import Runner
from agent_comm.bridges.target import Unavailable
from agent_comm.coordinator import Coordinator
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.capabilities import checked_slots
from agent_comm.node.errors import AgentCommError, InvalidInput

log = logging.getLogger(__name__)

# A stop is only a flag, which a signal handler can set safely. The event loop looks at it this often.
_LOOK_SECONDS = 0.1


class BridgeRunner:
    """Hands the mail of `bridge.agent_id` to `bridge.forward`, and replies, acknowledges or gives it back.

    New mail is taken at once: `poll_interval` is the pause after a failure. `lease_seconds` has no effect, since a
    lease is renewed for as long as `forward` works. With `capabilities` the agent works for their pools. With more
    than one of `slots`, `forward` is called from that many threads at once.
    """

    def __init__(
        self,
        coordinator: Coordinator,
        bridge: Bridge,
        poll_interval: float = 5.0,
        lease_seconds: float = 600,
        max_messages_per_poll: int = 1,
        *,
        capabilities: Iterable[str] | None = None,
        slots: int = 1,
    ) -> None:
        if inspect.iscoroutinefunction(bridge.forward):
            raise InvalidInput("A bridge's forward cannot be async. Make it a plain method, or use AsyncClient.")
        if coordinator.config.default_transport == "file":
            cause = "A bridge reads the spool, and not the file transport's messages. Use the transport sqlite."
            raise AgentCommError(cause, code="not_supported")
        self.coordinator, self.bridge = coordinator, bridge
        self._pause = validation.positive(poll_interval, "poll_interval")
        self._batch = validation.integer(max_messages_per_poll, "max_messages_per_poll", minimum=1)
        self._capabilities = None if capabilities is None else registry.capability_list(capabilities)
        self._slots = checked_slots(slots)
        self._runner: Runner | None = None
        self._is_stopping = False

    def run(self) -> None:
        """Answers mail until `stop`, SIGTERM or Ctrl+C. Only Ctrl+C interrupts a message, which is given back."""
        with contextlib.suppress(KeyboardInterrupt), _on_sigterm(self.stop):
            self._run(Runner.forever, math.inf)

    def run_once(self) -> int:
        """Tries up to `max_messages_per_poll` waiting messages, and returns how many of them it acknowledged."""
        return self._run(_once, self._batch)

    def stop(self) -> None:
        """Ends the current run, or else the next, once the work in hand is done. Any thread may call it."""
        self._is_stopping = True
        if running := self._runner:
            running.stop_taking_mail()

    def _run(self, work: Callable[[Runner], Coroutine[Any, Any, None]], limit: float) -> int:
        spool, calls = self.coordinator._spool, Calls()
        target = InProcess(self.bridge, calls)
        with serving.registered(spool, self.bridge.agent_id, target, self._capabilities, self._slots) as agent:
            loop = Runner(spool, agent.name, target, timeout=None, pause=self._pause, slots=self._slots, limit=limit)
            self._runner = loop
            try:
                if self._is_stopping:
                    loop.stop_taking_mail()
                threads = _Threads(calls)

                async def ended() -> None:
                    while not threads.errors and (not self._is_stopping or loop.is_busy()):
                        await asyncio.sleep(_LOOK_SECONDS)

                threads.run(lambda: runner.run(target, serving.until(ended(), work(loop))), self._slots)
            finally:
                self._runner, self._is_stopping = None, False
        return loop.counts.processed


class _Threads:
    """The threads of one run. The event loop must end once `errors` has any, such as a KeyboardInterrupt."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self.errors: list[BaseException] = []

    def run(self, event_loop: Callable[[], object], slots: int) -> None:
        """Makes the calls of one slot until the event loop has ended, then raises the first error of any thread."""
        # They are daemons, so that an interrupted program need not wait for the work in the other slots.
        for _ in range(slots - 1):
            threading.Thread(target=self._noting, args=[self._calls.serve], name="bridge slot", daemon=True).start()
        loop = threading.Thread(target=self._noting, args=[event_loop], name="bridge loop", daemon=True)
        try:
            loop.start()
            self._calls.serve()
        except BaseException as error:
            self.errors.append(error)
        # It gives back what was in hand before it ends.
        loop.join()
        if self.errors:
            raise self.errors[0]

    def _noting(self, work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException as error:
            self.errors.append(error)
        finally:
            self._calls.close()


async def _once(loop: Runner) -> None:
    try:
        await loop.once()
    except Unavailable as error:
        log.warning("%s Mail waits.", error)


@contextlib.contextmanager
def _on_sigterm(stop: Callable[[], None]) -> Iterator[None]:
    """Only the main thread can handle a signal. A handler that the program has set stays."""
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: stop()))
        yield
