"""Progress bars for long work. They go to stderr, only if that is a terminal, and leave nothing behind."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from agent_comm.node.errors import AgentCommError
from agent_comm.node.progress import Progress, no_progress

_LOOK_SECONDS = 0.2


@contextlib.contextmanager
def shown() -> Iterator[Progress]:
    """Yields a progress callback. SIGTERM ends the block as Ctrl-C does, so that temporary files are removed."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        yield stack.enter_context(_bar()) if sys.stderr.isatty() else no_progress


@contextlib.contextmanager
def following(step: str, measure: Callable[[], tuple[int, int]]) -> Iterator[None]:
    """Shows another process's work while the block waits. `measure` gives the amount done and the whole, or zeros."""
    if not sys.stderr.isatty() or not measure()[1]:
        yield
        return
    ended = threading.Event()

    def follow() -> None:
        with contextlib.suppress(AgentCommError), _bar() as report:
            while (amounts := measure())[1]:
                report(step, *amounts)
                if ended.wait(_LOOK_SECONDS):
                    break

    (thread := threading.Thread(target=follow)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextlib.contextmanager
def _bar() -> Iterator[Progress]:
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True, soft_wrap=True)
    # What is printed meanwhile goes above the bar, unless stdout is a file or a pipe.
    with rich.progress.Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bars:
        tasks: dict[str, rich.progress.TaskID] = {}

        def report(step: str, done: int, total: int | None) -> None:
            if step not in tasks:
                for earlier in tasks.values():
                    bars.update(earlier, total=1, completed=1)
                tasks[step] = bars.add_task(step, total=total)
            bars.update(tasks[step], completed=done, total=total)

        yield report
