"""An agent on the official a2a-sdk's server, which does not know a repeated message."""

import asyncio
import contextlib
import socket
import threading
from dataclasses import dataclass, field

import uvicorn

from support import wait_until


@dataclass
class Served:
    url: str = ""
    seen: list = field(default_factory=list)
    """Each run of the agent, and each cancellation."""
    go_on: threading.Event = field(default_factory=threading.Event)
    """The messages "work" and "think" wait for this. The second has no task until then."""
    forgets: bool = False


def sdk_app(served):
    from a2a import types
    from a2a.helpers import proto_helpers as make
    from a2a.server import routes
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
    from starlette.applications import Starlette

    seen = served.seen

    async def held():
        while not served.go_on.is_set():
            await asyncio.sleep(0.01)

    class Store(InMemoryTaskStore):
        async def get(self, *arguments):
            return None if served.forgets else await super().get(*arguments)

    class Agent(AgentExecutor):
        async def execute(self, context, queue):
            seen.append(context)
            text = context.get_user_input()
            if text == "quick":
                return await queue.enqueue_event(make.new_text_message("no task needed"))
            if text == "think":
                await held()
            if context.current_task is None:
                await queue.enqueue_event(make.new_task_from_user_message(context.message))
            task = TaskUpdater(queue, context.task_id, context.context_id)
            if text == "work":
                await task.start_work()
                await held()
            if text == "slow":
                await task.start_work()
                await asyncio.Event().wait()
            ending = {"fail": task.failed, "reject": task.reject, "book": task.requires_input}.get(text)
            if ending:
                return await ending(task.new_agent_message([make.new_text_part(f"about {text}")]))
            files = [part for part in context.message.parts if part.HasField("raw")]
            turned = [types.Part(raw=p.raw[::-1], filename=p.filename, media_type=p.media_type) for p in files]
            await task.add_artifact(turned or [make.new_text_part(text)])
            return await task.complete()

        async def cancel(self, context, queue):
            seen.append(f"cancel {context.task_id}")
            await TaskUpdater(queue, context.task_id, context.context_id).cancel()

    def card(path, binding, version):
        # As behind a proxy or in a container, the card names an address at which the agent is not found.
        place = types.AgentInterface(
            url=f"http://127.0.0.1:1{path}", protocol_binding=binding, protocol_version=version
        )
        return types.AgentCard(name="test", supported_interfaces=[place])

    cards = {
        "": card("/rpc", "JSONRPC", "1.0"),
        "/old": card("/rpc", "JSONRPC", "0.3"),
        "/rest": card("/http", "HTTP+JSON", "1.0"),
        "/grpc": card("", "GRPC", "1.0"),
    }
    handler = DefaultRequestHandler(Agent(), Store(), cards[""])
    found = routes.create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True)
    for prefix, each in cards.items():
        found += routes.create_agent_card_routes(each, card_url=f"{prefix}/.well-known/agent-card.json")
    return Starlette(routes=found + routes.create_rest_routes(handler, path_prefix="/http"))


@contextlib.contextmanager
def serving():
    served = Served()
    config = uvicorn.Config(sdk_app(served), log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=0.1)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        served.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield served
        server.should_exit = True
        thread.join(30)
