"""Real relays that reach each other only through shaping proxies."""

import contextlib
import hashlib
import math
import os
import socket
from dataclasses import dataclass

from _shaper import Link, Shaper

from agent_comm.node.settings import MIB
from support import wait_until
from support.nodes import Node

DIRECT = ("receiver dialled", "receiver dialling")
HUB = "through a hub"


@dataclass
class Route:
    """From laptop to desk. Without a hub, `out` and `into` are the same link."""

    laptop: Node
    desk: Node
    hub: Node | None = None
    out: Link | None = None
    into: Link | None = None


class Links(contextlib.ExitStack):
    def __init__(self, make_node):
        super().__init__()
        self._make_node, self._flags, self.proxies = make_node, {}, []
        # Every node advertises this port, on which nothing listens, so that no call can go round a proxy.
        closed = self.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self._nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"

    def listen(self, node, *flags):
        self._flags[node] = ("--advertise", self._nowhere, *flags)
        return self.start(node)

    def connect(self, node, listener, up=None, down=None, *, front=None):
        """Lets a node without a port call a listener, perhaps at a server in `front` of it. It joins if it must."""
        proxy = self.enter_context(contextlib.closing(Shaper(front or listener, up, down)))
        if not node.json("peers")["peers"]:
            node.json("join", listener.json("invite")["token"], "--url", proxy.url)
        node.json("peers", "set-url", listener.name, proxy.url)
        self._flags[node] = ("--no-listen",)
        self.proxies.append(proxy)

    def start(self, node):
        return node.serve(*self._flags[node])

    def route(self, way, rate=math.inf, delay=0, **given):
        """A mesh in which ana@laptop knows bob and cy on desk. A node that is `given` by name is used as it is."""
        names = ["laptop", "desk", *["hub"] * (way == HUB)]
        nodes = {name: given.get(name) or self._make_node(name) for name in names}
        laptop, desk, hub = map(nodes.get, ("laptop", "desk", "hub"))
        out, into, back, other_back = (Link(rate, delay) for _ in range(4))
        for agent in ("bob", "cy"):
            desk.json("register", agent)
        if hub:
            self.listen(hub, "--hub")
            calls = [(desk, hub, other_back, into), (laptop, hub, out, back)]
        elif way == DIRECT[0]:
            calls = [(laptop, self.listen(desk), out, back)]
        else:
            calls = [(desk, self.listen(laptop), back, out)]
        for node, *rest in calls:
            self.connect(node, *rest)
            self.start(node)
        wait_until(lambda: laptop.json("agents")["agents"] and is_online(laptop, "desk"))
        return Route(laptop, desk, hub, out, into if hub else out)


def is_online(node, name):
    return any(peer["name"] == name and peer["online"] for peer in node.json("peers")["peers"])


def delivery(node, id):
    (only,) = node.json("status", id)["deliveries"]
    return only


def random_text(size):
    return os.urandom(size // 2).hex()


def random_file(path, mib, mark=b""):
    """Each MiB starts with `mark`."""
    with path.open("wb") as file:
        file.writelines(mark + os.urandom(MIB - len(mark)) for _ in range(mib))
    return path


def sha256(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def send_file(node, path, body="Here it is."):
    return node.json("send", "ana", "bob@desk", body, "--attach", path)["message_id"]


def await_file(route, id, path, seconds=90):
    """Checks that bob gets the file once and whole, and that its sender learns so."""
    (message,) = wait_until(lambda: route.desk.json("poll", "bob", "--wait", "5")["messages"], seconds)
    (file,) = message["attachments"]
    assert (message["id"], file["name"], sha256(route.desk.root + file["path"])) == (id, path.name, sha256(path))
    route.desk.json("ack", id, "bob")
    wait_until(lambda: delivery(route.laptop, id)["status"] == "acked", 90)
