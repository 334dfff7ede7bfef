import contextlib
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_comm import Client
from agent_comm.node import files, liveness
from agent_comm.node.home import Home
from support import windows_only
from support.nodes import cli

pytestmark = pytest.mark.platform


@contextlib.contextmanager
def being_read(path):
    """Another reader has the file open as the block begins, and is soon done."""
    closing = threading.Timer(0.1, path.open("rb").close)
    closing.start()
    yield
    closing.join()


def test_a_file_is_replaced_while_a_reader_has_it_open(tmp_path):
    (path := tmp_path / "secrets").write_bytes(b"old")
    with being_read(path):
        files.replace(path, b"new")
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"new", ["secrets"])


def test_a_relay_starts_while_the_note_of_a_killed_one_is_being_read(tmp_path):
    (note := tmp_path / "relay.json").write_text("{}")
    with being_read(note), liveness.RelayLock(Home(tmp_path)):
        assert not note.exists()


def test_a_reader_finds_a_file_whole_however_often_it_is_replaced(tmp_path, monkeypatch):
    # A loaded machine may hold a reader up with the file open.
    monkeypatch.setattr(files, "_IN_USE_SECONDS", 60)
    (path := tmp_path / "secrets").write_bytes(b"0" * 100)
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(lambda: [files.replace(path, b"%d" % (n % 10) * 100) for n in range(30)])
        found = {files.read_bytes(path) for _ in range(300)}
        writing.result()
    assert found <= {b"%d" % digit * 100 for digit in range(10)}


@windows_only
def test_a_file_that_stays_open_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_IN_USE_SECONDS", 0.05)
    (path := tmp_path / "secrets").write_bytes(b"old")
    with path.open("rb"), pytest.raises(PermissionError):
        files.replace(path, b"new")
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["secrets"])


@pytest.mark.parametrize("name", ["plain", "a b#c%41é", pytest.param("two slashes", id="root")])
def test_sqlite_opens_the_very_file_that_a_path_names(tmp_path, name):
    # Windows' second way to write a path starts like a share's, and POSIX allows two slashes at the start.
    start = "" if name != "two slashes" else "\\\\?\\" if os.name == "nt" else "/"
    with contextlib.closing(sqlite3.connect(files.sqlite_uri(f"{start}{tmp_path / name}", "mode=rwc"), uri=True)) as db:
        db.execute("CREATE TABLE t (x)")
    assert os.listdir(tmp_path) == [name]


@windows_only
def test_a_home_works_and_is_backed_up_under_a_path_that_starts_like_a_shares(tmp_path):
    unc = f"\\\\?\\{tmp_path}"
    with Client("ana", f"{unc}\\home") as ana:
        ana.send("ana", "hello")
        assert [message.body for message in ana.poll()] == ["hello"]
    ran = cli("--home", f"{unc}\\home", "backup", f"{unc}\\saved.zip")
    assert (ran.code, (tmp_path / "saved.zip").exists()) == (0, True), ran.err
