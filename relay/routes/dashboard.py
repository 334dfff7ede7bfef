"""/dashboard: the page's files, which say nothing about the node and so need no token, and the routes of its calls."""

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
_CACHED = _HEADERS | {"cache-control": "max-age=31536000, immutable"}


@router.route("/dashboard")
async def add_slash(request: Request) -> Response:
    # Relative, like every URL of the page, since a proxy may have taken a prefix off the path.
    return RedirectResponse("dashboard/")


@router.route("/dashboard/")
@router.route("/dashboard/{name}")
@router.route("/dashboard/static/{version}/{name}")
async def page_file(request: Request) -> Response:
    from agent_comm.relay.dashboard import page_files

    if (found := page_files.find(request.path_params.get("name", page_files.INDEX))) is None:
        return PlainTextResponse("Not found", 404, _HEADERS)
    # A page that was loading during an upgrade asks for another version. It must not keep what it gets.
    is_current = request.path_params.get("version") == page_files.version()
    return Response(found.content, headers=_CACHED if is_current else _HEADERS, media_type=found.media_type)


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
    return await requests.authenticate(request, api.download, request.path_params["ticket"])


@router.route("/dashboard/images/{ticket}")
async def image(request: Request) -> Response:
    from agent_comm.relay.dashboard import api

    request.state.headers = _HEADERS
    return await requests.authenticate(request, api.image, request.path_params["ticket"])
