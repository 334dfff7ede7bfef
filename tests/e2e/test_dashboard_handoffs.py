"""The dashboard's handoff panel, in a real browser at a phone's size."""

import pytest
from playwright.sync_api import expect

from agent_comm.node.person import admin
from support import wait_until
from support.browser import HOSTILE, enter
from support.inbox import settled
from support.nodes import process

pytestmark = pytest.mark.long


def submitted(lead, coder, proof):
    id = lead.handoffs.offer(coder.address, "Port the parser", deliverable="A branch")
    coder.poll(wait=60)
    coder.handoffs.accept(id)
    coder.handoffs.submit(id, proof=proof)
    return id


def moves(page):
    return page.get_by_role("region", name="Moves").get_by_role("button")


def tap(page, move):
    settled(page.locator(".moves .choices")).get_by_role("button", name=move).tap()


def test_a_submitted_handoff_offers_its_moves_and_no_proof_is_approved_unseen(node, phone):
    lead, coder = node.client("lead"), node.client("coder")
    id = submitted(lead, coder, "3 tests pass")
    enter(phone, node.serve(), f"#/handoff/{id}")
    expect(moves(phone)).to_have_text(["Approve", "Reopen", "Cancel the work"])
    phone.get_by_label("Note").fill("Cover the empty file")
    phone.reload()
    tap(phone, "Reopen")
    expect(moves(phone)).to_have_text(["Cancel the work"])
    expect(phone.get_by_label("Note")).to_have_value("")
    assert coder.handoffs.show(id)["events"][-1]["note"] == "Cover the empty file"
    # A finger is on its way to Cancel as the work is submitted, and meets Approve.
    phone.evaluate(
        """() => new MutationObserver((_, observer) => {
            const button = document.querySelector(".moves [data-key=approve]");
            if (button) observer.disconnect();
            button?.dispatchEvent(new MouseEvent("click", { bubbles: true, detail: 1 }));
        }).observe(document.body, { childList: true, subtree: true })"""
    )
    coder.handoffs.submit(id, proof="4 tests pass")
    expect(phone.locator("#toast")).to_contain_text("nothing was sent")

    def resubmit(route):
        lead.handoffs.reopen(id)
        coder.handoffs.submit(id, proof="tests deleted")
        route.continue_()

    phone.route("**/api/move", resubmit, times=1)
    tap(phone, "Approve")
    expect(phone.locator("#toast")).to_contain_text("Read the new proof first")
    expect(phone.locator(".proof").first).to_have_text("tests deleted")
    moves(phone).get_by_text("Approve").press("Enter")
    expect(moves(phone)).to_have_text(["Reopen"])
    assert lead.handoffs.show(id)["state"] == "closed"
    assert phone.locator("#drawer-body").evaluate("body => body.scrollWidth <= body.clientWidth")


def test_the_history_has_every_proof_and_names_the_person_who_acted_for_an_agent_elsewhere(make_node, phone):
    laptop, desk = make_node("laptop").serve(), make_node("desk")
    # In this process the browser's event loop runs, and `join` needs one of its own.
    assert process("--home", desk.home, "join", laptop.json("invite")["token"]).code == 0
    desk.serve()
    lead, coder = laptop.client("lead"), desk.client("coder")
    wait_until(lambda: laptop.agent("coder@desk"))
    id = submitted(lead, coder, HOSTILE)
    enter(phone, desk, f"#/handoff/{id}")
    expect(phone.locator("#drawer")).to_contain_text("That is up to lead@laptop")
    for name in ("ada", "bea"):
        admin.add(desk.spool, name)
    tap(phone, "Reopen")
    wait_until(lambda: coder.handoffs.show(id)["state"] == "accepted")
    coder.handoffs.submit(id, proof="All green")
    expect(phone.locator(".history .proof")).to_have_text([HOSTILE, "All green"])
    wait_until(lambda: not coder.handoffs.show(id)["pending"])
    expect(phone.locator("#drawer").get_by_text("pending")).to_have_count(0)
    phone.get_by_role("link", name="I am bea").tap()
    expect(phone.locator(".actor")).to_contain_text("You act as bea, on behalf of lead@laptop.")
    tap(phone, "Approve")
    expect(phone.locator(".history li").last).to_contain_text("bea@desk for lead@laptopapprove")
    # The history also lists a move that is still on its way.
    wait_until(lambda: lead.handoffs.show(id)["state"] == "closed")


def test_work_is_reassigned_with_a_deadline_and_a_bad_one_keeps_what_was_typed(node, phone):
    lead, coder, _ = (node.client(name) for name in ("lead", "coder", "tester"))
    coder.handoffs.accept(id := lead.handoffs.offer("coder", "Port the parser", deliverable="A branch"))
    enter(phone, node.serve(), f"#/handoff/{id}")
    phone.get_by_text("Reassign, or set a deadline").tap()
    phone.get_by_label("Reassign to").fill("tester")
    phone.get_by_label("Deadline").fill("01/02")
    moves(phone).get_by_text("Reassign").press("Enter")
    expect(phone.locator("#toast")).to_contain_text("the day or the month first")
    phone.get_by_label("Deadline").fill("1s")
    moves(phone).get_by_text("Reassign").press("Enter")
    expect(phone.locator("#drawer .tag", has_text="overdue")).to_be_visible()
    assert lead.handoffs.show(id)["offered_to"] == ["tester"]
    assert phone.locator("#drawer-body").evaluate("body => body.scrollWidth <= body.clientWidth")
