"""A client of /api/v1 that shares no code with the product's own, and a relay that a whole test file can use."""

import contextlib
import hashlib
import hmac
import json
import time
import uuid
from urllib.parse import quote

import httpx

from agent_comm.node.agents import secrets
from support.nodes import Node


def signed(agent, secret, subject, timestamp=None, nonce=None):
    timestamp, nonce = str(time.time() if timestamp is None else timestamp), nonce or str(uuid.uuid4())
    signature = hmac.new(bytes.fromhex(secret), subject + f":{timestamp}:{nonce}".encode(), hashlib.sha256)
    headers = {"X-Agent-ID": agent, "X-Timestamp": timestamp, "X-Nonce": nonce, "X-Signature": signature.hexdigest()}
    return {name: value.encode() for name, value in headers.items()}


_http = httpx.Client(trust_env=False, verify=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0))


class Program:
    """One agent with a secret, which is made if none is given."""

    def __init__(self, node, name=None, secret=None):
        self.node = node
        self.name = name or f"agent-{uuid.uuid4().hex[:8]}"
        self.secret = secret or secrets.generate(node.spool, self.name)["secret_hex"]

    def request(self, method, path, **options):
        return _http.request(method, self.node.url + path, **options)

    def post(self, path, body, headers=None, **signing):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = signed(self.name, self.secret, body, **signing) | (headers or {})
        return self.request("POST", f"/api/v1{path}", content=body, headers=headers)

    def get(self, action, name, timeout=60, **query):
        headers = signed(self.name, self.secret, f"{action.upper()}:{name}".encode())
        path = f"/api/v1/{action}/{quote(name, safe='')}"
        return self.request("GET", path, params=query, headers=headers, timeout=timeout)

    def send(self, to, body="hello", **fields):
        return self.post("/send", {"from": self.name, "to": to, "body": body, **fields})

    def poll(self, **query):
        return self.get("poll", self.name, **query).json()["messages"]


@contextlib.contextmanager
def shared_relay(tmp_path_factory):
    with contextlib.closing(Node(tmp_path_factory.mktemp("relay") / "hall", "hall")) as node:
        yield node.serve(env={"AGENT_COMM_LOG_LEVEL": "debug"})
    assert "Traceback" not in node.log.read_text(), node.log.read_text()
