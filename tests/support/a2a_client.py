"""The official a2a-sdk's client, on a relay."""

import contextlib
import uuid

import httpx


@contextlib.asynccontextmanager
async def official_client(node, token, *, streaming=False, version="1.0"):
    from a2a.client import A2ACardResolver, ClientConfig, create_client

    async with httpx.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=60) as http:
        card = await A2ACardResolver(http, f"{node.url}/a2a").get_agent_card()
        (chosen,) = (each for each in card.supported_interfaces if each.protocol_version == version)
        card.supported_interfaces[0].CopyFrom(chosen)
        del card.supported_interfaces[1:]
        yield await create_client(card, ClientConfig(httpx_client=http, streaming=streaming))


def request(text, *parts, at_once=False, **ids):
    from a2a import types

    ids.setdefault("message_id", str(uuid.uuid4()))
    message = types.Message(role="ROLE_USER", parts=[types.Part(text=text), *parts], **ids)
    return types.SendMessageRequest(message=message, configuration={"return_immediately": at_once})


async def events(stream):
    return [event async for event in stream]


async def send(client, *arguments, **options):
    (event,) = await events(client.send_message(request(*arguments, **options)))
    return event.task


def state(holder):
    from a2a import types

    return types.TaskState.Name(holder.status.state).removeprefix("TASK_STATE_").lower()
