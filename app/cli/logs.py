"""Logging for the commands that keep running: on stderr, one harmless line for each record."""

import logging
import os

from agent_comm.cli import output


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return output.line(super().formatMessage(record))


def start() -> None:
    """AGENT_COMM_LOG_LEVEL=debug shows more."""
    level = logging.getLevelNamesMapping().get(os.environ.get("AGENT_COMM_LOG_LEVEL", "").strip().upper(), logging.INFO)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("agent_comm").setLevel(level)
