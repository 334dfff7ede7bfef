"""The supervisor's side of a query.

Each result is sealed to a key that only the asking process has, in its memory. So although a result passes through
both spools, neither holds another node's mail in a form that could be read afterwards.
"""

from typing import Generic

import msgspec

from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import EncryptionKey
from agent_comm.crypto.schema import convert
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mesh import peer_queries
from agent_comm.node.spool.database import Spool
from agent_comm.node.supervision import grants, store, wire
from agent_comm.node.supervision.channel import CHANNEL
from agent_comm.node.supervision.wire import R, Request

# Any other code is replaced, since a caller may act on one: `unauthorized` would sign a page out.
_PASSED_ON = ("busy", "cut_short", "invalid_input", "unknown_handoff")
_MAX_REASON = 500


class Exchange(Generic[R]):
    """One query to one node. Call `post`, and `take` until the part has come; repeat until there is a `result`."""

    def __init__(self, spool: Spool, node: str, request: Request, schema: type[R], since: float | None = None) -> None:
        """With `since`, a time on this node's clock, the request arrives with the `age` of that time."""
        with spool.read() as db:
            directory = Directory(db)
            grants.check_pair(directory, node)
            self._name, self._own_name = directory.node_name(node), directory.node_name(LOCAL)
        try:
            convert(wire.to_json(request), Request)
        except Refused:
            raise InvalidInput("Another node can be asked for Unicode text of at most 1,024 characters.") from None
        self._spool, self._node, self._request, self._schema, self._since = spool, node, request, schema, since
        self._key = EncryptionKey()
        self._sealed = bytearray()
        self._first_id = self._id = ""
        self.result: R | None = None

    @property
    def seconds(self) -> float:
        """How long the next part may take."""
        return peer_queries.TTL_SECONDS + (0 if self._sealed else self._request.wait)

    def post(self) -> None:
        """Asks for the next part."""
        request = Request("rest", id=self._first_id, offset=len(self._sealed)) if self._sealed else self._request
        data = wire.to_json(msgspec.structs.replace(request, key=self._key.public))
        with self._spool.write() as tx:
            self._id = peer_queries.post(tx, CHANNEL, self._node, data, peer_queries.TTL_SECONDS, self._since)
        self._first_id = self._first_id or self._id

    def has_arrived(self) -> bool:
        """Whether the other node has confirmed the last query."""
        with self._spool.read() as db:
            return not db.row(store.IS_IN_OUTBOX, self._id)

    def take(self) -> bool:
        """Takes the part that was asked for, if it has come. Raises the other node's refusal."""
        try:
            found = peer_queries.outcome(self._spool, self._id)
        except AgentCommError as error:
            raise self._refusal(error) from None
        if found is None:
            return False
        try:
            self._add(convert(found, wire.Part))
        except Refused:
            raise wire.malformed(self._name) from None
        return True

    def _add(self, part: wire.Part) -> None:
        self._sealed += part.sealed
        if len(self._sealed) >= part.total:
            self.result = wire.decode(self._key.open(bytes(self._sealed)), self._schema, self._name)
        elif len(part.sealed) < wire.PART_BYTES:
            raise Refused("Only the last part may be short.")

    def _refusal(self, error: AgentCommError) -> AgentCommError:
        if error.code == grants.NOT_SUPERVISED:
            return grants.not_supervised(self._name, self._own_name)
        if error.code == "unsupported":
            return grants.unsupported(self._name)
        reason = " ".join(error.message[:_MAX_REASON].split())
        return AgentCommError(f"{self._name}: {reason}", code=error.code if error.code in _PASSED_ON else "refused")
