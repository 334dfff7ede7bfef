"""Pools and cancelling on the dashboard, in a real browser."""

import pytest
from playwright.sync_api import expect

from support.browser import enter
from support.persons import Person

pytestmark = pytest.mark.long


def test_a_pool_is_shown_by_worker_and_its_tasks_can_be_cancelled(node, page):
    ana, bob = node.serve().client("ana"), node.client("bob", capabilities=["work"])
    first, second = ana.send("pool:work", "Lint"), ana.send("pool:work", "Build")
    assert [task.id for task in bob.poll()] == [first]
    enter(page, node, "#/pools")
    expect(page.locator(".pool dd")).to_have_text(["1", "0", "1", "0", "0"])
    expect(page.locator(".pool tbody tr > *")).to_have_text(["bob@laptop working", "1 of 1", "0", "0"])
    page.get_by_role("link", name="Its tasks").click()
    expect(page.locator("#drawer")).to_contain_text("held by bob@laptop")
    expect(page.get_by_role("button", name="Mark read")).to_have_count(0)
    page.locator("#drawer").get_by_role("link", name="Build").click()
    page.get_by_role("button", name="Cancel it").click()
    expect(page.locator("#toast")).to_contain_text("no reader at pool:work had it")
    expect(page.locator("#drawer .deliveries")).to_have_text(["cancelled pool:work"])
    assert ana.status(second)["status"] == "cancelled"


def test_a_person_cancels_their_own_mail_in_its_thread(node, phone):
    bob = node.serve().client("bob")
    id = Person(node).send("bob", "Deploy").id
    enter(phone, node, f"#/inbox/{id}")
    phone.get_by_role("button", name="Cancel it").click()
    expect(phone.locator(".own .deliveries")).to_have_text("Cancelled unread · bob")
    assert bob.poll() == []
