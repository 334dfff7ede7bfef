"""The demo's second part: a branch is handed to a machine that sleeps, and commits come back."""

import contextlib
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from agent_comm.client import Client
from agent_comm.demo import script
from agent_comm.demo.devices import Device, expect, failed
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.mail.messages import Draft
from agent_comm.node.person import inbox, writing

Tell = Callable[[str], None]

_AGENT = shlex.join([sys.executable, "-P", "-m", "agent_comm.demo.agent"])


def _git(repository: Path, *arguments: str) -> str:
    done = subprocess.run([*script.GIT, "-C", repository, *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise failed(f"git {arguments[0]} said: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode().strip()


def _commit(repository: Path, name: str, text: str, subject: str) -> None:
    (repository / name).write_text(text)
    _git(repository, "add", name)
    _git(repository, "commit", "--message", subject)


def _clones(folder: Path) -> tuple[Path, Path]:
    """The project on laptop, with a branch that was never pushed, and on desk."""
    ours, theirs = folder / "shop-on-laptop", folder / "shop-on-desk"
    _git(folder, "init", theirs.name)
    _commit(theirs, script.MODULE, script.STUB, "Start the export")
    _git(folder, "clone", theirs.name, ours.name)
    _git(ours, "checkout", "-b", "export")
    _commit(ours, script.TEST_MODULE, script.TEST, "Test the export")
    return ours, theirs


def _await_hub(agent: Client, id: str, move: str) -> None:
    """Waits until a handoff's move has been made, and the hub holds it and its files."""

    def is_held() -> bool:
        shown = agent.handoffs.show(id)
        is_made = any(entry["move"] == move for entry in shown.get("files", ()))
        return is_made and "outbound" not in shown.get("in_transit", {}).values()

    expect(f"the hub to take the {move}", is_held)


def _be_the_person(tell: Tell, hub: Device, id: str) -> None:
    with contextlib.closing(open_spool(Home(hub.home))) as spool:
        expect("the agent to ask for permission", lambda: inbox.threads(spool)["threads"])
        (asked,) = inbox.threads(spool)["threads"]
        tell(f'   ada\'s inbox has "{asked["subject"]}" from {asked["from"]}. With a phone signed in, it would buzz')
        tell("10. The demo answers as ada: she sends a correction, and allows the command.")
        writing.send(spool, "ada", Draft("coder@desk", script.CORRECTION, conversation_id=id))
        writing.answer(spool, asked["id"], "Allow")


def play(tell: Tell, folder: Path, laptop: Device, desk: Device, hub: Device) -> None:
    ours, theirs = _clones(folder)
    ana, coder = laptop.client("ana"), desk.client("coder", "code")
    tell("7. A hub joins, which stays on and has the inbox of the person ada. Then desk goes to sleep.")
    hub.run("init", "--name", hub.name)
    hub.run("join", laptop.run("invite")["token"])
    hub.run("person", "add", "ada")
    tell(f"   hub listens at {hub.start('--hub')}")
    expect("desk to learn of ada", lambda: any(agent["address"] == "ada@hub" for agent in coder.discover()))
    expect("laptop to learn of coder", lambda: ana.discover("code"))
    expect("the hub to learn of coder", lambda: hub.run("agents", "--capability", "code")["count"])
    desk.stop()

    tell("8. ana hands her branch to coder@desk, and closes the laptop.")
    offer = ("ana", "coder@desk", "Make the export's test pass", "--branch", "export", "--repo", str(ours))
    id = laptop.run("handoff", "offer", *offer)["handoff_id"]
    _await_hub(ana, id, "offer")
    laptop.stop()
    tell(f"   the hub holds {id} and its commit, sealed")

    tell("9. desk wakes, and the mail starts its coding agent in a worktree.")
    tell("   this agent is scripted, so no model or account is used. Yours might be: --acp claude")
    desk.start()
    desk.start_bridge("coder", "--acp", _AGENT, "--cwd", str(theirs), "--worktree")
    _be_the_person(tell, hub, id)
    _await_hub(coder, id, "submit")
    desk.stop()
    tell("   the agent did both. coder submitted its commits, and desk sleeps again")

    tell("11. The laptop opens.")
    laptop.start()
    expect("the submission", lambda: [each["status"] for each in ana.handoffs.show(id)["files"]] == ["here"] * 2)
    branch = laptop.run("handoff", "fetch", id, "ana", "--repo", str(ours))["branch"]
    subjects = _git(ours, "log", "--reverse", "--format=%s", f"export..{branch}").splitlines()
    if subjects != [script.FIRST_SUBJECT, script.SECOND_SUBJECT]:
        raise failed(f"{branch} should have the agent's two commits, and has {subjects}.")
    tell(f"   handoff fetch made the branch {branch}: {'; '.join(subjects)}")
    for line in filter(None, ana.handoffs.show(id)["proof"].splitlines()):
        tell(f"   proof: {line}")
