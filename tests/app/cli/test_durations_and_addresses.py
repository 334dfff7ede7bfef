"""Durations with a unit, and addresses as people write them, on the command line and in the SDK."""

import re
import time
import typing
from datetime import datetime

import pytest
import typer

from agent_comm.cli import main, service_args
from agent_comm.node.errors import InvalidInput

UNITS = {"SECONDS": 1, "MINUTES": 60, "HOURS": 3600}


def duration_options(command):
    yield from ((command, option) for option in command.params if option.metavar in UNITS)
    for inner in getattr(command, "commands", {}).values():
        yield from duration_options(inner)


def parsed(command, option, text):
    return command.make_context("test", [option.opts[0], text], resilient_parsing=True).params[option.name]


def test_every_duration_option_takes_a_unit_and_keeps_its_own_for_a_bare_number():
    options = list(duration_options(typer.main.get_command(main.build())))
    assert {"ttl", "wait", "lease", "delay", "grace", "timeout", "poll_interval"} <= {o.name for _, o in options}
    lengths = {"500ms": 0.5, "90s": 90, "10m": 600, "1.5H": 5400, "1h30m": 5400, "7d": 604800, "2 weeks": 1209600}
    for command, option in options:
        unit = UNITS[option.metavar]
        assert parsed(command, option, "2.5") == 2.5
        assert {text: round(parsed(command, option, text) * unit, 6) for text in lengths} == lengths


def test_no_option_takes_a_fraction_or_is_named_for_a_duration_unless_it_takes_a_unit():
    def options(command):
        hints = typing.get_type_hints(command.callback) if command.callback else {}
        for option in command.params:
            is_named_so = re.search("ttl|wait|lease|delay|grace|timeout|interval|seconds|hours|days", option.name)
            is_fraction = hints.get(option.name) in (float, float | None)
            if (is_named_so or is_fraction) and hints.get(option.name) is not bool:
                yield option
        for inner in getattr(command, "commands", {}).values():
            yield from options(inner)

    found = list(options(typer.main.get_command(main.build())))
    assert len(found) > 10
    assert [option.opts for option in found if option.metavar not in (*UNITS, "DURATION")] == []


def test_empty_input_and_a_delay_past_the_ttl_are_warned_of(node):
    node.json("register", "bob")
    assert node.cli("send", "ana", "bob", "-", "--ttl", "1m").err.startswith("Warning: The body is empty")
    id = node.json("poll", "bob")["messages"][0]["id"]
    assert "before the delay of 5m does, so it will expire" in node.cli("nack", id, "bob", "--delay", "5m").err
    assert "middle of a character" in node.cli("send", "ana", "bob", "-", stdin="Done 🎉".encode()[:-1]).err


def test_a_grace_of_7d_lasts_a_week(node):
    node.json("relay", "gen-secret", "ana")
    until = node.json("relay", "rotate-secret", "ana", "--grace", "7d")["previous_valid_until"]
    assert datetime.fromisoformat(until).timestamp() - time.time() == pytest.approx(7 * 86400, abs=60)


def test_a_service_is_given_a_duration_in_the_options_own_unit():
    assert service_args.parse("bridge", ["ana", "--timeout", "10m"]).words == ["bridge", "ana", "--timeout", "600.0"]


@pytest.mark.parametrize("written", ["soon", "", "1mo", "1h30", "-5m", "m"])
def test_what_is_no_duration_is_refused_with_examples(node, written):
    ran = node.cli("send", "ana", "ana", "hi", f"--ttl={written}")
    assert (ran.code, "--ttl" in ran.err, "number of hours or a duration such as 90s" in ran.err) == (2, True, True)


@pytest.mark.parametrize("transport", ["sqlite", "file"])
def test_a_list_of_one_is_an_address_and_several_addresses_are_refused_as_such(node, transport):
    node.configure(f'transport = "{transport}"')
    ana, bob = node.client("ana"), node.client("bob")
    node.json("send", "ana", "bob", "one")
    ana.send("bob@laptop", "two")
    ana.send(["bob"], "three")
    assert sorted(message.body for message in bob.poll()) == ["one", "three", "two"]
    with pytest.raises(InvalidInput, match="Only one address"):
        ana.send(["bob", "ana"], "four")
    assert "Only one address" in node.cli("send", "ana", "bob,ana", "five").err


def test_a_mention_is_an_agent_but_a_whole_node_in_a_share(node, tmp_path):
    assert node.json("register", "@Bob")["agent"]["address"] == "Bob@laptop"
    id = node.json("send", "@ana", "@bob", "hello")["message_id"]
    assert [message["id"] for message in node.json("poll", "@bob@laptop")["messages"]] == [id]
    assert node.json("trust", "show", "@bob") == node.json("trust", "show", "bob")
    assert "that is a node" in node.cli("send", "ana", "@laptop", "hello").err
    node.json("register", "laptop")
    shared = node.json("state", "share", "ana", tmp_path, "--with", " @laptop, @bob@laptop")
    assert shared["with"] == ["*@laptop", "Bob@laptop"]


def test_the_sdk_takes_a_list_wherever_a_move_names_several_agents(node):
    ana, bob, _ = (node.client(name) for name in ("ana", "bob", "cy"))
    id = ana.handoffs.offer(["@bob", "cy@laptop"], "Fix it", deliverable="A patch")
    assert ana.handoffs.show(id)["offered_to"] == ["bob", "cy"]
    bob.handoffs.accept(id)
    bob.handoffs.pass_to(id, ("cy",))
    assert ana.handoffs.show(id)["offered_to"] == ["cy"]
    ana.spaces.create("build")
    ana.spaces.invite("build", ["bob", "cy"])
    assert bob.spaces.join("build")["success"]
    for wrong in ([], ["bob", 7]):
        with pytest.raises(InvalidInput):
            ana.handoffs.offer(wrong, "Fix it", deliverable="A patch")
