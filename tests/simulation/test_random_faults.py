"""200 seeds of the simulation, and checks that it detects a node which breaks an invariant."""

import logging

import pytest

from infosys.sources.completeness import CompletenessTracker
from infosys.sources.publisher import Publisher
from tests.simulation.scenario import run_seed

SEEDS_PER_TEST = 20


@pytest.fixture(autouse=True)
def suppress_warnings(caplog):
    caplog.set_level(logging.ERROR)


@pytest.mark.parametrize("first_seed", range(0, 200, SEEDS_PER_TEST))
def test_random_faults_cause_no_loss_and_no_false_health(first_seed):
    for seed in range(first_seed, first_seed + SEEDS_PER_TEST):
        run_seed(seed)


@pytest.mark.parametrize(
    ("owner", "method_name", "replacement", "expected_message"),
    [
        (CompletenessTracker, "annotate_output", lambda tracker, output: output, "has lost"),
        (CompletenessTracker, "set_peer_health", lambda tracker, health: None, "is healthy|has lost"),
        (Publisher, "mark_all_stale", lambda publisher, since: None, "although"),
    ],
)
def test_simulation_detects_injected_defect(monkeypatch, owner, method_name, replacement, expected_message):
    monkeypatch.setattr(owner, method_name, replacement)
    with pytest.raises(AssertionError, match=expected_message):
        for seed in range(200):
            run_seed(seed)
