"""The joiner's side of joining by a short code: one exchange for each code, however often the command is run.

A false inviter can test one guess against each confirmation that it gets. So a code is written down before its
confirmation leaves, and is never confirmed again. The token that it brought is kept in its place, for a join that
must be repeated, as after `name_taken`.
"""

from dataclasses import dataclass

import msgspec

from agent_comm.crypto import schema
from agent_comm.crypto.code_exchange import Exchange, ExchangeKeys
from agent_comm.crypto.codes import Code
from agent_comm.crypto.encoding import b64, dumps, loads, unb64
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.invitations import Invitation
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import pairing
from agent_comm.node.mesh.issued_codes import GET_NEW
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

_META_KEY = "tried_codes"
_MAX_KEPT = 64


@dataclass(frozen=True)
class Redeemed:
    """The token that a code brought, and the URL at which its inviter answered."""

    token: str
    url: str


class _Begun(msgspec.Struct):
    spake2: schema.Text


class _Confirmed(msgspec.Struct):
    token: schema.LongText


def recall(db: Snapshot, code: Code) -> Redeemed | None:
    """What the code brought before, or None if it is new. Raises if it was tried and brought nothing."""
    tried = _load(db)
    # The same words under another number would be a second guess at the same secret.
    if any(redeemed is None and Code.parse(text).words == code.words for text, redeemed in tried.items()):
        raise Refused(f"This device has tried that code, and a code gets only one try. {GET_NEW}", code="code_spent")
    return tried.get(code.text)


def check_free(db: Snapshot, inviter: str) -> None:
    """Raises if this node could not use the inviter's token, before the code is spent on fetching it."""
    current = Roster(db)
    pairing.check_free_for(db, current, inviter, is_same_mesh=inviter in current.membership.ever)


class Attempt:
    """The two requests of an exchange with one inviter, and the checks of their answers."""

    def __init__(self, spool: Spool, code: Code, joiner: str, inviter: str) -> None:
        self._spool, self._code, self._inviter = spool, code, inviter
        self._exchange = Exchange(code, joiner, inviter, is_joiner=True)
        self._keys: ExchangeKeys | None = None

    def begin(self) -> bytes:
        """The first request, from which nothing can be learnt about the words."""
        return dumps({"number": self._code.number, "spake2": b64(self._exchange.message)}).encode()

    def confirm(self, answer: bytes) -> bytes:
        """Spends this device's try at the code, and returns the second request."""
        with self._spool.write() as tx:
            if recall(tx, self._code):
                raise AgentCommError("Another command here has just used that code.", code="invitation_used")
            _remember(tx, self._code, None)
        self._keys = self._exchange.finish(unb64(schema.convert(loads(answer), _Begun).spake2))
        return dumps({"number": self._code.number, "confirmation": b64(self._keys.confirmation)}).encode()

    def finish(self, answer: bytes, url: str) -> Redeemed:
        assert self._keys is not None
        try:
            invitation = Invitation.parse(self._keys.open(unb64(schema.convert(loads(answer), _Confirmed).token)))
        except Refused:
            invitation = None
        if invitation is None or invitation.inviter != self._inviter:
            cause = f"The node at {url} could not prove that it knows the code, so it may not be the inviter."
            raise Refused(f"{cause} {GET_NEW}", code="code_wrong")
        with self._spool.write() as tx:
            _remember(tx, self._code, redeemed := Redeemed(invitation.token, url))
        return redeemed


def _load(db: Snapshot) -> dict[str, Redeemed | None]:
    return msgspec.json.decode(db.meta(_META_KEY) or "{}", type=dict[str, Redeemed | None])


def _remember(tx: Transaction, code: Code, redeemed: Redeemed | None) -> None:
    newest = list((_load(tx) | {code.text: redeemed}).items())[-_MAX_KEPT:]
    tx.set_meta(_META_KEY, msgspec.json.encode(dict(newest)).decode())
