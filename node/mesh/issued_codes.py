"""The inviter's side of joining by a short code: the codes that it has given out, and the one guess at each.

A code stands for an invitation, and ends with it. Its guess is spent by the commit that makes the inviter's SPAKE2
message, which also erases the words. So no second exchange can begin, whatever becomes of the first.
"""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from agent_comm.crypto import code_exchange, invitations, schema
from agent_comm.crypto.codes import Code
from agent_comm.crypto.encoding import Json, b64, dumps, loads, unb64
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.invitations import Invitation
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mesh import pairing, store
from agent_comm.node.spool.database import Snapshot, Spool, SpoolReader, Transaction

log = logging.getLogger(__name__)

MAX_CODES = 16
# An exchange that has begun and is not confirmed within this time counts as a wrong guess.
CONFIRM_SECONDS = 30.0
# How long after its end a code's number is known: to say why it is refused, and for `doctor`
REMEMBERED_SECONDS = 24 * 3600.0
GET_NEW = "Get a new one on the inviting device: agent-comm invite --code"
IF_NOT_YOU = "If that was no slip of yours, someone else is trying to get in."

_META_KEY = "issued_codes"

State = Literal["unknown", "open", "begun", "spent", "used", "expired"]

# Why a code in each state but `open` is refused: an error's code, and its cause
_REFUSALS: dict[State, tuple[str, str]] = {
    "unknown": ("invitation_unknown", "The inviting node has no code with that number. Check the number."),
    "begun": ("invitation_used", "Another device has just begun to use the code, which works only once."),
    "spent": ("code_spent", "The code has ended, because a wrong or unfinished guess was made at it."),
    "used": ("invitation_used", "The code has already been used, and works only once."),
    "expired": ("invitation_expired", "The code has expired: it lasts 15 minutes."),
}


class _Issued(msgspec.Struct):
    number: int
    invitation: str
    words: tuple[str, str] | None
    token: str | None
    # The rest is set when the guess is spent.
    guessed_at: float | None = None
    guessed_from: str = ""
    joiner: str = ""
    confirmation: bytes = b""
    sealed_token: bytes = b""
    is_right: bool | None = None


class _Request(msgspec.Struct):
    number: schema.Integer
    spake2: schema.Text | None = None
    confirmation: schema.Text | None = None


@dataclass(frozen=True)
class Outcome:
    """What has become of a code."""

    number: int
    state: State
    joined: str | None = None
    """The id of the node that its invitation admitted."""
    guessed_at: float | None = None
    guessed_from: str = ""
    is_over: bool = True
    """False while a device may yet join by it."""

    @property
    def wrong_guess(self) -> str:
        return f"A wrong or unfinished guess from {self.guessed_from} ended the code that begins with {self.number}."


def refusal(state: State) -> Refused:
    code, cause = _REFUSALS[state]
    return Refused(cause if state == "unknown" else f"{cause} {GET_NEW}", code=code)


def invite(spool: Spool, *, guest: bool = False, share: Sequence[str] = ()) -> Json:
    """Makes an invitation that has a code as well as a token."""
    issued = pairing.invite(spool, guest=guest, share=share)
    if (code := add(spool, issued["token"])) is None:
        raise AgentCommError(
            "A code needs a relay that the other device can call, and this one is reached only through NATS. Use a "
            "token: agent-comm invite",
            code="not_listening",
        )
    return {"code": code.text, **issued}


def add(spool: Spool, token: str) -> Code | None:
    """Gives this node's token a code, unless it has no URL to be called at. The oldest code makes room for it."""
    invitation = Invitation.parse(token)
    if not invitation.http_urls:
        return None
    with spool.write() as tx:
        kept = _load(tx)
        code = Code.draw([issued.number for issued in kept])
        new = _Issued(code.number, invitations.invitation_id(invitation.secret), code.words, token)
        _save(tx, [*kept, new][-MAX_CODES:])
    return code


def outcomes(db: Snapshot) -> list[Outcome]:
    return [_outcome(db, issued) for issued in _load(db)]


def outcome(db: Snapshot, number: int) -> Outcome:
    return next((_outcome(db, each) for each in _load(db) if each.number == number), Outcome(number, "unknown"))


def look_up(spool: SpoolReader, number: int) -> Json:
    """What anyone may learn of a number, at no cost to its code."""
    with spool.read() as db:
        return {"node": db.meta("node"), "state": outcome(db, number).state}


def answer(spool: Spool, caller: str, address: str, body: bytes) -> bytes:
    """Answers either request of the exchange. A code causes two commits at most, and other calls take no write lock."""
    request = schema.convert(loads(body), _Request)
    if (request.spake2 is None) == (request.confirmation is None):
        raise Refused('The request needs either "spake2" or "confirmation".')
    given = unb64(request.spake2 or request.confirmation or "")
    with spool.read() as db:
        _due(db, _load(db), request, caller)
    with spool.write() as tx:
        issued = _due(tx, kept := _load(tx), request, caller)
        reply = _confirm(issued, given) if request.spake2 is None else _begin(tx, issued, caller, address, given)
        _save(tx, kept)
    if reply is None:
        log.warning("A wrong guess from %s has ended the code that begins with %d.", address, issued.number)
        raise Refused(f"The code is wrong, and one wrong guess ends it. {GET_NEW}", code="code_wrong")
    return dumps(reply).encode()


def _due(db: Snapshot, kept: list[_Issued], request: _Request, caller: str) -> _Issued:
    """The code that the request names. Raises unless the request is that code's next step."""
    issued = next((each for each in kept if each.number == request.number), None)
    if issued is None:
        raise refusal("unknown")
    state, is_first = _outcome(db, issued).state, request.spake2 is not None
    if state == "open" and not is_first:
        raise Refused("No exchange has begun for this code.")
    if state == "open" or (state == "begun" and not is_first and caller == issued.joiner):
        return issued
    raise refusal(state)


def _begin(tx: Transaction, issued: _Issued, joiner: str, address: str, message: bytes) -> Json | None:
    """Spends the guess, and returns the reply. A message that is not one of SPAKE2 is a wrong guess, and gets None."""
    assert issued.words and issued.token
    code, token = Code(issued.number, issued.words), issued.token
    issued.words = issued.token = None
    issued.guessed_at, issued.guessed_from, issued.joiner = tx.now, address, joiner
    exchange = code_exchange.Exchange(code, joiner, tx.meta("node"), is_joiner=False)
    with contextlib.suppress(Refused):
        keys = exchange.finish(message)
        issued.confirmation, issued.sealed_token = keys.confirmation, keys.seal(token)
        return {"spake2": b64(exchange.message)}
    issued.is_right = False
    return None


def _confirm(issued: _Issued, confirmation: bytes) -> Json | None:
    issued.is_right = code_exchange.confirms(issued.confirmation, confirmation)
    sealed, issued.confirmation, issued.sealed_token = issued.sealed_token, b"", b""
    return {"token": b64(sealed)} if issued.is_right else None


def _outcome(db: Snapshot, issued: _Issued) -> Outcome:
    # Leaving a mesh or restoring a backup deletes invitations, which ends their codes.
    row = db.row(store.INVITATION, issued.invitation)
    if row is None or db.now - row["expires_at"] > REMEMBERED_SECONDS:
        return Outcome(issued.number, "unknown")
    is_live = not row["used_by"] and pairing.is_current(row["expires_at"] - db.now)
    state: State
    if issued.guessed_at is None:
        state = "open" if is_live else "used" if row["used_by"] else "expired"
    elif issued.is_right is None and 0 <= db.now - issued.guessed_at <= CONFIRM_SECONDS:
        state = "begun"
    else:
        state = "used" if issued.is_right else "spent"
    is_over = state == "spent" or not is_live
    return Outcome(issued.number, state, row["used_by"], issued.guessed_at, issued.guessed_from, is_over)


def _load(db: Snapshot) -> list[_Issued]:
    return msgspec.json.decode(db.meta(_META_KEY) or "[]", type=list[_Issued])


def _save(tx: Transaction, kept: list[_Issued]) -> None:
    tx.set_meta(_META_KEY, msgspec.json.encode(kept).decode())
