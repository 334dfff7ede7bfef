import contextlib
import os

import pytest

from agent_comm.node.spool import doorbell

pytestmark = pytest.mark.platform


def test_waiting_works_in_a_process_with_over_a_thousand_open_files(tmp_path):
    resource = pytest.importorskip("resource", reason="Windows has no limit on open files to raise")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        for _ in range(1100):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        bell, looks = stack.enter_context(doorbell.Doorbell(tmp_path, "topic")), iter([None, "mail"])
        assert bell.until(lambda: next(looks), 60) == "mail"
