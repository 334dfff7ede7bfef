"""The browsers that are signed in to the dashboard. Each is a token, so `token list` and `token revoke` cover them."""

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import store, tokens
from agent_comm.node.spool.database import Spool

# Marks in a User-Agent header. The first that occurs counts, since each browser also claims to be those after it.
_BROWSERS = {
    "Edg": "Edge",
    "OPR/": "Opera",
    "SamsungBrowser/": "Samsung Internet",
    "Firefox/": "Firefox",
    "FxiOS/": "Firefox",
    "Chrome/": "Chrome",
    "CriOS/": "Chrome",
    "Safari/": "Safari",
}
_SYSTEMS = {
    "iPhone": "iPhone",
    "iPad": "iPad",
    "Android": "Android",
    "CrOS": "ChromeOS",
    "Windows": "Windows",
    "Macintosh": "macOS",
    "Linux": "Linux",
}


def label(user_agent: str) -> str:
    """A name such as "Safari on iPhone". It holds none of the header's own text."""
    browser = next((name for mark, name in _BROWSERS.items() if mark in user_agent), "A browser")
    system = next((name for mark, name in _SYSTEMS.items() if mark in user_agent), None)
    return f"{browser} on {system}" if system else browser


def listing(spool: Spool, own_token: str) -> Json:
    """Every token that opens the dashboard or signs in to it: the caller's own, then the last used first."""
    with spool.read() as db:
        found = [token for token in tokens.unlapsed(db) if token.scope == "dashboard"]
    own = tokens.id_of(own_token)
    found.sort(key=lambda token: (token.id != own, -(token.used_at or token.created_at)))
    return {
        "devices": [
            {"id": t.id, "label": t.device, "first_used": t.created_at, "last_used": t.used_at, "own": t.id == own}
            for t in found
        ]
    }


def revoke(spool: Spool, id: str) -> None:
    """Deletes the dashboard's token that has this id, if there is one. No other kind of token can be named."""
    with spool.write() as tx:
        for token in tokens.unlapsed(tx):
            if (token.scope, token.id) == ("dashboard", id):
                tx.execute(store.DELETE_TOKEN, token.id, token.agent, token.toolsets)
