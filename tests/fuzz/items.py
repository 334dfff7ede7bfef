"""The items inside an envelope that a member or a guest has validly sealed and signed."""

import contextlib
import json
from unittest import mock

from agent_comm.crypto import keys
from agent_comm.crypto.encoding import dumps
from agent_comm.node.federation.wire import RawEnvelope, Sync
from fuzz.world import world
from support.network import store
from support.recording import items_in

WORDS = (
    *("message", "receipt", "ask", "queued", "acked", "failed", "expired", "unknown", "refused", "unsupported"),
    *("create", "invite", "join", "leave", "remove", "seat", "release", "offer", "accept", "decline", "update"),
    *("block", "pass", "submit", "approve", "reopen", "cancel", "space", "handoff", "bob", "ana", "cy", "#here"),
    *("team.note", "team.edit", "team.welcome", "plan"),
)
_LAST = {
    "kind": "message",
    "id": "the last item",
    "to": "bob",
    "ttl": 60,
    "content": {"from": "zed", "timestamp": "2027-01-15T08:00:00Z", "body": "It is not held up."},
}


@contextlib.contextmanager
def target(folder):
    with world(folder) as made:

        def check(data):
            """The input is sealed as it is, since our own encoder refuses much that another's would not."""
            try:
                listed = isinstance(json.loads(text := data.decode()), list) and text.strip()[1:-1].strip()
            except (ValueError, RecursionError):
                return
            if not listed:
                return
            protocol, speaker = made.reset(), made.guest if len(data) % 5 == 0 else made.laptop
            plain = f'{{"from":"{speaker.id}","items":[{listed},{dumps(_LAST)}]}}'.encode()
            sealed = keys.seal(protocol.keys.current.public, plain)
            with mock.patch.object(keys, "seal", lambda *_: sealed):
                envelope = made.seal(speaker, protocol, [])
            sync = Sync("", 0, [], envelopes=[RawEnvelope(envelope.to_bytes())])
            acks = store(protocol, speaker.id, sync)
            mail = made.use(protocol)
            # Only nesting that is too deep for the JSON parser may spoil a whole envelope.
            assert _LAST["id"] in [message.id for message in mail] or data.count(b"[") + data.count(b"{") > 800, acks

        batches = [found for body in made.said if (found := items_in(body, made.desk))]
        everything = [item for batch in batches for item in batch]
        receipt = next(item for item in everything if item["kind"] == "receipt" and item.get("to"))
        run = [receipt | {"also": [item["id"] for item in everything[:8]]}]
        extra = [
            [{"kind": "ask", "id": "m", "to": "bob"}],
            *(
                [{"kind": item["kind"].replace("request", "fetch"), "id": "f", "data": item["data"]}]
                for item in everything
                if item["kind"].endswith("request")
            ),
        ]
        # Some items mean something only after those of their kind before them.
        kinds = [
            [item for item in everything if item["kind"] == kind] for kind in sorted({i["kind"] for i in everything})
        ]
        alone = [[{name: value for name, value in item.items() if name != "after"}] for item in everything]
        yield list(dict.fromkeys(dumps(batch).encode() for batch in (*alone, *kinds, run, *extra[:2]))), check
