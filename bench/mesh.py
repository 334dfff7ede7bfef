"""Twenty idle nodes: how soon all of them know a new agent, and what they cost while nothing happens."""

import contextlib
import statistics
import time

import _rig
import psutil

from agent_comm import Client

NODES = 20
IDLE_SECONDS = 75


def main() -> None:
    _rig.answer_help(__doc__)
    with _rig.mesh(*(f"node{number}" for number in range(NODES))) as nodes, contextlib.ExitStack() as stack:
        watchers = [stack.enter_context(Client("watcher", node.home)) for node in nodes]
        _rig.wait(lambda: all(len(watcher.discover()) == NODES for watcher in watchers))
        time.sleep(5)

        relays = [psutil.Process(node.relay.pid) for node in nodes if node.relay]
        before = [sum(relay.cpu_times()[:2]) for relay in relays]
        time.sleep(IDLE_SECONDS)
        shares = [
            (sum(relay.cpu_times()[:2]) - used) / IDLE_SECONDS for relay, used in zip(relays, before, strict=True)
        ]
        _rig.report(
            f"{NODES} idle nodes, share of a core each", f"mean {statistics.mean(shares):.2%}, most {max(shares):.2%}"
        )
        _rig.report(f"{NODES} idle nodes, memory each", f"{max(r.memory_info().rss for r in relays) / 2**20:.0f} MiB")

        spreads = []
        for number, node in enumerate(nodes[::4]):
            skill, started = f"skill{number}", time.monotonic()
            Client(f"newcomer{number}", node.home, capabilities=[skill]).close()
            for watcher in watchers:
                _rig.wait(lambda watcher=watcher, skill=skill: watcher.discover(skill))
            spreads.append(time.monotonic() - started)
            time.sleep(2)
        _rig.report(f"a new agent is known to all {NODES}, slowest of {len(spreads)}", f"{max(spreads):.2f} s")

        started = time.monotonic()
        nodes[1].run("peers", "revoke", nodes[-1].home.name)
        for watcher in watchers[:-1]:
            _rig.wait(lambda w=watcher: not any(a["address"].endswith(f"@node{NODES - 1}") for a in w.discover()))
        _rig.report(
            f"a revocation reaches the other {NODES - 1}, the command included", f"{time.monotonic() - started:.2f} s"
        )


if __name__ == "__main__":
    main()
