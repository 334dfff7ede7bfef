"""Agents that use spaces and handoffs, on the devices of network.py or on one spool."""

import contextlib
import sqlite3

from agent_comm.node.agents import registry
from agent_comm.node.mail import access_admin, inbox, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import events, identity
from agent_comm.team import Handoffs, Spaces


class Agent:
    def __init__(self, device, name):
        self.device = device
        self.name = name
        registry.register(device.spool, name)

    @property
    def spaces(self):
        return Spaces(self.device.spool, self.name)

    @property
    def handoffs(self):
        return Handoffs(self.device.spool, self.name)

    @property
    def address(self):
        return f"{self.name}@{self.device.name}"

    def send(self, to, body="hello", **options):
        return send.send(self.device.spool, self.name, Draft(to, body, **options)).id

    def mail(self):
        """Reads and acknowledges all that waits."""
        found = inbox.poll(self.device.spool, self.name, 1000)
        inbox.ack(self.device.spool, self.name, [message.id for message in found])
        return found

    def posts(self):
        return [message.body for message in self.mail() if not message.notice]

    def notices(self):
        return {m.payload_data.get("event"): m.body for m in self.mail() if m.notice}

    def members(self, space="build"):
        return {member["address"]: member for member in self.spaces.members(space)}


def trio(network):
    """ana@laptop, bob@desk and cy@pi, who know of each other."""
    devices = network.mesh("laptop", "desk", "pi")
    agents = [Agent(device, name) for device, name in zip(devices, ("ana", "bob", "cy"), strict=True)]
    network.settle(2)
    return agents


def gather(network, owner, *others, space="build"):
    owner.spaces.create(space)
    owner.spaces.invite(space, ",".join(agent.address for agent in others))
    network.settle(2)
    for agent in others:
        agent.spaces.join(space)
    network.settle(2)
    for agent in (owner, *others):
        agent.mail()


def set_rule(agent, effect, sender):
    """Gives an agent an access rule about another agent, or about `members` or `guests`."""
    pattern = sender if isinstance(sender, str) else f"{sender.name}@{sender.device.name}"
    access_admin.add(agent.device.spool, effect, agent.name, [pattern])


def restricted_guest(network, name, *shared):
    """A guest's device with the agent gus, that may know of only these agents."""
    device = network.add(name, shared[0].device, share=[f"{agent.name}@{agent.device.name}" for agent in shared])
    gus = Agent(device, "gus")
    network.settle()
    return gus


def send_item(device, to, kind, data):
    """Queues an item that the product's own checks would not have let out."""
    with device.spool.write() as tx:
        return events.post(tx, to.id, kind, data)


def verdict(device, item):
    """What the destination said of an item: its status and error."""
    with device.spool.read() as db:
        return tuple(db.row("SELECT status, error FROM handled WHERE id = ?", item))


@contextlib.contextmanager
def forgotten_by(device):
    """The device is restored afterwards to what it was before the block."""
    with contextlib.closing(sqlite3.connect(":memory:")) as backup:
        with contextlib.closing(sqlite3.connect(device.home.spool)) as live:
            live.backup(backup)
        yield
        version = device.protocol.roster.cards[device.id].version
        device.stop()
        device.spool.close()
        with contextlib.closing(sqlite3.connect(device.home.spool)) as live:
            backup.backup(live)
    device.open()
    with device.spool.write() as tx:
        identity.start_epoch(tx, identity.load_keys(tx), above=version)
    device.start()
