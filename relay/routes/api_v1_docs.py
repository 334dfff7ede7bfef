"""The OpenAPI document of /api/v1, and a page made from it that needs no script and no other host."""

import json
from html import escape

from fastapi import APIRouter
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse

from agent_comm.crypto.encoding import Json
from agent_comm.relay.routes import api_v1_schema as schema

_TITLE = "agent-comm relay"
_ABOUT = "Mail for programs that have no node. Get a secret with: agent-comm relay gen-secret AGENT"
_STYLE = """:root { color-scheme: light dark } body { font: 16px/1.5 system-ui; max-width: 52em; margin: 2em auto;
padding: 0 1em } td { padding: .1em 1.5em .1em 0; vertical-align: top } td:first-child { font-family: monospace;
white-space: nowrap } h3 { margin: 1.6em 0 .3em; font-family: monospace }"""


def document(router: APIRouter) -> Json:
    made = get_openapi(title=_TITLE, version="1", description=_ABOUT, routes=router.routes)
    models = made["components"]["schemas"]
    # FastAPI finds only the models of results, and adds those of its own 422, which these routes never give.
    for model in (schema.AckRequest, schema.NackRequest, schema.RegisterRequest, schema.Error):
        models[model.__name__] = model.model_json_schema()
    del models["HTTPValidationError"], models["ValidationError"]
    for operations in made["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
    # Its own security dependencies would describe the four headers as alternatives.
    made["security"] = [{name: [] for name in schema.HEADERS}]
    made["components"]["securitySchemes"] = {
        name: {"type": "apiKey", "in": "header", "name": name, "description": text}
        for name, text in schema.HEADERS.items()
    }
    return made


def page(made: Json) -> HTMLResponse:
    paths, models = made["paths"], made["components"]["schemas"]
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{_TITLE}</title>',
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>',
        f'<h1>{_TITLE}</h1><p>{_ABOUT}</p><p><a href="openapi.json">openapi.json</a></p>',
        f"<h2>Headers</h2>{_table(schema.HEADERS)}<h2>Routes</h2>",
        *(_section(method, path, op) for path, operations in paths.items() for method, op in operations.items()),
        f"<h2>Errors</h2>{_table({str(status): text for status, text in schema.ERRORS.items()})}<h2>Objects</h2>",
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
            rows[name] = _shape(part["content"]["application/json"]["schema"])
    about = f"{operation['summary']}. {operation['description']}"
    return f"<h3>{method.upper()} {escape(path)}</h3><p>{escape(about)}</p>{_table(rows)}"


def _shape(part: Json) -> str:
    """A JSON schema in a few words."""
    if "$ref" in part:
        return str(part["$ref"].rpartition("/")[2])
    if "items" in part:
        return f"[{_shape(part['items'])}]"
    choices = [*map(json.dumps, part.get("enum", ())), *map(_shape, part.get("anyOf", ()))] or [part["type"]]
    default = f", by default {part['default']:g}" if part.get("default") is not None else ""
    return " or ".join(choices) + default + (f". {part['description']}" if "description" in part else "")
