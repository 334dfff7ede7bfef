"""A2A across two real relays: the official client or our own bridge at `laptop`, and the agent on `desk`."""

import asyncio
import subprocess

import pytest

from support import wait_until
from support.a2a_client import events, official_client, request, send, state
from support.bridging import eventually
from support.files import received

pytestmark = pytest.mark.long


@pytest.fixture
def mesh(pair):
    laptop, desk = pair
    desk.json("register", "bob")
    wait_until(lambda: laptop.agent("bob@desk"))
    return laptop, desk.client("bob"), laptop.json("token", "create", "bob@desk", "--a2a", "crm")["token"]


@pytest.mark.anyio
async def test_the_official_client_gets_another_nodes_reply_although_the_relay_restarts(mesh):
    from a2a import types
    from a2a.client import A2AClientError

    laptop, bob, token = mesh
    # A blocking call is cut by a kill, the reply is written while the relay is down, and the call is repeated.
    async with official_client(laptop, token) as client:
        call = asyncio.create_task(send(client, "first", message_id="m1"))
        (mail,) = await eventually(bob.poll)
        laptop.kill()
        with pytest.raises(A2AClientError):
            await call
        reply = bob.reply(mail, "one")
        bob.ack(mail.id)
        laptop.serve()
        task = await send(client, "first", message_id="m1")
    assert (task.id, state(task), task.artifacts[0].parts[0].text) == (mail.id, "completed", "one")
    await eventually(lambda: bob.status(reply)["status"] == "acked")

    # A stream is ended by a clean stop, and taken up again by the task's id.
    async with official_client(laptop, token, streaming=True) as client:
        stream = client.send_message(request("second"))
        id = (await anext(stream)).task.id
        (mail,) = await eventually(bob.poll)
        laptop.stop()
        with pytest.raises(Exception, match="stopping"):
            await events(stream)
        laptop.serve()
        stream = client.subscribe(types.SubscribeToTaskRequest(id=id))
        await anext(stream)
        bob.reply(mail, "two")
        *_, result, end = await events(stream)
    assert (result.artifact_update.artifact.parts[0].text, state(end.status_update)) == ("two", "completed")
    assert (mail.from_agent, mail.body, bob.poll()) == ("crm@laptop", "second", [])


def test_our_bridge_calls_our_relay_once_although_both_are_killed(mesh, make_node, monkeypatch, tmp_path):
    laptop, bob, token = mesh
    outside = make_node("outside")
    outside.configure("lease_seconds = 1\nmax_attempts = 5\n")
    outside.json("register", "bot")
    ana = outside.client("ana")
    monkeypatch.setenv("AGENT_COMM_A2A_TOKEN", token)
    (tmp_path / "plan.txt").write_bytes(b"plan")
    command = [*outside.command, "bridge", "bot", "--a2a", f"{laptop.url}/a2a", "--poll-interval", "0.2"]
    bridge = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    try:
        ana.send("bot", "book", attachments=[tmp_path / "plan.txt"])
        (first,) = wait_until(bob.poll)
        bob.reply(first, "When?", message_type="request")
        bob.ack(first.id)
        (question,) = wait_until(ana.poll)
        ana.ack(question.id)
        ana.reply(question, "Tue")
        (answer,) = wait_until(bob.poll)
        bridge.kill(), bridge.wait(), laptop.kill()
        bridge = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        laptop.serve()
        bob.reply(answer, "booked", attachments=[tmp_path / "plan.txt"])
        (result,) = wait_until(ana.poll)
    finally:
        bridge.kill(), bridge.wait()
    assert (question.body, answer.body, result.body, bob.poll()) == ("When?", "Tue", "booked", [])
    assert received(first) == received(result) == {"plan.txt": b"plan"}
