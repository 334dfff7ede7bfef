"""/dashboard. Until someone opens it, these routes are all that there is of it."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from agent_comm.relay.context import Relay

if TYPE_CHECKING:
    from agent_comm.relay.dashboard.api import Api


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    with contextlib.ExitStack() as stack:

        @functools.cache
        def api() -> "Api":
            from agent_comm.relay.dashboard.api import Api

            return stack.enter_context(contextlib.closing(Api(relay)))

        async def call(request: Request) -> Response:
            return await api().answer(request)

        async def file(request: Request) -> Response:
            from agent_comm.relay.dashboard import files

            return files.answer(request.path_params.get("name", "index.html"))

        async def add_slash(request: Request) -> Response:
            # Relative, like every URL of the page, since a proxy may have taken a prefix off the path.
            return RedirectResponse("dashboard/")

        relay.app.add_route("/dashboard", add_slash)
        relay.app.add_route("/dashboard/", file)
        relay.app.add_route("/dashboard/{name}", file)
        relay.app.add_route("/dashboard/api/{action}", call, ["POST"])
        yield
