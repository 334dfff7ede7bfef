"""What the page asks of the relay. It is private to the page, and may change with it.

The token travels only in the Authorization header, and there is no cookie. So another site, or another name for this
address, cannot use the sign-in. Every call is a POST, which keeps search words and ids out of proxies' logs.
Only files are fetched by URL, with a ticket that opens one file for some minutes.
"""

from starlette.requests import Request
from starlette.responses import Response

from agent_comm.crypto.encoding import dumps
from agent_comm.node import advice, validation
from agent_comm.node.agentspool import downloads
from agent_comm.node.attachments import images
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.home import typed
from agent_comm.node.spool.database import Spool
from agent_comm.relay.dashboard import changes, inbox, reads, sessions, supervised
from agent_comm.relay.dashboard.calls import Action, Call
from agent_comm.relay.http import requests
from agent_comm.relay.http.files import file_response

# calls.py says what an action is.
ACTIONS: dict[str, Action] = {
    **sessions.ACTIONS,
    **reads.ACTIONS,
    **changes.ACTIONS,
    **inbox.ACTIONS,
    **supervised.ACTIONS,
}


async def answer(request: Request) -> str:
    """Does the action that the path names, and returns its result as JSON text."""
    relay, name = requests.relay_of(request), request.path_params["action"]
    if name == "sign-in":
        return dumps(await sessions.sign_in(Call(request, {})))
    await requests.require_token(request, "dashboard")
    if (action := ACTIONS.get(name)) is None:
        raise InvalidInput("The relay does not know this request. Reload the page.")
    limits = relay.spool.settings.limits
    body = (await requests.read(request, limits.request_bytes)).decode(errors="replace")
    given, _ = validation.json_object(body, "The request", limits.json_depth)
    try:
        result = await action(Call(request, given))
    except AgentCommError as error:
        raise AgentCommError(advice.for_terminal(error.message, typed(relay.spool.home)), code=error.code) from None
    return result if isinstance(result, str) else dumps(result)


def download(spool: Spool, ticket: str) -> Response:
    return file_response(downloads.find(spool, ticket))


def image(spool: Spool, ticket: str) -> Response:
    """The only answer that gives a file a media type, and that type is read from its content."""
    file = downloads.find(spool, ticket)
    if (found := images.identify(file)) is None:
        raise InvalidInput("This file is no image that the page shows. Download it instead.")
    return file_response(file, found.media_type)
