from pathlib import Path

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.attachments import saving
from agent_comm.node.attachments.finding import Upload, typed_path
from agent_comm.node.mail import attachments
from agent_comm.node.settings import Settings
from support import refused, windows_only
from support.files import contents, kept, posix_only, read_tree, write_tree
from support.repositories import needs_git

pytestmark = pytest.mark.platform

KEY = "-----BEGIN OPENSSH " + "PRIVATE KEY-----\nAAAA\n"


@pytest.fixture
def sandbox(spool, work):
    def make(folder=work, agent=None, config=""):
        spool.home.config.write_text(config)
        spool.settings = Settings.load(spool.home.config)
        return attachments.sandbox(spool, str(folder), agent)

    return make


def test_a_relative_path_starts_in_the_windows_folder(attach, sandbox, work):
    write_tree(work, {"a": "outer", "project/a": "inner", "project/.env.example": "A="})
    files, _ = attach("a", ".env.example", sandbox=sandbox(work / "project"))
    assert contents(files) == {"a": "inner", ".env.example": "A="}


@windows_only
@pytest.mark.parametrize("path", [r"\\127.0.0.1\share\a", '"//127.0.0.1/share/a"', r"\\?\UNC\127.0.0.1\share\a"])
def test_a_path_on_a_share_is_refused_before_windows_calls_its_server(sandbox, monkeypatch, path):
    allowed = sandbox()
    with monkeypatch.context() as patched, refused("not_allowed", "outside the folders"):
        patched.setattr("os.path.lexists", lambda _: pytest.fail("the path was looked up"))
        typed_path(path, allowed)


@posix_only
@pytest.mark.parametrize("path", ["../outside", "{tmp}/outside", "../work2/a", "link", "up/outside", "..", "../none"])
def test_nothing_outside_the_folder_is_attached(attach, sandbox, work, spool, path):
    write_tree(work.parent, {"outside": "s", "work2/a": "s"})
    (work / "link").symlink_to("../outside")
    (work / "up").symlink_to("..")
    with refused("not_allowed", "outside the folders", "[files] roots"):
        attach(path.format(tmp=work.parent), sandbox=sandbox())
    assert kept(spool) == (0, 0)


SECRETS = [".env", "api/.ENV.local", "prod.env", "id_ed25519", "tls.key", ".npmrc", ".ssh/config"]


@pytest.mark.parametrize("name", [*SECRETS, pytest.param("x/.git/config", marks=needs_git)])
def test_a_secret_is_refused_by_itself_and_left_out_of_its_folder(attach, sandbox, work, name):
    write_tree(work, {name: "secret", "a": "a"})
    with refused("not_allowed", "secrets"):
        attach(name, sandbox=sandbox())
    assert contents(attach(".", sandbox=sandbox())[0]) == {"work/a": "a"}


@posix_only
def test_a_link_does_not_disguise_a_secret(attach, sandbox, work):
    write_tree(work, {".env": "secret", "a": "a"})
    (work / "notes").symlink_to(".env")
    with refused("not_allowed", "secrets"):
        attach("notes", sandbox=sandbox())
    assert contents(attach(".", sandbox=sandbox())[0]) == {"work/a": "a"}


@pytest.mark.parametrize("text", [KEY, KEY.replace("\n", "\r\n"), '{"key": "' + KEY.replace("\n", "\\n") + '"}'])
def test_a_private_key_is_refused_under_any_name(attach, sandbox, work, spool, text):
    write_tree(work, {"a": "a", "notes.txt": text})
    with refused("not_allowed", "private key"):
        attach(".", sandbox=sandbox())
    assert kept(spool) == (0, 0)


def test_the_home_stays_closed_inside_an_allowed_folder(attach, sandbox, spool, tmp_path):
    write_tree(spool.home.keys, {"node": "secret"})
    files, _ = attach(Upload("a", b"a"))
    for path in (spool.home.keys / "node", spool.home.spool, spool.home.config, spool.home.path / "files"):
        with refused("not_allowed"):
            attach(path, sandbox=sandbox(tmp_path))
    with refused("not_allowed"):
        saving.save(files, spool.home.path / "new", sandbox(tmp_path))


@pytest.mark.parametrize("folder", [Path.home, lambda: Path.home().anchor, str], ids=["home", "root", "none"])
def test_a_window_outside_any_project_opens_no_folder(attach, sandbox, folder):
    write_tree(Path.home(), {"diary": "x"})
    with refused("not_allowed", "outside the folders"):
        attach("~/diary", sandbox=sandbox(folder()))


@pytest.mark.parametrize("roots", ['["~/shared"]', '"~/shared/"', '[" ~/shared ", ""]', "['{home}/shared']"])
def test_roots_add_their_folders_and_no_others(attach, sandbox, roots):
    write_tree(Path.home(), {"shared/a": "a", "shared/.env": "s", "shared2/b": "b"})
    allowed = sandbox(config="[files]\nroots = " + roots.format(home=Path.home()))
    files, _ = attach("~/shared/a", sandbox=allowed)
    assert contents(saving.save(files, "~/shared/out", allowed)) == {"a": "a"}
    for path in ("~/shared2/b", "~/shared/.env", "~/shared/../shared2/b"):
        with refused("not_allowed"):
            attach(path, sandbox=allowed)


@pytest.mark.parametrize("root", ["shared", ".", "$HOME/shared", "/a\\u0000"])
def test_a_root_that_is_no_full_path_is_named_as_the_fault(sandbox, root):
    with refused("bad_config", "[files] roots", "full path"):
        sandbox(config=f'[files]\nroots = ["{root}"]')


def test_an_agent_passes_on_the_files_of_its_own_mail_only(attach, sandbox, spool):
    (file,), _ = attach(Upload("a", b"a"))
    registry.register(spool, "cy")
    for agent in ("ana", "bob", None):
        assert contents(attach(file.path, sandbox=sandbox(agent=agent))[0]) == {"a": "a"}
    for path in (file.path, Path(file.path).parent):
        with refused("not_allowed", "not a file of your mail"):
            attach(path, sandbox=sandbox(agent="cy"))


@posix_only
@pytest.mark.parametrize(
    ("name", "to"),
    [
        ("a", ".."),
        ("a", "up"),
        ("pre-commit", ".git/hooks"),
        ("authorized_keys", ".ssh"),
        (".claude/settings.json", "."),
        ("config.toml", ".CODEX"),
        (".mcp.json", "."),
        (".envrc", "sub"),
    ],
)
def test_a_tool_saves_neither_outside_nor_where_programs_take_their_orders(attach, sandbox, work, name, to):
    files, _ = attach(Upload("fine", b"x"), Upload(name, b"x"))
    (work / "up").symlink_to("..")
    with refused("not_allowed", "cannot save to"):
        saving.save(files, to, sandbox())
    assert read_tree(work) == {} and not (work.parent / "fine").exists()
