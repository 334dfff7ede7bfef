"""The file that `bridge --env-file` reads."""

import json

import pytest

from agent_comm.bridges import environment
from support import refused


def read(tmp_path, text, encoding="utf-8"):
    (file := tmp_path / "bot.env").write_bytes(text.encode(encoding))
    return environment.from_file(str(file))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_an_env_file_is_read_however_it_was_saved(tmp_path, encoding, ending):
    text = ending.join(["# keys", "", 'export A = "x y"', "B='é #' # c", 'C=a=#" # c', "D= # c"])
    assert read(tmp_path, text, encoding) == {"A": "x y", "B": "é #", "C": 'a=#"', "D": ""}


@pytest.mark.parametrize("quote", ["", '"', "'"])
@pytest.mark.parametrize(
    "value",
    [
        r"C:\new\tools\bin",
        "C:\\dir\\",
        r"\\server\share",
        "C:\\\\a\\\\",
        r"a\nb",
        "${HOME}/$X",
        "a#b",
        "it's",
        '{"k": 1}',
    ],
)
def test_a_value_is_taken_as_written_in_any_quotes(tmp_path, quote, value):
    line = f"A={quote}{value}{quote}"
    assert read(tmp_path, f'{line}\nB{line} # note\nC="z"') == {"A": value, "BA": value, "C": "z"}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (r'"{\"model\": [\"a\", 2]}"', '{"model": ["a", 2]}'),
        (r'"\"C:\new\run.exe\" -x" # note', r'"C:\new\run.exe" -x'),
        (json.dumps(json.dumps({"pem": 'a\n"b" #c'})), json.dumps({"pem": 'a\n"b" #c'})),
        (r"'a\"b'", r"a\"b"),
        (r"a\"b", r"a\"b"),
        ('"unclosed', '"unclosed'),
        ('"my tool" --flag', '"my tool" --flag'),
    ],
)
def test_a_quote_is_escaped_only_inside_double_quotes_and_kept_if_it_does_not_enclose_the_value(
    tmp_path, written, value
):
    assert read(tmp_path, f'A={written}\nB="z"') == {"A": value, "B": "z"}


@pytest.mark.parametrize("quote", ['"', "'"])
@pytest.mark.parametrize("value", ["-----BEGIN KEY-----\nTUlJ\nQg==\n-----END KEY-----", "\n  a=1 # b\n\n#C:\\new\n"])
def test_a_value_in_quotes_may_span_lines(tmp_path, quote, value):
    text = f'A="C:\\dir\\"\nexport KEY={quote}{value}{quote} # note\nB="z"\n'.replace("\n", "\r\n")
    assert read(tmp_path, text) == {"A": "C:\\dir\\", "KEY": value, "B": "z"}


def test_json_may_span_lines_in_either_quotes(tmp_path):
    found = read(tmp_path, 'A=\'{"k":\n 1}\'\nB="{\n\\"k\\": 1}"\nC=\'{"k": "v"\n}\'')
    assert [json.loads(value) for value in found.values()] == [{"k": 1}, {"k": 1}, {"k": "v"}]


@pytest.mark.parametrize("line", ["hunter2", "my hunter2=1", "=hunter2", "hunter2-key=1", "B=hunter2\0", 'hunter2"'])
def test_a_bad_line_is_named_by_its_number_and_never_repeated(tmp_path, caplog, line):
    with refused("invalid_input", "line 3") as caught:
        read(tmp_path, f'A="1\n"\n{line}\n')
    assert "hunter2" not in caught.value.message + caplog.text


def test_a_file_that_is_not_unicode_is_refused(tmp_path):
    with refused("invalid_input", "not UTF-8"):
        read(tmp_path, "A=café au lait", "cp1252")
