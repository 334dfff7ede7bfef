"""Files that a program with no node sends inside its MessageV2, as base64. Nothing in one is ever read as a path."""

import base64
from collections.abc import Iterable

from agent_comm.crypto.encoding import Json, b64
from agent_comm.node import fields, validation
from agent_comm.node.attachments import manifest
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.settings import Limits

# The settings that bound such a send, which a relay states when an agent registers
LIMITS = ("request_bytes", "attachments", "attachment_bytes")
REMEDY = "Files count too, at four thirds of their size. Send less, or send from a node (agent-comm join)"

_FORM = '[{"name": "fix.diff", "data": BASE64}]'


def write(uploads: Iterable[Upload]) -> list[Json]:
    return [{"name": u.name, "data": b64(u.data)} | ({"executable": True} if u.executable else {}) for u in uploads]


def read(document: Json, limits: Limits) -> list[Upload]:
    if (listed := fields.unless_filler(document.get("attachments"), {})) is None:
        return []
    if not (isinstance(listed, list) and all(isinstance(entry, dict) for entry in listed)):
        raise InvalidInput(f'The message\'s "attachments" must be like {_FORM}.')
    manifest.check_limits(len(listed), 0, limits)
    return [_upload(entry) for entry in listed]


def _upload(entry: Json) -> Upload:
    name, data = entry.get("name"), entry.get("data")
    if not (isinstance(name, str) and name.strip() and isinstance(data, str)):
        raise InvalidInput(f"Each attachment needs a name and its content, as in {_FORM}. No path or URL is read.")
    if (content := decode(data)) is None:
        raise InvalidInput(f'The "data" of {quote(name)} is not base64. Encode the file, as `base64 FILE` does.')
    return Upload(name, content, validation.flag(entry.get("executable") or False, '"executable"'))


def decode(text: str) -> bytes | None:
    """Base64 in either alphabet, with or without padding and line breaks. None if it is something else."""
    try:
        digits = text.encode("ascii").translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n").rstrip(b"=")
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return None
