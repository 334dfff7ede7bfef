"""The files of messages in a backup."""

import contextlib
import os
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from agent_comm.node.attachments import folders
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.backup import create, restore
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.mail import attachments, inbox, retention, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.settings import DAY, MIB
from support import refused

FROZEN = Path(__file__).parents[1] / "backups"

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs modes, links and FIFOs")


def attach(spool, *files):
    """Sends files to ana, and returns their paths in the home by name."""
    sent = send.send(spool, "ana", Draft("ana", "files", attachments=files))
    return {file.name: Path(file.path) for file in attachments.of_message(spool, sent.id)}


def restored(backup, clock):
    """The paths by name of the files that ana is given in a home restored from the backup."""
    restore.restore(home := Home(backup.with_name("restored")), backup, clock=clock)
    with contextlib.closing(open_spool(home, clock)) as spool:
        return {file.name: Path(file.path) for message in inbox.poll(spool, "ana") for file in message.attachments}


def contents(paths):
    return {name: path.read_bytes() for name, path in paths.items() if path.exists()}


@posix_only
@pytest.mark.platform
def test_files_come_back_under_any_allowed_name_read_only_and_with_their_executable_bit(spool, tmp_path, clock):
    names = ["run.sh", "empty", ".hidden.tmp", "a/b/Grüße.txt", "👩\u200d💻", "no\u00a0break", "\u0378", "x" * 255]
    for name in names:
        (path := tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(name.encode() * 100 * (name != "empty"))
    (tmp_path / "work/run.sh").chmod(0o755)
    sent = attach(spool, tmp_path / "work")
    done = create.save(spool.home, tmp_path / "file")
    assert (done["files"], done.get("warning")) == (len(names), None)
    found = restored(tmp_path / "file", clock)
    assert contents(found) == contents(sent) and set(found) == {f"work/{name}" for name in names}
    modes = {name: path.stat().st_mode & 0o777 for name, path in found.items()}
    assert modes == dict.fromkeys(found, 0o400) | {"work/run.sh": 0o500}


@pytest.mark.platform
def test_a_file_is_neither_compressed_nor_held_in_memory(spool, tmp_path, clock):
    attach(spool, Upload("zeros", bytes(24 * MIB)))
    tracemalloc.start()
    try:
        assert create.save(spool.home, tmp_path / "file")["bytes"] > 24 * MIB
        found = restored(tmp_path / "file", clock)
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()
    assert contents(found) == {"zeros": bytes(24 * MIB)}


@pytest.mark.long
def test_ten_thousand_files_come_back(spool, tmp_path, clock):
    files = {f"{number}.log": str(number).encode() for number in range(10_000)}
    attach(spool, *(Upload(*file) for file in files.items()))
    create.save(spool.home, tmp_path / "file")
    assert contents(restored(tmp_path / "file", clock)) == files


@pytest.mark.platform
def test_files_past_the_limit_of_a_plain_zip_come_back(spool, tmp_path, clock, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100_000)
    sent = attach(spool, *(Upload(name, os.urandom(200_000)) for name in "ab"))
    create.save(spool.home, tmp_path / "file")
    assert contents(restored(tmp_path / "file", clock)) == contents(sent)


@pytest.mark.platform
def test_the_files_are_those_of_the_snapshot_although_mail_is_cleaned_and_sent_meanwhile(spool, tmp_path, clock):
    began, later = clock.now, {}
    sent = attach(spool, Upload("cleaned", b"one"))

    def meanwhile(step, done, total):
        if not later:
            inbox.ack(spool, "ana", [message.id for message in inbox.poll(spool, "ana")])
            clock.advance(2 * DAY)
            assert retention.cleanup(spool) == 1
            later.update(attach(spool, Upload("later", b"two")))

    done = create.save(spool.home, tmp_path / "file", meanwhile)
    # Windows keeps no modes, and every backup there warns of that.
    assert (done["files"], "warning" in done) == (1, os.name == "nt") and "missing" not in done.get("warning", "")
    assert contents(restored(tmp_path / "file", lambda: began)) == {"cleaned": b"one"}
    assert contents(sent | later) == {"later": b"two"}
    assert list(folders.root(spool.home).iterdir()) == [later["later"].parent]


@pytest.mark.platform
def test_a_backup_that_was_killed_keeps_no_files_from_clean_up(spool, tmp_path, clock):
    sent = attach(spool, Upload("a", b"one"))
    with folders.pinned(spool.home):
        shutil.copytree(folders.root(spool.home), tmp_path / "as-killed")
    folders.remove(folders.root(spool.home))
    (tmp_path / "as-killed").rename(folders.root(spool.home))
    clock.advance(2 * DAY)
    retention.cleanup(spool)
    assert contents(sent) == {}


@posix_only
@pytest.mark.platform
def test_a_file_that_is_gone_or_damaged_is_named_and_the_rest_is_saved(spool, tmp_path, clock):
    sent = attach(spool, *(Upload(name, b"sent") for name in ("gone", "link", "fifo", "folder", "changed", "whole")))
    for name in sent.keys() - {"whole"}:
        sent[name].unlink()
    (tmp_path / "private").write_text("not mail")
    sent["link"].symlink_to(tmp_path / "private")
    os.mkfifo(sent["fifo"])
    sent["folder"].mkdir()
    sent["changed"].write_bytes(b"edited")
    missing, damaged = create.save(spool.home, tmp_path / "file")["warning"].split(". ")
    assert '"gone"' in missing and "3 more are missing" in missing
    assert '"changed"' in damaged and "is changed or damaged" in damaged
    assert contents(restored(tmp_path / "file", clock)) == {"changed": b"edited", "whole": b"sent"}


@pytest.mark.platform
def test_a_backup_with_a_flipped_bit_in_a_file_is_refused_and_leaves_nothing(spool, tmp_path):
    attach(spool, Upload("a", b"the file's own bytes"))
    create.save(spool.home, path := tmp_path / "file")
    path.write_bytes(path.read_bytes().replace(b"own bytes", b"own bytfs"))
    with refused("backup_damaged"):
        restore.restore(Home(tmp_path / "new"), path)
    assert not (tmp_path / "new").exists()


@pytest.mark.platform
def test_replacing_moves_files_and_transfers_aside_and_forgets_what_a_hub_held(node, tmp_path):
    before = attach(node.spool, Upload("before", b"one"))
    with node.spool.write() as tx:
        for destination in ("", "pi"):
            tx.execute("INSERT INTO incoming VALUES (NULL, 'desk', 'id', ?, 1, 1, NULL, 9e9, NULL)", destination)
    (node.home / "transfers").mkdir()
    (node.home / "transfers/part").write_text("sealed")
    node.json("backup", tmp_path / "file")
    after = attach(node.spool, Upload("after", b"two"))
    node.close()
    aside = Path(node.json("restore", tmp_path / "file", "--replace")["replaced"])
    assert contents(before | after) == {"before": b"one"} and not (node.home / "transfers").exists()
    assert {path.name for path in (*aside.glob("files/*/*"), *aside.glob("transfers/*"))} == {"before", "after", "part"}
    with node.spool.read() as db:
        assert [tuple(row) for row in db.rows("SELECT destination FROM incoming")] == [("",)]


@pytest.mark.parametrize("folder", ["files", "transfers"])
@pytest.mark.platform
def test_a_backup_is_not_written_where_clean_up_would_remove_it(spool, folder):
    (spool.home.path / folder).mkdir()
    with refused("backup_unwritable", "belongs to the home"):
        create.save(spool.home, spool.home.path / folder / "1")


@pytest.mark.platform
def test_the_frozen_backup_of_format_2_restores(tmp_path, clock):
    """A throw-away node. The file is never made anew: every release must read these very bytes."""
    found = restored(Path(shutil.copy(FROZEN / "format-2.backup", tmp_path)), clock)
    assert contents(found) == {"job/run.sh": b"#!/bin/sh\n", "job/logs/Grüße.txt": "🌊".encode()}
    assert os.access(found["job/run.sh"], os.X_OK)
