"""Signing in to the dashboard and out of it, and moving between its views, in a real browser."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from support.browser import PHONE, PLAIN_HOST, checked_page, enter, mounted
from support.nodes import Node

pytestmark = pytest.mark.long

# Run as a relay starts, it changes one module of the page as another release would.
UPGRADE = """
import pathlib
read = pathlib.Path.read_bytes
added = b"document.body.dataset.release = 'next';"
pathlib.Path.read_bytes = lambda file: read(file) + (added if file.name == "toast.js" else b"")
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with contextlib.closing(Node(tmp_path_factory.mktemp("laptop") / "home", "laptop")) as node:
        node.mail = node.client("keeper").send("keeper", "for my eyes", subject="Private matter")
        yield node.serve()
    assert "Traceback" not in node.log.read_text()


@pytest.fixture
def laptop(served):
    served.cli("token", "revoke", "/dashboard")
    return served


def devices(node):
    return [token["device"] for token in node.json("token", "list")["tokens"]]


def test_a_second_tab_and_a_restarted_browser_are_signed_in_and_all_tabs_sign_out_together(laptop, page, browser):
    enter(page, laptop)
    second = page.context.new_page()
    second.goto(f"{laptop.url}/dashboard")
    expect(second.get_by_text("Private matter")).to_be_visible()
    with checked_page(browser, storage_state=page.context.storage_state()) as restarted:
        restarted.goto(page.url)
        expect(restarted.get_by_text("Private matter")).to_be_visible()
    second.get_by_role("button", name="Sign out").click()
    for tab in (page, second):
        expect(tab.locator("#gate")).to_be_visible()
        assert "Private" not in tab.content()


def test_back_forward_and_reload_move_between_views_and_stay_on_the_page(laptop, page):
    enter(page, laptop)
    drawer, hit = page.locator("#drawer"), page.locator("#found").get_by_role("link", name="Private matter")
    page.keyboard.type("/eyes")
    # After a pause in the typing, the first letters alone would find it.
    expect(page).to_have_url(f"{laptop.url}/dashboard/#/search?q=eyes")
    hit.click()
    expect(drawer).to_contain_text("for my eyes")
    page.reload()
    expect(drawer).to_contain_text("for my eyes")
    page.go_back()
    expect(drawer).to_be_hidden()
    expect(hit).to_be_visible()
    expect(page.get_by_label("Search mail")).to_have_value("eyes")
    page.go_back()
    expect(page.locator("#board")).to_be_visible()
    page.go_forward()
    page.go_forward()
    expect(drawer).to_be_visible()
    expect(drawer).to_contain_text("for my eyes")
    page.keyboard.press("Escape")
    expect(page).to_have_url(f"{laptop.url}/dashboard/#/search?q=eyes")
    page.goto(f"{laptop.url}/dashboard/#/handoff/100%")
    expect(drawer).to_contain_text('No handoff "100%"')
    page.goto(f"{laptop.url}/dashboard/#/no-such-view")
    expect(page.locator("#board")).to_be_visible()


def test_a_url_opened_while_signed_out_is_kept_through_sign_in(laptop, page):
    page.goto(f"{laptop.url}/dashboard#/conversation/{laptop.mail}")
    expect(page.locator("#gate")).to_be_visible()
    scanned = page.context.new_page()
    scanned.goto(laptop.json("dashboard")["url"])
    for tab in (page, scanned):
        expect(tab.locator("#drawer")).to_contain_text("for my eyes")
    scanned.close()
    laptop.json("token", "revoke", "/dashboard")
    expect(page.locator("#gate")).to_contain_text("revoked")
    page.get_by_label("Or paste").fill(f" <{laptop.json('dashboard')['url']}> ")
    page.keyboard.press("Enter")
    expect(page.locator("#drawer")).to_contain_text("for my eyes")


def test_a_sign_out_that_is_cut_off_says_that_the_token_still_works_and_can_be_repeated(laptop, page):
    enter(page, laptop)
    page.route("**/api/sign-out", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#still-in")).to_contain_text("token still works")
    expect(page.locator("#gate")).to_be_hidden()
    assert len(devices(laptop)) == 1
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#gate")).to_be_visible()
    assert devices(laptop) == []


def test_a_phone_on_plain_http_is_listed_once_and_can_be_revoked_from_another_device(laptop, page, browser):
    iphone = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Version/17.5 Mobile/15E148 Safari/604.1"
    with checked_page(browser, **PHONE, user_agent=iphone) as phone:
        for _ in range(2):
            with phone.expect_response("**/api/sign-in"):
                phone.goto(laptop.json("dashboard")["url"].replace("127.0.0.1", PLAIN_HOST))
            # The second time it is live all along. It has finished signing in once it names a view again.
            expect(phone).to_have_url(re.compile("#/overview$"))
            expect(phone.locator("#connection")).to_have_text("Live")
        assert not phone.evaluate("isSecureContext")
        phone.get_by_role("button", name="New message").tap()
        phone.get_by_label("To", exact=True).fill("keeper")
        phone.get_by_label("Message", exact=True).fill("from the train")
        phone.get_by_role("button", name="Send", exact=True).tap()
        expect(phone.locator("#mail")).to_contain_text("from the train")
        enter(page, laptop, "#/devices")
        expect(page.locator("#page li .line")).to_have_text(["Chrome on Linuxthis device", "Safari on iPhone"])
        assert "Safari on iPhone" in laptop.cli("token", "list").out
        page.get_by_role("button", name="Revoke: Safari on iPhone").click()
        expect(phone.locator("#gate")).to_contain_text("revoked")
    assert devices(laptop) == ["Chrome on Linux"]


def test_a_tab_that_was_signed_in_before_the_upgrade_stays_so(laptop, page):
    token = laptop.json("token", "create", "--scope", "dashboard")["token"]
    page.goto(f"{laptop.url}/dashboard/")
    page.evaluate("token => sessionStorage.setItem('agent-comm /dashboard/', token)", token)
    page.reload()
    expect(page.locator("#connection")).to_have_text("Live")
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#gate")).to_be_visible()


def test_a_second_visit_fetches_no_file_and_a_page_that_is_open_through_an_upgrade_renews_itself(node, page, tmp_path):
    node.serve()
    with mounted(node, "/comm") as (url, log):
        page.goto(node.json("dashboard")["url"].replace(node.url, url))
        expect(page.locator("#board")).to_be_visible()
        # A module that only an import names would have that importer as its initiator.
        modules = "performance.getEntriesByType('resource').filter(({ name }) => name.endsWith('/relay.js'))"
        assert page.evaluate(f"{modules}.map((each) => each.initiatorType)") == ["other"]
        log.clear()
        page.reload()
        expect(page.locator("#board")).to_be_visible()
        assert [line for line in log if "/static/" in line and "icon.svg" not in line] == []

        (tmp_path / "sitecustomize.py").write_text(UPGRADE)
        node.stop()
        node.serve(env={"PYTHONPATH": str(tmp_path)})
        expect(page.locator("body")).to_have_attribute("data-release", "next")
        expect(page.locator("#board")).to_be_visible()
