"""A scripted model. Told that mail waits, it polls, and answers and acknowledges each message in one call.

Everything it knows of the mail comes from the client's requests, and all it does is ask the client to call tools.
"""

import contextlib
import http.server
import json
import re
import threading
from collections import deque

from support.real import apis
from support.real.apis import Answer, Call, Result, Said

WAKE = re.compile(r"agent-comm: \d+ [\w -]*messages? (is|are) waiting")
_FAILURE = object()


class Hold:
    """A step that keeps the client waiting for the model until `release` is set, and then goes on to the next."""

    def __init__(self):
        self.reached = threading.Event()
        self.release = threading.Event()


class Model:
    def __init__(self, listener):
        self.prompts = []
        """Every request that offered tools. The others ask for such things as a title."""
        self.interruptions = deque()
        """Steps that come before anything else, whatever the request."""
        self.after_poll = deque()
        """The same, but only once a poll has brought mail."""
        self.is_failing = False
        """While it is set, every request gets an API error."""
        self._scripts = {}
        self._holds = []
        self._server = http.server.ThreadingHTTPServer(listener.getsockname(), _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket, self._server.model = listener, self
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        for hold in self._holds:
            hold.release.set()
        self._server.shutdown()

    def script(self, *steps):
        """A prompt for the user to type, to which the model responds with these steps, one for each request."""
        prompt = f"Do task number {len(self._scripts) + 101}"
        self._scripts[prompt] = deque(steps)
        return prompt

    def has_done(self, prompt):
        return not self._scripts[prompt]

    def heard(self, text):
        """The prompts in which someone other than the model says this."""
        return [prompt for prompt in self.prompts if any(text in said for said in _texts(prompt))]

    def respond(self, prompt):
        if not prompt.tools:
            return Answer("A title")
        self.prompts.append(prompt)
        while isinstance(step := self._choose(prompt), Hold):
            self._holds.append(step)
            step.reached.set()
            step.release.wait()
        return step

    def _choose(self, prompt):
        if self.is_failing:
            return _FAILURE
        if steps := self.interruptions or (polled(prompt.items) and self.after_poll):
            return _take(steps, prompt)
        if step := _next_for_mail(prompt.items):
            return _offered(step, prompt)[0]
        typed = re.findall(r"Do task number \d+", "\n".join(i.text for i in prompt.items if isinstance(i, Said)))
        steps = self._scripts[typed[-1]] if typed else None
        return _take(steps, prompt) if steps else Answer("Done.")


def _take(steps, prompt):
    step, is_final = _offered(steps[0], prompt) if isinstance(steps[0], Call) else (steps[0], True)
    if is_final:
        steps.popleft()
    return step


def _texts(prompt):
    return [prompt.system, *(item.text for item in prompt.items if isinstance(item, Said | Result))]


def _offered(call, prompt):
    """The call under the client's name for its tool, or a search for the tool. Then whether it is the call itself."""
    if name := min((name for name in prompt.tools if name.endswith(call.tool)), key=len, default=None):
        return Call(name, call.arguments), True
    searched = any(isinstance(item, Call) and call.tool in str(item.arguments) for item in prompt.items[-4:])
    if "ToolSearch" in prompt.tools and not searched:
        return Call("ToolSearch", {"query": f"select:mcp__agent-comm__{call.tool}"}), False
    return Answer(f"I have no tool {call.tool}."), True


def polled(items):
    """The messages in the results of polls."""
    results = (item.text for item in items if isinstance(item, Result) and '{"count"' in item.text)
    found = (json.JSONDecoder().raw_decode(text[text.index('{"count"') :])[0] for text in results)
    return [message for result in found for message in result.get("messages", [])]


def _next_for_mail(items):
    calls = [item for item in items if isinstance(item, Call)]
    for message in (each for each in polled(items) if "id" in each):
        reply = {
            "to_agent": message.get("from"),
            "body": f"Re: {message['body']}",
            "reply_to": message["id"],
            "ack": True,
        }
        needs_reply = not (message.get("reply_to") or message.get("notice"))
        step = Call("comm_send", reply) if needs_reply else Call("comm_ack", {"message_id": message["id"]})
        if not any(call.tool.endswith(step.tool) and call.arguments == step.arguments for call in calls):
            return step
    for item in reversed(items):
        if isinstance(item, Call) and item.tool.endswith("comm_poll"):
            break
        if isinstance(item, Said | Result) and WAKE.search(item.text):
            return Call("comm_poll")
    return None


def _server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body, api = self.rfile.read(int(self.headers["content-length"])), apis.at(self.path)
        step = api and self.server.model.respond(api.read(json.loads(body)))
        # The client may have given up on a held request.
        with contextlib.suppress(OSError):
            if step is None or step is _FAILURE:
                error = {"type": "error", "error": {"type": "invalid_request_error", "message": "Scripted failure"}}
                self._send(404 if step is None else 400, "application/json", json.dumps(error))
            else:
                self._send(200, "text/event-stream", "".join(map(_server_sent, api.events(step))))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", len(text.encode()))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
