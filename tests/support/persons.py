"""A person on a device of network.py, or on one spool."""

from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import conversations, questions
from agent_comm.node.mail.messages import Draft
from agent_comm.node.person import admin, inbox, writing


class Person:
    def __init__(self, device, name="ada"):
        self.device = device
        self.name = name
        admin.add(device.spool, name)

    def threads(self, **options):
        return inbox.threads(self.device.spool, self.name, **options)["threads"]

    def unread(self):
        return inbox.threads(self.device.spool, self.name)["unread"]

    def thread(self, conversation):
        return conversations.page(self.device.spool, conversation, visible_to=self.name).messages

    def read(self, conversation, until=None):
        return inbox.mark_read(self.device.spool, self.name, conversation, until)

    def answer(self, id, text):
        return writing.answer(self.device.spool, id, text, self.name)

    def send(self, to, body="hello", **options):
        return writing.send(self.device.spool, self.name, Draft(to, body, **options))


def question_on(device, id):
    with device.spool.read() as db:
        return questions.report(Directory(db), id)
