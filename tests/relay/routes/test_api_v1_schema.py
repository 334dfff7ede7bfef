"""schemathesis against the relay's own OpenAPI description, with every request signed."""

from collections import Counter
from urllib.parse import unquote_to_bytes, urlsplit

import pytest
import requests
import schemathesis
from hypothesis import given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from agent_comm.relay.http import errors
from agent_comm.relay.routes import api_v1, api_v1_schema
from support.api import Program, shared_relay, signed


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    with shared_relay(tmp_path_factory) as node:
        yield Program(node, "fuzz")


@pytest.fixture(scope="module")
def schema(program):
    return schemathesis.openapi.from_dict(program.request("GET", "/openapi.json").json())


def signer(program):
    def sign(request):
        body = request.body.encode() if isinstance(request.body, str) else request.body or b""
        action, _, name = urlsplit(request.url).path.removeprefix("/api/v1/").partition("/")
        subject = body if request.method == "POST" else f"{action.upper()}:".encode() + unquote_to_bytes(name)
        request.headers.update(signed(program.name, program.secret, subject))
        return request

    return sign


@pytest.mark.long
@pytest.mark.parametrize("path", [path for path in api_v1_schema.DOCUMENT["paths"] if not path.endswith("/health")])
def test_no_signed_request_gets_a_server_error_or_an_undescribed_answer(program, schema, path):
    (method,) = api_v1_schema.DOCUMENT["paths"][path]
    operation, seen = schema[path][method.upper()], Counter()
    modes = schemathesis.GenerationMode
    cases = operation.as_strategy(modes.POSITIVE) | operation.as_strategy(modes.NEGATIVE)
    with requests.Session() as session:
        session.trust_env = False

        @settings(max_examples=30)
        @given(cases)
        def run(case):
            # Left to chance, nearly every case would end at the check of a name, or wait for mail.
            if isinstance(case.body, dict) and isinstance(case.body.get("from"), str):
                case.body["from"] = program.name
            if isinstance(case.body, dict) and isinstance(case.body.get("to"), str) and len(case.body["to"]) % 4 != 3:
                case.body["to"] = program.name
            if "agent_id" in (case.path_parameters or {}):
                case.path_parameters["agent_id"] = program.name
            if case.query and "wait_seconds" in case.query:
                case.query["wait_seconds"] = f"-{case.query['wait_seconds']}"[:40].replace("--", "-")
            case.headers = {}
            response = case.call(base_url=program.node.url, session=session, auth=signer(program))
            seen[response.status_code] += 1
            checks = [not_a_server_error, response_schema_conformance, status_code_conformance]
            case.validate_response(response, checks=checks)

        run()
    if path.startswith("/api/v1/files"):
        assert seen[401] and not seen[200], seen
        return
    assert seen[401] < seen.total() / 4, seen
    assert seen[200] or path.startswith(("/api/v1/status", "/api/v1/reply")), seen


def test_the_api_describes_every_status_that_it_refuses_with():
    described = api_v1_schema.DOCUMENT["paths"]["/api/v1/send"]["post"]["responses"]
    assert {str(status) for status in errors._STATUSES.values()} <= set(described)


def test_the_document_has_exactly_the_routes_that_are_served():
    described = {(path, *operations) for path, operations in api_v1_schema.DOCUMENT["paths"].items()}
    assert described == {(r.path_format, *(m.lower() for m in r.methods - {"HEAD"})) for r in api_v1.router.routes}
