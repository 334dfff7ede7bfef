import json

import pytest

from agent_comm.hooks import tool_calls


def shown(tool, given, folder="/no-such-folder"):
    action = tool_calls.action(tool, given, str(folder))
    parts = {part.label: json.loads(part.text) if part.language == "json" else part.text for part in action.parts}
    return action.summary, parts, action.description


@pytest.mark.parametrize(
    ("tool", "given", "expected"),
    [
        ("Bash", {"command": "ls", "description": "Look"}, ("run a command", {"Command": "ls"}, "Look")),
        (
            "Bash",
            {"command": "ls", "dangerouslyDisableSandbox": True},
            ("run a command", {"Command": "ls", "Options": {"dangerouslyDisableSandbox": True}}, ""),
        ),
        (
            "Edit",
            {"file_path": "a.py", "old_string": "x\ny", "new_string": "x\nz", "replace_all": True},
            ("edit a file", {"File": "a.py", "Change": " x\n-y\n+z", "Options": {"replace_all": True}}, ""),
        ),
        ("Write", {"file_path": "a", "content": "hi"}, ("create a file", {"File": "a", "New content": "hi"}, "")),
        ("apply_patch", {"command": "*** Begin Patch"}, ("change files", {"Patch": "*** Begin Patch"}, "")),
        ("ExitPlanMode", {"plan": "# Plan"}, ("start on a plan", {"Plan": "# Plan"}, "")),
    ],
)
def test_a_known_tool_has_its_own_layout_which_leaves_out_no_argument(tool, given, expected):
    assert shown(tool, given) == expected


@pytest.mark.parametrize(
    ("tool", "given"),
    [("mcp__shop__run", {"command": "ls", "description": "x"}), ("Bash", {"command": ["ls"]}), ("ExitPlanMode", {})],
)
def test_any_other_call_is_shown_with_all_its_arguments(tool, given):
    assert shown(tool, given) == ("use a tool", {"Tool": tool, "Arguments": given}, "")


def test_a_write_says_that_it_overwrites_and_where_a_link_leads(tmp_path):
    (tmp_path / "key").touch()
    (tmp_path / "notes").symlink_to("key")
    parts = {"File": "notes", "Real path": str(tmp_path.resolve() / "key"), "New content": ""}
    assert shown("Write", {"file_path": "notes", "content": ""}, tmp_path) == ("overwrite a file", parts, "")
