"""Reading a short code, its word lists, and the keys of its exchange."""

import hashlib
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_comm.crypto import codes
from agent_comm.crypto.code_exchange import Exchange
from agent_comm.crypto.code_words import FIRST, SECOND
from agent_comm.crypto.codes import Code
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.invitations import Invitation
from agent_comm.crypto.keys import Identity
from support import refused

CODE = Code(7, ("maple", "otter"))


@pytest.mark.parametrize(
    "typed",
    [
        "7-maple-otter",
        "7 MAPLE Otter",
        "7 \u2013 maple \u2014 otter.",
        "\u201c7\u2011maple\u2011otter\u201d",
        "\ufeff 07,\u00a0ma\u00adple_ot\u200bter\r\n",
        "７－ｍａｐｌｅ－ｏｔｔｅｒ",
        "`agent-comm setup 7-maple-otter`",
        "7mapleotter",
        "7-mäple-otter",
        "7-otter-maple",
    ],
)
def test_a_code_is_read_however_it_was_typed_pasted_or_corrected(typed):
    assert codes.read(typed) == CODE


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("7-mapel-otter", '"mapel". Did you mean maple'),
        ("7-maple-oter", '"oter". Did you mean otter'),
        ("7-oter-maple", '"oter". Did you mean otter'),
        ("7-maple-zzz", '"zzz". Nothing was sent'),
        ("7-maple-lemon", "both"),
        ("7-maple", "two words"),
        ("7-maple-otter-otter", "two words"),
        ("seven-maple-otter", "in digits"),
        ("0-maple-otter", "1 to 999"),
        ("1000-maple-otter", "1 to 999"),
        ("hunter2", "not an invitation"),
        ("9" * 5000, "not an invitation"),
        ("", "not an invitation"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_a_code_is_refused_with_its_cause(typed, said):
    with refused("invitation_mistyped", said):
        codes.read(typed)


@given(st.text() | st.lists(st.sampled_from(["7", "٧", "²", "-", " ", "maple", "otter", "\x1b"])).map("".join))
def test_any_text_is_a_code_or_a_printable_refusal(text):
    try:
        code = codes.read(text)
    except Refused as error:
        assert error.message.isprintable()
    else:
        assert codes.read(code.text) == code


def test_a_token_is_still_a_token_whatever_stands_before_it():
    invitation = Invitation(Identity().id, "00" * 32, bytes(32), ("http://desk:8420",))
    assert codes.read(f"1. {invitation.token[:3]} {invitation.token[3:]}") == invitation


def test_the_lists_give_16_bits_and_never_change():
    assert (len(FIRST), len(SECOND), len({*FIRST, *SECOND})) == (256, 256, 512)
    assert hashlib.sha256(" ".join(FIRST + SECOND).encode()).hexdigest()[:16] == "1c0f092459ed7711"


def test_no_single_slip_turns_a_word_into_another():
    words = {*FIRST, *SECOND}
    for word in words:
        cuts = [(word[:at], word[at:]) for at in range(len(word))]
        slips = {start for start, _ in cuts} | {start + end[1::-1] + end[2:] for start, end in cuts}
        slips |= {start + letter + end[1:] for start, end in cuts for letter in ("", *string.ascii_lowercase)}
        assert slips & words == {word}


def test_a_number_that_is_taken_is_not_drawn():
    assert Code.draw(range(1, 999)).number == 999


@pytest.mark.parametrize(
    ("code", "joiner", "inviter", "agree"),
    [
        (CODE, "j", "i", True),
        (Code(7, ("maple", "panda")), "j", "i", False),
        (Code(8, CODE.words), "j", "i", False),
        (CODE, "other", "i", False),
        (CODE, "j", "other", False),
        (CODE, "i", "j", False),
    ],
)
def test_the_keys_agree_only_on_the_same_code_between_the_same_nodes_in_the_same_roles(code, joiner, inviter, agree):
    joining, inviting = Exchange(CODE, "j", "i", is_joiner=True), Exchange(code, joiner, inviter, is_joiner=False)
    ours, theirs = joining.finish(inviting.message), inviting.finish(joining.message)
    assert (ours.confirmation == theirs.confirmation) == agree
    if agree:
        assert ours.open(theirs.seal("token")) == "token"
    else:
        with refused("malformed"):
            ours.open(theirs.seal("token"))


@pytest.mark.parametrize("message", [None, b"", b"B", b"B\x01" + bytes(31), b"B\x02" + bytes(31), b"B" + b"\xff" * 99])
def test_a_reflected_or_malformed_message_is_refused(message):
    joining = Exchange(CODE, "j", "i", is_joiner=True)
    with refused("malformed"):
        joining.finish(b"B" + joining.message[1:] if message is None else message)
