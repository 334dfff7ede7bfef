"""What a running program makes of the installed files. tests/e2e has whole upgrades."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agent_comm.bridges import supervisor
from agent_comm.node import release
from agent_comm.node.spool import migrations
from agent_comm.upgrade import installation


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The folder of a package that stands for all of agent-comm."""
    (folder := tmp_path / "installed_here").mkdir()
    (folder / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(installation, "_PACKAGES", (folder.name,))
    monkeypatch.setattr(release, "__file__", str(folder / "release.py"))
    yield folder
    sys.modules.pop(folder.name, None)


def test_what_an_editor_leaves_beside_a_migration_is_no_new_version(package, tmp_path, monkeypatch):
    name = f"{migrations.VERSION:04}_last.sql"
    (tmp_path / name).touch()
    monkeypatch.setattr(migrations, "_FOLDER", str(tmp_path))
    running = installation.Installation()
    for prefix in (".#", "._"):
        (tmp_path / (prefix + name)).touch()
    assert not running.is_replaced()


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_a_module_that_cannot_be_read_stops_no_program_from_starting(package):
    (package / "whole.py").touch()
    # Emacs locks a file with a link that leads nowhere.
    (package / ".#whole.py").symlink_to("nowhere")
    assert installation.Installation().find_spec(f"{package.name}.whole")


def test_a_trial_does_not_count_if_the_installer_was_still_at_work(package, monkeypatch):
    unwritten = [package / "late.py"]
    monkeypatch.setattr(installation, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(installation, "_starts", lambda: not unwritten or unwritten.pop().touch() is None)
    running = installation.Installation()
    (package / "release.py").touch()
    assert [running.successor_is_ready() for _ in range(2)] == [False, True]


def test_a_worker_of_an_earlier_release_can_use_the_installed_supervisor():
    order = json.dumps({"arguments": [sys.executable, "-c", "print('ran')"], "environment": dict(os.environ)})
    command = [sys.executable, "-P", Path(supervisor.__file__), str(os.getpid()), str(len(order))]
    done = subprocess.run(command, input=order, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
