"""Durations and times as people type them."""

import time
from datetime import datetime

import pytest

from agent_comm.node import times
from agent_comm.node.errors import InvalidInput

NOW = datetime.fromisoformat("2027-01-01T16:00:00+01:00").timestamp()
HOUR = 3600


@pytest.fixture(autouse=True)
def central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_a_duration_is_read_however_it_is_spaced():
    lengths = {"90s": 90, "2H": 7200, "1h30m": 5400, "1h  30m": 5400, " 10\u00a0min\r\n": 600, "1.5h": 5400}
    assert {text: times.duration(text) for text in lengths} == lengths
    assert {text: times.seconds_ahead(f"in {text}", NOW, "It") for text in lengths} == lengths


def test_a_bare_number_needs_a_unit_from_the_caller():
    assert (times.duration("2", unit="hours"), times.duration("30m", unit="hours")) == (2, 0.5)
    assert times.seconds_ahead(90, NOW, "It") == 90
    with pytest.raises(InvalidInput, match="has no unit"):
        times.duration("90")


def test_a_time_is_local_unless_it_has_an_offset():
    hours = {
        **dict.fromkeys(("17:30", "5:30 PM", "5:30\u202fp.m.", "today 17:30:00", "16:30Z", "16:30 UTC"), 1.5),
        **dict.fromkeys(("5pm", "18:00+02:00", "18:00 +0200", "18:00 GMT+2", "21:30+05:30", "12:30-03:30"), 1),
        **dict.fromkeys(("tomorrow 9:00", "Tomorrow at 9am", "9:00 tomorrow", "2027-01-02 09:00"), 17),
        **dict.fromkeys(("2027-01-02T09:00", "2027-01-02T08:00:00.000Z", "2027-01-02T10:00:00+02:00"), 17),
        "tomorrow 12am": 8,
        "tomorrow 12pm": 20,
    }
    assert {text: times.seconds_until(text, NOW) / HOUR for text in hours} == hours
    assert {text: times.seconds_ahead(text, NOW, "It") / HOUR for text in hours} == hours


def test_tomorrow_is_a_day_of_the_calendar_when_the_clocks_change():
    eve = datetime.fromisoformat("2027-03-27T09:00:00+01:00").timestamp()
    assert times.seconds_until("tomorrow 9:00", eve) == 23 * HOUR


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("15:30", 'is past: it is 2027-01-01 16:00 now. For the next day, write "tomorrow 15:30"'),
        ("16:00", "is past"),
        ("2026-12-31T23:00Z", "is past"),
        ("2027-03-28 02:30", "the clocks skip it"),
        ("2027-10-31 02:30", "Write 2027-10-31T02:30:00+02:00 or 2027-10-31T02:30:00+01:00"),
        ("2027-01-02", "no time of day"),
        ("tomorrow", "no time of day"),
        ("01/02", "the day or the month first"),
        ("1.2.2027 9:00", "the day or the month first"),
        ("17", "bare number"),
        ("5pm CST", "several zones"),
        ("25:00", "does not exist"),
        ("17pm", "does not exist"),
        ("2027-02-30 09:00", "does not exist"),
        ("17:00+24:00", "does not exist"),
        ("9000-01-01 00:00", "at most"),
        ("soon", "not understood"),
        ("", "not understood"),
    ],
)
def test_a_time_that_is_past_or_unclear_is_refused_with_the_cause(text, cause):
    for read in (times.seconds_until, times.seconds_ahead):
        with pytest.raises(InvalidInput) as refusal:
            read(text, NOW, "It")
        assert cause in refusal.value.message


@pytest.mark.parametrize("value", ["0s", 0, -1, True, float("nan"), "9999999w"])
def test_no_time_at_all_or_too_much_is_not_ahead(value):
    with pytest.raises(InvalidInput):
        times.seconds_ahead(value, NOW, "It")


def test_a_span_has_its_two_largest_units():
    spans = {0: "0s", 59.2: "1m", 90: "1m30s", 3601: "1h", 5400: "1h30m", -90000: "1d1h"}
    assert {seconds: times.span(seconds) for seconds in spans} == spans
