"""No program can write as the person, or read or acknowledge their mail, by any way in."""

import contextlib
import json

import httpx
import pytest

from agent_comm import Client
from agent_comm.mcp import tools
from agent_comm.node.mail import attachments, conversations, status
from agent_comm.node.mail.messages import Draft
from agent_comm.node.person import admin, inbox, writing
from support import refused
from support.api import Program
from support.nodes import Node
from support.persons import Person
from support.teams import Agent

SECRET = "the-vault-code-is-4711"
CLAIMS = {"from_person": True, "metadata": {"from_person": True, "extra": {"from_person": True}}}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A relay whose person ada has an open question from bob, with a file."""
    folder = tmp_path_factory.mktemp("private")
    with contextlib.closing(Node(folder / "home", "home")) as node:
        admin.add(node.spool, "ada")
        (folder / "plan.txt").write_text(SECRET)
        options = {"subject": SECRET, "payload_data": {"code": SECRET}, "attachments": [folder / "plan.txt"]}
        node.question = node.client("bob").send("human", SECRET, choices=["Yes", SECRET], **options)
        yield node.serve()
    assert "Traceback" not in node.log.read_text()


@pytest.fixture(autouse=True)
def untouched(request):
    """After each test the question is still open and unread, and no mail on the node is a person's."""
    yield
    if "home" in request.fixturenames:
        node = request.getfixturevalue("home")
        (delivery,) = status.message_status(node.spool, node.question)["deliveries"]
        assert (delivery["status"], delivery["attempt"]) == ("queued", 0)
        assert inbox.thread(node.spool, "ada", node.question, 10)[1][node.question]["state"] == "open"
        with node.spool.read() as db:
            assert db.value("SELECT count(*) FROM messages WHERE from_person OR sender = 'ada'") == 0


def arguments_for(tool, actor, home, folder):
    """Calls of a tool that name the person's mail in every argument that could take it."""
    known = {
        **dict.fromkeys(("from_agent", "agent_id"), actor),
        **dict.fromkeys(("message_id", "conversation_id", "reply_to"), home.question),
        **dict.fromkeys(("to_agent", "to"), "bob"),
        "body": "Yes",
        "name": "ada",
        "source": "ada",
        "address": "ada",
        "profile": "person",
    }
    usual = {name: known[name] for name in tool.arguments if name in known}
    if "action" in tool.arguments:
        calls = [usual | {"action": action} for action in tool.arguments["action"]["enum"]]
        return [*calls, {"agent_id": actor, "action": "frame", "message_id": home.question}]
    extras = [{}, {"from_person": True}]
    if "save_to" in tool.arguments:
        extras += [{"save_to": str(folder)}, {"body_offset": 0, "payload_offset": 0}, {"attachment_offset": 0}]
    if "attachments" in tool.arguments:
        extras.append(
            {"to_agent": "eve", "attachments": [attachments.of_message(home.spool, home.question, "bob")[0].path]}
        )
    return [usual | extra for extra in extras]


@pytest.mark.anyio
@pytest.mark.parametrize("bound", [[], ["--agent", "eve"]])
async def test_no_tool_reaches_the_persons_mail(home, tmp_path, bound):
    home.client("eve")
    offered = [tool for toolset in ("comm", "team") for tool in tools.load(toolset) if tool.name != "comm_deregister"]
    async with home.mcp("--toolsets", "comm,team", *bound, cwd=tmp_path) as call:
        for actor in ("ada", " ADA@home", "human", "agent-comm", "eve"):
            for tool in offered:
                for arguments in arguments_for(tool, actor, home, tmp_path):
                    result = await call(tool.name, **arguments)
                    assert SECRET not in json.dumps(result) and "plan.txt" not in json.dumps(result.get("messages"))
                    assert "from_person" not in json.dumps(result.get("messages"))
        assert not (await call("comm_deregister", agent_id="ada"))["success"]
    assert not list(tmp_path.iterdir())
    assert admin.listing(home.spool)["count"] == 1


@pytest.mark.anyio
async def test_the_asker_still_reads_its_own_question_and_is_told_what_from_person_means(home):
    async with home.mcp("--agent", "bob") as call:
        assert (await call("comm_message_status", message_id=home.question))["body"] == SECRET
        (question, *_) = (await call("comm_get_conversation", conversation_id=home.question))["messages"]
        assert question["choices"] == ["Yes", SECRET]
        assert "from_person" in call.client.instructions and "`human`" in call.client.instructions


def test_no_sdk_call_reaches_it(home, tmp_path):
    for name in ("ada", "Ada@home"):
        with refused("not_allowed", "person"):
            Client(name, home.home)
    with refused("name_taken"):
        Client("human", home.home)
    with refused("invalid_input"):
        Client("mallory", home.home, profile="person")
    eve = home.client("eve")
    assert [m for m in eve.conversation(home.question) if m.id == home.question] == []
    assert SECRET not in json.dumps(eve.status(home.question))
    for attempt in (lambda: eve.ack(home.question), lambda: eve.nack(home.question)):
        with refused("wrong_agent"):
            attempt()
    with refused("wrong_agent"):
        eve.save(home.question, tmp_path)
    with refused("not_allowed"):
        eve.rename("ada")
    with refused("invalid_input", "from_person"):
        eve.send_many([{"to": "bob", "body": "Yes", "from_person": True}])


def test_no_command_for_agents_acts_as_the_person(home):
    id = home.question
    for words in (
        ("send", "ada", "bob", "Yes", "--reply-to", id),
        ("poll", "ada"),
        ("ack", id, "ada"),
        ("register", "ada"),
        ("rename", "ada", "eve2"),
        ("deregister", "ada"),
        ("token", "create", "ada"),
        ("relay", "gen-secret", "ada"),
        ("signal", "add", "ada", "--to", "bob"),
        ("bridge", "ada", "--exec", "cat", "--once"),
        ("answer", id, "Yes"),
        ("answer", id, "--dismiss"),
        ("chat", "bob"),
    ):
        assert home.cli(*words, "--json", stdin=b"Yes\n").json["error"] == "not_allowed", words


def test_no_route_reaches_it(home):
    eve, id = Program(home, "eve"), home.question
    assert eve.send("bob", "Yes", routing={"reply_to": id}, **CLAIMS).status_code == 200
    answers = [
        eve.post("/send", {"from": "ada", "to": "bob", "body": "Yes"}),
        *(eve.get("poll", "ada"), eve.get("status", id), eve.post("/ack", {"message_id": id})),
        Program(home, "ada", eve.secret).get("poll", "ada"),
    ]
    for answer in answers:
        assert SECRET not in answer.text and not answer.json().get("ok")
    assert SECRET not in eve.get("reply", id).text


def test_no_token_of_an_agent_or_signal_reaches_it(home):
    token = home.json("token", "create", "eve")["token"]
    signal = home.json("signal", "add", "ci", "--to", "bob")
    with httpx.Client(trust_env=False, timeout=60) as http:

        def post(url, token, body):
            accept = "application/json, text/event-stream"
            return http.post(url, json=body, headers={"authorization": f"Bearer {token}", "accept": accept})

        assert post(signal["url"], signal["token"], {"body": "Yes", "from_person": True}).status_code == 400
        assert post(signal["url"], signal["token"], {"body": "Yes", "data": CLAIMS}).status_code == 200
        for name, arguments in (
            ("comm_poll", {"agent_id": "ada"}),
            ("comm_message_status", {"message_id": home.question}),
            ("comm_get_conversation", {"conversation_id": home.question}),
        ):
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
            answer = post(f"{home.url}/mcp", token, call)
            assert answer.status_code == 200 and SECRET not in answer.text
        for each in (token, signal["token"]):
            for action in ("sign-in", "send", "search"):
                asked = {"from": "ada", "to": "bob", "body": "Yes", "text": "vault"}
                assert post(f"{home.url}/dashboard/api/{action}", each, asked).status_code == 401


def test_a_document_in_a_mail_folder_is_no_persons(node):
    node.configure('transport = "file"')
    bob = node.client("bob")
    (node.home / "inboxes" / "bob" / "inbox").mkdir(parents=True)
    document = {"from": "ada", "to": "bob", "body": "Yes", "from_person": True}
    (node.home / "inboxes" / "bob" / "inbox" / "note.json").write_text(json.dumps(document))
    assert [(message.body, message.from_person) for message in bob.poll(wait=10)] == [("Yes", False)]


def test_what_a_guests_person_writes_arrives_as_a_guests_mail(network):
    home = network.add("home")
    visitor = network.add("visitor", home, guest=True)
    bob, pat = Agent(home, "bob"), Person(visitor, "pat")
    network.settle()
    id = bob.send("pat@visitor", choices=["Yes", "No"])
    network.settle(2)
    assert "guest" in pat.answer(id, "yes").warning
    network.settle(2)
    assert [(message.body, message.guest, message.from_person) for message in bob.mail()] == [("Yes", True, False)]


def test_what_the_person_wrote_to_another_node_is_private_too(network):
    home, desk = network.mesh("home", "desk")
    ada, _ = Person(home), Agent(desk, "bob")
    network.settle(2)
    id = writing.send(home.spool, ada.name, Draft("bob", SECRET)).id
    for reader in (None, "eve"):
        assert conversations.page(home.spool, id, reader=reader).messages == []
        assert "body" not in status.message_status(home.spool, id, reader=reader)


def test_a_program_with_no_node_asks_the_person_and_reads_the_mark(node):
    admin.add(node.spool, "ada")
    program = Program(node.serve(), "bot")
    with Client("bot", relay_url=node.url, secret=program.secret) as bot:
        id = bot.send("human", "Deploy?", choices=["Yes", "No"])
        assert inbox.threads(node.spool)["threads"][0]["question"] == {"id": id, "choices": ["Yes", "No"]}
        writing.answer(node.spool, id, "2")
        node.client("bob").send("bot", "And you?", choices=["Fine"])
        assert [(m.body, m.from_person, m.choices) for m in bot.poll()] == [
            ("No", True, []),
            ("And you?", False, ["Fine"]),
        ]


def test_a_mail_folder_called_human_gets_none_of_the_persons_mail(node):
    node.configure('transport = "file"')
    admin.add(node.spool, "ada")
    (node.home / "inboxes" / "human" / "inbox").mkdir(parents=True)
    id = node.client("bob").send("human", SECRET)
    assert [thread["id"] for thread in inbox.threads(node.spool)["threads"]] == [id]


def test_a_request_without_a_secret_cannot_tell_a_persons_name_from_any_other(home):
    secret = Program(home, "eve").secret
    assert {Program(home, name, secret).get("poll", name).status_code for name in ("ada", "nobody")} == {401}
