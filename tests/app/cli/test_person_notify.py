"""`person notify`, and what `doctor` and a backup make of its URLs."""

import logging
import stat

import pytest

from agent_comm.doctor import person
from agent_comm.node.person import notify_targets
from support import bytes_in
from support.nodes import cli
from support.notifications import SECRET, Service

URL = f"json://127.0.0.1:9/{SECRET}"


@pytest.fixture
def node(node):
    node.json("person", "add", "ada")
    return node


def notify(node, *words, stdin=b""):
    """Runs a command, none of whose output may hold the secret."""
    ran = node.cli("person", "notify", *words, stdin=stdin)
    assert SECRET not in ran.out + ran.err
    return ran


def targets(node):
    return notify(node, "list", "--json").json["targets"]


def findings(node):
    found = [*person.reachable(node.spool), *person.notified(node.spool)]
    assert SECRET not in str(found)
    return {finding.code: finding for finding in found}


def test_a_url_is_kept_only_in_a_private_file_until_it_is_removed(node, caplog):
    caplog.set_level(1)
    added = notify(node, "add", URL, "--json").json
    assert (added["added"], added["person"], added["service"], added["show_mail"]) == (True, "ada", "JSON", False)
    assert "relay sends the notifications, and is not running" in added["warning"]
    assert stat.S_IMODE((node.home / "keys/notifications.json").stat().st_mode) == 0o600
    assert bytes_in(node.home).count(SECRET.encode()) == 1
    assert SECRET not in caplog.text and logging.getLogger("urllib3").propagate
    assert added["id"] in notify(node, "list").out
    assert notify(node, "remove", added["id"]).code == 0
    assert (targets(node), SECRET.encode() in bytes_in(node.home)) == ([], False)


@pytest.mark.parametrize("pasted", ["{}", "{}/", " '{}'\n", '"{}"', "<{}>", "“{}”", "`{}`", "\ufeff{}\xa0"])
def test_the_same_url_as_people_paste_it_changes_nothing_and_says_so(node, pasted):
    notify(node, "add", URL, "--show-mail")
    before = targets(node)
    assert "Nothing changed" in notify(node, "add", pasted.format(URL)).out
    assert targets(node) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dash_reads_the_url_from_standard_input(node, encoding):
    assert notify(node, "add", "-", stdin=f"{URL}\r\n".encode(encoding)).code == 0
    assert notify(node, "remove", "-", stdin=URL.encode()).out.startswith("Removed JSON")


def test_adding_a_url_again_with_options_changes_only_those(node):
    notify(node, "add", URL, "--link", f"https://desk.example.net/comm/dashboard/#{SECRET}")
    assert "Changed the options" in notify(node, "add", URL, "--show-mail").out
    assert [(each["show_mail"], each["link"]) for each in targets(node)] == [(True, "https://desk.example.net/comm")]
    notify(node, "add", URL, "--hide-mail", "--link", "")
    assert [(each["show_mail"], each["link"]) for each in targets(node)] == [(False, None)]


@pytest.mark.parametrize(
    ("url", "service"),
    [
        (f"https://ntfy.sh/{SECRET}", "ntfy"),
        (f"ntfys://ntfy.example.net/{SECRET}?click=https://example.net", "ntfy"),
        (f"tgram://123456789:{SECRET}/12345", "Telegram"),
        (f"mailtos://ada:{SECRET}@example.net?from=Agent Comm <ada@example.net>", "E-Mail"),
    ],
)
def test_other_services_urls_are_accepted_and_listed_by_name_alone(node, url, service):
    assert notify(node, "add", url).code == 0
    assert [each["service"] for each in targets(node)] == [service]
    assert "example" not in notify(node, "list").out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([SECRET], "must start with its service"),
        ([f"ntfi://{SECRET}"], "Did you mean ntfy://?"),
        ([f"https://example.net/{SECRET}"], "jsons://HOST/PATH"),
        ([f"tgram://{SECRET}"], "tgram://BOT_TOKEN"),
        ([f"ntfy://example.net/{SECRET}!"], "missing or malformed"),
        ([f"json://127.0.0.1:99999/{SECRET}"], "missing or malformed"),
        ([f"windows://{SECRET}"], "not available on this system"),
        ([f"{URL}, {URL}2"], "more than one URL"),
        ([f"json://127.0.0.1/\n{SECRET}"], "line break"),
        ([URL + "x" * 5000], "longer than"),
        ([URL, URL], "Give one URL"),
        (["-"], "empty"),
        ([URL, "--link", URL], "The link must be"),
        ([URL, "--person", "grace"], "No person is named"),
    ],
)
def test_a_wrong_url_gets_its_cause_without_being_repeated_or_stored(node, words, said):
    ran = notify(node, "add", *words, "--json")
    assert ran.code and said in ran.json["message"]
    assert targets(node) == []


def test_a_part_that_apprise_ignores_is_warned_of(node):
    assert "ignores a part" in notify(node, "add", f"ntfy://example.net/good/{SECRET}!").err


def test_an_unknown_id_or_url_is_not_repeated(node):
    notify(node, "add", URL)
    for command in ("remove", "test"):
        assert notify(node, command, f"{URL}2", "--json").json["error"] == "unknown_notify_target"


def test_the_number_of_urls_is_bounded(node):
    codes = [notify(node, "add", f"{URL}{number}").code for number in range(notify_targets.MAX_TARGETS + 1)]
    assert codes == [0] * notify_targets.MAX_TARGETS + [1]


def test_with_several_persons_one_must_be_named(node):
    node.json("person", "add", "grace")
    assert "several persons" in notify(node, "add", URL).err
    notify(node, "add", URL, "--person", "Grace"), notify(node, "add", URL, "--person", "ada")
    assert "--person" in notify(node, "remove", URL).err
    notify(node, "remove", URL, "--person", "ada")
    assert [each["person"] for each in targets(node)] == ["grace"]
    assert findings(node)["person_not_notified"].remedy.endswith("add URL --person ada")
    assert "ada@laptop, grace@laptop" in findings(node)["several_persons"].message


def test_a_backup_restores_the_urls_and_says_to_check_them(node, tmp_path):
    notify(node, "add", URL)
    node.json("backup", tmp_path / "saved")
    restored = ("--home", tmp_path / "restored")
    assert "person notify list" in cli(*restored, "restore", tmp_path / "saved").err
    assert stat.S_IMODE((tmp_path / "restored/keys/notifications.json").stat().st_mode) == 0o600
    assert "Nothing changed" in cli(*restored, "person", "notify", "add", URL).out


def test_a_damaged_or_lost_file_of_urls_is_explained_and_can_be_recovered_from(node):
    id, file = notify(node, "add", URL, "--json").json["id"], node.home / "keys/notifications.json"
    file.write_text(file.read_text()[:-5])
    assert "remove it and add the URLs again" in notify(node, "add", URL).err
    file.unlink()
    assert "URL is missing" in findings(node)["notify_failing"].message
    assert "URL is missing" in notify(node, "test").out
    notify(node, "remove", id), notify(node, "add", URL)
    assert "notify_failing" not in findings(node)


def test_doctor_tells_of_a_person_with_no_notifications_and_no_relay(node):
    assert set(findings(node)) == {"person_not_notified", "person_without_relay"}


def test_doctor_tells_of_an_agent_that_keeps_the_name_human(make_node):
    desk = make_node("desk")
    desk.json("register", "human")
    assert findings(desk) == {}
    desk.json("person", "add", "ada")
    assert "ada@desk" in findings(desk)["human_shadowed"].message


@pytest.mark.long
def test_test_reports_each_service_and_list_and_doctor_remember_it(node):
    assert notify(node, "test").code == 1
    with Service() as good, Service(403) as bad:
        ids = [notify(node, "add", each.url, "--json").json["id"] for each in (good, bad)]
        ran = notify(node, "test", "--json")
        assert (ran.code, ran.json["error"]) == (1, "notify_failed")
        results = [(each["id"], each["sent"], each["cause"]) for each in ran.json["results"]]
        assert results == [(ids[0], True, None), (ids[1], False, "The service answered HTTP 403.")]
        assert [each["title"] for each in good.received] == ["agent-comm: a test"]
        assert [bool(each["last_success"]) for each in targets(node)] == [True, False]
        assert "HTTP 403" in notify(node, "list").out
        failing = findings(node)["notify_failing"]
        assert failing.level == "warning" and "fails since 20" in failing.message and "token" in failing.remedy
        bad.status = 200
        assert (notify(node, "test", ids[1]).code, len(good.received)) == (0, 1)
        assert "notify_failing" not in findings(node)
