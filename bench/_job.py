"""One job for three agents, done with the `team` tools and with plain mail, and the bytes that it costs them.

ana offers work to bob, who passes it to cy with what he has learnt; cy says so to the others and submits proof; ana
approves. Both ways, the same agents are told the same things, and each reads its mail as it comes. They acknowledge as
the server's instructions say, and no mail is left open. The text of each call's arguments and result is counted.

Plain mail has no thread and no subjects, and `*` stands for the other two agents. It has one message for each event
of the handoff, although agents who write by hand might say two things in one.
"""

import asyncio
import json
from collections.abc import Callable
from typing import Any

import mcp

# 0.7 times what plain mail cost when each message took a send, a poll and an ack, with every key in each result
TARGET_BYTES = 7550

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
WHOLE = BATON | LEARNT | {"dead_ends": [*BATON["dead_ends"], *LEARNT["dead_ends"]]}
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
    def __init__(self, client: mcp.Client, *, is_compact: bool) -> None:
        self.client = client
        self.read = self.written = self.calls = 0
        self.held: list[str] = []
        """The ids of the mail that it has yet to acknowledge."""
        self._is_compact = is_compact

    async def __call__(self, tool: str, **arguments: Any) -> Any:
        result = await self.client.call_tool(tool, arguments)
        text = result.content[0].text
        if result.is_error:
            raise SystemExit(f"{tool} failed: {text}")
        self.read += len(text.encode())
        self.written += size(arguments)
        self.calls += 1
        return json.loads(text)

    async def hear(self, *words: str) -> Any:
        """Takes the one message that is due, which must have these words, and acknowledges the earlier ones."""
        polled = await self("comm_poll", wait_seconds=50, **({"ack_ids": self.held} if self.held else {}))
        (message,) = polled["messages"]
        check(message["body"], *words)
        self.held = [message["id"]] if "id" in message else []
        return message

    async def act(self, tool: str, **arguments: Any) -> Any:
        """Acts on the notice that it has just heard, which a compact server then acknowledges."""
        if self._is_compact:
            self.held.clear()
        return await self(tool, **arguments)

    async def finish(self) -> None:
        if self.held:
            await self("comm_ack", message_id=self.held.pop())


def check(text: str, *words: str) -> None:
    if missing := [word for word in words if word not in text]:
        raise SystemExit(f"An agent was not told {missing} in: {text}")


def total(*agents: Agent) -> int:
    return sum(agent.read + agent.written for agent in agents)


async def set_up_the_space(ana: Agent, bob: Agent, cy: Agent, members: Callable[[], int]) -> None:
    """`members` says how many of them cy's node knows of."""
    await ana("team_space", action="create", space="parser")
    await ana("team_space", action="invite", space="parser", whom="bob@desk,cy@pi")
    for agent in (bob, cy):
        await agent.hear("Join")
        await agent.act("team_space", action="join", space="parser")
    async with asyncio.timeout(50):
        while await asyncio.to_thread(members) < 3:
            await asyncio.sleep(0.02)


async def with_the_team_tools(ana: Agent, bob: Agent, cy: Agent) -> None:
    id = (await ana("team_handoff", action="offer", to="bob@desk", baton=BATON))["handoff_id"]

    async def accept(agent: Agent, baton: dict[str, Any], *words: str) -> None:
        named = (await agent.hear("Accept", *words))["payload_data"]["handoff_id"]
        accepted = await agent.act("team_handoff", action="accept", handoff_id=named)
        if not accepted["yours"] or accepted["baton"] != baton:
            raise SystemExit(f"The accept gave: {accepted}")

    await accept(bob, BATON)
    await ana.hear("bob@desk accepted")
    await bob("team_handoff", action="pass", handoff_id=id, to="cy@pi", note=WHY, baton=LEARNT)
    await ana.hear("cy@pi", WHY)
    await accept(cy, WHOLE, WHY)
    for agent in (ana, bob):
        await agent.hear("cy@pi accepted")
    await cy("comm_send", to_agent="#parser", body=NEWS)
    for agent in (ana, bob):
        await agent.hear(NEWS)
    await cy("team_handoff", action="submit", handoff_id=id, proof=PROOF)
    await ana.hear(PROOF)
    check((await ana.act("team_handoff", action="approve", handoff_id=id))["state"], "closed")
    for agent in (bob, cy):
        await agent.hear("approved")
    for agent in (ana, bob, cy):
        await agent.finish()


async def with_plain_mail(ana: Agent, bob: Agent, cy: Agent) -> None:
    async def tell(sender: Agent, to: str, body: str, *readers: Agent) -> None:
        await sender("comm_send", to_agent=to, body=body)
        for reader in readers:
            await reader.hear(body)

    async def take_it() -> None:
        asked = await bob.hear(written_out(BATON))
        await bob("comm_send", to_agent=asked["from"], body="I take it.", reply_to=bob.held.pop(), ack=True)

    offer = f"Will you take this?\n{written_out(BATON)}"
    answered, _ = await asyncio.gather(
        ana("comm_send", to_agent="bob@desk", body=offer, wait_reply_seconds=50), take_it()
    )
    check(answered["reply"]["body"], "I take it.")
    await tell(bob, "cy@pi", f"Will you take this over? Report to ana@laptop. {WHY}\n{written_out(WHOLE)}", cy)
    await tell(bob, "ana@laptop", f"I passed it to cy@pi. {WHY}", ana)
    await tell(cy, "*", "I take it.", ana, bob)
    await tell(cy, "*", NEWS, ana, bob)
    await tell(cy, "ana@laptop", f"Done; please approve. {PROOF}", ana)
    await tell(ana, "*", "Approved.", bob, cy)
    for agent in (ana, bob, cy):
        await agent.finish()
