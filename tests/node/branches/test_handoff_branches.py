import pytest

from agent_comm.node.attachments.finding import Renamed, Upload
from agent_comm.node.branches import bundles, sending
from agent_comm.node.team import handoff_files
from support import refused
from support.files import kept
from support.repositories import Repo, needs_git
from support.teams import Agent, trio

pytestmark = needs_git


@pytest.fixture
def agents(node):
    return [Agent(node, name) for name in ("ana", "bob", "cy")]


def offer(agent, repo, branch="HEAD", **options):
    files = sending.Files(branch=branch, repo=repo.path, **options)
    return sending.offer(agent.device.spool, agent.name, files, "bob", objective="Fix it")


def taken_up(agents, laptop, desk):
    """ana has offered a commit, and bob works on it."""
    ana, bob, _ = agents
    laptop.commit("Offered")
    id = offer(ana, laptop)["handoff_id"]
    bob.handoffs.accept(id)
    desk.git("switch", bob.handoffs.fetch(id, repo=desk.path)["branch"])
    return id


def mail_bundle(agent, to, id, repo, **options):
    attachment = Renamed(bundles.NAME, repo.bundle())
    with handoff_files.staged(agent.device.spool, [attachment]) as files:
        agent.send(to, conversation_id=id, files=files, **options)


def subjects(fetched):
    return [commit["subject"] for commit in fetched["commits"]]


def test_a_branch_goes_out_and_comes_back_and_fetch_touches_no_working_tree(agents, laptop, desk):
    ana, bob, _ = agents
    id = taken_up(agents, laptop, desk)
    assert ana.handoffs.show(id)["baton"]["deliverable"] == "Commits on the branch fix"
    with refused("no_commits", "Nothing has been submitted"):
        ana.handoffs.fetch(id, repo=laptop.path)
    head = desk.commit("Fixed")
    desk.git("push", "origin", "HEAD")
    sent = bob.handoffs.submit(id, proof="3 passed", branch="HEAD", repo=desk.path, attachments=[Upload("log", b"")])
    assert sent["branch"]["count"] == 1
    assert [each["name"] for each in ana.handoffs.show(id)["files"][1]["attachments"]] == [bundles.NAME, "log"]
    laptop.write({"README": "edited"})
    before = laptop.head(), (laptop.path / ".git/index").read_bytes()
    first, again = (ana.handoffs.fetch(id, repo=laptop.path) for _ in range(2))
    assert again == first | {"changed": False} and first["changed"] and "warning" not in first
    assert (first["state"], first["proof"], subjects(first)) == ("submitted", "3 passed", ["Fixed"])
    assert laptop.head(f"handoff/{id}") == head and f"handoff approve {id} ana" in first["next"][2]
    assert (laptop.head(), (laptop.path / ".git/index").read_bytes()) == before
    assert (laptop.path / "README").read_text() == "edited" and not (laptop.path / "Fixed").exists()

    laptop.git("reset", "--hard", head)
    laptop.commit("Reviewed")
    assert ana.handoffs.reopen(id, branch="fix", repo=laptop.path)["branch"]["count"] == 1
    with refused("branch_checked_out", f"git merge --ff-only {laptop.head()}"):
        bob.handoffs.fetch(id, repo=desk.path)
    assert desk.head() == head and subjects(bob.handoffs.fetch(id, repo=desk.path, branch="review")) == ["Reviewed"]


@pytest.mark.long
def test_a_pass_gives_the_next_agent_all_that_is_not_pushed(agents, origin, laptop, desk, tmp_path):
    _, bob, cy = agents
    id = taken_up(agents, laptop, desk)
    desk.commit("Half")
    bob.handoffs.pass_to(id, "cy", branch="HEAD", repo=desk.path)
    fetched = cy.handoffs.fetch(id, repo=origin.clone(tmp_path / "pi").path)
    assert subjects(fetched) == ["Half", "Offered"] and f"handoff accept {id} cy" in fetched["next"][1]


def test_fetch_takes_the_owners_later_mail_but_nobody_elses_and_never_overwrites(agents, laptop, desk):
    ana, bob, cy = agents
    id = taken_up(agents, laptop, desk)
    desk.commit("Fixed")
    bob.handoffs.submit(id, branch="HEAD", repo=desk.path)
    assert not ana.handoffs.fetch(id, repo=laptop.path)["after_submission"]
    later = desk.commit("Corrected")
    mail_bundle(bob, "ana", id, desk)
    desk.commit("Not the newest")
    mail_bundle(bob, "ana", id, desk, timestamp="2001-01-01T00:00:00Z")
    mail_bundle(cy, "ana", id, desk)
    fetched = ana.handoffs.fetch(id, repo=laptop.path)
    assert (fetched["head"], fetched["changed"], fetched["after_submission"]) == (later, True, True)
    assert "after the submission" in fetched["warning"]

    laptop.git("switch", "--create", "ahead", later)
    mine = laptop.commit("Mine")
    assert "already" in ana.handoffs.fetch(id, repo=laptop.path, branch="ahead")["warning"]
    mail_bundle(bob, "ana", id, desk)
    with refused("diverged", "--as"):
        ana.handoffs.fetch(id, repo=laptop.path, branch="ahead")
    assert laptop.head("ahead") == mine
    for name in ("--force", "../x", "HEAD", "a b", "@{-1}", "fix/below"):
        with refused("invalid_input"):
            ana.handoffs.fetch(id, repo=laptop.path, branch=name)


@pytest.mark.long
def test_a_submission_without_commits_is_told_apart_from_commits_before_and_after_it(agents, laptop, desk):
    ana, bob, _ = agents
    id = taken_up(agents, laptop, desk)
    bob.handoffs.submit(id)
    with refused("no_commits", "bob submitted no commits"):
        ana.handoffs.fetch(id, repo=laptop.path)
    desk.commit("Later")
    mail_bundle(bob, "ana", id, desk)
    assert ana.handoffs.fetch(id, repo=laptop.path)["after_submission"]
    ana.handoffs.reopen(id)
    assert "has been reopened" in ana.handoffs.fetch(id, repo=laptop.path)["warning"]
    bob.handoffs.submit(id)
    assert "These came before it" in ana.handoffs.fetch(id, repo=laptop.path)["warning"]


def test_fetch_promises_no_submission_of_work_that_is_blocked(agents):
    ana, bob, _ = agents
    bob.handoffs.accept(id := ana.handoffs.offer("bob", "Fix it", deliverable="Commits"))
    bob.handoffs.block(id, "No database")
    with refused("no_commits", "Nothing has been submitted: the handoff is blocked. See"):
        ana.handoffs.fetch(id)


def test_a_pushed_branch_travels_as_its_name_and_a_stale_clone_is_told_which_commit_it_lacks(agents, laptop, desk):
    ana, bob, _ = agents
    tip = laptop.commit("Pushed")
    laptop.git("push", "origin", "fix")
    offered = offer(ana, laptop)
    assert offered["branch"]["count"] == 0 and offered["branch"]["size"] < 200
    with refused("missing_base", tip, "git fetch", "--base"):
        bob.handoffs.fetch(offered["handoff_id"], repo=desk.path)
    assert subjects(bob.handoffs.fetch(offer(ana, laptop, base="main")["handoff_id"], repo=desk.path)) == ["Pushed"]
    assert bob.handoffs.fetch(offered["handoff_id"], repo=desk.path)["head"] == tip


@pytest.mark.long
def test_without_a_remote_all_history_goes_but_for_what_a_shallow_clone_lacks(agents, origin, tmp_path):
    ana, bob, _ = agents
    origin.commit("Second")
    (empty := tmp_path / "empty").mkdir()
    Repo(empty).git("init")
    assert subjects(bob.handoffs.fetch(offer(ana, origin)["handoff_id"], repo=empty)) == ["Second", "Begin"]
    shallow = origin.clone(tmp_path / "shallow", "--depth=1")
    shallow.git("remote", "remove", "origin")
    shallow.commit("Third")
    assert subjects(bob.handoffs.fetch(offer(ana, shallow)["handoff_id"], repo=empty)) == ["Third"]


def test_a_branch_counts_before_a_tag_and_any_name_stays_text(agents, laptop):
    ana, *_ = agents
    laptop.git("tag", "fix")
    tip = laptop.commit("Fix")
    for name in ("--upload-pack=x", "$(id);'\"`x`", "été/名"):
        laptop.git("update-ref", f"refs/heads/{name}", tip)
        assert offer(ana, laptop, name)["branch"]["name"] == name
    assert offer(ana, laptop, "fix")["branch"]["head"] == tip
    laptop.git("switch", "--detach")
    assert offer(ana, laptop)["branch"] | {"size": 0} == {"name": "HEAD", "head": tip, "count": 1, "size": 0}
    remote = offer(ana, laptop, "origin/main")
    assert remote["branch"]["name"] == "origin/main"
    deliverable = ana.handoffs.show(remote["handoff_id"])["baton"]["deliverable"]
    assert deliverable == f"Commits on top of {laptop.head('origin/main')[:12]}"


def test_the_sender_is_warned_of_what_does_not_travel_and_of_secrets(agents, laptop):
    laptop.commit("Files", {".gitattributes": "*.bin filter=lfs\n", ".env": "A=1"})
    laptop.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    laptop.git("commit", "--message", "Submodule")
    laptop.write({"draft": "x"})
    warning = offer(agents[0], laptop)["warning"]
    assert all(words in warning for words in ('"draft"', 'pushed: "vendor"', "LFS", 'secrets: ".env"'))
    assert "draft" not in offer(agents[0], laptop, "main").get("warning", "")


def test_a_mistake_is_explained_and_nothing_is_stored(node, laptop, tmp_path):
    node.configure("[limits]\nattachment_bytes = 200\n")
    ana, _ = Agent(node, "ana"), Agent(node, "bob")
    laptop.commit("Fix")
    with refused("unknown_branch", 'Did you mean "fix"?'):
        offer(ana, laptop, "fxi")
    with refused("unknown_branch", "The base"):
        offer(ana, laptop, base="--all")
    with refused("no_repository", "--repo"):
        offer(ana, Repo(tmp_path))
    with refused("invalid_input", "--branch"):
        offer(ana, laptop, None)
    with refused("limit_exceeded", "1 commit;", "--base", "attachment_bytes"):
        offer(ana, laptop)
    assert ana.handoffs.list() == [] and kept(node.spool) == (0, 0)


@pytest.mark.long
def test_fetch_says_that_files_are_on_their_way_and_takes_them_once_they_are_here(network, laptop, desk, monkeypatch):
    ana, bob, _ = trio(network)
    tip = laptop.commit("Offered")
    id = ana.handoffs.offer("bob@desk", "Fix it", branch="fix", repo=laptop.path)
    with monkeypatch.context() as slow:
        slow.setattr(network, "move_blocks", lambda device, peer: None)
        network.settle()
    with refused("on_the_way", "ana@laptop's offer"):
        bob.handoffs.fetch(id, repo=desk.path)
    network.settle()
    assert bob.handoffs.fetch(id, repo=desk.path)["head"] == tip


def test_the_commands_need_no_deliverable_and_print_commits_as_text(node, agents, laptop, desk, monkeypatch):
    laptop.commit("Offered")
    monkeypatch.chdir(laptop.path)
    offered = node.cli("handoff", "offer", "ana", "bob", "Fix it", "--branch", "fix")
    _, id = offered.out.split()
    assert "Branch: fix at" in offered.err and "1 commit," in offered.err
    node.json("handoff", "accept", id, "bob")
    assert node.json("handoff", "fetch", id, "bob", "--repo", desk.path, "--as", "work")["branch"] == "work"
    desk.git("switch", "work")
    head = desk.commit("Fixed \x1b[2J", {".claude/settings.json": "{}"})
    node.json("handoff", "submit", id, "bob", "--proof", "3 passed", "--branch", "work", "--repo", desk.path)
    fetched = node.cli("handoff", "fetch", id, "ana")
    for words in (f"Branch: handoff/{id} at {head[:12]}", "Fixed \\x1b[2J", "State: submitted", "Proof: 3 passed"):
        assert words in fetched.out
    assert f"git merge handoff/{id}" in fetched.out and ".claude/settings.json" in fetched.err
