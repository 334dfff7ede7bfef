"""Loading the ACP SDK: only once mail has come, off the event loop, and in little memory."""

import asyncio
import functools
import importlib
import logging
import threading

_lock = threading.Lock()


async def load() -> None:
    """After this, importing `acp.client` costs nothing."""
    await asyncio.to_thread(_load_alone)


def _load_alone() -> None:
    with _lock:
        _load()


@functools.cache
def _load() -> None:
    import pydantic

    # The SDK logs a traceback for each message that it does not know, without limit.
    logging.getLogger("acp").setLevel(logging.CRITICAL)
    # Its several hundred models inherit this setting, so only those that are used get a validator. Building them all
    # would leave an idle worker some 20 MiB larger.
    config = pydantic.BaseModel.model_config
    config["defer_build"] = True
    try:
        importlib.import_module("acp")
    finally:
        del config["defer_build"]
    importlib.import_module("agent_comm.bridges.acp.client").build_validators()
