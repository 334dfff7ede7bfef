"""Files that an owner shares by name, and a pulse of any shape, on one node."""

import json
import os
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_comm.crypto.encoding import dumps, levels
from agent_comm.node.agent_state import access, folder, logs, readers, share_admin, values
from agent_comm.node.agent_state.queries import PULSE, TICKS, Query
from agent_comm.node.agents.directory import LOCAL, AgentRef
from support import refused
from support.forge import FILES, SAMPLES, Forge, log, tick


@pytest.fixture
def forge(tmp_path):
    return Forge(tmp_path / "forge")


def share(spool, forge, *files):
    return share_admin.share(spool, "forge", str(forge.path), files=files)


def ask(spool, name=None, n=None):
    with spool.read() as db:
        shared = access.folder_of(db, "forge", AgentRef(LOCAL, ""))
    return readers.read(spool, shared, Query.of_file(name, n))


@pytest.fixture
def read(spool, forge):
    def read(path, content, n=None):
        forge.write(path, content)
        share(spool, forge, f"it={path}")
        return ask(spool, "it", n)

    return read


def test_the_owner_names_files_and_a_reader_lists_them(spool, forge):
    forge.write("logs/Run Log.NDJSON", "1\n"), forge.write("day=3/plan.md", "Go\n")
    done = share(
        spool, forge, "Goals=goals.json", "logs/Run Log.NDJSON", str(forge.path / "pulse.json"), "day=3/plan.md"
    )
    assert [file["path"] for file in done["files"]] == [
        "goals.json",
        "logs/Run Log.NDJSON",
        "pulse.json",
        "day=3/plan.md",
    ]
    assert '"goals.json" is not in the folder yet' in done["warning"]
    listed = [(file["name"], file["format"], file["size"]) for file in ask(spool)["files"]]
    pulse = ("pulse", "json", len(SAMPLES[PULSE]))
    assert listed == [("goals", "json", None), ("run-log", "jsonl", 2), pulse, ("plan", "text", 3)]
    assert (ask(spool, " GOALS ")["cause"], ask(spool, "plan")["lines"]) == ("missing", ["Go"])
    assert share(spool, forge, "pulse.json")["warning"] == "No longer shared: goals, run-log, plan."


def test_a_reader_gives_a_name_and_never_a_path(spool, forge):
    share(spool, forge, "state=forge-state.json")
    for name in ("forge-state.json", "activity.json", "activity"):
        with refused("unknown_file", "These are shared: state."):
            ask(spool, name)
    for path in ("../state", "./state", "data/tick-log.jsonl", "data\\tick-log.jsonl", str(forge.path / "pulse.json")):
        with refused("invalid_name", "is a path"):
            ask(spool, path)


def test_a_bad_choice_of_files_leaves_the_share_as_it_was(spool, forge, tmp_path):
    (forge.path / "out.txt").symlink_to(tmp_path / "elsewhere.txt")
    share(spool, forge, "pulse.json")
    before = share_admin.listing(spool)
    for files, code in (
        *((["../x.json"], "outside_folder"), (["out.txt"], "outside_folder"), (["data"], "invalid_input")),
        *((["a.json", "b/a.txt"], "invalid_input"), (["a b=x"], "invalid_name"), (["a="], "invalid_input")),
        ([f"{number}.txt" for number in range(101)], "limit_exceeded"),
    ):
        with refused(code):
            share(spool, forge, *files)
    assert share_admin.listing(spool) == before


def test_a_link_is_followed_at_each_read_and_never_out_of_the_folder(spool, forge, tmp_path):
    (latest := forge.path / "latest.log").symlink_to(forge.write("1.log", "one"))
    share(spool, forge, "latest.log")
    latest.unlink(), latest.symlink_to(forge.write("2.log", "two"))
    assert ask(spool, "latest")["lines"] == ["two"]
    latest.unlink(), latest.symlink_to(Forge(tmp_path / "private").path / "pulse.json")
    with refused("outside_folder"):
        ask(spool, "latest")
    assert ask(spool)["files"][0]["size"] is None


def test_json_comes_as_it_is_but_for_what_json_cannot_carry(read):
    found = read("a.json", '{"a": [1.5, null, "", {"b": false}], "id": 12345678901234567890, "x": NaN, "\\ud83d": 0}')
    assert found["value"] == {"a": [1.5, None, "", {"b": False}], "id": "12345678901234567890", "x": None, "\ufffd": 0}
    assert (found["format"], found["source"], "truncated" in found) == ("json", "it", False)
    assert read("a.json", '{"a": ')["cause"] == "damaged"


def test_large_json_loses_the_ends_of_its_lists_and_keeps_its_other_keys(read):
    found = read("a.json", json.dumps({"seen": list(range(100_000)), "mode": "run"}))
    assert (found["value"], found["truncated"]) == ({"seen": list(range(1000)), "mode": "run"}, True)
    smaller = Query.of_file("it").fit(found, 1000)
    assert smaller["value"] == {"seen": list(range(100)), "mode": "run"} and len(dumps(smaller)) <= 1000


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=200),
    lambda inner: st.lists(inner, max_size=12) | st.dictionaries(st.text(max_size=4), inner, max_size=5),
    max_leaves=30,
)


@settings(max_examples=50)
@given(_JSON, st.integers(10, 600), st.integers(0, 4))
def test_any_value_fits_its_room_and_its_depth(value, room, depth):
    fitted = values.fitted(value, room, depth).value
    assert len(dumps(fitted).encode().decode()) <= room and len(list(levels(fitted))) <= depth


def test_json_lines_may_be_any_values_and_a_half_written_one_is_left_out(read):
    found = read("a.jsonl", '{"a": 1}\n[2]\nbroken\n\n"three"\nnull\n{"b": ', n=3)
    assert (found["lines"], found["total_in_log"], found["skipped"]) == ([[2], "three", None], 4, 1)


@pytest.mark.parametrize(
    ("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "cp1252"), ("\r\n", "utf-16")]
)
def test_text_gives_its_last_lines_however_it_was_saved(read, monkeypatch, ending, encoding):
    # Small blocks, so that some end between a CR and its LF
    monkeypatch.setattr(logs, "_BLOCK_BYTES", 12)
    lines = [f"  café {'x' * (number % 7)}" * (number % 5 > 0) for number in range(1, 100)]
    found = read("a.log", ending.join(lines).encode(encoding))
    assert (found["lines"], found["total_in_log"], found["requested"]) == (lines[-50:], 99, 50)


@pytest.mark.long
def test_a_long_log_is_counted_once_in_each_format_that_it_is_read_in(spool, forge, read):
    content = log(*map(tick, range(1500)), 7)
    assert read(FILES[TICKS], content, n=5000)["count"] == 1000
    with spool.write() as tx:
        tx.execute("UPDATE state_tallies SET ticks = ticks + 1000000")
    assert (ask(spool, "it")["total_in_log"], forge.read(spool, TICKS)["total_in_log"]) == (1_001_501, 1500)


def test_a_binary_file_is_damaged_and_a_long_line_is_cut(read):
    assert read("a.db", b"SQLite format 3\0\x10\0\x01\x01\0@")["cause"] == "damaged"
    found = read("a.txt", "x" * 20_000 + "\nend\n")
    assert (found["lines"], found["truncated"]) == (["x" * 9999 + "…", "end"], True)


def test_text_that_is_being_written_gives_whole_lines_or_says_so(spool, forge, read, monkeypatch):
    assert read("a.txt", "")["lines"] == []
    os.utime(forge.path / "a.txt", (time.time() - 1,) * 2)
    assert ask(spool, "it")["cause"] == "changing"
    # A writer that never pauses for long enough
    monkeypatch.setattr(folder, "TIMEOUT_SECONDS", 0)
    for module in (folder, logs):
        monkeypatch.setattr(module, "QUIET_SECONDS", 600)
    assert read("a.txt", "one\ntw")["lines"] == ["one"]


@pytest.mark.parametrize("pulse", [{"queue": 3, "gpu": {"busy": True}}, [1, 2], "ok", 0, {"tip": "be kind"}])
def test_a_pulse_may_have_any_shape(spool, forge, pulse):
    found = forge.read(spool, PULSE, json.dumps(pulse))
    assert (found["pulse"], set(found)) == (pulse, {"pulse", "written_at", "observed_at", "source"})


def test_a_share_from_an_earlier_release_gives_no_more_of_the_pulse_until_it_is_made_again(spool, forge):
    def pulse(content):
        forge.write(FILES[PULSE], json.dumps(content))
        with spool.read() as db:
            shared = access.folder_of(db, "forge", AgentRef(LOCAL, ""))
        return readers.read(spool, shared, Query.of(PULSE))

    with spool.write() as tx:
        tx.execute("INSERT INTO state_shares (agent, folder, readers) VALUES ('forge', ?, '[]')", str(forge.path))
    bitcoin, other = pulse(json.loads(SAMPLES[PULSE]) | {"wallet": "secret"}), pulse({"wallet": "secret"})
    assert "secret" not in dumps([bitcoin, other])
    assert bitcoin["tip"] and "state share" in other["message"]
    share(spool, forge)
    assert pulse({"wallet": "secret"})["pulse"] == {"wallet": "secret"}


def test_bitcoins_pulse_keeps_its_keys_and_whatever_else_its_file_holds(spool, forge):
    usual, more = forge.read(spool, PULSE), json.loads(SAMPLES[PULSE]) | {"price": 5}
    assert "pulse" not in usual
    found = forge.read(spool, PULSE, json.dumps(more))
    assert (found["tip"], found["pulse"]) == (usual["tip"], more)
    assert forge.read(spool, PULSE, json.dumps(more | {"tip": {}}))["cause"] == "damaged"
