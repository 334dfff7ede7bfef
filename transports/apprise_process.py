"""The process that notifier.py starts. It reads a request as JSON, and prints the failure or null as JSON."""

import contextlib
import json
import os
import sys
import threading

from agent_comm.node.person.notify_text import Notification
from agent_comm.transports import apprise_services


def main() -> None:
    request = json.load(sys.stdin.buffer)
    # The parent ends this process when the time is up, unless it was killed itself.
    deadline = threading.Timer(request.pop("seconds") + 1, os._exit, [1])
    deadline.daemon = True
    deadline.start()
    # Or requests would send a login from ~/.netrc that the URL does not hold.
    os.environ["NETRC"] = os.devnull
    with contextlib.redirect_stdout(sys.stderr):
        failure = apprise_services.notify(request.pop("url"), Notification(**request))
    print(json.dumps(failure))


if __name__ == "__main__":
    main()
