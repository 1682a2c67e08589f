"""Runs the fuzz targets on seeded mutations, and on each input that fuzzing has found."""

import random

import pytest

from tests.fuzz import TARGETS

REGRESSION_INPUTS = [
    ("schema", b"objectclass ( 1.2 NAME 'box' MAY ( 'a (b)' c ) )"),
    ("schema", b"objectclass ( 1.2 NAME 'box' EQUALITY 'a b' )"),
    ("schema", b"objectclass ( 1.2 AUXILIARY )"),
]


def generate_mutation(rng, seeds):
    data = bytearray(rng.choice(seeds))
    for _ in range(rng.randint(0, 3)):
        offset = rng.randrange(len(data) + 1)
        other_seed = rng.choice(seeds)
        fragment = other_seed[rng.randrange(len(other_seed)) :]
        insertion = rng.choice([b"", rng.randbytes(1), fragment[:1], fragment[:12]])
        data[offset : offset + rng.choice([0, 1, 1, 5])] = insertion
    return bytes(data)


@pytest.mark.parametrize("target_name", TARGETS)
def test_mutated_input_is_parsed_or_rejected(target_name):
    target = TARGETS[target_name]
    rng = random.Random(target_name)
    for _ in range(400):
        data = generate_mutation(rng, target.seeds)
        try:
            target.check_input(data)
        except Exception as error:
            raise AssertionError(data) from error


@pytest.mark.parametrize(("target_name", "data"), REGRESSION_INPUTS)
def test_input_found_by_fuzzing_is_handled(target_name, data):
    TARGETS[target_name].check_input(data)
