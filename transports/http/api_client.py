"""Signed calls to a relay's /api/v1. The relay may be an agentspool, and its answers are never taken on trust."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from urllib.parse import quote as escaped

import httpx

from agent_comm.crypto import hmacs
from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import inbox
from agent_comm.node.mail.delivery import STATUSES
from agent_comm.transports.http.client import REQUEST_ERRORS, bad_environment, client_options, through_proxy

PREFIX = "/api/v1"
# Marks mail that a node passes on for one of its agents.
FORWARDED = "X-Forwarded-By"
SECONDS = 30.0

_MAX_BYTES = 256 * 1024 * 1024
_MAX_ERROR_BYTES = 64 * 1024
_CODES = {
    400: "invalid_input",
    401: "unauthorized",
    403: "forbidden",
    409: "conflict",
    413: "limit_exceeded",
    429: "rate_limited",
}


class RelayRefusal(AgentCommError):
    def __init__(self, message: str, code: str, status: int) -> None:
        super().__init__(message, code=code)
        self.status = status


def printable(text: object) -> str:
    """Another machine's text, cut short and without control characters, so that it can be stored and shown."""
    return "".join(c if c.isprintable() else " " for c in str(text)[: inbox.ERROR_CHARACTERS])


def _parsed(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


class ApiClient:
    """Calls one relay as one agent, with each of `keys` in turn while it answers 401. Threads may share it."""

    def __init__(self, url: str, agent: str, keys: Sequence[bytes], seconds: float = SECONDS) -> None:
        self.url = url
        self.agent = agent
        self.keys = keys
        self._seconds = seconds
        try:
            self._client = httpx.Client(**client_options(url))
        except (ValueError, OSError) as error:
            raise bad_environment(url, error) from None

    def close(self) -> None:
        self._client.close()

    def get(self, action: str, name: str, **query: float) -> Json:
        # With its dots escaped, a name cannot be taken for a step in the path.
        path = f"/{action}/{escaped(name, safe='').replace('.', '%2E')}"
        return self._call("GET", path, f"{action.upper()}:{name}".encode(), query, {})

    def post(self, path: str, document: Json, headers: dict[str, str] | None = None) -> Json:
        return self._call("POST", path, dumps(document).encode(), {}, headers or {})

    def send(self, document: Json, headers: dict[str, str] | None = None) -> Json:
        answer = self.post("/send", document, headers)
        if answer["ok"] is not True or answer.get("message_id") != document["id"]:
            raise self.garbled("it does not confirm the message")
        return answer

    def deliveries(self, id: str) -> list[Json] | None:
        """A message's deliveries as the relay reports them, or None if it has no such message."""
        status = self.status(id)
        return status["deliveries"] if status else None

    def status(self, id: str) -> Json | None:
        """A message's status with its deliveries checked, or None if the relay has no such message."""
        try:
            status = self.get("status", id).get("status")
        except RelayRefusal as refusal:
            # A proxy's 404, or one for an unknown route, says nothing about the message.
            if refusal.status == 404 and (refusal.code == "unknown_message" or "Message not found" in refusal.message):
                return None
            raise
        listed = status.get("deliveries") if isinstance(status, dict) else None
        if not (isinstance(listed, list) and listed and all(isinstance(d, dict) for d in listed)):
            raise self.garbled("it lists no deliveries")
        return {**(status or {}), "deliveries": [self._delivery(delivery) for delivery in listed]}

    def _delivery(self, given: Json) -> Json:
        if given.get("status") not in STATUSES:
            raise self.garbled(f"it has the status {quote(given.get('status'))}")
        try:
            counts = {key: validation.integer(given[key], key) for key in ("attempt", "max_attempts") if key in given}
        except InvalidInput as error:
            raise self.garbled(error.message.rstrip(".")) from None
        reason = given.get("last_error")
        return given | counts | {"last_error": printable(reason) if reason else None}

    def download(self, url: str, size: int) -> Iterator[bytes]:
        """Yields a file's bytes. A download that breaks off goes on from there, for as long as each try brings some."""
        done = 0
        while done < size:
            start = done
            try:
                for chunk in self._download_from(url, start, size):
                    done += len(chunk)
                    yield chunk
            except AgentCommError as error:
                if error.code != "unreachable" or done == start:
                    raise
            if done == start:
                raise self.garbled("a file is shorter than it said")

    def _download_from(self, url: str, start: int, size: int) -> Iterator[bytes]:
        headers = {"accept-encoding": "identity"} | ({"range": f"bytes={start}-"} if start else {})
        with (
            self._explained(self._seconds),
            self._client.stream("GET", url, headers=headers, timeout=self._seconds) as reply,
        ):
            if reply.status_code not in (200, 206):
                answer = _parsed(next(reply.iter_bytes(_MAX_ERROR_BYTES), b""))
                raise self.refusal(reply.status_code, answer if isinstance(answer, dict) else {})
            # A proxy may ignore the range, and send all of the file.
            position = start if reply.status_code == 206 else 0
            for chunk in reply.iter_raw():
                skipped, position = max(start - position, 0), position + len(chunk)
                if position > size:
                    raise self.garbled("a file is longer than it said")
                yield chunk[skipped:]

    def garbled(self, why: str) -> AgentCommError:
        cause = f"{self.url} gave an answer that makes no sense: {why}. Check that this is the relay's URL."
        return AgentCommError(cause, code="bad_answer")

    def refusal(self, status: int, answer: Json, default: str | None = None) -> RelayRefusal:
        code = answer.get("error")
        if not (isinstance(code, str) and re.fullmatch("[a-z_]{1,40}", code)):
            code = default or _CODES.get(status, "relay_error")
        detail = printable(answer.get("detail") or "It gave no reason.")
        return RelayRefusal(f"{self.url} refused it (HTTP {status}): {detail}", code, status)

    def _call(self, method: str, path: str, subject: bytes, query: dict[str, float], headers: dict[str, str]) -> Json:
        for key in self.keys:
            timestamp, nonce = f"{time.time():.3f}", os.urandom(16).hex()
            signature = hmacs.sign(key, subject, timestamp, nonce)
            auth = {"X-Agent-ID": self.agent, "X-Timestamp": timestamp, "X-Nonce": nonce, "X-Signature": signature}
            status, body = self._round_trip(method, path, subject, query, headers | auth)
            if status != 401:
                break
        answer = _parsed(body)
        if status != 200:
            raise self.refusal(status, answer if isinstance(answer, dict) else {})
        if not (isinstance(answer, dict) and isinstance(answer.get("ok"), bool)):
            raise self.garbled('it is not a JSON object with "ok"')
        return answer

    def _round_trip(
        self, method: str, path: str, subject: bytes, query: dict[str, float], headers: dict[str, str]
    ) -> tuple[int, bytes]:
        seconds = self._seconds + query.get("wait_seconds", 0)
        deadline, body = time.monotonic() + 4 * seconds, bytearray()
        with (
            self._explained(seconds),
            self._client.stream(
                method,
                self.url + PREFIX + path,
                params=query,
                headers=httpx.Headers({"Content-Type": "application/json", **headers}, encoding="utf-8"),
                content=subject if method == "POST" else None,
                timeout=seconds,
            ) as reply,
        ):
            for chunk in reply.iter_bytes():
                body += chunk
                if len(body) > _MAX_BYTES or time.monotonic() > deadline:
                    raise self.garbled("it does not end")
            return reply.status_code, bytes(body)

    @contextlib.contextmanager
    def _explained(self, seconds: float) -> Iterator[None]:
        """Turns a request's failure into `unreachable`."""
        if self._client.is_closed:
            raise AgentCommError("This client has been closed. Open a new one.", code="closed")
        try:
            yield
            return
        except httpx.TimeoutException:
            cause = f"no answer within {seconds:.0f} s"
        except (*REQUEST_ERRORS, OSError) as error:
            cause = printable(error).rstrip(".") or "the connection was closed"
        remedy = "Check that the relay runs there."
        raise AgentCommError(f"{self.url}: {cause}{through_proxy(self.url)}. {remedy}", code="unreachable")
