"""The demo's coding agent. It speaks real ACP, but has a script in place of a model."""

import asyncio
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema

from agent_comm.demo import script

_TEST = [sys.executable, "-B", "-m", "unittest"]
_OPTIONS = [
    schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="deny", name="Deny", kind="reject_once"),
]


class ScriptedAgent:
    _client: acp.Client
    _folder: Path

    def on_connect(self, conn: acp.Client) -> None:
        self._client = conn

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(protocol_version=acp.PROTOCOL_VERSION)

    async def new_session(self, cwd: str, **_: Any) -> schema.NewSessionResponse:
        self._folder = Path(cwd)
        return schema.NewSessionResponse(session_id="demo")

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        if script.CORRECTION in prompt[0].text:
            self._commit(script.SECOND, script.SECOND_SUBJECT)
            answer = "export() now takes a separator."
        else:
            self._commit(script.FIRST, script.FIRST_SUBJECT)
            answer = await self._test(session_id)
        chunk = schema.AgentMessageChunk(
            session_update="agent_message_chunk", content=schema.TextContentBlock(type="text", text=answer)
        )
        await self._client.session_update(session_id=session_id, update=chunk)
        return schema.PromptResponse(stop_reason="end_turn")

    def _commit(self, source: str, subject: str) -> None:
        (self._folder / script.MODULE).write_text(source)
        command = [*script.GIT, "commit", "--all", "--message", subject]
        subprocess.run(command, cwd=self._folder, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    async def _test(self, session_id: str) -> str:
        call = schema.ToolCallUpdate(
            tool_call_id="test", title="Run the tests", kind="execute", raw_input={"command": shlex.join(_TEST)}
        )
        decision = await self._client.request_permission(session_id=session_id, tool_call=call, options=_OPTIONS)
        if getattr(decision.outcome, "option_id", None) != "allow":
            return "BLOCKED: I was not allowed to run the tests."
        done = subprocess.run(_TEST, cwd=self._folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        said = " ".join(done.stderr.strip().splitlines()[-3:])
        return f"{'BLOCKED: ' * bool(done.returncode)}I wrote export(). unittest says: {' '.join(said.split())}"


if __name__ == "__main__":
    asyncio.run(acp.run_agent(cast(acp.Agent, ScriptedAgent())))
