"""Secrets, on a clock that the test moves, and their commands."""

import json
import os
import uuid
from dataclasses import replace

import pytest

from agent_comm.node.agents import secrets
from agent_comm.node.agentspool import api
from agent_comm.node.settings import DAY
from support import refused
from support.api import signed

SECRET = "c0ffee00" * 8


def call(spool, secret, nonce=None):
    headers = signed("ana", secret, b"x", spool.clock(), nonce or uuid.uuid4().hex)
    return api.authenticate(spool, api.Credentials(*(value.decode() for value in headers.values())), b"x")


def test_generating_again_leaves_the_old_secret_exactly_one_hour(spool, clock):
    old, new = (secrets.generate(spool, "Ana")["secret_hex"] for _ in range(2))
    clock.advance(3599)
    assert (call(spool, old).name, call(spool, new).warning) == ("ana", None)
    clock.advance(1)
    with refused("unauthorized"):
        call(spool, old)
    assert call(spool, new).name == "ana"


def test_a_second_rotation_lengthens_no_grace_and_a_grace_of_zero_ends_all(spool, clock):
    first, second = secrets.generate(spool, "ana")["secret_hex"], secrets.rotate(spool, "ana", 10)["secret_hex"]
    secrets.rotate(spool, "ana", 100)
    clock.advance(10)
    with refused("unauthorized"):
        call(spool, first)
    call(spool, second)
    secrets.rotate(spool, "ana", 0)
    with refused("unauthorized"):
        call(spool, second)


def test_a_secret_warns_before_its_maximum_age_and_rotating_does_not_revive_it(spool, clock):
    spool.settings = replace(spool.settings, tables={"secrets": {"max_age_days": 30}})
    secrets.adopt(spool, "ana", SECRET)
    clock.advance(22 * DAY)
    assert (call(spool, SECRET).warning, secrets.describe(spool).get("warning")) == (None, None)
    clock.advance(2 * DAY)
    assert "rotate-secret ana" in call(spool, SECRET).warning
    assert "rotate-secret ana" in secrets.describe(spool)["warning"]
    clock.advance(6 * DAY)
    with refused("unauthorized", "maximum age"):
        call(spool, SECRET)
    assert "previous_valid_until" not in secrets.rotate(spool, "ana")


def test_the_listing_gives_age_and_last_use_of_each_secret(spool, clock):
    secrets.adopt(spool, "ana", SECRET)
    clock.advance(100)
    call(spool, SECRET)
    (before,) = secrets.describe(spool)["secrets"]
    assert (before["age_seconds"], before["last_used"]) == (100, "2027-01-15T08:01:40Z")
    secrets.rotate(spool, "ana")
    (after,) = secrets.describe(spool)["secrets"]
    assert (after["age_seconds"], after["last_used"], after["previous_last_used"]) == (0, None, before["last_used"])


def test_old_nonces_are_dropped(spool, clock):
    secrets.adopt(spool, "ana", SECRET)
    for _ in range(3):
        call(spool, SECRET)
        clock.advance(DAY)
    with spool.read() as db:
        assert db.value("SELECT count(*) FROM nonces") == 1


@pytest.mark.parametrize("piped", [f"{SECRET}\r\n".encode("utf-16"), f' "{SECRET.upper()}"\n'.encode("utf-8-sig")])
def test_a_secret_is_imported_as_it_is_piped_and_is_never_shown_again(node, piped):
    outputs = [node.cli("relay", "import-secret", "ana", stdin=piped)]
    outputs += [node.cli("relay", "list-secrets", *flag) for flag in ([], ["--json"])]
    assert all(ran.code == 0 and "ana" in ran.out and "c0ffee" not in ran.out.lower() for ran in outputs)
    assert call(node.spool, SECRET).name == "ana"
    assert os.name == "nt" or secrets.path(node.spool.home).stat().st_mode & 0o777 == 0o600


def test_a_refusal_never_repeats_the_secret(node):
    as_argument = node.cli("relay", "import-secret", "ana", SECRET)
    too_short = node.cli("relay", "import-secret", "ana", stdin=SECRET[:-1].encode())
    assert [(ran.code, "c0ffee" in ran.out + ran.err) for ran in (as_argument, too_short)] == [(1, False)] * 2


@pytest.mark.parametrize("command", ["rotate-secret", "revoke-secret"])
def test_only_a_secret_that_exists_is_rotated_or_revoked(node, command):
    assert node.cli("relay", command, "ana", "--json").json["error"] == "no_secret"


@pytest.mark.parametrize(("text", "cause"), [("{", "damaged"), (json.dumps({"version": 2}), "newer")])
def test_a_file_that_cannot_be_read_is_not_overwritten(spool, text, cause):
    secrets.path(spool.home).write_text(text)
    with refused("secrets_unusable", cause):
        secrets.generate(spool, "ana")
    assert secrets.path(spool.home).read_text() == text
