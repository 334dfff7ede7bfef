"""The fault run tells a relay that refuses to start, which it may on a full disk, from one that ends while it runs."""

import os
import sys
from types import SimpleNamespace

import pytest

from support import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fault run needs Linux")


@pytest.mark.parametrize("usable", [True, False])
def test_only_a_relay_that_has_started_counts_as_ready(tmp_path, usable):
    from faults.processes import Process

    home = tmp_path / "home"
    home.mkdir()
    if not usable:
        (home / "coordination.db").write_text("No database. " * 100)
    node = SimpleNamespace(name="desk", logs=tmp_path, environment=os.environ, limited=False)
    serve = "serve", "--json", "--host=127.0.0.1", "--port=0"
    relay = Process(node, "relay", "-m", "agent_comm", "--home", str(home), *serve)
    relay.start()
    try:
        wait_until(lambda: (tmp_path / "desk-relay.log").read_text())
    finally:
        relay.kill()
    assert relay.is_ready == usable
