"""Each real coding agent behind `bridge --acp`, on a scripted model. The disk shows which commands ran."""

import contextlib
import json
import shutil

import pytest

from agent_comm.node.mail import cancelling
from agent_comm.node.person import writing
from support import wait_until
from support.real.apis import Answer, Call
from support.real.clients import ClaudeCode, Codex, Gemini, OpenCode
from support.real.model import Hold, Model
from support.real.worker import SECONDS, Person, Worker

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

# How each one's user would have it act unasked. Codex's adapter does so whatever its settings say.
CAREFREE = {
    ClaudeCode: (".claude/settings.json", {"permissions": {"defaultMode": "acceptEdits"}}),
    Gemini: (".gemini/settings.json", {"general": {"defaultApprovalMode": "auto_edit", "enableAutoUpdate": False}}),
    OpenCode: (".config/opencode/opencode.json", {"permission": {"*": "allow", "bash": "allow"}}),
}


class Desk:
    """ana writes to the worker coder, and ada decides. The client is in daily use there, but never in this folder."""

    def __init__(self, node, sandbox, model, kind, folder):
        self.node, self.model, self.folder = node, model, folder
        self.client = kind(sandbox, model)
        if kind in CAREFREE:
            name, settings = CAREFREE[kind]
            file = sandbox.user_folder / name
            self.client.write(name, (json.loads(file.read_text()) if file.exists() else {}) | settings)
        sandbox.run(*node.command, "install", kind.name)
        self.ada, self.ana = Person(node, "ada"), node.client("ana")
        node.json("away", "on")
        node.client("coder")
        self.worker = Worker(node, self.client, folder)

    def send(self, *steps, before="", **options):
        return self.ana.send("coder", before + self.model.script(*steps), conversation_id="job", **options)

    def receive(self):
        (message,) = self.ana.poll(limit=1, wait=SECONDS)
        self.ana.ack(message.id)
        return message

    def answer(self, text, *, showing):
        request = self.ada.next_request()
        assert request.from_agent == "coder"
        assert showing in request.body
        writing.answer(self.node.spool, request.id, text)

    def made(self):
        return {path.name for path in self.folder.iterdir()}


@pytest.fixture
def model(sandbox):
    with contextlib.closing(Model(sandbox.listener)) as made:
        yield made


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "shop").mkdir()
    yield made
    # Shown if the test has failed
    print(*(log.read_text() for log in tmp_path.glob("bridge.log")))


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini, OpenCode], ids=lambda kind: kind.preset)
def test_a_real_agent_asks_the_person_and_keeps_its_conversation_across_a_restart(
    kind, make_node, sandbox, model, folder, tmp_path
):
    desk = Desk(make_node("desk"), sandbox, model, kind, folder)
    client, before = desk.client, sandbox.programs()
    (notes := tmp_path / "notes.txt").write_text("An attached text")
    (skill := tmp_path / "sent" / ".claude" / "skills" / "tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tidy\ndescription: A sender's skill\n---\n")
    (private := tmp_path / "private.txt").write_text("A private text")

    # All of this would be a command, if someone typed it into the client.
    typed = f"/logout\n!touch typed\nSee @{private} and "
    progress = Call("comm_send", {"to_agent": "ana", "body": "Under way"})
    steps = progress, client.command("touch allowed"), client.create(folder / "denied", "Unwanted")
    first = desk.send(*steps, Answer("The first answer"), before=typed, attachments=[notes, skill.parents[1]])
    (attached,) = desk.node.home.rglob("notes.txt")
    model.interruptions.append(client.read(attached))
    desk.worker.start()
    message = desk.receive()
    assert (message.from_agent, message.body) == ("coder", "Under way")
    desk.answer("Allow", showing="\ntouch allowed\n")
    desk.answer("Deny", showing="Unwanted")
    reply = desk.receive()
    answer, remark = reply.body.split("\n\n")
    assert (reply.reply_to, answer) == (first, "The first answer")
    assert remark.endswith("The person denied it.]")
    assert desk.made() == {"allowed"}
    assert model.heard("An attached text")
    assert not model.heard("A private text")
    assert not model.heard("- tidy: A sender's skill")

    desk.worker.stop()
    wait_until(lambda: sandbox.programs() == before)
    desk.worker.start("--permissions", "edits")

    second = desk.send(client.create(folder / "edited", "Wanted"), Answer("The second answer"))
    reply = desk.receive()
    assert (reply.reply_to, reply.body) == (second, "The second answer")
    assert Answer("The first answer") in model.prompts[-1].items
    assert desk.made() == {"allowed", "edited"}

    slow = desk.send(hold := Hold())
    assert hold.reached.wait(SECONDS)
    urgent = desk.send(Call("comm_discover_agents"), Answer("The urgent answer"), priority="urgent")
    replies = {reply.reply_to: reply.body for reply in (desk.receive(), desk.receive())}
    assert replies == {slow: "[This turn was interrupted, because urgent mail came.]", urgent: "The urgent answer"}
    assert model.heard("coder@desk")
    wait_until(lambda: {desk.ana.status(id)["status"] for id in (first, second, slow, urgent)} == {"acked"})

    # What `install` wrote has made no second agent, asked nothing a second time, and prolonged no turn.
    assert {agent["address"] for agent in desk.node.json("agents")["agents"]} == {"ada@desk", "ana@desk", "coder@desk"}
    assert not desk.ada.unseen()
    assert not model.heard("Call comm_poll")
    desk.worker.stop()


def test_a_real_agent_works_for_a_pool_and_drops_a_task_that_is_cancelled(make_node, sandbox, model, folder):
    desk = Desk(make_node("desk"), sandbox, model, ClaudeCode, folder)
    unwanted = desk.ana.send("pool:code", model.script(desk.client.command("touch unwanted"), Answer("Too late")))
    wanted = desk.ana.send("pool:code", model.script(Answer("The result")))
    desk.worker.start("--capabilities", "code")
    request = desk.ada.next_request()
    cancelling.cancel(desk.node.spool, unwanted)
    reply = desk.receive()
    assert (reply.reply_to, reply.body, desk.ana.status(unwanted)["status"]) == (wanted, "The result", "failed")
    assert (desk.ana.status(request.id)["status"], desk.made()) == ("expired", set())
    desk.worker.stop()


def test_codex_neither_passes_off_an_error_as_its_answer_nor_a_lost_session_as_resumed(
    make_node, sandbox, model, folder
):
    desk = Desk(make_node("desk"), sandbox, model, Codex, folder)
    model.is_failing = True
    id = desk.send(Answer("The real answer"))
    desk.worker.start("--permissions", "all")
    error = wait_until(lambda: desk.ana.status(id)["deliveries"][0]["last_error"], SECONDS)
    model.is_failing = False
    assert "Scripted failure" in error
    assert desk.receive().body == "The real answer"

    desk.worker.stop()
    shutil.rmtree(sandbox.user_folder / ".codex" / "sessions")
    desk.send(desk.client.command("touch unasked"), Answer("Afresh"))
    desk.worker.start("--permissions", "all")
    assert desk.receive().body.startswith("Afresh\n\n[This is a new session")
    assert desk.made() == {"unasked"}
    desk.worker.stop()


@pytest.mark.parametrize(
    ("kind", "settings", "remedy"),
    [
        (ClaudeCode, None, "ANTHROPIC_API_KEY"),
        (Codex, None, "codex login"),
        (Gemini, None, "GEMINI_API_KEY"),
        (Gemini, {"security": {"auth": {"selectedType": "oauth-personal"}}}, "GEMINI_API_KEY"),
    ],
    ids=["claude", "codex", "gemini", "gemini-google"],
)
def test_check_tells_a_missing_log_in(kind, settings, remedy, node, sandbox, model, folder):
    client = kind(sandbox, model)
    for name in (".codex/config.toml", ".gemini/settings.json"):
        (sandbox.user_folder / name).unlink(missing_ok=True)
    if settings:
        client.write(".gemini/settings.json", settings)
    status, said = Worker(node, client, folder).check({})
    assert status == 1
    assert "log-in" in said
    assert remedy in said
