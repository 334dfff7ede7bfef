"""Between A2A's messages and mail. No URL in a part is ever fetched."""

import contextlib
import json
import mimetypes
from typing import Any

from a2a import types
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Value

from agent_comm.crypto.encoding import Json, dumps, levels
from agent_comm.node.a2a import reading
from agent_comm.node.a2a.sending import Incoming
from agent_comm.node.a2a.tasks import Reply, Sent, Task
from agent_comm.node.attachments import saving
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import choices
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Spool

# Protobuf refuses a message that is 100 deep, and a level of JSON takes three of those.
_MAX_DATA_DEPTH = 25
_MAX_EXACT_INTEGER = 2**53


def incoming(message: types.Message) -> Incoming:
    if message.role != types.Role.ROLE_USER:
        raise InvalidParamsError("A caller's message has the role ROLE_USER.")
    texts, data, files = [], [], []
    for part in message.parts:
        match part.WhichOneof("content"):
            case "text":
                texts.append(part.text)
            case "data":
                data.append(_json(part.data))
            case "raw":
                name = part.filename.strip() or f"file{mimetypes.guess_extension(part.media_type) or ''}"
                files.append(Upload(name, part.raw))
            case "url":
                raise ContentTypeNotSupportedError("No URL is fetched. Send the file's content, or its URL as text.")
            case _:
                raise InvalidParamsError("A part is empty. Give it text, data or raw.")
    payload = data[0] if len(data) == 1 and isinstance(data[0], dict) else {"parts": data} if data else None
    ids = message.context_id, message.task_id
    return Incoming(message.message_id, "\n".join(texts), payload, files, _json(message.metadata), *ids)


def _json(value: Any) -> Any:
    try:
        return json.loads(dumps(MessageToDict(value)), parse_float=_number)
    except ValueError:
        raise InvalidParamsError("The data has a number that JSON cannot hold. Send it as text.") from None


def _number(text: str) -> float:
    """Protobuf has only floats, so a caller's 3 arrives as 3.0."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= _MAX_EXACT_INTEGER else number


def state_name(state: int) -> str:
    """A TaskState in the words of node/a2a/tasks.py."""
    if state not in types.TaskState.values():
        raise InvalidParamsError(f"No task state has the number {state}. Give a name, such as TASK_STATE_WORKING.")
    return types.TaskState.Name(state).removeprefix("TASK_STATE_").lower()


class Writer:
    """Writes the tasks of one answer. It reads the spool, so call it in a thread.

    Files go by their content until they fill what a request may hold, and beyond that by a URL on this relay.
    """

    def __init__(self, spool: Spool, url: str) -> None:
        self._spool, self._url = spool, url
        self._room = spool.settings.limits.request_bytes * 3 // 4

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def task(self, task: Task, history_length: int | None = None, *, with_artifacts: bool = True) -> types.Task:
        made = types.Task(id=task.id, context_id=task.context_id, status=self.status(task))
        if with_artifacts:
            made.artifacts.extend(self.artifacts(task, task.results))
        asked = [reply for reply in task.replies if reply.is_question and reply != task.standing.question]
        earlier: list[Sent | Reply] = [*task.sent, *asked]
        earlier.sort(key=lambda each: each.delivery.message)
        for each in earlier if history_length is None else earlier[max(len(earlier) - history_length, 0) :]:
            if isinstance(each, Reply):
                made.history.append(self._question(task, each))
            else:
                # The caller has its own files.
                parts = self._texts(reading.mail(self._spool, each.delivery)) or [types.Part(text="")]
                made.history.append(_message(task, each.message_id, types.Role.ROLE_USER, parts))
        return made

    def status(self, task: Task) -> types.TaskStatus:
        state, since, detail, question = task.standing
        made = types.TaskStatus(state=f"TASK_STATE_{state.upper()}")
        made.timestamp.FromMilliseconds(int(since * 1000))
        if question:
            made.message.CopyFrom(self._question(task, question))
            reading.note_shown(self._spool, [question])
        elif detail:
            id = f"{task.sent[-1].id}-{state}"
            made.message.CopyFrom(_message(task, id, types.Role.ROLE_AGENT, [types.Part(text=detail)]))
        return made

    def artifacts(self, task: Task, replies: list[Reply]) -> list[types.Artifact]:
        mails = (reading.mail(self._spool, reply.delivery) for reply in replies)
        made = [types.Artifact(artifact_id=m.id, name=m.subject, parts=self._parts(task, m)) for m in mails]
        reading.note_shown(self._spool, replies)
        return made

    def _question(self, task: Task, question: Reply) -> types.Message:
        mail = reading.mail(self._spool, question.delivery)
        made = _message(task, mail.id, types.Role.ROLE_AGENT, self._parts(task, mail))
        if mail.choices:
            made.parts.add(text="\n".join(choices.lines(mail.choices)))
            made.metadata.update({"choices": mail.choices})
        return made

    def _parts(self, task: Task, mail: Message) -> list[types.Part]:
        files = (self._file(task, file) for file in mail.attachments)
        return [*self._texts(mail), *files] or [types.Part(text="")]

    def _texts(self, mail: Message) -> list[types.Part]:
        made = [types.Part(text=mail.body)] if mail.body else []
        made += [_data(mail.payload_data)] if mail.payload_data else []
        self._room -= sum(part.ByteSize() for part in made)
        return made

    def _file(self, task: Task, file: Attachment) -> types.Part:
        # A damaged file must not keep the caller from the rest. Its URL says what is wrong.
        with contextlib.suppress(AgentCommError):
            if file.size <= self._room:
                self._room -= file.size
                content = b"".join(saving.read_local(file))
                return types.Part(raw=content, filename=file.name, media_type=file.media_type)
        url = f"{self._url}/files/{task.id}/{file.sha256}"
        return types.Part(url=url, filename=file.name, media_type=file.media_type)


def _message(task: Task, id: str, role: types.Role, parts: list[types.Part]) -> types.Message:
    return types.Message(message_id=id, context_id=task.context_id, task_id=task.id, role=role, parts=parts)


def _data(data: Json) -> types.Part:
    """A data part, or the JSON as text if protobuf would refuse it or round one of its numbers."""
    for depth, level in enumerate(levels(data), 1):
        values = (value for part in level for value in (part.values() if isinstance(part, dict) else part))
        if depth > _MAX_DATA_DEPTH or any(type(value) is int and abs(value) > _MAX_EXACT_INTEGER for value in values):
            return types.Part(text=dumps(data), media_type="application/json")
    return types.Part(data=ParseDict(data, Value()))
