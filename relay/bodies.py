"""Reading a request's body within a limit, and noticing that its caller has gone."""

from starlette.requests import ClientDisconnect, Request

from agent_comm.crypto.errors import Refused


async def read(request: Request, limit: int, setting: str = "request_bytes") -> bytes:
    """Counts the bytes as they come, whatever Content-Length says."""
    too_large = Refused(f"The request is more than {limit:,} bytes (limits.{setting}). Send less.", code="too_large")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > limit):
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise Refused("The request was cut short.") from None
    return bytes(body)


async def hang_up(request: Request) -> None:
    """Returns when the caller disconnects. The body must have been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
