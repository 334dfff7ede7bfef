"""What a process remembers about who is who never outlives a change to it."""

import contextlib

import pytest

from agent_comm.node.agents import registry, rename
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import send as mail_send
from agent_comm.node.mail import trust_admin
from agent_comm.node.mail.messages import Draft
from agent_comm.node.spool import cache


def test_every_change_to_a_remembered_table_draws_a_stamp(spool):
    with spool.read() as db:
        triggers = db.rows("SELECT tbl_name, sql FROM sqlite_master WHERE type = 'trigger' AND sql LIKE '%''stamp''%'")
    found = {(table, sql.split()[4]) for table, sql in triggers}
    assert found == {(table, event) for table in cache.TABLES for event in ("INSERT", "UPDATE", "DELETE")}


def test_another_process_changes_the_very_next_send(spool, clock):
    def send(**options):
        return mail_send.send(spool, "ana", Draft("bob", "hi", **options))

    with contextlib.closing(open_spool(spool.home, clock)) as other:
        registry.register(other, "bob")
        assert [send().to, send().to] == ["bob", "bob"]
        rename.rename(other, "bob", "Robert")
        assert send().to == "Robert"
        trust_admin.grant(other, "ana", "1")
        with pytest.raises(AgentCommError, match="may not send urgent"):
            send(priority="urgent")
        registry.deregister(other, "bob")
        with pytest.raises(AgentCommError, match="No agent named"):
            send()


def test_what_was_learnt_in_a_transaction_that_was_undone_is_forgotten(spool):
    registry.register(spool, "ana")
    with pytest.raises(ZeroDivisionError), spool.write() as tx:
        mail_send.Submission(tx).accept("ana", Draft("ana", "hi"))
        registry.ensure_registered(tx, "bob", implicit=False)
        assert mail_send.Submission(tx).accept("ana", Draft("bob", "hi")).to == "bob"
        raise ZeroDivisionError
    with pytest.raises(AgentCommError, match="No agent named"):
        mail_send.send(spool, "ana", Draft("bob", "hi"))
