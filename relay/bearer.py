"""The token that a request carries. Loopback needs one like any other address."""

import asyncio

from starlette.requests import Request

from agent_comm.node import tokens
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool import Spool


def token_of(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def require(spool: Spool, request: Request, scope: tokens.Scope) -> None:
    if not await asyncio.to_thread(tokens.opens, spool, token_of(request), scope):
        raise AgentCommError(
            'The token is missing, wrong or revoked. Send "Authorization: Bearer TOKEN", with one made on the '
            f"relay's device by: agent-comm token create --scope {scope}",
            code="unauthorized",
        )
