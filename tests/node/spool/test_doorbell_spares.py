"""Bells that are kept, and listings that are used again, lose no ring."""

import contextlib
import os
import select
import time

from agent_comm.node.spool import doorbell


def has_rung(bell, seconds=0):
    """A busy system may deliver a datagram after its sender has gone on."""
    return bool(select.select([bell._socket], [], [], seconds)[0])


def test_a_bell_that_is_put_up_after_a_listing_is_rung(tmp_path, monkeypatch):
    # The folder's time must still count as recent if this process is held up.
    monkeypatch.setattr(doorbell, "_COARSEST_SECONDS", 30)
    with doorbell.Doorbell(tmp_path, "a") as first, contextlib.closing(doorbell.Ringer(tmp_path)) as ringer:
        os.utime(tmp_path, (time.time() - 60,) * 2)
        ringer.ring({"a"})
        with doorbell.Doorbell(tmp_path, "a") as second:
            ringer.ring({"a"})
            same_moment = tmp_path.stat().st_mtime_ns
            with doorbell.Doorbell(tmp_path, "a") as third:
                os.utime(tmp_path, ns=(same_moment, same_moment))
                ringer.ring({"a"})
                assert [has_rung(bell, 30) for bell in (first, second, third)] == [True] * 3


def test_a_spare_bell_serves_one_waiter_at_a_time_without_old_rings_and_goes_with_its_spool(tmp_path):
    with (
        contextlib.closing(doorbell.Spares(tmp_path)) as spares,
        contextlib.closing(doorbell.Ringer(tmp_path)) as ringer,
    ):
        with spares.lend("a") as outer, spares.lend("a") as inner:
            assert outer is not inner
        ringer.ring({"a"})
        assert has_rung(inner, 30)
        with spares.lend("a") as again:
            assert again is inner and not has_rung(again)
        assert len(os.listdir(tmp_path)) == 1
    assert os.listdir(tmp_path) == []
