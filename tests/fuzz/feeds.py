"""Feed records, validly signed and encrypted whatever they say, and the marks by which a peer says what it has."""

import contextlib
import json

from agent_comm.crypto import keys
from agent_comm.crypto.encoding import b64, dumps
from agent_comm.crypto.errors import Refused
from agent_comm.node.federation.wire import Sync
from agent_comm.node.mail import trust_report
from agent_comm.node.mesh import feeds
from fuzz.world import world
from support.network import store

WORDS = ("public", "members", "feeds", "ana", "bob", "offline", "blocked", "http", "bridge")
ENTRY = {
    "name": "Anna",
    "key": "ana",
    "aliases": ["anna"],
    "status": "active",
    "last_seen": 1,
    "capabilities": ["a"],
    "transport": "http",
    "device": "d",
    "metadata": {"a": 1},
    "profile": "bridge",
    "source": True,
}


@contextlib.contextmanager
def target(folder):
    with world(folder) as made:
        key, public = keys.SharedKey(b"k" * 32), made.desk.protocol.keys.current.public
        sealed = {keys.key_id(public): b64(keys.seal(public, key.secret))}
        mesh = made.desk.protocol.roster.mesh

        def signed(speaker, entry):
            """An entry is a record's fields, with the box's plain text as `changes`."""
            box = b64(key.encrypt(json.dumps(entry.get("changes")).encode()))
            text = json.dumps({"signer": speaker.id, "mesh": mesh, "keys": sealed, "box": box, **entry})
            signature = speaker.protocol.keys.identity.sign(f"agent-comm/feed/v1\n{text}".encode())
            return {"kind": feeds.FEED, "text": text, "signature": b64(signature)}

        def check(data):
            try:
                entries = json.loads(data)
                entries = entries if isinstance(entries, list) else [entries]
                offers = {s: [signed(s, e) for e in entries if isinstance(e, dict)] for s in (made.laptop, made.guest)}
            except (ValueError, RecursionError):
                return
            protocol = made.reset()
            for speaker, records in offers.items():
                with contextlib.suppress(Refused):
                    head = {"epoch": "", "limit": 0, "have": [e for e in entries if isinstance(e, str)]}
                    sync = Sync.decode(json.dumps({**head, "records": records}).encode())
                    sync.records = protocol.throttle.admit(protocol.roster, speaker.id, sync.records, 0)
                    acks = store(protocol, speaker.id, sync)
                    protocol.refresh()
                    protocol.receive_request(speaker.id, sync)
                    protocol.next_response(speaker.id, acks, to_pull=True)
            dumps(trust_report.listing(made.desk.spool)).encode()
            made.use(protocol)

        first = {"audience": "public", "generation": 10**14, "seq": 0, "whole": True, "changes": {"agents": [ENTRY]}}
        seen = {"seen": [{"name": "ana", "status": "idle", "last_seen": 2}], "gone": ["gus"], "omitted": 2}
        details = {"name": "ana", "activity": "blocked", "folder": "/f", "repo": "r", "guests": [made.guest.id]}
        grant = {"node": made.desk.id, "agent": "bob", "tier": 2, "version": 1}
        seeds = [
            [first, {**first, "seq": 1, "whole": False, "lazy": True, "changes": seen}],
            {**first, "audience": "members", "changes": {"agents": [details], "grants": [grant], "gone": ["x"]}},
            [{**first, "audience": made.desk.id}, {**first, "generation": 10**15, "seq": 3}],
            ["feeds", f"{feeds.label(made.desk.id, 'public')}/{10**14}/9", f"={made.pi.id[:12]}"],
        ]
        yield [dumps(seed).encode() for seed in seeds], check
