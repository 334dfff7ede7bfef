"""Drives the real Codex through its app server, with a stand-in for the model on loopback. Prints what it saw.

Run as a script, in the namespace and the scratch HOME that Codex is to have.
"""

import http.server
import json
import os
import subprocess
import sys
import threading

prompts = []


class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        prompts.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        for event in (
            {"type": "response.output_item.done", "item": said},
            {"type": "response.completed", "response": {"id": "r"}},
        ):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


class Codex:
    def __init__(self, port):
        provider = f'{{name="mock", base_url="http://127.0.0.1:{port}/v1", wire_api="responses"}}'
        settings = ["-c", "model=mock", "-c", "model_provider=mock", "-c", f"model_providers.mock={provider}"]
        self.process = subprocess.Popen(
            ["codex", "app-server", *settings], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def until(self, wanted):
        return next(message for line in self.process.stdout if wanted(message := json.loads(line)))

    def call(self, method, **params):
        print(json.dumps({"id": method, "method": method, "params": params}), file=self.process.stdin, flush=True)
        answer = self.until(lambda message: message.get("id") == method)
        assert "result" in answer, answer
        return answer["result"]

    def await_turn(self):
        return self.until(lambda message: message.get("method") == "turn/completed")["params"]["threadId"]

    def open_thread(self):
        thread = self.call("thread/start", cwd=os.getcwd())["thread"]["id"]
        self.call("turn/start", threadId=thread, input=[{"type": "text", "text": "Hello"}])
        self.await_turn()
        return thread

    def tool(self, thread, tool, **arguments):
        result = self.call("mcpServer/tool/call", threadId=thread, server="agent-comm", tool=tool, arguments=arguments)
        return json.loads(result["content"][0]["text"])


def main():
    model = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    codex = Codex(model.server_port)
    codex.call("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
    # As its user does under /hooks
    hooks = codex.call("hooks/list", cwds=[os.getcwd()])["data"][0]["hooks"]
    trust = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in hooks}
    edit = {"keyPath": "hooks.state", "mergeStrategy": "upsert", "value": trust}
    codex.call("config/batchWrite", edits=[edit], reloadUserConfig=True)

    first, second = codex.open_thread(), codex.open_thread()
    seen = {"introductions": [json.dumps(prompt["input"]) for prompt in prompts]}
    seen["sent"] = codex.tool(second, "comm_send", to_agent=sys.argv[1], body="ping")
    seen["woke_first"] = codex.await_turn() == first
    seen["wake"] = prompts[-1]["input"][-1]["content"][0]["text"]
    seen["polled"] = codex.tool(first, "comm_poll")["messages"]
    seen["turns"] = len(prompts)
    codex.process.communicate()
    print(json.dumps(seen))


if __name__ == "__main__":
    main()
