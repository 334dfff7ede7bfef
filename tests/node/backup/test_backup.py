import contextlib
import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from agent_comm.node.agents import secrets, token_admin
from agent_comm.node.agentspool import api
from agent_comm.node.backup import create, restore
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.liveness import RELAY_FILES, RelayLock
from agent_comm.node.mail import inbox, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import admin, identity, keyring, pairing, rotation
from agent_comm.node.spool import migrations
from support import refused
from support.api import signed
from support.files import posix_only
from support.nodes import cli
from support.teams import gather, trio

pytestmark = pytest.mark.platform

FROZEN = Path(__file__).parents[1] / "backups"


def save(device):
    create.save(device.home, path := device.network.folder / f"{device.name}.backup")
    return path


def lose_and_restore(device, path, *, replace=False):
    device.stop()
    device.spool.close()
    if not replace:
        shutil.rmtree(device.home.path)
    done = restore.restore(device.home, path, replace=replace, clock=device.network.clock)
    device.open()
    device.start()
    return done


def bodies(device, agent):
    return [message.body for message in device.poll(agent)]


def key_ids(spool):
    with spool.read() as db:
        keys = identity.load_keys(db)
    return keys.current.id, set(keys.by_id)


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    """The bytes of a small backup."""
    folder = tmp_path_factory.mktemp("good")
    with contextlib.closing(open_spool(Home(folder / "home"))) as spool:
        send.send(spool, "ana", Draft("ana", "kept"))
    (folder / "home/config.toml").write_text("ttl_hours = 5\n")
    create.save(Home(folder / "home"), folder / "file")
    return (folder / "file").read_bytes()


def repack(good, path, members=(), *, listed=True, **changes):
    """A backup with other members or another manifest. A member of None is left out."""
    path.write_bytes(good)
    with zipfile.ZipFile(path) as old:
        contents = {name: old.read(name) for name in old.namelist()}
    manifest = json.loads(contents.pop("manifest.json"))
    contents = {name: data for name, data in (contents | dict(members)).items() if data is not None}
    if listed:
        manifest["files"] = {n: {"size": len(d), "sha256": hashlib.sha256(d).hexdigest()} for n, d in contents.items()}
    with zipfile.ZipFile(path, "w") as new:
        for name, data in (contents | {"manifest.json": json.dumps(manifest | changes)}).items():
            new.writestr(name, data)
    return path


# What a restored node does in its mesh


def test_peers_send_again_what_is_open_and_learn_the_truth_about_the_rest(network):
    laptop, desk = network.mesh("laptop", "desk")
    laptop.register("ana"), desk.register("bob")
    network.settle(2)
    leased, theirs = laptop.send("ana", "bob", "leased"), desk.send("bob", "ana", "outbound")
    network.call(laptop, desk.id, "pull"), laptop.protocol.refresh(), network.call(laptop, desk.id, "push")
    assert bodies(desk, "bob") == ["leased"]
    path = save(desk)
    later = laptop.send("ana", "bob", "later")
    network.settle()
    assert bodies(laptop, "ana") == ["outbound"]
    laptop.ack("ana", theirs)
    network.settle()

    lose_and_restore(desk, path)
    epoch = desk.protocol.roster.epoch
    network.settle()
    assert [(m.body, m.attempt) for m in desk.poll("bob")] == [("leased", 1), ("later", 1)]
    desk.ack("bob", leased, later)
    network.settle()
    assert [laptop.status(leased), laptop.status(later), desk.status(theirs)] == ["acked"] * 3
    assert bodies(laptop, "ana") == []
    assert laptop.protocol.roster.cards[desk.id].epoch == desk.protocol.roster.epoch == epoch


def test_mail_at_a_hub_for_a_key_that_the_backup_lacks_is_sealed_again_and_no_old_key_is_offered(network):
    hub = network.add("hub", hub=True)
    laptop, desk = network.add("laptop", hub), network.add("desk", hub)
    network.partition([laptop], [desk])
    network.settle()
    old, path = key_ids(desk.spool)[0], save(desk)
    rotation.rotate(desk.spool)
    network.settle()
    desk.stop()
    id = laptop.send("ana", "bob@desk", "sealed to a lost key")
    network.settle()
    assert laptop.status(id) == "relayed"
    lose_and_restore(desk, path)
    network.settle(8)
    assert bodies(desk, "bob") == ["sealed to a lost key"]
    assert key_ids(desk.spool)[0] != old and old in key_ids(desk.spool)[1]


def test_restoring_again_and_again_is_not_taken_for_a_clone(network):
    laptop, desk = network.mesh("laptop", "desk")
    path = save(desk)
    for number in range(5):
        lose_and_restore(desk, path)
        network.settle(2)
        id = laptop.send("ana", "bob@desk", str(number))
        network.settle(2)
        assert laptop.status(id) == "queued"
    assert bodies(desk, "bob") == list("01234")
    assert not desk.value("SELECT value FROM meta WHERE key = 'warning'")


def test_a_restored_node_learns_who_came_and_went_and_its_old_invitations_are_void(network):
    laptop, desk, thief = network.mesh("laptop", "desk", "thief")
    token, path = pairing.invite(desk.spool)["token"], save(desk)
    admin.revoke(desk.spool, "thief")
    network.add("pi", laptop)
    network.settle()
    thief.stop()
    lose_and_restore(desk, path)
    network.settle()
    assert set(desk.peers()) == {"laptop", "pi"}
    late = network.add("late")
    with pytest.raises(Exception, match="invitation"):
        pairing.admit(desk.spool, desk.protocol.keys, late.id, pairing.apply(late.spool, token, None).body)


def test_a_space_whose_leader_is_restored_gets_back_the_events_of_other_nodes(network):
    ana, bob, cy = trio(network)
    gather(network, ana, bob, cy)
    path = save(ana.device)
    bob.spaces.leave("build")
    network.settle()
    assert "its own agents' later changes are lost" in lose_and_restore(ana.device, path)["warning"]
    network.settle(8)
    assert set(ana.members()) == set(cy.members()) == {"ana@laptop", "cy@pi"}


def test_a_request_that_was_signed_before_the_restore_cannot_be_played_again(network):
    desk = network.add("desk")
    secret, path = secrets.generate(desk.spool, "bot")["secret_hex"], save(desk)

    def sign():
        return api.Credentials(*(v.decode() for v in signed("bot", secret, b"x", network.clock()).values()))

    api.authenticate(desk.spool, heard := sign(), b"x")
    network.clock.advance(10)
    assert "relay list-secrets" in lose_and_restore(desk, path)["warning"]
    with refused("stale", "restored"):
        api.authenticate(desk.spool, heard, b"x")
    assert api.authenticate(desk.spool, sign(), b"x").name == "bot"


def test_replacing_keeps_the_old_home_and_what_its_keys_folder_knows(network):
    desk = network.add("desk")
    secrets.generate(desk.spool, "bot"), token_admin.create(desk.spool, "bot", ["comm"])
    desk.send("bot", "bot", "before")
    path = save(desk)
    secrets.revoke(desk.spool, "bot")
    newer = rotation.rotate(desk.spool)
    desk.send("bot", "bot", "after")
    done = lose_and_restore(desk, path, replace=True)
    assert (bodies(desk, "bot"), secrets.list_names(desk.spool)["count"]) == (["before"], 0)
    assert newer in key_ids(desk.spool)[1]
    assert "token list" in done["warning"] and "list-secrets" not in done["warning"]
    with contextlib.closing(open_spool(Home(done["replaced"]), network.clock)) as old:
        assert [m.body for m in inbox.poll(old, "bot")] == ["before", "after"]


# Saving


def test_what_is_written_during_a_backup_neither_waits_nor_gets_in(node, tmp_path):
    ana = node.client("ana")
    ana.send_many([{"to": "ana", "body": "x" * 900_000}] * 6)
    before, steps = key_ids(node.spool), []

    def meanwhile(step, done, total):
        steps.append(step)
        if step == "Copying the spool":
            ana.send("ana", "meanwhile")
            rotation.rotate(node.spool)

    assert create.save(Home(node.home), tmp_path / "file", meanwhile)["messages"] == 6
    assert steps.count("Copying the spool") == 2
    with zipfile.ZipFile(tmp_path / "file") as packed:
        packed.extractall(tmp_path / "as-saved")
    with contextlib.closing(open_spool(Home(tmp_path / "as-saved"))) as saved, saved.read() as db:
        assert (key_ids(saved), db.value("SELECT count(*) FROM messages"), db.meta("keys")) == (before, 6, "")


def test_the_commands_carry_settings_secrets_and_message_files_to_another_folder(node, tmp_path):
    node.configure('transport = "file"\n')
    node.json("relay", "gen-secret", "bot")
    node.cli("send", "ana", "bot", "in a file")
    mark, mode = ("", "") if os.name == "nt" else ("?", "0600")
    ran = node.cli("backup", path := tmp_path / f"Mes données #1 {mark}%20.backup")
    assert mode in ran.out and "keys" in ran.out
    home = tmp_path / f"new {mark}#/home"
    assert cli("--home", home, "restore", path).code == 0
    assert "Body: in a file" in cli("--home", home, "poll", "bot").out
    for name in ("config.toml", "keys/secrets.json", "keys/identity.pem"):
        assert (home / name).read_bytes() == (node.home / name).read_bytes()
    if os.name == "posix":
        private = [path, home, home / "coordination.db", home / "keys", *(home / "keys").iterdir()]
        assert [p for p in private if p.stat().st_mode & 0o077] == []


def test_credentials_in_keys_are_saved_and_one_elsewhere_in_the_home_is_named(node, tmp_path):
    node.configure('[nats]\ncreds_file = "keys/nats.creds"\nca_file = "ca.pem"\ncert_file = "../cert.pem"')
    (node.home / "keys/nats.creds").write_text("credentials")
    warning = node.json("backup", tmp_path / "file")["warning"]
    assert [name for name in ("nats.creds", "ca.pem", "cert.pem") if name in warning] == ["ca.pem"]
    restore.restore(Home(tmp_path / "new"), tmp_path / "file")
    assert (tmp_path / "new/keys/nats.creds").read_text() == "credentials"


def test_a_spool_outside_its_home_moves_in_and_out(tmp_path):
    first, second, third = Home(tmp_path / "a", tmp_path / "x/a.db"), Home(tmp_path / "b"), tmp_path / "c"
    open_spool(first).close()
    create.save(first, tmp_path / "file")
    for home in (second, Home(third, tmp_path / "y/c.db")):
        restore.restore(home, tmp_path / "file")
        with contextlib.closing(open_spool(home)) as spool:
            assert key_ids(spool)
    assert keyring.read_anchor(Home(third))["spool"] == str(tmp_path / "y/c.db")


@posix_only
def test_a_backup_replaces_nothing_but_an_earlier_one_of_the_same_node(node, tmp_path, good, monkeypatch):
    (tmp_path / "thesis").write_text("years of work")
    (tmp_path / "other").write_bytes(good)
    (tmp_path / "link").symlink_to(node.home / "coordination.db")
    own = ("coordination.db", "coordination.db-wal", "keys/identity.pem", "keys/new", "config.toml")
    (node.home / "relay.lock").touch()
    before = tree(tmp_path)
    for target in ("thesis", "other", "link", ".", "no/folder", *(node.home / name for name in own + RELAY_FILES)):
        assert node.cli("backup", tmp_path / target, "--json").json["error"] == "backup_unwritable", target
    monkeypatch.chdir(tmp_path)
    for typed in ("-", "backups/"):
        assert node.cli("backup", typed, "--json").json["error"] == "backup_unwritable", typed
    assert tree(tmp_path) == before
    assert node.json("backup", tmp_path / "mine")["id"] == node.json("backup", tmp_path / "mine")["id"]


def test_a_mistyped_home_is_not_backed_up_as_an_empty_node(tmp_path):
    with refused("no_node", "--home"):
        create.save(Home(tmp_path / "typo"), tmp_path / "file")
    assert tree(tmp_path) == {}


def test_a_damaged_spool_does_not_replace_the_good_backup_which_then_replaces_it(node, tmp_path):
    node.client("ana").send_many([{"to": "ana", "body": "x" * 1000}] * 200)
    node.close()
    node.json("backup", path := tmp_path / "file")
    kept, spool = path.read_bytes(), node.home / "coordination.db"
    spool.write_bytes(spool.read_bytes()[:-8192] + b"\xff" * 8192)
    assert node.cli("backup", path, "--json").json["error"] == "spool_damaged"
    assert path.read_bytes() == kept
    spool.write_bytes(b"no database at all")
    done = node.json("restore", path, "--replace")
    assert Path(done["replaced"], "coordination.db").read_bytes() == b"no database at all"
    assert node.json("stats")["deliveries"]["queued"] == 200


@pytest.mark.parametrize("step", ["Copying the spool", "Checking the spool", "Compressing", "Verifying", "Unpacking"])
def test_work_that_is_interrupted_leaves_nothing(node, tmp_path, step):
    node.client("ana").send_many([{"to": "ana", "body": "x"}] * 1500)
    (out := tmp_path / "out").mkdir()

    def interrupt(at, done, total):
        if at == step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        create.save(Home(node.home), out / "file", interrupt)
        restore.restore(Home(out / "new/home"), out / "file", progress=interrupt)
    assert list(tree(out)) == ["file"] * (step == "Unpacking")


def test_a_full_disk_is_named_and_left_empty(node, tmp_path):
    (small := tmp_path / "small").mkdir()
    mount = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=128k tmpfs "$0" && { "$@"; ls -A "$0"; }', small]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    node.json("backup", tmp_path / "file")
    restore = [*node.command[:-1], small / "home", "restore", tmp_path / "file"]
    for command in ([*node.command, "backup", small / "file"], restore):
        done = subprocess.run([*mount, *command, "--json"], capture_output=True, text=True)
        assert json.loads(done.stdout)["error"] == "disk_full"


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_a_terminal_is_shown_progress_and_a_pipe_is_not(node, tmp_path):
    assert node.cli("backup", tmp_path / "file").err == ""
    ours, theirs = os.openpty()
    command, shown = [*node.command, "backup", tmp_path / "file", "--json"], b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", 0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
        assert json.load(run.stdout)["success"]
    assert b"Compressing" in shown


# Restoring


def test_a_home_in_use_is_refused_with_the_remedy(node, tmp_path, good):
    (path := tmp_path / "file").write_bytes(good)
    home, before = Home(node.home), tree(node.home)
    with refused("home_in_use", "--replace"):
        restore.restore(home, path)
    assert tree(node.home) == before
    with RelayLock(home), refused("relay_running", "Stop it"):
        restore.restore(home, path, replace=True)
    ana = node.client("ana")
    with refused("home_in_use", "another program" if os.name == "nt" else f"pid {os.getpid()}", "Close"):
        restore.restore(home, path, replace=True)
    assert [ana.send("ana", "still here")] == [m.id for m in ana.poll()]


def test_a_failure_at_the_last_rename_puts_the_old_home_back(node, tmp_path, good, monkeypatch):
    (path := tmp_path / "file").write_bytes(good)
    before, rename = tree(node.home), os.replace

    def failing(source, target):
        if "-restore-" in str(source) and source.name == "coordination.db":
            raise PermissionError(source)
        rename(source, target)

    monkeypatch.setattr(os, "replace", failing)
    assert node.cli("restore", path, "--replace").code == 1
    assert tree(node.home) == before | {"relay.lock": b""}


def test_a_config_that_waits_in_the_empty_home_is_kept_and_a_bad_one_does_not_block_the_mail(tmp_path, good):
    (home := tmp_path / "home").mkdir()
    (home / "config.toml").write_text("ttl_hours = 7")
    assert "is kept" in restore.restore(Home(home), repack(good, tmp_path / "file"))["warning"]
    assert (home / "config.toml").read_text() == "ttl_hours = 7"
    path = repack(good, tmp_path / "file", {"config.toml": b"from_the_future = 1"})
    assert "config.toml, line 1" in restore.restore(Home(tmp_path / "other"), path)["warning"]


def rejected(tmp_path, code, *words):
    with refused(code, *words):
        restore.restore(Home(tmp_path / "new/home"), tmp_path / "file")
    assert list(tree(tmp_path)) == ["file"]


def test_a_file_that_is_cut_short_or_changed_is_refused_and_leaves_nothing(tmp_path, good):
    for at in range(64, len(good), len(good) // 20):
        (tmp_path / "file").write_bytes(good[:at])
        rejected(tmp_path, "backup_damaged", "cut short")
    # One bit would not do: some changes to compressed data unpack to the same bytes.
    middle = len(good) // 2
    (tmp_path / "file").write_bytes(good[:middle] + b"\xff" * 32 + good[middle + 32 :])
    rejected(tmp_path, "backup_damaged")


@pytest.mark.parametrize("data", [b"", b"hello", b"SQLite format 3\0" + bytes(500), b"PK\x05\x06" + bytes(18)])
def test_another_kind_of_file_is_refused(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    rejected(tmp_path, "backup_foreign", "agent-comm backup")


@pytest.mark.parametrize(
    ("members", "changes", "code"),
    [
        ({}, {"format": 3, "files": "another shape"}, "backup_newer"),
        ({}, {"spool_format": migrations.VERSION + 1}, "backup_newer"),
        ({}, {"created_at": "yesterday"}, "backup_damaged"),
        ({"config.toml": b"ttl_hours = 6\n"}, {"listed": False}, "backup_damaged"),
        ({"config.toml": bytes(5_000_000)}, {"listed": False}, "backup_damaged"),
        ({"config.toml": None}, {"listed": False}, "backup_damaged"),
        ({"coordination.db": None}, {}, "backup_damaged"),
        ({"coordination.db": b""}, {}, "backup_damaged"),
        ({"coordination.db": b"text" * 1000}, {}, "backup_damaged"),
        ({"keys/identity.pem": None}, {}, "backup_damaged"),
        ({"keys/identity.pem/x": b""}, {}, "backup_damaged"),
        *[
            ({name: b"x"}, {}, "backup_damaged")
            for name in ("../../x", "keys/../../../x", "keys//x", "keys\\..\\x", "keys", "relay.lock", "keys/\x1b[2J")
        ],
        *[
            (dict.fromkeys(names.split(), b"x"), {}, "backup_damaged")
            for names in (
                *("files/1/../../x", "files/1//x", "files/1/.git/config", "files/1", "files/x/a", "files/01/a"),
                *("files/1/a files/1/A", "files/1/a files/1/a/b", "transfers/a"),
            )
        ],
    ],
)
def test_a_backup_whose_contents_are_wrong_is_refused(tmp_path, good, members, changes, code):
    repack(good, tmp_path / "file", members, **changes)
    rejected(tmp_path, code)


def test_an_absolute_name_is_refused_and_a_member_outside_the_manifest_is_never_written(tmp_path, good):
    repack(good, tmp_path / "file", {str(tmp_path / "x"): b"x"})
    rejected(tmp_path, "backup_damaged", "no file of a home")
    repack(good, tmp_path / "file", {"../x": b"x", "keys/x": b"x"}, listed=False, added_later=True)
    restore.restore(Home(tmp_path / "home"), tmp_path / "file")
    assert list(tmp_path.rglob("x")) == []


def test_a_spool_of_an_older_format_is_migrated(tmp_path, good, monkeypatch):
    with zipfile.ZipFile(repack(good, tmp_path / "file")) as packed:
        node = json.loads(packed.read("manifest.json"))["node"]
    with monkeypatch.context() as older, contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        older.setattr(migrations, "_FILES", migrations._FILES[:1])
        older.setattr(migrations, "VERSION", 1)
        migrations.apply(connection, 0)
        connection.executemany("INSERT INTO meta VALUES (?, ?)", [("node", node), ("name", "old")])
        connection.commit()
    repack(good, tmp_path / "file", {"coordination.db": (tmp_path / "old.db").read_bytes()}, spool_format=1)
    restore.restore(Home(tmp_path / "home"), tmp_path / "file")
    assert cli("--home", tmp_path / "home", "init", "--json").json["id"] == node


def test_the_frozen_backup_of_format_1_restores(tmp_path, clock):
    """A throw-away node. The file is never made anew: every release must read these very bytes."""
    done = restore.restore(home := Home(tmp_path / "home"), FROZEN / "format-1.backup", clock=clock)
    assert (done["name"], done["messages"]) == ("frozen", 2)
    with contextlib.closing(open_spool(home, clock)) as spool:
        assert [(m.from_agent, m.body) for m in inbox.poll(spool, "bob")] == [("ana", "Grüße 🌊")]
        assert (spool.settings.max_attempts, secrets.list_names(spool)["agents"]) == (5, ["bob"])
        assert len(key_ids(spool)[1]) == 3
