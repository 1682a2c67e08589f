import random
from collections import Counter

import pytest

from infosys.config.settings import Matchmaking
from infosys.errors import UserError
from tests.broker.grid import (
    DOMAIN,
    build_candidates,
    build_glue2,
    format_ce,
    format_se,
    format_share,
    get_service_dn,
    match_hosts,
    match_job,
)

CATALOGUE = """
files:
  lfn:/one: srm://sa:8443/one
  lfn:/both:
    aliases: guid:both
    replicas: ["srm://SA/both", "sfn://sb/both"]
  lfn:/other: ["srm://sb/other"]
  lfn:/own: ["gsiftp://c/own"]
  lfn:/lost: []
  lfn:/cut:
    fragments:
      - {size: 3, replicas: "srm://sa/cut.0"}
      - {size: 1, replicas: "srm://sb/cut.1"}
"""


@pytest.fixture(scope="module")
def grid():
    elements = format_se("sa", ["gsiftp", "file"]), format_se("sb", ["gsiftp", "https", "file"])
    return build_candidates(
        format_ce("a", close=["sa"]), format_ce("b", close=["sb"], mount=None), format_ce("c"), *elements
    )


def write_catalogue(directory, text=CATALOGUE):
    (directory / "replicas.yaml").write_text(text)
    return Matchmaking(catalogue=directory / "replicas.yaml")


def format_data_job(names, extra_attributes="", protocol="gsiftp"):
    files = ", ".join(f'"{name if ":" in name else f"lfn:/{name}"}"' for name in names.split())
    return f'DataRequirements = {{[InputData = {{{files}}}]}}; DataAccessProtocol = "{protocol}"; {extra_attributes}'


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (format_data_job("one"), "a"),
        (format_data_job("guid:both"), "ab"),
        (format_data_job("both one"), "a"),
        (format_data_job("both one", "FullListMatchResult = true"), "ab"),
        (format_data_job("one one other lost unknown"), "ab"),
        (format_data_job("both", protocol="HTTPS"), "b"),
        (format_data_job("both", protocol="file"), "a"),
        (format_data_job("one", protocol="rfio"), ""),
        (format_data_job("own"), "c"),
        (format_data_job("cut"), "a"),
        (format_data_job("lost"), ""),
        (format_data_job("one", "Rank = other.DataAccessCost; Requirements = other.DataAccessCost > 2"), "bc"),
        ('InputData = "lfn:/other"; DataAccessProtocol = {"gsiftp"}', "b"),
    ],
)
def test_job_matches_ces_close_to_its_data(grid, tmp_path, job, expected):
    report = match_job(grid, job, write_catalogue(tmp_path))
    assert match_hosts(grid, job, write_catalogue(tmp_path)) == expected
    assert bool(report.reason) != bool(expected)
    assert any("lfn:/lost has no replica" in text for text in report.warnings) == ("lost" in job)


@pytest.mark.parametrize(("name", "ranks"), [("one", [-1, -2.7, -2.7]), ("cut", [-1.1, -1.3, -1.4])])
def test_rank_by_access_cost(grid, tmp_path, name, ranks):
    assert (
        match_job(grid, format_data_job(name, "Rank = other.DataAccessCost"), write_catalogue(tmp_path)).rank == ranks
    )


@pytest.mark.parametrize(
    ("name", "expected_hosts", "scores"),
    [
        ("one", "aaaaa", [1, 2, 3, 4, 5]),
        ("both", "ababa", [1, 1, 2, 2, 3]),
        ("cut", "aaaaa", [1.1, 1.75, 2.4, 3.05, 3.7]),
    ],
)
def test_copies_are_spread_over_replicas(grid, tmp_path, name, expected_hosts, scores):
    plan = match_job(grid, format_data_job(name), write_catalogue(tmp_path), copies=5).plan
    assert "".join(job.match.id[0] for job in plan.jobs) == expected_hosts
    assert [job.score for job in plan.jobs] == scores
    assert [read.local for read in plan.files[f"lfn:/{name}"]] == ([True, False] if name == "cut" else [True]) * 5


def test_share_at_two_endpoints_is_planned_at_preferred_one():
    second = build_glue2(get_service_dn("a"), "ComputingEndpoint", EndpointID="z", EndpointURL="gsiftp://a")
    grid = build_candidates(format_share("a"), second)
    assert len(grid.rows) == 2
    assert [job.match.endpoint for job in match_job(grid, copies=2).plan.jobs] == ["https://a/arex"] * 2


def test_jobs_without_data_are_placed_by_rank_round_robin(grid):
    job = 'Type = "Collection"; Rank = other.GlueCEInfoHostName != "b"; Nodes = {[], [], [CpuNumber = 2], []}'
    jobs = match_job(grid, job, plan=True).plan.jobs
    assert [job.match and job.match.id[0] for job in jobs] == ["a", "c", None, "a"]
    assert "GlueCEInfoTotalCPUs" in jobs[2].reason


@pytest.mark.parametrize(("by_cost", "by_wait"), [(0, 1), (1, 1), (1, 0)])
@pytest.mark.parametrize("seed", range(4))
def test_plan_equals_exhaustive_search(tmp_path, seed, by_cost, by_wait):
    rng = random.Random(seed)
    storage_hosts = [f"s{n}" for n in range(7)]
    queues = {f"c{n}": (rng.sample(storage_hosts[:5], rng.randint(0, 2)), rng.randint(0, 1)) for n in range(9)}
    grid = build_candidates(
        *(format_ce(h, close=c, CEStateEstimatedResponseTime=t) for h, (c, t) in queues.items()),
        *map(format_se, storage_hosts),
    )
    files = [
        [(rng.randint(1, 3), rng.sample(storage_hosts, rng.randint(1, 3))) for _ in range(rng.randint(1, 2))]
        for _ in range(8)
    ]
    fragments = [
        [{"size": size, "replicas": [f"srm://{h}/f" for h in hosts]} for size, hosts in file] for file in files
    ]
    settings = write_catalogue(
        tmp_path, str({"files": {f"f{n}": {"fragments": file} for n, file in enumerate(fragments)}})
    )
    jobs = [rng.sample(range(8), rng.randint(1, 2)) for _ in range(60)]
    nodes = ", ".join("[InputData = {" + ", ".join(f'"f{n}"' for n in job) + "}]" for job in jobs)
    rank = f"Rank = 0 {'+ other.DataAccessCost' * by_cost} {'- other.GlueCEStateEstimatedResponseTime' * by_wait};"
    plan = match_job(
        grid, f'Type = "Collection"; DataAccessProtocol = "gsiftp"; {rank} Nodes = {{{nodes}}}', settings, plan=True
    ).plan

    load = Counter()
    planned = Counter()
    for job, placement in zip(jobs, plan.jobs, strict=True):
        total = sum(size for n in job for size, _ in files[n])
        factors = {n: 2.7 if len({host for _, hosts in files[n] for host in hosts}) == 1 else 1.4 for n in job}
        input_fragments = [(size / total, hosts, factors[n]) for n in job for size, hosts in files[n]]
        options = []
        for name, (close, wait) in queues.items():
            reads = [
                (fraction, *min(((1 if h in close else k) * (1 + load[h]), h) for h in hosts))
                for fraction, hosts, k in input_fragments
            ]
            cost = round(
                sum(fraction * (1 if set(hosts) & set(close) else k) for fraction, hosts, k in input_fragments), 9
            )
            score = round(sum(fraction * replica_cost for fraction, replica_cost, _ in reads), 9)
            options.append((score, wait * by_wait - cost * by_cost, planned[name], name, reads))
        score, _, _, name, reads = min(options)
        assert (placement.match.id.split(":")[0], placement.score) == (name, score)
        planned[name] += 1
        for fraction, _, host in reads:
            load[host] += fraction


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("files:\n  a: [/just/a/path]", "replicas.yaml:2: '/just/a/path' is not a URL"),
        ("files:\n  a:\n    replica: srm://h/a", "replicas.yaml:3: unknown key 'replica'"),
        ("files:\n  a: {size: 0}", "must be more than 0"),
        ("files:\n  a: {aliases: b}\n  b: []", "'b' names two files"),
    ],
)
def test_invalid_catalogue_is_rejected(grid, tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        match_job(grid, settings=write_catalogue(tmp_path, text))


@pytest.mark.parametrize("file", ["one", "other"])
def test_replica_is_local_at_any_endpoint_of_glue2_storage_service(tmp_path, file):
    service = build_glue2(DOMAIN, "StorageService", ServiceID="urn:store")
    endpoints = [
        build_glue2(service.dn, "StorageEndpoint", EndpointID=host, EndpointURL=f"httpg://{host}:8443/srm")
        for host in ("sa", "sb")
    ]
    protocol_attributes = {"StorageAccessProtocolID": "p", "StorageAccessProtocolType": "gsiftp"}
    protocol = build_glue2(service.dn, "StorageAccessProtocol", **protocol_attributes)
    link_attributes = {"ToStorageServiceID": "link", "ToStorageServiceStorageServiceForeignKey": "urn:store"}
    link = build_glue2(get_service_dn("a"), "ToStorageService", **link_attributes)
    grid = build_candidates(format_share("a"), format_share("b"), service, *endpoints, protocol, link)
    assert match_hosts(grid, format_data_job(file), write_catalogue(tmp_path)) == "a"
