"""An agent that is marked as a worker's, without a bridge or a coding agent behind it."""

from agent_comm.node.agents import bridged

# Given a home and a message's id, it is the worker `coder` in the middle of a turn on that message until it is killed.
WORKER_SCRIPT = """
import signal, sys
from pathlib import Path
from agent_comm.node.agents import bridged
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.mail import steps

spool = open_spool(Home(Path(sys.argv[1])))
with bridged.answering_for(spool, "coder", worker=True):
    bridged.report(spool, "coder", "working", "/srv/shop", "shop", "main")
    steps.report(spool, "coder", sys.argv[2], sys.argv[2], [], "working", "Run the tests")
    print("working", flush=True)
    signal.pause()
"""


def working(spool, agent="coder"):
    return bridged.answering_for(spool, agent, worker=True)
