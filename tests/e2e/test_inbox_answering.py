"""A question's way from an agent to a phone and back, on three real nodes."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from agent_comm.node.mail import questions
from support import wait_until
from support.browser import PHONE, checked_page, enter, wait_beside
from support.inbox import settled, tap_choice, write
from support.nodes import Node
from support.notifications import Service

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", autouse=True)
def nodes(tmp_path_factory):
    """The person is on `home` and the agents on `desk`. Neither of the two admitted the other."""
    made = [Node(tmp_path_factory.mktemp(name) / "home", name) for name in ("hub", "home", "desk")]
    hub, home, desk = made
    with contextlib.closing(hub), contextlib.closing(home), contextlib.closing(desk):
        home.json("person", "add", "ada")
        home.join(hub.serve()).serve()
        desk.join(hub).serve()
        wait_until(lambda: desk.agent("ada@home"))
        yield home, desk
    assert [node.name for node in made if "Traceback" in node.log.read_text()] == []


@contextlib.contextmanager
def out_of_date(page):
    """While the block lasts the page hears no news, as one that slept in a pocket."""
    asked = []

    def no_news(route):
        route.fulfill(json={"version": "old", "view": None})
        asked.append(route)

    page.route("**/api/inbox", no_news)
    # The page has one such request at a time, so no earlier one is left.
    wait_beside(page, lambda: asked)
    yield
    page.unroute("**/api/inbox")


def open_question(page, node, id):
    enter(page, node, f"#/inbox/{id}")
    expect(page.locator(".asking")).to_be_visible()


def test_a_notification_opens_the_question_and_one_tap_answers_it_once(nodes, browser, phone):
    home, desk = nodes
    enter(phone, home)
    # The phone signed in earlier, and its browser has been closed since.
    later = checked_page(browser, **PHONE, storage_state=phone.context.storage_state())
    phone.close()
    agent = desk.client("deployer")
    with Service() as service, ThreadPoolExecutor(1) as thread, later as page:
        home.json("person", "notify", "add", service.url)
        asking = thread.submit(agent.ask, "human", "Deploy **2.1**?", choices=["Deploy", "Wait"], timeout=90)
        notification = service.notification()
        assert "1 new question" in notification["title"] and "Deploy" not in str(notification)
        link = re.search(r"http://\S+", notification["message"])[0]
        second_tab = page.context.new_page()
        for tab in (second_tab, page):
            tab.goto(link)
            expect(tab.locator(".waits strong")).to_have_text("2.1")
        assert not asking.done()
        with out_of_date(second_tab):
            tap_choice(page, "Deploy")
            answer = asking.result(60)
            assert (answer.body, answer.from_person, answer.from_agent) == ("Deploy", True, "ada@home")
            tap_choice(second_tab, "Wait")
            expect(second_tab.locator("#toast")).to_contain_text("answered already. Nothing was changed.")
        for tab in (page, second_tab):
            expect(tab.locator(".outcome")).to_have_text("You answered: Deploy")
            expect(tab.locator(".own .markdown")).to_have_text(["Deploy"])
        expect(page.locator(".own .deliveries")).to_have_text("Read · deployer@desk")

        write(page, "Tell me when it is done.")
        (more,) = agent.poll(wait=60)
        assert (more.body, more.reply_to, more.conversation_id) == ("Tell me when it is done.", None, answer.reply_to)


def test_of_two_quick_taps_the_first_counts(nodes, phone):
    home, desk = nodes
    agent = desk.client("hasty")
    open_question(phone, home, agent.send("human", "Merge?", choices=["Yes", "No"]))
    settled(phone.locator(".asking")).evaluate(
        "(box) => box.querySelectorAll('.answers button').forEach((button) => button.click())"
    )
    expect(phone.locator("#toast")).to_contain_text("answered already. Nothing was changed.")
    expect(phone.locator(".own .markdown")).to_have_text(["Yes"])
    assert [mail.body for mail in agent.poll(wait=60)] == ["Yes"]


@pytest.mark.parametrize("outcome", ["Expired without an answer", "Withdrawn: It was fixed meanwhile."])
def test_a_late_answer_changes_nothing_and_says_so(nodes, phone, outcome):
    home, desk = nodes
    id = desk.client("patient").send("human", "Restart?", choices=["Yes", "No"])
    open_question(phone, home, id)
    with out_of_date(phone):
        if outcome.startswith("Withdrawn"):
            questions.withdraw(desk.spool, "patient", id, "It was fixed meanwhile.")
        else:
            with home.spool.write() as tx:
                this = "message = (SELECT seq FROM messages WHERE id = ?2)"
                tx.execute(f"UPDATE deliveries SET expires_at = ?1, due_at = ?1 WHERE {this}", tx.now, id)
        wait_until(lambda: home.json("status", id)["status"] == "expired")
        tap_choice(phone, "Yes")
        expect(phone.locator("#toast")).to_contain_text("too late to answer. Nothing was changed.")
        write(phone, "Yes, do")
        expect(phone.locator(".writer .error")).to_contain_text("too late to answer. Nothing was changed.")
        expect(phone.get_by_role("textbox", name="Message")).to_have_value("Yes, do")
    expect(phone.locator(".outcome")).to_contain_text(outcome)
    assert home.json("conversation", id)["count"] == 1
