"""Queries about an agent's state, and their answers. docs/state.md gives their fields."""

from agent_comm.node.mesh.events import Kind
from agent_comm.node.state import answers, asks

KINDS = {asks.QUERY: Kind(answers.take_query, asks.take_receipt), asks.ANSWER: Kind(asks.take_answer)}
