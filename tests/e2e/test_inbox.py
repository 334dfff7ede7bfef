"""The inbox in a real browser, on an origin that is no secure context."""

import contextlib
import os
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail.messages import Draft
from agent_comm.node.person import inbox, writing
from agent_comm.node.settings import MIB
from agent_comm.node.team import handoffs
from support import wait_until
from support.browser import HOSTILE, PLAIN_HOST, wait_beside
from support.files import kept, png, received
from support.inbox import await_sent, open_thread, settled, tap_choice, write
from support.nodes import Node

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", autouse=True)
def nodes(tmp_path_factory):
    home, visitor = (Node(tmp_path_factory.mktemp(name) / "home", name) for name in ("home", "visitor"))
    with contextlib.closing(home), contextlib.closing(visitor):
        home.configure(f"[limits]\nattachment_bytes = {4 * MIB}\n")
        visitor.join(home.serve(), guest=True).serve()
        yield home, visitor
    assert "Traceback" not in home.log.read_text()


@pytest.fixture
def home(nodes):
    """The node, with a person of this test's own as its only one."""
    node = nodes[0]
    node.person = f"p{os.urandom(3).hex()}"
    node.json("person", "add", node.person)
    yield node
    for person in node.json("person", "list")["persons"]:
        node.json("person", "remove", person["name"])


def enter(page, node, id=None):
    link = node.json("dashboard")["url"].replace("127.0.0.1", PLAIN_HOST)
    page.goto(link)
    expect(page.locator("#connection")).to_have_text("Live")
    assert not page.evaluate("isSecureContext")
    if id:
        page.goto(f"{link.partition('#')[0]}#/inbox/{id}")
        expect(page.locator(".thread h2")).to_be_visible()


def unread(node):
    return inbox.threads(node.spool, node.person)["unread"]


def attach(page, files):
    chosen = [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    page.locator(".writer input[type=file]").set_input_files(chosen)


def check_fits_a_small_phone(page):
    page.set_viewport_size({"width": 360, "height": 640})
    small = page.locator(":is(.top, .inbox) :is(a, button, input, select, textarea, summary):visible").evaluate_all(
        """(all) => all.filter((each) => !each.closest("p"))
            .filter((each) => Math.min(each.offsetWidth, each.offsetHeight) < 44).map((each) => each.outerHTML)"""
    )
    wide = page.locator("html, .scroller:visible").evaluate_all(
        "(all) => all.filter((e) => e.scrollWidth > 360).length"
    )
    assert (small, wide) == ([], 0)


def test_a_node_without_a_person_and_an_empty_inbox_say_what_to_do(home, phone):
    enter(phone, home)
    expect(phone.locator(".example")).to_contain_text(f"agent-comm send me {home.person}")
    home.json("send", "me", home.person, "Ship it?", "--choice", "yes", "--choice", "no")
    expect(phone.locator(".entry")).to_contain_text("question")
    expect(phone.locator(".inbox [role=status]")).to_have_text("New mail. 1 unread.")
    expect(phone.locator(".persons")).to_be_hidden()
    home.json("person", "remove", home.person)
    expect(phone.locator("#page")).to_contain_text("agent-comm person add NAME")


def test_the_list_has_the_urgent_on_top_pages_and_keeps_its_place(home, phone):
    agent = home.client("lister")
    agent.send("human", "the disk is full", priority="urgent")
    agent.send("human", "which one?", choices=["a", "b"])
    agent.send_many({"to": "human", "body": f"report {number}."} for number in range(60))
    enter(phone, home)
    rows = phone.locator(".entry")
    expect(rows).to_have_count(50)
    assert rows.locator(".gist").all_inner_texts()[:3] == ["the disk is full", "which one?", "report 59."]
    expect(phone).to_have_title(re.compile(r"^\(62\) "))
    check_fits_a_small_phone(phone)

    row = rows.filter(has_text="report 40.")
    row.focus()
    place = row.bounding_box()
    agent.send("human", "news")
    expect(rows.nth(2)).to_contain_text("news")
    expect(row).to_be_focused()
    assert row.bounding_box() == pytest.approx(place, abs=1)
    expect(phone).to_have_title(re.compile(r"^\(63\) "))

    open_thread(phone, "report 40.")
    expect(phone).to_have_title(re.compile(r"^\(62\) "))
    phone.go_back()
    expect(rows.first).to_be_visible()
    assert rows.filter(has_text="report 41.").bounding_box()["y"] == pytest.approx(place["y"] - place["height"], abs=1)
    phone.get_by_role("link", name="More threads").tap()
    expect(rows.last).to_contain_text("report 40.")
    expect(rows).to_have_count(13)


def test_a_thread_opens_at_the_first_unread_and_only_what_was_shown_is_read(home, phone):
    agent = home.client("talker")
    sent = agent.send_many({"to": "human", "body": f"line {n}.", "conversation_id": "talk"} for n in range(80))
    inbox.mark_read(home.spool, None, "talk", sent[39])
    enter(phone, home, "talk")
    letters = phone.locator(".letters .markdown")
    expect(letters).to_have_count(40)
    expect(letters.first).to_be_in_viewport()
    wait_until(lambda: unread(home) < 40)
    assert unread(home) > 25
    phone.get_by_role("button", name="Earlier messages").tap()
    expect(letters).to_have_count(70)
    expect(phone.get_by_text("line 40.")).to_be_in_viewport()
    letters.last.scroll_into_view_if_needed()
    expect(phone).to_have_title("home · agent-comm")
    # Until then the page goes on marking, and each time drops the request that is under way.
    expect(phone.locator("[data-unread]")).to_have_count(0)

    # The page is hidden while the news of a message is on its way.
    def hide_then_answer(route):
        agent.send("human", "unseen " + "word " * 1000 + "the end", conversation_id="talk")
        phone.evaluate("Object.defineProperty(document, 'hidden', { value: true, configurable: true })")
        route.continue_()

    phone.route("**/api/inbox", hide_then_answer, times=1)
    expect(phone.locator("#connection")).to_have_text("Paused")
    letters.filter(has_text="unseen").scroll_into_view_if_needed()
    expect(letters.last).not_to_contain_text("the end")
    phone.get_by_role("button", name="Show all of it").tap()
    expect(letters.last).to_contain_text("the end")
    assert unread(home) == 1
    phone.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    wait_until(lambda: unread(home) == 0)


def test_new_mail_moves_no_button_and_takes_no_words_that_were_meant_for_another_question(home, phone):
    agent = home.client("asker")
    first = agent.send("human", "filler\n\n" * 30 + "First?", choices=["Yes", "No"])
    enter(phone, home, first)
    phone.get_by_role("textbox", name="Message").fill("only on weekdays")
    button = phone.get_by_role("button", name="Yes")
    button.scroll_into_view_if_needed()
    place = button.bounding_box()
    second = agent.send("human", "more\n\n" * 20 + "Second?", choices=["Go", "Stop"], conversation_id=first)
    expect(phone.locator(".asking")).to_have_count(2)
    assert button.bounding_box() == place
    expect(phone.get_by_role("button", name="1 new message")).to_be_visible()
    phone.reload()
    phone.get_by_role("button", name="Send").tap()
    expect(phone.locator(".outcome").first).to_have_text("You answered: only on weekdays")
    await_sent(phone)
    assert [(mail.reply_to, mail.body) for mail in agent.poll()] == [(first, "only on weekdays")]
    # By this drawing it has scrolled to the answer, which moves the other question's buttons.
    expect(phone.locator(".own .deliveries")).to_have_text("Being read · asker")
    settled(phone.locator(".asking")).get_by_role("button", name="Dismiss").tap()
    expect(phone.locator(".outcome").last).to_have_text("You dismissed it without an answer.")
    assert home.json("status", second)["status"] == "failed"


def test_a_tap_on_a_button_that_has_only_just_appeared_sends_nothing(home, phone):
    agent = home.client("sudden")
    id = agent.send("human", "Working on it.")
    enter(phone, home, id)
    phone.evaluate(
        """() => new MutationObserver((_, observer) => {
            const button = document.querySelector(".asking button");
            if (button) observer.disconnect();
            button?.dispatchEvent(new MouseEvent("click", { bubbles: true, detail: 1 }));
        }).observe(document.body, { childList: true, subtree: true })"""
    )
    agent.send("human", "Delete it all?", choices=["Yes", "No"], conversation_id=id)
    expect(phone.locator("#toast")).to_contain_text("nothing was sent")
    tap_choice(phone, "No")
    assert [mail.body for mail in agent.poll(wait=30)] == ["No"]


def test_a_permission_request_shows_all_of_its_action_above_its_buttons(home, phone):
    command = "echo " + "x" * 6000 + " \u202e; rm\u200b -r ~"
    about = {"choices": ["Allow", "Deny"], "payload_data": {"permission": {"tool": "Bash"}}}
    enter(phone, home, home.client("shell").send("human", f"Run this?\n\n```\n{command}\n```", **about))
    action = phone.locator(".waits pre")
    assert action.inner_text() == command.replace("\u202e", "‹U+202E›").replace("\u200b", "‹U+200B›")
    check_fits_a_small_phone(phone)
    assert action.evaluate("(box) => box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight")
    box = action.bounding_box()
    assert box["y"] + box["height"] < phone.get_by_role("button", name="Allow").bounding_box()["y"]
    expect(phone.locator(".aim")).to_contain_text("Denying shell")
    expect(phone.get_by_placeholder("Deny, and say what to do")).to_be_visible()


def test_a_question_that_is_cut_has_no_buttons_until_all_of_it_is_shown(home, page):
    agent, about = home.client("wordy"), {"choices": ["Yes", "No"], "conversation_id": "long"}
    for _ in range(3):
        agent.send("human", "a few words " * 60_000 + "the end", **about)
    enter(page, home, "long")
    oldest = page.locator(".waits").first
    expect(oldest.locator("button")).to_have_text(["Show all of it, to answer"])
    oldest.locator("button").click()
    expect(oldest.locator(".answers button")).to_have_text(["Yes", "No"])
    assert oldest.locator(".markdown").text_content().endswith("the end")


def test_a_backlog_in_one_thread_is_marked_as_read_at_once_and_each_sender_can_be_answered(home, phone):
    first = home.client("first")
    first.send_many({"to": "human", "body": "news", "conversation_id": "busy"} for _ in range(119))
    home.client("second").send("human", "news", conversation_id="busy")
    enter(phone, home, "busy")
    phone.get_by_role("button", name="Mark 20 earlier messages as read").tap()
    phone.get_by_role("button", name="Reply to first").last.tap()
    write(phone, "Enough.")
    expect(phone).to_have_title("home · agent-comm")
    assert [mail.body for mail in first.poll(wait=30)] == ["Enough."]


def test_markup_scripts_and_remote_images_stay_text_and_cause_no_request(home, nodes, phone):
    elsewhere = f"http://127.0.0.1:{home.port}/tracker.png"
    image, choice = f"![a cat]({elsewhere})", f"<img src={elsewhere}>"
    body = f"{HOSTILE}\n{image}\n[run](javascript:alert(1)) [bank.example]({elsewhere})\n\n```\n{'wide ' * 50}\n```"
    files = [
        Upload("<img src=x onerror=alert(1)>.svg", b"<svg onload='alert(1)'/>"),
        Upload("&lt;b&gt;.png", png(9, 9)),
    ]
    home.json("person", "add", "ada")
    wait_until(lambda: nodes[1].agent("ada@home"))
    about = {"subject": HOSTILE, "conversation_id": "<i>a/b?c#d</i>", "attachments": files}
    nodes[1].client("stranger").send("ada@home", body, choices=[HOSTILE, choice], **about)
    home.client("named").send("ada", body, payload_data={HOSTILE: choice}, **about)
    requests = []
    phone.context.on("request", lambda request: requests.append(request.url))
    enter(phone, home)
    phone.locator(".persons").get_by_role("link", name="ada").tap()
    expect(phone.locator(".entry .badge")).to_have_text("2")
    expect(phone.locator(".entry .subject")).to_have_text(HOSTILE)
    check_fits_a_small_phone(phone)
    open_thread(phone, "script")
    letter = phone.locator(".letter.guest")
    expect(letter.locator("header")).to_contain_text("stranger@visitorguest")
    expect(phone.locator(".aim")).to_contain_text("Answering stranger@visitor guest")
    expect(letter.locator(".answers button")).to_have_text([HOSTILE, choice])
    expect(letter.locator(".files a")).to_have_text(["_img src=x onerror=alert(1)_.svg", "&lt;b&gt;.png"])
    for text in (HOSTILE, image, "[run](javascript:alert(1))", f"bank.example (127.0.0.1:{home.port})"):
        expect(letter.locator(".markdown")).to_contain_text(text)
    expect(letter.locator(".markdown a")).to_have_attribute("rel", "noopener noreferrer")
    expect(letter.locator("pre")).to_have_css("font-family", re.compile("monospace"))
    check_fits_a_small_phone(phone)
    assert phone.locator(".letter:not(.guest) pre").evaluate("(box) => box.scrollWidth > box.clientWidth")
    attach(phone, {HOSTILE: b"x"})
    expect(phone.locator(".attached")).to_contain_text(HOSTILE)
    tap_choice(phone, choice)
    expect(letter.locator(".outcome")).to_have_text(f"You answered: {choice}")
    assert phone.locator(".inbox :is(script, i, b, img:not([src^='images/']))").count() == 0
    own = re.compile(r"/dashboard/(static/\w+/[\w-]+\.(js|css|svg)|api/[\w-]+|images/.+)?")
    assert [url for url in map(urlsplit, requests) if url.hostname != PLAIN_HOST or not own.fullmatch(url.path)] == []
    assert "run" not in phone.title()


def test_a_resend_after_a_lost_answer_and_a_reload_stores_one_copy(home, phone):
    agent = home.client("listener")
    agent.poll()
    enter(phone, home)
    phone.get_by_role("link", name="New message").tap()
    expect(phone.locator("#inbox-addresses option[value='listener@home']")).to_be_attached()
    check_fits_a_small_phone(phone)
    phone.get_by_role("combobox", name="To").fill("listner")
    write(phone, "Stop at six.")
    expect(phone.locator(".writer .error")).to_contain_text("listener")
    phone.get_by_role("combobox", name="To").fill("listener")

    def lose_the_answer(route):
        route.fetch(url=route.request.url.replace(PLAIN_HOST, "127.0.0.1"))
        route.abort()

    phone.route("**/api/inbox-send", lose_the_answer, times=1)
    phone.get_by_role("button", name="Send").tap()
    expect(phone.locator(".writer .error")).to_contain_text("Sending it again unchanged is safe")
    phone.reload()
    phone.get_by_role("button", name="Send").tap()
    expect(phone.locator(".own .deliveries")).to_have_text("Delivered · listener")
    assert [(mail.body, mail.from_person) for mail in agent.poll()] == [("Stop at six.", True)]


def test_files_go_both_ways_and_an_upload_that_is_cut_stores_nothing_and_resumes(home, phone):
    agent, data = home.client("filer"), os.urandom(2 * MIB + 5)
    enter(phone, home, agent.send("human", "The log.", attachments=[Upload("a.log", b"line")]))
    with phone.expect_download() as download:
        phone.get_by_role("link", name="a.log").tap()
    assert download.value.path().read_bytes() == b"line"
    messages, folders = kept(home.spool)

    attach(phone, {"big.bin": data * 2})
    expect(phone.locator(".writer .error")).to_contain_text("limits.attachment_bytes")
    expect(phone.locator(".attached")).to_be_empty()
    attach(phone, {"photo?.jpg": data})
    phone.get_by_role("textbox", name="Message").evaluate(
        """(box) => {
            const clipboardData = new DataTransfer();
            clipboardData.items.add(new File([], "empty"));
            box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
        }"""
    )
    held, parts = [], []
    phone.route(f"**/uploads/*/0/{MIB}", lambda route: held.append(route), times=2)
    phone.on("request", lambda request: "/uploads/" in request.url and parts.append(request.url.rpartition("/")[2]))
    phone.get_by_role("button", name="Send").tap()
    expect(phone.locator(".attached")).to_contain_text("1.0 MiB of 2.0 MiB")
    wait_beside(phone, lambda: held)[0].abort()
    expect(phone.locator(".writer .error")).to_contain_text("Nothing was sent")
    phone.get_by_role("button", name="Send").tap()
    wait_beside(phone, lambda: len(held) == 2)
    phone.get_by_role("button", name="Stop").tap()
    expect(phone.locator(".writer .error")).to_contain_text("The upload was stopped")
    assert kept(home.spool)[0] == messages

    phone.get_by_role("button", name="Send").tap()
    expect(phone.locator(".own .files a")).to_have_text(["photo_.jpg", "empty"])
    assert received(agent.poll()[0]) == {"photo_.jpg": data, "empty": b""}
    assert (parts, kept(home.spool)) == ([str(n * MIB) for n in (0, 1, 1, 1, 2)], (messages + 1, folders + 1))


def test_handoffs_wait_in_the_inbox_until_the_person_has_moved_them(home, phone):
    home.json("register", "worker")
    offered, submitted = (
        handoffs.offer(home.spool, "planner", to, {"objective": objective, "deliverable": "a page"})["handoff_id"]
        for to, objective in ((home.person, "Sign the contract"), ("worker", "Write the notes"))
    )
    handoffs.run(home.spool, "accept", submitted, "worker")
    handoffs.run(home.spool, "submit", submitted, "worker", proof="See page 3.")
    enter(phone, home)
    expect(phone.locator(".entry .tag")).to_have_text(["offered to you", "to approve"])
    for objective, move, state in (("Write the notes", "Approve", "closed"), ("Sign the", "Accept", "accepted")):
        open_thread(phone, objective)
        check_fits_a_small_phone(phone)
        assert ("See page 3." in phone.locator(".work").inner_text()) == (move == "Approve")
        behalf = "on behalf of" if move == "Approve" else "and cancel on behalf of"
        expect(phone.locator(".actor")).to_contain_text(f"You act as {home.person}, {behalf} planner")
        settled(phone.locator(".work .choices")).get_by_role("button", name=move).tap()
        expect(phone.locator(".work .facts").first).to_contain_text(state)
        phone.get_by_role("link", name="Back to the inbox").tap()
    expect(phone.locator(".entry .tag")).to_have_text(["yours to do"])
    assert handoffs.show(home.spool, submitted)["events"][-1]["person"] == f"{home.person}@home"
    assert handoffs.show(home.spool, offered)["owner"] == home.person
    wait_until(lambda: unread(home) == 0)


def test_the_whole_inbox_works_by_keyboard(home, page):
    agent, keys, focused = home.client("typist"), page.keyboard, page.locator(":focus")

    def tab_to(name, key="Tab"):
        """Each stop on the way must show that it has the focus."""
        describe = "(e) => [e.ariaLabel ?? e.innerText, getComputedStyle(e).outlineStyle]"
        for _ in range(20):
            keys.press(key)
            label, outline = focused.evaluate(describe)
            assert outline != "none", label
            if name in label:
                return
        pytest.fail(f"{key} does not reach {name}")

    def choose(name, key="Tab"):
        tab_to(name, key)
        keys.press("Enter")

    sent = [agent.send("human", f"Question {n}?", choices=["Yes", "No"]) for n in (3, 2, 1)]
    enter(page, home)
    expect(focused).to_have_text("Inbox")
    choose("Question 1")
    expect(focused).to_have_attribute("data-key", sent[2])
    choose("No")
    expect(page.locator(".inbox [role=status]")).to_have_text("You answered: No")
    expect(page.locator(".own")).to_be_visible()
    keys.press("Escape")
    expect(focused).to_contain_text("You: No")
    choose("Question 2", "ArrowUp")
    expect(page.locator(".asking")).to_be_visible()
    choose("Other answer")
    keys.type("Perhaps")
    keys.press("Control+Enter")
    expect(page.locator(".outcome")).to_have_text("You answered: Perhaps")
    await_sent(page)
    choose("Question 3", "Shift+Tab")
    expect(page.locator(".asking")).to_be_visible()
    choose("Dismiss")
    expect(page.locator(".outcome")).to_contain_text("You dismissed it")
    expect(focused).to_have_attribute("data-key", sent[0])
    choose("New message", "Shift+Tab")
    expect(focused).to_have_attribute("name", "to")
    keys.type("typist")
    tab_to("Message")
    keys.type("Thanks")
    with page.expect_file_chooser() as chooser:
        choose("Attach files")
    chooser.value.set_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"})
    choose("Send")
    expect(page.locator(".own .files")).to_contain_text("a.txt")
    assert [mail.body for mail in agent.poll() if mail.from_person] == ["No", "Perhaps", "Thanks"]


def test_a_questions_table_is_all_in_sight_and_numbers_mean_what_was_written(home, phone):
    agent, table = home.client("counter"), f"|step|command|\n|-|-|\n|{'tidy up ' * 9}|`rm -r {'x' * 90}`|"
    enter(phone, home, agent.send("human", f"{table}\n\n2. lint\n5. test\n\nWhich step?", choices=["All", "None"]))
    check_fits_a_small_phone(phone)
    assert phone.locator(".table").evaluate("(box) => box.scrollWidth <= box.clientWidth")
    assert phone.locator(".markdown li").evaluate_all("(all) => all.map((each) => each.value)") == [2, 5]
    write(phone, "2")
    expect(phone.locator(".outcome")).to_have_text("You answered: 2")
    assert [mail.body for mail in agent.poll()] == ["2"]


def test_a_slow_tap_says_so_and_is_no_second_answer_if_the_browser_repeats_it(home, phone):
    agent, held = home.client("distant"), []
    enter(phone, home, agent.send("human", "Ship?", choices=["Yes", "No"]))
    phone.route("**/api/inbox-send", lambda route: held.append(route))
    tap_choice(phone, "Yes")
    expect(phone.locator("#toast")).to_have_text("Sending…")
    wait_beside(phone, lambda: held)
    held[0].fetch(url=held[0].request.url.replace(PLAIN_HOST, "127.0.0.1"))
    held[0].continue_()
    expect(phone.locator(".inbox [role=status]")).to_have_text("You answered: Yes")
    assert (phone.locator("#toast").text_content(), [mail.body for mail in agent.poll()]) == ("", ["Yes"])


def test_two_tabs_share_a_draft_so_what_one_has_sent_leaves_the_other(home, page):
    agent = home.client("twice")
    id = agent.send("human", "Anything else?")
    offered = handoffs.offer(home.spool, "twice", home.person, {"objective": "Sign", "deliverable": "a page"})
    enter(page, home, id)
    other, base = page.context.new_page(), page.url.partition("#")[0]
    for view, opener, box, button in (
        (f"inbox/{id}", None, ".writer textarea", "Send"),
        (f"conversation/{id}", "Reply", "#draft textarea", "Send"),
        (f"handoff/{offered['handoff_id']}", None, ".moves textarea", "Accept"),
    ):
        for tab in (other, page):
            tab.goto(f"{base}#/{view}")
            if opener:
                tab.get_by_role("button", name=opener).first.click()
            expect(tab.locator(box)).to_have_value("the first words" if tab is page else "")
            tab.locator(box).fill("the later words" if tab is page else "the first words")
        expect(other.locator(box)).to_have_value("the later words")
        page.locator("dialog[open], .writer").get_by_role("button", name=button, exact=True).last.click()
        if opener:
            expect(other.locator(box)).to_be_hidden()
        else:
            expect(other.locator(box)).to_have_value("")


def test_with_several_persons_the_page_says_who_answers_and_keeps_to_the_one_who_was_chosen(home, phone):
    # No other test has this name, whose mail outlasts its removal.
    home.json("person", "add", "bea")
    agent, me = home.client("poller"), home.person
    ids = [agent.send(name, "Lunch?", choices=["Yes", "No"], conversation_id="lunch") for name in ("bea", me)]
    enter(phone, home, "lunch")
    expect(phone.locator(".reader")).to_have_text(f"You are bea. I am {me}")
    phone.get_by_role("link", name=f"I am {me}").tap()
    expect(phone.locator(".reader")).to_contain_text(f"You are {me}.")
    tap_choice(phone, "No")
    assert [(mail.reply_to, mail.from_agent) for mail in agent.poll(wait=30)] == [(ids[1], me)]

    base, sender = phone.url.partition("#")[0], phone.locator("#draft [name=from]")
    phone.goto(f"{base}#/overview")
    phone.get_by_role("button", name="New message").tap()
    expect(sender).to_have_value(me)
    phone.goto(f"{base}#/conversation/{writing.send(home.spool, 'bea', Draft(me, 'Coming?')).id}")
    phone.get_by_role("button", name="Reply").tap()
    expect(phone.locator("#draft [name=to]")).to_have_value("bea")
    expect(sender).to_have_value(me)
