import pytest

from agent_comm.node.backup import purge
from agent_comm.node.home import Home
from support import refused
from support.files import write_tree

pytestmark = pytest.mark.platform


def test_a_purge_deletes_read_only_files_and_keeps_nothing_open_that_it_must_delete(node, tmp_path):
    node.json("register", "bob")
    node.json("send", "ana", "bob", "unread", "--attach", write_tree(tmp_path / "logs", {"a/b.txt": "b"}))
    purge.delete(Home(node.home))
    assert not node.home.exists()


def test_a_purge_deletes_no_spool_outside_its_home_unless_its_keys_name_it(node, make_node, tmp_path):
    node.close()
    with refused("home_in_use", "AGENT_COMM_DB_PATH"):
        purge.plan(Home(tmp_path / "scratch", Home(node.home).spool))

    (other := make_node("other")).close()
    Home(other.home).spool.unlink()
    (letter := tmp_path / "letter.txt").write_text("This is no database, and was named by mistake.")
    with refused("home_in_use", "letter.txt"):
        purge.plan(Home(other.home, letter))
