"""A real client on the node laptop, with nothing but what `install` wrote, and the agent ana on a second node."""

import contextlib
import json
import time

from support import wait_until

SECONDS = 60


class Scene:
    def __init__(self, sandbox, model, laptop, desk, folders):
        self.sandbox, self.model, self.laptop, self.desk, self.folders = sandbox, model, laptop, desk, folders
        laptop.serve(prefix=sandbox.prefix)
        sandbox.run(*desk.command, "join", laptop.json("invite")["token"])
        desk.serve(prefix=sandbox.prefix)
        self.ana = desk.client("ana")

    def install(self, kind, *flags):
        self.client = kind(self.sandbox, self.model, *self.folders)
        self.sandbox.run(*self.laptop.command, "install", kind.name, *flags)
        self.name = f"{kind.name}-shop"
        return self.client

    def doctor(self):
        """The codes of what it finds wrong with clients."""
        done = self.sandbox.run("sh", "-c", '"$@" || true', "sh", *self.laptop.command, "doctor", "--json")
        findings = json.loads(done.stdout)["findings"]
        return [f["code"] for f in findings if f["code"].startswith("client") and f["level"] != "note"]

    def agent(self, name=None):
        return self.laptop.agent(f"{name or self.name}@laptop") or {}

    def thread(self, name):
        """The client's id for the conversation of the window that was first given this name."""
        with self.laptop.spool.read() as db:
            return db.value("SELECT thread FROM windows WHERE agent = ?", name)

    def await_agent(self, name=None, **facts):
        wait_until(lambda: self.agent(name) and facts.items() <= self.agent(name).items(), SECONDS)

    def prompt(self, window, *steps):
        """Types a prompt, to which the model responds with these steps, and returns it once the model has it."""
        window.type(prompt := self.model.script(*steps))
        for _ in range(SECONDS // 5):
            with contextlib.suppress(AssertionError):
                wait_until(lambda: self.model.heard(prompt), 5)
                return prompt
            # A client that is still starting can drop an Enter. At an empty prompt, one does nothing.
            window.press("Enter")
        raise AssertionError(f"The client never sent {prompt!r}")

    def turn(self, window, *steps, name=None):
        """As `prompt`, and waits until the turn has ended."""
        prompt = self.prompt(window, *steps)
        wait_until(lambda: self.model.has_done(prompt), SECONDS)
        self.await_agent(name, activity="idle")

    def send(self, body="ping", to=None, **options):
        """Returns once it is in the recipient's inbox."""
        id = self.ana.send(f"{to or self.name}@laptop", body, **options)
        wait_until(lambda: self.ana.status(id)["status"] != "outbound", SECONDS)
        return id

    def await_answer(self, id):
        """The reply, once the message has been acknowledged too."""
        wait_until(lambda: self.ana.status(id)["status"] == "acked", SECONDS)
        (reply,) = self.ana.poll(limit=1, wait=SECONDS)
        self.ana.ack(reply.id)
        assert reply.reply_to == id
        return reply

    def is_unread(self, id, after=0):
        """`after` is how long a wake gets to show itself, where the test is that none comes."""
        time.sleep(after)
        (delivery,) = self.laptop.json("status", id)["deliveries"]
        return (delivery["status"], delivery["attempt"]) == ("queued", 0)
