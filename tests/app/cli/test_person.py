"""`person`, `inbox`, `answer` and `chat`, as processes at a real terminal."""

import contextlib
import os
import select
import subprocess
import time

import pytest

from agent_comm.node.mail import questions
from agent_comm.node.person import chat, writing
from support import refused, wait_until
from support.persons import Person
from support.teams import Agent


class Terminal:
    def __init__(self, node, *words):
        self._keys, terminal = os.openpty()
        self.process = subprocess.Popen([*node.command, *words], stdin=terminal, stdout=terminal, stderr=terminal)
        os.close(terminal)
        self._seen = b""

    @property
    def screen(self):
        with contextlib.suppress(OSError):
            while select.select([self._keys], [], [], 0)[0] and (chunk := os.read(self._keys, 65536)):
                self._seen += chunk
        return self._seen.decode(errors="replace")

    def type(self, text):
        os.write(self._keys, text.encode())

    def expect(self, text):
        wait_until(lambda: text in self.screen)

    def finish(self):
        wait_until(lambda: (self.screen, self.process.poll() is not None)[1])
        return self.process.returncode, self.screen

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._keys)


@pytest.fixture
def terminal(node):
    node.json("person", "add", "ada")
    with contextlib.ExitStack() as stack:
        yield lambda *words: stack.enter_context(contextlib.closing(Terminal(node, *words)))


def test_a_question_is_listed_read_and_answered_once(node, terminal):
    id = node.json("send", "bob", "human", "Deploy \x1b[2Jnow?", "--choice", "Ship it", "--choice", "Wait")[
        "message_id"
    ]
    assert [id, "question", "bob", "Deploy", r"\x1b[2Jnow?"] == node.cli("inbox").out.splitlines()[1].split()
    shown = node.cli("inbox", id).out
    assert "Choice 1: Ship it\nChoice 2: Wait\n" in shown and f"answer {id} TEXT" in shown

    assert terminal("answer", id, "ship", "it").finish()[0] == 0
    code, screen = terminal("answer", id, "2").finish()
    assert (code, "answered already" in screen) == (1, True)
    (reply,) = node.json("poll", "bob")["messages"]
    assert (reply["body"], reply["from"], reply["from_person"], reply["reply_to"]) == ("Ship it", "ada", True, id)
    assert node.json("inbox", reply["id"])["messages"][0]["question_state"]["answer"] == "Ship it"


def test_reading_marks_as_read_only_at_a_terminal(node, terminal, tmp_path):
    (tmp_path / "log.txt").write_text("all green")
    id = node.json("send", "bob", "human", "Done", "--attach", tmp_path / "log.txt")["message_id"]
    node.json("inbox", id)
    assert node.json("person", "list")["persons"] == [{"name": "ada", "address": "ada@laptop", "unread": 1}]
    assert "log.txt" in terminal("inbox", id).finish()[1]
    assert (node.json("inbox")["unread"], node.json("status", id)["status"]) == (0, "acked")
    node.json("save", id, "ada", "--to", tmp_path / "saved")
    assert (tmp_path / "saved" / "log.txt").read_text() == "all green"


def test_a_question_past_its_deadline_is_not_unread_though_no_relay_runs(node, terminal):
    node.client("bob").send("human", "Now?", choices=["Yes"], ttl_hours=1e-9)
    assert node.json("inbox")["unread"] == 0


def test_reading_the_end_of_a_thread_leaves_the_rest_unread(node, terminal):
    bob = node.client("bob")
    first = bob.send("human", "one")
    last = bob.send("human", "two", conversation_id=first)
    assert "left out" in terminal("inbox", first, "--limit", "1").finish()[1]
    assert [bob.status(id)["status"] for id in (first, last)] == ["queued", "acked"]


def test_a_chat_sends_lines_shows_mail_as_it_comes_and_answers_a_question(node, terminal):
    bob = node.client("bob")
    waiting = bob.send("human", "Are you there?")
    window = terminal("chat", "bob")
    window.expect("Are you there?")
    window.type("Grüße\nand a second line\n")
    (said,) = bob.poll(wait=30)
    assert (said.body, said.from_person, said.reply_to) == ("Grüße\nand a second line", True, waiting)

    question = bob.reply(said, "Which one?", choices=["Left", "Right"])
    window.expect("Your next line answers")
    readable_at = time.time() + chat.READING_SECONDS
    wait_until(lambda: time.time() > readable_at)
    window.type("2\n")
    assert [(m.body, m.reply_to) for m in bob.poll(wait=30)] == [("Right", question)]
    window.type("\x04")
    assert window.finish()[0] == 0
    assert node.json("inbox")["unread"] == 0


def show(talk):
    """The ids of what a chat would print now."""
    found = talk.news()
    for message in found:
        talk.shown(message)
    return [message.id for message in found]


def test_the_question_that_a_line_answers_is_always_the_last_message_on_the_screen(node, terminal):
    bob = node.client("bob")
    first = bob.send("human", "rm -rf data", subject="May I?", choices=["Allow", "Deny"])
    bob.send("human", "ls docs", subject="May I?", choices=["Allow", "Deny"])
    window = terminal("chat", "bob")
    window.expect(f"answers {first}")
    bob.send("human", "pwd", subject="May I?")
    wait_until(lambda: window.screen.count(f"answers {first}") == 2)
    assert "ls docs" not in window.screen and "rm -rf data" in window.screen.partition("pwd")[2]


def test_what_was_typed_for_one_question_does_not_answer_the_next(node, terminal):
    bob = node.client("bob")
    first, second = (bob.send("human", command, choices=["Allow", "Deny"]) for command in ("ls", "rm -rf data"))
    window = terminal("chat", "bob")
    window.expect(f"answers {first}")
    window.type("allow")
    window.expect("allow")
    questions.withdraw(node.spool, "bob", first, "Not needed.")
    window.expect(f"answers {second}")
    readable_at = time.time() + chat.READING_SECONDS
    wait_until(lambda: time.time() > readable_at)
    window.type("\ndeny\n")
    assert [(m.reply_to, m.body) for m in bob.poll(wait=30)] == [(second, "Deny")]


def test_a_line_answers_only_the_question_that_the_person_could_read(network):
    home = network.add("home")
    ada, bob = Person(home), Agent(home, "bob")
    Agent(home, "eve").send("human", "Not in this chat")
    first, second, third = (bob.send("human", choices=["Yes", "No"]) for _ in range(3))
    talk = chat.Chat(home.spool, None, "bob")
    assert (show(talk), show(talk)) == ([first], [])
    with refused("not_confirmed", "while you typed"):
        talk.say("yes")

    network.clock.advance(5)
    questions.withdraw(home.spool, "bob", first, "Not needed.")
    with refused("question_closed"):
        talk.say("yes")
    assert (talk.closed_question(), show(talk)) == ("The question was withdrawn. Not needed.", [second])
    writing.answer(home.spool, second, "no")
    assert (talk.closed_question(), show(talk)) == ("The question was answered.", [third])
    network.clock.advance(5)
    talk.say("yes")
    assert [(m.reply_to, m.body) for m in bob.mail()] == [(second, "No"), (third, "Yes")]
    assert ada.unread() == 1


def test_with_several_persons_on_a_node_a_command_asks_which(node, terminal):
    node.json("person", "add", "ben")
    id = node.json("send", "bob", "ben", "Hello")["message_id"]
    assert node.cli("inbox", "--json").json["error"] == "ambiguous_address"
    assert node.json("inbox", "--person", "Ben")["unread"] == 1
    assert node.cli("inbox", id, "--person", "ada", "--json").json["error"] == "unknown_message"
    assert terminal("answer", id, "Hi").finish()[0] == 0
    assert node.json("poll", "bob")["messages"][0]["from"] == "ben"
