"""What the fault run checks beside its workloads."""

import contextlib
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import faults
from faults.verdict import crashes, damage


def test_a_damaged_or_missing_spool_is_found(tmp_path):
    path = tmp_path / "coordination.db"
    assert damage(path)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE t (a); CREATE INDEX i ON t (a); INSERT INTO t VALUES ('mail');")
    assert damage(path) == []
    path.write_bytes(path.read_bytes().replace(b"mail", b"nail", 1))
    assert "missing from index" in damage(path)[0]


def test_a_process_that_ends_by_itself_or_logs_a_traceback_is_found(tmp_path):
    (tmp_path / "run.log").write_text(json.dumps({"event": "crashed", "name": "hub-relay", "code": 1}) + "\n")
    (tmp_path / "desk-relay.err").write_text("INFO hub is online.\nTraceback (most recent call last)")
    (tmp_path / "laptop-relay.err").write_text("INFO hub is online.\n")
    assert [found.split()[0] for found in crashes(tmp_path)] == ["hub-relay", "desk-relay.err:"]


def test_the_checkers_import_nothing_of_the_product():
    code = "import sys, faults.verdict; sys.exit(any(name.startswith('agent_comm') for name in sys.modules))"
    subprocess.run([sys.executable, "-c", code], cwd=Path(faults.__file__).parent.parent, check=True)
