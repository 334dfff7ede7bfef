import asyncio
import inspect
import threading

import pytest

from agent_comm import AsyncClient, Client
from agent_comm.node.mail import inbox, request_reply
from agent_comm.testing import Harness
from support import refused

pytestmark = pytest.mark.anyio


@pytest.fixture
def harness():
    with Harness() as made:
        yield made


def public(cls):
    return {name: getattr(cls, name) for name in dir(cls) if not name.startswith("_")}


def test_async_client_mirrors_client():
    plain, mirrored = public(Client), public(AsyncClient)
    assert mirrored.keys() == plain.keys(), "add `name = _threaded(Client.name)` to AsyncClient"
    assert inspect.signature(AsyncClient.__init__) == inspect.signature(Client.__init__)
    for name, member in plain.items():
        if isinstance(member, property):
            assert isinstance(mirrored[name], property), name
            continue
        signature = inspect.signature(member)
        if inspect.isasyncgenfunction(mirrored[name]):
            signature = signature.replace(return_annotation=f"Async{signature.return_annotation}")
        else:
            assert inspect.iscoroutinefunction(mirrored[name]), name
        assert inspect.signature(mirrored[name]) == signature, name
        if {"wait", "timeout"} & inspect.signature(member).parameters.keys():
            assert not hasattr(mirrored[name], "__wrapped__"), f"{name} waits, so it cannot simply run in a thread"


async def test_mail_makes_the_round_trip(harness):
    async with AsyncClient("Ana", harness.home, capabilities=["plan"]) as ana, AsyncClient("bob", harness.home) as bob:
        waiting = asyncio.create_task(bob.poll(wait=60))
        asked = asyncio.create_task(ana.ask("bob", "ready?", subject="hi", timeout=60))
        (question,) = await waiting
        await bob.reply(question, "yes")
        await bob.ack(question.id)
        answer = await asked
        assert (question.from_agent, question.subject, answer.body) == ("Ana", "hi", "yes")
        assert (await ana.status(answer.id))["status"] == "acked"
        assert [agent["address"] for agent in await bob.discover("plan")] == [ana.address]
    with refused("closed"):
        await ana.poll()


@pytest.mark.parametrize("place", ["file", "relay"])
async def test_waits_work_and_can_be_cancelled_away_from_the_spool(node, monkeypatch, place):
    options = {"home": node.home}
    if place == "file":
        node.configure('transport = "file"')
    else:
        options = {"relay_url": node.serve().url, "secret": node.json("relay", "gen-secret", "ana")["secret_hex"]}
    async with AsyncClient("ana", **options) as ana, AsyncClient("bob", node.home) as bob:

        async def answer():
            await bob.reply((await bob.poll(wait=60))[0], "yes")

        other = await bob.send("ana", "unrelated")
        _, reply = await asyncio.gather(answer(), ana.ask("bob", "ready?", timeout=60))
        assert (reply.body, (await ana.status(reply.id))["status"]) == ("yes", "acked")
        await cancel_just_after(monkeypatch, Client, "poll", ana.poll(wait=60))
        assert [message.id for message in await ana.poll()] == [other]
        with refused("timeout"):
            await ana.ask("bob", "there?", timeout=0.01)
        with refused("undelivered"):
            await ana.ask("bob", "quick", ttl_hours=1e-7)


async def test_errors_are_those_of_client(harness):
    ana = harness.make_async_client("ana")
    harness.make_client("bob")
    with refused("timeout"):
        await ana.ask("bob", "there?", timeout=0.01)
    with refused("undelivered"):
        await ana.ask("bob", "quick", ttl_hours=1e-7)
    with refused("invalid_input", "colour"):
        await ana.ask("bob", "x", colour="red")
    with refused("invalid_input", "wait"):
        await ana.poll(wait=-1)
    with pytest.raises(TypeError):
        AsyncClient()


async def test_more_waits_than_threads_leave_room_for_other_calls(harness):
    ana, bob = harness.make_async_client("ana"), harness.make_async_client("bob")
    waits = [asyncio.create_task(bob.poll(limit=1, wait=3600)) for _ in range(40)]
    await ana.send_many([{"to": "bob", "body": str(number)} for number in range(40)])
    assert sorted(int(message.body) for (message,) in await asyncio.gather(*waits)) == list(range(40))


async def cancel_just_after(monkeypatch, module, name, call):
    """Cancels the call at the worst moment: its thread has leased the mail, but not yet returned it."""
    real, leased, cancelled = getattr(module, name), threading.Event(), threading.Event()

    def held_up(*args, **kwargs):
        if result := real(*args, **kwargs):
            leased.set()
            assert cancelled.wait(60)
        return result

    with monkeypatch.context() as patch:
        patch.setattr(module, name, held_up)
        task = asyncio.create_task(call)
        assert await asyncio.to_thread(leased.wait, 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        cancelled.set()


async def test_a_poll_cancelled_as_mail_arrives_loses_neither_it_nor_an_attempt(harness, monkeypatch):
    bob = harness.make_async_client("bob")
    id = harness.make_client("ana").send("bob", "one")
    await cancel_just_after(monkeypatch, inbox, "poll", bob.poll(wait=60))
    assert [(message.id, message.attempt) for message in await bob.poll()] == [(id, 1)]


async def test_an_ask_cancelled_as_the_reply_arrives_leaves_it_in_the_inbox(harness, monkeypatch):
    ana, bob = harness.make_async_client("ana"), harness.make_async_client("bob")

    async def answer():
        await bob.reply((await bob.poll(wait=60))[0], "yes")

    await asyncio.gather(
        answer(), cancel_just_after(monkeypatch, request_reply, "take_reply", ana.ask("bob", "?", timeout=60))
    )
    await ana.close()
    assert [(message.body, message.attempt) for message in harness.make_client("ana").poll()] == [("yes", 1)]


def test_a_harness_ignores_the_users_home_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_COMM_HOME", str(tmp_path / "real"))
    monkeypatch.setenv("AGENT_COMM_DB_PATH", str(tmp_path / "real.db"))
    with Harness() as harness:
        ana = harness.make_client("ana")
        assert (harness.home / "coordination.db").exists()
    assert not harness.home.exists()
    assert not list(tmp_path.iterdir())
    with refused("closed"):
        ana.poll()
