"""Files in the SDK."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_comm.testing import Harness
from support import refused
from support.files import contents, read_tree, write_tree


@pytest.fixture
def harness(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, {"question": "?", "answer": "!"}))
    with Harness() as made:
        yield made


def test_files_go_with_a_question_its_reply_and_a_batch(harness, tmp_path):
    ana, bob = harness.make_client("ana"), harness.make_client("bob")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ana.ask, "bob", "Well?", attachments=[tmp_path / "question"])
        (question,) = bob.poll(wait=30)
        bob.reply(question, "So.", attachments=["answer"])
    assert (contents(question.attachments), contents(asking.result().attachments)) == (
        {"question": "?"},
        {"answer": "!"},
    )
    bob.send_many({"to": "ana", "body": "x", "attachments": paths} for paths in (["answer"], [], ["question"]))
    assert [contents(message.attachments) for message in ana.poll()] == [{"answer": "!"}, {}, {"question": "?"}]


def test_save_takes_a_message_or_its_id_and_only_the_clients_own(harness, tmp_path):
    ana, bob, cy = map(harness.make_client, ("ana", "bob", "cy"))
    id = ana.send("bob", "x", attachments=["answer"])
    assert bob.save(bob.poll()[0], "out") == ana.save(id, tmp_path / "out")
    assert read_tree(tmp_path / "out") == {"answer": "!"}
    with refused("wrong_agent"):
        cy.save(id, "other")


def test_the_async_client_sends_and_saves_alike(harness):
    async def story():
        ana, bob = harness.make_async_client("ana"), harness.make_async_client("bob")
        await ana.handoffs.offer("bob", "Answer", deliverable="A file", attachments=["question"])
        await ana.send("bob", "x", attachments=["answer"])
        return [contents(await bob.save(message, "out")) for message in await bob.poll() if message.attachments]

    assert asyncio.run(story()) == [{"question": "?"}, {"answer": "!"}]
