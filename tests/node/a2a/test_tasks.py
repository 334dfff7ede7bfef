"""A caller on `hub` and the agent `bob`, there or on `desk`, over the real protocol in memory."""

import pytest

from agent_comm.doctor import a2a as doctor
from agent_comm.node.a2a import caller_admin, callers, reading, sending
from agent_comm.node.a2a.sending import Incoming
from agent_comm.node.agents import access, bridged, registry, token_admin, trust
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import access_admin, retention
from agent_comm.node.settings import DAY
from support import refused
from support.persons import Person


class Calling:
    def __init__(self, network, hub, desk, name="crm"):
        self.network, self.hub, self.desk = network, hub, desk
        self.made = caller_admin.create(hub.spool, f"bob@{desk.name}", name)
        self.caller = callers.admit(hub.spool, self.made["token"])
        self.address = f"{name}@hub"
        self._count = 0
        network.settle()

    def send(self, body="hello", id=None, **more):
        self._count += 1
        task = sending.submit(self.hub.spool, self.caller, Incoming(id or f"m{self._count}", body, **more))
        self.network.settle()
        return task

    def get(self, task):
        self.network.settle()
        return reading.get(self.hub.spool, self.caller, task.id)

    def state(self, task):
        return self.get(task).standing.state

    def results(self, task):
        return [reading.mail(self.hub.spool, reply.delivery).body for reply in self.get(task).results]

    def reply(self, to, body="done", **more):
        return self.desk.send("bob", self.address, body, reply_to=to, **more)

    def cancel(self, task):
        return sending.cancel(self.hub.spool, self.caller, task.id)


@pytest.fixture
def local(network):
    hub = network.add("hub")
    hub.register("bob")
    return Calling(network, hub, hub)


@pytest.fixture
def remote(network):
    hub, desk = network.mesh("hub", "desk")
    desk.register("bob")
    network.settle()
    return Calling(network, hub, desk)


@pytest.fixture(params=["local", "remote"])
def crm(request):
    return request.getfixturevalue(request.param)


def test_the_agents_reply_completes_a_task_and_is_acknowledged_once_it_is_shown(crm):
    task = crm.send("count", data={"n": 1})
    assert crm.state(task) == "submitted"
    (mail,) = crm.desk.poll("bob")
    assert (mail.id, mail.body, mail.payload_data, mail.from_person) == (task.id, "count", {"n": 1}, False)
    crm.desk.send("eve", crm.address, "not the agent", reply_to=task.id)
    assert crm.get(task).is_running
    reply = crm.reply(task.id)
    assert (crm.state(task), crm.results(task), crm.desk.status(reply)) == ("completed", ["done"], "queued")
    reading.note_shown(crm.hub.spool, crm.get(task).replies)
    assert (crm.results(task), crm.desk.status(reply)) == (["done"], "acked")


def test_a_repeated_message_id_is_the_same_task_and_with_other_parts_a_conflict(local):
    file = [Upload("a.txt", b"1")]
    first = local.send(id="x", files=file, metadata={"trace": 1})
    assert local.send(id="x", files=file, metadata={"trace": 2}).id == first.id
    for other in (
        {"body": "else", "files": file},
        {"files": [Upload("a.txt", b"2")]},
        {"files": file, "context_id": "c"},
    ):
        with refused("conflict", "messageId"):
            local.send(id="x", **other)
    assert len(local.desk.poll("bob")) == 1


def test_a_caller_sees_no_others_task_and_joins_no_others_conversation(local):
    other = Calling(local.network, local.hub, local.desk, "shop")
    own = local.hub.send("ana", "bob")
    mine, again, theirs = (who.send(context_id=own) for who in (local, local, other))
    conversations = [mail.conversation_id for mail in local.desk.poll("bob")]
    assert conversations[1] == conversations[2] and len(set(conversations)) == 3
    assert [task.id for task in reading.listed(local.hub.spool, local.caller).rest] == [again.id, mine.id]
    for id in (theirs.id, own):
        for look in (reading.get, sending.cancel):
            with refused("unknown_task"):
                look(local.hub.spool, local.caller, id)
        with refused("unknown_task"):
            local.send(task_id=id)


@pytest.mark.parametrize("asking", [{"choices": ["Mon", "Tue"]}, {"message_type": "request"}])
def test_a_question_needs_input_and_its_answer_continues_the_task(crm, asking):
    task = crm.send("book")
    with refused("unsupported", "submitted"):
        crm.send("too early", task_id=task.id)
    question = crm.reply(crm.desk.poll("bob")[0].id, "When?", **asking)
    assert crm.get(task).standing.question.id == question
    for _ in range(2):
        assert crm.send("Tue", id="answer", task_id=task.id).id == task.id
    (answer,) = crm.desk.poll("bob")
    assert (answer.reply_to, crm.state(task), crm.desk.status(question)) == (question, "working", "acked")
    crm.reply(task.id, "booked")
    assert (crm.state(task), crm.results(task)) == ("completed", ["booked"])


def test_mail_that_answers_nothing_belongs_to_the_contexts_last_task_and_waits_for_the_ack(local):
    first, second = local.send(context_id="c"), local.send(context_id="c")
    conversation = local.desk.poll("bob")[0].conversation_id
    local.reply(None, "half way", conversation_id=conversation)
    assert (local.results(first), local.results(second), local.state(second)) == ([], ["half way"], "working")
    assert (local.results(local.send(context_id="c")), local.results(second)) == ([], ["half way"])
    local.desk.ack("bob", second.id)
    assert local.state(second) == "completed"


def test_an_ack_alone_completes_a_task_only_when_no_reply_has_followed(crm):
    task = crm.send()
    crm.desk.ack("bob", crm.desk.poll("bob")[0].id)
    assert crm.state(task) == "working"
    crm.network.settle(seconds=15)
    assert (crm.state(task), "no reply" in crm.get(task).standing.detail) == ("completed", True)
    crm.reply(task.id, "late")
    assert (crm.state(task), crm.results(task)) == ("completed", ["late"])


def test_a_person_who_has_read_the_message_has_until_its_ttl_to_reply(local):
    ada = Person(local.hub)
    caller = callers.admit(local.hub.spool, caller_admin.create(local.hub.spool, "human", "shop")["token"])
    id = sending.submit(local.hub.spool, caller, Incoming("m", "Which colour?")).id
    ada.read(local.hub.value("SELECT conversation_id FROM messages WHERE id = ?", id))
    for seconds, state in ((20 * DAY, "working"), (11 * DAY, "completed")):
        local.network.clock.advance(seconds)
        assert (local.hub.status(id), reading.get(local.hub.spool, caller, id).standing.state) == ("acked", state)


def test_the_silence_of_a_node_that_is_away_completes_nothing(remote):
    task = remote.send()
    remote.desk.ack("bob", remote.desk.poll("bob")[0].id)
    remote.network.settle()
    remote.desk.stop()
    remote.network.clock.advance(600)
    assert reading.get(remote.hub.spool, remote.caller, task.id).standing.state == "working"


def test_an_ack_that_overtakes_a_replys_files_completes_nothing(remote, monkeypatch):
    task = remote.send()
    remote.reply(remote.desk.poll("bob")[0].id, attachments=[Upload("big", bytes(500_000))])
    remote.desk.ack("bob", task.id)
    with monkeypatch.context() as patch:
        patch.setattr(remote.network, "move_blocks", lambda *_, **__: None)
        remote.network.settle(seconds=15)
        assert (remote.hub.status(task.id), remote.state(task)) == ("acked", "working")
    assert (remote.state(task), remote.results(task)) == ("completed", ["done"])


def test_mail_that_is_refused_or_expires_says_why_and_leaves_the_caller_no_notice(crm):
    expiring = crm.send()
    access_admin.add(crm.desk.spool, "deny", "bob", [crm.address])
    assert crm.get(crm.send()).standing[::2] == ("rejected", access.REFUSAL)
    crm.network.clock.advance(DAY + 60)
    standing = crm.get(expiring).standing
    assert (standing.state, "expired" in standing.detail, crm.hub.poll("crm")) == ("failed", True, [])


def test_a_cancel_says_whether_the_agent_had_the_message(crm):
    read = crm.send()
    crm.desk.poll("bob")
    unread = crm.send()
    for task, words in ((read, "told to stop"), (unread, "never had")):
        assert crm.cancel(task).standing.state == ("canceled" if crm.hub is crm.desk else "working")
        assert (crm.state(task), words in crm.cancel(task).standing.detail) == ("canceled", True)
    done = crm.send()
    crm.reply(done.id)
    crm.network.settle()
    with refused("not_cancelable", "completed"):
        crm.cancel(done)


def test_a_cancel_dismisses_the_question_and_one_that_expires_fails_the_task(crm):
    cancelled, left = crm.send(), crm.send()
    question, _ = (crm.reply(m.id, "When?", choices=["now"], ttl_hours=1) for m in crm.desk.poll("bob"))
    crm.desk.ack("bob", cancelled.id, left.id)
    crm.network.settle()
    crm.cancel(cancelled)
    assert (crm.state(cancelled), crm.desk.status(question)) == ("canceled", "failed")
    crm.network.clock.advance(3700)
    assert crm.get(left).standing[::2] == ("failed", "The agent's question ended without an answer.")


def test_a_caller_has_a_sources_standing_on_every_node_even_after_its_token_ends(crm):
    sender = AgentRef(LOCAL if crm.hub is crm.desk else crm.hub.id, "crm")

    def may_start():
        with crm.desk.spool.read() as db:
            return access.may_start_worker(db, "bob", sender)

    with crm.desk.spool.read() as db:
        assert trust.tier(db, *sender) == trust.KNOWN
    access_admin.add(crm.desk.spool, "allow", "bob", ["members"])
    crm.send()
    assert not may_start()
    token_admin.revoke(crm.hub.spool, "crm")
    crm.network.settle()
    assert not may_start()
    access_admin.add(crm.desk.spool, "allow", "bob", [crm.address])
    assert may_start()


def test_a_caller_that_was_deregistered_comes_back_as_a_caller(crm):
    registry.deregister(crm.hub.spool, "crm")
    crm.send()
    with crm.desk.spool.read() as db:
        assert trust.tier(db, LOCAL if crm.hub is crm.desk else crm.hub.id, "crm") == trust.KNOWN
    crm.desk.send("eve", "*", "For agents only")
    crm.network.settle()
    assert crm.hub.poll("crm") == []


def test_a_caller_cannot_take_a_name_that_is_or_was_an_agents(remote):
    hub = remote.hub
    hub.send("gone", "bob@desk")
    registry.deregister(hub.spool, "gone")
    for name in ("bob", "Gone"):
        with refused("name_taken", "must not speak"):
            caller_admin.create(hub.spool, "bob@desk", name)
    with refused("name_taken", "already calls bob@desk"):
        caller_admin.create(hub.spool, "eve@desk", "crm")
    for group in ("*", "#space", "pool:x", "cap:x"):
        with refused("invalid_input", "one agent"):
            caller_admin.create(hub.spool, group, "new")


def test_a_name_that_was_a_callers_and_then_an_agents_is_no_callers_again(local):
    token_admin.revoke(local.hub.spool, "crm")
    local.hub.send("crm", "bob")
    registry.deregister(local.hub.spool, "crm")
    with refused("name_taken", "must not speak"):
        caller_admin.create(local.hub.spool, "bob", "crm")


def test_a_new_token_keeps_the_callers_tasks_and_revoking_ends_them(local):
    task = local.send(id="x")
    renewed = Calling(local.network, local.hub, local.desk)
    assert (callers.admit(local.hub.spool, local.made["token"]), renewed.state(task)) == (None, "submitted")
    with refused("unauthorized"):
        local.get(task)
    token_admin.revoke(local.hub.spool, renewed.made["token"])
    stranger = Calling(local.network, local.hub, local.desk)
    with refused("unknown_task"):
        stranger.get(task)
    assert stranger.send(id="x").id != task.id


def test_a_full_list_drops_only_a_task_whose_result_was_shown(local, monkeypatch):
    monkeypatch.setattr(sending, "MAX_TASKS", 2)
    waiting, done = local.send(), local.send(id="x")
    local.reply(done.id)
    with refused("rate_limited", "2 tasks"):
        local.send()
    reading.note_shown(local.hub.spool, local.get(done).replies)
    new = local.send()
    assert {task.id for task in reading.listed(local.hub.spool, local.caller).rest} == {waiting.id, new.id}
    with refused("conflict", "no longer kept"):
        local.send(id="x")


def test_a_task_goes_with_its_mail(local):
    task = local.send()
    local.network.clock.advance(2 * DAY)
    retention.cleanup(local.hub.spool)
    with refused("unknown_task"):
        local.get(task)
    local.send()
    assert local.hub.value("SELECT count(*) FROM a2a_messages") == 1


def test_a_message_whose_text_was_cleaned_is_never_shown_as_an_empty_result(local):
    asked, missed, fetched = local.send(), local.send(), local.send()
    local.desk.ack("bob", *(mail.id for mail in local.desk.poll("bob")))
    local.reply(asked.id, "When?", choices=["now"], ttl_hours=1)
    for task in (missed, fetched):
        local.reply(task.id, ttl_hours=1)
    reading.note_shown(local.hub.spool, local.get(fetched).replies)
    local.network.clock.advance(3700)
    assert retention.cleanup(local.hub.spool) == 3
    for task, state in ((asked, "failed"), (missed, "failed"), (fetched, "completed")):
        standing = local.get(task).standing
        assert (standing.state, local.results(task)) == (state, [])
        assert "no longer kept" in standing.detail


def test_the_rules_of_a_worker_warn_of_a_caller_that_cannot_start_it(local):
    def warning():
        shown, (finding,) = access_admin.show(local.hub.spool, "bob"), doctor.served(local.hub.spool)
        assert (finding.code == "a2a_refused") == ("warning" in shown)
        return shown.get("warning", "")

    assert not warning()
    with bridged.answering_for(local.hub.spool, "bob", worker=True):
        assert "A2A calls from crm@hub" in warning()
        for effect in ("allow", "deny"):
            access_admin.add(local.hub.spool, effect, "bob", [local.address])
            assert not warning()


def test_a_caller_is_held_to_its_tiers_rate(network):
    hub = network.add("hub", config="[trust]\nknown_per_hour = 1\n")
    hub.register("bob")
    crm = Calling(network, hub, hub)
    assert crm.send(id="x").id == crm.send(id="x").id
    with refused("rate_limited", "an hour"):
        crm.send()
