"""Real NATS servers, and nodes that use nothing else."""

import asyncio
import base64
import contextlib
import importlib.util
import json
import os
from pathlib import Path

import nats
import nkeys
import pytest

from support import wait_until

_spec = importlib.util.spec_from_file_location("servers", Path(__file__).parents[2] / "bench" / "_nats.py")
servers = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(servers)

JETSTREAM = "jetstream { store_dir: $NATS_STORE, max_file_store: 8GB }\n"


class Servers(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        if servers.PROGRAM is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("nats-server is not installed")
        self._folder = folder

    def single(self, config=JETSTREAM):
        port, monitor = servers.free_ports(2)
        file = self._folder / f"nats-{port}.conf"
        file.write_text(f"listen: $NATS_LISTEN\n{config}")
        return self._start(servers.Server(self._folder / f"nats-{port}", file, port, monitor))

    def cluster(self):
        return [self._start(server) for server in servers.cluster(self._folder)]

    def _start(self, server):
        self.callback(server.kill)
        return server.start()


def serve(node, *cluster):
    return node.serve("--no-listen", "--nats", ",".join(server.url for server in cluster))


def fleet(make_node, cluster, *names, config=""):
    """Nodes without a port, which have joined the first through the cluster and see each other online."""
    nodes = [make_node(name) for name in names]
    for node in nodes:
        node.configure(config)
        if node is not nodes[0]:
            node.json("join", nodes[0].json("invite")["token"], "--url", ",".join(server.url for server in cluster))
        serve(node, *cluster)
        wait_until(lambda node=node: "Using NATS" in node.log.read_text(), 90)
    for node in nodes:
        node.await_online(*(name for name in names if name != node.name))
    return nodes


def request(server, subject, *payloads):
    """As anyone with access to an open server could. Returns the replies."""

    async def call():
        client = await nats.connect(server.url, allow_reconnect=False)
        try:
            return [(await client.request(subject, payload, 30)).data for payload in payloads]
        finally:
            await client.close()

    return asyncio.run(call())


def creds():
    """A new operator's lines for a server's configuration, and the creds file of a user under it."""

    def pair(prefix):
        return nkeys.from_seed(bytearray(nkeys.encode_seed(os.urandom(32), prefix)))

    def encoded(value):
        return base64.urlsafe_b64encode(value if isinstance(value, bytes) else json.dumps(value).encode()).rstrip(b"=")

    def jwt(issuer, subject, kind, **claims):
        names = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "name": kind, "iat": 1}
        claims = {**names, "jti": kind, "nats": {"type": kind, "version": 2, **claims}}
        signed = encoded({"typ": "JWT", "alg": "ed25519-nkey"}) + b"." + encoded(claims)
        return (signed + b"." + encoded(issuer.sign(signed))).decode()

    operator, user = pair(nkeys.PREFIX_BYTE_OPERATOR), pair(nkeys.PREFIX_BYTE_USER)
    system, account = pair(nkeys.PREFIX_BYTE_ACCOUNT), pair(nkeys.PREFIX_BYTE_ACCOUNT)
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = unlimited | dict.fromkeys(("conn", "imports", "exports"), -1) | {"wildcards": True}
    storage = dict.fromkeys(("disk_storage", "mem_storage", "streams"), -1)
    config = f"""
        operator: "{jwt(operator, operator, "operator")}"
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload {{
          {system.public_key.decode()}: "{jwt(operator, system, "account", limits=limits)}"
          {account.public_key.decode()}: "{jwt(operator, account, "account", limits=limits | storage)}"
        }}"""
    blocks = {"NATS USER JWT": jwt(account, user, "user", **unlimited), "USER NKEY SEED": user.seed.decode()}
    return config, "".join(f"-----BEGIN {k}-----\n{text}\n------END {k}------\n\n" for k, text in blocks.items())
