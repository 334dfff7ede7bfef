import subprocess

import pytest

from agent_comm.node.attachments import sandbox
from agent_comm.node.branches import agent_settings, bundles, changes
from agent_comm.node.branches.git import Git
from support import refused
from support.repositories import Repo, needs_git

pytestmark = needs_git


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
def test_plain_git_reads_our_bundles_even_an_empty_one_and_we_read_its(tmp_path, hashing):
    sender = Repo.create(tmp_path / "sender", f"--object-format={hashing}")
    receiver = Repo.create(tmp_path / "receiver", f"--object-format={hashing}", files={"other": "x"})
    assert receiver.take(sender.bundle(None)) == receiver.take(sender.bundle("main")) == sender.head()
    tip = sender.commit("Second")
    sender.git("bundle", "create", tmp_path / "theirs", "main~..main", "HEAD")
    bundles.unpack(Git(receiver.path), bundle := bundles.read(tmp_path / "theirs"))
    assert (bundle.tip, bundle.branch, receiver.subjects(tip)) == (tip, "main", ["Second", "Begin"])


def test_a_damaged_or_malformed_bundle_is_refused(laptop, desk, tmp_path):
    tip = laptop.commit("Fix")
    whole, empty = laptop.bundle().read_bytes(), laptop.bundle("HEAD").read_bytes()
    header = f"# v2 git bundle\n{tip} refs/heads/a\n".encode()
    for data, why in {
        b"": "not a git bundle",
        b"# v2 git bundle\n--output=x refs/heads/a\n\n": "not a git bundle",
        header + b"@filter=blob:none\n\n": "not a git bundle",
        header + b"1" * 40 + b" refs/heads/b\n\n": "2 branches",
        whole[:-30]: "git refuses it",
        header + empty[empty.index(b"\nPACK") :]: "lacks the commit",
    }.items():
        (tmp_path / "bad").write_bytes(data)
        with refused("bad_bundle", why):
            bundles.unpack(Git(desk.path), bundles.read(tmp_path / "bad"))


def test_a_commit_that_would_write_into_gits_own_folder_is_not_stored(laptop, desk):
    tree = laptop.git("mktree", stdin=f"040000 tree {laptop.head('HEAD^{tree}')}\t.GIT\n")
    laptop.git("update-ref", "HEAD", tip := laptop.git("commit-tree", tree, "-p", "HEAD", "-m", "Bad"))
    with refused("bad_bundle", "hasDotgit"):
        bundles.unpack(Git(desk.path), bundles.read(laptop.bundle()))
    assert not Git(desk.path).present([tip])


def test_a_git_that_hangs_is_ended_with_its_children(origin):
    origin.git("config", "alias.hang", "!sleep 600")
    with refused("git_timeout", "git hang"):
        Git(origin.path).run("hang", seconds=0.2)
    listed = subprocess.run(["ps", "-A", "-o", "args="], capture_output=True, text=True).stdout
    assert f"{origin.path} hang" not in listed


def test_settings_are_known_in_every_spelling_and_other_files_are_not_taken_for_them():
    settings = (".claude", ".CODEX", ".gemini.", "OpenCode.jsonc", ".mcp.json", ".env.local", ".envrc", "CLAUDE~1")
    assert all(map(sandbox.is_agent_setting, (*settings, ".cla\u200cude", "a\\.claude", ".env::$DATA")))
    assert not any(map(sandbox.is_agent_setting, ("CLAUDE.md", ".env.example", ".github", "env", "mcp.json")))


def test_a_change_to_settings_is_seen_through_links_deletions_and_merges(origin):
    def changed(files):
        before, tip = origin.head(), origin.commit("Change", files)
        return agent_settings.changed(git, tip, changes.of(git, tip, [before]))

    git = Git(origin.path)
    origin.write({"shared/claude/settings.json": "{}", "shared/notes": "", "scripts/hook": "", ".mcp.json": "{}"})
    links = {".claude": "via/claude", "via": "shared", "shared/claude/hooks": "../../scripts", ".codex": ".codex"}
    for link, target in links.items():
        (origin.path / link).symlink_to(target)
    origin.commit("The owner's links")
    assert changed({"shared/notes": "x", "README": "x"}) == []
    assert changed({"shared/claude/settings.json": "x", "scripts/hook": "x"}) == [
        "scripts/hook",
        "shared/claude/settings.json",
    ]
    (origin.path / ".mcp.json").unlink()
    (origin.path / "innocent").symlink_to(".gemini/settings.json")
    (origin.path / "via").unlink()
    (origin.path / "via").symlink_to("scripts")
    assert changed({}) == [".mcp.json", "innocent", "via"]
    side = origin.git("commit-tree", "HEAD^{tree}", "-p", "HEAD~", "-m", "Side")
    origin.git("merge", "--no-commit", side)
    before, tip = origin.head(), origin.commit("Merge", {"a/.env": "x"})
    assert agent_settings.changed(git, tip, changes.of(git, tip, [before, side])) == ["a/.env"]
