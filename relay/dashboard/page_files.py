"""The page's files as they are served.

index.html names the others under a path that holds their version, a hash of them all. So a browser may keep them for
good, and yet has the new ones after an upgrade. It also lists every module, or each import would cost a round trip.
"""

import functools
import hashlib
from importlib import resources
from typing import NamedTuple

INDEX = "index.html"

# Not from `mimetypes`, which on Windows may call a script plain text
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class File(NamedTuple):
    content: bytes
    media_type: str


@functools.cache
def _stored() -> dict[str, File]:
    return {
        file.name: File(file.read_bytes(), media_type)
        for file in sorted(resources.files("agent_comm.relay.dashboard.page").iterdir(), key=lambda file: file.name)
        if (media_type := _TYPES.get(file.name.rpartition(".")[2]))
    }


@functools.cache
def version() -> str:
    return hashlib.sha256(repr(_stored()).encode()).hexdigest()[:16]


def find(name: str) -> File | None:
    found = _stored().get(name)
    if found is None or name != INDEX:
        return found
    modules = (f'<link rel="modulepreload" href="static/VERSION/{each}">' for each in _stored() if each.endswith(".js"))
    text = found.content.decode().replace("<!-- MODULES -->", "\n  ".join(modules))
    return File(text.replace("/VERSION/", f"/{version()}/").encode(), found.media_type)
