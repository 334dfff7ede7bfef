"""The demo's first part: two nodes pair, talk, and survive an outage."""

import filecmp
from collections.abc import Callable
from pathlib import Path

from agent_comm.client import Client
from agent_comm.demo.devices import STEP_SECONDS, Device, expect, failed
from agent_comm.node.mail.messages import Message


def _receive(client: Client, id: str) -> Message:
    mail = client.poll(wait=STEP_SECONDS)
    if [message.id for message in mail] != [id]:
        raise failed(f"{client.name} should have got {id} once, and got {[message.id for message in mail]}.")
    client.ack(id)
    return mail[0]


def play(tell: Callable[[str], None], folder: Path, laptop: Device, desk: Device) -> None:
    tell("1. Two nodes start, each with its own keys, spool and relay process.")
    for device in (laptop, desk):
        device.run("init", "--name", device.name)
        tell(f"   {device.name} listens at {device.start()}")
    ana, bob = laptop.client("ana"), desk.client("bob", "review")

    tell("2. They pair once: laptop invites, desk joins.")
    joined = desk.run("join", laptop.run("invite")["token"])
    tell(f"   desk is a {joined['role']}, and knows {', '.join(joined['peers'])}")
    expect("laptop to learn of bob", lambda: ana.discover("review"))
    reviewer = ana.discover("review")[0]["address"]
    tell(f"   ana asks who can review, and finds {reviewer}")

    tell("3. A task and its reply cross, sealed.")
    task = ana.send(reviewer, "Please review the CSV export.", subject="Review", priority="high")
    got = _receive(bob, task)
    tell(f'   bob got "{got.body}" from {got.from_agent}, and acknowledged it')
    answer = _receive(ana, bob.reply(got, "Reviewed: it is good to ship."))
    tell(f'   ana got "{answer.body}" from {answer.from_agent}')
    expect("the ack to reach laptop", lambda: ana.status(task)["status"] == "acked")
    tell("   ana sees her task as: acked")

    tell("4. A file crosses too.")
    (export := folder / "export.csv").write_text("".join(f"{n},{n * n}\n" for n in range(200_000)))
    got = _receive(bob, ana.send(reviewer, "Here is the export.", attachments=[export]))
    (saved,) = bob.save(got, folder / "saved")
    if not filecmp.cmp(export, saved.path or "", shallow=False):
        raise failed(f"{saved.name} arrived changed.")
    tell(f"   bob got {saved.name} ({saved.size:,} bytes), and saved a copy that matches ana's byte for byte")

    tell("5. desk's relay is killed, and ana writes to bob all the same.")
    desk.stop()
    later = ana.send(reviewer, "One more thing: tag the release.")
    expect("laptop to notice", lambda: not laptop.run("peers")["peers"][0]["online"])
    tell(f"   laptop sees desk as offline: {laptop.run('peers')['peers'][0]['last_error']}")
    if (status := ana.status(later)["status"]) != "outbound" or bob.poll():
        raise failed(f"the message should be waiting on laptop, and is {status}.")
    tell(f"   the message waits on laptop's disk as: {status}")

    tell("6. desk comes back.")
    tell(f"   desk listens at {desk.start()}")
    tell(f'   bob got "{_receive(bob, later).body}"')
    expect("the ack to reach laptop", lambda: ana.status(later)["status"] == "acked")
    if bob.poll():
        raise failed("bob got a message twice.")
    tell("   ana sees it as: acked, and bob got it once")
