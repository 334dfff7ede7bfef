"""POST /signal, and the page from which a person sends one."""

import asyncio
import hashlib

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from agent_comm.crypto.encoding import b64
from agent_comm.node.mail import signals
from agent_comm.relay.http import requests

router = APIRouter()


@router.route("/signal", ["GET", "POST"])
async def signal(request: Request) -> Response:
    """Sends a signal. A GET only says what the token would do, so that a link's preview never sends anything."""
    spool, token = requests.relay_of(request).spool, requests.token_of(request)
    with spool.read() as db:
        source = signals.source_of(db, token)
    request.scope[requests.AUTHENTICATED] = True
    if request.method != "POST":
        return JSONResponse(
            {"success": True, "source": source.display_name, "to": source.address}, 200, requests.NO_STORE
        )
    body = await requests.read_document(request, spool.settings.limits)
    sent = await asyncio.to_thread(
        signals.send, spool, token, signals.read(body, request.headers.get("content-type", ""))
    )
    return JSONResponse(sent.to_dict(), 200, requests.NO_STORE)


@router.route("/signal/browser")
async def page(request: Request) -> Response:
    return HTMLResponse(_PAGE, headers=_HEADERS)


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

_PAGE = f"""<!doctype html>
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


def _hashed(source: str) -> str:
    """How a content security policy allows this script or style."""
    return f"'sha256-{b64(hashlib.sha256(source.encode()).digest())}'"


_HEADERS = {
    "content-security-policy": f"default-src 'none'; script-src {_hashed(_SCRIPT)}; style-src {_hashed(_STYLE)}; "
    "connect-src 'self'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
