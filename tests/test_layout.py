"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = [path for folder in ("app", "relay", "transports", "node", "crypto") for path in (ROOT / folder).rglob("*.py")]
SQL = re.compile(r"\b(SELECT .*\bFROM|INSERT .*INTO|UPDATE \w+ SET|DELETE FROM|WHERE \w.*[=<>])", re.DOTALL)
STARTS_A_PROGRAM = re.compile(r"subprocess\.(run|Popen|call|check_\w+)|asyncio\.create_subprocess_\w+")
# Beside each package's store.py and node/spool/: the stores that are kept apart, and readers of other databases
OTHER_STORES = {
    *("node/mail/queries.py", "node/mail/outbox.py", "node/mail/search_index.py"),
    *("node/wake/precheck.py", "node/agentspool/source.py"),
}


def texts(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def test_sql_stands_only_in_the_store_modules_of_node():
    with_sql = {path.relative_to(ROOT).as_posix() for path in SOURCE if any(map(SQL.search, texts(path)))}
    assert {name for name in with_sql if not re.fullmatch(r"node/(\w+/store|spool/.*)\.py", name)} == OTHER_STORES


def test_every_source_file_that_the_docs_or_comments_name_exists():
    files = {path.relative_to(ROOT).as_posix() for path in SOURCE}
    files |= {
        path.relative_to(ROOT).as_posix()
        for folder in ("tests", "bench", "examples")
        for path in (ROOT / folder).rglob("*.py")
    }
    missing = [
        (path.name, name)
        for path in (*SOURCE, ROOT / "README.md", *(ROOT / "docs").rglob("*.md"))
        for name in re.findall(r"(?<![\w*/.])[a-z_][\w/]*\.py\b", path.read_text(encoding="utf-8"))
        if not any(f"/{file}".endswith(f"/{name}") for file in files)
    ]
    # These are examples of a user's own files.
    assert {name for _, name in missing} - {"bot.py", "json.py", "export.py", "test_export.py"} == set()


def test_no_program_is_started_in_a_way_that_opens_a_window_on_windows():
    """The demo always has a console, and a restart shares its predecessor's."""
    starts = [
        (path.relative_to(ROOT).as_posix(), {keyword.arg for keyword in node.keywords})
        for path in SOURCE
        if "subprocess" in (text := path.read_text(encoding="utf-8")) and path.parent.name != "demo"
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and STARTS_A_PROGRAM.fullmatch(ast.unparse(node.func))
    ]
    assert starts and [name for name, options in starts if "creationflags" not in options] == [
        "app/upgrade/restarting.py"
    ]
