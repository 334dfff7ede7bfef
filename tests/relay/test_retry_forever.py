"""A relay outlasts transient errors."""

import threading

import pytest

from agent_comm.node.errors import AgentCommError
from agent_comm.node.liveness import RelayLock
from agent_comm.relay import tasks


def test_a_relay_starts_after_a_process_that_was_suspended_while_looking_for_one(spool):
    fcntl = pytest.importorskip("fcntl")
    with open(spool.home.path / "relay.lock", "wb") as looker:
        fcntl.flock(looker, fcntl.LOCK_SH)
        resume = threading.Timer(1.3, fcntl.flock, (looker, fcntl.LOCK_UN))
        resume.start()
        with RelayLock(spool.home), pytest.raises(AgentCommError, match="already running"):
            RelayLock(spool.home)
        resume.join()


@pytest.mark.anyio
async def test_a_loop_goes_on_after_a_full_disk_but_not_after_an_upgrade(monkeypatch):
    monkeypatch.setattr(tasks, "_RETRY_SECONDS", 0)
    codes = ["disk_full", "spool_unusable", "spool_newer", "disk_full"]

    async def loop():
        raise AgentCommError("Trouble.", code=codes.pop(0))

    with pytest.RaisesGroup(pytest.RaisesExc(AgentCommError, check=lambda error: error.code == "spool_newer")):
        await tasks.retry_forever(loop)
    assert codes == ["disk_full"]
