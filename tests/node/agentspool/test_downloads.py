import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_comm import AgentCommError
from agent_comm.node.agents import registry, rename, secrets, token_admin
from agent_comm.node.agentspool import downloads
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import inbox, retention, send
from agent_comm.node.mail.messages import Draft
from support import refused


@pytest.fixture
def id(spool):
    for name in ("ana", "bob", "eve"):
        registry.register(spool, name)
    return send.send(spool, "ana", Draft("bob", "", attachments=[Upload("a", b"one"), Upload("b", b"two")])).id


def ticket(spool, agent, id, index=0):
    with spool.read() as db:
        return downloads.url(db, agent, id, index).removeprefix(downloads.PATH)


def encoded(claims):
    return urlsafe_b64encode(json.dumps(claims, separators=(",", ":")).encode()).decode().rstrip("=")


def content(spool, ticket):
    return Path(downloads.find(spool, ticket).path).read_bytes()


def test_only_the_sender_and_the_recipient_get_a_link_that_works(spool, id):
    for name in ("ana", "bob", "eve"):
        secrets.generate(spool, name)
    rename.rename(spool, "bob", "robert")
    assert [content(spool, ticket(spool, *who)) for who in (("ana", id, 0), ("robert", id, 1))] == [b"one", b"two"]
    with refused("wrong_agent"):
        content(spool, ticket(spool, "eve", id))
    for index in (-1, 2):
        with refused("no_attachments"):
            content(spool, ticket(spool, "ana", id, index))


def test_an_agent_without_credentials_has_no_link(spool, id):
    with refused("unauthorized"):
        content(spool, ticket(spool, "bob", id))


def test_a_link_ends_after_a_day_or_with_its_mail(spool, clock, id):
    secrets.generate(spool, "bob")
    link = ticket(spool, "bob", id)
    inbox.ack(spool, "bob", [inbox.poll(spool, "bob")[0].id])
    clock.advance(downloads.SECONDS - 2)
    assert content(spool, link) == b"one"
    clock.advance(2)
    with refused("stale", "status"):
        content(spool, link)
    retention.cleanup(spool)
    with refused("no_attachments", "clean-up"):
        content(spool, ticket(spool, "bob", id))


def test_a_link_lasts_as_long_as_the_secret_that_it_was_made_with(spool, clock, id):
    secrets.generate(spool, "bob")
    old = ticket(spool, "bob", id)
    secrets.rotate(spool, "bob", grace=60)
    new = ticket(spool, "bob", id)
    assert content(spool, old) == b"one"
    clock.advance(60)
    with refused("unauthorized"):
        content(spool, old)
    assert content(spool, new) == b"one"
    secrets.revoke(spool, "bob")
    with refused("unauthorized"):
        content(spool, new)


@pytest.mark.parametrize("has_secret", [False, True])
def test_a_link_outlasts_new_credentials_and_ends_with_its_token(spool, clock, id, has_secret):
    if has_secret:
        secrets.generate(spool, "bob")
    first = token_admin.create(spool, "bob", ["comm"])
    link = ticket(spool, "bob", id)
    clock.advance(1)
    token_admin.create(spool, "bob", ["comm"])
    secrets.generate(spool, "bob")
    assert content(spool, link) == b"one"
    token_admin.revoke(spool, first["id"])
    with refused("unauthorized"):
        content(spool, link)


def test_a_dashboard_ticket_ends_within_minutes_or_with_its_token(spool, clock, id):
    def made(token):
        with spool.read() as db:
            return downloads.for_dashboard(db, token).ticket(id, 1)

    token, other = (token_admin.create_scoped(spool, scope)["token"] for scope in ("dashboard", "metrics"))
    early = made(token)
    clock.advance(downloads.DASHBOARD_SECONDS - 1)
    assert content(spool, early) == b"two"
    clock.advance(downloads.DASHBOARD_SECONDS + 1)
    with refused("stale"):
        content(spool, early)
    token_admin.revoke(spool, token)
    for each in (token, other):
        with refused("unauthorized"):
            content(spool, made(each))


@pytest.mark.parametrize(("place", "value"), [(0, "ana"), (1, 1), (2, 2**40), (3, "other"), (4, 1)])
def test_no_claim_of_a_link_can_be_changed(spool, id, place, value):
    secrets.generate(spool, "ana"), secrets.generate(spool, "bob")
    text, signature = ticket(spool, "bob", id).split(".")
    claims = json.loads(urlsafe_b64decode(f"{text}=="))
    claims[place] = value
    with refused("unauthorized"):
        content(spool, f"{encoded(claims)}.{signature}")


def test_any_other_text_is_refused_as_unauthorized(spool, id):
    secrets.generate(spool, "bob")
    claim = st.none() | st.integers() | st.text() | st.sampled_from(["bob", "/", "\ud800", id])

    @given(st.text() | st.lists(claim, max_size=6).map(lambda claims: encoded(claims) + ".é"))
    def run(text):
        with pytest.raises(AgentCommError) as raised:
            downloads.find(spool, text)
        assert raised.value.code == "unauthorized"

    run()
