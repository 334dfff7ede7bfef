"""Finding an A2A agent and calling it: version 1.0 over JSON-RPC or HTTP+JSON, and 0.3 over JSON-RPC."""

import contextlib
import json
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote as percent_encode
from urllib.parse import urlencode

import httpx
from socksio import SOCKSError

from agent_comm.bridges.target import Failed, Unavailable, Unretryable
from agent_comm.crypto.encoding import Json
from agent_comm.node.a2a.extension import IDEMPOTENT_SEND
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.transports.http.client import bad_environment, explain, http_client

_CARDS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_CONNECT_SECONDS = 15.0
_TASK_NOT_FOUND = -32001
_NO_SUCH_METHOD = -32601
_GATEWAY_ERRORS = (502, 503, 504)
# A listed task has its history, with any files in it.
_PAGE_SIZE = 20
_MAX_PAGES = 10
_CHECK_URL = "Check the URL, and that the agent is running."


class Declined(Failed):
    """The agent answered with an error."""

    def __init__(self, error: Json, status: int) -> None:
        super().__init__(f"The A2A agent answered with an error: {str(error.get('message', status))[:400]}")
        self.no_such_task = error.get("code") == _TASK_NOT_FOUND or status == 404


class Throttled(Unavailable):
    """The agent is limiting the rate of requests."""


class GatewayError(Unavailable):
    """A proxy got no answer from the agent, which may have had the request all the same."""


class NoSuchMethod(Unavailable):
    """The endpoint does not offer what was called."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: httpx.URL
    rest: bool = False
    legacy: bool = False
    tenant: str = ""
    drops_repeats: bool = False


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def has_message(task: Json, id: str) -> bool:
    return any(message.get("messageId") == id for message in mappings(task.get("history")))


def _older_part(part: Json) -> Json:
    """A part in the form of version 0.3."""
    if "raw" in part:
        return {"kind": "file", "file": {"bytes": part["raw"], "name": part["filename"], "mimeType": part["mediaType"]}}
    return {"kind": next(iter(part)), **part}


def _checked_url(given: str) -> httpx.URL:
    text = given.strip()
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and not url.userinfo and (url.port or 0) < 65536:
            return url
    raise InvalidInput("--a2a takes a URL with no password in it, such as http://127.0.0.1:18789.")


class A2AClient:
    """Calls one A2A agent. Mail and token go only to the host that the user named, whatever a card or redirect says."""

    def __init__(self, url: str, token: str, request_bytes: int) -> None:
        self.url = _checked_url(url)
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        # An answer has its own files, and its history repeats those that were sent.
        self._max_bytes = 3 * request_bytes
        try:
            self._client = http_client(str(self.url))
        except (ValueError, OSError) as error:
            raise bad_environment(str(self.url), error) from None
        self._endpoint: Endpoint | None = None

    async def close(self) -> None:
        await self._client.aclose()

    async def endpoint(self, *, anew: bool = False) -> Endpoint:
        if anew or self._endpoint is None:
            try:
                self._endpoint = await self._discover()
            except Failed as error:
                raise Unavailable(error.message) from None
        return self._endpoint

    async def _discover(self) -> Endpoint:
        path = self.url.path.rstrip("/")
        for place in [path] if path.endswith(".json") else [path + card for card in _CARDS]:
            if offered := await self._offered(place):
                return offered[0]
        if not path or path.endswith(".json"):
            raise Unavailable(f"{self.url} has no A2A agent card. Give the agent's base URL, its card or its endpoint.")
        return next((e for e in await self._offered(_CARDS[0]) if e.url.path.rstrip("/") == path), Endpoint(self.url))

    async def _offered(self, path: str) -> list[Endpoint]:
        status, card = await self._request("GET", self.url.copy_with(path=path), _CONNECT_SECONDS)
        if status in _GATEWAY_ERRORS:
            raise Unavailable(f"{self.url} answered HTTP {status}. {_CHECK_URL}")
        interfaces = mappings(card.get("supportedInterfaces"))
        if isinstance(card.get("url"), str):
            first = {"url": card["url"], "transport": card.get("preferredTransport", "JSONRPC")}
            interfaces += [
                {"url": entry.get("url"), "protocolBinding": entry.get("transport"), "protocolVersion": "0.3"}
                for entry in (first, *mappings(card.get("additionalInterfaces")))
            ]
        if status != 200 or not interfaces:
            return []
        usable = [endpoint for entry in interfaces if (endpoint := self._usable(entry))]
        if not usable:
            raise Unavailable(f"{self.url} offers neither JSON-RPC nor A2A 1.0's HTTP+JSON. Turn one of them on there.")
        extensions = mappings(mapping(card.get("capabilities")).get("extensions"))
        drops_repeats = any(extension.get("uri") == IDEMPOTENT_SEND for extension in extensions)
        return [replace(each, drops_repeats=drops_repeats) for each in sorted(usable, key=lambda each: each.legacy)]

    def _usable(self, interface: Json) -> Endpoint | None:
        binding = str(interface.get("protocolBinding")).upper()
        legacy = str(interface.get("protocolVersion")).startswith("0.")
        supported = binding == "JSONRPC" or (binding == "HTTP+JSON" and not legacy)
        if not (supported and isinstance(interface.get("url"), str)):
            return None
        try:
            url = self.url.copy_with(raw_path=self.url.join(interface["url"]).raw_path)
        except (httpx.InvalidURL, ValueError):
            return None
        return Endpoint(url, binding != "JSONRPC", legacy, str(interface.get("tenant") or ""))

    async def send(self, message: Json) -> Json:
        """Sends a message given in 1.0's form, and returns the task or the message that the agent answers with.

        A new task is returned at once, since it cannot be cancelled without its id. One that goes on is waited for:
        until then it may still show the state in which it asked.
        """
        waits = "taskId" in message
        if (await self.endpoint()).legacy:
            parts = [_older_part(part) for part in message["parts"]]
            older = {**message, "kind": "message", "role": "user", "parts": parts}
            return await self._call("message/send", {"message": older, "configuration": {"blocking": waits}})
        params = {"message": message, "configuration": {"returnImmediately": not waits}}
        result = await self._call("SendMessage", params, "message:send")
        return mapping(result.get("task") or result.get("message"))

    async def task(self, id: str) -> Json:
        method = "tasks/get" if (await self.endpoint()).legacy else "GetTask"
        return await self._call(method, {"id": id}, f"tasks/{percent_encode(id, safe='')}")

    async def task_with(self, message_id: str, context: str | None) -> str | None:
        """The id of the task that has a message in its history, if the agent lists that among its latest."""
        if (await self.endpoint()).legacy:
            return None
        params: Json = {"pageSize": _PAGE_SIZE, **({"contextId": context} if context else {})}
        # A listing that is refused, or is too large, shows nothing.
        with contextlib.suppress(NoSuchMethod, Declined, Unretryable):
            for _ in range(_MAX_PAGES):
                page = await self._call("ListTasks", params, f"tasks?{urlencode(params)}")
                for task in mappings(page.get("tasks")):
                    if has_message(task, message_id):
                        return str(task.get("id"))
                if not (token := page.get("nextPageToken")):
                    break
                params["pageToken"] = token
        return None

    async def cancel(self, id: str) -> Json:
        method = "tasks/cancel" if (await self.endpoint()).legacy else "CancelTask"
        return await self._call(method, {"id": id}, f"tasks/{percent_encode(id, safe='')}:cancel")

    async def _call(self, method: str, params: Json, route: str = "") -> Json:
        endpoint = await self.endpoint()
        version = {"a2a-version": "0.3" if endpoint.legacy else "1.0"}
        if endpoint.rest:
            base = "/".join(filter(None, (str(endpoint.url).rstrip("/"), percent_encode(endpoint.tenant, safe=""))))
            verb, body = ("GET", None) if method in ("GetTask", "ListTasks") else ("POST", params)
            status, answer = await self._request(verb, httpx.URL(f"{base}/{route}"), None, version, body)
        else:
            params = {**params, "tenant": endpoint.tenant} if endpoint.tenant else params
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            status, answer = await self._request("POST", endpoint.url, None, version, body)
        error = mapping(answer.get("error"))
        # OpenClaw's refusal for too many requests comes with HTTP 200.
        if status == 429 or "rate limit" in str(error.get("message")).lower().replace("-", " "):
            raise Throttled(f"{self.url} is limiting the rate of requests.")
        if status in _GATEWAY_ERRORS or 300 <= status < 400 or (status in (404, 405) and not error):
            self._endpoint = None
            outage = GatewayError if status in _GATEWAY_ERRORS else NoSuchMethod
            raise outage(f"{endpoint.url} answered HTTP {status}. {_CHECK_URL}")
        if error.get("code") == _NO_SUCH_METHOD:
            raise NoSuchMethod(f"{endpoint.url} does not know {quote(method)}. Give the URL of the agent's card.")
        if error:
            raise Declined(error, status)
        result = answer if endpoint.rest else mapping(answer.get("result"))
        # An empty listing may have no key at all.
        if status != 200 or not (result or method == "ListTasks"):
            raise Failed(f"The A2A agent's answer (HTTP {status}) is not A2A.")
        return result

    async def _request(
        self, verb: str, url: httpx.URL, seconds: float | None, headers: Json | None = None, body: Any = None
    ) -> tuple[int, Json]:
        data, timeout = bytearray(), httpx.Timeout(seconds, connect=_CONNECT_SECONDS)
        headers = self._headers | (headers or {})
        try:
            async with self._client.stream(verb, url, headers=headers, json=body, timeout=timeout) as response:
                async for chunk in response.aiter_bytes():
                    data += chunk
                    if len(data) > self._max_bytes:
                        cause = f"The answer is more than {self._max_bytes:,} bytes"
                        raise Unretryable(f"{cause}, which is three times limits.request_bytes.")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, SOCKSError) as error:
            raise Unavailable(f"Cannot reach {self.url}: {explain(error)}. Check that the agent is running.") from None
        except httpx.HTTPError as error:
            raise Failed(f"The call to the A2A agent broke off: {explain(error)}.") from None
        if response.status_code in (401, 403):
            remedy = "Give its bearer token in AGENT_COMM_A2A_TOKEN or with --token-file."
            raise Unavailable(f"{self.url} answered HTTP {response.status_code}. {remedy}")
        try:
            return response.status_code, mapping(json.loads(data))
        except (ValueError, RecursionError):
            return response.status_code, {}
