import re
from pathlib import Path

import pytest

from agent_comm.node import settings
from agent_comm.node.settings import Settings
from support import refused


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "config.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "config.toml"

    return write


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("# ttl_hour = 1\n\nttl_hour = 1", 3, ['"ttl_hour"', "Did you mean ttl_hours?"]),
        ("zzz = 1", 1, ["lease_seconds, max_attempts"]),
        ("text = 'x'", 1, ['no setting "text"']),
        ("\r\n[limit]\r\njson_depth = 3", 2, ['no table "limit"', "Did you mean limits?"]),
        ("limits = 5", 1, ["Write [limits]"]),
        ("[[limits]]\njson_depth = 3", 1, ["Write [limits]"]),
        ("[limits]\njson_depth = 3\nttl_hours = 1", 3, ["Move ttl_hours above every [table]"]),
        ("mdns = false", 1, ["Move mdns below [discovery]"]),
        ("[limits.more]\na = 1", 1, ['"limits.more"']),
        ("\n[ttl_hours]\na = 1", 2, ["ttl_hours must be a number"]),
        ("ttl_hours = 1e30", 1, ["ttl_hours must be at most"]),
        ("ttl_hours = 1\nTTL-hours = 2", 2, ["ttl_hours is set twice"]),
        ("ttl_hours = 1\nttl_hours = 2\n", 2, ['"ttl_hours"', "set twice"]),
        ("transport = 'carrier pigeon'", 1, ["transport", "sqlite, file"]),
        ("max_attempts = 2\ntrust.guest_per_hour = 1.5", 2, ["trust.guest_per_hour must be a whole number"]),
        ("\nwaking = { per_hour = 0 }", 2, ["waking.per_hour must be at least 1"]),
        ("[Discovery]\nmdns = [\n  1,\n]", 2, ["discovery.mdns must be true or false"]),
        ("[pulse]\nbitcoind_user = '''\nfallback = 7\n'''\nfallback = 7", 5, ["pulse.fallback"]),
        ("[secrets]\nwarn_days = 2026-01-01", 2, ["secrets.warn_days must be a number"]),
        ("[state]\nwait_seconds = nan", 2, ["state.wait_seconds"]),
        ("\nttl_hours = 0,5\nmax_attempts = 1", 2, ['"ttl_hours" is not valid TOML', "a point"]),
        ("ttl_hours: 5", 1, ['"ttl_hours"', "key = value"]),
        ("\n\nttl_hours =", 3, ['"ttl_hours"']),
        ("[limits\n", 1, ['"[limits"']),
        (b"\n# caf\xe9", 2, ["UTF-8"]),
    ],
)
def test_a_mistake_is_named_by_line_and_key(config, text, line, words):
    (found,) = settings.mistakes(config(text))
    assert [word for word in (f"config.toml, line {line}: ", *words) if word not in found] == [], found


@pytest.mark.parametrize("line", ["bitcoind_password = hunter2", "bitcoind_pasword = 'hunter2'", "hunter2"])
def test_a_mistake_never_repeats_a_password(config, line):
    (found,) = settings.mistakes(config(f"[pulse]\n{line}"))
    assert "line 2" in found and "hunter2" not in found


def test_a_right_or_absent_file_has_no_mistakes(config, tmp_path):
    assert settings.mistakes(tmp_path / "none.toml") == []
    path = config("TTL-Hours = '0.5'\n[Limits]\njson_depth = 3\n[secrets]\nmax_age_days = inf")
    assert settings.mistakes(path) == []
    assert (Settings.load(path).ttl_hours, Settings.load(path).limits.json_depth) == (0.5, 3)


def test_a_table_that_is_read_late_names_the_line_as_it_was_loaded(config):
    loaded = Settings.load(config("\n[trust]\nguest_per_hour = 'many'"))
    config("")
    with refused("bad_config", "line 3", "trust.guest_per_hour"):
        loaded.table("trust", settings.TrustSettings())


def test_serve_lists_every_mistake_before_it_starts(node):
    node.configure("[pulse]\nfalback = true\n[waking]\nper_hour = -1\n[trusts]")
    ran = node.cli("serve", "--host", "127.0.0.1", "--port", "0")
    assert (ran.code, re.findall(r"line (\d)", ran.err)) == (1, ["2", "4", "5"])


def test_every_table_that_the_code_reads_is_checked():
    root = Path(__file__).parents[2]
    sources = [path for folder in ("app", "relay", "transports", "node") for path in (root / folder).rglob("*.py")]
    read = {name for path in sources for name in re.findall(r'settings\.table\("(\w+)"', path.read_text("utf-8"))}
    assert read == set(settings.DEFAULTS) - {""}
