"""What `setup` does. It is all planned first, with no change made, so that it can be shown before it is done."""

from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from agent_comm.crypto import codes
from agent_comm.crypto.codes import Code
from agent_comm.crypto.encoding import Json
from agent_comm.crypto.invitations import Invitation
from agent_comm.doctor import firewall, network
from agent_comm.hooks.clients import AUTO
from agent_comm.install import detect, installing
from agent_comm.install.config_files import APPROVING
from agent_comm.install.launch import Launch
from agent_comm.node import liveness, names, settings, urls, validation
from agent_comm.node.agents import peer_list, persons
from agent_comm.node.agents.directory import NOT_CALLED, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, shell_line, typed
from agent_comm.node.mesh import identity, issued_codes, keyring, pairing, tried_codes
from agent_comm.node.mesh.membership import GUEST, MEMBER
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.nats import cluster
from agent_comm.node.person import admin as person_admin
from agent_comm.node.settings import DiscoverySettings, Settings
from agent_comm.node.spool import migrations
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.reader import ReadOnlySpool
from agent_comm.service import control, jobs
from agent_comm.service.jobs import ServiceJob
from agent_comm.service.manager import wait_for
from agent_comm.transports.codes import Inviter, find, redeem
from agent_comm.transports.discovery import nearby
from agent_comm.transports.pairing import join

LINK_SECONDS = 30.0

_ADDRESSES_SHOWN = 4
_VERBS = {"installed": "Install and start", "updated": "Change and restart", "started": "Start", "restarted": "Restart"}


@dataclass
class SetupPlan:
    job: ServiceJob
    name: str | None
    url: str | None
    invitation: Invitation | None
    person: str | None = None
    joins: bool = False
    code: Code | None = None
    inviter: Inviter | None = None
    """With a `code`, the node that will give the `invitation` for it."""
    invites: bool = False
    service: control.ServicePlan | None = None
    clients: list[detect.DetectedClient] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    """A sentence for each change, except those to clients, which are offered one by one."""
    warnings: list[str] = field(default_factory=list)


def plan(
    job: ServiceJob,
    code_or_token: str | None,
    name: str | None,
    url: str | None,
    *,
    with_clients: bool,
    person: str | None = None,
) -> SetupPlan:
    given = None if code_or_token is None else codes.read(validation.text(code_or_token, "The invitation"))
    name = None if name is None else names.canonical(name, "A node's name")
    if url:
        url = ",".join(cluster.servers([url])) if cluster.is_server(url) else urls.base_url(url)
    planned = SetupPlan(job, name, url, given if isinstance(given, Invitation) else None)
    settings.check(job.home.config)
    if isinstance(given, Code):
        _plan_code(planned, given)
    alone = _plan_node(planned)
    if person is not None:
        _plan_person(planned, person)
    _plan_service(planned)
    has_relay = planned.service is not None or liveness.relay_is_running(job.home)
    if alone and given is None and has_relay and _can_be_joined(job):
        planned.invites = True
        planned.changes.append("Make an invitation for the next device.")
    if with_clients:
        _plan_clients(planned)
    return planned


def _can_be_joined(job: ServiceJob) -> bool:
    configured = Settings.load(job.home.config).table("nats", settings.NatsSettings()).servers
    return "--no-listen" not in job.words or "--nats" in job.words or bool(configured)


def is_newcomer(home: Home) -> bool:
    """Whether the node, if there is one, has neither invited nor joined."""
    settings.check(home.config)
    spool = ReadOnlySpool(home, Settings.load(home.config))
    if not spool.version():
        return not keyring.read_anchor(home).get("mesh")
    with spool.read() as db:
        return not db.meta("mesh")


def _plan_code(planned: SetupPlan, code: Code) -> None:
    """Finds the code's inviter, which spends nothing. A code that has brought its token before stands for that."""
    home, me = planned.job.home, ""
    spool = ReadOnlySpool(home, Settings.load(home.config))
    if spool.version():
        with spool.read() as db:
            me, before = db.meta("node"), tried_codes.recall(db, code)
        if before:
            planned.invitation, planned.url = Invitation.parse(before.token), planned.url or before.url
            return
    planned.code, planned.inviter = code, find(code, planned.url, spool.settings, me)


def _plan_node(planned: SetupPlan) -> bool:
    """Plans the node's creation, renaming and joining. Returns whether it has no peers yet."""
    home, invitation = planned.job.home, planned.invitation
    spool, roster = ReadOnlySpool(home, Settings.load(home.config)), None
    if spool.version():
        with spool.read() as db:
            roster, name, problem = Roster(db), db.meta("name"), db.meta("warning")
            if invitation:
                pairing.check_free(db, roster, invitation)
            elif planned.inviter:
                tried_codes.check_free(db, planned.inviter.id)
            elif problem and not roster.inside:
                raise AgentCommError(problem, code="not_allowed")
            if planned.name not in (None, name):
                identity.check_renaming(db)
                planned.changes.append(f"Rename the node {name} to {planned.name}.")
    elif (anchor := keyring.read_anchor(home)).get("name"):
        planned.changes.append(f"Give the node {anchor['name']}, whose spool is missing, an empty one.")
    else:
        planned.changes.append(f"Create the node {planned.name or identity.default_name(anchor)} in {home.path}.")
    alone = not (roster and roster.peers)
    if alone and (inviter := invitation or planned.inviter):
        planned.joins = True
        planned.changes.append(f"Join the mesh of the node at {planned.url or ' or '.join(inviter.urls)}.")
    return alone


def _plan_person(planned: SetupPlan, person: str) -> None:
    name, home = person_admin.checked_name(person), planned.job.home
    spool = ReadOnlySpool(home, Settings.load(home.config))
    # An older spool has no persons, and is upgraded only when the plan is carried out.
    if spool.version() == migrations.VERSION:
        with spool.read() as db:
            if persons.is_person(db, names.canonical(name)):
                return
            person_admin.check_free(db, names.canonical(name))
    planned.person = name
    planned.changes.append(f"Add the person {name}, whom agents can ask.")


def add_person(spool: Spool, name: str, say: Callable[[str], None]) -> str:
    """Adds a person, says what they can do next, and returns their address."""
    added = person_admin.add(spool, name)
    for line in [*person_admin.welcome(spool.home, added["address"]), *filter(None, [added.get("warning")])]:
        say(line)
    return str(added["address"])


def lacks_person(spool: Spool) -> bool:
    with spool.read() as db:
        return not persons.of_mesh(Directory(db)) and db.meta("role") != GUEST


def _plan_service(planned: SetupPlan) -> None:
    job, manager = planned.job, control.native()
    try:
        planned.service = control.plan(job)
    except AgentCommError as error:
        if error.code not in ("no_service_manager", "relay_running"):
            raise
        # No warning if the relay already runs and there is no manager that could run it instead.
        if error.code == "relay_running" or not liveness.relay_is_running(job.home):
            planned.warnings.append(error.message)
        return
    if verb := _VERBS.get(planned.service.action):
        runs = shell_line("agent-comm", *job.words)
        planned.changes.append(f"{verb} the service {manager.path(job.name)}, which runs: {runs}")
    planned.warnings += filter(None, (manager.caveat(), jobs.environment_warning()))


def _plan_clients(planned: SetupPlan) -> None:
    """Offers each client that lacks agent-comm. One that has it is left as it is, whichever node it uses."""
    home = planned.job.home
    for client in detect.installed_clients(home):
        if client.error:
            planned.warnings.append(client.error.message)
        elif not client.entries:
            planned.clients.append(client)
        elif not client.entries[0].is_for(home):
            command = typed(home, "install", client.name)
            planned.warnings.append(f"{client.name} uses another node. For this one: {command}")


def describe_client_change(client: detect.DetectedClient) -> str:
    approving = ", with its mail tools approved ahead" * (client.name in APPROVING)
    return f"Add agent-comm to {client.name}{approving}: {', '.join(str(file.path) for file in client.files)}"


def carry_out(spool: Spool, planned: SetupPlan, say: Callable[[str], None]) -> Json:
    """Carries out the plan. It joins before it installs, so that a refused invitation leaves no service behind."""
    if planned.name:
        with spool.write() as tx:
            identity.rename(tx, planned.name)
    if planned.code and planned.joins:
        redeemed = redeem(spool, planned.code, planned.url, planned.inviter)
        planned.invitation, planned.url = Invitation.parse(redeemed.token), redeemed.url
    if planned.invitation and planned.joins:
        joined = join(spool, planned.invitation.token, None, planned.url)
        say(f"Joined as {joined['name']} ({joined['role']}).")
    person = add_person(spool, planned.person, say) if planned.person else None
    service = control.apply(spool, planned.service) if planned.service else None
    if service:
        say(f"The relay is running as the service {service['name']}.")
    added = []
    for client in planned.clients:
        try:
            notes = installing.run(Launch(client.name, spool.home, AUTO)).notes
        except AgentCommError as error:
            planned.warnings.append(error.message)
        else:
            added.append(client.name)
            say(" ".join([f"Added agent-comm to {client.name}.", *notes, installing.next_step(client.name)]))
    running = liveness.relay_is_running(spool.home)
    planned.warnings += firewall.warnings(spool.home)
    peers = _check_peers(spool, planned, say) if running else peer_list.list_peers(spool)["peers"]
    with spool.read() as db:
        node = {"name": db.meta("name"), "id": db.meta("node"), "home": str(spool.home.path)}
    facts = {**node, "service": service, "relay_running": running, "clients": added, "peers": peers, "person": person}
    return facts | _next_step(spool, planned, peers, running=running)


def _check_peers(spool: Spool, planned: SetupPlan, say: Callable[[str], None]) -> list[Json]:
    if planned.invitation and planned.joins:
        id = planned.invitation.inviter

        def unreached_inviter() -> Json | None:
            peers = peer_list.list_peers(spool)["peers"]
            inviter = next((p for p in peers if p["id"] == id and not p["online"]), None)
            # In a large mesh the relay has no reason to call the inviter, and any online peer shows that it works.
            uncalled = inviter and inviter["last_error"] == NOT_CALLED
            return None if uncalled and any(p["online"] for p in peers) else inviter

        if not wait_for(lambda: not unreached_inviter(), LINK_SECONDS) and (inviter := unreached_inviter()):
            cause = " ".join(filter(None, (inviter["last_error"], f"See: {typed(spool.home, 'doctor')}")))
            message = f"This node has joined, but its relay does not reach {inviter['name']}. {cause}"
            raise AgentCommError(message, code="unreachable")
    for peer in (found := network.peers_once_called(spool)):
        say(f"{peer['name']} is {'online.' if peer['online'] else 'offline.'} {peer['last_error'] or ''}".rstrip())
    return found


def _next_step(spool: Spool, planned: SetupPlan, peers: list[Json], *, running: bool) -> Json:
    home = spool.home
    if not running:
        then = "" if peers else f"\nThen, for the next device's command: {typed(home, 'setup')}"
        return {"next": f"Start the relay, and keep it running:\n  {typed(home, *planned.job.words)}{then}"}
    if peers:
        with spool.read() as db:
            more = f"\nTo add a device, run {typed(home, 'invite', '--code')} here, and there: agent-comm setup CODE"
            more *= db.meta("role") == MEMBER
        return {"next": f"To see whom you can write to: {typed(home, 'agents')}{more}"}
    try:
        token = pairing.invite(spool)["token"] if planned.invites else None
    except AgentCommError as error:
        if error.code != "not_listening":
            raise
        token = None
    if token is None:
        return {"next": f"This relay has no open port. Set up one that has, then here: {typed(home, 'setup', 'CODE')}"}
    if all(urls.is_loopback(urlsplit(url).hostname or "") for url in Invitation.parse(token).urls):
        planned.warnings.append("This relay has only a loopback address, so other devices cannot reach it.")
    if (code := issued_codes.add(spool, token)) is None:
        return {"token": token, "next": f"On the next device, within 15 minutes:\n  agent-comm setup {token}"}
    return {"code": code.text, "token": token, "next": instructions(spool, token, code.text)}


def instructions(spool: Spool, token: str, code: str) -> str:
    """What to type on the next device. The token's command stays the last line, which scripts take from `setup`."""
    first, *others = Invitation.parse(token).http_urls[:_ADDRESSES_SHOWN]
    with_url = shell_line("agent-comm", "setup", code, "--url", urls.shortest(first))
    is_announced = nearby.has_mdns(spool.settings.table("discovery", DiscoverySettings()))
    if is_announced and not urls.is_loopback(urlsplit(first).hostname or ""):
        by_code = [f"  agent-comm setup {code}", "If it does not find this device:", f"  {with_url}"]
    else:
        by_code = [f"  {with_url}"]
    if others:
        by_code.append(f"This device's other addresses, for --url: {', '.join(map(urls.shortest, others))}")
    by_token = ["Or paste the token, which an older release needs:", f"  agent-comm setup {token}"]
    return "\n".join(["On the next device, within 15 minutes:", *by_code, *by_token])
