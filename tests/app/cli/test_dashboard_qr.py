import contextlib
import json
import re

import pytest
import segno

from agent_comm.cli import qr_code
from agent_comm.node.agents import tokens
from agent_comm.node.liveness import RelayLock

LAN, TAILNET, PROXY, LOOPBACK = (
    "http://192.0.2.7:8420",
    "http://100.64.0.7:8420",
    "https://a.test/c",
    "http://[::1]:8420",
)


@contextlib.contextmanager
def advertising(node, *urls):
    with node.spool.write() as tx:
        tx.set_meta("urls", json.dumps(urls))
    with RelayLock(node.spool.home) as lock:
        lock.describe("http://0.0.0.0:8420")
        yield


def on_screen(lines, *, dark_theme):
    """The modules that a terminal shows, 1 for dark."""
    rows = []
    for line in lines:
        ink, paper, upper, lower = int(not dark_theme), int(dark_theme), [], []
        for layer, colour, cell in re.findall(r"\x1b\[([34])8;5;(16|231)m|\x1b\[0m$|(.)", line):
            if cell:
                upper.append(ink if cell in "▀█" else paper)
                lower.append(ink if cell in "▄█" else paper)
            elif layer:
                ink, paper = (int(colour == "16"), paper) if layer == "3" else (ink, int(colour == "16"))
        rows += [upper, lower]
    return rows


@pytest.mark.parametrize("dark_theme", [False, True])
def test_the_code_is_dark_on_light_in_any_terminal_and_signs_in(node, dark_theme):
    with advertising(node, LAN):
        *code, url = node.cli("dashboard", "--qr").out.splitlines()
    modules = [list(row) for row in segno.make_qr(url).matrix_iter(border=4)]
    assert on_screen(code, dark_theme=dark_theme) == [*modules, [0] * len(modules)]
    doubled = on_screen(qr_code.lines(url, "ascii"), dark_theme=dark_theme)
    assert [row[::2] for row in doubled[::2]] == modules
    assert tokens.opens(node.spool, tokens.redeem(node.spool, url.partition("#")[2]), "dashboard")


@pytest.mark.parametrize("urls", [[LOOPBACK, LAN], [LAN, TAILNET], [LOOPBACK, LAN, TAILNET, PROXY]])
def test_the_code_names_the_safest_url_and_warns_only_of_plain_http_on_a_lan(node, urls):
    with advertising(node, *urls):
        ran = node.cli("dashboard", "--qr")
        assert node.json("dashboard", "--qr")["url"].startswith(f"{urls[-1]}/dashboard/#acdash_")
    assert ran.out.splitlines()[-1].startswith(f"{urls[-1]}/dashboard/#acdash_")
    assert ("Plain HTTP shows the token" in ran.err) == (urls[-1] == LAN)


def test_the_code_names_the_address_that_notifications_were_told_to_link_to(node):
    node.json("person", "add", "ada")
    node.json("person", "notify", "add", "json://127.0.0.1:9/", "--link", PROXY)
    with advertising(node, LOOPBACK):
        assert node.json("dashboard", "--qr")["url"].startswith(f"{PROXY}/dashboard/#acdash_")


def test_a_relay_that_no_phone_can_reach_gets_no_code(node):
    with advertising(node, LOOPBACK):
        ran = node.cli("dashboard", "--qr")
    assert (ran.code, ran.out, node.json("token", "list")["count"]) == (1, "", 0)
    assert "loopback" in ran.err and "--advertise" in ran.err
