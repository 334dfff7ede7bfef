"""Every error crosses processes whole."""

import importlib
import inspect
import pickle
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import agent_comm
from agent_comm import AgentCommError
from agent_comm.node.mail import send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.settings import Limits, Settings


def kinds(root=AgentCommError):
    return {root}.union(*map(kinds, root.__subclasses__()))


def test_each_kind_of_error_keeps_its_class_text_and_attributes_through_pickle():
    for name in ("agent_comm", *(f"agent_comm.{part}" for part in ("crypto", "node", "transports", "relay"))):
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            # These load only on Windows, and define no error.
            if not module.name.endswith((".windows_jobs", ".windows_loop")):
                importlib.import_module(module.name)
    assert {"LimitExceeded", "RelayRefusal", "Declined", "Failed"} <= {kind.__name__ for kind in kinds()}
    for kind in kinds():
        needed = [p for p in inspect.signature(kind).parameters.values() if p.default is p.empty]
        error = kind(**{p.name: {"a": 1} if "dict" in str(p.annotation) else p.name for p in needed})
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))


def test_a_refusal_in_a_process_pool_reaches_its_caller():
    small = Settings(limits=Limits(message_bytes=1))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(agent_comm.AgentCommError) as raised:
        pool.submit(send.compose, "ana", Draft("bob", "too long"), small, 0).result(60)
    assert (raised.value.code, "limits.message_bytes" in raised.value.message) == ("limit_exceeded", True)
