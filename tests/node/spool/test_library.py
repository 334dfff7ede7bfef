"""The oldest SQLite that agent-comm runs on, and the refusal of an older one."""

import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from agent_comm.node.spool import library
from support.nodes import cli, process

ROOT = Path(__file__).parents[3]
TOO_NEW = re.compile(
    r"\bRETURNING\b|ON CONFLICT DO|DROP COLUMN|\bMATERIALIZED\b|\) STRICT|, STRICT\b|->>|DISTINCT FROM"
    r"|(RIGHT|FULL|FULL OUTER) JOIN|pragma_table_list|\.(de)?serialize\("
    r"|\b(unixepoch|octet_length|unhex|timediff|string_agg|concat|concat_ws|jsonb\w*)\("
)
# A Python that was built against a newer SQLite does not load without these. One built against 3.34 never calls them.
ABSENT = "#include <stdlib.h>\nvoid sqlite3_serialize(void) { abort(); }\nvoid sqlite3_deserialize(void) { abort(); }\n"


def test_no_statement_or_migration_uses_what_the_oldest_sqlite_lacks():
    paths = [path for kind in ("py", "sql") for path in (ROOT / "node").rglob(f"*.{kind}") if path.name != "library.py"]
    assert [(path.name, found[0]) for path in paths for found in TOO_NEW.finditer(path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    "command", [("send", "ana", "bob", "hello"), ("token", "create", "bob"), ("restore", "any"), ("doctor",)]
)
def test_an_older_sqlite_is_refused_with_the_remedy_before_anything_is_written(monkeypatch, command):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    ran = cli(*command, "--json")
    assert (ran.code, list(Path.home().iterdir())) == (1, [])
    for words in ("sqlite_too_old", "has SQLite 3.31.1", "3.34 or later", "uv tool install --managed-python"):
        assert words in ran.out


@pytest.mark.long
def test_the_demo_and_the_search_index_work_on_the_oldest_sqlite(tmp_path):
    folder = Path(os.environ.get("OLD_SQLITE_DIR") or ROOT / "build" / "old-sqlite" / "lib")
    if not (folder / "libsqlite3.so.0").exists():
        pytest.skip("SQLite 3.34 is not installed: run `make old-sqlite`")
    subprocess.run(["cc", "-shared", "-o", tmp_path / "absent.so", "-xc", "-"], input=ABSENT.encode(), check=True)
    old = os.environ | {"LD_PRELOAD": f"{tmp_path / 'absent.so'} {folder / 'libsqlite3.so.0'}"}
    script = "import sqlite3; print(sqlite3.sqlite_version_info[:2])"
    assert subprocess.check_output([sys.executable, "-c", script], env=old, text=True) == f"{library.OLDEST[:2]}\n"
    for command in (("demo",), ("register", "bob"), ("token", "create", "bob")):
        ran = process(*command, env=old)
        assert ran.code == 0, ran.err
    script = "from agent_comm.node.mail.search_index import _built, Path; print(_built({1: 'text'}, Path())[:6])"
    assert subprocess.check_output([sys.executable, "-c", script], env=old, cwd=tmp_path, text=True) == "b'SQLite'\n"
