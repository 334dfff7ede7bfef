"""The dashboard in a real browser, on two real nodes."""

import base64
import contextlib
import os
import signal

import pytest
from playwright.sync_api import expect

from agent_comm.node.agents import activity
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.wake import auto_names
from support import wait_until
from support.browser import HOSTILE, enter, mounted
from support.files import png, write_tree
from support.nodes import served_pair

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """Shared by these tests, each with agents of its own."""
    with served_pair(tmp_path_factory) as (laptop, desk):
        yield laptop, desk
    assert "acdash_" not in laptop.log.read_text()


def test_without_a_token_nothing_is_shown_and_a_link_works_once(nodes, page):
    laptop, _ = nodes
    laptop.client("keeper").send("keeper", "for my eyes", subject="Private matter")

    def shows_nothing(reason):
        expect(page.locator("#gate")).to_contain_text(reason)
        expect(page.locator("#gate")).to_be_visible()
        assert [word for word in ("Private", "keeper", "laptop") if word in page.content()] == []

    page.goto(f"{laptop.url}/dashboard")
    shows_nothing("needs a token")
    page.get_by_label("Or paste").fill(laptop.json("token", "create", "--scope", "metrics")["token"])
    page.keyboard.press("Enter")
    shows_nothing("not valid")
    enter(page, laptop)
    page.reload()
    expect(page.get_by_text("Private matter")).to_be_visible()
    assert (page.url, page.context.cookies()) == (f"{laptop.url}/dashboard/#/overview", [])
    laptop.json("token", "revoke", "/dashboard")
    shows_nothing("revoked")
    link = enter(page, laptop)
    page.get_by_role("button", name="Sign out").click()
    shows_nothing("needs a token")
    assert [token["scope"] for token in laptop.json("token", "list")["tokens"]] == ["metrics"]
    page.goto(link)
    shows_nothing("works once")


def test_new_mail_appears_without_a_reload_stays_text_and_is_not_leased(nodes, page):
    laptop, desk = nodes
    reader, writer = laptop.client("reader"), desk.client("writer", capabilities=[HOSTILE])
    reader.spaces.create("room")
    enter(page, laptop)
    page.evaluate("window.sameLoad = true")
    id = writer.send("reader@laptop", HOSTILE + "x" * 5000 + "the end", subject=HOSTILE, payload_data={"a": HOSTILE})
    reader.handoffs.offer("writer@desk", HOSTILE, deliverable=HOSTILE, note=HOSTILE)
    expect(page.locator("#agents")).to_contain_text(HOSTILE)
    drawer = page.locator("#drawer")
    page.locator("#mail").get_by_role("link", name="writer@desk → reader").click()
    expect(drawer.locator("h3")).to_have_text(HOSTILE)
    drawer.get_by_role("button", name="Show all of it").click()
    expect(drawer).to_contain_text("the end")
    for opener, shown in ((HOSTILE, f"Deliverable{HOSTILE}"), ("#room", "reader@laptop")):
        page.keyboard.press("Escape")
        page.locator("#team").get_by_role("link", name=opener).click()
        expect(drawer).to_contain_text(shown)
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Search").click()
    page.get_by_label("Search mail").fill("onerror= <script>")
    expect(page.locator("#found mark").first).to_have_text("<script>")
    assert (page.locator("body script, img[src=x]").count(), page.title()) == (0, "laptop · agent-comm")
    assert page.evaluate("window.sameLoad")
    assert [(d["status"], d["attempt"]) for d in reader.status(id)["deliveries"]] == [("queued", 0)]


def test_failed_mail_is_retried_with_its_button(nodes, page):
    laptop, desk = nodes
    boss, worker = laptop.client("boss"), desk.client("worker")
    enter(page, laptop)
    id = boss.send("worker@desk", "build it", subject="Nightly build")
    for _ in range(3):
        worker.nack(worker.poll(wait=60)[0].id, "out of memory")
    expect(page.locator("#failed")).to_contain_text("out of memory")
    page.get_by_role("button", name="Retry: Nightly build").click()
    worker.ack(worker.poll(wait=60)[0].id)
    expect(page.locator("#failed")).to_have_text("No failed mail")
    wait_until(lambda: boss.status(id)["status"] == "acked")


def test_the_keyboard_alone_sends_and_finds_mail_behind_a_proxy_that_strips_a_prefix(nodes, page):
    laptop, desk = nodes
    helper = desk.client("helper")
    with mounted(laptop, "/agents/one") as (url, log):
        page.goto(laptop.json("dashboard")["url"].replace(f"{laptop.url}/dashboard/", f"{url}/dashboard"))
        expect(page.locator("#agents")).to_contain_text("helper@desk")
        while not page.locator("#new:focus").count():
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        for text in ("helpr", "Greetings", "zebra crossing"):
            page.keyboard.type(text)
            page.keyboard.press("Tab")
        page.keyboard.press("Control+Enter")
        expect(page.locator("#draft-error")).to_contain_text("helper@desk")
        page.get_by_label("To", exact=True).fill("helper@desk")
        page.keyboard.press("Enter")
        (mail,) = helper.poll(wait=60)
        assert (mail.from_agent, mail.subject, mail.body) == ("operator@laptop", "Greetings", "zebra crossing")
        expect(page.locator("#composer")).to_be_hidden()
        row = page.locator("#mail").get_by_role("link", name="Greetings")
        row.focus()
        helper.send("operator@laptop", "pushes the list down")
        expect(page.locator("#mail")).to_contain_text("pushes the list down")
        expect(row).to_be_focused()
        page.keyboard.type("/ZEBRA")
        expect(page.locator("#found mark")).to_have_text(["zebra"])
    assert [line for line in log if not (line.startswith("/agents/one/dashboard") and line.endswith(" None"))] == []
    assert not any(secret in line for line in log for secret in ("acdash_", "ZEBRA"))


def test_a_send_whose_answer_is_lost_can_be_repeated_and_arrives_once(nodes, page):
    laptop, _ = nodes
    once = laptop.client("once")
    enter(page, laptop)
    page.route("**/api/send", lambda route: (route.fetch(), route.abort()), times=1)
    page.locator("#agents").get_by_role("button", name="once@laptop").click()
    page.keyboard.type("only once")
    page.get_by_role("button", name="Send", exact=True).click()
    expect(page.locator("#draft-error")).to_contain_text("may or may not")
    page.get_by_role("button", name="Send", exact=True).click()
    expect(page.locator("#toast")).to_contain_text("queued")
    assert [message.body for message in once.poll()] == ["only once"]


def test_it_fits_a_phone_in_the_dark_with_two_nodes_and_with_two_hundred(nodes, page):
    laptop, _ = nodes
    long = laptop.client("w" * 64)
    long.send(long.name, "W" * 900, subject="W" * 900)
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    enter(page, laptop)
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    too_wide = "[...document.querySelectorAll('html, .body')].filter(e => e.scrollWidth > e.clientWidth).map(e => e.id)"
    expect(page.locator("#map .node")).to_have_count(2)
    expect(page.locator("#mail")).to_contain_text("W" * 50)
    assert page.evaluate(too_wide) == []

    def crowd(route):
        answer = route.fetch(post_data={}).json()
        answer["view"]["peers"] = [
            answer["view"]["peers"][0] | {"name": f"n{n}", "online": n != 77, "via": "n0" if n > 99 else None}
            for n in range(199)
        ]
        route.fulfill(json=answer)

    page.route("**/api/overview", crowd)
    expect(page.locator("#map h3")).to_have_text(["Offline or not heard from 1", "Direct 99", "Through n0 99"])
    expect(page.locator("#map .chip:visible")).to_have_count(2)
    page.get_by_text("Through n0").click()
    long.send(long.name, "draws the page again")
    expect(page.locator("#mail")).to_contain_text("draws the page again")
    expect(page.locator("#map .chip:visible")).to_have_count(101)
    page.get_by_role("button", name="n77, offline").click()
    expect(page.locator("#drawer")).to_contain_text("Stateoffline")
    assert page.evaluate(too_wide) == []
    page.unroute_all(behavior="ignoreErrors")


def test_it_says_when_the_relay_is_lost_and_carries_on_when_it_is_back(node, page):
    enter(page, node.serve())
    for words in ("No other nodes yet", "No mail to show", "No agents yet", "Every queue is empty"):
        expect(page.get_by_text(words)).to_be_visible()

    def hang():
        node.relay.send_signal(signal.SIGSTOP)

    for lose, regain in ((node.stop, node.serve), (hang, lambda: node.relay.send_signal(signal.SIGCONT))):
        lose()
        expect(page.locator("#lost")).to_contain_text("The relay is not answering. What you see is from")
        expect(page.locator("#connection")).to_have_text("Not live")
        regain()
        expect(page.locator("#lost")).to_be_hidden()
        expect(page.locator("#connection")).to_have_text("Live")


def test_a_window_shows_its_activity_folder_and_branch_as_text(nodes, page):
    laptop, _ = nodes
    window = auto_names.Window("claude", "/src/ours/shop", auto_names.Process(1, "claude"))
    with contextlib.closing(auto_names.claim(laptop.spool, window)) as session:
        enter(page, laptop)
        with laptop.spool.write() as tx:
            activity.report(tx, session.agent, "blocked", "ours/shop", HOSTILE)
        row = page.locator("#agents").get_by_role("button", name=session.agent)
        expect(row.locator(".tag")).to_have_text("blocked")
        expect(row).to_contain_text(f"ours/shop · {HOSTILE}")
    expect(row.locator(".tag")).to_have_count(0)


def drawn(page, kind):
    """An image of 300 by 200 from the browser's own encoder."""
    script = """kind => {
        const canvas = Object.assign(document.createElement("canvas"), {width: 300, height: 200});
        Object.assign(canvas.getContext("2d"), {fillStyle: "teal"}).fillRect(20, 20, 260, 160);
        return canvas.toDataURL(`image/${kind}`);
    }"""
    return base64.b64decode(page.evaluate(script, kind).partition(",")[2])


def test_files_are_listed_and_downloaded_and_only_real_images_are_shown(nodes, page, tmp_path):
    laptop, _ = nodes
    markup = b'<svg xmlns="http://www.w3.org/2000/svg" onload="document.title=\'run\'"/>'
    shown = {"a.txt": png(300, 200), "b.jpg": drawn(page, "jpeg"), "c.webp": drawn(page, "webp")}
    listed = {"d.svg": markup, "e.png": markup, "f.png": png(9000, 9000, rows=1), "é &lt;.bin": os.urandom(1536 * 1024)}
    shots = write_tree(tmp_path / "shots", shown | listed)
    painter = laptop.client("painter")
    painter.send("painter", "Well?", reply_to=painter.send("painter", "Look", subject="Gallery", attachments=[shots]))
    with mounted(laptop, "/comm") as (url, log):
        token = laptop.json("token", "create", "--scope", "dashboard")["token"]
        page.goto(f"{url}/dashboard/#{token}")
        row = page.locator("#mail").get_by_role("link", name="Gallery")
        expect(row.get_by_role("img", name="Has files")).to_be_visible()
        row.click()
        files = page.get_by_role("region", name="Files")
        expect(files.locator("li").last).to_have_text("shots/é &lt;.bin1.5 MiB")
        loaded = "images => images.map(image => [image.alt, image.naturalWidth])"
        wait_until(lambda: files.locator("img").evaluate_all(loaded) == [[f"shots/{name}", 300] for name in shown])
        for name, data in listed.items():
            with page.expect_download() as started:
                files.get_by_role("link", name=name).click()
            assert (started.value.suggested_filename, started.value.path().read_bytes()) == (name, data)
        link = files.get_by_role("link", name="e.png").evaluate("link => link.href")
        assert page.request.get(link.replace("/files/", "/images/")).status == 400
        assert page.title() == "laptop · agent-comm" and str(laptop.home) not in page.content()
        laptop.json("token", "revoke", token)
        assert page.request.get(link).status == 401
        assert [line for line in log if token.removeprefix("acdash_") in line] == []


def test_thousands_of_files_are_listed_a_page_at_a_time(nodes, page):
    laptop, _ = nodes
    many = [Upload(f"logs/{number:04}.txt", b"x") for number in range(2050)]
    packer = laptop.client("packer")
    packer.spaces.create("dock")
    porter = laptop.client("porter")
    packer.spaces.invite("dock", "porter")
    porter.spaces.join("dock")
    packer.send("#dock", "All the logs", attachments=many)
    enter(page, laptop)
    page.locator("#team").get_by_role("link", name="#dock").click()
    page.get_by_role("link", name="Show its files").click()
    files = page.get_by_role("region", name="Files")
    expect(files).to_contain_text("1–8 of 2,050 files, 2.0 KiB")
    for button, shown in (("More", "1–200 of"), ("More", "201–400 of"), ("Previous", "1–200 of")):
        files.get_by_role("button", name=button).click()
        expect(files.locator(".note")).to_contain_text(shown)
        expect(files.locator("li")).to_have_count(200)


def test_a_transfers_progress_is_shown_until_its_files_have_arrived(nodes, page):
    laptop, desk = nodes
    desk.client("far")
    wait_until(lambda: laptop.agent("far@desk"))
    desk.stop()
    laptop.client("near").send("far@desk", "", subject="Bulk", attachments=[Upload("big", bytes(3 * 2**20))])
    enter(page, laptop)
    page.locator("#mail").get_by_role("link", name="Bulk").click()
    deliveries = page.locator("#drawer .deliveries")
    expect(deliveries).to_contain_text("0 bytes of 3.0 MiB")
    expect(deliveries.get_by_role("progressbar")).to_be_visible()
    desk.serve()
    expect(deliveries).to_have_text("queued far@desk")
