"""The dashboard reads a node that it supervises, in a real browser."""

import httpx
import pytest
from playwright.sync_api import expect

from agent_comm.node.attachments.finding import Upload
from support.browser import HOSTILE, enter
from support.inbox import settled
from support.nodes import served_pair

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Made before the browser starts, whose event loop would keep `join` from running its own."""
    with served_pair(tmp_path_factory) as both:
        yield both


def test_a_supervised_node_is_browsed_searched_and_its_handoff_approved_until_it_denies(pair, phone):
    (laptop, desk), page = pair, phone
    for name in ("ada", "bea"):
        laptop.json("person", "add", name)
    bob, cy = desk.client("bob"), desk.client("cy")
    cy.poll()
    first = bob.send(
        "cy", f"kelp {HOSTILE} " + "x " * 3000 + "the end", subject="Tides", attachments=[Upload("a.txt", b"abc")]
    )
    cy.send("bob", "**Agreed**", reply_to=first)
    handoff = bob.handoffs.offer("cy", "Check the tables", deliverable="A verdict")
    cy.handoffs.accept(handoff)
    cy.handoffs.submit(handoff, proof=f"All green {HOSTILE}")
    assert (
        httpx.post(f"{laptop.url}/dashboard/api/supervised", json={"node": "desk", "view": "handoffs"}).status_code
        == 401
    )

    enter(page, laptop)
    nodes, drawer = page.get_by_role("link", name="Nodes", exact=True), page.locator("#drawer")
    expect(nodes).to_have_count(0)
    desk.json("supervise", "allow", "laptop")
    nodes.click()
    page.get_by_role("link", name="Check the tables").click()
    expect(drawer.locator(".proof").first).to_have_text(f"All green {HOSTILE}")
    expect(drawer).to_contain_text("You act as ada, on behalf of bob@desk")
    drawer.get_by_role("link", name="I am bea").click()
    expect(drawer).to_contain_text("You act as bea")
    settled(drawer.locator(".moves .choices")).get_by_role("button", name="Approve").click()
    expect(drawer).to_contain_text("bea@laptop for bob@desk")
    assert bob.handoffs.show(handoff)["state"] == "closed"
    drawer.get_by_role("button", name="Close").click()
    expect(page.get_by_text("Nothing awaits approval")).to_be_visible()
    # No URL offers moves on a handoff that the page cannot show.
    page.goto(f"{laptop.url}/dashboard/#/handoff/{handoff}?creator=bob@desk")
    expect(drawer).to_contain_text("is known to this node")
    page.go_back()

    page.get_by_role("link", name="desk").click()
    page.get_by_role("link", name="Handoffs").click()
    # A list stays until the next has come, and that one empties the search box.
    expect(page.get_by_role("link", name="Handoffs")).to_have_attribute("aria-current", "page")
    expect(page.get_by_role("link", name="Check the tables")).to_contain_text("closed")
    page.get_by_role("link", name="Conversations").click()
    expect(page.get_by_role("link", name="Tides")).to_contain_text("cy@desk → bob@desk")
    page.get_by_label("Search desk").fill("kelp")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Tides").filter(has=page.locator("mark")).click()
    page.reload()
    expect(drawer.locator("#drawer-title")).to_have_text("On desk: Tides")
    expect(drawer.locator("article").first).to_contain_text(HOSTILE)
    expect(drawer.locator("article strong")).to_have_text("Agreed")
    expect(drawer.get_by_label("Files")).to_have_text("a.txt3 bytes")
    drawer.get_by_role("button", name="Show all of it").click()
    expect(drawer).to_contain_text("the end")
    assert (drawer.locator("article :is(a, button, img)").count(), page.title()) == (0, "laptop · agent-comm")
    assert desk.json("status", first)["deliveries"][0]["attempt"] == 0

    page.goto(f"{laptop.url}/dashboard/#/nodes/desk")
    expect(page.get_by_role("link", name="Tides")).to_be_visible()
    desk.stop()
    expect(page.locator("#page")).to_contain_text("desk did not answer")
    desk.serve()
    expect(page.get_by_role("link", name="Tides")).to_be_visible()
    desk.json("supervise", "deny", "laptop")
    expect(page.locator("#page")).to_contain_text("desk does not let laptop read")
    expect(nodes).to_have_count(0)
    expect(page.locator("#page")).not_to_contain_text("Tides")
