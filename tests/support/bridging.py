"""What the tests of the bridges share."""

import asyncio
import contextlib
import logging

import pytest

AWKWARD = '$(touch x); "; --help'


@pytest.fixture
def ana(node, tmp_path, monkeypatch):
    """Someone to write to `bot`. The bridges run in a folder of their own, where no `x` may ever appear."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    # A bridge that runs in this process points logging at a stream that ends with it.
    monkeypatch.setattr(logging.root, "handlers", [])
    node.client("bot")
    yield node.client("ana")
    assert not (folder / "x").exists()


def delivery(client, id):
    return client.status(id)["deliveries"][0]


def bodies(client):
    return [message.body for message in client.poll(100) if not message.notice]


@contextlib.asynccontextmanager
async def running(*runners):
    tasks = [asyncio.create_task(runner.forever()) for runner in runners]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for task in tasks:
            with contextlib.suppress(asyncio.CancelledError):
                await task


async def eventually(condition):
    async with asyncio.timeout(60):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value
