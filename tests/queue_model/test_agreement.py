"""Seeded property tests: all interfaces agree with a reference implementation, and sites are isolated."""

import random

import pytest

from tests.broker.grid import load_view
from tests.queue_model.random_grid import FQANS, find_expected_queues, format_services, generate_site
from tests.queue_model.support import find_offered_ids, list_records, match_at

JOB_SIZES = {
    "cores": [2, 8, 64],
    "memory_mb": [2000, 50_000, 200_000],
    "gpus": [1],
    "wall_seconds": [3600, 7200, 90_000],
}


def generate_grid(rng, site_names):
    return [service for name in site_names for service in generate_site(rng, name)]


def generate_job_size(rng):
    return {name: rng.choice(values) for name, values in JOB_SIZES.items() if rng.random() < 0.4}


@pytest.mark.parametrize("seed", range(12))
def test_list_jdl_and_adl_agree_with_reference(seed):
    rng = random.Random(seed)
    services = generate_grid(rng, ["A", "B", "B/A", *"CDEFGHI"])
    view = load_view(format_services(services))
    addresses = {record.id: (record.site, record.host, record.name) for record in list_records(view)}
    offered_count = 0
    for fqan in FQANS:
        for job_size in {}, generate_job_size(rng), generate_job_size(rng):
            query = {"fqan": fqan, **job_size}
            actual = sorted(addresses[queue_id] for queue_id in find_offered_ids(view, **query))
            assert actual == sorted(find_expected_queues(services, query)), query
            offered_count += len(actual)
    assert offered_count > 30


@pytest.mark.parametrize("seed", range(6))
def test_data_of_other_sites_never_changes_rows_of_site(seed):
    rng = random.Random(seed)
    own_text = format_services(generate_site(rng, "A"))
    other_text = format_services(generate_grid(rng, ["0", "0/A", "B", "B/A", "B/A/A", "C/resource"]))

    def get_rows(view):
        rows = [record for record in list_records(view) if record.site == "A"]
        for fqan in FQANS:
            rows += list_records(view, fqan=fqan, site="A")
            rows += [match for match in match_at(view, "Executable = 1", fqan=fqan).matches if match.site == "A"]
        return rows

    expected = get_rows(load_view(own_text))
    assert expected
    assert get_rows(load_view(other_text, own_text)) == expected
    assert get_rows(load_view(own_text, other_text)) == expected
