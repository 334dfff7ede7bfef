"""The askers, and the person. An *ask* is a question to the person, or a prompt to a worker.

A prompt has the coding agent say the ask's serial number. Some have it first ask for permission to append that number
to a file, which the person allows or denies.
"""

import re
import time
from typing import Any

from faults.agent import LEASE_SECONDS, Agent, Watch, attempt, command_line, main, persist, say
from faults.topology import WORKERS

# An asker has at most so many asks open.
_WINDOW = 6
_CHOICES = ("Drop", "Keep")
_ENDED = ("acked", "failed", "expired", "not found")
_CLOSED = ("already_answered", "question_closed")


class Asker(Agent):
    workload = "asks"

    def run(self) -> None:
        self.client = self.connect("asker")
        self.ids = {entry["serial"]: entry["id"] for entry in self.earlier() if entry["event"] == "asked"}
        self.watch = Watch(self, self._look, lambda status: status in _ENDED)
        for serial in self.ids:
            self.watch.add(serial)
        while True:
            self._read_mail()
            self.watch.turn()
            if len(self.watch.open) < _WINDOW and self.begins(0.8):
                self._ask()
            time.sleep(self.chance.uniform(0.1, 0.4))

    def _look(self, serial: int) -> str:
        return persist(self.client.status, self.ids[serial]).get("status", "not found")

    def _read_mail(self) -> None:
        mail = persist(self.client.poll, 100, LEASE_SECONDS)
        for message in mail:
            facts = {"id": message.id, "about": message.reply_to, "from_person": message.from_person}
            say("notice" if message.notice else "reply", **facts, body=message.body)
        persist(self.client.ack, *(message.id for message in mail))

    def _ask(self) -> None:
        serial, worker = self.serials(), self.chance.choice(WORKERS)
        fate = self.chance.choices(("answer", "dismiss", "ignore", "say", "run"), (6, 1, 1, 4, 4))[0]
        if fate in ("say", "run"):
            to, options = f"coder@{worker}", {"conversation_id": f"{self.node}-{worker}"}
            body = f"[[ask echo {serial} >> ran]] " * (fate == "run") + f"[[say Done: {serial}]]"
        else:
            to, options = "human", {"choices": _CHOICES, "ttl_hours": 3 / 3600 if fate == "ignore" else 24}
            body = f"{fate} {serial}"
        say("asking", serial=serial, to=to, fate=fate)
        # A restored node may not have heard of the person again yet.
        if id := attempt(["unknown_agent"], self.client.send, to, body, priority="high", **options):
            say("asked", serial=serial, id=id)
            self.ids[serial] = id
            self.watch.add(serial)


class Person(Agent):
    """It sits at a terminal, and deals with each question as its fate says. Now and then it answers one twice."""

    workload = "asks"

    def run(self) -> None:
        while True:
            for thread in persist(command_line, self.home, "inbox", "--limit=40")["threads"]:
                if thread["question"]:
                    self._deal_with(thread["question"]["id"], thread["question"]["choices"], thread["body"])
                elif thread["unread"]:
                    persist(command_line, self.home, "inbox", thread["id"])
            time.sleep(0.7)

    def _deal_with(self, id: str, choices: list[str], body: str) -> None:
        fate = body.split()[0]
        if "Allow" in choices:
            body = persist(command_line, self.home, "status", id)["body"]
        serial = int(re.search(r"\d{10}", body)[0])
        if fate == "dismiss":
            say("dismissing", serial=serial)
            self._command("answer", id, "--dismiss")
        elif fate != "ignore":
            for text in self.chance.sample(choices, 1 + (self.chance.random() < 0.2)):
                say("answering", serial=serial, question=id, text=text)
                say("answered" if self._command("answer", id, text) else "refused", serial=serial)

    def _command(self, *arguments: str) -> Any:
        return attempt(_CLOSED, command_line, self.home, *arguments)


if __name__ == "__main__":
    main(asker=Asker, person=Person)
