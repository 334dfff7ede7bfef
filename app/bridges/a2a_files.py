"""Files as the parts of A2A messages. Their content travels in the call, so no URL is ever given or fetched."""

import mimetypes
from pathlib import Path

from agent_comm.bridges.a2a_wire import mapping
from agent_comm.bridges.target import Unretryable
from agent_comm.crypto.encoding import Json, b64
from agent_comm.node.agentspool import uploads
from agent_comm.node.attachments import folders, names, saving
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail.messages import Message
from agent_comm.node.settings import Limits


def parts(message: Message, limits: Limits) -> list[Json]:
    """A message's files, as parts in the form of version 1.0."""
    if (size := sum(file.size for file in message.attachments)) > (maximum := limits.request_bytes * 3 // 4):
        raise Unretryable(
            f"The files are {size:,} bytes, and an A2A bridge passes on at most {maximum:,}. Send less, or raise "
            "limits.request_bytes on the bridge's node."
        )
    try:
        return [
            {"raw": b64(b"".join(saving.read_local(file))), "filename": file.name, "mediaType": file.media_type}
            for file in message.attachments
        ]
    except AgentCommError as error:
        raise Unretryable(error.message) from None


class Writer:
    """Writes the file parts of one answer into the reply's folder, under safe names."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self.count = 0
        self._folder, self._namer, self._limits = folder, names.Namer(), limits

    def write(self, part: Json) -> str:
        """Returns the line that stands in the reply's text for a file that cannot be attached, or else empty text."""
        older = mapping(part.get("file"))
        name, data = part.get("filename") or older.get("name"), part.get("raw", older.get("bytes"))
        if link := part.get("url") or older.get("uri"):
            return f"[File: {name or 'unnamed'}, at {link}]"
        content = uploads.decode(data) if isinstance(data, str) else None
        kind = str(part.get("mediaType") or older.get("mimeType"))
        if content is not None and self._store(str(name or f"file{mimetypes.guess_extension(kind) or ''}"), content):
            return ""
        return f"[File: {name or 'unnamed'}, not forwarded]"

    def _store(self, name: str, content: bytes) -> bool:
        if self.count == self._limits.attachments:
            return False
        self.count += 1
        try:
            path = self._folder / self._namer.name(tuple(name.split("/")))
        except InvalidInput:
            path = self._folder / self._namer.name(("file",))
        try:
            with folders.storage_errors():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        except AgentCommError as error:
            raise Unretryable(f"The work was done, but its files could not be stored. {error.message}") from None
        return True
