"""From the model and the settings to the published entries."""

import io
import os
import re

import pytest

from infosys.providers import batch
from infosys.providers.batch import systems
from infosys.providers.batch.model import Cluster, Job, Limits, Node, Queue
from infosys.providers.batch.report import History
from tests.batch.checks import SCHEMA_FILES, assert_loads_into_slapd, assert_passes_validation
from tests.batch.output import ProviderOutput
from tests.batch.replay import build_error_response, install_commands
from tests.batch.synthetic import RESPONSE_BUILDERS, VOS_YAML, build_slurm_responses, format_squeue_line
from tests.support.processes import ROOT, run_infosys

NOW = 1_800_000_000


def publish_cluster(jobs, node=None, queue=None, history=None, now=NOW):
    settings = batch.Settings(system="slurm", host="ce.example.org")
    cluster = Cluster("1", [queue or Queue("q")], [node or Node("wn", 3, 3)], jobs)
    output = io.StringIO()
    batch.write(output, batch.summarise(cluster, settings, now, history), settings)
    return ProviderOutput(output.getvalue())


def build_jobs(state, *ages, group="atlas"):
    return [Job(state, ("q",), "ann", group, since=NOW - age) for age in ages]


@pytest.mark.parametrize(
    ("jobs", "node", "expected"),
    [
        (build_jobs("running", 1000, 2000, 3000) + build_jobs("waiting", 1, 1, 1, 1), None, (6000, 9000)),
        (build_jobs("running", 1000, 2000, 3000), None, (2000, 3000)),
        (build_jobs("running", 1000), Node("wn", 3, 1), (13, 26)),
        (build_jobs("waiting", 500, 70), None, (500, 1000)),
        ([Job("running", ("other",), "ann", since=NOW - 900)], None, (900, 900)),
        ([], Node("wn", 3, usable=False), (86400, 86400)),
    ],
)
def test_response_time_follows_job_ages(jobs, node, expected):
    output = publish_cluster(jobs, node)
    assert output.get_ce_values("q", "StateEstimatedResponseTime StateWorstResponseTime") == expected


@pytest.mark.parametrize("state", ["queueing", "closed"])
def test_stopped_queue_has_long_response_time(state):
    output = publish_cluster(build_jobs("running", 5), queue=Queue("q", state))
    assert output.get_ce_values("q", "StateEstimatedResponseTime") == 86400


def test_benchmark_name_ignores_case(replay):
    output = replay.run_provider("slurm", build_slurm_responses(), "benchmarks: {HEP-SPEC06: 10}")
    assert output.get_values("GlueHostBenchmark", "SI00") == 2500
    assert output.get_values("GLUE2Benchmark", "Type") == "hep-spec06"


def test_ended_jobs_contribute_to_estimate():
    history = History()
    publish_cluster(build_jobs("running", 3000), history=history)
    output = publish_cluster(build_jobs("running", 1000), history=history)
    assert output.get_ce_values("q", "StateEstimatedResponseTime") == 2000


def test_free_slots_respect_queue_limit_and_waiting_jobs_of_vo():
    jobs = build_jobs("running", 9, 9) + build_jobs("waiting", 9, group="cms")
    output = publish_cluster(jobs, Node("wn", 8, 2), Queue("q", limits=Limits(max_running=5)))
    assert [output.get_view_values("q", vo, "StateFreeJobSlots") for vo in ("atlas", "cms")] == [3, 0]
    assert output.get_ce_values("q", "StateFreeJobSlots PolicyMaxWallClockTime") == (3, 999999999)


def test_discovered_vo_expires_one_week_after_last_job():
    history = History()
    publish_cluster(build_jobs("running", 9), history=history)
    assert publish_cluster([], history=history, now=NOW + 6 * 86400).list_vos("q") == ["atlas"]
    assert publish_cluster([], history=history, now=NOW + 8 * 86400).list_vos("q") == ["local"]


@pytest.mark.parametrize("system", RESPONSE_BUILDERS)
def test_no_user_or_job_name_is_published(replay, system):
    assert not re.search(r"(atlas|cms|lhcb)\d|analysis", replay.run_provider(system, RESPONSE_BUILDERS[system]()).text)


def test_personal_group_is_not_a_vo(replay):
    listing = (
        format_squeue_line(user="marlowe", group="marlowe") + format_squeue_line(group="marlowe") + format_squeue_line()
    )
    output = replay.run_provider("slurm", build_slurm_responses() | {"squeue": listing})
    assert output.list_vos("grid") == ["atlas", "local"]
    assert output.get_view_values("grid", "local", "StateWaitingJobs") == 2
    assert "marlowe" not in output.text


def test_configured_slots_are_reserved_for_their_queue(replay):
    responses = build_slurm_responses(0) | {"squeue": format_squeue_line(queue="short", state="RUNNING")}
    responses["sinfo -a"] = responses["sinfo -a"].replace("0/8/0/8", "1/7/0/8", 2)
    output = replay.run_provider("slurm", responses, "queues: {short: {reserved_slots_per_node: 2}}")
    values = [output.get_ce_values(queue, "InfoTotalCPUs StateFreeJobSlots") for queue in ("grid", "short")]
    assert values == [(12, 12), (16, 15)]


def test_unpublished_queue_is_omitted_and_missing_queue_is_closed(replay):
    output = replay.run_provider("slurm", build_slurm_responses(), "queues: {short: {publish: no}, gone: }")
    values = [ce["GlueCEName"] + ce["GlueCEStateStatus"] for ce in output.find_entries("GlueCE")]
    assert values == [["grid", "Production"], ["gone", "Closed"]]
    assert "gone does not exist" in output.log


def test_queue_without_vo_is_skipped_and_logged(replay):
    responses = build_slurm_responses()
    responses["scontrol -a -o show partition"] += "PartitionName=staff AllowGroups=staff MaxTime=30:00 State=UP\n"
    output = replay.run_provider("slurm", responses, VOS_YAML)
    assert ("staff" in output.text, "no VO may use the queue staff" in output.log) == (False, True)


def run_example_settings(directory, system, *options, overrides=None):
    """Return the output of the provider with conf/batch.yaml."""
    install_commands(directory / "bin", RESPONSE_BUILDERS[system]() | (overrides or {}))
    env = os.environ | {"PATH": f"{directory}/bin:{os.environ['PATH']}", "XDG_STATE_HOME": str(directory)}
    result = run_infosys("provide", "batch", "-c", ROOT / "conf/batch.yaml", "--system", system, *options, env=env)
    assert result.returncode == 0, result.stderr
    return ProviderOutput(result.stdout)


def test_example_settings_are_published(tmp_path):
    output = run_example_settings(tmp_path, "slurm", "--layout", "gris")
    values = output.get_values("GLUE2Endpoint", "URL ImplementationVersion")
    assert values == ("https://ce.example.org:443/arex", "7.0.0")
    assert output.get_values("GLUE2Benchmark", "Type Value") == ("hep-spec06", "12.5")
    values = output.get_values("GLUE2ToStorageService", "LocalPath StorageServiceForeignKey")
    assert values == ("/grid", "se.example.org")
    assert output.get_values("GLUE2ExecutionEnvironment", "TotalInstances LogicalCPUs OSName") == (2, 8, "AlmaLinux")
    assert output.get_values("GlueSubCluster", "LogicalCPUs PhysicalCPUs") == (16, 4)
    assert output.get_values("GlueHostBenchmark", "SI00") == 3125
    values = output.get_view_values("grid", "/atlas/Role_production", "AccessControlBaseRule")
    assert values == "VOMS:/atlas/Role=production"
    assert (len(output.find_entries("GLUE2ApplicationEnvironment")), len(output.find_entries("GlueCESEBind"))) == (2, 3)
    assert "Mds-Vo-name=resource" not in output.text


@pytest.mark.peer("slapadd", *SCHEMA_FILES)
@pytest.mark.parametrize(
    ("system", "overrides"),
    [*((system, None) for system in RESPONSE_BUILDERS), ("slurm", {"squeue": build_error_response("down")})],
)
def test_output_loads_into_slapd(tmp_path, system, overrides):
    assert_loads_into_slapd(tmp_path, run_example_settings(tmp_path, system, overrides=overrides))


@pytest.mark.parametrize("system", RESPONSE_BUILDERS)
@pytest.mark.parametrize("configured", [False, True])
def test_output_passes_validation(replay, tmp_path, system, configured):
    output = (
        run_example_settings(tmp_path, system)
        if configured
        else replay.run_provider(system, RESPONSE_BUILDERS[system]())
    )
    assert_passes_validation(tmp_path, output)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("system: slurm\nbenchmark: {}", ":2: unknown key 'benchmark'; did you mean 'benchmarks'?"),
        ("listen: x\nbatch:\n  system: slurn", ":3: unknown value 'slurn'; did you mean 'slurm'?"),
        ("site: a\nsystem: slurn", ":2: unknown value 'slurn'"),
        ("queues:\n  q:\n    max_wall_seconds: 2h", ":3: expected an integer, not '2h'"),
        ("site: a\nendpoints:\n- url: https://ce:port/", ":3: Port could not be cast"),
        (VOS_YAML + "queues: {q: {vos: alice}}", "names the VO 'alice'"),
        ("site: a\nhost: ce one", ":2: 'ce one' is not a host name"),
        ("vos:\n  cms: cms, cmsprd", ":2: 'cms, cmsprd' is not one group or user; write several as [a, b]"),
        ("vos: atlas,cms", ":1: 'atlas,cms' is not a name"),
        ("", "no batch system is set"),
    ],
)
def test_settings_error_names_line_and_cause(tmp_path, capsys, text, message):
    settings_file = tmp_path / "node.yaml"
    settings_file.write_text(text)
    assert batch.main(["--config", str(settings_file)]) == 2
    captured = capsys.readouterr()
    assert (message in captured.err, captured.out) == (True, ""), captured.err


def test_example_reader_in_manual_works(replay, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/batch.md").read_text(), re.S)[1]
    (replay.directory / "toy.py").write_text(code)
    monkeypatch.setattr(systems, "__path__", [str(replay.directory)])
    output = replay.run_provider("toy", {"toy nodes": "a 4 1\n", "toy jobs": "R main ann\nQ main ann\nDONE main ann\n"})
    assert output.get_ce_values("main", "StateRunningJobs StateWaitingJobs StateFreeJobSlots") == (1, 1, 3)
