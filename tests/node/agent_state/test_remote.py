"""Who may read, and what an asker gets, over the real protocol in memory."""

import pytest

from agent_comm import AgentCommError
from agent_comm.node import release
from agent_comm.node.agent_state import access, readers, remote, share_admin
from agent_comm.node.agent_state.queries import FORGE, LEARNINGS, PULSE, TICKS, Query
from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.mail.routing import Destination
from agent_comm.node.mesh import cards, events, peer_queries
from agent_comm.transports import agent_state
from support import refused
from support.forge import FILES, Forge, tick


@pytest.fixture
def forge(tmp_path):
    return Forge(tmp_path / "forge")


@pytest.fixture
def devices(network, forge):
    desk, laptop = network.mesh("desk", "laptop")
    share_admin.share(desk.spool, "Forge", str(forge.path))
    return desk, laptop


def post(device, owner, query=None, asker="", agent="forge"):
    return remote.post(device.spool, Destination(owner.id, agent), asker, query or Query.of(FORGE), 7)


def serve(owner):
    """What the relay's service does."""
    for pending in peer_queries.waiting(owner.spool, remote.CHANNEL):
        incoming = remote.IncomingQuery.stored(pending)
        with owner.spool.read() as db:
            folder = incoming.folder(db)
        result = incoming.fit(readers.read(owner.spool, folder, incoming.query))
        peer_queries.answer(owner.spool, remote.CHANNEL, pending, result)


def ask(device, owner, *arguments, **options):
    id = post(device, owner, *arguments, **options)
    device.network.settle(2)
    serve(owner)
    device.network.settle(2)
    return peer_queries.outcome(device.spool, id)


def last(device, owner, query=None, asker=""):
    with device.spool.read() as db:
        return remote.last_answer(db, Destination(owner.id, "forge"), asker, query or Query.of(FORGE), "It sleeps.")


def test_a_member_reads_a_shared_agent_and_nobody_gets_mail(devices):
    desk, laptop = devices
    assert ask(laptop, desk, Query.of(TICKS, 1))["ticks"] == [tick(30)]
    assert [device.value("SELECT count(*) FROM messages") for device in devices] == [0, 0]
    with refused("not_shared", "agent-comm state share other"):
        ask(laptop, desk, agent="other")


def test_a_guest_is_refused_unless_it_is_named(network, devices, forge):
    desk, _ = devices
    guest = network.add("rented", desk, guest=True)
    network.settle()
    with refused("not_shared"):
        ask(guest, desk, asker="gus")
    assert "guest" in share_admin.share(desk.spool, "forge", str(forge.path), ["gus@rented"])["warning"]
    assert ask(guest, desk, asker="gus")["tick_count"] == 412


def test_with_admits_only_those_named_here_as_elsewhere(devices, forge):
    desk, laptop = devices

    def admitted(*readers):
        share_admin.share(desk.spool, "forge", str(forge.path), readers)
        found = []
        for node, place in ((laptop.id, "laptop"), ("", "desk")):
            for agent in ("ana", "bob", "forge", ""):
                try:
                    with desk.spool.read() as db:
                        access.folder_of(db, "forge", AgentRef(node, agent))
                    found.append(f"{agent}@{place}")
                except AgentCommError:
                    pass
        return found

    assert admitted(" Ana@Laptop ") == ["ana@laptop", "forge@desk", "@desk"]
    assert admitted("ana@laptop,bob@desk") == ["ana@laptop", "bob@desk", "forge@desk", "@desk"]
    assert admitted("@laptop") == ["ana@laptop", "bob@laptop", "forge@laptop", "@laptop", "forge@desk", "@desk"]
    assert len(admitted()) == 8


def test_a_mistyped_reader_or_folder_leaves_the_share_as_it_was(devices, forge):
    desk, _ = devices
    before = share_admin.listing(desk.spool)
    with refused("unknown_node", "laptop"):
        share_admin.share(desk.spool, "forge", str(forge.path), ["ana@lapto"])
    with refused("invalid_input"):
        share_admin.share(desk.spool, "forge", str(forge.path), [""])
    with refused("no_folder"):
        share_admin.share(desk.spool, "forge", str(forge.path / "nothing"))
    assert share_admin.listing(desk.spool) == before


def test_the_last_answer_has_its_age_and_belongs_to_its_asker_alone(network, devices):
    desk, laptop = devices
    fresh = ask(laptop, desk, Query.of(TICKS, 5), "ana")
    network.clock.advance(600)
    stale = last(laptop, desk, Query.of(TICKS, 5), "ana")
    assert stale == fresh | {"stale": True, "age_seconds": 604, "stale_reason": "It sleeps."}
    assert last(laptop, desk, Query.of(TICKS, 2), "ana")["ticks"] == [tick(29), tick(30)]
    assert last(laptop, desk, Query.of(TICKS, 50), "ana")["count"] == 5
    other = last(laptop, desk, Query.of(TICKS, 5), "bob")
    assert (other["error"], other["cause"], other["ticks"]) == ("tick_log_unreadable", "unreachable", [])


def test_an_error_result_does_not_replace_the_last_answer_and_old_ones_are_dropped(network, devices, forge):
    desk, laptop = devices
    ask(laptop, desk)
    ask(laptop, desk)
    network.clock.advance(600)
    forge.write(FILES[FORGE], "{")
    assert ask(laptop, desk)["cause"] == "damaged"
    assert last(laptop, desk)["tick_count"] == 412
    assert laptop.value("SELECT count(*) FROM state_asks") == 2


def test_a_refusal_ends_the_stale_answers_too(devices):
    desk, laptop = devices
    ask(laptop, desk, Query.of(LEARNINGS))
    assert [share_admin.unshare(desk.spool, "FORGE")["removed"] for _ in range(2)] == [True, False]
    with refused("not_shared"):
        ask(laptop, desk)
    assert last(laptop, desk, Query.of(LEARNINGS))["learnings"] == []


def test_a_share_that_ends_during_the_read_gives_nothing_away(network, devices):
    desk, laptop = devices
    id = post(laptop, desk)
    network.settle(2)
    (pending,) = peer_queries.waiting(desk.spool, remote.CHANNEL)
    share_admin.unshare(desk.spool, "forge")
    peer_queries.answer(desk.spool, remote.CHANNEL, pending, {"observed_at": "now"})
    network.settle(2)
    with refused("not_shared"):
        peer_queries.outcome(laptop.spool, id)


def test_a_query_passes_through_a_hub_and_one_that_waited_there_is_dropped(network, devices):
    desk, laptop = devices
    hub = network.add("hub", desk, hub=True)
    network.settle()
    network.partition([desk], [laptop])
    network.settle(6)
    assert ask(laptop, desk)["tick_count"] == 412
    desk.stop()
    post(laptop, desk)
    network.settle(2)
    assert hub.value("SELECT count(*) FROM held WHERE destination = ?", desk.id)
    network.clock.advance(10)
    desk.start()
    network.settle()
    assert peer_queries.waiting(desk.spool, remote.CHANNEL) == []


def test_only_the_node_that_was_asked_can_answer_and_only_in_the_right_shape(network, devices):
    desk, laptop = devices
    third = network.add("third", desk)
    network.settle()
    id = post(laptop, desk, Query.of(TICKS))
    for device, result in ((third, {"ticks": []}), (desk, {"ticks": [7]}), (desk, {})):
        with device.spool.write() as tx:
            events.post(
                tx, laptop.id, remote.CHANNEL.answer_kind, {"query": id, "result": {"observed_at": "now", **result}}
            )
    network.settle(2)
    assert peer_queries.outcome(laptop.spool, id) is None


def test_a_flood_of_queries_is_turned_away(network, devices):
    desk, laptop = devices
    ids = [post(laptop, desk) for _ in range(33)]
    network.settle(2)
    assert len(peer_queries.waiting(desk.spool, remote.CHANNEL)) == 32
    with refused("busy"):
        peer_queries.outcome(laptop.spool, ids[-1])


def test_a_node_that_does_not_know_queries_says_so(network, devices):
    desk, laptop = devices
    id = post(laptop, desk)
    with laptop.spool.write() as tx:
        events.handlers()[remote.CHANNEL.query_kind].answered(
            tx, events.EventReceipt(desk.id, id, None, events.UNSUPPORTED, "Upgrade it.")
        )
    with refused("unsupported", "Upgrade"):
        peer_queries.outcome(laptop.spool, id)


def test_named_files_cross_under_the_shares_rules_and_serve_as_last_answers(devices, forge):
    desk, laptop = devices
    forge.write("plan.txt", "a\nb\nc\n"), forge.write("deep.json", "[" * 20 + "]" * 20)
    share_admin.share(desk.spool, "forge", str(forge.path), ["ana@laptop"], ["plan.txt", "deep.json"])
    assert [file["name"] for file in ask(laptop, desk, Query.of_file(), "ana")["files"]] == ["plan", "deep"]
    assert ask(laptop, desk, Query.of_file("plan"), "ana")["lines"] == ["a", "b", "c"]
    deep = ask(laptop, desk, Query.of_file("deep"), "ana")["value"]
    assert str(deep) == "[" * 20 + "]" * 20
    with refused("not_shared"):
        ask(laptop, desk, Query.of_file("plan"), "bob")
    assert last(laptop, desk, Query.of_file("plan", 2), "ana")["lines"] == ["b", "c"]

    share_admin.share(desk.spool, "forge", str(forge.path), files=["deep.json"])
    with refused("unknown_file"):
        ask(laptop, desk, Query.of_file("plan"), "ana")
    assert last(laptop, desk, Query.of_file("plan"), "ana")["cause"] == "unreachable"
    assert last(laptop, desk, Query.of_file("deep", 1), "ana")["value"] == deep


def test_a_file_that_is_withdrawn_during_the_read_is_not_sent(network, devices, forge):
    desk, laptop = devices
    share_admin.share(desk.spool, "forge", str(forge.path), files=["pulse.json"])
    id = post(laptop, desk, Query.of_file("pulse"))
    network.settle(2)
    (pending,) = peer_queries.waiting(desk.spool, remote.CHANNEL)
    share_admin.share(desk.spool, "forge", str(forge.path))
    peer_queries.answer(desk.spool, remote.CHANNEL, pending, {"observed_at": "now", "value": 1})
    network.settle(2)
    with refused("unknown_file"):
        peer_queries.outcome(laptop.spool, id)


def test_a_pulse_is_cut_to_the_depth_that_every_release_takes(devices, forge):
    desk, laptop = devices
    forge.write(FILES[PULSE], "[" * 20 + "]" * 20)
    found = ask(laptop, desk, Query.of(PULSE))
    assert (found["pulse"], found["truncated"]) == ([[[[[[["…"]]]]]]], True)


@pytest.mark.anyio
async def test_a_named_file_is_not_asked_of_an_older_node(network, monkeypatch):
    monkeypatch.setattr(cards, "FEATURES", tuple(each for each in release.FEATURES if each != release.STATE_FILES))
    _, laptop = network.mesh("desk", "laptop")
    with refused("unsupported", "desk runs an agent-comm that shares no files by name"):
        await agent_state.ask(laptop.spool, Query.of_file("plan"), "forge@desk")
    assert laptop.value("SELECT count(*) FROM state_asks") == 0
