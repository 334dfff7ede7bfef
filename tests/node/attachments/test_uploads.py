import os
import shutil
import time
from dataclasses import replace

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.attachments import folders, uploads
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import send, status
from agent_comm.node.mail.messages import Draft
from agent_comm.node.settings import DAY, Limits
from support.files import kept, received

pytestmark = pytest.mark.platform


def begin(spool, sizes, id="one"):
    given = [{"name": name, "size": size} for name, size in sizes.items()]
    return uploads.begin(spool.home, id, uploads.checked(given, spool.settings.limits))


def test_an_upload_that_was_cut_goes_on_and_is_sent_under_safe_names(spool):
    home, sizes = spool.home, {"../up/a.txt": 6, "CON": 0}
    assert begin(spool, sizes) == [0, 0]
    uploads.write(home, "one", 0, 0, b"abcd")
    with pytest.raises(AgentCommError, match="Only a part"):
        uploads.finished(home, "one")
    assert begin(spool, sizes) == [4, 0]
    uploads.write(home, "one", 0, 2, b"cdef")
    with spool.write() as tx:
        registry.ensure_registered(tx, "bob", implicit=False)
    sent = send.send(spool, "ana", Draft("bob", "", attachments=uploads.finished(home, "one")))
    assert received(status.find_message(spool, sent.id)) == {".._up_a.txt": b"abcdef", "_CON": b""}
    uploads.discard(home, "one")
    assert kept(spool) == (1, 1)


def test_other_files_under_the_same_id_start_afresh(spool):
    begin(spool, {"a": 3})
    uploads.write(spool.home, "one", 0, 0, b"abc")
    assert begin(spool, {"b": 3}) == [0]


@pytest.mark.parametrize(
    ("id", "index", "offset", "cause"),
    [("one", 0, 1, "is missing"), ("one", 0, 2, "more than"), ("one", 1, 0, "more than"), ("../..", 0, 0, "no longer")],
)
def test_a_part_that_does_not_fit_is_refused(spool, id, index, offset, cause):
    begin(spool, {"a": 3})
    with pytest.raises(AgentCommError, match=cause):
        uploads.write(spool.home, id, index, offset, b"ab")
    assert begin(spool, {"a": 3}) == [0]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([{"name": "a", "size": 6}, {"name": "b", "size": 5}], "limits.attachment_bytes"),
        ([{"name": "a", "size": 0}] * 3, "at most 2 files"),
        ([{"name": "a" * 300, "size": 0}], "too long"),
        ([{"name": "a", "size": -1}], "size"),
        ([{"size": 1}], "name"),
        ([], "must be a list"),
        (["a"], "must be a list"),
    ],
)
def test_too_much_is_refused_before_any_byte_comes(given, cause):
    with pytest.raises(AgentCommError, match=cause):
        uploads.checked(given, replace(Limits(), attachment_bytes=10, attachments=2))


def test_an_upload_needs_room_for_its_copy_too(spool):
    most = uploads.Expected("a", shutil.disk_usage(spool.home.path).free * 2 // 3)
    with pytest.raises(AgentCommError, match="too little room"):
        uploads.begin(spool.home, "one", [most])
    assert kept(spool) == (0, 0)


def test_abandoned_uploads_are_bounded_in_number_and_age(spool):
    for number in range(uploads.MAX_OPEN):
        begin(spool, {"a": 1}, str(number))
    for folder in folders.root(spool.home).iterdir():
        os.utime(folder, (1, 1))
    uploads.write(spool.home, "0", 0, 0, b"a")
    begin(spool, {"a": 1}, "further")
    assert kept(spool) == (0, uploads.MAX_OPEN) and uploads.finished(spool.home, "0")
    folders.remove_abandoned(spool.home, time.time() + DAY + 60)
    assert kept(spool) == (0, 0)
