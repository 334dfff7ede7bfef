"""Chromium with pages that may not fail, and a proxy that serves one of the test's own relays under a path.

conftest.py makes fixtures of these: `browser`, `page` at a laptop's size, and `phone`.

The page redraws once a second. `expect` waits for that, unless it wants one element and finds several: then it fails at
once. So where an earlier drawing may have more matches, give it a list, as in `to_have_text(["acked"])`.
"""

import contextlib
import http.client
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import wait_until

_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
# The browser finds this name on loopback, but does not take it for a secure context. So it is like a LAN address.
PLAIN_HOST = "relay.test"
LAPTOP = {"viewport": {"width": 1360, "height": 820}}
PHONE = {"viewport": {"width": 390, "height": 844}, "device_scale_factor": 2, "is_mobile": True, "has_touch": True}
HOSTILE = """<script>document.title='run'</script><img src=x onerror="document.title='run'">"""


@contextlib.contextmanager
def chromium(wrapped=str):
    """`wrapped` turns the program's path into that of one which starts it."""
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    expect.set_options(timeout=45_000)
    flags = [*_QUIET, f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1"]
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=wrapped(program), args=flags)) as browser,
    ):
        yield browser


@contextlib.contextmanager
def checked_page(browser, **options):
    """A page in a browser profile of its own. In none of its tabs may a script fail, or break the security policy."""
    with contextlib.closing(browser.new_context(**options)) as context:
        context.set_default_timeout(45_000)
        faults = []
        context.on("weberror", lambda raised: faults.append(raised.error))
        context.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        yield context.new_page()
        assert faults == []


def enter(page, node, view=None):
    """Signs in with a new link, and returns it. With a view such as `#/overview`, it then goes there."""
    from playwright.sync_api import expect

    link = node.json("dashboard")["url"]
    page.goto(link)
    expect(page.locator("#connection")).to_have_text("Live")
    if view:
        page.goto(link.partition("#")[0] + view)
    return link


def wait_beside(page, condition):
    """As `wait_until`, while the page's routes and listeners run. They do so only during a call to the browser."""
    return wait_until(lambda: page.evaluate("true") and condition(), 45)


def calls_of(page, action):
    """A list that gains each request which the page makes for this action from now on."""
    made = []
    page.on("request", lambda request: request.url.endswith(f"/api/{action}") and made.append(request))
    return made


def toasts_of(page):
    """A function that gives the toasts shown from now on, also those that have gone by themselves since."""
    shown = page.locator("#toast").evaluate_handle(
        """(toast) => {
            const shown = [];
            const note = () => toast.textContent && shown.push(toast.textContent);
            new MutationObserver(note).observe(toast, { childList: true, characterData: true, subtree: true });
            return shown;
        }"""
    )
    return shown.json_value


@contextlib.contextmanager
def mounted(node, prefix):
    """Yields the URL, and the list of requests as an access log would have them: with the path and the Referer."""
    log = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            log.append(f"{self.path} {self.headers['referer']}")
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers["content-length"] or 0))
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", node.port, timeout=60)) as relay:
                relay.request(self.command, self.path.removeprefix(prefix), body, dict(self.headers))
                reply = relay.getresponse()
                self.send_response_only(reply.status)
                for header in reply.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply.read())
            return None

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}", log
        finally:
            server.shutdown()
