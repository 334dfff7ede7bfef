"""An agent's card. The one that needs no token is the same on every relay, but for its URL."""

from a2a import types
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from starlette.responses import JSONResponse, Response

from agent_comm.node import release
from agent_comm.node.a2a.callers import Served
from agent_comm.node.a2a.extension import IDEMPOTENT_SEND
from agent_comm.relay.http.requests import NO_STORE

_MODES = ("text/plain", "application/json", "*/*")
_ANY_MESSAGE = "Takes a message with text, data and files, and replies to it."


def card(url: str, served: Served | None) -> types.AgentCard:
    repeats = types.AgentExtension(uri=IDEMPOTENT_SEND, description="A repeated messageId starts no second task.")
    made = types.AgentCard(
        name="agent-comm",
        description="An agent of an agent-comm mesh. The token decides which, and gives its own card.",
        version="1",
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(
            streaming=True, push_notifications=False, extended_agent_card=True, extensions=[repeats]
        ),
        security_schemes={
            "bearer": types.SecurityScheme(http_auth_security_scheme=types.HTTPAuthSecurityScheme(scheme="bearer"))
        },
        security_requirements=[types.SecurityRequirement(schemes={"bearer": types.StringList()})],
        default_input_modes=_MODES,
        default_output_modes=_MODES,
    )
    if served:
        made.name, made.version = served.address, release.VERSION
        made.description = served.description or f"The agent {served.address} of an agent-comm mesh."
        for word in served.capabilities:
            made.skills.add(id=word, name=word, description=f"The agent has the capability {word}.", tags=[word])
    # A card must have a skill.
    if not made.skills:
        made.skills.add(id="message", name="Message", description=_ANY_MESSAGE, tags=["message"])
    return made


def response(url: str, served: Served | None) -> Response:
    return JSONResponse(agent_card_to_dict(card(url, served)), headers=NO_STORE)
