"""Slips in a short code."""

from agent_comm.crypto.code_words import SECOND
from agent_comm.crypto.codes import Code


def wrong(code):
    """A well-formed code with the same number and another word."""
    return Code(code.number, (code.words[0], SECOND[SECOND.index(code.words[1]) - 1]))
