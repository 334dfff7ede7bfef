"""Bells that are kept, and listings that are used again, lose no ring."""

import contextlib
import os
import time

from agent_comm.node import doorbell


def has_rung(bell):
    try:
        return bell._socket.recv(1) == b""
    except BlockingIOError:
        return False


def test_a_bell_that_is_put_up_after_a_listing_is_rung(tmp_path):
    with doorbell.Doorbell(tmp_path, "a") as first, contextlib.closing(doorbell.Ringer(tmp_path)) as ringer:
        os.utime(tmp_path, (time.time() - 60,) * 2)
        ringer.ring({"a"})
        with doorbell.Doorbell(tmp_path, "a") as second:
            ringer.ring({"a"})
            same_moment = tmp_path.stat().st_mtime_ns
            with doorbell.Doorbell(tmp_path, "a") as third:
                os.utime(tmp_path, ns=(same_moment, same_moment))
                ringer.ring({"a"})
                assert [has_rung(bell) for bell in (first, second, third)] == [True] * 3


def test_a_spare_bell_serves_one_waiter_at_a_time_without_old_rings_and_goes_with_its_spool(tmp_path):
    with (
        contextlib.closing(doorbell.Spares(tmp_path)) as spares,
        contextlib.closing(doorbell.Ringer(tmp_path)) as ringer,
    ):
        with spares.lend("a") as outer, spares.lend("a") as inner:
            assert outer is not inner
        ringer.ring({"a"})
        with spares.lend("a") as again:
            assert again is inner and not has_rung(again)
        assert len(os.listdir(tmp_path)) == 1
    assert os.listdir(tmp_path) == []
