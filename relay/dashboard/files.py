"""The page's own files. They say nothing about the node, so they need no token."""

import functools
from importlib import resources

from starlette.responses import PlainTextResponse, Response

from agent_comm.relay.dashboard import page

_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{what} 'none'" for what in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    # With no policy to make one, no text can be assigned as markup.
    "require-trusted-types-for 'script'",
)
HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
# Not from `mimetypes`, which on Windows may call a script plain text
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@functools.cache
def _files() -> dict[str, tuple[bytes, str]]:
    return {
        file.name: (file.read_bytes(), kind)
        for file in resources.files(page).iterdir()
        if (kind := _TYPES.get(file.name.rpartition(".")[2]))
    }


def answer(name: str) -> Response:
    if name not in _files():
        return PlainTextResponse("Not found", 404, HEADERS)
    content, kind = _files()[name]
    return Response(content, headers=HEADERS, media_type=kind)
