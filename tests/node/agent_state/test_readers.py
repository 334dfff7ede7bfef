"""What each reader makes of files as they are really written."""

import codecs
import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_comm.crypto.encoding import dumps
from agent_comm.node.agent_state.queries import FORGE, HYPOTHESES, LEARNINGS, PULSE, SOURCES, TICKS, Query
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from support import Clock
from support.forge import FILES, HASH, SAMPLES, Forge, log, tick


@pytest.fixture(scope="module")
def shared_spool(tmp_path_factory):
    with contextlib.closing(open_spool(Home(tmp_path_factory.mktemp("home")), Clock())) as opened:
        yield opened


@pytest.fixture
def spool(shared_spool):
    """Readers write only their tick counts, so clearing those is as good as a new spool, and much quicker."""
    with shared_spool.write() as tx:
        tx.execute("DELETE FROM state_tallies")
    return shared_spool


@pytest.fixture
def forge(tmp_path):
    return Forge(tmp_path / "forge")


def test_the_forge_state_has_its_figures_and_the_goal_from_the_newest_balance(spool, forge):
    assert forge.read(spool, FORGE) == {
        "tick_count": 412,
        "last_action": "ship",
        "last_score": 0.8,
        "streak": {"type": "ship", "count": 3},
        "micro_goal": {"target": 21000, "current": 20489, "pct": 98},
        "action_score_summary": {
            "ship": {"avg_score": 0.712, "count": 40, "adjustment": -0.05},
            "résumé": {"avg_score": None, "count": 0, "adjustment": 0},
        },
        "observed_at": "2027-01-15T08:00:00Z",
        "source": "forge-state.json",
    }


def test_a_damaged_activity_log_is_a_warning_in_the_forge_state_and_a_missing_one_is_none(spool, forge):
    file = forge.write("activity.json", "[{")
    found = forge.read(spool, FORGE)
    assert (found["tick_count"], found["micro_goal"]) == (412, None)
    assert "activity.json is damaged" in found["warning"]
    file.unlink()
    assert "warning" not in forge.read(spool, FORGE)


@pytest.mark.parametrize(
    ("written", "meant"),
    [('"1,412"', 1412), ('" 412 "', 412), ("412.0", 412), ('"0,75"', 0.75), ('"0,750"', 0.75), ("4.12e2", 412)]
    + [(junk, None) for junk in ("NaN", "-Infinity", "1e999", "true", '"many"', "[]", "9" * 400)],
)
def test_a_number_is_read_in_any_spelling_or_is_null(spool, forge, written, meant):
    assert forge.read(spool, FORGE, f'{{"tick_count": {written}}}')["tick_count"] == meant


def test_learnings_are_the_newest_and_what_is_no_entry_is_skipped(spool, forge):
    found = forge.read(spool, LEARNINGS, '[null, {"description": "cut \\ud83d"}, 7, {}, {"emoji": "x"}]', n=2)
    assert found["learnings"] == [
        {"time": None, "emoji": "", "description": "cut \ufffd"},
        {"time": None, "emoji": "", "description": ""},
    ]
    assert (found["count"], found["requested"], found["skipped"]) == (2, 2, 2)


def test_n_has_a_default_and_a_cap(spool, forge):
    forge.write(FILES[LEARNINGS], json.dumps([{}] * 150))
    forge.write(FILES[TICKS], log(*map(tick, range(250))))
    counts = [forge.read(spool, tool, n=n)["count"] for tool in (LEARNINGS, TICKS) for n in (None, 0, 3, 10**30)]
    assert counts == [10, 10, 3, 100, 20, 20, 3, 200]


def test_ticks_are_the_last_ones_oldest_first(spool, forge):
    found = forge.read(spool, TICKS, n=2)
    assert (found["ticks"], found["total_in_log"], found["skipped"]) == ([tick(29), tick(30)], 30, 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_last_line_cut_at_any_byte_is_not_counted(spool, forge, encoding):
    whole, start = log(tick(1), tick(2)).rstrip().encode(encoding), len(log(tick(1)).encode(encoding))
    for end in range(start, len(whole) - 1):
        found = forge.read(spool, TICKS, whole[:end], n=1)
        assert (found["ticks"], found["total_in_log"], found["skipped"]) == ([tick(1)], 1, 0)
    assert forge.read(spool, TICKS, whole, n=1)["ticks"] == [tick(2)]


@pytest.mark.parametrize(
    "junk",
    ["null", "7", "[{}]", '{"tick": 5', '{"tick": {"tick": 6}', "{},{}", "x" * 2**21],
    ids=lambda junk: junk[:20],
)
def test_a_line_that_is_no_tick_is_skipped_and_takes_no_place(spool, forge, junk):
    found = forge.read(spool, TICKS, f"{log(tick(1))}{junk}\n{log(tick(2))}{junk}\n", n=2)
    assert (found["ticks"], found["total_in_log"], found["skipped"]) == ([tick(1), tick(2)], 2, 2)


@pytest.mark.parametrize(
    ("ts", "hour"),
    [
        *(("2026-03-01T14:15:00Z", 14), ("2026-03-01T01:15:00+02:00", 23), ("2026-03-01 14:15:00 UTC", 14)),
        *(("2026-03-01T14:15:00.1234567", 14), (1772374500, 14), (1772374500000, 14)),
        *(("2026-03-01", None), ("soon", None), (None, None)),
    ],
)
def test_the_hour_comes_from_the_time_when_the_line_lacks_it(spool, forge, ts, hour):
    assert forge.read(spool, TICKS, log({"ts": ts}))["ticks"][0]["hour_utc"] == hour


def test_a_tick_with_nothing_has_the_defaults_and_false_as_text_is_false(spool, forge):
    empty = dict.fromkeys(tick(1)) | {"held": False, "learning": ""}
    found = forge.read(spool, TICKS, log({}, {"held": "False"}, {"held": 1}))
    assert found["ticks"] == [empty, empty, empty | {"held": True}]


def test_the_count_of_a_long_log_follows_appends_edits_and_rotation(spool, forge):
    def count():
        found = forge.read(spool, TICKS, n=1)
        return found["total_in_log"], found["skipped"], found["ticks"][0]["tick"]

    long = log(*map(tick, range(3000)))
    forge.write(FILES[TICKS], long)
    assert count() == count() == (3000, 0, 2999)
    forge.write(FILES[TICKS], log(None, tick(3000))[:-9], "ab")
    assert count() == (3000, 1, 2999)
    forge.write(FILES[TICKS], log(tick(3000))[-9:], "ab")
    assert count() == (3001, 1, 3000)
    forge.write(FILES[TICKS], long.replace(log(tick(1500)), "?" + log(tick(1500))[1:]))
    assert count() == (2999, 1, 2999)
    forge.write(FILES[TICKS], log(*map(tick, range(5000, 9000))))
    assert count() == (4000, 0, 8999)
    forge.write(FILES[TICKS], log(tick(1)))
    assert count() == (1, 0, 1)


def test_a_second_call_on_a_long_log_starts_from_the_remembered_count(spool, forge):
    forge.read(spool, TICKS, log(*map(tick, range(3000))))
    with spool.write() as tx:
        tx.execute("UPDATE state_tallies SET ticks = ticks + 1000000")
    forge.write(FILES[TICKS], log(tick(3000)), "ab")
    assert forge.read(spool, TICKS)["total_in_log"] == 1_003_001


SAVED = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-without-mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "blank-lines": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_every_file_reads_the_same_however_it_was_saved(spool, forge, how):
    def everything():
        return [forge.read(spool, tool) | {"written_at": None} for tool in FILES]

    texts = SAMPLES | {TICKS: log(*map(tick, range(1500)))}
    forge.write(FILES[TICKS], texts[TICKS])
    clean = everything()
    for tool, text in texts.items():
        forge.write(FILES[tool], SAVED[how](text))
    assert everything() == clean
    assert not any("error" in result for result in clean)


def test_a_file_in_the_windows_code_page_reads_the_same(spool, forge):
    assert forge.read(spool, HYPOTHESES) == forge.read(spool, HYPOTHESES, SAMPLES[HYPOTHESES].encode("cp1252"))


@pytest.mark.parametrize("tool", FILES)
def test_an_error_result_says_whether_a_file_is_missing_or_damaged(spool, forge, tool):
    source, damaged = SOURCES[tool], forge.read(spool, tool, b"{\x01\x02\x03\x00 not this\n")
    (forge.path / source.file).unlink()
    for cause, found in (("damaged", damaged), ("missing", forge.read(spool, tool))):
        assert f"{source.file} is {cause}" in found.pop("message")
        assert found == {
            "error": source.error,
            "cause": cause,
            "observed_at": "2027-01-15T08:00:00Z",
            "source": source.file,
            **({source.entries: []} if source.entries else {}),
        }


def test_an_activity_log_that_is_no_array_is_invalid(spool, forge):
    assert forge.read(spool, LEARNINGS, "{}")["error"] == "activity_log_invalid"


def test_the_folders_own_pulse_keeps_rates_below_one(spool, forge):
    found = forge.read(spool, PULSE)
    assert (found["tip"], found["mempool_tx_count"]) == ({"height": 900_001, "hash": HASH}, 1234)
    assert found["fees_sat_vb"] == {"fastest": 4, "halfHour": 3, "hour": 2, "economy": 0.5, "minimum": 0.1}


PLAIN = {
    "id": "H-DOI-1",
    "title": "Depth costs more",
    "test": "Compare two cohorts",
    "prediction": "Deep ones stay — always",
    "status_history_count": 2,
    "latest_status_context": "Status (Day 13)",
    "latest_status": "STRONG CONFIRM",
    "latest_status_label": "confirmed",
}


@pytest.mark.parametrize(
    ("old", "new", "differences"),
    [
        *(("", "", {}), (" ", "\u00a0", {})),
        ("(Day 13)", "(Day 3 14:00)", {"latest_status_context": "Status (Day 3 14:00)"}),
        (" (Day 13)**:", " (Day 3: 14:00):**", {"latest_status_context": "Status (Day 3: 14:00)"}),
        (" (Day 13)", "", {"latest_status_context": "Status"}),
        *(("- **", f"{bullet}**", {}) for bullet in ("* ", "+ ", "1. ", "  -   ", "• ", "")),
        *(("**:", ":**", {}), ("**:", "** :", {}), ("**", "__", {}), ("**", "", {})),
        (" (Day 13)**", "** (Day 13)", {}),
        ("**: STRONG CONFIRM", ": STRONG CONFIRM**", {}),
        *(
            ("STRONG CONFIRM", wrapped, {})
            for wrapped in ("STRONG\n  CONFIRM", "STRONG\nCONFIRM", "\n  STRONG CONFIRM")
        ),
        ("STRONG CONFIRM", "\n  - STRONG CONFIRM", {}),
        ("STRONG CONFIRM", "STRONG CONFIRM\n  - the control was refuted\n- **Note**: refuted", {}),
        *(("H-DOI-1", id, {"id": id}) for id in ("H-1", "H1", "H-DOI-12b", "H-L402-X-3")),
        *(
            ("## H-DOI-1:", heading, {})
            for heading in ("### H-DOI-1:", "## **H-DOI-1:**", "## H-DOI-1 —", "## H-DOI-1")
        ),
        ("more\n", "more ##\n<details>\n", {}),
        ("- **Status (Day 13)", "### Status updates\n- **Status (Day 13)", {}),
    ],
)
def test_other_ways_to_write_a_hypothesis_read_like_the_plain_form(spool, forge, old, new, differences):
    found = forge.read(spool, HYPOTHESES, SAMPLES[HYPOTHESES].replace(old, new))
    assert (found["hypotheses"], found["counts"], found["total"]) == ([PLAIN | differences], {"confirmed": 1}, 1)


@pytest.mark.parametrize(
    "more",
    [
        *(f"{heading}\n- **Status**: REFUTED" for heading in ("## Notes", "# Status", "### Aside", "Notes\n-----")),
        *("## H2 results\n- **Status**: REFUTED", "## Hosting-2: new\n- **Status**: REFUTED"),
        *(f"{fence}\n## H-2: An example\n- **Status**: REFUTED\n{fence}" for fence in ("```", "~~~")),
        "````md\n```\n## H-2: An example\n```\n- **Status**: REFUTED\n````",
        "<!--\n## H-2: Dropped\n\n- **Status**: REFUTED\n-->",
        "> - **Status**: REFUTED",
    ],
)
def test_what_belongs_to_no_hypothesis_is_ignored(spool, forge, more):
    assert forge.read(spool, HYPOTHESES, f"{SAMPLES[HYPOTHESES]}\n{more}\n")["hypotheses"] == [PLAIN]


def test_a_hypothesis_without_a_status_is_untested(spool, forge):
    found = forge.read(spool, HYPOTHESES, "## H-2: New\n\n" + SAMPLES[HYPOTHESES])
    assert found["counts"] == {"untested": 1, "confirmed": 1}
    assert found["hypotheses"][0] == dict.fromkeys(PLAIN) | {
        "id": "H-2",
        "title": "New",
        "status_history_count": 0,
        "latest_status_label": "untested",
    }


def test_a_result_that_is_too_large_loses_text_before_it_loses_its_oldest_ticks(spool, forge):
    result = forge.read(spool, TICKS, log(*(tick(number, learning="long " * 900) for number in range(20))))
    shorter, fewer = (Query.of(TICKS).fit(result, room) for room in (24_000, 2000))
    assert (shorter["count"], shorter["truncated"], shorter["ticks"][0]["learning"][-1]) == (20, True, "…")
    assert [entry["tick"] for entry in fewer["ticks"]] == list(range(20 - fewer["count"], 20))
    assert len(dumps(shorter)) <= 24_000 and 1000 < len(dumps(fewer)) <= 2000


_KEYS = [*tick(1), *json.loads(SAMPLES[FORGE]), *json.loads(SAMPLES[PULSE]), "avg_score", "count", "height", "hash"]
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*_KEYS, "description"]), inner),
    max_leaves=8,
)


@st.composite
def _spliced(draw):
    """Random bytes alone would rarely get past the first check."""
    sample = draw(st.sampled_from(list(SAMPLES.values()))).encode(draw(st.sampled_from(["utf-8", "utf-16"])))[:900]
    at = draw(st.integers(0, len(sample)))
    return sample[:at] + draw(st.binary(max_size=6)) + sample[at + draw(st.integers(0, 6)) :]


@settings(max_examples=300)
@given(st.binary() | _spliced() | _VALUES.map(lambda value: json.dumps(value).encode()))
def test_no_bytes_make_a_reader_raise(spool, forge, monkeypatch, content):
    monkeypatch.setattr("agent_comm.node.agent_state.folder.QUIET_SECONDS", 0)
    for tool in reversed(FILES):
        found = forge.read(spool, tool, content)
        assert json.loads(dumps(found).encode())["source"] == FILES[tool]


@pytest.mark.parametrize(
    "content",
    [
        *("[" * 100_000, "9" * 100_000, ">" * 50_000, "## H-1: " + "*" * 50_000),
        *(f"## H-1: x\n- **Status**: {word * 20_000}" for word in ("not confirmed ", "(", "-", "~~ ")),
        json.dumps([{"description": "balance " * 10_000 + "1," * 10_000}]),
    ],
    ids=lambda content: content[:30],
)
def test_no_extreme_file_makes_a_reader_raise(spool, forge, content):
    assert [forge.read(spool, tool, content)["source"] for tool in reversed(FILES)] == [*reversed(FILES.values())]
