"""`bridge coder --acp` with a real coding agent, in the sandbox."""

from agent_comm.node.person import inbox
from support import wait_until

SECONDS = 120


class Worker:
    def __init__(self, node, client, folder):
        self.log = node.log.with_name("bridge.log")
        self.command = [*node.command, "bridge", "coder", "--acp", client.preset, "--cwd", folder]
        self._client, self._sandbox = client, client.sandbox

    def start(self, *flags):
        self._process = self._sandbox.start(*self.command, *flags, log=self.log, variables=self._client.variables)

    def stop(self):
        assert self._sandbox.stop(self._process) == 0
        assert "Traceback" not in self.log.read_text()

    def check(self, variables):
        """The exit status and the output of `--check`."""
        checking = self._sandbox.start(*self.command, "--check", log=self.log, variables=variables)
        return checking.wait(SECONDS), self.log.read_text()


class Person:
    def __init__(self, node, name):
        node.json("person", "add", name)
        self._node, self._name, self._seen = node, name, set()

    def unseen(self):
        """The mail to this person that `next_request` has not returned."""
        spool = self._node.spool
        ids = [thread["conversation_id"] for thread in inbox.threads(spool, self._name)["threads"]]
        mail = [message for id in ids for message in inbox.thread(spool, self._name, id, 100)[0].messages]
        return [message for message in mail if not message.from_person and message.id not in self._seen]

    def next_request(self):
        (request,) = wait_until(self.unseen, SECONDS)
        self._seen.add(request.id)
        return request
