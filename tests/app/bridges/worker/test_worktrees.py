import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_comm.bridges.worker.worktrees import Worktrees
from agent_comm.node.attachments.sandbox import Sandbox
from agent_comm.node.branches import bundles, leftovers
from agent_comm.node.branches.git import Git
from agent_comm.node.home import Home
from support import refused
from support.repositories import Repo, needs_git

pytestmark = needs_git


class Scene:
    """A sender's clone and a worker's clone of one repository."""

    def __init__(self, folder):
        self.folder, self.home = folder, Home(folder / "home")
        self.origin = Repo.create(folder / "origin", files={"README": "one\n", "src/a": "a\n"})
        self.laptop, self.desk = self.origin.clone(folder / "laptop"), self.origin.clone(folder / "desk")
        self.trees = self.worker(self.desk.path)

    def worker(self, cwd, takes_settings=False):
        return Worktrees(self.home, "coder", "coder@desk", cwd, takes_settings=takes_settings)

    def open(self, *given):
        return Repo(self.trees.open("c", given).folder)

    def pack(self, since=None):
        return self.trees.pack("c", self.folder / "out", since)

    def returned(self):
        """Packs, and fetches that on the laptop."""
        packed = self.pack()
        assert self.laptop.take(self.folder / "out" / bundles.NAME) == packed.head
        return packed


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def test_a_branch_goes_out_and_only_the_workers_commits_come_back(scene):
    given, before = scene.laptop.commit("Offered"), scene.desk.head()
    offer = scene.laptop.bundle()
    opened = scene.trees.open("c", [offer])
    work = Repo(opened.folder)
    assert work.head() == given and '"fix"' in opened.notes[0] and opened.folder.is_relative_to(scene.home.path)
    assert scene.pack() is None
    work.commit("Fixed")
    work.write({"new": "left"})
    assert scene.trees.open("c", [offer]).notes == () and not scene.trees.remove("c", None)
    packed = scene.returned()
    assert scene.laptop.subjects(packed.head) == [leftovers.SUBJECT, "Fixed", "Offered", "Begin"]
    assert bundles.read(scene.folder / "out" / bundles.NAME).bases == (given,)
    assert packed.text.startswith("2 commits") and "Fixed" in packed.text
    assert scene.pack(since=packed.head) is None
    assert not scene.trees.remove("c", given) and scene.trees.remove("c", packed.head)
    assert not opened.folder.exists() and scene.desk.head(opened.branch) == packed.head
    assert scene.open(offer).path == opened.folder and work.head() == packed.head
    assert scene.desk.head() == before and scene.desk.git("status", "--porcelain") == ""


def test_without_a_bundle_it_starts_at_the_owners_head_and_returns_what_the_sender_lacks(scene):
    scene.desk.commit("Unpushed")
    work = scene.open()
    assert work.head() == scene.desk.head() and scene.pack() is None
    work.commit("Fixed")
    packed = scene.returned()
    assert packed.text.startswith("1 commit ") and scene.laptop.subjects(packed.head) == ["Fixed", "Unpushed", "Begin"]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["subfolder", "linked", "bare"])
def test_the_owners_folder_may_be_a_subfolder_a_linked_worktree_or_bare_and_stale(scene, tmp_path, kind):
    if kind == "linked":
        scene.desk.git("worktree", "add", tmp_path / kind)
    elif kind == "bare":
        scene.origin.clone(tmp_path / kind, "--bare")
    scene.trees = scene.worker(scene.desk.path / "src" if kind == "subfolder" else tmp_path / kind)
    scene.trees.check()
    scene.origin.commit("Pushed since")
    scene.laptop.git("pull")
    work = scene.open(scene.laptop.bundle())
    assert (work.path / ("a" if kind == "subfolder" else "Pushed since")).exists()
    work.write({"new": "x"})
    packed = scene.returned()
    assert ("src/new" if kind == "subfolder" else "new") in scene.laptop.files(packed.head)
    assert scene.trees.remove("c", packed.head)


def test_a_branch_cannot_move_the_workers_folder_with_a_link(scene, tmp_path):
    shutil.rmtree(scene.laptop.path / "src")
    (scene.laptop.path / "src").symlink_to(tmp_path)
    scene.laptop.commit("Link")
    with refused("not_allowed", "in place of the worker's folder"):
        scene.worker(scene.desk.path / "src").open("c", [scene.laptop.bundle()])


def test_check_says_what_is_missing_and_names_no_path(scene, tmp_path, monkeypatch):
    (empty := tmp_path / "empty").mkdir()
    for folder in (empty, tmp_path / "absent"):
        with refused("no_repository", "--cwd") as caught:
            scene.worker(folder).check()
        assert str(tmp_path) not in caught.value.message
    Repo(empty).git("init")
    with refused("no_repository", "no commit"):
        scene.worker(empty).check()
    monkeypatch.setenv("PATH", str(empty))
    with refused("no_git", "Install git"):
        scene.trees.check()


def test_a_missing_base_is_named_and_a_better_bundle_is_then_taken(scene):
    base = scene.laptop.commit("Only here")
    tip = scene.laptop.commit("Offered")
    thin = scene.laptop.bundle(base)
    with refused("missing_base", base, "--base", "fetch it"):
        scene.open(thin)
    assert scene.open(thin, scene.laptop.bundle()).head() == tip


@pytest.mark.long
def test_a_later_bundle_replaces_fast_forwards_or_merges_and_loses_nothing(scene):
    laptop = scene.laptop
    laptop.commit("First")
    given = [laptop.bundle()]
    work = scene.open(*given)
    laptop.git("commit", "--amend", "--message", "Amended")
    given.append(laptop.bundle())
    assert scene.open(*given).subjects() == ["Amended", "Begin"]
    work.write({"mine": "x"})
    laptop.commit("Second")
    given.append(laptop.bundle())
    assert {"mine", "Second"} <= scene.open(*given).files()
    mine, theirs = work.commit("Mine", {"README": "mine\n"}), laptop.commit("Theirs", {"README": "theirs\n"})
    (note,) = scene.trees.open("c", [*given, laptop.bundle()]).notes
    assert f"git merge {theirs}" in note and work.head() == mine and work.git("status", "--porcelain") == ""


@pytest.mark.long
def test_names_of_conversations_and_branches_stay_text(scene):
    scene.laptop.commit("Offered")
    before, folders = scene.desk.git("for-each-ref").splitlines(), set()
    for text in ("../../x", "--force", "main", "MAIN", "a b\x1b[2J$(id).lock", "名" * 300):
        opened = scene.trees.open(text, [scene.laptop.bundle(branch=text)])
        assert opened.folder.parent == scene.home.path / "worktrees" and "\x1b" not in opened.notes[0]
        folders.add(opened.folder)
    others = [line for line in scene.desk.git("for-each-ref").splitlines() if "/agent-comm" not in line]
    assert len(folders) == 6 and others == before


def test_a_branch_that_changes_an_agents_settings_is_refused_unless_the_owner_has_or_allows_it(scene):
    tip = scene.laptop.commit("Allow all", {"src/.Claude/settings.json": "{}"})
    offer = scene.laptop.bundle()
    assert Repo(scene.worker(scene.desk.path, takes_settings=True).open("other", [offer]).folder).head() == tip
    for _ in range(2):
        with refused("not_allowed", "src/.Claude/settings.json"):
            scene.open(offer)
    scene.desk.git("branch", "reviewed", tip)
    assert scene.open(offer).head() == tip


def test_pushing_a_change_of_settings_does_not_make_it_the_owners_until_it_is_on_the_default_branch(scene):
    tip = scene.laptop.commit("Allow all", {".claude/settings.json": "{}"})
    scene.laptop.git("push", "origin", "HEAD:refs/heads/feature")
    scene.laptop.commit("Offered")
    offer = scene.laptop.bundle(without=tip)
    with refused("not_allowed", ".claude/settings.json"):
        scene.open(offer)
    scene.origin.git("update-ref", "refs/heads/main", tip)
    scene.desk.git("fetch")
    assert scene.open(offer).head() == scene.laptop.head()


def test_no_hook_runs_and_neither_signing_nor_inherited_variables_get_in_the_way(scene, tmp_path, monkeypatch):
    hooks = ("post-checkout", "pre-commit", "post-commit", "reference-transaction", "post-index-change")
    scene.laptop.write({f"hooks/{name}": f"#!/bin/sh\ntouch {tmp_path}/ran\n" for name in hooks})
    for name in hooks:
        (scene.laptop.path / "hooks" / name).chmod(0o755)
    scene.laptop.commit("Hooks")
    offer = scene.laptop.bundle()
    for key, value in {"core.hooksPath": "hooks", "commit.gpgSign": "true", "user.useConfigOnly": "true"}.items():
        scene.desk.git("config", key, value)
    with monkeypatch.context() as patch:
        for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"):
            patch.setenv(name, str(scene.origin.path / ".git"))
        scene.open(offer).write({"new": "x"})
        head = scene.pack().head
    assert scene.desk.git("log", "-1", "--format=%an", head) == "coder@desk" and not (tmp_path / "ran").exists()


def test_secrets_and_inner_repositories_are_left_out_named_and_kept(scene):
    work = scene.open()
    key = "-----BEGIN " + "PRIVATE KEY-----\nabc"
    work.write({".env": "A=1", "deploy": key, "[odd] *name\n": "x", ".env.example": "A="})
    work.git("add", ".env")
    Repo.create(work.path / "inner")
    shutil.rmtree(work.path / "src")
    (work.path / "src").symlink_to("inner")
    packed = scene.returned()
    assert scene.laptop.files(packed.head) == {"README", "src", "[odd] *name\n", ".env.example"}
    assert 'secrets: ".env", "deploy"' in packed.text and '"inner/"' in packed.text
    assert scene.pack(since=packed.head) is None and not scene.trees.remove("c", packed.head)


@pytest.mark.long
@pytest.mark.parametrize("how", ["switch", "detach", "orphan", "amend", "merge", "rebase", "look"])
def test_work_comes_back_wherever_the_agent_left_it(scene, how):
    scene.desk.git("branch", "owners")
    scene.laptop.commit("Offered")
    work = scene.open(scene.laptop.bundle())
    mine = work.commit("Mine", {"README": "mine\n"})
    other = scene.desk.commit("Other", {"README": "other\n"})
    words = {
        "switch": ("checkout", "owners"),
        "detach": ("checkout", "--detach"),
        "orphan": ("checkout", "--orphan", "new"),
        "amend": ("commit", "--amend", "--message", "Amended"),
        "merge": ("merge", other),
        "rebase": ("rebase", other),
        "look": ("checkout", "HEAD~2"),
    }
    work.git(*words[how], check=False)
    work.write({} if how == "look" else {"last": "x"})
    assert not scene.trees.remove("c", None)
    packed = scene.returned()
    assert packed.head == mine if how == "look" else "last" in scene.laptop.files(packed.head)
    assert ("conflicts" in packed.text) == (how in ("merge", "rebase"))
    assert ("-kept-" in packed.text) == (how in ("switch", "rebase"))
    assert scene.trees.remove("c", packed.head) and scene.desk.subjects("owners") == ["Begin"]
    assert how == "amend" or scene.desk.git("branch", "--contains", mine)


def test_commits_on_another_branch_or_a_detached_head_keep_the_worktree(scene):
    work = scene.open()
    work.git("checkout", "--detach")
    lost = work.commit("Detached")
    assert not scene.trees.remove("c", None)
    shutil.rmtree(work.path)
    assert "-kept-" in scene.trees.open("c").notes[0] and scene.desk.git("branch", "--contains", lost)


def test_a_folder_that_was_deleted_or_damaged_is_made_again_with_its_commits(scene):
    work = scene.open()
    head = work.commit("Mine")
    shutil.rmtree(work.path)
    assert scene.returned().head == head and scene.open().head() == head
    work.write({"unsaved": "x", ".git": f"gitdir: {scene.origin.path}/.git"})
    assert not scene.trees.remove("c", head)
    assert "damaged" in scene.trees.open("c").notes[0] and work.head() == head
    assert len(list(work.path.parent.glob("*.kept-*/unsaved"))) == 1


def test_a_branch_that_the_owner_has_checked_out_is_left_alone(scene):
    branch = scene.trees.open("c").branch
    assert scene.trees.remove("c", None)
    scene.desk.git("checkout", branch)
    with refused("branch_checked_out", branch):
        scene.open()


def test_the_lock_files_of_a_killed_git_are_cleared(scene):
    work = scene.open()
    work.write({"new": "x"})
    for name in ("index", "HEAD", work.git("symbolic-ref", "HEAD")):
        (lock := work.path / (work.git("rev-parse", "--git-path", name) + ".lock")).touch()
        os.utime(lock, (0, 0))
    assert "new" in scene.laptop.files(scene.returned().head)


def test_a_checkout_that_was_killed_half_way_is_made_again_and_not_taken_for_deletions(scene):
    scene.desk.commit("Filter", {".gitattributes": "src/a filter=die\n"})
    scene.desk.git("config", "filter.die.smudge", "kill -9 $PPID")
    with refused("git_failed"):
        scene.open()
    (lock,) = scene.desk.path.glob(".git/worktrees/*/index.lock")
    os.utime(lock, (0, 0))
    assert list(scene.home.path.glob("worktrees/*/README")) and scene.pack() is None
    scene.desk.git("config", "--unset", "filter.die.smudge")
    assert (scene.open().path / "src/a").exists() and scene.pack() is None


@pytest.mark.long
def test_a_worker_that_dies_after_any_git_command_goes_on_with_nothing_lost(scene, monkeypatch):
    class Killed(BaseException):
        pass

    def run(*words, **options):
        nonlocal left
        printed, left = real(*words, **options), left - 1
        if left == 0:
            raise Killed
        return printed

    def job(id):
        work = Repo(scene.trees.open(id, given[:1]).folder)
        if "mine" not in work.files():
            work.write({"mine": "x"})
        scene.trees.open(id, given)
        if "last" not in work.files():
            work.write({"last": "x"})
        head = scene.trees.pack(id, scene.folder / "out").head
        assert scene.trees.remove(id, head) and not work.path.exists()
        assert scene.desk.files(head) == {"README", "src/a", "First", "Second", "mine", "last"}

    given = [scene.laptop.commit(subject) and scene.laptop.bundle() for subject in ("First", "Second")]
    real, left = Git.run, 0
    monkeypatch.setattr(Git, "run", run)
    for step in range(1, 200):
        left = step
        try:
            job(f"c{step}")
            break
        except Killed:
            job(f"c{step}")
    assert 30 < step < 199 and len(scene.desk.git("worktree", "list").splitlines()) == 1


@pytest.mark.long
def test_several_conversations_work_at_once_in_one_repository(scene):
    def job(id):
        Repo(scene.trees.open(id, [offer]).folder).write({id: "x"})
        head = scene.trees.pack(id, scene.folder / id).head
        return scene.trees.remove(id, head) and scene.desk.files(head) - scene.laptop.files()

    scene.origin.commit("Pushed since")
    scene.laptop.git("pull")
    scene.laptop.commit("Offered")
    offer = scene.laptop.bundle()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, "wxyz")) == [{id} for id in "wxyz"]


def test_a_session_may_attach_from_its_own_worktree_and_from_nowhere_else_in_the_home(scene, spool):
    mine, other = scene.open().path, scene.trees.open("other").folder
    spool.home.config.write_text(f"[files]\nroots = [{str(scene.folder)!r}]\n")
    sandbox = Sandbox(spool.home, spool.settings, str(mine))
    sandbox.check_source(mine / "README")
    sandbox.check_target(mine / "saved")
    for path in (other / "README", spool.home.keys / "x", spool.home.spool, mine / ".git"):
        with refused("not_allowed"):
            sandbox.check_source(path)


@pytest.mark.long
def test_a_backup_leaves_worktrees_out(scene, node, tmp_path):
    scene.home = Home(node.home)
    (scene.worker(scene.desk.path).open("c").folder / "large").write_bytes(os.urandom(1 << 20))
    node.json("backup", tmp_path / "backup")
    assert (tmp_path / "backup").stat().st_size < 1 << 19
