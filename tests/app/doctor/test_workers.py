"""What `doctor` and the commands say of a worker's mail."""

import pytest

from agent_comm.node.mail import steps
from support.marked_worker import working

pytestmark = pytest.mark.usefixtures("managers")


def found(node):
    findings = node.cli("doctor", "--json").json["findings"]
    return {each["code"]: each["message"] for each in findings if each["check"] == "workers"}


def test_doctor_says_why_a_workers_mail_waits(node):
    with working(node.spool):
        id = node.client("ana").send("coder", "Fix it")
        assert found(node) == {"ok": "The worker coder is running."}
        steps.report(node.spool, "coder", id, id, [], None, "claude needs a log-in.")
        assert found(node)["worker_unavailable"] == "Mail for the worker coder waits: claude needs a log-in."
    assert found(node) == {"worker_stopped": "The worker coder is not running, and has 1 message waiting."}
    node.json("ack", node.json("poll", "coder")["messages"][0]["id"], "coder")
    assert found(node) == {}
