"""The bytes that agents read and write for the job in _job.py, through real MCP servers and relays on three nodes.

It then times `handoff list` on a node with many handoffs.
"""

import asyncio
import contextlib
import statistics
import time

import _job
import _rig
import mcp
from _job import BATON, PROOF, Agent

from agent_comm import Client


async def measure(nodes: list[_rig.Node], *, is_team: bool, is_compact: bool) -> int:
    """Runs the job one way, reports its cost, and returns the bytes read and written."""
    flags = ["--toolsets", "comm,team" if is_team else "comm", *["--compact"] * is_compact]
    async with contextlib.AsyncExitStack() as stack:
        agents = []
        for name, node in zip(("ana", "bob", "cy"), nodes, strict=True):
            arguments = [*node.command[1:], "mcp", "--agent", name, *flags]
            server = mcp.StdioServerParameters(command=node.command[0], args=arguments)
            agents.append(Agent(await stack.enter_async_context(mcp.Client(server)), is_compact=is_compact))
        for node in nodes:
            _rig.wait(lambda node=node: node.run("agents", "--status", "live")["count"] == 3)
        print(f"{'A space and a handoff' if is_team else 'Plain mail'}: mcp {' '.join(flags)}", flush=True)
        if is_team:
            await _job.set_up_the_space(*agents, lambda: known_members(nodes[2]))
            _rig.report("  to set up the space (counted below too)", f"{_job.total(*agents):,} bytes")
        await (_job.with_the_team_tools if is_team else _job.with_plain_mail)(*agents)
        _rig.report("  read by all three", f"{sum(agent.read for agent in agents):,} bytes")
        _rig.report("  written by all three", f"{sum(agent.written for agent in agents):,} bytes")
        _rig.report("  read and written", f"{_job.total(*agents):,} bytes")
        _rig.report("  tool calls", str(sum(agent.calls for agent in agents)))
        client = agents[0].client
        listed = (await client.list_tools()).model_dump(mode="json", by_alias=True, exclude_none=True)
        _rig.report("  tools/list, read once by each", f"{_job.size(listed):,} bytes")
        _rig.report("  the server's instructions, read once by each", f"{_job.size(client.instructions):,} bytes")
    for node in nodes:
        _rig.wait(lambda node=node: is_all_acked(node))
    return _job.total(*agents)


def known_members(node: _rig.Node) -> int:
    (space,) = node.run("space", "list")["spaces"]
    return 0 if space["pending"] else int(node.run("space", "members", "parser")["count"])


def is_all_acked(node: _rig.Node) -> bool:
    return not any(count for status, count in node.run("stats")["deliveries"].items() if status != "acked")


def time_listing(count: int = 5000) -> None:
    """One in a hundred handoffs is left open. The others have four events each."""
    with _rig.scratch() as home, Client("ana", home=home) as ana, Client("bob", home=home) as bob:
        for number in range(count):
            id = ana.handoffs.offer("bob", **BATON)
            if number % 100:
                bob.handoffs.accept(id)
                bob.handoffs.submit(id, proof=PROOF)
                ana.handoffs.approve(id)
            if number % 100 == 99:
                for client in (ana, bob):
                    client.ack(*(message.id for message in client.poll(limit=1000)))
        print(f"Listing {count:,} handoffs, in CPU time (median of 5)", flush=True)
        for title, state in (("all", None), ("those on offer", "offered")):
            seconds = []
            for _ in range(5):
                began = time.process_time()
                found = ana.handoffs.list(state)
                seconds.append(time.process_time() - began)
            _rig.report(f"  {title} ({len(found):,})", f"{statistics.median(seconds) * 1000:,.0f} ms")


def main() -> None:
    _rig.answer_help(__doc__)
    for is_compact in (False, True):
        with _rig.mesh("laptop", "desk", "pi") as nodes:
            team, plain = (asyncio.run(measure(nodes, is_team=way, is_compact=is_compact)) for way in (True, False))
    _rig.judge("Bytes with the team tools and --compact", team, maximum=_job.TARGET_BYTES)
    _rig.judge("  as a share of plain mail with --compact", team / plain, maximum=1)
    time_listing()


if __name__ == "__main__":
    main()
