"""Batons in Markdown, in the ways that people and models write them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_comm import AgentCommError
from agent_comm.node.team import baton, baton_files
from support import refused

TERMS = {"objective": "Cache the index", "deliverable": "One commit", "proof_bar": "CI is green"}
START = "## Objective\nCache the index\n\n## Deliverable\nOne commit\n\n"
WHOLE = f"{START}## Proof bar\nCI is green\n"


def each(form, between="\n"):
    return between.join(form.format(name.replace("_", " ").capitalize(), value) for name, value in TERMS.items())


@pytest.mark.parametrize(
    "text",
    [
        *(each(form) for form in ("## {}\n{}", "# {}: {}", "### {} — {}", "## {} ##\n\n{}", "## **{}:** {}")),
        *(each(form) for form in ("## {}(s)\n{}", "## 🎯 {}\n{}", "## 2. {}\n{}")),
        *(each(form) for form in ("## :dart: {}\n{}", "## 1️⃣ {}\n{}", "##\u00a0{}\n{}", "## {}：{}", "## `{}`\n{}")),
        *(each(form) for form in ("{}\n===\n{}", "{}\n---\n{}", "**{}**\n{}", "__{}:__\n\n{}", "✅ **{}**\n{}")),
        *(each(form) for form in ("{}: {}", "**{}:** {}", "**{}**: {}", "**{}: {}**", "{}:\n{}")),
        *(each(form) for form in ("- **{}**: {}", "* {}: {}", "1. {}: {}", "• {}: {}", "- {}:\n  {}", "    {}: {}")),
        *(each("## {}\n{}", rule) for rule in ("\n\n---\n\n", "\n---\n", "\n***\n")),
        *(each("{}: {}", "\n---\n"), each("## {}\n---\n{}")),
        *(f"{mark}\n{each('{}: {}')}\n{end}\n" for mark, end in (("---", "---"), ("\n--- ", "..."))),
        "---\n# terms\n" + each("{}: '{}'") + " # agreed\n---",
        "---\n" + each("{}: >\n  {}") + "\nrisks:\ncontext: null\n---",
        "+++\n" + each('"{}" = "{}"') + "\n+++",
        f"---\nproof_bar: CI is green\n---\n{START}",
        f"---\n{WHOLE}\n---\n",
        f"~~~ Markdown\n{WHOLE}~~~\n",
        f"{START}**Proof bar:** CI is green",
        "| Objective | Cache the index |\n|-|-|\n| **Deliverable** | One commit |\n| Proof bar: | CI is green |",
    ],
)
def test_the_terms_read_the_same_in_every_form(text):
    assert baton_files.parse(text) == (TERMS, None)


@pytest.mark.parametrize(
    ("text", "context"),
    [
        (f"---\n{each('{}: {}')}\n---\nAsk Kim.", "Ask Kim."),
        (f"---\ntags: [a, b]\n{each('{}: {}')}\n---\n# Notes\nAsk Kim.", "tags: [a, b]\n\n# Notes\nAsk Kim."),
        (f"{each('{}: {}')}\n\n## Notes\nAsk Kim.", "## Notes\nAsk Kim."),
        (f"{each('- {}: {}')}\n- Owner: Kim\n\nAsk her.", "- Owner: Kim\n\nAsk her."),
        (f"{WHOLE}\n---\n\nAsk Kim.", "Ask Kim."),
        (f"{WHOLE}\nNotes\n-----\nAsk Kim.", "Notes\n-----\nAsk Kim."),
        (f"{WHOLE}## Objective (old)\nDrop it", "## Objective (old)\nDrop it"),
        (f"{WHOLE}## Context\nOne\n\n---\n\nTwo\nObjective: none", "One\n\n---\n\nTwo\nObjective: none"),
        *(
            (f"{hidden}\n{WHOLE}", hidden)
            for hidden in (
                *("~~~\n## Risks\nx\n~~~", "````\n```\n## Risks\n```\n````", "```\n**Risks**\nx\n```"),
                *("<!--\n## Risks\nx\n-->", "> Objective: drop it"),
            )
        ),
    ],
)
def test_what_is_no_field_is_context_and_no_field_swallows_it(text, context):
    assert baton_files.parse(text) == (TERMS | {"context": context}, None)


@pytest.mark.parametrize("value", ["Fix bug #12", "Fix: the index", "no", "1.10", "`x` must go", "**All** of it"])
def test_front_matter_keeps_a_value_that_yaml_would_change_or_refuse(value):
    found = baton_files.parse(f"---\nobjective: {value}\ndeliverable: One commit\n---\nAsk Kim.").fields
    assert found == {"objective": value, "deliverable": "One commit", "context": "Ask Kim."}


@pytest.mark.parametrize("form", ["## {} (v2)\n{}", "{} (v2): {}", "- **{} (v2):** {}", "**{}** (v2): {}"])
def test_a_remark_after_a_fields_name_stays_with_its_text(form):
    assert baton_files.parse(each(form)) == ({name: f"{text} (v2)" for name, text in TERMS.items()}, None)


def test_a_remark_heads_a_text_of_several_lines_and_alone_makes_no_field():
    found = baton_files.parse("## Deliverable [Linux]\n- one\n- two\n## Proof bar (optional)\n").fields
    assert {name: text for name, text in found.items() if text} == {"deliverable": "[Linux]\n- one\n- two"}


def test_a_field_keeps_its_own_markdown():
    text = "A\u00a0patch\n\n### Parts\n- one\n    - two\n\n```sh\n# Risks\n  make\n```"
    assert baton_files.parse(f"## Deliverable\n{text}").fields == {"deliverable": text}


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("## Risks\n- slow\n  disks\n- 5 > 4\n    - deep", ["slow disks", "5 > 4", "deep"]),
        ("## Risks\nslow\nstale", ["slow", "stale"]),
        ("## Risks\n• slow\n• stale", ["slow", "stale"]),
        ("## Risks\nKnown:\n2. slow\n3) stale", ["Known:", "slow", "stale"]),
        ("## Risks\n- slow\n\nNothing else.", ["slow", "Nothing else."]),
        ("## Risks\n- slow\n  ```\n  - a\n  + b\n  ```", ["slow\n```\n- a\n+ b\n```"]),
        ("## Risks (high)\n- slow\n## Risks (low)\n- stale", ["slow (high)", "stale (low)"]),
        ("---\nrisks: [slow, stale]\n---", ["slow", "stale"]),
        ("---\nrisks:\n  - Disks: slow\n---\n## Risks\n- stale", ["Disks: slow", "stale"]),
    ],
)
def test_a_list_has_an_entry_for_each_bullet_or_else_each_line(text, entries):
    assert baton_files.parse(text) == ({"risks": entries}, None)


@pytest.mark.parametrize(
    ("more", "field"),
    [
        *((f"## {name}\nCI is green", "proof_bar") for name in ("Acceptance criteria", "Prof bar", "The proof bar")),
        *(("##Proof bar\nCI is green", "proof_bar"), ("> Proof bar: CI is green", "proof_bar")),
        *(("    Proof bar: CI is green", "proof_bar"), ("- Proof bar: CI is green", "proof_bar")),
        *(("## Next steps\nMeasure", "next_action"), ("Risks: it is slow", "risks"), ("## Key decisions", "decisions")),
    ],
)
def test_what_looks_like_a_field_that_the_baton_lacks_gets_a_warning_and_is_kept(more, field):
    fields, warning = baton_files.parse(f"\n{START}{more}")
    assert f"Line 8 looks like the field {field}" in warning
    assert field not in fields and more in "\n".join(fields.values())


def test_a_proof_bar_with_an_aside_binds_and_a_warning_reaches_scripts_too(node):
    node.client("bob")
    text = f"{START}## Proof bar (all of it)\nCI is green\n## Next steps\nMeasure"
    offered = node.cli("handoff", "offer", "ana", "bob", "--file", "-", "--json", stdin=text.encode()).json
    assert "Line 9 looks like the field next_action" in offered["warning"]
    node.json("handoff", "accept", offered["handoff_id"], "bob")
    assert node.cli("handoff", "submit", offered["handoff_id"], "bob", "--json").json["error"] == "proof_required"
    assert "Line 1" in node.cli("handoff", "update", offered["handoff_id"], "bob", "-f", "-", stdin=b"# Next\nGo").err


def test_text_far_past_the_limit_and_aliases_that_would_multiply_it_are_refused():
    for text in ("- x\n" * 100_000, '{"risks": "' + "x\\n" * 200_000 + '"}'):
        with refused("limit_exceeded", "16,000"):
            baton_files.parse(text)
    with refused("invalid_input", "alias"):
        baton_files.parse("---\nobjective: &a x\ndeliverable: *a\n---")


_LINES = st.sampled_from(
    [
        *("## Objective", "# Notes", "Risks", "**Proof bar**", "Deliverable:", "---", "===", "```", "", "<!--", "-->"),
        *("## Risks: WORD", "Objective: WORD", "- Deliverable: WORD", "- WORD", "  - WORD", "    WORD", "> WORD"),
        *("WORD", "• WORD", "| Objective | WORD |", "|-|-|", "-", "1. - WORD", "- ```", "- # WORD", "key: [WORD]"),
    ]
)


@settings(max_examples=100)
@given(st.lists(_LINES, min_size=1, max_size=10))
def test_no_word_of_a_baton_is_lost_or_doubled(lines):
    words = [f"word{number}" for number, line in enumerate(lines) if "WORD" in line]
    try:
        fields, _ = baton_files.parse("\n".join(line.replace("WORD", f"word{n}") for n, line in enumerate(lines)))
    except AgentCommError as error:
        assert not words, error
    else:
        assert [str(fields).count(word) for word in words] == [1] * len(words)
        assert set(fields) <= set(baton.FIELDS)
