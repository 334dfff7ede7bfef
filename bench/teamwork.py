"""The bytes that agents read and write for one job on three nodes: with the `team` tools, and with plain messages.

ana offers work to bob, who passes it to cy with what he has learnt; cy says so to the others and submits proof; ana
approves. Both ways, the same agents are told the same things, and every message is polled and acknowledged. What is
counted is the text of each tool's arguments and result, through real MCP servers and relays.

It then times `handoff list` on a node with many handoffs.
"""

import asyncio
import contextlib
import json
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any

import _rig
import mcp

from agent_comm import Client

BATON = {
    "objective": "Make the config parser accept tabs as indentation.",
    "deliverable": "A patch on the branch fix-tabs, with a test.",
    "context": "Users on Windows save the file with tabs, and get 'unexpected token' without a line number. The "
    "tokenizer counts columns in spaces, and the error is raised two layers above it.",
    "assumptions": ["A file never mixes tabs and spaces in one line.", "The public API stays as it is."],
    "decisions": ["A tab counts as four columns."],
    "open_questions": ["Should mixed files be refused or warned about?"],
    "dead_ends": ["Replacing tabs before tokenizing corrupts quoted strings."],
    "target_files": ["src/config/tokenizer.py", "tests/test_tokenizer.py"],
    "risks": ["Column numbers in existing error messages may shift."],
    "next_action": "Reproduce it with tests/data/tabs.conf.",
    "proof_bar": "The whole suite passes, including a new test with tabs.",
}
LEARNT = {"dead_ends": ["expandtabs() breaks heredocs."], "next_action": "Run the fix on the Arm board."}
WHY = "The fix is written, but it must be tried on Arm."
NEWS = "I have the parser job and am building on the board."
PROOF = "212 passed on Arm, including test_tabs; commit 4f2c9e1."


def size(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


def written_out(fields: dict[str, Any]) -> str:
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else '; '.join(value)}" for name, value in fields.items()
    )


class Agent:
    def __init__(self, node: _rig.Node, client: mcp.Client) -> None:
        self.node = node
        self.client = client
        self.read = self.written = self.calls = 0

    async def __call__(self, tool: str, **arguments: Any) -> Any:
        result = await self.client.call_tool(tool, arguments)
        text = result.content[0].text
        if result.is_error:
            raise SystemExit(f"{tool} failed: {text}")
        self.read += len(text.encode())
        self.written += size(arguments)
        self.calls += 1
        return json.loads(text)


async def hear(*agents: Agent) -> Any:
    """Each takes the one message that is due to it."""
    for agent in agents:
        (message,) = (await agent("comm_poll", wait_seconds=50, limit=1))["messages"]
        await agent("comm_ack", message_id=message["id"])
    return message


async def with_the_team_tools(ana: Agent, bob: Agent, cy: Agent) -> None:
    await ana("team_space", action="create", space="parser")
    await ana("team_space", action="invite", space="parser", whom="bob@desk,cy@pi")
    for agent in (bob, cy):
        await hear(agent)
        await agent("team_space", action="join", space="parser")
    _rig.wait(lambda: not cy.node.run("space", "list")["spaces"][0]["pending"])
    _rig.wait(lambda: cy.node.run("space", "members", "parser")["count"] == 3)
    _rig.report("  read to set up the space (counted below too)", f"{ana.read + bob.read + cy.read:,} bytes")

    id = (await ana("team_handoff", action="offer", to="bob@desk", baton=BATON))["handoff_id"]
    await hear(bob)
    await bob("team_handoff", action="accept", handoff_id=id)
    await hear(ana)
    await bob("team_handoff", action="pass", handoff_id=id, to="cy@pi", note=WHY, baton=LEARNT)
    await hear(ana, cy)
    await cy("team_handoff", action="accept", handoff_id=id)
    await hear(ana, bob)
    await cy("comm_send", to_agent="#parser", body=NEWS)
    await hear(ana, bob)
    await cy("team_handoff", action="submit", handoff_id=id, proof=PROOF)
    await hear(ana)
    if (await ana("team_handoff", action="approve", handoff_id=id))["state"] != "closed":
        raise SystemExit("The handoff did not close.")
    await hear(bob, cy)


async def with_plain_messages(ana: Agent, bob: Agent, cy: Agent) -> None:
    addresses = {ana: "ana@laptop", bob: "bob@desk", cy: "cy@pi"}

    async def tell(sender: Agent, body: str, *recipients: Agent) -> None:
        for recipient in recipients:
            await sender("comm_send", to_agent=addresses[recipient], body=body, conversation_id="parser")
        await hear(*recipients)

    await tell(ana, f"Will you take this?\n{written_out(BATON)}", bob)
    await tell(bob, "I take it.", ana)
    whole = BATON | LEARNT | {"dead_ends": [*BATON["dead_ends"], *LEARNT["dead_ends"]]}
    await tell(bob, f"Will you take this over? Report to ana@laptop. {WHY}\n{written_out(whole)}", cy)
    await tell(bob, f"I passed it to cy@pi. {WHY}", ana)
    await tell(cy, "I take it.", ana, bob)
    await tell(cy, NEWS, ana, bob)
    await tell(cy, f"Done; please approve. {PROOF}", ana)
    await tell(ana, "Approved.", bob, cy)


async def measure(title: str, nodes: list[_rig.Node], toolsets: str, job: Callable[..., Awaitable[None]]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        agents = {}
        for name, node in zip(("ana", "bob", "cy"), nodes, strict=True):
            arguments = [*node.command[1:], "mcp", "--agent", name, "--toolsets", toolsets]
            server = mcp.StdioServerParameters(command=node.command[0], args=arguments)
            agents[name] = Agent(node, await stack.enter_async_context(mcp.Client(server)))
        for node in nodes:
            _rig.wait(lambda node=node: node.run("agents")["count"] == 3)
        listed = (await agents["ana"].client.list_tools()).model_dump(mode="json", by_alias=True, exclude_none=True)
        print(title, flush=True)
        await job(*agents.values())
        everyone = agents.values()
        _rig.report("  read by all three", f"{sum(agent.read for agent in everyone):,} bytes")
        _rig.report("  read by each", ", ".join(f"{name} {agent.read:,}" for name, agent in agents.items()))
        _rig.report("  written by all three", f"{sum(agent.written for agent in everyone):,} bytes")
        _rig.report("  tool calls", str(sum(agent.calls for agent in everyone)))
        _rig.report(f"  tools/list for {toolsets}, read once by each", f"{size(listed):,} bytes")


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
    with _rig.mesh("laptop", "desk", "pi") as nodes:
        asyncio.run(measure("One job with a space and a handoff", nodes, "comm,team", with_the_team_tools))
        asyncio.run(measure("The same job with plain messages", nodes, "comm", with_plain_messages))
    time_listing()


if __name__ == "__main__":
    main()
