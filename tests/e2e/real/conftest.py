import contextlib
import os
from pathlib import Path

import pytest

from support.real.model import Model
from support.real.sandbox import Sandbox, Unavailable
from support.real.scene import Scene


@pytest.fixture
def sandbox(interop):
    try:
        made = Sandbox(Path.home(), interop / "node_modules" / ".bin")
    except Unavailable as cause:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"cannot make a sandbox: {cause}")
    with contextlib.closing(made):
        yield made


@pytest.fixture
def scene(make_node, sandbox, tmp_path):
    folders = [tmp_path / "ours" / "shop", tmp_path / "theirs" / "shop"]
    for folder in folders:
        folder.mkdir(parents=True)
    with contextlib.closing(Model(sandbox.listener)) as model:
        made = Scene(sandbox, model, make_node("laptop"), make_node("desk"), folders)
        yield made
        # Shown if the test has failed
        print(made.laptop.cli("agents").out, *(terminal.screen.rstrip() for terminal in sandbox.terminals), sep="\n")
