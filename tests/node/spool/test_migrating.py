"""A migration keeps a way back, shows its progress, and survives whatever ends it."""

import contextlib
import itertools
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.locks import FairLock
from agent_comm.node.mail import retention
from agent_comm.node.settings import DAY
from agent_comm.node.spool import migrating, migrations, way_back
from agent_comm.node.spool.migrating import Migration
from agent_comm.upgrade import background
from support import Clock, refused, wait_until
from support.installations import first_format_home, stored_format
from support.nodes import cli
from support.small_disk import SmallDiskNode

pytestmark = pytest.mark.platform


@pytest.fixture
def home(tmp_path):
    first_format_home(tmp_path / "home")
    return Home(tmp_path / "home")


def dump(path, options=""):
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?{options}", uri=True)) as connection:
        return list(connection.iterdump())


def leftovers(home):
    return [path.name for path in home.path.iterdir() if path.suffix in (".tmp", ".json")]


@pytest.mark.platform
def test_a_migration_keeps_a_private_copy_and_reports_each_step(home):
    before, steps = dump(home.spool), []
    open_spool(home, migration=Migration(lambda *step: steps.append(step))).close()
    assert dump(way_back.path(home), "immutable=1") == before != dump(home.spool)
    assert os.name != "posix" or stat.S_IMODE(way_back.path(home).stat().st_mode) == 0o600
    last = {step: (done, total) for step, done, total in steps}
    assert list(last) == ["Copying the spool", "Upgrading the spool"]
    assert all(done == total > 0 for done, total in last.values())
    assert leftovers(home) == []


def test_a_fresh_or_current_spool_is_not_copied(tmp_path):
    for _ in range(2):
        open_spool(Home(tmp_path), migration=None).close()
    assert list(tmp_path.glob("*upgrade*")) == []


@pytest.mark.platform
def test_the_copy_goes_after_two_weeks(home):
    clock = Clock(time.time())
    with contextlib.closing(open_spool(home, clock)) as spool:
        for days, is_kept in ((13, True), (2, False)):
            clock.advance(days * DAY)
            retention.step_when_idle(spool)
            assert way_back.path(home).exists() == is_kept


@pytest.mark.parametrize("step", ["Copying the spool", "Upgrading the spool"])
def test_ctrl_c_leaves_the_earlier_format_and_nothing_else(home, step, monkeypatch):
    # The second report of the upgrade then comes from inside a statement.
    monkeypatch.setattr(migrating, "_REPORT_INSTRUCTIONS", 50)
    before, reports = dump(home.spool), itertools.count()

    def interrupt(name, *_):
        if name == step and (name.startswith("Copying") or next(reports) == 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_spool(home, migration=Migration(interrupt))
    assert (dump(home.spool), way_back.size(home), leftovers(home)) == (before, 0, [])


KILLED = """
import itertools, os, sys
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.spool import migrating, way_back
way_back._STEP_PAGES, reports = 50, itertools.count()
dying = migrating.Migration(lambda *_: next(reports) == int(sys.argv[2]) and os._exit(9))
open_spool(Home(sys.argv[1]), migration=dying)
"""


@pytest.mark.long
def test_a_kill_at_each_step_leaves_the_earlier_format_whole_and_the_next_start_migrates(home):
    before = dump(home.spool)
    for kills in itertools.count():
        if not (status := subprocess.run([sys.executable, "-c", KILLED, home.path, str(kills)]).returncode):
            break
        assert (status, dump(home.spool)) == (9, before)
    assert kills > migrations.VERSION - 9
    assert stored_format(home.spool) == migrations.VERSION
    assert (dump(way_back.path(home), "immutable=1"), leftovers(home)) == (before, [])


def test_another_opener_follows_a_migration_for_longer_than_it_waits_for_a_lock(home, monkeypatch):
    began, followed = threading.Event(), []
    # Each report that is followed takes two thirds of `lock_seconds`.
    monkeypatch.setattr(migrating, "time", SimpleNamespace(monotonic=lambda: 20.0 * len(followed)))

    def until_followed(step, *_):
        began.set()
        report = migrating._noting(home, lambda *_: None)
        wait_until(lambda: report(step, 0, 1) or len(followed) > 3, 120)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(open_spool, home, migration=Migration(until_followed))
        began.wait()
        findings = cli("--home", home.path, "doctor", "--json").json["findings"]
        open_spool(home, migration=Migration(lambda *step: followed.append(step))).close()
        first.result().close()
    assert followed[0][0] == "Copying the spool"
    assert [each["code"] for each in findings if each["check"] == "spool"] == ["spool_upgrading"]


def test_an_opener_gives_up_on_a_migration_that_stands_still(home):
    home.config.write_text("lock_seconds = 0.2\n")
    with migrating.turn(home, None, 1, None):
        with refused("spool_busy"):
            open_spool(home)
        with refused("spool_busy", "is being upgraded", "upgrade"):
            background.open_migrated(home, 0.1)


def test_a_half_written_installation_migrates_nothing(home, monkeypatch):
    monkeypatch.setattr(migrations, "_FILES", [each for each in migrations._FILES if each[0] != 11])
    with refused("spool_unusable", "lacks migration 11"):
        open_spool(home)
    assert stored_format(home.spool) == 9


@pytest.mark.long
@pytest.mark.parametrize("words", [("mcp",), ("hook", "start", "--client", "claude-code", "--agent", "bob")], ids=str)
def test_a_migration_outlives_the_hook_or_server_that_its_client_kills(home, words):
    with contextlib.closing(FairLock(home.beside_spool("-lock"))) as writer:
        assert writer.acquire(1)
        command = [sys.executable, "-m", "agent_comm", "--home", home.path, *words]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as program:
            wait_until(lambda: migrating.is_under_way(home), 120)
            # A hook does not wait long, and may have ended by itself.
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in psutil.Process(program.pid).children(recursive=True):
                    process.kill()
            program.kill()
            assert program.stdout.read() == b""
        assert stored_format(home.spool) == 9
    wait_until(lambda: stored_format(home.spool) == migrations.VERSION and not migrating.is_under_way(home))


@pytest.mark.long
def test_without_room_for_the_copy_nothing_changes_until_the_user_does_without(make_node, home):
    node = make_node("desk", SmallDiskNode)
    with contextlib.closing(sqlite3.connect(home.spool)) as connection, connection:
        connection.execute("UPDATE messages SET body = zeroblob(4000000) WHERE id = 'acked'")
    shutil.copytree(home.path, f"{node.root}{node.home}", dirs_exist_ok=True)
    node.fill(leaving=2_000_000)
    for words in (("stats",), ("hook", "idle", "--client", "claude-code", "--agent", "bob")):
        assert "upgrade --no-copy" in node.cli(*words).err
    done = node.json("upgrade", "--no-copy")
    assert (done["format_before"], done["format"], done["way_back_until"]) == (9, migrations.VERSION, None)


@pytest.mark.platform
def test_the_commands_say_what_was_done_and_make_a_backup_for_the_earlier_release(home, tmp_path):
    def run(*words):
        return cli("--home", home.path, *words, "--json").json

    assert (run("upgrade")["format_before"], run("upgrade")["format_before"]) == (9, migrations.VERSION)
    assert [each["level"] for each in run("doctor")["findings"] if each["code"] == "way_back"] == ["note"]
    assert run("backup", "--before-upgrade", tmp_path / "earlier")["success"]
    with zipfile.ZipFile(tmp_path / "earlier") as archive:
        assert b'"format": 1,' in archive.read("manifest.json")
        assert stored_format(archive.extract("coordination.db", tmp_path)) == 9
    assert cli("--home", tmp_path / "restored", "restore", tmp_path / "earlier").code == 0
    assert list((tmp_path / "restored").glob("*upgrade*")) == []

    way_back.remove(home)
    assert run("backup", "--before-upgrade", tmp_path / "none")["error"] == "no_way_back"
    assert cli("--home", tmp_path / "empty", "upgrade", "--json").json["error"] == "no_node"
