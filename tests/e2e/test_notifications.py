"""Real relays notify real services on loopback, some of them dead, hanging or broken."""

import psutil
import pytest
from playwright.sync_api import expect

from agent_comm.node.person import writing
from support import wait_until
from support.browser import enter
from support.notifications import SECRET, Service

pytestmark = pytest.mark.long


@pytest.fixture
def desk(make_node):
    node = make_node("desk")
    node.json("person", "add", "ada")
    yield node
    assert SECRET not in node.log.read_text()


def add(node, url, *flags):
    return node.json("person", "notify", "add", url, *flags)


def ask(node, body="Deploy?"):
    return node.client("builder").send("human", body, choices=["yes", "no"])


def listed(node):
    return node.json("person", "notify", "list")["targets"]


def findings(node):
    ran = node.cli("doctor", "--json")
    assert SECRET not in ran.out + ran.err
    return {each["code"]: each for each in ran.json["findings"] if each["check"] == "person"}


def crash(node):
    """Kills the relay and any send that it has under way, which would outlive it and be told as well."""
    relay = psutil.Process(node.relay.pid)
    relay.suspend()
    for sender in relay.children():
        sender.kill()
    node.kill()


def test_a_question_from_another_node_and_then_a_burst_each_make_one_notification(desk, make_node, managers):
    laptop = make_node("laptop").join(desk.serve(env={"AGENT_COMM_LOG_LEVEL": "debug"})).serve()
    wait_until(lambda: laptop.agent("ada@desk"))
    with Service() as service:
        assert "only this device can open" in add(desk, service.url)["warning"]
        id = ask(laptop)
        told = service.notification()
        assert (told["title"], told["message"]) == ("agent-comm: 1 new question", f"{desk.url}/dashboard/#/inbox/{id}")
        writing.answer(desk.spool, id, "yes")
        desk.client("builder").send_many([{"to": "human", "body": "Done."}] * 200)
        assert service.notification(2)["title"] == "agent-comm: 200 new messages"
    desk.stop()
    assert "ada@desk" in wait_until(lambda: findings(laptop).get("person_unreachable"))["message"]


def test_the_link_opens_a_thread_whose_id_its_sender_chose_without_naming_it(desk, phone):
    with Service() as service:
        add(desk.serve(), service.url)
        desk.client("builder").send("human", "Deploy?", choices=["ship", "hold"], conversation_id="merger/a?b#c é")
        link = service.notification()["message"]
    assert "merger" not in link
    enter(phone, desk, "#/overview")
    phone.goto(link)
    expect(phone.get_by_role("button", name="ship")).to_be_visible()
    phone.go_back()
    expect(phone).to_have_url(f"{desk.url}/dashboard/#/overview")


def test_a_dead_service_shows_in_doctor_and_is_told_after_a_crash_of_the_relay(desk, managers):
    with Service(listening=False) as service:
        add(desk, service.url)
        id = ask(desk.serve())
        wait_until(lambda: listed(desk)[0]["last_error"])
        failing = findings(desk)["notify_failing"]
        assert failing["level"] == "failure" and "The connection was refused." in failing["message"]
        crash(desk)
        service.listen()
        desk.serve()
        assert service.notification()["message"].endswith(id)
        wait_until(lambda: listed(desk)[0]["last_success"])
        assert "notify_failing" not in findings(desk)
        desk.stop()
        writing.answer(desk.serve().spool, id, "yes")
        second = ask(desk)
        assert service.notification(2)["message"].endswith(second)


def test_a_service_that_answers_500_is_retried_until_it_recovers_and_logged_once(desk):
    with Service(500) as service:
        add(desk.serve(), service.url, "--show-mail", "--link", "https://desk.example.net")
        id = ask(desk)
        wait_until(lambda: len(service.requests) >= 2)
        service.status = 200
        told = service.notification()["message"]
    assert told == f"From builder: Deploy?\nhttps://desk.example.net/dashboard/#/inbox/{id}"
    assert desk.log.read_text().count("The service answered HTTP 500.") == 1


def test_a_hanging_service_holds_up_neither_the_others_nor_the_stop_and_is_told_afterwards(desk):
    with Service(None) as hanging, Service() as working:
        add(desk, f"{hanging.url}?rto=600"), add(desk, working.url)
        id = ask(desk.serve())
        wait_until(lambda: hanging.requests and listed(desk)[1]["last_success"])
        assert listed(desk)[0]["last_error"] is None
        (sender,) = psutil.Process(desk.relay.pid).children()
        desk.stop()
        assert not sender.is_running() and "Stopping without waiting" not in desk.log.read_text()
        hanging.status = 200
        desk.serve()
        assert hanging.notification()["message"].endswith(id)
        assert len(working.received) == 1


def test_removing_the_person_ends_a_send_that_is_under_way(desk):
    with Service(None) as hanging:
        add(desk.serve(), f"{hanging.url}?rto=600")
        ask(desk)
        wait_until(lambda: hanging.requests)
        desk.json("person", "remove", "ada")
        wait_until(lambda: not psutil.Process(desk.relay.pid).children(), 20)


def test_a_relay_without_a_port_says_that_there_is_no_link_and_never_loads_apprise(desk):
    with Service() as service:
        assert "--no-listen" in add(desk.serve("--no-listen", env={"PYTHONVERBOSE": "1"}), service.url)["warning"]
        ask(desk)
        assert "no open port" in service.notification()["message"]
    log = desk.log.read_text()
    assert "import 'fastapi'" in log and "import 'apprise'" not in log
