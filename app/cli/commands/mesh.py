"""Commands for this node's identity, and for the other nodes of its mesh."""

import sys
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import read_stdin, the_spool
from agent_comm.node import urls
from agent_comm.node.agents import peer_list

peers_app = typer.Typer()
keys_app = typer.Typer(help="Replace this node's encryption key.", no_args_is_help=True)

NodeName = Annotated[str, typer.Argument(metavar="NODE", help="A node's name, name~idprefix or id.")]


def init(name: Annotated[str | None, typer.Option(metavar="NODE", help="Default: the host name.")] = None) -> None:
    """Create this node, or name it before it joins a mesh. Optional: any command creates it."""
    from agent_comm.node.mesh import identity

    with the_spool().write() as tx:
        if name is not None:
            identity.rename(tx, name)
        node = {"success": True, "name": tx.meta("name"), "id": tx.meta("node"), "home": str(tx.home.path)}
    output.result(node, f"Node: {node['name']}\nID: {node['id']}\nHome: {node['home']}")


def invite(
    guest: Annotated[
        bool, typer.Option("--guest", help="For someone else's machine: it cannot admit or revoke.")
    ] = False,
    share: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="The guest sees and reaches only this agent. May be repeated."),
    ] = None,
    code: Annotated[
        bool, typer.Option("--code", help="Print a short code that can be read aloud, and at a terminal wait for it.")
    ] = False,
) -> None:
    """Print a token or a short code that lets one device join, within 15 minutes."""
    from agent_comm.node.mesh import issued_codes, pairing

    invitation = (issued_codes if code else pairing).invite(the_spool(), guest=guest, share=share or ())
    output.result(invitation, invitation["code" if code else "token"])
    if output.as_json():
        return
    if guest:
        print(output.line(invitation["rights"]), file=sys.stderr)
    if not code:
        hint = "agent-comm setup TOKEN, or only to join: agent-comm join TOKEN"
        print(f"On the other device, within 15 minutes: {hint}", file=sys.stderr)
        return
    from agent_comm import setup_plan
    from agent_comm.cli import inviting

    print(setup_plan.instructions(the_spool(), invitation["token"], invitation["code"]), file=sys.stderr)
    if inviting.is_watched():
        inviting.await_joiner(the_spool(), invitation["code"])


def join(
    token: Annotated[list[str], typer.Argument(metavar="CODE|TOKEN", help="From invite, or - to read it from stdin.")],
    name: Annotated[str | None, typer.Option(metavar="NODE", help="Join under this name.")] = None,
    url: Annotated[str | None, typer.Option(help="The inviter's address, if it is not found by itself.")] = None,
) -> None:
    """Join the mesh of the device that made a code or a token."""
    from agent_comm.transports import pairing

    # A code with spaces, or a token that was wrapped on its way, arrives as several words.
    joined = pairing.join(the_spool(), read_stdin() if token == ["-"] else " ".join(token), name, url)
    output.result(joined, f"Joined as {joined['name']} ({joined['role']}). Peers: {', '.join(joined['peers'])}")


def leave() -> None:
    """Leave the mesh and start afresh with new keys. Agents and mail stay."""
    from agent_comm.transports import pairing

    left = pairing.leave(the_spool())
    output.result(left, "Left the mesh." + (f" Told: {', '.join(left['told'])}" if left["told"] else ""))


@peers_app.callback(invoke_without_command=True)
def peers(ctx: typer.Context) -> None:
    """List the other nodes, and why one cannot be reached."""
    if ctx.invoked_subcommand is not None:
        return
    from agent_comm.node.supervision import grants

    found, supervision = peer_list.list_peers(the_spool()), grants.listing(the_spool())
    reads, is_read = ({each["id"] for each in supervision[key]} for key in ("supervisors", "supervised"))
    rows = []
    for peer in found["peers"]:
        peer |= {"supervisor": peer["id"] in reads, "supervised": peer["id"] in is_read}
        state = "offline" if not peer["online"] else f"online via {peer['via']}" if peer["via"] else "online"
        role = "restricted " * peer["restricted"] + peer["role"] + ", hub" * peer["hub"]
        role += ", reads this node" * peer["supervisor"] + ", read from here" * peer["supervised"]
        rows.append((peer["name"], role, state, peer["id"][:8], peer["release"], peer["last_error"]))
    # A warning has its own next step: a revoked node cannot invite.
    empty = "No peers." if found.get("warning") else "No peers. Add a device with: agent-comm invite"
    output.listing(found, ("NAME", "ROLE", "STATE", "ID", "RELEASE", "LAST ERROR"), rows, empty)


@peers_app.command()
def revoke(
    node: NodeName,
    with_invited: Annotated[bool, typer.Option("--with-invited", help="Also void the nodes that it admitted.")] = False,
) -> None:
    """Put a node out of the mesh, for good."""
    from agent_comm.node.mesh import admin

    done = admin.revoke(the_spool(), node, with_invited=with_invited)
    lines = [f"Revoked: {done['name']}"]
    if done["voided"]:
        lines.append(f"Out with it, until invited again: {', '.join(done['voided'])}")
    if done["kept"]:
        lines.append(f"These came in through it, and stay; revoke any that you do not know: {', '.join(done['kept'])}")
    output.result(done, "\n".join(lines))


@peers_app.command()
def replace(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A node that was revoked or has left.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The node that takes its place. It may have its name.")],
    expired: Annotated[bool, typer.Option("--expired", help="Also send on mail whose TTL has ended.")] = False,
) -> None:
    """Send this node's mail for OLD's agents on to their namesakes on NEW, which also take their places in teams."""
    from agent_comm.cli import teamwork
    from agent_comm.node.team import successors

    teamwork.replace_result(successors.replace_node(the_spool(), old, new, expired=expired))


@peers_app.command("set-url")
def set_url(
    node: NodeName,
    url: Annotated[str, typer.Argument(metavar="URL", help="Such as http://192.0.2.7:8420; empty to undo.")],
) -> None:
    """Try this address for a node before any other."""
    from agent_comm.node.mesh import admin

    done = admin.set_url(the_spool(), node, urls.base_url(url) if url.strip() else None)
    output.result(done, f"{done['name']}: {done['url'] or 'the addresses on its card'}")


@keys_app.command()
def rotate() -> None:
    """Replace the encryption key. Mail on its way still opens, and the node's id stays."""
    from agent_comm.node.mesh import rotation

    key = rotation.rotate(the_spool())
    output.result({"success": True, "key_id": key}, f"New encryption key: {key}")
