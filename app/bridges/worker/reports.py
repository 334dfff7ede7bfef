"""Showing what a worker does: its activity to the mesh, and each turn's last step to those who wait for it."""

import time
from dataclasses import dataclass

from agent_comm.bridges.worker.turn import Turn
from agent_comm.hooks.window import checkout
from agent_comm.node.agents import bridged
from agent_comm.node.agents.activity import Activity
from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.mail import steps
from agent_comm.node.spool.database import Spool

# Each report is a commit and an event, and an agent may take many steps a second.
_INTERVAL_SECONDS = 0.9


@dataclass(frozen=True, slots=True)
class Topic:
    """What a step is about, and who is told."""

    conversation: str
    message_id: str | None
    to: tuple[AgentRef, ...]


class Reports:
    def __init__(self, spool: Spool, agent: str, folder: str) -> None:
        self._spool, self._agent = spool, agent
        self._place = folder, *checkout(folder)
        self._activity: Activity | None = None
        # What was last reported, by conversation
        self._steps: dict[str, tuple[Topic, Activity | None, str]] = {}
        self._sent_at = 0.0

    def update(self, turns: dict[Topic, Turn]) -> None:
        """Reports what has changed in the running turns."""
        if turns and time.monotonic() - self._sent_at < _INTERVAL_SECONDS:
            return
        for topic, turn in turns.items():
            self._send(topic, *turn.state)
            self._sent_at = time.monotonic()
        doing = {turn.state[0] for turn in turns.values()}
        overall: Activity = "blocked" if "blocked" in doing else "working" if doing else "idle"
        if overall != self._activity:
            bridged.report(self._spool, self._agent, overall, *self._place)
            self._activity = overall

    def waiting(self, topic: Topic, why: str) -> None:
        self._send(topic, None, why)

    def clear(self, conversation: str) -> None:
        if conversation in self._steps:
            self._send(self._steps[conversation][0], None, "")
            del self._steps[conversation]

    def _send(self, topic: Topic, activity: Activity | None, step: str) -> None:
        if self._steps.get(topic.conversation) != (topic, activity, step):
            steps.report(self._spool, self._agent, topic.conversation, topic.message_id, topic.to, activity, step)
            self._steps[topic.conversation] = topic, activity, step
