from hypothesis import given
from hypothesis import strategies as st

from agent_comm.node.transfers import ranges
from support import refused

WHOLE = ranges.run(0, 2000)


@given(st.sets(st.integers(0, 1999), max_size=200))
def test_a_set_survives_the_wire_and_the_disk(indexes):
    segments = sum(1 << index for index in indexes)
    assert ranges.from_wire(ranges.to_wire(segments), WHOLE) == ranges.from_bytes(ranges.to_bytes(segments)) == segments
    assert {index for first, end in ranges.runs(segments) for index in range(first, end)} == indexes


def test_a_long_list_is_cut_so_that_it_claims_less_and_never_more():
    scattered = sum(1 << index for index in range(0, 2000, 2))
    assert ranges.to_wire(scattered) == [(index, index + 1) for index in range(0, 2 * ranges.MAX_RANGES, 2)]


def test_a_range_outside_its_transfer_is_refused_before_any_memory_is_taken():
    for outside in ((0, 2001), (5, 4), (2**50, 2**50 + 1)):
        with refused("malformed"):
            ranges.from_wire([outside], WHOLE)
