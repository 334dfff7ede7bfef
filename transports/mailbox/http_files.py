"""The files of a mailbox at a relay: packing them into a send, and checking the relay's lists of them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agentspool import downloads, uploads
from agent_comm.node.attachments import copying, manifest
from agent_comm.node.attachments.finding import Given
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.settings import Limits
from agent_comm.transports.http.api_client import ApiClient

_LINK = re.compile(rf".*({re.escape(downloads.PATH)}[\w-]+\.[\w-]+)", re.ASCII)
# The relay has accepted these files, under its own limits.
_UNLIMITED = Limits(attachments=2**62, attachment_bytes=2**62)


def pack(relay: ApiClient, stated: object, document: Json, given: Sequence[Given]) -> tuple[Json, list[str]]:
    """The document with its files, and the warnings about them. `stated` are the limits that the relay gave."""
    if not (isinstance(stated, dict) and all(type(stated.get(name)) is int for name in uploads.LIMITS)):
        cause = f"{relay.url} is an agentspool or an older relay, and would drop the files, so nothing was sent."
        raise AgentCommError(f"{cause} Upgrade it and open a new client, or send without them.", code="unsupported")
    limits = Limits(**{name: stated[name] for name in uploads.LIMITS})

    def check(size: int) -> None:
        if size > limits.request_bytes:
            cause = f"The request would be more than {limits.request_bytes:,} bytes (the relay's limits.request_bytes)."
            raise AgentCommError(f"{cause} {uploads.REMEDY}.", code="too_large")

    loaded, warnings = copying.load(limits, given, lambda size: check(size * 4 // 3))
    packed = document | {"attachments": uploads.write(loaded)}
    check(len(dumps(packed).encode()))
    return packed, warnings


def listed(relay: ApiClient, entries: object) -> list[Attachment]:
    """The files in a relay's answer. Each `url` is below the client's own URL of the relay, whatever host it names."""
    try:
        files = manifest.checked(entries, _UNLIMITED)
    except InvalidInput as error:
        raise relay.garbled(error.message.rstrip(".")) from None
    assert isinstance(entries, list)
    return [replace(file, url=own_url(relay, entry.get("url"))) for file, entry in zip(files, entries, strict=True)]


def own_url(relay: ApiClient, url: object) -> str:
    if not (isinstance(url, str) and (link := _LINK.fullmatch(url))):
        raise relay.garbled("a file has no link to it")
    return relay.url + link[1]
