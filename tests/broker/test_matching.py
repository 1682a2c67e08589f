from collections import Counter

import pytest

from infosys.broker import Options, match
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.jdl import format_jdl, read_jdl
from infosys.broker.matchmaker import read_jobs
from infosys.config.settings import Matchmaking
from infosys.errors import UserError
from infosys.glue.addresses import get_host
from tests.bench.make_grid import write_grid
from tests.broker.grid import build_candidates, format_ce, format_share, get_ce_id, match_hosts, match_job


@pytest.fixture(scope="module")
def grid():
    small = {"HostArchitectureSMPSize": 2, "HostNetworkAdapterOutboundIP": "FALSE"}
    large = {"HostArchitectureSMPSize": 8, "HostNetworkAdapterOutboundIP": "TRUE"}
    return build_candidates(
        format_ce("a", CEStateEstimatedResponseTime=10, CEInfoTotalCPUs=4, nodes=small, close=["x"]),
        format_ce("b", CEStateEstimatedResponseTime=1, CEInfoTotalCPUs=64, nodes=large, CEImplementationName="CREAM"),
        format_ce("c", CEInfoTotalCPUs=16, CEStateFreeCPUs=3, CEPolicyMaxTotalJobs=0),
        format_ce("d", CEStateStatus="Draining"),
        format_ce("f", CEPolicyMaxTotalJobs=5, CEStateTotalJobs=5),
        format_ce("s", "atlas.sdj"),
    )


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("Requirements = true", "cba"),
        ("Requirements = other.GlueCEInfoTotalCPUs - 16", "ba"),
        ("Requirements = Rank > -2; Rank = -other.GlueCEStateEstimatedResponseTime", "cb"),
        ("Rank = 0", "abc"),
        ("Rank = other.GlueCEInfoTotalCPUs > 10", "bca"),
        ("Rank = other.GlueCEStateFreeCPUs", "c"),
        ("ShortDeadlineJob = true", "s"),
        ("ShortDeadlineJob = false", "cba"),
        ("CpuNumber = 5", "cb"),
        ('JobType = "mpich"; NodeNumber = 17', "b"),
        ("SMPGranularity = 3", "b"),
        ("CpuNumber = 4; HostNumber = 2", "ba"),
        ("CpuNumber = 3; HostNumber = 1", "b"),
        ("CpuNumber = 3; HostNumber = 1; WholeNodes = true", "cba"),
        ('JobType = "Interactive"', "b"),
        ("EnableWmsFeedback = true", "b"),
        ('OutputSE = "X"', "a"),
        ("\ufeff# note\r\n[ rank\t= 1 ;; RANK = 0 // last wins\r\n ; Junk = nonsense(1/0, a.b) ] trailing", "abc"),
    ],
)
def test_job_matches_expected_queues_in_rank_order(grid, job, expected):
    assert match_hosts(grid, job) == expected


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ('SubmitTo = "ce"', "SubmitTo"),
        ('JobType = "Checkpointable"', "JobType must be"),
        ("SMPGranularity = 2; HostNumber = 2", "WholeNodes"),
        ("CpuNumber = 1.5", "whole number"),
        ('Type = "Collection"', "needs Nodes"),
        ('Type = "Collection"; Nodes = {[File = "/etc/passwd"]}', "no file is read here"),
        ('Type = "Collection"; Nodes = {[CpuNumber = 0]}', "node Node_0: CpuNumber must be at least 1"),
        ('InputData = "lfn:a"', "DataAccessProtocol"),
        ('InputData = "lfn:a"; DataRequirements = {}', "cannot both"),
        ("Rank = other.FreeCPUs", "Problems during rank evaluation.*did you mean other.GlueCEStateFreeCPUs"),
        ("# nothing", "no job here"),
        ("a = 1".encode("utf-16"), "UTF-8"),
        pytest.param("#" * (9 << 20), "at most 8 MiB", id="large"),
        pytest.param('Type = "DAG"; Nodes = {' + "[]," * 20_001 + "}", "1 to 20000 jobs", id="many"),
    ],
)
def test_invalid_job_is_rejected(grid, job, cause):
    with pytest.raises(UserError, match=cause):
        match_job(grid, job)


def test_access_rules_select_queues():
    grid = build_candidates(
        format_ce("a", rules="vo:ATLAS"),
        format_ce("b", rules="VOMS:/atlas/Role=production"),
        format_ce("c", rules=["VO:atlas", "DENY:/atlas/Role=production"]),
        format_ce("d", rules="/DC=org/CN=Someone"),
        format_ce("e", rules="VOMS:/atlas"),
        format_ce("n", rules=None),
    )
    assert match_hosts(grid) == "ace"
    assert match_hosts(grid, vo=None, fqan="/atlas/Role=production/Capability=NULL") == "abe"
    assert match_hosts(grid, vo="cms", dn="/DC=org/CN=Someone") == "d"
    assert match_hosts(grid, 'VirtualOrganisation = "atlas"', vo=None) == "ace"
    assert match_hosts(grid, 'VirtualOrganisation = "atlas"', vo="cms") == ""
    with pytest.raises(UserError, match="no VO"):
        match_job(grid, vo=None)


def test_settings_replace_default_clauses(grid):
    assert match_hosts(grid) == "cba"
    assert match_hosts(grid, settings=Matchmaking(requirements="true", site_requirements="true", rank="1")) == "abcdfs"


def measure_pick_frequencies(grid, attributes):
    nodes = match_job(grid, f'Type = "Collection"; {attributes}; Nodes = {{{"[]," * 4000}}}', seed=1).nodes
    return {ce_id[0]: count / 4000 for ce_id, count in Counter(node.pick for node in nodes).items()}


def test_pick_follows_rank_weights(grid):
    assert measure_pick_frequencies(grid, "FuzzyRank = true") == pytest.approx(
        {"c": 0.494, "b": 0.479, "a": 0.027}, abs=0.02
    )
    assert measure_pick_frequencies(grid, "Rank = other.GlueCEInfoTotalCPUs > 10") == pytest.approx(
        {"b": 0.5, "c": 0.5}, abs=0.03
    )


def test_random_is_drawn_per_candidate_and_node_from_seed(grid):
    job = f'Type = "Collection"; Requirements = random(1.0) < 0.5; Nodes = {{{"[]," * 100}}}'
    first, second = (match_job(grid, job, seed=3).nodes for _ in range(2))
    assert first == second
    assert len({tuple(node.ceid) for node in first}) == 8


def test_nodes_inherit_missing_attributes(grid, tmp_path):
    (tmp_path / "big.jdl").write_text("CpuNumber = 20;")
    text = """Type = "dag"; Rank = 0; CpuNumber = 5; Nodes = [ One = [File = "big.jdl"];
        Two = [Description = [CpuNumber = 1; Note = "a \\"b\\" \\\\"]]; Three = []; Dependencies = {{One, Two}} ]"""
    report = match(text, grid, Options(vo="atlas"), folder=tmp_path)
    assert [(node.node, len(node.ceid)) for node in report.nodes] == [("One", 1), ("Two", 3), ("Three", 2)]
    inlined = format_jdl(read_jdl(text.encode(), "job", EvaluationContext(), tmp_path))
    assert [(n.node, n.ceid) for n in match_job(grid, inlined).nodes] == [(n.node, n.ceid) for n in report.nodes]


def test_node_name_may_come_from_file_and_nodes_need_type(grid, tmp_path):
    (tmp_path / "a.jdl").write_text('NodeName = "inner";')
    nodes = 'Nodes = {[File = "a.jdl"], [File = "a.jdl"; NodeName = "outer"], []}'
    report = match(f'Type = "collection"; {nodes}', grid, Options(vo="atlas"), folder=tmp_path)
    assert [node.node for node in report.nodes] == ["inner", "outer", "Node_2"]
    with pytest.raises(UserError, match="Nodes needs Type"):
        match_job(grid, nodes)


def test_explanation_counts_by_clause_and_expands_attributes(grid):
    job = "Big = other.GlueCEInfoTotalCPUs > 8 && other.GlueCEStateFreeCPUs > 0; Requirements = Big"
    explanation = match_job(grid, job, ce="a:8443").explanation
    steps = [(step.origin, step.removed, step.undefined, step.left) for step in explanation.steps]
    assert steps[1:] == [
        ("site", 1, 0, 5),
        ("site", 1, 0, 4),
        ("default", 1, 0, 3),
        ("job", 1, 0, 2),
        ("job", 1, 1, 1),
        ("rank", 0, 0, 1),
    ]
    (verdict,) = explanation.verdicts
    assert verdict.id == get_ce_id("a")
    assert [(item.clause, item.result, item.values) for item in verdict.failures] == [
        ("other.GlueCEInfoTotalCPUs > 8", "false", {"other.GlueCEInfoTotalCPUs": "4"}),
        ("other.GlueCEStateFreeCPUs > 0", "undefined", {"other.GlueCEStateFreeCPUs": "undefined"}),
    ]


@pytest.mark.parametrize(
    ("job", "options", "expected_text"),
    [
        ("Rank = 0", {"vo": "cms"}, "no CE's access rules admit VO cms"),
        ("CpuNumber = 99", {}, "the parallel clause other.GlueCEInfoTotalCPUs >= 99 removed the last 3"),
        ('Requirements = other.QueueName == "atlas.sdj"', {}, "they need ShortDeadlineJob = true"),
        ("ShortDeadlineJob = true; CpuNumber = 8", {}, "goes only to queues whose id ends in sdj"),
        ('InputData = "lfn:a"; DataAccessProtocol = "https"', {}, "needs a replica catalogue"),
        ("Requirements = other.GlueCEInfoTotalCPU > 1", {}, "did you mean other.GlueCEInfoTotalCPUs?"),
        ("Requirements = GlueCEInfoTotalCPUs > 1", {}, "no attribute GlueCEInfoTotalCPUs; did you mean other.GlueCE"),
        ('Requirements = regexp("*.ch", other.CEid)', {}, 'the pattern "*.ch" gives error'),
        ("Requirements = memebr(1, {1})", {}, "memebr is not a known function"),
    ],
)
def test_empty_result_has_reason(grid, job, options, expected_text):
    report = match_job(grid, job, **options)
    assert report.reason
    assert not report.matches
    assert expected_text in "\n".join([report.reason, *report.warnings])


def test_misspelled_glue2_path_is_corrected_at_wrong_component():
    report = match_job(
        build_candidates(format_share("a")), 'Requirements = other.GLUE2.Computing.Shares.MappingQueue == "x"'
    )
    assert report.warnings == [
        "nobody publishes other.GLUE2.Computing.Shares; did you mean other.GLUE2.Computing.Share?"
    ]


def test_empty_directory_is_reported_as_reason():
    assert "no computing element" in match_job(build_candidates("")).reason


def test_every_sample_is_parsed_and_matched(grid, samples, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/example.jdl").write_text('Executable = "x";')
    files = sorted((samples / "jdl").glob("*.jdl"))
    errors = {}
    for file in files:
        try:
            assert read_jobs(file.read_bytes(), file.name, EvaluationContext(), tmp_path)
            report = match(file.read_bytes(), grid, Options(vo="atlas"), source=file.name, folder=tmp_path)
            assert all(item.matches or item.reason for item in report.nodes or [report])
        except UserError as error:
            errors[file.name] = str(error)
    assert len(files) == 28
    assert list(errors) == ["14-broken-semicolon.jdl"]
    assert errors["14-broken-semicolon.jdl"].startswith("14-broken-semicolon.jdl:9:78: a ';' is missing")


def test_explicit_short_deadline_expressions_on_generated_grid(tmp_path):
    write_grid(tmp_path, site_count=12)
    text = "".join(file.read_text() for file in sorted(tmp_path.glob("*.ldif")))
    records = [dict(line.split(": ", 1) for line in record.splitlines()) for record in text.split("\n\n")]
    production_ids = {item["GlueCEUniqueID"] for item in records if item.get("GlueCEStateStatus") == "Production"}
    critical_urls = [item["GLUE2EndpointURL"] for item in records if item.get("GLUE2EndpointHealthState") == "critical"]
    critical_hosts = set(map(get_host, critical_urls))
    production_ids = {ce_id for ce_id in production_ids if get_host(ce_id) not in critical_hosts}
    short_deadline_ids = {item for item in production_ids if item.endswith(".sdj")}
    assert short_deadline_ids
    assert production_ids - short_deadline_ids
    requesting = r"""Requirements = RegExp(".*jobmanager.*\.sdj$", other.GlueCEUniqueID)
        && other.GlueCEPolicyMaxCPUTime > 5 && other.GlueCEPolicyMaxWallClockTime > 15
        && (other.GlueCEPolicyMaxRunningJobs == 0
            || other.GlueCEStateRunningJobs <= other.GlueCEPolicyMaxRunningJobs);"""
    avoiding = "Requirements = other.GlueCEPolicyMaxCPUTime > 10 && other.GlueCEPolicyMaxWallClockTime > 30;"
    grid = build_candidates(text)
    unrouted = Matchmaking(site_requirements="true")
    assert set(match_job(grid, requesting, unrouted).ceid) == short_deadline_ids
    assert set(match_job(grid, avoiding, unrouted).ceid) == production_ids - short_deadline_ids
    assert set(match_job(grid, requesting + "ShortDeadlineJob = true", vo="dteam").ceid) == short_deadline_ids
    assert "ShortDeadlineJob = true" in match_job(grid, requesting, vo="dteam").reason


@pytest.mark.parametrize(("job", "rank"), [("Executable = 1", -1), ("Rank = other.GlueCEStateFreeJobSlots", 3)])
def test_ce_is_explained_by_its_best_view(job, rank):
    group = {"CEAccessControlBaseRule": "VOMS:/atlas", "CEStateEstimatedResponseTime": 1, "CEStateFreeJobSlots": 3}
    report = match_job(
        build_candidates(format_ce("a", views={"atlas": {"CEStateEstimatedResponseTime": 9}, "group": group})),
        job,
        ce="a:",
    )
    (verdict,) = report.explanation.verdicts
    assert (report.rank, verdict.rank, verdict.failures) == ([rank], str(rank), [])


def test_requirements_can_read_default_rank():
    assert (
        match_hosts(
            build_candidates(format_ce("a"), format_ce("b", CEStateEstimatedResponseTime=2)), "Requirements = Rank > -2"
        )
        == "a"
    )
