"""Waiting, at a terminal, to tell the inviter what becomes of a code."""

import sys
import time

from agent_comm.cli import output
from agent_comm.crypto.codes import Code
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import typed
from agent_comm.node.mesh import issued_codes
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Spool

_LOOK_SECONDS = 0.2


def is_watched() -> bool:
    """Whether a person reads the output as it comes. A program gets the code only when the command ends."""
    return not output.as_json() and sys.stdout.isatty() and bool(sys.stdin and sys.stdin.isatty())


def await_joiner(spool: Spool, code: str) -> None:
    """Returns when a device has joined, or at Ctrl-C. Raises if the code ends in any other way."""
    number = Code.parse(code).number
    try:
        print("Waiting for the other device. Ctrl-C stops the wait, and the code stays good.", flush=True)
        while True:
            with spool.read() as db:
                outcome = issued_codes.outcome(db, number)
                if outcome.joined:
                    print(output.line(f"{Roster(db).name(outcome.joined)} has joined."))
                    return
            if outcome.is_over:
                raise _ended(outcome, f"For a new one: {typed(spool.home, 'invite', '--code')}")
            time.sleep(_LOOK_SECONDS)
    except KeyboardInterrupt:
        print(f"\nTo see who has joined: {typed(spool.home, 'peers')}")


def _ended(outcome: issued_codes.Outcome, remedy: str) -> AgentCommError:
    if outcome.state == "spent":
        return AgentCommError(f"{outcome.wrong_guess} {issued_codes.IF_NOT_YOU} {remedy}", code="code_spent")
    if outcome.state == "unknown":
        cause = "The code has ended, because this node changed its mesh or made many newer codes."
        return AgentCommError(f"{cause} {remedy}", code="invitation_unknown")
    return AgentCommError(f"No device joined within 15 minutes. {remedy}", code="invitation_expired")
