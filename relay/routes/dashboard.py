"""/dashboard: the page's files, which say nothing about the node and so need no token, and the routes of its calls."""

import asyncio
import functools
from importlib import resources

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from agent_comm.relay.http import requests

router = APIRouter()

_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{what} 'none'" for what in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    # With no trusted-types policy, no text can be assigned as markup.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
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
    """The content and media type of each of the page's files, by name."""
    return {
        file.name: (file.read_bytes(), kind)
        for file in resources.files("agent_comm.relay.dashboard.page").iterdir()
        if (kind := _TYPES.get(file.name.rpartition(".")[2]))
    }


@router.route("/dashboard")
async def add_slash(request: Request) -> Response:
    # Relative, like every URL of the page, since a proxy may have taken a prefix off the path.
    return RedirectResponse("dashboard/")


@router.route("/dashboard/")
@router.route("/dashboard/{name}")
async def page_file(request: Request) -> Response:
    if (found := _files().get(request.path_params.get("name", "index.html"))) is None:
        return PlainTextResponse("Not found", 404, _HEADERS)
    return Response(found[0], headers=_HEADERS, media_type=found[1])


@router.route("/dashboard/api/{action}", ["POST"])
async def call(request: Request) -> Response:
    from agent_comm.relay.dashboard import api

    request.state.headers = _HEADERS
    return Response(await api.answer(request), headers=_HEADERS, media_type="application/json")


@router.route("/dashboard/uploads/{upload}/{index}/{offset}", ["POST"])
async def upload_part(request: Request) -> Response:
    from agent_comm.relay.dashboard import inbox

    request.state.headers = _HEADERS
    await inbox.take_part(request)
    return Response("{}", headers=_HEADERS, media_type="application/json")


@router.route("/dashboard/files/{ticket}")
async def download(request: Request) -> Response:
    from agent_comm.relay.dashboard import api

    request.state.headers = _HEADERS
    return await asyncio.to_thread(api.download, requests.relay_of(request).spool, request.path_params["ticket"])


@router.route("/dashboard/images/{ticket}")
async def image(request: Request) -> Response:
    from agent_comm.relay.dashboard import api

    request.state.headers = _HEADERS
    return await asyncio.to_thread(api.image, requests.relay_of(request).spool, request.path_params["ticket"])
