import pytest

from agent_comm.node import tokens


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
