"""Answering with a message's file: streamed from the disk, in ranges if asked, and never as a page."""

import os
import re
from urllib.parse import quote as percent_encode

from starlette.responses import FileResponse

from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError, quote

_CHUNK_BYTES = 256 * 1024
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def file_response(file: Attachment, media_type: str = "application/octet-stream") -> FileResponse:
    """Call it in a thread. The file's own media type is the sender's word, so it is never the answer's."""
    try:
        found = os.stat(file.path or "")
    except OSError:
        found = None
    if found is None or found.st_size != file.size:
        cause = f"The stored copy of {quote(file.name)} is missing or changed."
        raise AgentCommError(f"{cause} Ask its sender to send it again.", code="file_damaged")
    own = {"content-disposition": _disposition(file.name), "etag": f'"{file.sha256}"'}
    made = FileResponse(file.path or "", headers=_HEADERS | own, media_type=media_type, stat_result=found)
    made.chunk_size = _CHUNK_BYTES
    return made


def _disposition(name: str) -> str:
    """Names the last part of the path, in plain ASCII for curl and in full for browsers. Neither is a hidden file."""
    last = re.sub(r"^[.-]", "_", name.rpartition("/")[2])
    plain = re.sub(r"[^\w.+-]", "_", last, flags=re.ASCII)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{percent_encode(last, safe='')}"
