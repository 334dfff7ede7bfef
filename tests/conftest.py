import contextlib
import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support import Clock
from support.browser import LAPTOP, PHONE, checked_page, chromium
from support.homes import empty_spool, open_home
from support.links import Links
from support.network import Network
from support.nodes import Node
from support.recording import Recording
from support.services import stand_ins

CLIENT_VARIABLES = ("CLAUDE", "CODEX", "COPILOT", "GEMINI", "OPENCODE", "WORKSPACE_")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and would pass that on to the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=3, help="how many seeds the mesh simulation runs")
    parser.addoption("--full-size", action="store_true", help="tests use a 1 GiB file, long backlogs and a large spool")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and tests live to the end of the run, so the garbage collector need never go through them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def migrated_once():
    """The spool that homes copy is made before any test can patch the code that makes it."""
    empty_spool()


@pytest.fixture(autouse=True)
def scratch_environment(monkeypatch, tmp_path_factory):
    """No test sees the user's home, settings, proxies or coding client."""
    for name in list(os.environ):
        if (
            name.startswith(("AGENT_COMM_", "XDG_", "FORGE_WHISPER_", *CLIENT_VARIABLES))
            or name.lower().endswith("_proxy")
            or name == "PYTHONDONTWRITEBYTECODE"
        ):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("APPDATA", str(home / "AppData" / "Roaming"))
    monkeypatch.setenv("LOCALAPPDATA", str(home / "AppData" / "Local"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def spool(tmp_path, clock):
    """A real spool on a clock that the test moves."""
    with contextlib.closing(open_home(tmp_path / "home", clock)) as opened:
        yield opened


@pytest.fixture
def make_node(tmp_path):
    nodes = []

    def make(name, kind=Node):
        nodes.append(kind(tmp_path / f"{name}-{len(nodes)}", name))
        return nodes[-1]

    yield make
    for node in nodes:
        node.close()
    for node in nodes:
        assert not node.log.exists() or "Traceback" not in node.log.read_text(), node.log.read_text()


@pytest.fixture
def node(make_node):
    return make_node("laptop")


@pytest.fixture
def pair(make_node):
    """laptop and desk, paired, with their relays running."""
    laptop, desk = make_node("laptop").serve(), make_node("desk")
    desk.join(laptop).serve()
    laptop.await_online("desk")
    desk.await_online("laptop")
    return laptop, desk


@pytest.fixture
def links(make_node):
    with Links(make_node) as made:
        yield made


@pytest.fixture
def full_size(request):
    return request.config.getoption("--full-size")


@pytest.fixture
def network(tmp_path, monkeypatch):
    # This network moves only when a test settles it, so no answer could come during the wait.
    monkeypatch.setattr("agent_comm.node.team.races.WAIT_SECONDS", 0)
    with contextlib.closing(Network(tmp_path)) as made:
        yield made


@pytest.fixture
def recording(tmp_path):
    with contextlib.closing(Recording(tmp_path)) as made:
        yield made


@pytest.fixture
def nats_server(tmp_path):
    from support.nats import Servers

    with Servers(tmp_path) as started:
        yield started.single()


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with checked_page(browser, **LAPTOP) as opened:
        yield opened


@pytest.fixture
def phone(browser):
    with checked_page(browser, **PHONE) as opened:
        yield opened


@pytest.fixture
def interop():
    """The folder in which `make interop` has installed other people's clients."""
    folder = Path(os.environ.get("INTEROP_DIR") or Path(__file__).parent.parent / "build" / "interop")
    if not (folder / "installed").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("other clients are not installed: run `make interop`")
    return folder


@pytest.fixture
def managers(monkeypatch):
    """Stand-ins for the service managers, so that no test can reach a real one."""
    with stand_ins(monkeypatch) as state:
        yield state
