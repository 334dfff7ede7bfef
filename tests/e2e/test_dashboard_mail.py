"""Reading, finding and answering mail on the dashboard of a node without a person, in a real browser."""

import contextlib

import pytest
from playwright.sync_api import expect

from agent_comm.node.mail import questions
from agent_comm.node.person import admin
from support import wait_until
from support.browser import HOSTILE, calls_of, enter, toasts_of
from support.nodes import Node

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Shared by these tests, each with agents of its own."""
    with contextlib.closing(Node(tmp_path_factory.mktemp("desk") / "home", "desk")) as node:
        node.operator = node.client("operator")
        yield node.serve()
    assert "Traceback" not in node.log.read_text()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def field(page, name):
    return page.locator(f"#draft [name={name}]")


def write(page, **fields):
    for name, text in fields.items():
        field(page, name).fill(text)


def send(page, **fields):
    write(page, **fields)
    button(page, "Send").click()
    expect(page.locator("#composer")).to_be_hidden()


def row(page, text):
    return page.locator(".mail").get_by_role("link", name=text)


def test_waiting_mail_is_marked_unread_until_it_is_marked_read(desk, page):
    scout = desk.client("scout")
    id = scout.send("operator", "All clear", subject="Patrol")
    enter(page, desk)
    expect(row(page, "Patrol").locator(".tag")).to_have_text("unread")
    row(page, "Patrol").click()
    expect(page.locator("article.unread")).to_contain_text("All clear")
    assert scout.status(id)["status"] == "queued"
    button(page, "Mark read for operator").click()
    expect(page.locator("article.unread")).to_have_count(0)
    expect(row(page, "Patrol").locator(".tag")).to_have_text("acked")
    assert scout.status(id)["status"] == "acked"


def test_mail_that_is_answered_is_acknowledged_and_so_cannot_expire(desk, page):
    asker = desk.client("asker")
    id = asker.send("operator", "Which port?")
    enter(page, desk, f"#/conversation/{id}")
    button(page, "Reply").click()
    send(page, body="8420")
    assert [(m.from_agent, m.reply_to, m.body) for m in asker.poll()] == [("operator", id, "8420")]
    assert asker.status(id)["status"] == "acked"


def test_urgent_mail_stays_on_top_of_newer_conversations_and_older_ones_can_be_paged(desk, page):
    alarm, sink = desk.client("alarm"), desk.client("sink")
    alarm.send("sink", "Old news", subject="Forgotten")
    urgent = alarm.send("operator", "Disk full", subject="Fire", priority="urgent")
    alarm.send_many({"to": sink.name, "body": f"chatter {number}"} for number in range(60))
    enter(page, desk)
    expect(page.locator("#mail a").first).to_contain_text("Fire")
    expect(row(page, "Forgotten")).to_have_count(0)
    page.get_by_role("link", name="Older conversations").click()
    expect(page.locator(".mail li").first).to_contain_text("chatter 9")
    expect(row(page, "Forgotten")).to_be_visible()
    page.go_back()
    row(page, "Fire").click()
    button(page, "Mark read for operator").click()
    expect(page.locator("#mail a").first).to_contain_text("chatter 59")
    assert alarm.status(urgent)["status"] == "acked"


def test_a_queues_count_opens_that_queue_most_urgent_first(desk, page):
    feeder, clerk = desk.client("feeder"), desk.client("clerk")
    feeder.send_many({"to": "clerk", "body": f"form {number}"} for number in range(55))
    clerk.poll(limit=1)
    feeder.send("clerk", "stamp this", priority="high")
    enter(page, desk)
    page.locator("#queues").get_by_role("link", name="clerk 1 leased · 55 waiting").click()
    titles = page.locator("#drawer .title")
    expect(titles).to_have_text(["form 0", "stamp this", *(f"form {number}" for number in range(1, 49))])
    page.get_by_role("link", name="Next").click()
    expect(titles).to_have_text([f"form {number}" for number in range(49, 55)])
    expect(page.locator("#drawer .pager")).to_contain_text("51–56 of 56")
    marks = calls_of(page, "mark-read")
    button(page, "Mark read for clerk").first.dblclick(delay=300)
    expect(titles).to_have_text([f"form {number}" for number in range(50, 55)])
    assert len(marks) == 1


def test_a_reply_to_ones_own_message_keeps_from_and_a_lent_name_does_not_stick(desk, page):
    bob, eve = desk.client("bob"), desk.client("eve")
    desk.client("chief")
    theirs = eve.send("bob", "Between agents")
    enter(page, desk)
    button(page, "New message").click()
    send(page, **{"from": "chief", "to": "bob", "subject": "Orders", "body": "one"})
    row(page, "Orders").click()
    button(page, "Reply").click()
    send(page, body="two")
    page.goto(f"{desk.url}/dashboard/#/conversation/{theirs}")
    expect(page.locator("#drawer")).to_contain_text("Between agents")
    button(page, "Reply").click()
    expect(page.locator("#draft-note")).to_contain_text("in the name of the agent bob")
    send(page, body="for bob")
    button(page, "Close").click()
    button(page, "New message").click()
    send(page, to="bob", body="three")
    assert [(m.from_agent, m.body) for m in bob.poll()] == [("chief", body) for body in ("one", "two", "three")]
    assert [(m.from_agent, m.body) for m in eve.poll()] == [("bob", "for bob")]


def test_a_mistyped_from_is_refused_with_a_suggestion_and_a_new_name_is_made_on_purpose(desk, page):
    reader = desk.client("reader")
    enter(page, desk)
    button(page, "New message").click()
    write(page, **{"from": "opreator", "to": "reader", "body": "hello"})
    page.keyboard.press("Control+Enter")
    expect(page.locator("#draft-error")).to_contain_text("Did you mean operator")
    assert (desk.agent("opreator@desk"), reader.poll()) == (None, [])
    write(page, **{"from": "newcomer"})
    page.keyboard.press("Enter")
    button(page, "Create the agent newcomer and send").click()
    assert [message.from_agent for message in reader.poll(wait=60)] == ["newcomer"]


def test_a_draft_that_is_closed_and_reopened_keeps_its_thread(desk, page):
    waiter = desk.client("waiter")
    id = waiter.send("operator", "May I?")
    enter(page, desk, f"#/conversation/{id}")
    button(page, "Reply").click()
    write(page, body="You may")
    page.keyboard.press("Escape")
    expect(button(page, "Reply (draft)")).to_be_visible()
    button(page, "Close").click()
    button(page, "New message").click()
    expect(field(page, "body")).to_have_value("")
    button(page, "Draft reply to waiter: You may").click()
    send(page)
    assert [(m.reply_to, m.body) for m in waiter.poll()] == [(id, "You may")]
    button(page, "New message").click()
    expect(page.locator("#drafts li")).to_have_count(0)


def test_a_draft_outlasts_a_reload_with_its_thread_and_is_still_sent_only_once(desk, page):
    patient = desk.client("patient")
    id = patient.send("operator", "And now?")
    enter(page, desk, f"#/conversation/{id}")
    button(page, "Reply").click()
    write(page, body="Carry on")
    page.reload()
    expect(field(page, "body")).to_have_value("Carry on")
    page.route("**/api/send", lambda route: (route.fetch(), route.abort()), times=1)
    button(page, "Send").click()
    expect(page.locator("#draft-error")).to_contain_text("may or may not")
    page.reload()
    send(page)
    assert [(m.reply_to, m.body) for m in patient.poll()] == [(id, "Carry on")]


def test_search_goes_on_beyond_fifty_hits(desk, page):
    desk.client("heap").send_many({"to": "heap", "body": f"pebble {number}"} for number in range(57))
    enter(page, desk, "#/search?q=pebble")
    hits = page.locator("#found .snippet")
    expect(hits).to_have_count(50)
    button(page, "More results").press("Enter")
    expect(hits).to_have_text([f"pebble {number}" for number in reversed(range(57))])
    expect(page.locator("#found a").nth(50)).to_be_focused()
    expect(button(page, "More results")).to_have_count(0)


def test_search_finds_mail_by_the_names_of_its_sender_and_recipient(desk, page):
    archivist = desk.client("archivist")
    archivist.send("operator", "Filed")
    desk.operator.send("archivist", "Thanks")
    enter(page, desk, "#/search")
    page.get_by_label("Search mail").fill("archivist")
    expect(page.locator("#found .snippet")).to_have_text(["Thanks", "Filed"])
    expect(page.locator("#found .route mark")).to_have_text(["archivist"] * 2)


def test_a_search_hit_can_be_read_onward(desk, page):
    diarist = desk.client("diarist")
    bodies = [f"day {number}{' comet' * (number == 10)}" for number in range(50)]
    diarist.send_many({"to": "diarist", "body": body, "conversation_id": "diary"} for body in bodies)
    enter(page, desk, "#/search?q=comet")
    page.locator("#found a").click()
    shown = page.locator("article .markdown")
    expect(shown).to_have_text(bodies[7:37])
    expect(page.locator("article[aria-current]")).to_contain_text("day 10 comet")
    expect(page.locator("article[aria-current]")).to_be_in_viewport()
    page.get_by_role("link", name="Later").click()
    expect(shown).to_have_text(bodies[34:])
    expect(page.get_by_role("link", name="Later")).to_have_count(0)


def test_code_and_tables_are_in_a_monospace_font_and_markup_stays_text(desk, page):
    body = f"Prose {HOSTILE} ![x](http://127.0.0.1:1/x.png)\n\n```\nmake test\n```\n\n| a | b |\n|---|---|\n| 1 | 2 |"
    enter(page, desk, f"#/conversation/{desk.operator.send('operator', body)}")
    message = page.locator("article .markdown")
    expect(message).to_contain_text(f"{HOSTILE} ![x](http://127.0.0.1:1/x.png)")
    font = "element => getComputedStyle(element).fontFamily.includes('monospace')"
    assert [message.locator(part).first.evaluate(font) for part in ("pre code", "td", "p")] == [True, True, False]
    assert message.locator("img, script").count() == 0


def test_a_spaces_notes_are_shown_and_their_markup_stays_text(desk, page):
    scribe = desk.client("scribe")
    scribe.spaces.create("minutes")
    scribe.spaces.write_note("minutes", "plan", f"Prose {HOSTILE}\n\n" + "word " * 1000 + "the ending")
    enter(page, desk, "#/space/%23minutes")
    note = page.locator("#drawer article")
    expect(note).to_contain_text("version 1")
    button(page, "Show all of it").click()
    expect(note).to_contain_text("the ending")
    expect(note).to_contain_text(HOSTILE)
    assert note.locator("img, script").count() == 0


def test_long_and_earlier_posts_can_be_read_whole(desk, page):
    host, guest = desk.client("host"), desk.client("visitor")
    host.spaces.create("forum")
    host.spaces.invite("forum", "visitor")
    guest.spaces.join("forum")
    for number in range(30):
        host.send("#forum", f"post {number}")
    for ending in ("first ending", "second ending"):
        host.send("#forum", "word " * 1000 + ending)
    enter(page, desk)
    page.locator("#team").get_by_role("link", name="#forum").click()
    posts = page.locator("#drawer article")
    for left in (2, 1):
        expect(button(page, "Show all of it")).to_have_count(left)
        button(page, "Show all of it").first.click()
    expect(posts).to_contain_text(["first ending", "second ending"])
    button(page, "Earlier posts").click()
    expect(posts.first).to_contain_text("post 0")


def test_a_retry_that_worked_reads_as_a_success(desk, page):
    boss, worker = desk.client("boss"), desk.client("worker")
    id = boss.send("worker", "build it", subject="Nightly")
    for _ in range(3):
        worker.nack(worker.poll()[0].id, "out of memory")
    enter(page, desk, f"#/conversation/{id}")
    drawer = page.locator("#drawer-body")
    expect(drawer).to_contain_text("agent-comm retry")
    toasts, retries = toasts_of(page), calls_of(page, "retry")
    drawer.get_by_role("button", name="Retry").dblclick()
    wait_until(toasts)
    worker.ack(worker.poll()[0].id)
    expect(drawer.locator(".deliveries")).to_have_text(["acked worker"])
    assert [words for words in ("agent-comm retry", "out of memory") if words in drawer.inner_text()] == []
    expect(row(page, "Nightly")).to_contain_text("boss → worker build itacked")
    assert (toasts(), len(retries)) == (["Retried: it is on its way again."], 1)
    assert boss.poll() == []


def test_a_question_shows_its_choices_and_state_and_a_withdrawn_one_is_no_failure(desk, page):
    quiz = desk.client("quiz")
    asked = quiz.send("operator", "Ship it?", choices=["Yes", HOSTILE])
    dropped = quiz.send("operator", "Or this?", choices=["A", "B"], conversation_id=asked)
    questions.withdraw(desk.spool, "quiz", dropped, "No longer needed.")
    enter(page, desk, f"#/conversation/{asked}")
    shown = page.get_by_role("region", name="Question")
    expect(shown).to_have_text([f"Yes{HOSTILE}open ", "ABwithdrawn No longer needed."])
    button(page, "Yes").click()
    send(page)
    expect(shown.first).to_contain_text("answered operator: Yes")
    expect(page.locator("#failed")).to_have_text("No failed mail")
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)


def test_mail_from_a_local_person_is_sent_and_shown_as_a_persons(node, page):
    admin.add(node.spool, "ada")
    coder = node.client("coder")
    enter(page, node.serve(), f"#/conversation/{coder.send('human', 'Done')}")
    button(page, "Reply").click()
    send(page, body="Thanks")
    expect(page.locator("article .route")).to_have_text(["coder → ada", "ada person → coder"])
    expect(page.locator("article .deliveries").first).to_have_text("acked ada")
    assert [(m.from_agent, m.from_person) for m in coder.poll()] == [("ada", True)]


def test_a_choice_takes_the_place_of_the_one_in_the_draft_and_keeps_the_other_words(desk, page):
    id = desk.client("chooser").send("operator", "Deploy?", choices=["Go", "Go back"])
    enter(page, desk, f"#/conversation/{id}")
    button(page, "Go back").click()
    write(page, body="Go back\nas agreed")
    page.keyboard.press("Escape")
    button(page, "Go").click()
    expect(field(page, "body")).to_have_value("Go\nas agreed")
