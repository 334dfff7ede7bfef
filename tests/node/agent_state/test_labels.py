"""Verdicts and balances, in the many ways that they are written. The expected labels are model-labelled."""

import pytest

from agent_comm.node.agent_state import readers, verdicts

VERDICTS = {
    "confirmed": [
        *("Confirmed. Not refuted by any run since.", "confirmed; it is now not refuted", "we can now confirm it"),
        *("not confirmed until today; confirmed", "refuted on day 3, confirmed on day 9"),
        *("CONFIRMED. The old idea is now rejected", "inconclusive at first; the rerun confirmed it"),
        *("1-vs-1 CONFIRMED", "STRONG CONFIRM", "refuted earlier, now CONFIRMED", "**Confirmed**.", "_confirmed_"),
        *("strong-form confirm", "STRONG_CONFIRM", "ＣＯＮＦＩＲＭＥＤ", "✅ validated", "re-confirmed on day 9"),
        *("was refuted, now confirmed", "REFUTED -> confirmed", "inconclusive → confirmed", "~~REFUTED~~ confirmed"),
        *("confirmed (previously refuted)", "confirmed, not refuted", "not refuted but confirmed"),
        *("upgraded from partial confirm to confirmed", "Earlier: refuted. Confirmed with 40 more runs"),
        *("confirmed; would be refuted if fees fell", "CONFIRMED. Now testing whether it can be refuted"),
        *("confirmed, and H-DOI-2 is now refuted", "no regressions, confirmed", "no doubt confirmed"),
        *("initially refuted then confirmed", "was confirmed on day 3", "confirmed, no longer inconclusive"),
        *("as expected confirmed", "null hypothesis rejected; confirmed", "confirmed with partial data"),
        *("not confirmed at first, now confirmed", "confirmed on 3 May"),
    ],
    "partial-confirm": [
        *("PARTIAL CONFIRM", "partially confirmed", "partial-confirm", "Partly confirmed", "PARTIAL", "semi-confirmed"),
        *("confirmed in part", "CONFIRMED (partially)", "confirmed, but only partly", "partial confirmation"),
        *("weakly supported", "partial support", "was refuted; now partially confirmed", "PARTIAL_CONFIRM"),
        "downgraded from STRONG CONFIRM to partial confirm",
    ],
    "refuted": [
        *("refuted since the data confirmed the opposite", "REFUTED. The data pipeline is now verified"),
        *("confirmed, later refuted", "confirmed, but the hypothesis is now refuted"),
        *("REFUTED, was a strong confirm", "falsified", "disproved", "Disconfirmed", "strong-form refuted"),
        *("confirmed earlier, now refuted", "CONFIRMED on day 3, now refuted", "confirmed false", "invalidated"),
        *("not confirmed; refuted", "previously confirmed but refuted by run 9", "does not hold"),
        *("refuted after a STRONG CONFIRM", "hypothesis rejected", "Refuted. The logs confirmed the cause"),
    ],
    "inconclusive": [
        *("inconclusive since the refuted baseline broke", "inconclusive: 2 runs confirmed, 2 refuted"),
        *("NOT CONFIRMED", "not refuted", "inconclusive, cannot be confirmed", "unconfirmed", "not yet confirmed"),
        *("can’t be confirmed", "could not be confirmed", "neither confirmed nor refuted", "failed to confirm"),
        *("no longer confirmed", "yet to be confirmed", "NOT-CONFIRMED", "not falsified", "Confirmed? No"),
        *("hasn't been refuted", "insufficient data", "was confirmed, now inconclusive", "partially refuted"),
        *("not a strong confirm", "inconclusive; needs 20 more runs to confirm", "no evidence to confirm or refute"),
        *("not **confirmed**", "not even partially confirmed", "mixed", "inconclusive (not confirmed, not refuted)"),
    ],
    "untested": ["untested", "UNTESTED, to be confirmed", "not yet tested", "pending", "not tested, so not confirmed"],
    "unknown": [
        *("", "see the notes", "running since Monday", "will be confirmed tomorrow", "confirmed?"),
        *("confirmed for A, refuted for B", "awaiting confirmation", "confirmatory run planned", "may be refuted"),
    ],
}


@pytest.mark.parametrize(("status", "label"), [(text, label) for label, texts in VERDICTS.items() for text in texts])
def test_a_status_gets_the_label_that_it_means(status, label):
    assert verdicts.label(status) == label


@pytest.mark.parametrize(
    ("text", "current", "target"),
    [
        *((f"Balance: {n} sats", 20489, 21000) for n in ("20489", "20,489", "20.489", "20 489", "20\u202f489")),
        *((f"Balance: {n} sats", 20489, 21000) for n in ("20'489", "20_489", "20489.5", "20,489.50", "２０４８９")),
        ("Balance: 21000 sats", 21000, 22000),
        ("**Balance:** `20489` SATS.", 20489, 21000),
        ("wallet balance is now ~20489sats", 20489, 21000),
        ("wallet_balance=1 sat", 1, 1000),
        ("Balance - 300 satoshis", 300, 1000),
        ("Balance: 0 sats", 0, 1000),
        ("Balance: 12,345,678 sats", 12_345_678, 12_346_000),
        ("Balance: 1,20,489 sats", 120_489, 121_000),
        ("Balance: 20.5k sats", 20500, 21000),
        ("Balance: 1.2M sats", 1_200_000, 1_201_000),
        ("Balance: 900 sats -> 1,100 sats", 1100, 2000),
        ("Balance: 900 sats, paid in, balance: 1100 sats", 1100, 2000),
        ("Balance: 1100 sats (previous balance: 900 sats)", 1100, 2000),
        ("Balance: 1100 sats, imbalance: 300 sats", 1100, 2000),
    ],
)
def test_the_goal_is_the_next_thousand_above_the_balance(text, current, target):
    goal = readers.micro_goal(["nothing here", text, "Balance: 7 sats"])
    assert (goal["current"], goal["target"]) == (current, target)


@pytest.mark.parametrize(
    "text",
    [
        *("imbalance: 300 sats", "rebalance: 300 sats", "re-balance: 300 sats", "Balance: 300 msats"),
        *("Balance: 300 satellites", "Balance: -300 sats", "Balance: unknown, paid 300 sats", "balanced 300 sats"),
    ],
)
def test_what_is_not_a_balance_sets_no_goal(text):
    assert readers.micro_goal([text]) is None


def test_the_percentage_rounds_halves_up():
    assert [readers.micro_goal([f"balance: {n} sats"])["pct"] for n in (20489, 5, 25)] == [98, 1, 3]
