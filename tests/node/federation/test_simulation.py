"""Five members and a guest, on a network that does its worst. `pytest --seeds N` runs more seeds."""

import contextlib
import shutil
from collections import Counter

import pytest

from agent_comm.node.federation import window
from support.broker import MemoryCluster
from support.network import Network
from support.sharing_simulation import SharesWork
from support.simulation import GROUND_TRUTH, GUEST, NAMES, Simulation

SEEDS_PER_TEST = 10


def pytest_generate_tests(metafunc):
    if "seeds" in metafunc.fixturenames:
        count = metafunc.config.getoption("seeds")
        ranges = [range(first, min(first + SEEDS_PER_TEST, count)) for first in range(0, count, SEEDS_PER_TEST)]
        metafunc.parametrize("seeds", ranges, ids=[f"{seeds[0]}-{seeds[-1]}" for seeds in ranges])


@pytest.fixture(autouse=True)
def every_link_is_long(monkeypatch):
    """Calls take no time here, and batches are to follow each other all the same."""
    monkeypatch.setattr(window, "_LONG_ROUND_TRIP_SECONDS", 0)


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    """A mesh that each seed starts from a copy of."""
    folder = tmp_path_factory.mktemp("homes")
    with contextlib.closing(Network(folder)) as network:
        hub = network.add(NAMES[0], hub=True)
        for name in NAMES[1:]:
            network.add(name, hub)
        for device in network.devices:
            device.register("agent")
            with device.spool.write() as tx:
                for statement in GROUND_TRUTH:
                    tx.execute(statement)
        network.settle()
        network.add(GUEST, hub, share=["agent@desk", "worker-0@pi"])
        network.settle()
    return folder


class SimulationWithNats(Simulation):
    """Few direct calls get through, and in the end none: all hangs on a stream that loses data and is fed junk."""

    def __init__(self, folder, seed, counts):
        super().__init__(folder, seed, counts)
        self.cluster = MemoryCluster(self.network, self.random)
        self.cluster.settle()
        self.cluster.flakiness = 0.03

    def actions(self):
        return super().actions() | {
            self.advance_call: 15,
            self.start_call: 8,
            self.start_block: 5,
            self.use_cluster: 70,
            self.harm: 5,
        }

    def repartition(self):
        share = self.random.choice([0.7, 1])
        self.network.blocked = {(a, b) for a in self.devices for b in self.devices if self.random.random() < share}

    def use_cluster(self):
        if device := self.pick(running=True):
            member = self.cluster.member(device)
            for step in self.random.sample(member.steps, 5):
                member.do(step)

    def harm(self):
        harm = self.random.choice(["wipe", "cut_short", "drop_oldest", "replay", "spoil"])
        getattr(self.cluster, harm)()
        self.counts[harm] += 1
        if harm == "wipe" and (device := self.pick(running=True)):
            member, flakiness, self.cluster.flakiness = self.cluster.member(device), self.cluster.flakiness, 0
            member.do(member.check, member.check)
            assert not device.value("SELECT count(*) FROM relayed WHERE hub = 'NATS'"), "the wipe went unnoticed"
            self.cluster.flakiness = flakiness

    def settle(self):
        # In longer steps the coordinator's heartbeat would be late, and the others would keep taking over.
        self.cluster.settle(10, 3)

    def held_segments(self, key, size):
        return self.cluster.segments[key] | super().held_segments(key, size)

    def was_held(self, origin, destination):
        return (origin, destination) in self.cluster.ever_held or super().was_held(origin, destination)

    def recover(self):
        """Within minutes, so that no hourly repeat can make up for a loss that went unnoticed."""
        self.network.partition(*([device] for device in self.devices))
        for call in self.calls.values():
            with contextlib.suppress(StopIteration):
                call.steps.send(None)
        self.cluster.flakiness = 0
        for device in self.devices:
            if device.protocol is None:
                device.start()
        for _ in range(12):
            self.cluster.settle(2, 9)
            for device in self.devices:
                self.read(device, faithful=True)
            if not any(self.status(x.sender, x) in ("outbound", "relayed") for x in self.sent.values()):
                break
        else:
            raise AssertionError("mail is still in transit")
        for seconds in (9, 61, 61, 200, 1000, 86400, 2 * 86400, 4 * 86400, 61, 61, 61):
            self.network.clock.advance(seconds)
            self.cluster.settle(3)
            for device in self.devices:
                self.read(device, faithful=True)
            if self.all_have_ended():
                return


def simulate(kind, homes, tmp_path, seeds):
    counts = Counter()
    for seed in seeds:
        folder = shutil.copytree(homes, tmp_path / str(seed))
        simulation = kind(folder, seed, counts)
        try:
            simulation.run()
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
        finally:
            simulation.close()
        shutil.rmtree(folder)
    print(dict(counts))
    return counts


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_same_holds_through_a_nats_stream_that_loses_data(homes, tmp_path, request):
    counts = simulate(SimulationWithNats, homes, tmp_path, range(max(request.config.getoption("seeds") // 10, 5)))
    assert all(counts[what] for what in ("wipe", "cut_short", "drop_oldest", "replay", "relayed", "acked")), counts


def test_no_message_is_lost_or_doubled_no_status_is_false_and_all_agree_on_the_directory(homes, tmp_path, seeds):
    counts = simulate(Simulation, homes, tmp_path, seeds)
    if len(seeds) == SEEDS_PER_TEST:
        happened = ("lost", "stray", "crash", "outbound", "relayed", "queued", "acked", "deregister", "window", "grant")
        happened += ("block", "file")
        assert all(counts[what] for what in happened), counts


class SharingSimulation(SharesWork, Simulation):
    pass


class SharingSimulationWithNats(SharesWork, SimulationWithNats):
    def exchange(self):
        self.cluster.settle(1, 2)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_no_task_is_lost_nothing_that_was_read_is_cancelled_and_nothing_comes_early(homes, tmp_path, request):
    counts = simulate(SharingSimulation, homes, tmp_path, range(max(request.config.getoption("seeds") // 10, 6)))
    assert all(counts[what] for what in ("task acked", "was late mail", "cancelled", "second worker")), counts


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_work_is_shared_as_safely_through_nats(homes, tmp_path, request):
    seeds = range(max(request.config.getoption("seeds") // 50, 1))
    assert simulate(SharingSimulationWithNats, homes, tmp_path, seeds)["task acked"]
