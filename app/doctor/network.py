"""Checks of the relay, its services, and the mesh as the relay sees it. No peer is called from here."""

import contextlib
import os
from collections.abc import Iterator

from agent_comm.crypto.encoding import Json
from agent_comm.doctor.findings import Finding, duration, explained, failure, first_few, note, ok, warning
from agent_comm.node import liveness
from agent_comm.node.a2a import callers
from agent_comm.node.agents import peer_list, secrets
from agent_comm.node.agents.directory import NOT_CALLED, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.presence import NOT_AT_BROKER, WITHOUT_BROKER
from agent_comm.node.home import Home, typed
from agent_comm.node.mesh import issued_codes
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.monitor import store
from agent_comm.node.spool import lock_holder
from agent_comm.node.spool.database import SpoolReader
from agent_comm.service import control, restart_check
from agent_comm.service.manager import wait_for

# A relay that has just started takes this long to get ready, or to hear that a peer does not answer.
STARTUP_SECONDS = 15.0
_NAMES_SHOWN = 10
_PROXY_LIMIT = "HTTP 413"

# By words in a peer's last error. The first match counts.
_REMEDIES = {
    _PROXY_LIMIT.lower(): "Raise the limit of the proxy in front of {name} to 8 MiB; in nginx: client_max_body_size 8m",
    "it refused this node": "Run agent-comm doctor on {name}. If this node was revoked: {leave}, then join again.",
    NOT_AT_BROKER.lower(): "Start the relay on {name}. agent-comm doctor there says more.",
    WITHOUT_BROKER.lower(): "Start this relay with the --nats that {name} has, or set nats.servers in config.toml.",
    "nats": "Check that the NATS cluster runs, and this relay's --nats and the [nats] table of config.toml.",
    "connection refused": "Start the relay on {name}, or check its --port. agent-comm doctor there says more.",
    "no address to call": "{name} has --no-listen or has never served. Start its relay, and let it call this one.",
    "another node": "Another node has that address now. Give the right one: {set_url}",
    "tls failed": "Mend the certificate of {name}, or give this relay its authority in SSL_CERT_FILE.",
    "": "Wake {name}, and let its port through the firewall; one direction is enough. If it has moved: {set_url}",
}


def _restart(home: Home, pid: int) -> str:
    if control.has_relay_service(home):
        return f"Restart it: {typed(home, 'service', 'install')}"
    return f"End process {pid}, and start the relay again."


def relay(home: Home, spool: SpoolReader | None) -> Iterator[Finding]:
    wait_for(lambda: liveness.relay_note(home) or not liveness.relay_is_running(home), STARTUP_SECONDS)
    running = liveness.relay_note(home)
    if not liveness.relay_is_running(home):
        remedy = liveness.serve_hint(home)
        if control.has_relay_service(home) or (spool and _needs_relay(spool)):
            yield failure("relay_not_running", "The relay is not running, so no mail leaves or arrives.", remedy)
        else:
            yield warning("relay_not_running", "The relay is not running. Mail on this device needs none.", remedy)
    elif running is None:
        yield failure("relay_hung", "The relay has started, but is not ready.", "Read its log, and restart it.")
    elif how := restart_check.hung(running):
        remedy = lock_holder.how_to_resume(running.pid) if running.is_suspended() else _restart(home, running.pid)
        yield failure("relay_hung", f"The relay ({running.where}) {how}.", remedy)
    elif what := restart_check.outdated(home, running.ready_at):
        message = f"The relay ({running.where}) is older than {what}."
        yield warning("relay_outdated", message, _restart(home, running.pid))
    else:
        yield ok(f"The relay is running ({running.where}).")


def _needs_relay(spool: SpoolReader) -> bool:
    if callers.exist(spool):
        return True
    with contextlib.suppress(AgentCommError):
        if secrets.list_names(spool)["count"]:
            return True
    with spool.read() as db:
        return db.row(store.HAS_REMOTE_WORK) is not None


def services(home: Home) -> Iterator[Finding]:
    manager = control.native()
    installed = manager.read_all(home)
    if installed and (why := manager.unavailable()):
        yield warning("no_service_manager", f"The services cannot be checked: {why}", "Try in a session of your own.")
        return
    for job in installed:
        about, pid = f"{job.name}, the {job.title},", manager.pid(job.name)
        again = f"Run: {typed(home, 'service', 'install', *(job.words[:2] if job.agent else ()))}"
        if not os.path.exists(job.python):
            yield failure("service_broken", f"{about} starts {job.python}, which no longer exists.", again)
        elif pid is None:
            yield failure("service_stopped", f"{about} is not running.", f"Its log: {manager.log(job)}. {again}")
        elif not manager.starts_by_itself(job.name):
            yield warning("service_disabled", f"{about} is disabled, so it will not start by itself.", again)
        elif job.agent and (what := restart_check.outdated(home, restart_check.started_at(pid))):
            yield warning("service_outdated", f"{about} is older than {what}.", again)
        else:
            yield ok(f"{about} is running under {manager.name}.")
    if installed and (caveat := manager.caveat()):
        yield explained("note", "service_limited", caveat)


def membership(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        roster, problem = Roster(db), db.meta("warning")
    revokers = {revocation.node: revocation.record.signer for revocation in roster.membership.revocations}
    if roster.me in revokers:
        remedy = f"To come back with new keys, run {typed(spool.home, 'leave')}, then setup with a new invitation."
        yield failure("revoked", f"This node was revoked from its mesh by {roster.name(revokers[roster.me])}.", remedy)
    elif problem:
        yield explained("failure", "copied" if roster.inside else "not_admitted", problem)
    elif not roster.peers:
        yield note("no_peers", "This node has no peers.", f"To add a device: {typed(spool.home, 'setup')}")
    present = set(map(roster.name, roster.membership.nodes))
    gone = roster.membership.ever.keys() - roster.membership.nodes if roster.inside else set()
    for node in sorted(gone, key=roster.name):
        if roster.name(node) in present:
            continue
        if node not in revokers:
            what = "is out, since the node that admitted it was revoked"
        else:
            what = "has left the mesh" if revokers[node] == node else f"was revoked by {roster.name(revokers[node])}"
        remedy = f"Mail to it is refused. To have it back: {typed(spool.home, 'invite')}"
        yield note("peer_revoked", f"{roster.name(node)} {what}.", remedy)


def guessed_codes(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        outcomes = issued_codes.outcomes(db)
    for outcome in outcomes:
        if outcome.state == "spent":
            age = duration(spool.clock() - (outcome.guessed_at or 0))
            message = f"{outcome.wrong_guess} That was {age} ago, and let nobody in."
            remedy = f"{issued_codes.IF_NOT_YOU} A token cannot be guessed: {typed(spool.home, 'invite')}"
            yield warning("code_guessed", message, remedy)


def peers_once_called(spool: SpoolReader) -> list[Json]:
    """The peers, after a wait for the relay's first call to each to succeed or fail."""
    wait_for(lambda: all(p["online"] or p["last_error"] for p in peer_list.list_peers(spool)["peers"]), STARTUP_SECONDS)
    return list(peer_list.list_peers(spool)["peers"])


def peers(spool: SpoolReader) -> Iterator[Finding]:
    """Checks each peer. Call it only while this node's relay works."""
    listed = peers_once_called(spool)
    with spool.read() as db:
        heard = {id: peer.last_heard for id, peer in Directory(db).peers.items()}
    hub = next((peer["name"] for peer in listed if peer["hub"] and peer["online"]), None)
    if healthy := [peer for peer in listed if peer["online"] and not peer["last_error"]]:
        names = [peer["name"] + (f" via {peer['via']}" if peer["via"] else "") for peer in healthy]
        yield ok(f"Online: {first_few(names, _NAMES_SHOWN)}.")
    if uncalled := [peer["name"] for peer in listed if peer["last_error"] == NOT_CALLED]:
        message = f"{first_few(uncalled, _NAMES_SHOWN)}: {NOT_CALLED}"
        yield note("not_checked", message, "Send one a message, or add a hub.")
    for peer in listed:
        name, error = peer["name"], peer["last_error"]
        if peer["online"] and error:
            remedy = f"Run agent-comm doctor on {name}. The mail is repeated meanwhile."
            remedy = _remedy(spool.home, peer) if _PROXY_LIMIT in error else remedy
            yield warning("peer_refuses_mail", f"{name} is online, but mail to it is held up. {error}", remedy)
        elif not peer["online"] and error != NOT_CALLED:
            last = f"last heard {duration(spool.clock() - at)} ago" if (at := heard.get(peer["id"])) else "never heard"
            message = f"{name} is unreachable ({last}). {error or 'The relay has not said why.'}"
            if held := hub or NOT_AT_BROKER in message:
                message += f" {hub or 'NATS'} holds its mail."
            yield (warning if held else failure)("peer_unreachable", message, _remedy(spool.home, peer))


def _remedy(home: Home, peer: Json) -> str:
    remedy = next(remedy for words, remedy in _REMEDIES.items() if words in (peer["last_error"] or "").lower())
    set_url = typed(home, "peers", "set-url", peer["name"], "URL")
    return remedy.format(name=peer["name"], set_url=set_url, leave=typed(home, "leave"))
