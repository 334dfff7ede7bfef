"""Sending a notification, in a process of its own that runs apprise_process.py.

Apprise blocks, takes half a second to load, and logs URLs. In its own process it holds up nothing, can be ended when a
service hangs, and has no log to write to.
"""

import asyncio
import contextlib
import json
import subprocess
import sys

from agent_comm.node import programs
from agent_comm.node.person.notifications import Outgoing
from agent_comm.node.person.notify_failures import Failure

TIMEOUT_SECONDS = 30.0

_COMMAND = (sys.executable, "-P", "-m", "agent_comm.transports.apprise_process")


async def send(outgoing: Outgoing, seconds: float = TIMEOUT_SECONDS) -> Failure | None:
    """Sends a notification, and returns why that failed, or None."""
    if outgoing.url is None:
        return "no_url"
    # On standard input, since anyone can read a process's arguments
    request = json.dumps({"url": outgoing.url, "seconds": seconds, **outgoing.notification._asdict()})
    try:
        process = await asyncio.create_subprocess_exec(
            *_COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Out of reach of the terminal's Ctrl-C, which would count as a failure
            start_new_session=True,
            creationflags=programs.NO_WINDOW,
        )
    except OSError:
        return "crashed"
    try:
        async with asyncio.timeout(seconds):
            printed, _ = await process.communicate(request.encode())
        failure: Failure | None = json.loads(printed)
        return failure
    except TimeoutError:
        return "timeout"
    except (ValueError, OSError):
        return "crashed"
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
