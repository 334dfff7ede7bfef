"""The file itself: its format, its lock, and what it survives."""

import contextlib
import importlib
import os
import pkgutil
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import create_engine
from sqlmodel import SQLModel

from agent_comm import AgentCommError, Client
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.locks import FileLock
from agent_comm.node.settings import Settings
from agent_comm.node.spool import doorbell, migrations, models
from agent_comm.node.spool.database import Spool
from support import refused, wait_until
from support.homes import empty_spool


def sql(path, *statements):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return [connection.execute(statement).fetchall() for statement in statements][-1]


def shape(path):
    return {
        table: (
            {(name, kind.replace("VARCHAR", "TEXT").replace("FLOAT", "REAL"), required, bool(key))
             for _, name, kind, required, _, key in sql(path, f"PRAGMA table_info({table})")},
            {row[2:5] for row in sql(path, f"PRAGMA foreign_key_list({table})")},
        )
        for (table,) in sql(path, "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    }  # fmt: skip


def test_the_migrations_give_the_declared_tables(tmp_path):
    for module in pkgutil.iter_modules(models.__path__):
        importlib.import_module(f"{models.__name__}.{module.name}")
    engine = create_engine(f"sqlite:///{tmp_path}/declared.db")
    SQLModel.metadata.create_all(engine)
    engine.dispose()
    open_spool(Home(tmp_path / "home")).close()
    assert shape(tmp_path / "home/coordination.db") == shape(tmp_path / "declared.db")


def test_the_spool_that_tests_copy_differs_from_a_new_one_only_in_its_stamp(tmp_path):
    """Anything else that a migration draws at random would be shared by all the nodes of a test."""

    def dump(path):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            return [line for line in connection.iterdump() if "VALUES('stamp'," not in line]

    (home := Home(tmp_path)).create()
    Spool(home, Settings()).close()
    assert dump(home.spool) == dump(shutil.copy(empty_spool(), tmp_path / "copy.db"))


@pytest.mark.platform
def test_the_spool_is_marked_synced_and_private(spool):
    with spool.write() as tx:
        pragmas = [
            tx.value(f"PRAGMA {name}") for name in ("application_id", "user_version", "journal_mode", "synchronous")
        ]
    assert pragmas == [0x41434F4D, migrations.VERSION, "wal", 2]
    if os.name == "posix":
        paths = [spool.home.path, spool.home.keys, spool.home.spool, *spool.home.keys.iterdir()]
        assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600, 0o600, 0o600, 0o600]


def test_a_later_migration_keeps_the_mail_and_stops_a_process_that_is_still_running(tmp_path, monkeypatch):
    with Client("ana", tmp_path / "home") as old:
        id = old.send("ana", "kept")
        later = migrations.VERSION + 1
        (tmp_path / f"{later:04}_more.sql").write_text(
            "CREATE TABLE more (\n  x TEXT -- a; comment\n);\nINSERT INTO more VALUES (';');\n"
        )
        with monkeypatch.context() as upgraded:
            upgraded.setattr(migrations, "_FOLDER", str(tmp_path))
            upgraded.setattr(migrations, "_FILES", [(later, f"{later:04}_more.sql")])
            upgraded.setattr(migrations, "VERSION", later)
            with Client("ana", tmp_path / "home") as new:
                assert [m.id for m in new.poll()] == [id]
        with refused("spool_newer", "Upgrade"):
            old.send("ana", "too late")
    assert sql(tmp_path / "home/coordination.db", "SELECT x, (SELECT count(*) FROM messages) FROM more") == [(";", 1)]


@pytest.mark.parametrize(
    "code", ["spool_newer", "spool_foreign", "agentspool_database", "spool_damaged", "cut", "garbled"]
)
def test_a_file_that_is_not_ours_to_change_is_refused_by_name_and_left_untouched(tmp_path, code):
    path = tmp_path / "coordination.db"
    if code in ("spool_newer", "cut", "garbled"):
        Client("ana", tmp_path).close()
    if code == "spool_newer":
        sql(path, "PRAGMA user_version = 9999")
    elif code == "cut":
        code = "spool_damaged"
        os.truncate(path, 6000)
    elif code == "garbled":
        code = "spool_damaged"
        path.write_bytes(path.read_bytes().replace(b"CREATE TABLE meta", b"CREATE \xffABLE meta"))
    elif code == "spool_damaged":
        path.write_text("shopping list\n" * 100)
    else:
        sql(path, "CREATE TABLE messages (x)", f"CREATE TABLE {'deliveries' if 'agentspool' in code else 'other'} (x)")
    before = path.read_bytes()
    with refused(code, str(path)):
        Client("ana", tmp_path)
    assert path.read_bytes() == before


WRITER = """
import itertools, sys
from agent_comm import Client
sys.stdin.readline()
with Client("sink", sys.argv[1]) as client:
    for number in itertools.count() if sys.argv[2] == "0" else range(15):
        print(client.send("sink", f"{sys.argv[2]} {number}"), flush=True)
"""


def test_twenty_writers_share_a_new_home_and_one_is_killed(tmp_path):
    home = tmp_path / "not" / "yet"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, home, str(n)], **pipes) for n in range(20)]
    for writer in writers:
        writer.stdin.write("go\n")
        writer.stdin.flush()
    accepted = [writers[0].stdout.readline().strip() for _ in range(10)]
    writers[0].kill()
    accepted += writers[0].stdout.read().split()
    results = [writer.communicate() for writer in writers]
    assert [(writer.returncode, err) for writer, (_, err) in zip(writers[1:], results[1:], strict=True)] == [
        (0, "")
    ] * 19
    accepted += [id for out, _ in results[1:] for id in out.split()]
    with Client("sink", home) as sink:
        got = [message.id for message in sink.poll(limit=10**6)]
    # The killed writer may have committed one message that it never reported.
    assert set(accepted) <= set(got)
    assert len(got) == len(set(got)) <= len(accepted) + 1
    assert sql(home / "coordination.db", "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.platform
def test_a_reader_that_is_killed_loses_nothing(tmp_path):
    code = "import sys, agent_comm; print(agent_comm.Client('bob', sys.argv[1]).poll(lease_seconds=0.5)[0].id); input()"
    with Client("bob", tmp_path) as bob:
        id = bob.send("bob", "work")
        with subprocess.Popen(
            [sys.executable, "-uc", code, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as reader:
            assert reader.stdout.readline().decode().strip() == id
            reader.kill()
        assert [(m.id, m.attempt) for m in bob.poll(wait=30)] == [(id, 2)]


@pytest.mark.platform
def test_a_send_that_times_out_on_the_lock_stored_nothing_and_its_retries_store_one(tmp_path):
    (tmp_path / "config.toml").write_text("lock_seconds = 0.05")
    with Client("bob", tmp_path) as bob, contextlib.closing(FileLock(tmp_path / "coordination.db-lock")) as lock:
        assert lock.acquire()
        with refused("spool_busy", "nothing was stored"):
            bob.send("bob", "once", idempotency_key="k")
        assert bob.poll() == []
        ids = []

        def insist():
            for _ in range(600):
                with contextlib.suppress(AgentCommError):
                    return ids.append(bob.send("bob", "once", idempotency_key="k"))
            return None

        threads = [threading.Thread(target=insist) for _ in range(6)]
        for thread in threads:
            thread.start()
        lock.release()
        for thread in threads:
            thread.join()
        assert ids == [message.id for message in bob.poll()] * 6


FILLER = """
import os, resource, signal, sys
from agent_comm import AgentCommError, Client
home, ballast = sys.argv[1], sys.argv[1] + "/ballast"
with Client("bob", home) as bob:
    if sys.argv[2] == "disk":
        open(ballast, "wb").write(bytes(1500000))
    else:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500000, -1))
    sent = []
    try:
        for number in range(100):
            sent.append(bob.send("bob", "x" * 100000))
    except AgentCommError as error:
        print(error.code, error)
    assert sent and all(bob.status(id)["status"] == "queued" for id in sent)
    os.remove(ballast) if sys.argv[2] == "disk" else resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    sent.append(bob.send("bob", "x" * 100000))
    assert [(m.id, len(m.body)) for m in bob.poll(100)] == [(id, 100000) for id in sent]
"""


def test_a_full_disk_gives_a_clear_error_and_mail_works_again_once_there_is_room(tmp_path):
    mount = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=3m tmpfs "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    done = subprocess.run([*mount, sys.executable, "-c", FILLER, tmp_path, "disk"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("disk_full")
    assert "Free some space" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="it needs RLIMIT_FSIZE")
def test_a_write_that_the_system_refuses_gives_a_clear_error_and_loses_nothing(tmp_path):
    done = subprocess.run([sys.executable, "-c", FILLER, tmp_path, "limit"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "nothing was stored" in done.stdout


@pytest.mark.platform
def test_a_home_may_have_any_letters_in_its_path(tmp_path):
    name = "Mes données #1 %20 潮" + "?" * (os.name != "nt")
    with Client("ana", tmp_path / name) as ana:
        assert [ana.send("ana", "hi")] == [m.id for m in ana.poll()]
    assert os.listdir(tmp_path) == [name]


@pytest.mark.skipif(os.name != "posix", reason="it needs the password database")
def test_without_HOME_the_account_says_where_home_is_or_the_error_names_the_cause(monkeypatch):
    import pwd

    monkeypatch.delenv("HOME")
    assert Home.locate().path == Path(pwd.getpwuid(os.getuid()).pw_dir, ".agent-comm")
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: {}[uid])
    with refused("home_unusable", "HOME is not set", "--home"):
        Home.locate()


def test_a_file_in_the_place_of_the_home_is_named(tmp_path):
    (tmp_path / "file").touch()
    for home in (tmp_path / "file", tmp_path / "file" / "below"):
        with refused("home_unusable", str(tmp_path / "file")):
            Client("ana", home)


def test_a_flag_beats_a_variable_and_a_home_beats_a_project_root(monkeypatch, tmp_path):
    monkeypatch.setenv("AGENT_COMM_PROJECT_ROOT", str(tmp_path / "root"))
    assert Home.locate().path == tmp_path / "root/data"
    monkeypatch.setenv("AGENT_COMM_HOME", f'"{tmp_path}/home" ')
    monkeypatch.setenv("AGENT_COMM_DB_PATH", str(tmp_path / "other.db"))
    assert (Home.locate().path, Home.locate().spool) == (tmp_path / "home", tmp_path / "other.db")
    assert Home.locate(None, tmp_path / "flag").spool == tmp_path / "flag/data/coordination.db"
    assert Home.locate(tmp_path / "a", tmp_path / "b").path == tmp_path / "a"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_the_config_reads_the_same_however_it_was_saved(tmp_path, monkeypatch, encoding):
    (tmp_path / "config.toml").write_bytes(
        'ttl_hours = "0.5"\r\nlease_seconds =\xa09\r\n[limits]\r\nreply-depth = 7\r\n'.encode(encoding)
    )
    monkeypatch.setenv("AGENT_COMM_LEASE_SECONDS", " 12 ")
    with contextlib.closing(open_spool(Home(tmp_path))) as spool:
        assert (spool.settings.ttl_hours, spool.settings.lease_seconds, spool.settings.limits.reply_depth) == (
            0.5,
            12,
            7,
        )


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("ttl_hour = 1", "ttl_hours"),
        ("ttl_hours = -1", "above 0"),
        ("[limits]\nmessage_bytes = '1 MB'", "message_bytes"),
        ("=", "line 1"),
    ],
)
def test_a_bad_config_is_named(tmp_path, text, word):
    (tmp_path / "config.toml").write_text(text)
    with refused("bad_config", "config.toml", word):
        Client("ana", tmp_path)


@pytest.mark.platform
def test_a_waiting_poll_is_woken_by_the_doorbell_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(doorbell, "LOOK_SECONDS", 3600)
    with Client("bob", tmp_path) as bob:
        got = []
        waiter = threading.Thread(target=lambda: got.extend(bob.poll(wait=3600)), daemon=True)
        waiter.start()
        wait_until(lambda: list(tmp_path.glob("*-bells/*")))
        id = bob.send("bob", "ring")
        waiter.join(30)
        assert [m.id for m in got] == [id]


@pytest.mark.platform
def test_a_lost_ring_only_delays(tmp_path):
    (tmp_path / "coordination.db-bells").touch()
    with Client("bob", tmp_path) as bob:
        threading.Timer(0.1, bob.send, ["bob", "unrung"]).start()
        assert [m.body for m in bob.poll(wait=30)] == ["unrung"]


def test_sending_and_reading_load_no_orm_cryptography_or_http(tmp_path):
    Client("ana", tmp_path).close()
    code = """import sys, agent_comm
with agent_comm.Client("ana", sys.argv[1]) as ana:
    ana.send("ana", "hi"); ana.ack(ana.poll()[0].id)
print(*sorted({"sqlmodel", "nacl", "cryptography", "httpx", "asyncio"} & sys.modules.keys()))"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, check=True).stdout.strip() == b""


def test_a_read_waits_for_no_other_threads_read_and_a_nested_one_shares_its_snapshot(spool):
    def rename_and_read():
        with spool.write() as tx:
            tx.set_meta("mood", "new")
        with spool.read() as db:
            return db.meta("mood")

    with ThreadPoolExecutor(1) as other, spool.read() as outer:
        assert other.submit(rename_and_read).result(30) == "new"
        with spool.read() as inner:
            assert outer.meta("mood") == inner.meta("mood") == ""


def test_a_burst_of_reads_leaves_few_connections_open(spool):
    together = threading.Barrier(8)

    def read(_):
        with spool.read():
            together.wait(30)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(read, range(8)))
    assert len(spool._idle) == 2
