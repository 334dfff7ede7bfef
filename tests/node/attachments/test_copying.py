"""From the paths that a sender names to the copies in the home."""

import hashlib
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from agent_comm.node.attachments import folders
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.attachments.staging import CHUNK_BYTES
from support import refused
from support.files import contents, kept, posix_only, write_tree

pytestmark = pytest.mark.platform

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(folder, *words):
    subprocess.run(["git", "-C", folder, *words], check=True, capture_output=True)


def once(action):
    """A progress callback that acts after the first chunk."""
    return lambda step, done, total: done == CHUNK_BYTES and action()


def test_files_and_folders_are_copied_so_that_later_edits_change_nothing(attach, work):
    write_tree(work, {"fix.diff": "+1", "var/logs/a.log": "a", "var/logs/old/empty": ""})
    files, warning = attach("fix.diff", work / "var/logs", "./fix.diff")
    (work / "fix.diff").write_text("edited")
    assert (contents(files), warning) == ({"fix.diff": "+1", "logs/a.log": "a", "logs/old/empty": ""}, "")
    assert [file.media_type for file in files] == ["text/x-diff", "text/plain", "application/octet-stream"]
    assert (files[0].size, files[0].sha256) == (2, hashlib.sha256(b"+1").hexdigest())


def test_a_file_of_several_chunks_has_the_right_hash_and_reports_its_progress(attach, work):
    (work / "big").write_bytes(data := os.urandom(2 * CHUNK_BYTES + 5))
    seen = []
    (file,), _ = attach("big", progress=lambda *report: seen.append(report))
    assert (Path(file.path).read_bytes(), file.sha256) == (data, hashlib.sha256(data).hexdigest())
    assert seen == [("Copying", done, len(data)) for done in (CHUNK_BYTES, 2 * CHUNK_BYTES, len(data))]


@posix_only
def test_a_copy_is_read_only_and_keeps_the_executable_bit_alone(attach, work):
    write_tree(work, {"run.sh": "true", "notes": "x"})
    (work / "run.sh").chmod(0o4755)
    files, _ = attach("run.sh", "notes")
    assert [(file.executable, os.stat(file.path).st_mode & 0o7777) for file in files] == [(True, 0o500), (False, 0o400)]


def test_unsafe_names_are_changed_and_the_sender_is_told(attach, spool):
    given = ["../x", "/etc/x", ".git/config", "CON", "a", "A"]
    files, warning = attach(*(Upload(name, name.encode()) for name in given))
    assert contents(files) == dict(zip([".._/x", "_/etc/x", "_.git/config", "_CON", "a", "A (2)"], given, strict=True))
    assert all(Path(file.path).resolve().is_relative_to(spool.home.path / "files") for file in files)
    assert "safe on every system" in warning and "2 more" in warning


@pytest.mark.parametrize("typed", [" a b.txt\n", '"a b.txt"', "'a b.txt' ", "~/a b.txt", "{uri}"])
def test_a_path_is_found_as_people_paste_it(attach, work, typed):
    for folder in (work, Path.home()):
        write_tree(folder, {"a b.txt": "x"})
    assert contents(attach(typed.format(uri=(work / "a b.txt").as_uri()))[0]) == {"a b.txt": "x"}


@posix_only
def test_a_folder_goes_without_its_links_to_elsewhere_and_its_fifos(attach, work):
    logs = write_tree(work, {"logs/a": "a", "logs/.git/config": "", "secret": "s", "other/b": "b"}) / "logs"
    links = {"in": "a", "out": "../secret", "far": "../other", "loop": ".", "dead": "nothing", "git": ".git/config"}
    for name, target in links.items():
        (logs / name).symlink_to(target)
    os.mkfifo(logs / "pipe")
    files, warning = attach("logs")
    assert contents(files) == {"logs/a": "a", "logs/in": "a"}
    assert "link to no file of the folder" in warning and "logs/pipe" in warning


@posix_only
@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("pipe", "pipe, socket or device"),
        ("/dev/null", "pipe, socket or device"),
        ("missing", "No such file"),
        ("empty", "no file to attach"),
        (".git", "git bundle"),
        ("", "not a path"),
        ("a\0b", "not a path"),
        ("\ud83d", "not a path"),
        ("file:///a%00b", "No such file"),
        ("x" * 300, "too long"),
        (7, "not a path"),
    ],
    ids=ascii,
)
def test_what_cannot_be_attached_is_refused_and_nothing_is_stored(attach, work, spool, given, words):
    write_tree(work, {".git/config": "", "fine": "x"})
    os.mkfifo(work / "pipe")
    (work / "empty").mkdir()
    with refused("invalid_input", words):
        attach(*["fine"] * (given != "empty"), given)
    assert kept(spool) == (0, 0)


@pytest.mark.parametrize("limit", [{"attachment_bytes": 5}, {"attachments": 2}], ids=str)
def test_a_limit_may_be_reached_but_not_passed(attach, work, spool, limit):
    write_tree(work, {"a": "123", "b": "45", "c": "6"})
    spool.settings = replace(spool.settings, limits=replace(spool.settings.limits, **limit))
    with refused("limit_exceeded", f"limits.{next(iter(limit))} "):
        attach("a", "b", "c")
    assert kept(spool) == (0, 0)
    assert len(attach("a", "b")[0]) == 2


@posix_only
def test_files_that_the_disk_has_no_room_for_are_refused_before_any_is_copied(attach, work, spool):
    size = shutil.disk_usage(work).total
    spool.settings = replace(spool.settings, limits=replace(spool.settings.limits, attachment_bytes=size))
    with open("sparse", "wb") as file:
        file.truncate(size)
    with refused("disk_full", "agent-comm cleanup"):
        attach("sparse", progress=lambda *_: pytest.fail("The copy began."))
    os.unlink("sparse")
    assert kept(spool) == (0, 0)


def test_the_nodes_own_keys_and_spool_are_never_sent(attach, work, spool):
    write_tree(work, {"a": "a"})
    write_tree(spool.home.keys, {"node": "secret"})
    files, warning = attach(work.parent)
    assert list(contents(files).values()) == ["a"] and "keys or mail" in warning
    for path in (spool.home.path, spool.home.spool, f"{spool.home.spool}-shm", spool.home.keys / "node"):
        with refused("invalid_input", "agent-comm backup"):
            attach(path)


def test_a_log_that_grows_is_sent_as_far_as_it_was(attach, work):
    (log := work / "log").write_bytes(data := b"a" * 2 * CHUNK_BYTES)

    def append(*_):
        with log.open("ab") as file:
            file.write(b"more")

    (file,), warning = attach("log", progress=append)
    assert Path(file.path).read_bytes() == data and "Still growing" in warning


@pytest.mark.parametrize("chunks", [1, 2, 3], ids=["shorter", "as long", "longer"])
def test_a_file_that_is_rewritten_while_it_is_read_is_refused(attach, work, spool, chunks):
    (path := work / "out").write_bytes(b"a" * 2 * CHUNK_BYTES)
    os.utime(path, (0, 0))
    with refused("invalid_input", "changed while it was read"):
        attach("out", progress=once(lambda: path.write_bytes(b"b" * chunks * CHUNK_BYTES)))
    assert kept(spool) == (0, 0)


@posix_only
@pytest.mark.parametrize("swap", ["link", "fifo", "linked folder"])
def test_what_takes_a_found_files_place_is_not_read(attach, work, spool, swap):
    write_tree(work, {"first": "a" * CHUNK_BYTES, "in/second": "b", "out/second": "s"})

    def exchange():
        (work / "in/second").unlink()
        if swap == "link":
            (work / "in/second").symlink_to(work / "out/second")
        elif swap == "fifo":
            os.mkfifo(work / "in/second")
        else:
            (work / "in").rmdir()
            (work / "in").symlink_to("out")

    with refused("invalid_input", "Cannot attach"):
        attach("first", "in", progress=once(exchange))
    assert kept(spool) == (0, 0)


def test_an_interrupted_copy_leaves_nothing(attach, work, spool):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_tree(work, {"a": "a"})
    with pytest.raises(KeyboardInterrupt):
        attach("a", progress=interrupt)
    assert kept(spool) == (0, 0)


@needs_git
def test_what_git_ignores_is_left_out_unless_it_is_named_or_tracked(attach, work):
    tree = {".gitignore": "*.o\nbuild/\n", "src/a.c": "", "src/a.o": "", "src/kept.o": "", "build/b.o": ""}
    write_tree(work, tree | {"src/lib/.gitignore": "*.tmp", "src/lib/x.tmp": ""})
    git(work, "init")
    git(work / "src/lib", "init")
    git(work, "add", "-f", "src/kept.o")
    files, warning = attach(".")
    assert set(contents(files)) == {
        f"work/{name}" for name in (".gitignore", "src/a.c", "src/kept.o", "src/lib/.gitignore")
    }
    assert "git ignores" in warning
    assert set(contents(attach("build", "src/a.o")[0])) == {"build/b.o", "a.o"}


@needs_git
@pytest.mark.parametrize("repository", [".", "site"])
def test_a_gitignore_that_lists_what_to_keep_counts_too(attach, work, repository):
    write_tree(work, {"site/.gitignore": "*\n!index.html\n", "site/index.html": "", "site/passwords": ""})
    git(work / repository, "init")
    assert list(contents(attach("site")[0])) == ["site/index.html"]


@needs_git
@posix_only
def test_a_repositorys_settings_run_no_program(attach, work):
    write_tree(work, {"a": "a"})
    git(work, "init")
    git(work, "add", "a")
    git(work, "config", "core.fsmonitor", "touch ran; false")
    assert list(contents(attach(".")[0])) == ["work/a"]
    assert not (work / "ran").exists()


def test_a_repository_is_not_sent_whole_for_want_of_git(attach, work, monkeypatch):
    write_tree(work, {".git/HEAD": "", "a": "a"})
    monkeypatch.setenv("PATH", str(work / "nowhere"))
    with refused("invalid_input", "git cannot say", "one by one"):
        attach(".")


def test_a_file_whose_path_is_longer_than_windows_allows_by_default_is_stored_read_and_removed(attach, spool):
    name = "/".join(["folder-" * 20] * 3)
    (file,), _ = attach(Upload(name, b"deep"))
    assert (file.name, Path(file.path).read_bytes()) == (name, b"deep")
    assert file.path.startswith("\\\\?\\") == (os.name == "nt")
    folders.remove(folders.root(spool.home))
    assert not folders.root(spool.home).exists()
