"""/openapi.json, and /docs: a page made from that document, which needs no script and no other host."""

import json
from html import escape

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from agent_comm.crypto.encoding import Json
from agent_comm.relay.routes.api_v1 import HEADERS

router = APIRouter()

_STYLE = """:root { color-scheme: light dark } body { font: 16px/1.5 system-ui; max-width: 52em; margin: 2em auto;
padding: 0 1em } td { padding: .1em 1.5em .1em 0; vertical-align: top } td:first-child { font-family: monospace;
white-space: nowrap } h3 { margin: 1.6em 0 .3em; font-family: monospace }"""


@router.route("/openapi.json")
async def openapi(request: Request) -> Response:
    from agent_comm.relay.routes.api_v1_schema import DOCUMENT

    return JSONResponse(DOCUMENT)


@router.route("/docs")
async def page(request: Request) -> Response:
    from agent_comm.relay.routes.api_v1_schema import DOCUMENT, ERRORS

    title, about = (escape(DOCUMENT["info"][key]) for key in ("title", "description"))
    paths, models = DOCUMENT["paths"], DOCUMENT["components"]["schemas"]
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>',
        f'<h1>{title}</h1><p>{about}</p><p><a href="openapi.json">openapi.json</a></p>',
        f"<h2>Headers</h2>{_table(HEADERS)}<h2>Routes</h2>",
        *(_section(method, path, op) for path, operations in paths.items() for method, op in operations.items()),
        f"<h2>Errors</h2>{_table({str(status): text for status, text in ERRORS.items()})}<h2>Objects</h2>",
        *(
            f"<h3>{name}</h3>{_table({key: _shape(part) for key, part in model['properties'].items()})}"
            for name, model in models.items()
        ),
    ]
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return HTMLResponse("\n".join(parts), headers={"content-security-policy": policy})


def _table(rows: dict[str, str]) -> str:
    return f"<table>{''.join(f'<tr><td>{escape(a)}<td>{escape(b)}' for a, b in rows.items())}</table>"


def _section(method: str, path: str, operation: Json) -> str:
    rows = {f"{p['name']} ({p['in']})": _shape(p["schema"]) for p in operation.get("parameters", [])}
    for name, part in (("body", operation.get("requestBody")), ("answer", operation["responses"]["200"])):
        if part:
            rows[name] = _shape(next(iter(part["content"].values()))["schema"])
    about = f"{operation['summary']}. {operation['description']}"
    return f"<h3>{method.upper()} {escape(path)}</h3><p>{escape(about)}</p>{_table(rows)}"


def _shape(part: Json) -> str:
    """A JSON schema in a few words."""
    if "$ref" in part:
        return str(part["$ref"].rpartition("/")[2])
    if "items" in part:
        return f"[{_shape(part['items'])}]"
    choices = [*map(json.dumps, part.get("enum", ())), *map(_shape, part.get("anyOf", ()))] or [
        part.get("format") or part["type"]
    ]
    default = f", by default {part['default']:g}" if part.get("default") is not None else ""
    return " or ".join(choices) + default + (f". {part['description']}" if "description" in part else "")
