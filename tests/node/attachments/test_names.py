import ntpath
import posixpath
import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_comm.node.attachments import manifest, names
from agent_comm.node.settings import Limits
from support import refused

UNSAFE = {
    "../x": ".._/x",
    "/etc/x": "_/etc/x",
    "a//b": "a/_/b",
    "./a": "._/a",
    "..\\x": ".._x",
    "C:x": "C_x",
    ".git/config": "_.git/config",
    "src/.GIT/hooks/pre-commit": "src/_.GIT/hooks/pre-commit",
    ".g\u200cit/config": "_.g\u200cit/config",
    ".git./config": ".git._/config",
    "GIT~1/config": "_GIT~1/config",
    "CON": "_CON",
    "nul.tar.gz": "_nul.tar.gz",
    "COM\u00b9": "_COM\u00b9",
    "a.txt:stream": "a.txt_stream",
    "end ": "end _",
    "two\nlines\x1b[2J": "two_lines_[2J",
    "photo\u202egpj.exe": "photo_gpj.exe",
    "caf\udce9": "caf_",
}


def named(*paths):
    namer = names.Namer()
    return [namer.name(tuple(path.split("/"))) for path in paths]


@pytest.mark.parametrize(("name", "safe"), UNSAFE.items(), ids=map(ascii, UNSAFE))
def test_a_sender_changes_an_unsafe_name_and_a_receiver_refuses_it(name, safe):
    assert named(name) == [safe]
    with refused("invalid_input", "not safe"):
        names.check([name])


def test_ordinary_names_stay():
    ordinary = [".gitignore", "logs/a b.txt", "résumé.pdf", "日本語/メモ.md", "console.log", "-rf", "app/[id].tsx"]
    assert named(*ordinary) == ordinary


@pytest.mark.parametrize(
    ("given", "told_apart"),
    [
        (("a.txt", "A.txt", "a.txt"), ["a.txt", "A (2).txt", "a (3).txt"]),
        (("\u00e9", "e\u0301"), ["\u00e9", "e\u0301 (2)"]),
        (("a", "a/b"), ["a", "a (2)/b"]),
        (("d/x", "D/y", "d/z"), ["d/x", "D (2)/y", "d/z"]),
    ],
)
def test_names_that_some_system_takes_for_one_are_told_apart(given, told_apart):
    assert named(*given) == told_apart
    with refused("invalid_input", "used twice"):
        names.check(given)


@pytest.mark.parametrize("name", ["é" * 128, "a/" * 64 + "a", "/".join(["a" * 200] * 4)])
def test_a_name_that_is_too_long_is_refused(name):
    with refused("invalid_input", "too long", "archive"):
        named(name)


PIECES = [*"aA. \\:~1\0\n_éÉßıİ\u0301\u200c\u202e\uff0e\uff0f\udc80", "..", ".git", "GIT", "con", "NUL", "ss", " (2)"]
PARTS = st.lists(st.sampled_from(PIECES), max_size=3).map("".join) | st.text(max_size=4)
DEVICE = re.compile(r"(CON|PRN|AUX|NUL|COM\d|LPT\d) *(\..*)?", re.IGNORECASE)


@settings(max_examples=400)
@given(st.lists(st.lists(PARTS, min_size=1, max_size=3).map(tuple), max_size=8))
def test_any_paths_get_names_that_stay_inside_a_folder_and_apart_on_every_system(paths):
    namer = names.Namer()
    found = [namer.name(parts) for parts in paths]
    names.check(found)
    for parts, name in zip(paths, found, strict=True):
        assert len(name.split("/")) == len(parts)
        assert posixpath.normpath(posixpath.join("/to", name)) == f"/to/{name}"
        assert ntpath.normpath(ntpath.join("C:\\to", name)) == "C:\\to\\" + name.replace("/", "\\")
        assert not {"Cc", "Cs"} & set(map(unicodedata.category, name))
        for part in name.split("/"):
            assert part == part.rstrip(". ") and not DEVICE.fullmatch(part)
            assert part.replace("\u200c", "").lower() != ".git"
    for system in (str.upper, lambda name: unicodedata.normalize("NFD", name).casefold()):
        files = set(map(system, found))
        folders = {name[:end] for name in files for end, character in enumerate(name) if character == "/"}
        assert len(files) == len(found) and not files & folders


ENTRY = {"name": "a.txt", "size": 1, "sha256": "0" * 64, "media_type": "text/plain"}


@pytest.mark.parametrize(
    "change",
    [{"name": "../x"}, {"name": 1}, {"size": -1}, {"size": True}, {"sha256": "0"}, {"media_type": "a/b\r\nX: y"}],
    ids=str,
)
def test_a_faulty_manifest_from_elsewhere_is_refused(change):
    with refused("invalid_input"):
        manifest.checked([ENTRY | change], Limits())


def test_a_manifest_from_elsewhere_cannot_give_a_file_a_path_or_url():
    (file,) = manifest.checked([ENTRY | {"path": "/etc/passwd", "url": "x"}], Limits())
    assert file.to_dict() == ENTRY
