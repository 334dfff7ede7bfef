"""The fuzz targets keep up with the code: each takes its own seeds, and a few changes to them."""

import importlib
import random

import pytest

from fuzz import TARGETS
from fuzz.mutation import Mutator


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_a_target_finds_nothing_in_its_seeds_or_near_them(name, tmp_path):
    module, chance = importlib.import_module(f"fuzz.{name}"), random.Random(0)

    def flip(data, _):
        at = chance.randrange(len(data) + 1)
        return data[:at] + chance.randbytes(1) + data[at + 1 :]

    with module.target(tmp_path) as (seeds, check):
        assert len(seeds) >= 3
        mutate = Mutator(seeds, flip, getattr(module, "WORDS", ()))
        for data in (*seeds, *(mutate(chance.choice(seeds), 16384, number) for number in range(40))):
            check(data)
