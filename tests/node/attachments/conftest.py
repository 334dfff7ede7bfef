import pytest

from agent_comm.node.agents import registry
from agent_comm.node.mail import attachments, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.progress import no_progress


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The working folder, which is empty."""
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def attach(spool, work):
    """Sends files from ana to bob, and returns them as stored, and the warning."""
    registry.register(spool, "bob")

    def run(*given, sandbox=None, progress=no_progress):
        with attachments.staged(spool, [Draft("bob", "here", attachments=given)], sandbox, progress) as (draft,):
            sent = send.send(spool, "ana", draft)
        return attachments.of_message(spool, sent.id), sent.warning or ""

    return run
