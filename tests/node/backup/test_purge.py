import pytest

from agent_comm.node.backup import purge
from agent_comm.node.home import Home
from support.files import write_tree

pytestmark = pytest.mark.platform


def test_a_purge_deletes_read_only_files_and_keeps_nothing_open_that_it_must_delete(node, tmp_path):
    node.json("register", "bob")
    node.json("send", "ana", "bob", "unread", "--attach", write_tree(tmp_path / "logs", {"a/b.txt": "b"}))
    purge.delete(Home(node.home))
    assert not node.home.exists()
