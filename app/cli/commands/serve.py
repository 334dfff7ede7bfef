"""The `serve` command, which runs the relay."""

import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import CURRENT, the_home, the_spool
from agent_comm.crypto.encoding import Json
from agent_comm.node import urls
from agent_comm.node.errors import InvalidInput


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on; by default every one.")] = "0.0.0.0",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = urls.DEFAULT_PORT,
    advertise: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Give peers this URL instead of this device's addresses.")
    ] = None,
    hub: Annotated[bool, typer.Option("--hub", help="Also hold sealed mail for nodes that are away.")] = False,
    no_listen: Annotated[bool, typer.Option("--no-listen", help="Open no port: only call others.")] = False,
    nats: Annotated[
        list[str] | None, typer.Option(metavar="URL[,URL]", help="Also reach nodes through this NATS cluster.")
    ] = None,
) -> None:
    """Run the relay, which moves mail between nodes. Local mail does not need it."""
    from agent_comm.cli import logs
    from agent_comm.mcp import http
    from agent_comm.node import settings
    from agent_comm.node.nats import cluster
    from agent_comm.relay import daemon, tasks
    from agent_comm.relay.context import Options, Relay
    from agent_comm.upgrade.restarting import Successor

    if no_listen and advertise:
        raise InvalidInput("A relay with --no-listen has no address to advertise. Leave out one of the two.")
    servers = cluster.servers(nats or ())
    if nats and not servers:
        raise InvalidInput("--nats is empty. Give a server's URL, like nats://192.0.2.7:4222.")
    options = Options(host, port, tuple(map(urls.base_url, advertise or ())), hub, not no_listen, servers)

    successor = Successor()

    @contextlib.asynccontextmanager
    async def until_replaced(relay: Relay) -> AsyncIterator[None]:
        async def watch() -> None:
            await successor.wait(relay.spool)
            relay.stop()

        async with tasks.running(watch()):
            yield

    def ready(facts: Json) -> None:
        if facts["port"] and not port:
            successor.arguments += ["--port", str(facts["port"])]
        where = f"at {' '.join(facts['urls'])}" if facts["urls"] else "with no open port"
        output.result(facts, f"Serving {facts['name']}{', a hub,' * hub} {where}")

    settings.check(the_home().config)
    logs.start()
    with successor.taking_over():
        if daemon.serve(the_spool(), options, ready, extra=[http.service, until_replaced]):
            return
    if successor.is_due:
        CURRENT.get().close()
        successor.start()
