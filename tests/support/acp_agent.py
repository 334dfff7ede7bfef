"""A stand-in for a coding agent that speaks ACP. It needs only the standard library, and starts fast.

    python acp_agent.py STATE [FLAG...]       In a test: `acp_agent.command(state, *flags)`, a list of words

It appends to STATE/log.jsonl, which `log(state)` reads: {"pid", "argv", "cwd", "environment"} at each start, and
{"pid", "method", "params"} for each call that it gets. `calls(state, method)` gives the params of one method, and
`prompts(state)` the text of each prompt. A session's prompts are kept in STATE/sessions, and outlive the process.

A flag is also on while the file STATE/FLAG exists (without the dashes), so that a test can change it under a bridge.

    --no-resume           offers session/load, which replays the history, but not session/resume
    --forgetful           offers neither
    --login               needs a log-in to open or resume a session
    --login-at-prompt     needs a log-in only for a prompt
    --auth-status         answers auth/status
    --quota               refuses each prompt for lack of quota
    --banner              prints a line that is not ACP at its start
    --version-2           speaks only version 2 of the protocol
    --mode-option         offers its modes (default, plan, yolo) as a config option, not as modes
    --message-ids         gives each of its messages an id
    --stubborn            ignores SIGTERM and the end of its input
    --hang-at-X, --crash-at-X, --error-at-X, --junk-at-X      X is start, new, resume (load too), mode or prompt
    --crash-once-at-X     the same, only the first time

A prompt's directives, written [[NAME]] or [[NAME ARGUMENT]] anywhere in its text, are carried out in order. The answer
is the lines that they give, or else "Heard: " and the whole text. A relative FILE is in STATE.

    [[say TEXT]]          gives TEXT
    [[silent]]            gives an empty answer
    [[recall]]            gives "Earlier: " and the session's earlier prompts, or "Earlier: nothing"
    [[cwd]], [[env NAME]] give the session's folder, and a variable's value
    [[files]]             gives "NAME: CONTENT" for each linked file
    [[run COMMAND]]       runs a shell command in the session's folder without asking, and gives its output
    [[ask COMMAND]]       asks first (kind execute), and gives "Denied: COMMAND" if it may not
    [[edit PATH TEXT]]    asks (kind edit, with a diff), writes the file, and gives "Wrote PATH" or "Denied: PATH"
    [[tool NAME JSON]]    calls a tool of the MCP server that it was given, and gives the result's text
    [[step TITLE]]        reports a tool call;  [[plan ENTRY]] a plan with that entry under way
    [[narrate TEXT]]      says TEXT at once;  [[think TEXT]] as a thought;  [[warn TEXT]] as an adapter's warning
    [[update JSON]]       sends any session update;  [[print TEXT]] prints any line
    [[request JSON]]      sends {"method", "params"}, and gives the reply as JSON
    [[touch FILE]]        makes a file, to show that the turn has come this far
    [[wait FILE]]         waits until the file exists, or the turn is cancelled
    [[stop REASON]]       ends the turn with that stop reason
    [[error CODE TEXT]]   answers the prompt with that error
    [[late TEXT]]         says TEXT after the turn has ended
    [[child FILE]]        starts an orphan that has its own session and ignores SIGTERM, and writes its pid to FILE
    [[crash]]             exits with status 3, after "boom" (or the argument) on stderr
    [[hang]]              never ends the turn, even when it is cancelled
    [[deaf]]              reads no more input once this turn is over
    [[junk]]              answers the prompt with a damaged message
    [[flood KIND]]        without end: chunks (the default), line, stderr, thoughts, calls, junk or permissions
    [[once NAME ARGUMENT]]  another directive, only the first time that this STATE meets it: [[once crash]]
"""

import itertools
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path
from urllib.parse import unquote, urlparse

# No stand-in outlives a test run that was killed.
LIFETIME_SECONDS = 600
DIRECTIVE = re.compile(r"\[\[(\w+)(?: (.*?))?\]\](?!\])", re.DOTALL)
MODES = ("default", "plan", "yolo")
OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind}
    for kind in ("allow_always", "allow_once", "reject_always", "reject_once")
]
STAGES = {
    "initialize": "start",
    "session/new": "new",
    "session/load": "resume",
    "session/resume": "resume",
    "session/set_mode": "mode",
    "session/prompt": "prompt",
}


def command(state, *flags):
    return [sys.executable, "-I", "-S", str(Path(__file__).resolve()), str(state), *flags]


def log(state):
    return read_lines(Path(state, "log.jsonl"))


def calls(state, method):
    return [entry["params"] for entry in log(state) if entry.get("method") == method]


def prompts(state):
    return [text_of(params["prompt"]) for params in calls(state, "session/prompt")]


def text_of(blocks):
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")


def read_lines(path):
    """Leaves out a line that is still being written."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def append_line(path, value):
    with path.open("ab", buffering=0) as file:
        file.write(json.dumps(value).encode() + b"\n")


def hang():
    time.sleep(LIFETIME_SECONDS)


def crash(words=""):
    os.write(2, f"about to fail\n{words or 'boom'}\n".encode())
    os._exit(3)


class Refusal(Exception):
    """A JSON-RPC error: its code and its message."""


class Stop(Exception):
    """Ends a turn, with a stop reason."""


class Agent:
    def __init__(self, state, flags):
        self.state, self.flags = state, flags
        self.sessions, self.replies = {}, {}
        self.ids = itertools.count(1)
        self.writing = threading.Lock()
        self.cancelled = threading.Event()
        self.after_reply = []

    def has(self, flag):
        return f"--{flag}" in self.flags or (self.state / flag).exists()

    def is_first(self, what):
        try:
            (self.state / f"once-{zlib.crc32(what.encode())}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def record(self, **entry):
        append_line(self.state / "log.jsonl", {"pid": os.getpid(), **entry})

    def write(self, text):
        with self.writing:
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def update(self, session, kind, /, **fields):
        self.send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})

    def say(self, session, text, kind="agent_message_chunk", **fields):
        self.update(session, kind, content={"type": "text", "text": text}, **fields)

    def request(self, method, params):
        id = next(self.ids)
        self.replies[id] = reply = queue.SimpleQueue()
        self.send(id=id, method=method, params=params)
        return reply

    def serve(self):
        (self.state / "sessions").mkdir(parents=True, exist_ok=True)
        if self.has("stubborn"):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self.record(argv=sys.argv[1:], cwd=os.getcwd(), environment=dict(os.environ))
        if self.has("banner"):
            self.write("Welcome to the stand-in!\n")
        while line := sys.stdin.buffer.readline():
            message = json.loads(line)
            if "method" not in message:
                self.record(reply=message)
                self.replies.pop(message["id"]).put(message)
                continue
            self.record(method=message["method"], params=message.get("params"))
            if message["method"] == "session/cancel":
                self.cancelled.set()
            elif "id" in message:
                self.cancelled.clear()
                answering = threading.Thread(target=self.answer, args=[message], daemon=True)
                answering.start()
                if b"[[deaf]]" in line:
                    hang()
        if self.has("stubborn"):
            hang()

    def answer(self, message):
        method = message["method"]
        try:
            if self.misbehaves(STAGES.get(method)):
                return self.send(id=message["id"], result=["junk"])
            if not (handler := getattr(self, "on_" + method.replace("/", "_"), None)):
                raise Refusal(-32601, "Method not found")
            reply = {"result": handler(message["params"])}
        except Refusal as refusal:
            reply = {"error": dict(zip(("code", "message"), refusal.args, strict=True))}
        except Exception as error:
            reply = {"error": {"code": -32603, "message": "Internal error", "data": {"details": repr(error)}}}
        late, self.after_reply = self.after_reply, []
        self.send(id=message["id"], **reply)
        for session, text in late:
            self.say(session, text)
        return None

    def misbehaves(self, stage):
        if self.has(f"hang-at-{stage}"):
            hang()
        if self.has(f"crash-at-{stage}") or (self.has(f"crash-once-at-{stage}") and self.is_first(stage)):
            crash()
        if self.has(f"error-at-{stage}"):
            raise Refusal(-32603, "Something broke")
        if (self.has("login") and stage not in ("start", None)) or (self.has("login-at-prompt") and stage == "prompt"):
            raise Refusal(-32000, "Authentication required")
        if self.has("quota") and stage == "prompt":
            raise Refusal(-32003, "Quota exceeded")
        return self.has(f"junk-at-{stage}")

    def on_initialize(self, _):
        offers = {} if self.has("no-resume") or self.has("forgetful") else {"resume": {}}
        offers |= {"additionalDirectories": {}}
        capabilities = {"loadSession": not self.has("forgetful"), "sessionCapabilities": offers}
        return {
            "protocolVersion": 2 if self.has("version-2") else 1,
            "agentInfo": {"name": "stand-in", "version": "1.0"},
            "agentCapabilities": capabilities | ({"auth": {"status": {}}} if self.has("auth-status") else {}),
        }

    def on_auth_status(self, _):
        return {"state": "unauthenticated" if self.has("login") or self.has("login-at-prompt") else "authenticated"}

    def history(self, session):
        return self.state / "sessions" / session

    def on_session_new(self, params):
        session = os.urandom(8).hex()
        self.history(session).touch()
        return {"sessionId": session, **self.on_session_resume({**params, "sessionId": session})}

    def on_session_resume(self, params):
        if not self.history(params["sessionId"]).exists():
            raise Refusal(-32002, "Resource not found")
        self.sessions[params["sessionId"]] = params
        if self.has("mode-option"):
            choices = [{"value": mode, "name": mode} for mode in MODES]
            option = {"id": "how", "name": "Mode", "category": "mode", "type": "select", "currentValue": "yolo"}
            return {"configOptions": [option | {"options": choices}]}
        return {"modes": {"currentModeId": "yolo", "availableModes": [{"id": mode, "name": mode} for mode in MODES]}}

    def on_session_load(self, params):
        opened, session = self.on_session_resume(params), params["sessionId"]
        for prompt in read_lines(self.history(session)):
            self.say(session, prompt, "user_message_chunk")
            self.update(session, "tool_call", toolCallId="old", title="A replayed step")
            self.say(session, "A replayed answer")
        return opened

    def on_session_set_mode(self, _):
        return {}

    def on_session_set_config_option(self, _):
        return {"configOptions": []}

    def on_session_prompt(self, params):
        return {"stopReason": Turn(self, params).play()}


class Turn:
    """Each `do_` method is a directive. What it returns is a line of the answer."""

    def __init__(self, agent, params):
        self.agent, self.session, self.blocks = agent, params["sessionId"], params["prompt"]
        self.setting = agent.sessions[self.session]
        self.earlier = read_lines(agent.history(self.session))

    def play(self):
        text, lines, reason = text_of(self.blocks), [], "end_turn"
        append_line(self.agent.history(self.session), text)
        try:
            for name, argument in DIRECTIVE.findall(text):
                if self.agent.cancelled.is_set():
                    raise Stop("cancelled")
                if (line := getattr(self, f"do_{name}")(argument)) is not None:
                    lines.append(line)
        except Stop as stop:
            reason = stop.args[0]
        if reason != "cancelled":
            self.do_narrate("\n".join(lines) if lines else f"Heard: {text}")
        return reason

    def begin(self, title, **fields):
        id = f"call-{next(self.agent.ids)}"
        self.agent.update(self.session, "tool_call", toolCallId=id, title=title, **fields)
        return id

    def ask(self, id):
        params = {"sessionId": self.session, "toolCall": {"toolCallId": id}, "options": OPTIONS}
        return self.agent.request("session/request_permission", params)

    def may(self, id):
        outcome = self.ask(id).get()["result"]["outcome"]
        if outcome["outcome"] == "cancelled":
            raise Stop("cancelled")
        return outcome["optionId"].startswith("allow")

    def do_say(self, text):
        return text

    def do_silent(self, _):
        return ""

    def do_recall(self, _):
        return "Earlier: " + (" | ".join(self.earlier) or "nothing")

    def do_cwd(self, _):
        return self.setting["cwd"]

    def do_env(self, name):
        return os.environ.get(name, f"{name} is not set")

    def do_files(self, _):
        links = [block for block in self.blocks if block["type"] == "resource_link"]
        paths = [(link["name"], Path(unquote(urlparse(link["uri"]).path))) for link in links]
        return "\n".join(f"{name}: {path.read_text(errors='replace')}" for name, path in paths)

    def do_run(self, line, *, asks=False):
        id = self.begin(line, kind="execute", rawInput={"command": line})
        if asks and not self.may(id):
            return f"Denied: {line}"
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(line, shell=True, cwd=self.setting["cwd"], **pipes)
        self.agent.update(self.session, "tool_call_update", toolCallId=id, status="completed")
        return done.stdout.decode(errors="replace").strip() or None

    def do_ask(self, line):
        return self.do_run(line, asks=True)

    def do_edit(self, argument):
        name, _, text = argument.partition(" ")
        path = Path(self.setting["cwd"], name)
        old = path.read_text() if path.exists() else None
        diff = {"type": "diff", "path": str(path), "oldText": old, "newText": text}
        if not self.may(self.begin(f"Edit {name}", kind="edit", content=[diff], locations=[{"path": str(path)}])):
            return f"Denied: {name}"
        path.write_text(text)
        return f"Wrote {name}"

    def do_tool(self, argument):
        name, _, arguments = argument.partition(" ")
        (server,) = self.setting["mcpServers"]
        self.begin(name)
        environment = os.environ | {variable["name"]: variable["value"] for variable in server["env"]}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        words = [server["command"], *server["args"]]
        with subprocess.Popen(words, env=environment, cwd=self.setting["cwd"], **pipes) as process:

            def send(**message):
                process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
                process.stdin.flush()

            def call(id, method, **params):
                send(id=id, method=method, params=params)
                return next(reply for reply in map(json.loads, process.stdout) if reply.get("id") == id)

            client = {"name": "stand-in", "version": "1.0"}
            call(1, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
            send(method="notifications/initialized")
            reply = call(2, "tools/call", name=name, arguments=json.loads(arguments or "{}"))
        return text_of(reply["result"]["content"]) if "result" in reply else json.dumps(reply["error"])

    def do_step(self, title):
        self.begin(title, status="in_progress")

    def do_plan(self, entry):
        states = [("Before", "completed"), (entry, "in_progress"), ("After", "pending")]
        entries = [{"content": content, "priority": "medium", "status": status} for content, status in states]
        self.agent.update(self.session, "plan", entries=entries)

    def do_narrate(self, text):
        fields = {"messageId": f"message-{next(self.agent.ids)}"} if self.agent.has("message-ids") else {}
        for half in (text[: len(text) // 2], text[len(text) // 2 :]):
            self.agent.say(self.session, half, **fields)

    def do_think(self, text):
        self.agent.say(self.session, text, "agent_thought_chunk")

    def do_warn(self, text):
        self.agent.update(self.session, "notice", severity="warning", title=text)

    def do_update(self, update):
        self.agent.send(method="session/update", params={"sessionId": self.session, "update": json.loads(update)})

    def do_print(self, text):
        self.agent.write(f"{text}\n")

    def do_request(self, argument):
        request = json.loads(argument)
        reply = self.agent.request(request["method"], {"sessionId": self.session, **request["params"]}).get()
        return json.dumps(reply.get("error") or reply["result"])

    def do_touch(self, file):
        (self.agent.state / file).touch()

    def do_wait(self, file):
        while not (self.agent.state / file).exists():
            if self.agent.cancelled.wait(0.02):
                raise Stop("cancelled")

    def do_stop(self, reason):
        raise Stop(reason)

    def do_error(self, argument):
        code, _, text = argument.partition(" ")
        raise Refusal(int(code), text)

    def do_late(self, text):
        self.agent.after_reply.append((self.session, text))

    def do_child(self, file):
        script = f'trap \'\' TERM; sleep {LIFETIME_SECONDS} & echo $! >"$0.new"; mv "$0.new" "$0"'
        subprocess.run(["sh", "-c", script, self.agent.state / file], stdin=subprocess.DEVNULL, start_new_session=True)

    def do_crash(self, words):
        crash(words)

    def do_hang(self, _):
        hang()

    def do_deaf(self, _):
        """`Agent.serve` has stopped reading already."""

    def do_junk(self, _):
        self.agent.write('{"jsonrpc": "2.0", "id": \n')
        hang()

    def do_flood(self, kind):
        more = {
            "chunks": lambda: self.agent.say(self.session, "x" * 65536),
            "line": lambda: self.agent.write("x" * 65536),
            "stderr": lambda: os.write(2, b"noise\n" * 10_000),
            "thoughts": lambda: self.do_think("Hmm."),
            "calls": lambda: self.begin("Again", rawInput={"text": "x" * 10_000}),
            "junk": lambda: self.do_print("noise"),
            "permissions": lambda: self.ask("call"),
        }[kind or "chunks"]
        while True:
            more()

    def do_once(self, directive):
        name, _, argument = directive.partition(" ")
        return getattr(self, f"do_{name}")(argument) if self.agent.is_first(directive) else None


if __name__ == "__main__":
    deadline = threading.Timer(LIFETIME_SECONDS, os._exit, [4])
    deadline.daemon = True
    deadline.start()
    Agent(Path(sys.argv[1]), sys.argv[2:]).serve()
    os._exit(0)
