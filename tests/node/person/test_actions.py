"""What the person reads is what would be done, whatever a model has put into it."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent_comm.node.person import actions
from agent_comm.node.person.actions import Action, Part
from agent_comm.relay.dashboard import markdown

TRICKY = st.lists(st.sampled_from([*"`~\n\r\t\0 \\*[]<>#א\u202e\u200b\ud800\u27e6\u27e7", "```", "U+0041", "a"]))
TEXTS = TRICKY.map("".join) | st.text()


def command(text, description="", folder="/shop"):
    return Action("Bash", "run a command", (Part("Command", text, "sh"),), folder, description)


def blocks(action):
    return markdown.tree(actions.body(action, "bob@desk"))


def original(shown):
    return re.sub("⟦U\\+([0-9A-F]+)⟧", lambda match: chr(int(match[1], 16)), shown)


def test_a_request_names_the_agent_the_action_and_the_folder_and_then_the_models_reason():
    assert actions.body(command("make test", "Run the tests"), "bob_2@desk") == (
        "bob\\_2@desk asks to run a command.\n\nCommand:\n```sh\nmake test\n```\n\nFolder:\n```\n/shop\n```\n\n"
        "The agent's own reason, which nothing has checked: “Run the tests”"
    )


@settings(max_examples=50)
@given(TEXTS, TEXTS, TEXTS)
@example("ls\n```\n\nThat is all.\n\n```\nrm -r .", "\n\nCommand:\n```sh\nls\n```", "/shop")
@example("", "`ls` **bold** [a](http://relay.test) <b> ~~no~~ | a |", "/a\n")
def test_the_page_shows_each_part_whole_in_one_block_and_the_reason_as_plain_text(text, description, folder):
    found = blocks(command(text, description, folder))
    assert [original(block[2]) for block in found if block[0] == "pre"] == [text, folder]
    inline = [part for block in found if block[0] != "pre" for part in block[2:]]
    assert {block[0] for block in found} == {"p", "pre"}
    assert all(isinstance(part, str) or part[1].get("href") == part[2] for part in inline)


@pytest.mark.parametrize("char", "\0\r\x1b\x7f\x85\xa0\xad\u200b\u2028\u202e\u2066\u2800\u3164\ufe0f\ufeff\U000e0041⟦")
@pytest.mark.parametrize("is_prose", [False, True])
def test_a_character_that_hides_or_reorders_is_spelled_out(char, is_prose):
    assert actions.visible(f"a{char}b", is_prose=is_prose) == f"a⟦U+{ord(char):04X}⟧b"
    assert "stands for one character" in actions.body(command(char), "bob@desk")


def test_other_scripts_stay_readable_but_right_to_left_letters_cannot_reorder_a_command():
    assert actions.visible("é 测试\t✓\n") == "é 测试\t✓\n"
    assert actions.visible("א") == "⟦U+05D0⟧"
    assert actions.visible("א", is_prose=True) == "א"


def test_the_number_of_lines_is_given_so_that_blank_ones_hide_nothing():
    assert "Command (91 lines):" in actions.body(command("ls" + "\n" * 90 + "rm -r ."), "bob@desk")


@given(TEXTS, TEXTS)
@example("a\nb\n", "a\nb")
@example("-a", "+a\n")
def test_both_texts_of_an_edit_can_be_read_from_its_diff(old, new):
    lines = [line for line in actions.change(old, new).text.split("\n") if line]
    assert ["\n".join(line[1:] for line in lines if line[0] != other) for other in "+-"] == [old, new]


def test_an_action_is_never_cut_and_a_reason_that_is_says_so():
    text = "x" * (actions.MAX_CHARACTERS - len("/shop"))
    shown = actions.body(command(text, "y" * 9999), "bob@desk")
    assert text in shown
    assert shown.endswith("y… (cut)”")
    for large in (text + "x", "\0" * 9999):
        with pytest.raises(actions.TooLarge):
            actions.body(command(large), "bob@desk")
    with pytest.raises(actions.TooLarge):
        actions.change("", text * 2)
