"""A stand-in for one window of an MCP client: a process that starts the server and runs hooks, a line through a shell.

Run as a script with the server's command as JSON. Each line in is a request, and each line out its answer.
"""

import json
import subprocess
import sys

if __name__ == "__main__":
    server = subprocess.Popen(json.loads(sys.argv[1]), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    for line in sys.stdin:
        request = json.loads(line)
        if "hook" in request:
            hook = request["hook"]
            done = subprocess.run(hook, shell=isinstance(hook, str), input="{}", capture_output=True, text=True)
            print(json.dumps([done.returncode, done.stdout, done.stderr]), flush=True)
            continue
        if request:
            print(json.dumps({"jsonrpc": "2.0", **request}), file=server.stdin, flush=True)
        # An empty request asks for whatever the server says next.
        while "id" in request or not request:
            answer = json.loads(server.stdout.readline())
            if answer.get("id") == request.get("id"):
                print(json.dumps(answer), flush=True)
                break
    server.communicate()
