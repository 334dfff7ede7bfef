import pytest

from agent_comm.node.agents import devices, store, token_admin, tokens
from agent_comm.node.settings import DAY
from support import refused


def test_a_token_opens_its_own_scope_and_no_other(node):
    def opened(token):
        scopes = [scope for scope in ("dashboard", "metrics") if tokens.opens(node.spool, token, scope)]
        return scopes + ["mcp"] * bool(tokens.admit(node.spool, token))

    made = {scope: node.json("token", "create", "--scope", scope) for scope in ("dashboard", "metrics")}
    made["mcp"] = node.json("token", "create", "metrics")
    assert {scope: opened(one["token"]) for scope, one in made.items()} == {scope: [scope] for scope in made}
    assert [one.get("scope") for one in node.json("token", "list")["tokens"]] == ["dashboard", "metrics", None]
    assert "/dashboard" in node.cli("token", "list").out
    for which, scope in (("metrics", "mcp"), ("/metrics", "metrics"), (made["dashboard"]["token"], "dashboard")):
        assert [one["id"] for one in node.json("token", "revoke", which)["tokens"]] == [made[scope]["id"]]
        assert opened(made[scope]["token"]) == []


@pytest.mark.parametrize("arguments", ["", "ana --scope metrics", "--scope metrics --toolsets comm", "--scope all"])
def test_a_token_is_for_an_agent_or_a_scope(node, arguments):
    assert node.cli("token", "create", *arguments.split()).code == 2
    assert node.json("token", "list")["count"] == 0


def test_a_link_opens_nothing_itself_and_buys_one_visit(spool):
    link, _ = tokens.create_link(spool)
    assert not tokens.opens(spool, link, "dashboard") and tokens.admit(spool, link) is None
    assert tokens.opens(spool, tokens.redeem(spool, link), "dashboard")
    with refused("unauthorized", "works once"):
        tokens.redeem(spool, link)


def test_links_and_idle_visits_lapse_and_a_persons_token_does_not(spool, clock):
    made = token_admin.create_scoped(spool, "dashboard")["token"]
    late, busy, idle = (tokens.create_link(spool)[0] for _ in range(3))
    busy, idle = tokens.redeem(spool, busy), tokens.redeem(spool, idle)
    clock.advance(tokens.LINK_SECONDS + 1)
    with refused("unauthorized"):
        tokens.redeem(spool, late)
    for _ in range(2):
        clock.advance(tokens.VISIT_IDLE_SECONDS * 0.6)
        assert tokens.opens(spool, busy, "dashboard")
    assert not tokens.opens(spool, idle, "dashboard") and token_admin.listed(spool)["count"] == 2
    for token in (busy, made):
        tokens.end_visit(spool, token)
    assert not tokens.opens(spool, busy, "dashboard") and tokens.redeem(spool, made) == made


def test_a_visit_from_before_labels_lapses_as_soon_as_it_did_then(spool, clock):
    old, row = tokens.generate(clock(), "dashboard", toolsets="visit")
    with spool.write() as tx:
        tx.execute(store.ADD_TOKEN, *row)
    phone = tokens.redeem(spool, tokens.create_link(spool)[0], "Safari on iPhone")
    assert tokens.opens(spool, old, "dashboard")
    clock.advance(8 * DAY)
    assert [tokens.opens(spool, token, "dashboard") for token in (old, phone)] == [False, True]


@pytest.mark.parametrize(
    ("user_agent", "label"),
    [
        ("Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Version/17.5 Mobile Safari/604.1", "Safari on iPhone"),
        ("Mozilla/5.0 (Linux; Android 10; K) Chrome/126.0.0.0 Mobile Safari/537.36", "Chrome on Android"),
        ("Mozilla/5.0 (Windows NT 10.0) Chrome/126.0.0.0 Safari/537.36 Edg/126.0.0.0", "Edge on Windows"),
        ("Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0", "Firefox on Linux"),
        ("<b>\x1b[31m", "A browser"),
    ],
)
def test_a_device_is_named_after_its_browser_and_system(user_agent, label):
    assert devices.label(user_agent) == label


def test_the_list_of_devices_neither_shows_nor_revokes_other_tokens(spool):
    others = [token_admin.create(spool, "bob", ["comm"]), token_admin.create_scoped(spool, "metrics")]
    pasted = token_admin.create_scoped(spool, "dashboard")
    tokens.create_link(spool)
    listed = devices.listing(spool, pasted["token"])["devices"]
    assert [(d["label"], d["own"]) for d in listed] == [("A token to paste", True), ("An unused sign-in link", False)]
    for token in (*others, *listed):
        devices.revoke(spool, token["id"])
    assert {token["id"] for token in token_admin.listed(spool)["tokens"]} == {token["id"] for token in others}
