"""Hypotheses in the ways that people write Markdown, and the warning for what is not understood."""

import pytest

from agent_comm.node.agent_state import hypotheses
from agent_comm.node.agent_state.folder import Folder
from agent_comm.node.home import Home
from support.forge import Forge

FIRST = "## H-1: Caches help\n- **Status**: refuted\n\n"


@pytest.fixture
def read(tmp_path):
    forge = Forge(tmp_path / "forge")

    def read(text):
        forge.write("ideas.md", text)
        return hypotheses.read(Folder(forge.path, Home(tmp_path / "home")), "ideas.md")

    return read


def summary(found):
    return [(each["id"], each["title"], each["latest_status_label"]) for each in found["hypotheses"]]


@pytest.mark.parametrize(
    "title",
    [
        *(f"## {mark} H-2: Disks lag" for mark in ("🟢", "⚠️", ":x:", "[x]", "[ ]", "2.", "3.1", "2️⃣", "Hypothesis")),
        *(f"## {id} Disks lag" for id in ("[H-2]", "(H-2)", "H-2)", "[H-2](#h2):", "✅ **H-2:**", "✅H-2 —")),
        "\x1b[1;32m## H-2: Disks lag\x1b[0m",
        *("## ✅ **H-2: Disks lag**", "**H-2: Disks lag**", "**✅ H-2: Disks lag**\n", "🟢 H-2: Disks lag\n---"),
    ],
)
def test_a_title_is_found_behind_a_mark_and_in_bold(read, title):
    found = read(f"{FIRST}{title}\n- **Status**: confirmed")
    assert summary(found) == [("H-1", "Caches help", "refuted"), ("H-2", "Disks lag", "confirmed")]
    assert "warning" not in found


def test_a_bullet_with_fields_inside_is_a_hypothesis_and_takes_no_others(read):
    found = read("## H-1: Caches help\n- **H-2**: Disks lag\n  - Status: confirmed\n- **Status**: refuted")
    assert summary(found) == [("H-1", "Caches help", "refuted"), ("H-2", "Disks lag", "confirmed")]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("- **Status**:\n  - Day 1: refuted\n  - Day 4: mixed results\n  - Day 8: confirmed\n    - 40 runs", 3),
        ("- **Status**:\n  - 2026-03-09: confirmed\n  - 2026-02-11: refuted", 2),
        ("- **Status (Day 8)**: confirmed\n- **Status (Day 1)**: refuted", 2),
        ("**Status**\n1. untested\n2. inconclusive\n3. confirmed", 3),
        ("- **Status**:\n  - confirmed\n  - the control was refuted\n  - Day 9: 40 more runs", 1),
        ("- **Status**:\n- confirmed\n- **Note**: refuted", 1),
        *((f"{heading}\nConfirmed", 1) for heading in ("### Status", "#### 📊 **Status:**", "### Current status")),
        *(("### Status: confirmed", 1), ("### Verdict\n\nConfirmed.\n\nMore runs are planned.", 1)),
        ("### Status (Day 1)\nRefuted\n### Status (Day 8)\nConfirmed", 2),
        ("### Status\n- **Status**: confirmed", 1),
        ("### Status history\n- **Day 1**: refuted\n- **Day 8**: confirmed", 2),
        ("### Status\n| When | What |\n|-|-|\n| Day 1 | refuted |\n| Day 8 | confirmed |", 2),
        ("| Field | Value |\n|-|-|\n| **Status** | confirmed |", 1),
        *((f"- {name} confirmed", 1) for name in ("✅ **Status**:", "**Verdict**:", "Status —", "`Status`:")),
        ("- **Status**:\n  - H-2 agrees; confirmed", 1),
        ("Test: time it\nStatus: confirmed", 1),
        ("- **Status**: confirmed\n- **Result**: 12 ms", 1),
    ],
)
def test_the_latest_status_is_found_in_any_layout(read, text, count):
    found = read(f"## H-1: Caches help\n{text}\n")
    (only,) = found["hypotheses"]
    assert (only["latest_status_label"], only["status_history_count"], found.get("warning")) == (
        "confirmed",
        count,
        None,
    )


@pytest.mark.parametrize("form", ["### {}\n{}", "{}: {}", "**{}**\n\n{}", "- {}:\n  - {}"])
def test_the_test_and_the_prediction_take_the_same_layouts(read, form):
    fields = {"Test": "Time it", "Prediction": "Half as long", "Status": "confirmed"}
    (only,) = read("\n".join(["## H-1: Caches help", *(form.format(*pair) for pair in fields.items())]))["hypotheses"]
    assert [only["test"], only["prediction"], only["latest_status"]] == list(fields.values())


@pytest.mark.parametrize(
    "more",
    [
        *("### 📊 H-1: the figures", "## Summary\n| ID | Status |\n|-|-|\n| H-1 | confirmed |", "## H2 results"),
        *("## See also\n- H-1: above", "H-9 in the other file agrees.", "## Notes\n- **Status**: draft"),
    ],
)
def test_a_mention_is_neither_a_hypothesis_nor_worth_a_warning(read, more):
    found = read(FIRST + more)
    assert (summary(found), found.get("warning")) == ([("H-1", "Caches help", "refuted")], None)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        *(
            (line, "Line 4 looks like a hypothesis")
            for line in ("## ~~H-2: hush~~", "## Hypothesis 2: hush", "##H-2: hush", "- H-2: hush", "**H2: hush**")
        ),
        ("| ID | Title | Status |\n|-|-|-|\n| H2 | hush | confirmed |", "Line 6 looks like a hypothesis"),
        ("## Another hush\n- **Status**: confirmed", "Line 5 gives a status that belongs to no hypothesis"),
        ("  - Day 9: confirmed, hush", "Line 4 gives a verdict that was not counted"),
        ("### Conclusion\nConfirmed, hush", "Line 5 gives a verdict that was not counted"),
        ("Later:\n\n    - **Status**: confirmed, hush", "Line 6 is indented"),
    ],
)
def test_what_looks_like_an_entry_gets_a_warning_that_quotes_nothing(read, more, words):
    found = read(FIRST + more)
    assert summary(found) == [("H-1", "Caches help", "refuted")]
    assert words in found["warning"] and "hush" not in found["warning"]


def test_a_verdict_in_a_title_is_pointed_out_and_many_warnings_are_counted(read):
    found = read("".join(f"## H-{number}: Caches help (CONFIRMED)\n" for number in range(1, 9)))
    assert (found["counts"], found["warning"].count("Line")) == ({"untested": 8}, 5)
    assert found["warning"].endswith("And 3 more.")
