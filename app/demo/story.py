"""The demo from start to end."""

import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path

from agent_comm.demo import job, mail
from agent_comm.demo.devices import Device


def run(tell: Callable[[str], None]) -> None:
    # The user's own settings must not reach the throw-away nodes and repositories, and a SIGTERM must still clean up.
    for name in [name for name in os.environ if name.startswith(("AGENT_COMM_", "GIT_"))]:
        del os.environ[name]
    os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agent-comm-demo-")))
        laptop, desk, hub = (stack.enter_context(Device(folder, name)) for name in ("laptop", "desk", "hub"))
        mail.play(tell, folder, laptop, desk)
        if shutil.which("git"):
            job.play(tell, folder, laptop, desk, hub)
        else:
            tell("The second part, in which a branch is handed to a sleeping machine, needs git, which was not found.")
    tell("Done. The relays are stopped and the nodes deleted.")
