"""The two calls that a command makes itself, with or without a running relay: joining a mesh, and leaving it."""

import asyncio
import contextlib

from agent_comm.crypto import codes
from agent_comm.crypto.encoding import Json
from agent_comm.crypto.errors import Refused
from agent_comm.node import firewall, names, settings, urls, validation
from agent_comm.node.agents.directory import BROKER
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import store
from agent_comm.node.federation.auth import Declined, RequestSigner
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.federation.wire import JOIN_PATH, SYNC_PATH, Sync
from agent_comm.node.mesh import admin, identity, pairing
from agent_comm.node.mesh.cards import COPIED_WARNING
from agent_comm.node.nats import cluster
from agent_comm.node.spool.database import Spool
from agent_comm.transports.codes import redeem
from agent_comm.transports.http import peer

_JOIN_SECONDS = 40.0
_FAREWELL_SECONDS = 10.0


def join(spool: Spool, code_or_token: str, name: str | None = None, url: str | None = None) -> Json:
    given = codes.read(validation.text(code_or_token, "The invitation"))
    if not isinstance(given, codes.Code):
        return _join(spool, given.token, name, url)
    name = name and names.canonical(name, "A node's name")
    redeemed = redeem(spool, given, url)
    return _join(spool, redeemed.token, name, redeemed.url)


def _join(spool: Spool, token: str, name: str | None, url: str | None) -> Json:
    """Joins a mesh through the inviter's URLs or, if none answers, through NATS."""
    application = pairing.apply(spool, token, name)
    given = [url] if url else application.invitation.urls
    servers = cluster.servers(filter(cluster.is_server, given))
    candidates = [urls.base_url(place) for place in given if not cluster.is_server(place)]
    signer = RequestSigner(application.keys.identity, application.invitation.inviter)

    async def through_nats(application: pairing.Application) -> tuple[bytes, None]:
        from agent_comm.transports.nats import pairing as nats_pairing

        return await nats_pairing.join(spool, application, servers, chosen=bool(url)), None

    async def call(application: pairing.Application, candidates: list[str]) -> tuple[bytes, str | None]:
        try:
            connection = await peer.connect(signer, candidates, spool.settings.limits.request_bytes)
        except AgentCommError as error:
            if servers:
                try:
                    return await through_nats(application)
                except AgentCommError as failure:
                    if not candidates or isinstance(failure, Refused):
                        raise
                    raise AgentCommError(f"{error.message} {failure.message}", code=failure.code) from None
            hint = " A NATS server's address begins with nats://." if url and "://" not in url else ""
            hint += firewall.after_timeout(candidates) if peer.TIMED_OUT in error.message else ""
            raise AgentCommError(
                f"Cannot reach the inviting node. {error.message} Check that its relay runs and that no firewall is in "
                f"the way, or give another of its addresses with --url.{hint}",
                code=error.code,
            ) from None
        try:
            return await connection.call(JOIN_PATH, application.body, _JOIN_SECONDS), connection.url
        finally:
            await connection.close()

    answer, reached_at = asyncio.run(call(application, candidates))
    joined = pairing.complete(spool, application, answer, reached_at)
    # This only spares the inviter a wait for this node's relay.
    with contextlib.suppress(AgentCommError):
        if again := pairing.follow_up(spool, application):
            asyncio.run(call(again, [reached_at]) if reached_at else through_nats(again))
    if reached_at is None and not _uses_nats(spool):
        hint = f"This node joined through NATS, so its relay needs --nats {','.join(servers)} too."
        joined["warning"] = f"{hint} {joined.get('warning', '')}".rstrip()
    return joined


def _uses_nats(spool: Spool) -> bool:
    with spool.read() as db:
        return bool(db.meta(urls.NATS_SERVERS) or spool.settings.table("nats", settings.NatsSettings()).servers)


def leave(spool: Spool) -> Json:
    """Leaves the mesh. It tells the peers that can be reached, who tell the rest, and leaves even if none can."""
    with spool.read() as db:
        identity.check_spool(db)
        name = db.meta("name")
        had_peers, may_be_copy = db.row(store.HAS_PEERS) is not None, db.meta("warning") == COPIED_WARNING
    told: list[str] = []
    # A goodbye is a revocation, and a copy's would put the other device out too.
    if not may_be_copy:
        try:
            told = asyncio.run(_say_goodbye(SyncProtocol(spool)))
        except AgentCommError:
            # Without its keys a node cannot say goodbye, and starting afresh is the very remedy for that.
            may_be_copy = True
    result = {"success": True, "name": name, "id": admin.replace_identity(spool), "told": told}
    if had_peers and not told:
        remedy = f"If another device still runs as {name}, leave it so. Otherwise, on" if may_be_copy else "On"
        result["warning"] = (
            f"No peer could be told, so they still list this node. {remedy} one: agent-comm peers revoke {name}"
        )
    return result


async def _say_goodbye(protocol: SyncProtocol) -> list[str]:
    """Sends this node's own revocation to every peer, and returns the names of those that took it."""
    roster, limit = protocol.roster, protocol.spool.settings.limits.request_bytes
    if not roster.peers:
        return []
    records = [*roster.membership.records(), admin.revocation(roster, protocol.keys, roster.me)]
    body = Sync(roster.epoch, limit, [], [record.to_wire() for record in records]).encode()

    async def tell(node: str) -> bool:
        try:
            connection = await peer.connect(RequestSigner(protocol.keys.identity, node), protocol.urls(node), limit)
            try:
                await connection.call(SYNC_PATH, body, _FAREWELL_SECONDS)
            finally:
                await connection.close()
        except AgentCommError as error:
            # A peer that has taken the revocation refuses the very request that brought it.
            return isinstance(error, Declined) and error.code == "revoked"
        return False

    nodes = sorted(roster.peers)
    heard = await asyncio.gather(*map(tell, nodes))
    told = sorted(roster.name(node) for node, did in zip(nodes, heard, strict=True) if did)
    with protocol.spool.read() as db:
        servers = db.meta(urls.NATS_SERVERS).split()
    if servers:
        from agent_comm.transports.nats.pairing import say_goodbye

        with contextlib.suppress(AgentCommError):
            await say_goodbye(protocol, servers, records[-1])
            told.append(BROKER)
    return told
