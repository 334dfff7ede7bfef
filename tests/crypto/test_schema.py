"""The rules by which JSON from another node is read."""

import msgspec
import pytest

from agent_comm.crypto import schema
from support import refused


class Item(msgspec.Struct):
    id: schema.Text
    count: schema.Integer = 0
    age: schema.Number = 0
    urgent: bool = False
    tags: tuple[schema.Text, ...] = ()
    key: bytes = b""


def test_null_counts_as_absent_and_unknown_fields_are_ignored():
    assert schema.convert({"id": "é", "count": None, "age": 2, "later": [], "\ud800": 1}, Item) == Item("é", age=2)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("id", value) for value in (None, 1, "x" * 1025, "\ud800")),
        *(("count", value) for value in (-1, 2**53, 1.5, True, "1")),
        *(("age", value) for value in (-0.5, float("nan"), float("inf"), 10**400, True)),
        ("urgent", 1),
        ("tags", ["a", "\udfff"]),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_its_fields_name(field, value):
    with refused("malformed", f'"{field}"'):
        schema.convert({"id": "a", field: value}, Item)


def test_a_lone_surrogate_in_place_of_base64_is_refused():
    with refused("malformed", "Unicode"):
        schema.convert({"id": "a", "key": "\ud800"}, Item)


def test_only_an_object_is_read():
    with refused("malformed", "object"):
        schema.convert([], Item)
