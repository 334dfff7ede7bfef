"""A space's notes between nodes, on the real protocol code."""

import random
from contextlib import suppress

import pytest

from agent_comm.node.agents import rename
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import admin
from agent_comm.node.team import moves, note_state, note_sync, notes
from support import refused
from support.teams import Agent, forgotten_by, gather, restricted_guest, send_item, set_rule, trio, verdict


@pytest.fixture(autouse=True)
def no_wait(monkeypatch):
    """These relays run only inside `settle`, so no answer can come during a write."""
    monkeypatch.setattr(notes, "WAIT_SECONDS", 0)


@pytest.fixture
def team(network):
    agents = trio(network)
    gather(network, *agents)
    write(agents[0], "first")
    network.settle(2)
    return agents


def write(agent, text, version=None, note="plan"):
    return agent.spaces.write_note("build", note, text, version=version)


def seen(*agents, note="plan"):
    """The version and text on which all agree, with nothing pending."""
    found = [agent.spaces.read_note("build", note) for agent in agents]
    assert found == [found[0] | {"pending": False}] * len(agents)
    return found[0]["version"], found[0]["text"]


def unsaved(agent):
    return [m for m in agent.mail() if m.notice and m.payload_data.get("event") == "unsaved"]


def given_back(agent):
    return [notice.payload_data.get("text") for notice in unsaved(agent)]


def test_members_write_read_and_delete_and_a_stale_version_is_refused(node):
    ana, bob, eve = (Agent(node, name) for name in ("ana", "bob", "eve"))
    ana.spaces.create("build", open=True)
    bob.spaces.join("build")
    assert write(ana, "one", note=" Plan ")["version"] == 1
    assert write(bob, "two", 1)["version"] == 2
    for stale in (None, 1, 3):
        with refused("stale_version", "version 2, by bob@laptop"):
            write(ana, "three", stale)
    with refused("stale_version"):
        ana.spaces.delete_note("build", "plan", version=1)
    for attempt in (lambda: write(eve, "x", 2), lambda: eve.spaces.notes("build"), lambda: seen(eve)):
        with refused("not_a_member"):
            attempt()
    with refused("unknown_note", "Did you mean plan?"):
        seen(ana, note="plna")
    rename.rename(node.spool, "bob", "Robert")
    assert [(n["note"], n["by"], n["characters"]) for n in ana.spaces.notes("build")] == [("plan", "Robert@laptop", 3)]
    ana.spaces.delete_note("build", "plan", version=2)
    assert bob.spaces.notes("build") == []
    with refused("stale_version", "deleted by ana@laptop"):
        write(bob, "late", 2)
    assert write(bob, "anew")["version"] == 4
    assert len(ana.spaces.history("build")["events"]) == 2


def test_a_note_past_a_limit_is_refused_at_once(node, monkeypatch):
    ana = Agent(node, "ana")
    ana.spaces.create("build")
    monkeypatch.setattr(note_sync, "MAX_NOTES", 2)
    monkeypatch.setattr(note_sync, "MAX_NAMES", 3)
    write(ana, "🌊" * note_state.MAX_CHARACTERS)
    for code, text, note in (
        ("limit_exceeded", "x" * 16_001, "b"),
        ("invalid_input", " \n", "b"),
        ("invalid_input", "a\0b", "b"),
        ("invalid_name", "x", "../b"),
        ("invalid_name", "x", "b" * 65),
    ):
        with refused(code):
            write(ana, text, note=note)
    for name in ("b", "c"):
        write(ana, "x", note=name)
        with refused("limit_exceeded", "holds 2 notes"):
            write(ana, "x", note="d")
        ana.spaces.delete_note("build", name, version=1)
    with refused("limit_exceeded", "name of a deleted one"):
        write(ana, "x", note="d")
    assert write(ana, "x", note="b")["version"] == 3


def test_across_a_partition_one_wins_and_the_other_gets_its_text_back(network, team):
    ana, bob, cy = team
    network.partition([ana.device, cy.device], [bob.device])
    assert [write(bob, "bob's", 1)[key] for key in ("version", "pending")] == [1, True]
    assert (bob.spaces.read_note("build", "plan")["text"], write(bob, "bob's, longer", 1)["pending"]) == ("bob's", True)
    write(cy, "cy's", 1)
    network.settle(2)
    network.heal()
    network.settle(4, seconds=21)
    assert seen(*team) == (2, "cy's")
    (notice,) = unsaved(bob)
    about = {"space": "#build", "event": "unsaved", "note": "plan", "version": 2}
    assert notice.payload_data == about | {"text": "bob's, longer"}
    assert "version 2, by cy@pi" in notice.body
    assert ana.mail() == cy.mail() == []
    assert bob.spaces.read_note("build", "plan", unsaved=True)["text"] == "bob's, longer"
    write(bob, "both", 2)
    network.settle(3)
    assert seen(*team) == (3, "both")
    assert "unsaved" not in notes.listing(bob.device.spool, "build", "bob")


def test_an_edit_may_follow_a_pending_one_that_the_home_has_taken(network, team):
    ana, bob, _ = team
    write(bob, "draft", 1)
    bob.device.protocol.refresh()
    network.call(bob.device, ana.device.id, "push")
    assert seen(ana) == (2, "draft")
    write(bob, "final", bob.spaces.read_note("build", "plan")["version"])
    network.settle(3)
    assert (seen(*team), given_back(bob)) == ((3, "final"), [])


@pytest.mark.long
def test_many_edits_leave_one_version_to_store_and_to_send_and_a_joiner_is_told_once(network, team):
    ana, bob, cy = team
    cy.device.stop()
    for version in range(1, 30):
        write(ana, f"{version}" * 5000, version)
    for device in (ana.device, bob.device):
        assert device.value("SELECT count(*) FROM space_notes") == 1
    assert ana.device.value("SELECT count(*) FROM outbox WHERE kind = 'team.note'") == 2
    dee = Agent(network.add("attic", ana.device), "dee")
    network.settle()
    ana.spaces.invite("build", "dee")
    network.settle(2)
    assert dee.device.value("SELECT count(*) FROM space_notes") == 0
    dee.mail()
    dee.spaces.join("build")
    network.settle(3)
    assert [(m.payload_data["notes"], m.body) for m in dee.mail()] == [(1, "Notes to read: plan.")]
    assert seen(ana, bob, dee) == (30, "29" * 5000)


@pytest.mark.long
def test_the_text_comes_back_if_its_agent_was_removed_or_the_space_has_ended(network, team):
    ana, bob, cy = team
    write(bob, "bob's", 1)
    ana.spaces.remove("build", "bob")
    network.settle(3)
    assert given_back(bob) == ["bob's"] == [bob.spaces.read_note("build", "plan", unsaved=True)["text"]]
    write(ana, "secret", 1)
    network.settle(2)
    assert bob.device.value("SELECT text FROM space_notes") == "first"
    ana.device.stop()
    write(cy, "cy's", 2)
    admin.revoke(cy.device.spool, "laptop")
    network.settle(2)
    assert (given_back(cy), seen(cy)) == (["cy's"], (2, "secret"))
    with refused("home_gone"):
        write(cy, "again", 2)


@pytest.mark.long
def test_notes_and_a_pending_edit_follow_a_move_to_a_node_without_members(network, team):
    ana, bob, cy = team
    network.add("attic", ana.device)
    network.settle()
    bob.device.stop()
    write(bob, "bob's", 1)
    write(ana, "other", note="risks")
    moves.move_space(ana.device.spool, "build", to="attic")
    network.settle(6)
    bob.device.start()
    network.settle(6, seconds=21)
    assert (ana.spaces.list()[0]["home"], seen(*team), seen(*team, note="risks")) == (
        "attic",
        (2, "bob's"),
        (1, "other"),
    )
    assert given_back(ana) == given_back(bob) == given_back(cy) == []


@pytest.mark.long
def test_a_node_that_takes_over_gets_the_versions_that_it_lacked(network, team):
    ana, bob, cy = team
    bob.device.stop()
    write(ana, "second", 1)
    network.settle(2)
    ana.device.stop()
    bob.device.start()
    admin.revoke(bob.device.spool, "laptop")
    network.settle()
    moves.move_space(bob.device.spool, "build")
    network.settle(6)
    assert seen(bob, cy) == (2, "second")


@pytest.mark.parametrize(("lost", "kept", "returned"), [(1, "after", [[], ["lost 1"]]), (2, "lost 2", [["after"], []])])
@pytest.mark.long
def test_a_restored_home_keeps_one_of_two_texts_and_the_other_goes_back(network, team, lost, kept, returned):
    ana, bob, _ = team
    with forgotten_by(ana.device):
        write(ana, "comes back", note="risks")
        for version in range(1, lost + 1):
            write(bob, f"lost {version}", version)
            network.settle(3)
    write(ana, "after", 1)
    network.settle(6, seconds=21)
    assert (seen(*team), seen(*team, note="risks")) == ((3, kept), (1, "comes back"))
    assert [given_back(agent) for agent in (ana, bob)] == returned


@pytest.mark.long
def test_an_edit_that_a_takeover_undoes_comes_back_although_the_lost_home_had_built_on_it(network, team):
    ana, bob, cy = team
    network.partition([ana.device, bob.device], [cy.device])
    write(bob, "bob's", 1)
    network.settle(3)
    write(ana, "bob's and ana's", 2)
    network.settle(2)
    ana.device.stop()
    admin.revoke(cy.device.spool, "laptop")
    moves.move_space(cy.device.spool, "build")
    for version in (1, 2, 3):
        write(cy, "cy's", version)
    network.heal()
    network.settle(8, seconds=21)
    assert (seen(bob, cy), given_back(bob)) == ((4, "cy's"), ["bob's and ana's"])


@pytest.mark.long
def test_a_restored_member_gets_the_notes_again(network, team):
    ana, bob, _ = team
    with forgotten_by(bob.device):
        write(bob, "second", 1)
        network.settle(3)
    network.settle(6, seconds=21)
    assert (seen(ana, bob), given_back(bob)) == ((2, "second"), [])


@pytest.mark.long
def test_a_guest_edits_but_cannot_vouch_for_a_copy(network):
    ana, bob, _ = trio(network)
    gus = restricted_guest(network, "rented", ana)
    gather(network, ana, gus)
    with forgotten_by(ana.device):
        write(gus, "gus's")
        network.settle(3)
        assert ana.spaces.read_note("build", "plan")["guest"]
    network.settle(6, seconds=21)
    assert (ana.spaces.notes("build"), gus.spaces.notes("build"), given_back(gus)) == ([], [], ["gus's"])
    write(gus, "again")
    network.settle(3)
    space = ana.device.value("SELECT id FROM team_logs")
    edit = {"space": space, "name": "new", "agent": "ana", "id": "e", "bases": [""], "text": "x"}
    item = send_item(bob.device, ana.device, "team.edit", edit)
    network.settle(2)
    assert (verdict(ana.device, item)[0], [note["note"] for note in ana.spaces.notes("build")]) == ("refused", ["plan"])
    set_rule(ana, "deny", "guests")
    assert ana.spaces.read_note("build", "plan").keys() & {"text", "withheld"} == {"withheld"}
    with refused("not_allowed", "not shared"):
        write(ana, "hidden now", 1)


@pytest.mark.parametrize("first", [0, 1])
def test_a_space_from_before_an_upgrade_shares_notes_whoever_writes_first(network, first):
    agents = [Agent(device, f"a{n}") for n, device in enumerate(network.mesh("laptop", "desk"))]
    network.settle(2)
    gather(network, *agents)
    for agent in agents:
        with agent.device.spool.write() as tx:
            tx.execute("DELETE FROM note_readers")
    write(agents[first], "first")
    network.settle(3)
    assert seen(*agents) == (1, "first")


@pytest.mark.long
def test_an_older_node_is_named_holds_nothing_up_and_gets_the_notes_once_upgraded(network):
    ana, bob, old = trio(network)
    gather(network, ana, bob, old)
    gather(network, old, bob, space="lab")
    for device in (ana.device, bob.device):
        with device.spool.write() as tx:
            tx.execute("UPDATE peers SET features = replace(features, 'context', '') WHERE name = 'pi'")
            tx.execute("DELETE FROM note_readers WHERE node = ?", old.device.id)
    assert "Upgrade pi" in write(ana, "first")["warning"]
    for attempt in (
        lambda: bob.spaces.write_note("lab", "plan", "x"),
        lambda: moves.move_space(ana.device.spool, "build", to="pi"),
    ):
        with refused("unsupported", "Upgrade pi"):
            attempt()
    network.settle(2)
    assert (seen(bob), old.spaces.notes("build")) == ((1, "first"), [])
    old.device.stop()
    old.device.start()
    network.settle()
    bob.spaces.write_note("lab", "plan", "x")
    network.settle(3)
    assert (seen(old), old.spaces.read_note("lab", "plan")["text"]) == ((1, "first"), "x")


@pytest.mark.long
@pytest.mark.parametrize("seed", range(2))
def test_edits_moves_and_partitions_in_any_order_end_alike_and_lose_no_line(network, seed):
    """Each edit adds a line. Every line must end in the note, or have come back to the agent that wrote it."""
    chance = random.Random(seed)
    agents = [Agent(device, f"a{n}") for n, device in enumerate(network.mesh("n0", "n1", "n2", "n3"))]
    network.settle(2)
    gather(network, *agents)
    write(agents[0], "start")
    network.settle(2)
    lines, doomed_at = {agent: set() for agent in agents}, chance.randrange(4, 16)
    for step in range(20):
        if step == doomed_at:
            lost = next(a for a in agents if a.device.name == agents[1].spaces.list()[0]["home"])
            agents.remove(lost)
            lost.device.stop()
            for agent in agents:
                admin.revoke(agent.device.spool, lost.device.name)
        if chance.random() < 0.3:
            moves.move_space(chance.choice(agents).device.spool, "build", to=chance.choice(agents).device.name)
        for agent in chance.sample(agents, 2):
            with suppress(AgentCommError):
                note, line = agent.spaces.read_note("build", "plan"), f"{agent.name}.{step}"
                write(agent, f"{note['text']} {line}", note["version"])
                lines[agent].add(line)
        if chance.random() < 0.4:
            side = chance.sample(agents, chance.randrange(3))
            network.partition([a.device for a in side], [a.device for a in agents if a not in side])
        network.settle(chance.randrange(1, 3), seconds=21)
    network.heal()
    network.settle(6, seconds=61)
    moves.move_space(agents[0].device.spool, "build")
    network.settle(8, seconds=61)
    kept = set(seen(*agents)[1].split())
    returned = {line for agent in agents for text in given_back(agent) for line in text.split()}
    assert len(kept) > 1 and returned
    assert {line for agent in agents for line in lines[agent]} <= kept | returned
