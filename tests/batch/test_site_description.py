"""Node types, downtimes, IDs, layouts and the GLUE 2 meaning of the job counts."""

import io
import json

import pytest

from infosys import yamlfile
from infosys.providers import batch
from infosys.providers.batch.history import load_history
from infosys.providers.batch.hostlist import MAX_HOSTS, expand_hostlist
from infosys.providers.batch.model import Cluster, Job, Node, Queue
from infosys.providers.batch.settings import Timestamp
from tests.batch.checks import SCHEMA_FILES, assert_loads_into_slapd, assert_passes_validation
from tests.batch.output import ProviderOutput, select_values
from tests.batch.replay import ShellCode, build_error_response, install_commands, run_provider_in_process
from tests.batch.synthetic import NOW, VOS_YAML, build_slurm_responses
from tests.support.files import write_file

START = Timestamp.parse("2027-03-01T08:00Z")
DOWNTIME = "start: 2027-03-01 08:00 UTC, end: 2027-03-01T13:00+01:00, drain_from: 2027-03-01T06:00Z"
TWO_ENDPOINTS = "endpoints: [{kind: arc}, {kind: htcondor-ce, url: 'condor://ce2.example.org:9619'}]\n"
CPU_NODES = [Node(f"wn{index:02}.example.org", 8, memory=16000) for index in (1, 2, 3)]
GPU_NODE = Node("gpu1", 16, memory=64000, gpus=2, gpu_model="a100")


@pytest.fixture
def publish_cluster(tmp_path):
    def publish_cluster(settings_yaml="", now=START, jobs=(), queues=None):
        settings_file = write_file(
            tmp_path / "batch.yaml", f"system: slurm\nhost: ce.example.org\n{VOS_YAML}{settings_yaml}"
        )
        settings = yamlfile.load_file(settings_file, batch.Settings)
        queues = queues or [Queue("grid", nodes=CPU_NODES), Queue("gpu", nodes=[GPU_NODE])]
        output = io.StringIO()
        batch.write(
            output, batch.summarise(Cluster("1", queues, [*CPU_NODES, GPU_NODE], jobs), settings, now), settings
        )
        return ProviderOutput(output.getvalue())

    return publish_cluster


def list_subclusters(output, queue, names):
    (cluster_key,) = output.find_ce(queue)["GlueForeignKey"]
    return [
        select_values(entry, "Glue", names) for entry in output.find_entries("GlueSubCluster", GlueChunkKey=cluster_key)
    ]


def test_each_queue_has_cluster_of_its_own_nodes(publish_cluster):
    output = publish_cluster(queues=[Queue("grid", nodes=CPU_NODES[:2]), Queue("gpu", nodes=[GPU_NODE])])
    names = "SubClusterLogicalCPUs HostMainMemoryRAMSize"
    assert list_subclusters(output, "grid", names) == [(16, 16000)]
    assert list_subclusters(output, "gpu", names) == [(16, 64000)]
    assert output.get_values("GLUE2ComputingManager", "TotalLogicalCPUs") == 40


def test_node_type_in_two_clusters_is_counted_once(publish_cluster):
    output = publish_cluster(queues=[Queue("all"), Queue("gpu", nodes=[GPU_NODE])])
    assert list_subclusters(output, "all", "HostArchitectureSMPSize SubClusterLogicalCPUs") == [(8, 24), (16, 0)]
    assert sum(output.list_values("GlueSubCluster", "LogicalCPUs")) == 40
    assert len(set(output.list_values("GlueSubCluster", "UniqueID"))) == 3


def test_node_type_settings_override_workers_and_benchmarks(publish_cluster):
    output = publish_cluster(
        "workers: {os_name: AlmaLinux, cpu_model: Xeon}\nbenchmarks: {HS06: 10}\n"
        "node_types: {new: {nodes: ['WN[02-03]'], cpu_model: EPYC, benchmarks: {HEPscore23: 20}},"
        " gpu: {nodes: 'gpu*', os_name: Ubuntu, gpu_model: NVIDIA A100}}"
    )
    names = "HostProcessorModel HostBenchmarkSI00 HostProcessorOtherDescription"
    assert list_subclusters(output, "grid", names) == [
        ("EPYC", 5000, "Cores=8,Benchmark=20-HEPscore23"),
        ("Xeon", 2500, "Cores=8,Benchmark=10-HEP-SPEC06"),
    ]
    assert output.get_ce_values("grid", "Capability") == "CPUScalingReferenceSI00=2500"
    assert ("hepscore23", 20) in output.list_values("GLUE2Benchmark", "Type Value")
    assert output.list_values("GLUE2ExecutionEnvironment", "OSName GPUs GPUModel")[-1] == ("Ubuntu", 2, "NVIDIA A100")


def test_node_type_without_nodes_is_logged(publish_cluster, capsys):
    publish_cluster("node_types: {old: {nodes: 'node*'}}")
    assert "no node has the node type old" in capsys.readouterr().err


def test_gpu_output_passes_validation(publish_cluster, tmp_path):
    assert_passes_validation(tmp_path, publish_cluster(TWO_ENDPOINTS, now=NOW))


@pytest.mark.peer("slapadd", *SCHEMA_FILES)
def test_gpus_without_accelerator_entries_load_into_stock_slapd(publish_cluster, tmp_path):
    output = publish_cluster("accelerator_entries: false")
    assert output.get_share_values("gpu", "cms", "FreeGPUs GPUModel") == (2, "a100")
    assert_loads_into_slapd(tmp_path, output)


@pytest.mark.parametrize(
    ("hours_after_start", "state", "is_announced"),
    [(-3, "production", True), (-2, "draining", True), (0, "closed", True), (4, "production", False)],
)
def test_downtime_drains_then_closes_whole_service(publish_cluster, hours_after_start, state, is_announced):
    output = publish_cluster(f"downtime: [{{{DOWNTIME}, reason: nový kernel}}]", START + hours_after_start * 3600)
    announcement = ("2027-03-01T08:00:00Z", "2027-03-01T12:00:00Z", "nový kernel") if is_announced else (None,) * 3
    assert output.get_values("GLUE2Endpoint", "DowntimeStart DowntimeEnd DowntimeInfo") == announcement
    assert output.get_values("GLUE2Endpoint", "ServingState") == state
    free_slots = 24 if state == "production" else 0
    assert output.get_share_values("grid", "cms", "ServingState FreeSlots") == (state, free_slots)
    assert output.get_ce_values("grid", "StateStatus") == state.capitalize()


def test_downtime_of_one_queue_leaves_endpoint_in_production(publish_cluster):
    output = publish_cluster(f"downtime: [{{{DOWNTIME}, queues: gpu}}]")
    assert [output.get_ce_values(queue, "StateStatus") for queue in ("grid", "gpu")] == ["Production", "Closed"]
    assert output.get_share_values("gpu", "cms", "FreeGPUs DowntimeEnd") == (0, "2027-03-01T12:00:00Z")
    assert output.get_values("GLUE2Endpoint", "ServingState DowntimeStart") == ("production", None)


@pytest.mark.parametrize(
    ("name", "endpoint_states", "ce_state"),
    [("arc", ["closed", "production"], "Closed"), ("CE2.example.org", ["production", "closed"], "Production")],
)
def test_downtime_of_one_endpoint_leaves_other_in_production(publish_cluster, name, endpoint_states, ce_state):
    output = publish_cluster(f"{TWO_ENDPOINTS}downtime: [{{{DOWNTIME}, endpoints: {name}}}]")
    assert output.list_values("GLUE2Endpoint", "ServingState") == endpoint_states
    assert set(output.list_values("GLUE2ComputingShare", "ServingState")) == {"production"}
    assert output.get_ce_values("grid", "StateStatus") == ce_state


@pytest.mark.parametrize(
    ("downtime", "message"),
    [
        ("start: 2027-03-01 08:00, end: 2027-03-02T08:00Z", ":3: expected a time with a zone"),
        ("start: 01/03/2027, end: 2027-03-02T08:00Z", ":3: expected a time with a zone"),
        ("start: 2027-03-02T08:00Z, end: 2027-03-01T08:00Z", ":3: the 'end' of a downtime must be after"),
        (f"{DOWNTIME}, endpoints: other", "a downtime names the endpoint 'other'"),
    ],
)
def test_invalid_downtime_is_rejected(tmp_path, capsys, downtime, message):
    settings_file = write_file(tmp_path / "batch.yaml", f"system: slurm\ndowntime:\n- {{{downtime}}}")
    assert batch.main(["--config", str(settings_file)]) == 2
    assert message in capsys.readouterr().err


def test_job_counts_have_glue2_meanings(publish_cluster):
    jobs = [Job(state, ("grid",), "atlas001", "atlas") for state in ("running", "waiting", "held", "suspended")]
    output = publish_cluster(jobs=[*jobs, Job("running", ("grid",), "ann", "staff", slots=4)])
    names = "TotalJobs RunningJobs WaitingJobs SuspendedJobs HeldJobs"
    assert output.get_values("GLUE2ComputingService", names) == (3, 1, 1, 1, 1)
    assert output.get_share_values("grid", "atlas", names) == (3, 1, 1, 1, 1)
    assert output.get_values("GLUE2ComputingManager", "SlotsUsedByGridJobs SlotsUsedByLocalJobs") == (1, 4)
    assert output.get_ce_values("grid", "StateRunningJobs") == 2


def test_used_instances_are_full_nodes(replay):
    nodes = "a|grid|mixed|1/7/0/8|16000|2|4|1\nb|grid|allocated|8/0/0/8|16000|2|4|1\n"
    output = replay.run_provider("slurm", build_slurm_responses() | {"sinfo -a": nodes})
    assert output.get_values("GLUE2ExecutionEnvironment", "TotalInstances UsedInstances") == (2, 1)


def test_ids_have_forms_that_dirac_requires(publish_cluster):
    output = publish_cluster(TWO_ENDPOINTS)
    arc_endpoint_id = "urn:ogf:ComputingEndpoint:ce.example.org:emies:https://ce.example.org:443/arex"
    assert output.list_values("GLUE2Endpoint", "ID") == [arc_endpoint_id, "ce2.example.org_HTCondorCE"]
    assert output.get_values("GLUE2Manager", "ID").endswith(":slurm")
    shares = output.list_values("GLUE2Share", "ID EndpointForeignKey")
    assert ("urn:ogf:ComputingShare:ce.example.org:grid:cms", None) in shares
    assert ("grid_cms_ce.example.org_ComputingElement", "ce2.example.org_HTCondorCE") in shares


@pytest.mark.parametrize(
    ("settings_yaml", "host"), [("", "node.example.org"), ("host: ce.example.org", "ce.example.org")]
)
def test_node_options_are_defaults_and_layout_both_repeats_glue1(tmp_path, settings_yaml, host):
    install_commands(tmp_path / "bin", build_slurm_responses())
    settings_file = write_file(tmp_path / "batch.yaml", f"system: slurm\npath: bin\nstate_file: s\n{settings_yaml}")
    options = "--layout both --node-host node.example.org --node-site SITE --node-port 2200 --gris-name ce1"
    output = run_provider_in_process("--config", settings_file, *options.split())
    assert set(output.list_values("GlueInformationService", "URL")) == {
        f"ldap://{host}:2200/Mds-Vo-name={name},o=grid" for name in ("resource", "ce1")
    }
    assert output.get_values("GLUE2Endpoint", "URL") == f"https://{host}:2119/"
    assert output.get_values("GLUE2Service", "AdminDomainForeignKey") == "SITE"
    assert "Mds-Vo-name=local" not in output.text


def test_environment_setting_reaches_commands(replay):
    responses = build_slurm_responses() | {"squeue": ShellCode('test "$SLURM_CONF" = /etc/other.conf')}
    assert replay.run_provider("slurm", responses, "environment: {SLURM_CONF: /etc/other.conf}").failure is None


def test_state_file_of_format_1_is_read_whole(replay):
    load = {"running": 1, "waiting": 2, "suspended": 3, "used_slots": 1, "requested_slots": 2, "free_slots": 4}
    queue = {"name": "old", "state": "production", "limits": {"max_wall": 600}, "shares": {"cms": load}, "load": load}
    queue |= {"slots": 8, "average_wait": 13, "worst_wait": 26, "priority": 1, "environments": ["type"]}
    environment = {"name": "type", "cpus": 8, "sockets": 2, "memory": 16000, "platform": "x86_64", "os_name": "A"}
    environment |= {"os_version": "9", "nodes": 1, "busy_nodes": 1, "unusable_nodes": 0}
    report = {"product": "slurm", "lrms": "slurm", "time": 5, "version": "22.05", "queues": [queue], "load": load}
    report |= {"environments": [environment], "slots": 8, "grid_slots_used": 1, "failure": None}
    state = {"last_good": report, "samples": {"old": [[1, 4]]}, "active": {"cms": 5}}
    history = load_history(write_file(replay.directory / "state.json", json.dumps(state)))
    assert (history.samples, history.active) == ({"old": [(1, 4)]}, {"cms": 5})
    output = replay.run_provider("slurm", build_slurm_responses() | {"squeue": build_error_response("down")})
    assert output.get_share_values("old", "cms", "ServingState MaxWallTime") == ("closed", 600)
    assert output.get_values("GlueSubCluster", "LogicalCPUs") == 8


@pytest.mark.parametrize(
    ("hostlist", "expected"),
    [
        ("a,wn[08-10,7]", ("a", "wn08", "wn09", "wn10", "wn7")),
        ("r[1-2]n[1,3].x", ("r1n1.x", "r1n3.x", "r2n1.x", "r2n3.x")),
        ("gpu[a-c]*", ("gpu[a-c]*",)),
        ("", ()),
    ],
)
def test_hostlist_is_expanded(hostlist, expected):
    assert expand_hostlist(hostlist) == expected


@pytest.mark.parametrize("hostlist", ["n[1-99999999999]", "r[1-1000]n[1-1000]"])
def test_oversized_hostlist_is_rejected(hostlist):
    with pytest.raises(ValueError, match=f"more than {MAX_HOSTS} names"):
        expand_hostlist(hostlist)
