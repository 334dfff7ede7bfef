"""The calls that are made to an agent's process through the SDK, and what their errors mean for the mail."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import acp
import pydantic
from acp import schema

from agent_comm.bridges.acp.pipes import Pipes
from agent_comm.bridges.acp.program import Program
from agent_comm.bridges.acp.running_turn import Turn
from agent_comm.bridges.acp.turns import Answer
from agent_comm.bridges.acp.updates import merged_meta
from agent_comm.bridges.target import Failed, Unavailable
from agent_comm.node import release
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError

log = logging.getLogger(__name__)

START_SECONDS = 60.0
OPEN_SECONDS = 90.0
SERVER_NAME = "agent-comm"
# Some agents put each linked file before the model. The prompt's text says where all of them are.
MAX_LINKS = 20

_STEP_CHARACTERS = 120
_MAX_ID_CHARACTERS = 1024
_MAX_LOGGED_NOTICES = 10
_MAX_LISTED_PAGES = 40
_AUTH_REQUIRED, _NOT_FOUND, _NO_METHOD = -32000, -32002, -32601
# Gemini passes on the status of its model's server.
_OUT_OF_SERVICE = {-32003: "has used up its quota", 429: "has used up its quota", -32004: "is overloaded"}

_Opened = schema.NewSessionResponse | schema.LoadSessionResponse | schema.ResumeSessionResponse


class NoSuchSession(Failed):
    """The agent says that it cannot resume the session, so another try is of no use."""


def build_validators() -> None:
    """Builds the large ones ahead, which would otherwise hold up the event loop at their first use."""
    requests = (schema.InitializeRequest, schema.NewSessionRequest, schema.PromptRequest)
    replies = (schema.InitializeResponse, schema.NewSessionResponse)
    for model in (*requests, *replies, schema.SessionNotification, schema.RequestPermissionRequest):
        model.model_rebuild()


class Client:
    """The connection to one agent process. It offers the agent no files and no terminal: the agent has its own."""

    def __init__(self, program: Program, folder: Path, pipes: Pipes) -> None:
        self._program, self._folder, self._pipes = program, folder, pipes
        self._turn: Turn | None = None
        self._notices = 0
        self._agent = acp.connect_to_agent(cast(acp.Client, self), pipes, use_unstable_protocol=True)
        self._offers = schema.AgentCapabilities()
        self.title = program.name
        """The agent's own name and version."""

    @classmethod
    async def start(cls, program: Program, folder: Path) -> "Client":
        """Raises Unavailable: what fails this early has nothing to do with any one message."""
        client = cls(program, folder, await Pipes.start(program))
        try:
            await client._initialize()
        except BaseException as error:
            await client.close()
            if isinstance(error, Failed) and client._pipes.asks_for_login:
                raise Unavailable(f"{program.name} needs a log-in. {program.login_hint}") from None
            if isinstance(error, Failed):
                remedy = "Run its command by hand to see why, and check that it speaks ACP."
                raise Unavailable(f"{_sentence(error.message)} {remedy}") from None
            raise
        return client

    @property
    def is_alive(self) -> bool:
        return self._pipes.is_open

    async def close(self) -> None:
        try:
            await self._pipes.close()
        finally:
            await self._agent.close()

    async def kill(self, cause: str) -> None:
        """Closes without waiting for the agent to exit by itself."""
        self._pipes.fail(Failed(f"{self._program.name} {cause}, and was stopped."))
        await self.close()

    async def _initialize(self) -> None:
        # An adapter that may send notices keeps its warnings out of the model's messages.
        session = schema.ClientSessionCapabilities(notices=schema.NoticeCapabilities())
        offers = schema.ClientCapabilities(session=session)
        info = schema.Implementation(name=SERVER_NAME, version=release.VERSION)
        async with self._calling("start", START_SECONDS):
            reply = await self._agent.initialize(acp.PROTOCOL_VERSION, offers, info)
        if reply.protocol_version != acp.PROTOCOL_VERSION:
            versions = f"version {reply.protocol_version} of ACP, and agent-comm speaks version {acp.PROTOCOL_VERSION}"
            raise Unavailable(f"{self._program.name} speaks {versions}. Upgrade whichever is older.")
        self._offers = reply.agent_capabilities or self._offers
        if reply.agent_info:
            self.title = self._pipes.excerpts.line(f"{reply.agent_info.name} {reply.agent_info.version}", 80)

    async def check_login(self) -> None:
        """Asks an agent that can tell. Some open a session without a log-in, and refuse only the prompt."""
        if self._offers.auth and self._offers.auth.status is not None:
            async with self._calling("say whether it is logged in", START_SECONDS):
                if (await self._agent.auth_status()).state == "unauthenticated":
                    raise acp.RequestError.auth_required()

    async def new_session(self, tools: Sequence[str]) -> str:
        async with self._calling("open a session", OPEN_SECONDS):
            opened = await self._agent.new_session(**self._setting(tools))
        if not (0 < len(opened.session_id) <= _MAX_ID_CHARACTERS and opened.session_id.isprintable()):
            raise Failed(f"{self._program.name} gave its session an id that cannot be stored.")
        await self._set_mode(opened.session_id, opened)
        return opened.session_id

    async def resume_session(self, session_id: str, tools: Sequence[str]) -> None:
        offers, name = self._offers.session_capabilities, self._program.name
        if self._program.resumes_lost_sessions and await self._is_unlisted(session_id):
            raise NoSuchSession(f"{name} no longer has the session.")
        # Loading replays the whole history, which is dropped since no turn runs.
        ways: list[Any] = [self._agent.resume_session] if offers and offers.resume is not None else []
        ways += [self._agent.load_session] if self._offers.load_session else []
        for way in ways:
            async with self._calling("resume the session", OPEN_SECONDS):
                try:
                    opened = await way(session_id=session_id, **self._setting(tools))
                except acp.RequestError as error:
                    if error.code == _NOT_FOUND:
                        raise NoSuchSession(f"{name} no longer has the session.") from None
                    if error.code == _NO_METHOD:
                        continue
                    raise
            return await self._set_mode(session_id, opened)
        raise NoSuchSession(f"{name} cannot resume sessions.")

    async def _is_unlisted(self, session_id: str) -> bool:
        """Whether the agent's whole list of sessions was read, and lacks this one."""
        offers, cursor = self._offers.session_capabilities, None
        for _ in range(_MAX_LISTED_PAGES if offers and offers.list is not None else 0):
            async with self._calling("list its sessions", OPEN_SECONDS):
                page = await self._agent.list_sessions(cursor=cursor)
            if any(listed.session_id == session_id for listed in page.sessions):
                return False
            if not (cursor := page.next_cursor):
                return True
        return False

    def _setting(self, tools: Sequence[str]) -> dict[str, Any]:
        servers = (
            [schema.McpServerStdio(name=SERVER_NAME, command=tools[0], args=[*tools[1:]], env=[])] if tools else []
        )
        # The folder of a message's files is no `additionalDirectories`: Claude would load the skills that it holds.
        return {**self._program.meta, "cwd": str(self._folder), "mcp_servers": servers}

    async def _set_mode(self, session_id: str, opened: _Opened) -> None:
        """The mode decides what the agent asks about, so a session whose mode cannot be set is not used."""
        modes = {mode.id for mode in opened.modes.available_modes} if opened.modes else set()
        options = {value: option.id for option in opened.config_options or () for value in _modes_of(option)}
        if wanted := next((mode for mode in self._program.modes if mode in modes or mode in options), None):
            async with self._calling(f"set the mode {wanted}", OPEN_SECONDS):
                if wanted in modes:
                    await self._agent.set_session_mode(session_id=session_id, mode_id=wanted)
                else:
                    await self._agent.set_config_option(config_id=options[wanted], session_id=session_id, value=wanted)
        elif self._program.modes:
            cause = f"{self._program.name} does not offer the mode {self._program.modes[-1]}, so it might act unasked."
            raise Unavailable(f"{cause} Allow that mode in its settings, or upgrade agent-comm.")

    async def prompt(self, turn: Turn, text: str, files: Sequence[Attachment]) -> Answer:
        blocks: list[Any] = [schema.TextContentBlock(type="text", text=text)]
        blocks += [_link(file) for file in files[:MAX_LINKS] if file.path and self._program.takes_links]
        async with self._calling("finish the turn", None):
            self._turn = turn
            try:
                reply = await self._agent.prompt(session_id=turn.session_id, prompt=blocks)
            finally:
                self._turn = None
                await turn.end()
        if turn.updates.failure is not None and reply.stop_reason == "end_turn":
            said = self._pipes.excerpts.line(turn.updates.failure) or "It gave no reason."
            raise Failed(f"{self._program.name} could not finish the turn: {_sentence(said)}")
        return Answer(turn.updates.answer, reply.stop_reason)

    async def cancel(self, session_id: str) -> None:
        with contextlib.suppress(ConnectionError):
            await self._agent.cancel(session_id=session_id)

    @contextlib.asynccontextmanager
    async def _calling(self, action: str, seconds: float | None) -> AsyncIterator[None]:
        """Turns whatever goes wrong in a call into one of a target's errors."""
        name = self._program.name
        try:
            async with asyncio.timeout(seconds):
                yield
        except acp.RequestError as error:
            raise self._refusal(action, error) from None
        except pydantic.ValidationError:
            raise Failed(f"{name} was asked to {action}, and its reply is not valid ACP.") from None
        except (TimeoutError, ConnectionError) as error:
            if isinstance(error, TimeoutError):
                junk = f" It printed: {self._pipes.junk}" if self._pipes.junk else ""
                self._pipes.fail(Failed(f"{name} did not {action} within {seconds:g} s.{junk}"))
            await self.close()
            raise self._pipes.fault or Failed(f"{name} was stopped before it could {action}.") from None

    def _refusal(self, action: str, error: acp.RequestError) -> AgentCommError:
        name = self._program.name
        data = error.data if isinstance(error.data, dict) else {"details": error.data}
        detail = next((text for key in ("details", "message") if isinstance(text := data.get(key), str)), "")
        said = _sentence(self._pipes.excerpts.line(f"{error}: {detail}" if detail not in str(error) else str(error)))
        # -32000 is also what many JSON-RPC libraries give any error, so the agent's own words are kept.
        if error.code == _AUTH_REQUIRED:
            cause = "" if said == "Authentication required." else f" It said: {said}"
            return Unavailable(f"{name} needs a log-in. {self._program.login_hint}{cause}")
        if state := _OUT_OF_SERVICE.get(error.code):
            return Unavailable(f"{name} {state}. It said: {said}")
        return Failed(f"{name} could not {action}: {said}")

    # The SDK calls the two methods below, with the keys of a message's `_meta` as further arguments.

    async def session_update(self, /, session_id: str, update: object, **_: Any) -> None:
        if isinstance(update, schema.SessionUpdateNotice):
            self._log_notice(update)
        elif (turn := self._turn) and session_id == turn.session_id:
            try:
                step = turn.updates.take(update)
            except Failed as error:
                self._pipes.fail(error)
                return
            if step and (step := self._pipes.excerpts.line(step, _STEP_CHARACTERS)) not in ("", turn.step):
                turn.step = step
                turn.observer.step(step)

    async def request_permission(
        self, /, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **meta: Any
    ) -> schema.RequestPermissionResponse:
        """A subagent may ask under a session id of its own. It works for this turn, so it is heard too."""
        verdict = None
        if turn := self._turn:
            call = turn.updates.call(tool_call)
            verdict = await turn.permit(replace(call, meta=merged_meta(meta, call.meta)))
        # Never "always": the agent would store that, and stop asking.
        kinds = {True: ("allow_once", "reject_once"), False: ("reject_once",), None: ()}[verdict]
        for chosen in (option for kind in kinds for option in options if option.kind == kind):
            selected = schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
            return schema.RequestPermissionResponse(outcome=selected)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def _log_notice(self, notice: schema.SessionUpdateNotice) -> None:
        self._notices += 1
        if self._notices <= _MAX_LOGGED_NOTICES:
            more = " (Further notices are not logged.)" if self._notices == _MAX_LOGGED_NOTICES else ""
            text = self._pipes.excerpts.line(f"{notice.title} {notice.description or ''}")
            log.info("%s says: %s%s", self._program.name, text, more)


def _link(file: Attachment) -> schema.ResourceContentBlock:
    """An image goes as a link too. Inline, one that the model's server rejects would fail every later turn."""
    uri = Path(file.path or "").absolute().as_uri()
    return schema.ResourceContentBlock(
        type="resource_link", name=file.name, uri=uri, mime_type=file.media_type, size=file.size
    )


def _modes_of(option: object) -> list[str]:
    if not isinstance(option, schema.SessionConfigOptionSelect) or option.category != "mode":
        return []
    groups = (each.options if isinstance(each, schema.SessionConfigSelectGroup) else [each] for each in option.options)
    return [choice.value for group in groups for choice in group]


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
