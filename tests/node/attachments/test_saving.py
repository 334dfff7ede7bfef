import os
from dataclasses import replace
from pathlib import Path

import pytest

from agent_comm.node.attachments import saving
from agent_comm.node.attachments.finding import Upload
from support import refused
from support.files import contents, posix_only, read_tree, write_tree

pytestmark = pytest.mark.platform

TREE = {"a": "first", "logs/deep/b": "second"}


@pytest.fixture
def files(attach):
    return attach(*(Upload(name, text.encode()) for name, text in TREE.items()))[0]


def test_saving_makes_the_folders_and_a_repeat_is_harmless(files, work):
    seen = []
    saved = saving.save(files, "new/out", progress=lambda *report: seen.append(report))
    assert read_tree(work / "new/out") == contents(saved) == TREE
    assert seen == [("Saving", 5, 11), ("Saving", 11, 11)]
    assert saving.save(files, "new/out") == saved


@posix_only
def test_a_saved_file_is_writable_and_executable_if_it_was(attach, work):
    write_tree(work, {"run": "", "notes": ""})
    (work / "run").chmod(0o755)
    saved = saving.save(attach("run", "notes")[0], "out")
    assert [os.stat(file.path).st_mode & 0o700 for file in saved] == [0o700, 0o600]


@pytest.mark.parametrize("there", [{"logs/deep/b": "SECOND"}, {"logs/deep/b/c": ""}, {"logs": "a file"}], ids=str)
def test_nothing_is_overwritten_and_nothing_saved_if_something_is_in_the_way(files, work, there):
    write_tree(work, there)
    with refused("invalid_input" if "logs" in there else "conflict", "Nothing was saved"):
        saving.save(files, ".")
    assert read_tree(work) == there


@posix_only
@pytest.mark.parametrize(("link", "target"), [("logs", "../elsewhere"), ("a", "../elsewhere/new")])
def test_nothing_is_written_through_a_link(files, work, link, target):
    for name in ("out", "elsewhere"):
        (work / name).mkdir()
    (work / "out" / link).symlink_to(target)
    with refused("conflict", "link"):
        saving.save(files, "out")
    assert read_tree(work) == {}


@posix_only
def test_a_link_that_appears_during_the_save_is_not_followed(files, work):
    (work / "elsewhere/deep").mkdir(parents=True)
    with refused("invalid_input", "Nothing was saved"):
        saving.save(files, "out", progress=lambda *_: (work / "out/logs").symlink_to("../elsewhere"))
    assert read_tree(work) == {}


@pytest.mark.parametrize(("name", "to"), [("../x", "out"), ("/x", "out"), (".git/config", "."), ("x", ".git/hooks")])
def test_nothing_is_written_outside_the_folder_or_under_git(files, work, name, to):
    with refused("invalid_input"):
        saving.save([files[0], replace(files[1], name=name)], to)
    assert list(work.iterdir()) == []


@pytest.mark.parametrize("damage", ["SECOND", "second and more", None])
def test_a_damaged_copy_undoes_the_whole_save(files, work, damage):
    (stored := Path(files[1].path)).chmod(0o600)
    stored.write_text(damage) if damage else stored.unlink()
    with refused("file_damaged", "logs/deep/b"):
        saving.save(files, "new/out")
    assert list(work.iterdir()) == []
