"""POST /signal, and the page from which a person sends one."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from agent_comm.crypto.encoding import Json, b64
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import signals
from agent_comm.relay.context import Relay
from agent_comm.relay.http import errors, requests


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    async def signal(request: Request) -> Response:
        try:
            return JSONResponse(await _signal(relay, request), headers={"cache-control": "no-store"})
        except AgentCommError as error:
            return errors.response(error)

    async def page(request: Request) -> Response:
        return HTMLResponse(PAGE, headers=HEADERS)

    relay.app.add_route("/signal", signal, ["GET", "POST"])
    relay.app.add_route("/signal/browser", page)
    yield


async def _signal(relay: Relay, request: Request) -> Json:
    """A GET only says what the token would do, so that a link's preview never sends anything."""
    spool, token = relay.spool, requests.token_of(request)
    with spool.read() as db:
        source = signals.source_of(db, token)
    if request.method != "POST":
        return {"success": True, "source": source.spelling, "to": source.address}
    given = signals.read(
        await requests.read_document(request, spool.settings.limits), request.headers.get("content-type", "")
    )
    return (await asyncio.to_thread(signals.send, spool, token, given)).to_dict()


_STYLE = """
:root { color-scheme: light dark; font: 17px/1.45 system-ui, sans-serif }
main { max-width: 32rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.3rem }
label, button { display: block; margin-top: 1rem }
input, textarea, button { box-sizing: border-box; width: 100%; padding: .6rem; font: inherit }
button { font-weight: 600 }
"""

_SCRIPT = """
const given = new URLSearchParams(location.search + "&" + location.hash.slice(1));
const [route, form, subject, body, button, outcome] = ["route", "form", "subject", "body", "button", "outcome"]
  .map((id) => document.getElementById(id));
// Sending the same words twice from one visit stores one message.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
let key = newKey();
subject.value = given.get("subject") ?? "";
body.value = given.get("body") ?? given.get("text") ?? "";
addEventListener("hashchange", () => location.reload());

async function call(options) {
  const headers = { authorization: "Bearer " + encodeURIComponent(given.get("token") ?? ""),
                    "content-type": "application/json" };
  try {
    return await (await fetch("../signal", { ...options, headers })).json();
  } catch {
    return { message: "The relay did not answer. It is safe to try again." };
  }
}

call({}).then((about) => {
  const priority = given.get("priority") ? `, priority ${given.get("priority")}` : "";
  route.textContent = about.success
    ? `From ${about.source} to ${about.to}${priority}. Nothing is sent until you confirm.`
    : about.error === "unauthorized" ? "This link has no valid token. Ask for a new one." : about.message;
  form.hidden = !about.success;
});
form.addEventListener("input", () => { key = newKey(); button.disabled = false; outcome.textContent = ""; });
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  button.disabled = true;
  const signal = { body: body.value, subject: subject.value, priority: given.get("priority"), key };
  const sent = await call({ method: "POST", body: JSON.stringify(signal) });
  outcome.textContent = sent.success ? `Sent to ${sent.to} (${sent.status}). ${sent.warning ?? ""}` : sent.message;
  button.disabled = Boolean(sent.success);
});
"""

PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Send a signal</title>
<style>{_STYLE}</style>
<main>
<h1>Send a signal</h1>
<p id="route"><noscript>This page needs JavaScript.</noscript></p>
<form id="form" hidden>
<label>Subject <input id="subject"></label>
<label>Message <textarea id="body" rows="5" required></textarea></label>
<button id="button">Send</button>
</form>
<p id="outcome" role="status"></p>
</main>
<script>{_SCRIPT}</script>
</html>
"""


def _allowed(source: str) -> str:
    return f"'sha256-{b64(hashlib.sha256(source.encode()).digest())}'"


HEADERS = {
    "content-security-policy": f"default-src 'none'; script-src {_allowed(_SCRIPT)}; style-src {_allowed(_STYLE)}; "
    "connect-src 'self'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
