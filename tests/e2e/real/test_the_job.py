"""The job that workers are for: three relays, a git repository, the real Claude agent, and a phone's browser."""

import contextlib
import json
import re

import pytest
from playwright.sync_api import expect

from support import wait_until
from support.browser import PHONE, checked_page, chromium, enter
from support.inbox import tap_choice, write
from support.notifications import Service
from support.real.apis import Answer, Call
from support.real.clients import ClaudeCode
from support.real.model import Hold, Model
from support.real.worker import SECONDS, Worker
from support.repositories import Repo

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

CHECK = "test \"$(cat total.txt)\" = 42 && echo '1 check passed'\n"
COMMAND = (
    "echo 42 > total.txt && sh check.sh && git -c user.name=Coder -c user.email=c@example.com commit -qam 'Fix it'"
)


class Mesh:
    """Neither laptop nor desk has an open port, and the relay of one runs only while that of the other does not."""

    def __init__(self, make_node, sandbox):
        self._sandbox = sandbox
        self.hub, self.laptop, self.desk = map(make_node, ("hub", "laptop", "desk"))
        self.hub.serve("--hub", prefix=sandbox.prefix)
        for node in (self.laptop, self.desk):
            self.run(node, "join", self.hub.json("invite")["token"])

    def run(self, node, *arguments, folder="/"):
        return json.loads(self._sandbox.run(*node.command, *arguments, "--json", folder=folder).stdout)

    @contextlib.contextmanager
    def awake(self, node):
        """At the end it goes to sleep, once the hub has all that it has for the other."""
        (other,) = {self.laptop, self.desk} - {node}
        assert other.relay is None
        node.serve("--no-listen", prefix=self._sandbox.prefix)
        yield
        wait_until(lambda: not self._unsent(node, other.id), SECONDS)
        relay, node.relay = node.relay, None
        assert self._sandbox.stop(relay) == 0

    def _unsent(self, node, to):
        with node.spool.read() as db:
            return db.rows("SELECT kind FROM outbox WHERE node = ? AND seq NOT IN (SELECT item FROM relayed)", to)


@pytest.fixture
def model(sandbox, tmp_path):
    with contextlib.closing(Model(sandbox.listener)) as made:
        yield made
    # Shown if the test has failed
    print(*(f"{log.name}:\n{log.read_text()}" for log in tmp_path.glob("*.log")), sep="\n")


@pytest.fixture
def service(sandbox):
    with Service(bound=sandbox.second_listener) as made:
        yield made


@pytest.fixture
def phone(sandbox):
    with chromium(sandbox.on_its_network) as browser, checked_page(browser, **PHONE) as page:
        yield page


def test_a_branch_handed_to_a_sleeping_desk_comes_back_with_commits_and_proof(
    make_node, sandbox, model, service, phone, tmp_path
):
    mesh = Mesh(make_node, sandbox)
    hub, laptop, desk = mesh.hub, mesh.laptop, mesh.desk
    origin = Repo.create(tmp_path / "origin", files={"total.txt": "41\n"})
    hers, theirs = origin.clone(tmp_path / "hers"), origin.clone(tmp_path / "theirs")
    worker = Worker(desk, ClaudeCode(sandbox, model), theirs.path)
    flags = "--worktree", "--permissions", "edits"

    # Some day before: she has set up her phone, and desk has had its worker running.
    hub.json("person", "add", "ada")
    hub.json("person", "notify", "add", service.url)
    enter(phone, hub)
    phone.goto("about:blank")
    with mesh.awake(desk):
        worker.start(*flags)
        wait_until(lambda: hub.agent("coder@desk") and desk.agent("ada@hub"), SECONDS)
        worker.stop()

    hers.git("switch", "--create", "fix-total")
    offered = hers.commit("Add a check", {"check.sh": CHECK})
    objective = model.script(Call("Bash", {"command": COMMAND}), hold := Hold(), Answer("The total is 42."))
    with mesh.awake(laptop):
        wait_until(lambda: laptop.agent("coder@desk"), SECONDS)
        offer = "handoff", "offer", "ana", "coder@desk", objective, "--branch", "fix-total"
        id = mesh.run(laptop, *offer, folder=hers.path)["handoff_id"]
    assert not model.prompts

    with mesh.awake(desk):
        worker.start(*flags)
        wait_until(lambda: service.received, SECONDS)
        assert "total" not in json.dumps(service.received)
        phone.goto(re.search(r"http\S+", service.received[0]["message"])[0])
        blocks = phone.locator(".letters pre")
        expect(blocks.first).to_have_text(COMMAND)
        worktree = Repo(desk.home / blocks.last.inner_text().strip())
        wait_until(lambda: hub.agent("coder@desk")["activity"] == "blocked", SECONDS)
        assert worktree.head() == offered
        tap_choice(phone, "Allow")

        # While the agent is still at work, she writes under the request.
        assert hold.reached.wait(SECONDS)
        assert model.heard("1 check passed")
        note = Call("Write", {"file_path": str(worktree.path / "CHANGES"), "content": "The total is 42.\n"})
        write(phone, f"Say so in CHANGES too. {model.script(note, Answer('CHANGES says so too.'))}")
        wait_until(lambda: [m for m in desk.json("conversation", id)["messages"] if "CHANGES" in m["body"]], SECONDS)
        hold.release.set()
        expect(phone.locator(".letters")).to_contain_text("CHANGES says so too.", timeout=SECONDS * 1000)
        assert model.heard("ada@hub (a person)")
        assert Answer("The total is 42.") in model.prompts[-1].items
        wait_until(lambda: "Submitted" in worker.log.read_text(), SECONDS)
        worker.stop()
    assert worktree.path.exists()

    with mesh.awake(laptop):
        wait_until(lambda: laptop.json("handoff", "show", id)["state"] == "submitted", SECONDS)
        fetched = mesh.run(laptop, "handoff", "fetch", id, "ana", folder=hers.path)
    assert "The total is 42." in fetched["proof"]
    assert "CHANGES says so too." in fetched["proof"]
    assert hers.subjects(fetched["branch"])[1:] == ["Fix it", "Add a check", "Begin"]
    assert [hers.git("show", f"{fetched['branch']}:{name}") for name in ("total.txt", "CHANGES")] == [
        "42",
        "The total is 42.",
    ]
    # Neither device's own checkout was touched.
    assert (hers.head(), theirs.head()) == (offered, origin.head())
    assert hers.git("status", "--porcelain") == theirs.git("status", "--porcelain") == ""

    # Only now that the work is back does desk let go of it.
    with mesh.awake(desk):
        worker.start(*flags)
        wait_until(lambda: not worktree.path.exists(), SECONDS)
        worker.stop()
