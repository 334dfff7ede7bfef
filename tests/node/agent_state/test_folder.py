"""Only files inside the folder are read, nothing there changes, and half a file is never an answer."""

import contextlib
import os
import threading
import time

import pytest

from agent_comm.node.agent_state import folder
from agent_comm.node.agent_state.queries import FORGE, HYPOTHESES, LEARNINGS, TICKS
from support import refused
from support.forge import FILES, SAMPLES, Forge, log, tick

pytestmark = [
    pytest.mark.platform,
    pytest.mark.skipif(os.name == "nt", reason="links and named pipes as POSIX has them"),
]


@pytest.fixture
def forge(tmp_path):
    Forge(tmp_path / "forge-private")
    return Forge(tmp_path / "forge")


def test_a_path_that_leads_out_is_refused_whether_or_not_it_exists(spool, forge, tmp_path):
    (forge.path / "door").symlink_to(tmp_path / "forge-private")
    for root in ("..", "../forge-private", "..\\forge-private", str(tmp_path / "forge-private"), "door", "door/.."):
        for path in (f"{root}/{FILES[HYPOTHESES]}", f"{root}/nothing.md"):
            with refused("outside_folder"):
                forge.read(spool, HYPOTHESES, path=path)
        with refused("outside_folder"):
            forge.read(spool, FORGE, root=root)


@pytest.mark.parametrize("tool", FILES)
def test_a_state_file_that_is_a_link_out_is_refused(spool, forge, tmp_path, tool):
    (forge.path / FILES[tool]).unlink()
    (forge.path / FILES[tool]).symlink_to(tmp_path / "forge-private" / FILES[tool])
    with refused("outside_folder", FILES[tool]):
        forge.read(spool, tool)
    if tool == LEARNINGS:
        assert forge.read(spool, FORGE)["micro_goal"] is None


def test_a_link_made_after_the_check_is_not_followed(spool, forge, tmp_path, monkeypatch):
    locate = folder.Folder.locate

    def then_swap(self, name):
        path = locate(self, name)
        (forge.path / "research").rename(forge.path / "old")
        (forge.path / "research").symlink_to(tmp_path / "forge-private" / "research")
        return path

    monkeypatch.setattr(folder.Folder, "locate", then_swap)
    assert forge.read(spool, HYPOTHESES)["error"] == "hypothesis_file_unreadable"


def test_paths_and_links_that_stay_inside_work_and_the_source_is_relative(spool, forge, tmp_path):
    Forge(forge.path / "second").write(FILES[FORGE], '{"tick_count": 2}')
    (forge.path / "short.md").symlink_to(FILES[HYPOTHESES])
    (tmp_path / "alias").symlink_to(forge.path)
    forge.path = tmp_path / "alias"
    assert forge.read(spool, HYPOTHESES, path="short.md")["total"] == 1
    assert forge.read(spool, HYPOTHESES, path=str(forge.path / FILES[HYPOTHESES]))["source"] == FILES[HYPOTHESES]
    assert [forge.read(spool, FORGE, root=root)["tick_count"] for root in ("second", str(forge.path))] == [2, 412]


def test_a_home_inside_the_folder_stays_closed(spool, tmp_path):
    for path in ("home/coordination.db", "home/coordination.db-shm", "home/keys/anything"):
        with refused("outside_folder"):
            Forge(tmp_path).read(spool, HYPOTHESES, path=path)


def test_a_pipe_a_folder_or_a_loop_of_links_gives_an_error_result(spool, forge):
    os.mkfifo(forge.path / "pipe.md")
    (forge.path / "loop.md").symlink_to("loop.md")
    for path in ("pipe.md", "research", "loop.md", "."):
        assert "not a regular file" in forge.read(spool, HYPOTHESES, path=path)["message"]


def test_reading_changes_nothing_in_the_folder_and_runs_nothing_from_it(spool, forge):
    script = f"#!/usr/bin/env node\nrequire('fs').writeFileSync({str(forge.path / 'ran')!r}, '')\n"
    forge.write("scripts/lib/bitcoin-pulse.js", script).chmod(0o755)
    forge.write(FILES[TICKS], log(*map(tick, range(3000))))
    before = forge.snapshot()
    assert not any("error" in forge.read(spool, tool) for tool in FILES)
    assert forge.snapshot() == before


@contextlib.contextmanager
def meanwhile(monkeypatch, *steps):
    """Each time that a reader pauses for the writer, the writer takes its next step."""
    remaining, sleep, reader = list(steps), time.sleep, threading.current_thread()

    def pause(seconds):
        if remaining and threading.current_thread() is reader:
            remaining.pop(0)()
        sleep(seconds)

    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", pause)
        yield


def put(path, data, mode="wb"):
    with open(path, mode) as file:
        file.write(data)


@pytest.mark.parametrize("just_emptied", [False, True])
@pytest.mark.parametrize("tool", FILES)
def test_a_reader_waits_for_a_file_that_is_being_rewritten(spool, forge, monkeypatch, tool, just_emptied):
    whole, path, data = forge.read(spool, tool), forge.path / FILES[tool], SAMPLES[tool].encode()
    monkeypatch.setattr(folder, "QUIET_SECONDS", 30)
    monkeypatch.setattr(folder, "TIMEOUT_SECONDS", 30)
    if just_emptied:
        # The system shows the new size before the new time.
        forge.write(path, b"")
    else:
        put(path, data[:80])
    with meanwhile(monkeypatch, lambda: put(path, data[:120]), lambda: forge.write(path, data[120:], "ab")):
        assert forge.read(spool, tool) | {"written_at": None} == whole | {"written_at": None}


@pytest.mark.parametrize("tool", FILES)
def test_a_file_that_never_comes_to_rest_gives_an_error_result(spool, forge, monkeypatch, tool):
    path, data = forge.path / FILES[tool], SAMPLES[tool].encode()
    monkeypatch.setattr(folder, "QUIET_SECONDS", 30)
    monkeypatch.setattr(folder, "TIMEOUT_SECONDS", 0.3)
    put(path, data[:120])
    with meanwhile(monkeypatch, *[lambda: put(path, data[:80]), lambda: put(path, data[:120])] * 20):
        found = forge.read(spool, tool)
    assert (found["cause"], "being rewritten" in found["message"]) == ("changing", True)


def test_a_log_that_never_stops_growing_is_still_read(spool, forge, monkeypatch):
    path = forge.path / FILES[TICKS]
    monkeypatch.setattr(folder, "QUIET_SECONDS", 30)
    monkeypatch.setattr(folder, "TIMEOUT_SECONDS", 0.1)
    steps = [lambda n=n: put(path, log(tick(n)).encode(), "ab") for n in range(31, 99)]
    steps.pop(0)()
    with meanwhile(monkeypatch, *steps):
        found = forge.read(spool, TICKS, n=1)
    assert found["ticks"][0]["tick"] == found["total_in_log"] > 30


def test_a_markdown_file_that_was_just_emptied_does_not_pass_for_one_without_hypotheses(spool, forge):
    put(forge.path / FILES[HYPOTHESES], b"")
    assert forge.read(spool, HYPOTHESES)["cause"] == "changing"
    assert "no heading" in forge.read(spool, HYPOTHESES, b"")["warning"]
