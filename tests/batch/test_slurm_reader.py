"""The Slurm reader on synthetic output: free slots, limits, access lists and GPUs."""

import pytest

from infosys.providers.glue_entries import format_glue2_time
from tests.batch.synthetic import NOW, VOS_YAML, build_slurm_responses, format_slurm_configuration, format_squeue_line

MEMORY_CONFIGURATION = {"SelectTypeParameters": "CR_CORE_MEMORY", "DefMemPerCPU": 2000}
IDLE_NODE = "n1|grid|idle|0/8/0/8|16000|2|4|1"
HOUR = 3600


@pytest.fixture
def run_slurm(replay):
    """Return a function that runs the provider on one partition, `grid`, whose default time is 12 hours."""

    def run_provider(nodes=IDLE_NODE, partition="", jobs="", configuration=(), settings="", **scontrol_output):
        responses = build_slurm_responses() | {
            "scontrol show config": format_slurm_configuration(**dict(configuration)),
            "sinfo -a": f"{nodes}\n",
            "scontrol -a -o show partition": (
                f"PartitionName=grid {partition} DefaultTime=12:00:00 MaxTime=3-00:00:00 State=UP\n"
            ),
            "squeue": jobs,
        }
        for name, text in scontrol_output.items():
            responses[f"scontrol -a -o show {name.replace('__', ' flags=')}"] = f"{text}\n"
        output = replay.run_provider("slurm", responses, VOS_YAML + settings)
        assert output.failure is None, output.log
        return output

    return run_provider


def get_free_slots(output, vo="atlas"):
    return output.get_share_values("grid", vo, "FreeSlots")


def format_reservation(start_offset, nodes="n1", flags="SPEC_NODES", cpus=8, cores=""):
    times = f"StartTime={NOW + start_offset} EndTime={NOW + start_offset + 2 * HOUR}"
    return f"ReservationName=r {times} Nodes={nodes} Flags={flags} {cores} TRES=cpu={cpus} Users=root"


@pytest.mark.parametrize(
    ("node", "partition", "expected"),
    [
        ("mixed|1/7/0/8|16000|2|4|1|16000", "", 0),
        ("mixed|1/7/0/8|16000|2|4|1|9000", "", 3),
        ("mixed|1/7/0/8|16000|2|4|1|9000", "DefMemPerCPU=500", 7),
        ("idle|0/8/0/8|16000|2|4|1|0", "DefMemPerNode=5000", 3),
        ("idle|0/8/0/8|16000|1|4|2|0", "DefMemPerNode=UNLIMITED", 4),
        ("idle|0/8/0/8|16000|2|4|2|0", "", 8),
        ("idle|0/8/0/8|16000|2|4|1|0", "OverSubscribe=EXCLUSIVE", 1),
        ("mixed|1/7/0/8|16000|2|4|1|100", "Exclusive=NODE", 0),
    ],
)
def test_free_slots_follow_allocation_of_default_job(run_slurm, node, partition, expected):
    output = run_slurm(f"n1|grid|{node}", partition, configuration=MEMORY_CONFIGURATION)
    assert get_free_slots(output) == expected
    assert (output.get_ce_values("grid", "StateEstimatedResponseTime") == 13) == (expected > 0)


def test_job_without_default_memory_takes_all_memory_of_node(run_slurm):
    nodes = f"{IDLE_NODE}|0\nn2|grid|mixed|1/7/0/8|16000|2|4|1|100"
    assert get_free_slots(run_slurm(nodes, configuration={"SelectTypeParameters": "CR_CPU_MEMORY"})) == 1


@pytest.mark.parametrize(
    "reason", ["JobArrayTaskLimit", "QOSMaxJobsPerUserLimit", "AssocMaxJobsLimit", "PartitionTimeLimit", "Licenses"]
)
def test_job_that_waits_for_own_limit_blocks_nobody(run_slurm, reason):
    jobs = format_squeue_line("5_1", state="RUNNING") + format_squeue_line("5_[2-900%1]", reason=reason, start="N/A")
    output = run_slurm("n1|grid|mixed|1/7/0/8|16000|2|4|1", jobs=jobs)
    assert output.get_share_values("grid", "atlas", "WaitingJobs FreeSlots EstimatedAverageWaitingTime") == (899, 7, 13)
    assert output.get_ce_values("grid", "StateEstimatedResponseTime") == 13


def test_job_at_limit_of_its_account_blocks_only_its_vo(run_slurm):
    output = run_slurm(jobs=format_squeue_line(reason="AssocGrpCpuLimit", start="N/A"))
    assert (get_free_slots(output, "atlas"), get_free_slots(output, "cms")) == (0, 8)
    assert output.get_share_values("grid", "cms", "EstimatedAverageWaitingTime") == 13
    assert output.get_share_values("grid", "atlas", "EstimatedAverageWaitingTime") >= 600


@pytest.mark.parametrize(
    ("start", "planned_nodes", "expected"),
    [(NOW + HOUR, "n1", 8), (NOW + HOUR, "n[1-2]", 0), (NOW + 20 * HOUR, "n[1-2]", 16), ("N/A", "(null)", 0)],
    ids=["one node soon", "all nodes soon", "all nodes late", "no plan"],
)
def test_nodes_planned_for_waiting_job_are_not_free_for_any_vo(run_slurm, start, planned_nodes, expected):
    job = format_squeue_line(cpus=16, reason="Resources", start=start, planned_nodes=planned_nodes)
    output = run_slurm(f"{IDLE_NODE}\n{IDLE_NODE.replace('n1', 'n2')}", jobs=job)
    assert (get_free_slots(output, "atlas"), get_free_slots(output, "cms")) == (expected, expected)


@pytest.mark.parametrize(("start_offset", "expected"), [(HOUR, 0), (13 * HOUR, 8)])
def test_maintenance_is_announced_and_blocks_jobs_that_would_overlap(run_slurm, start_offset, expected):
    output = run_slurm(reservation=format_reservation(start_offset, flags="MAINT,ALL_NODES"))
    start, end = (format_glue2_time(NOW + start_offset + seconds) for seconds in (0, 2 * HOUR))
    assert get_free_slots(output) == expected
    assert output.get_values("GLUE2Endpoint", "ServingState DowntimeStart DowntimeEnd") == ("production", start, end)
    assert (output.get_share_values("grid", "atlas", "EstimatedAverageWaitingTime") > 2 * HOUR) == (expected == 0)


def test_maintenance_drains_then_closes_queue(run_slurm):
    reservation = format_reservation(HOUR, flags="MAINT")
    output = run_slurm(reservation=reservation, settings="maintenance_drain_seconds: 7200")
    assert output.get_values("GLUE2Endpoint", "ServingState") == "draining"
    assert output.get_ce_values("grid", "StateStatus") == "Draining"
    nodes = IDLE_NODE.replace("idle", "maint") + "\nn2|grid|down|0/0/8/8|16000|2|4|1"
    output = run_slurm(nodes, reservation=format_reservation(-HOUR, flags="MAINT"))
    assert output.get_values("GLUE2Endpoint", "ServingState HealthState") == ("closed", "ok")


def test_maintenance_of_some_nodes_is_not_a_downtime(run_slurm):
    nodes = f"{IDLE_NODE}\n{IDLE_NODE.replace('n1', 'n2')}"
    output = run_slurm(nodes, reservation=format_reservation(HOUR, flags="MAINT"))
    assert (get_free_slots(output), output.get_values("GLUE2Endpoint", "DowntimeStart")) == (8, None)


@pytest.mark.parametrize(
    ("reservation", "expected"),
    [
        (format_reservation(-HOUR), 0),
        (format_reservation(-HOUR, cpus=2), 5),
        (format_reservation(-HOUR, cpus=3, cores="NodeName=n1 CoreIDs=4-5,7"), 4),
        (format_reservation(-HOUR, nodes="(null)"), 7),
    ],
)
def test_reserved_slots_of_busy_node_are_not_free(run_slurm, reservation, expected):
    assert get_free_slots(run_slurm("n1|grid|mixed|1/7/0/8|16000|2|4|1", reservation=reservation)) == expected


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        *((state, 8) for state in ("mixed@", "mixed?", "degraded", "planned", "mixed-", "idle!")),
        *((state, 0) for state in ("blocked", "draining?", "reboot^", "mixed^", "idle%", "fail", "inval")),
    ],
)
def test_node_state_determines_schedulability(run_slurm, state, expected):
    assert get_free_slots(run_slurm(IDLE_NODE.replace("idle", state), drainedtres="No drained TRES")) == expected


def test_drained_resources_of_degraded_node_are_not_free(run_slurm):
    drained = "NodeName=n1 TresName=cpu Index=0,2-3 Reason=a\nNodeName=n1 TresName=gres/gpu Index=1 Reason=b"
    node = "n1|grid|degraded|0/8/0/8|16000|2|4|1|gpu:4|gpu:0"
    output = run_slurm(node, configuration={"GresTypes": "gpu"}, drainedtres=drained)
    assert output.get_share_values("grid", "atlas", "FreeSlots FreeGPUs") == (5, 3)


def test_malformed_reservation_listing_is_failure(replay):
    responses = build_slurm_responses() | {"scontrol -a -o show reservation": "server is busy\n"}
    assert replay.run_provider("slurm", responses).failure == "the output of scontrol is truncated or malformed"


def test_expediting_job_is_known_to_be_waiting(run_slurm):
    output = run_slurm(jobs=format_squeue_line(state="EXPEDITING"))
    assert (output.job_counts, output.log) == ((0, 1, 0), "")


@pytest.mark.parametrize(
    ("configuration", "partition", "expected_mb"),
    [
        ({"DefMemPerCPU": 1000, "MaxMemPerCPU": 1500}, "DefMemPerNode=UNLIMITED", (1048, 12582)),
        ({"MaxMemPerCPU": 4000}, "", (0, 16777)),
        ({"DefMemPerCPU": 1000, "MaxMemPerCPU": 1500}, "DefMemPerCPU=500 MaxMemPerNode=3000", (524, 3145)),
    ],
)
def test_memory_limits_are_per_job_and_default_to_cluster_values(run_slurm, configuration, partition, expected_mb):
    output = run_slurm(partition=partition, configuration=configuration)
    assert output.get_share_values("grid", "atlas", "GuaranteedMainMemory MaxMainMemory") == expected_mb


def test_partition_qos_and_account_limits_apply(run_slurm):
    output = run_slurm(
        partition="QoS=part",
        configuration={"AccountingStorageEnforce": "associations,limits"},
        assoc_mgr__qos=(
            "Current Association Manager state\nQOS Records\nQOS=normal(1) MaxWallPJ=1\n"
            "QOS=part(2) GrpJobs=N(1) GrpTRES=cpu=6(1),mem=N(0) MaxWallPJ=120 MaxTRESPJ=cpu=4"
        ),
        assoc_mgr__assoc=(
            "ClusterName=c Account=lhc UserName= ParentAccount=root(1) GrpJobs=10(8) GrpTRES=cpu=N(0)\n"
            "ClusterName=c Account=cms UserName= ParentAccount=lhc(2) GrpJobs=N(0) GrpTRES=cpu=N(0)\n"
            "ClusterName=c Account=atlas UserName=atlas001(5) ParentAccount= GrpJobs=1(1) GrpTRES=cpu=N(0)"
        ),
    )
    names = "MaxWallTime DefaultWallTime MaxSlotsPerJob FreeSlots"
    assert output.get_share_values("grid", "atlas", names) == (7200, 7200, 4, 5)
    assert get_free_slots(output, "cms") == 2


@pytest.mark.parametrize(
    ("partition", "expected"),
    [
        ("AllowGroups=ALL DenyAccounts=cms", ["atlas", "lhcb"]),
        ("AllowGroups=atlas,cms DenyAccounts=cms", ["atlas"]),
        ("AllowGroups=atlas,cms AllowAccounts=cms,lhcb", ["cms"]),
        ("DenyAccounts=cmsprd,staff", ["atlas", "cms", "lhcb"]),
    ],
)
def test_every_access_list_must_admit_vo(run_slurm, partition, expected):
    assert run_slurm(partition=partition).list_vos("grid") == expected


def test_job_at_known_partition_limit_does_not_block_smaller_jobs(run_slurm):
    output = run_slurm(
        partition="QoS=part",
        jobs=format_squeue_line(reason="QOSGrpCpuLimit", start="N/A"),
        configuration={"AccountingStorageEnforce": "limits"},
        assoc_mgr__qos="QOS=part(2) GrpTRES=cpu=4(3)",
    )
    assert get_free_slots(output) == 1


def test_partition_qos_limits_each_account(run_slurm):
    qos = "QOS=part(2) Account Limits= atlas={MaxJobsPA=3(1) MaxTRESPA=cpu=N(1)} User Limits= 1={MaxJobsPU=2(1)}"
    output = run_slurm(
        partition="QoS=part",
        jobs=format_squeue_line(state="RUNNING"),
        configuration={"AccountingStorageEnforce": "limits"},
        assoc_mgr__qos=qos,
    )
    assert output.get_share_values("grid", "atlas", "FreeSlots MaxUserRunningJobs") == (2, 2)
    assert get_free_slots(output, "cms") == 3


def test_account_list_includes_subaccounts(run_slurm):
    accounts = (
        "ClusterName=c Account=lhc UserName= ParentAccount=\nClusterName=c Account=cms UserName= ParentAccount=lhc(2)"
    )
    configuration = {"AccountingStorageEnforce": "associations"}
    output = run_slurm(partition="DenyAccounts=lhc", configuration=configuration, assoc_mgr__assoc=accounts)
    assert output.list_vos("grid") == ["atlas", "lhcb"]


def test_cpu_limit_per_node_counts_jobs_on_that_node(run_slurm):
    nodes = "n1|grid|mixed|2/6/0/8|16000|2|4|1\nn2|grid|mixed|7/1/0/8|16000|2|4|1"
    output = run_slurm(nodes, "MaxCPUsPerNode=3", format_squeue_line(state="RUNNING", cpus=2, nodes="n1"))
    assert get_free_slots(output) == 2


def test_qos_with_gpu_limit_of_zero_allows_no_gpu(run_slurm):
    output = run_slurm(
        "n1|grid|idle|0/8/0/8|16000|2|4|1|0|gpu:a100:4|gpu:a100:0(IDX:N/A)",
        partition="QoS=part",
        configuration=MEMORY_CONFIGURATION | {"AccountingStorageEnforce": "associations,limits", "GresTypes": "gpu"},
        assoc_mgr__qos="QOS=part(2) MaxTRESPJ=gres/gpu=0",
        assoc_mgr__assoc="",
    )
    assert output.get_share_values("grid", "atlas", "FreeGPUs MaxGPUsPerJob") == (0, 0)
    assert get_free_slots(output) > 0


def test_gpus_are_free_only_with_cpu_and_memory(run_slurm):
    nodes = (
        "n1|grid|mixed|1/7/0/8|16000|2|4|1|2000|gpu:a100:4(S:0-1),shard:a100:8|gpu:a100:1(IDX:0),shard:a100:0(0/2)\n"
        "n2|grid|allocated|8/0/0/8|16000|2|4|1|2000|gpu:a100:4|gpu:a100:0(IDX:N/A)\n"
        "n3|grid|mixed|1/7/0/8|16000|2|4|1|13000|gpu:2|gpu:(null):0(IDX:N/A)"
    )
    job = format_squeue_line(state="RUNNING", gpus="gres:gpu:a100:1")
    output = run_slurm(nodes, jobs=job, configuration=MEMORY_CONFIGURATION | {"GresTypes": "gpu,shard"})
    assert output.get_share_values("grid", "atlas", "FreeGPUs UsedGPUs MaxGPUsPerJob") == (4, 1, 10)
    assert output.get_share_values("grid", "cms", "FreeGPUs UsedGPUs GPUModel") == (4, 0, "a100")
    assert output.list_values("GLUE2AcceleratorEnvironment", "Numbers Model") == [(2, None), (4, "a100")]
    assert output.get_values("GLUE2ComputingManagerAccelerator", "TotalNumbers TotalSlots UsedSlots") == (10, 10, 1)
    assert output.list_values("GLUE2ComputingShareAccelerator", "Type FreeSlots")[0] == ("GPU", 4)


@pytest.mark.parametrize(
    ("request_text", "expected"),
    [("gres:gpu:2", 2), ("gres/gpu:a100:3", 3), ("gres/gpu", 1), ("gres/gpu:1g.5gb", 1), ("gres/gpumem:4", 0)],
)
def test_gpu_request_formats_are_counted(replay, request_text, expected):
    responses = build_slurm_responses() | {"squeue": format_squeue_line(state="RUNNING", gpus=request_text)}
    assert replay.read_cluster("slurm", responses).jobs[0].gpus == expected


@pytest.mark.parametrize(
    ("gres", "used_gres", "expected"),
    [
        ("gpu:4(S:0-1)", "gpu:2(IDX:0,2)", (4, 2, "")),
        ("gpu:4(S:0-1)", "gpu:3(IDX:1,2-3)", (4, 3, "")),
        ("gpu:4(S:1,3,5,7)", "gpu:(null):2(IDX:0,2)", (4, 2, "")),
        ("gpu:a100:2(S:0,2),gpu:1g.5gb:7(S:1)", "gpu:a100:1(IDX:1),gpu:1g.5gb:2(IDX:2,4)", (9, 3, "1g.5gb+a100")),
    ],
)
def test_socket_and_index_lists_are_not_gpu_counts(replay, gres, used_gres, expected):
    responses = build_slurm_responses() | {
        "scontrol show config": format_slurm_configuration(GresTypes="gpu"),
        "sinfo -a": f"{IDLE_NODE}|{gres}|{used_gres}\n",
    }
    (node,) = replay.read_cluster("slurm", responses).nodes
    assert (node.gpus, node.used_gpus, node.gpu_model) == expected


def run_with_partition_qos(run_slurm, qos_limits, partition=""):
    """Run the provider on two idle nodes, each with 8 CPUs and 4 GPUs."""
    return run_slurm(
        "\n".join(f"{name}|grid|idle|0/8/0/8|16000|2|4|1|0|gpu:4|gpu:0" for name in ("n1", "n2")),
        partition=f"QoS=part {partition}",
        configuration=MEMORY_CONFIGURATION | {"AccountingStorageEnforce": "limits", "GresTypes": "gpu"},
        assoc_mgr__qos=f"QOS=part(2) {qos_limits}",
    )


@pytest.mark.parametrize(
    ("qos_limits", "expected"),
    [
        ("MaxTRESPJ= MaxTRESPN=", (16, 8, 16777)),
        ("MaxTRESPJ=node=1", (8, 4, 16777)),
        ("MaxTRESPN=cpu=3,mem=4000,gres/gpu=1", (6, 2, 4194)),
        ("MaxTRESPJ=node=1 MaxTRESPN=gres/gpu=0", (8, 0, 16777)),
        ("GrpTRES=cpu=12(0),mem=N(0),node=N(0),gres/gpu=5(0)", (12, 5, 16777)),
        ("Account Limits= cms={MaxTRESPA=cpu=N(0),node=1(0),gres/gpu=3(0)}", (8, 3, 16777)),
        ("MaxTRESPJ=cpu=6 User Limits= ann(7)={MaxTRESPU=cpu=10(0),mem=4000(0),gres/gpu=2(0)}", (6, 2, 4194)),
    ],
)
def test_every_tres_limit_of_partition_qos_caps_job_size(run_slurm, qos_limits, expected):
    output = run_with_partition_qos(run_slurm, qos_limits)
    assert output.get_share_values("grid", "atlas", "MaxSlotsPerJob MaxGPUsPerJob MaxMainMemory") == expected


@pytest.mark.parametrize(
    ("qos_limits", "partition", "expected"),
    [
        ("MinTRESPJ=cpu=1,node=1", "", (16, 8)),
        ("MinTRESPJ=gres/gpu=1", "", (0, 8)),
        ("MinTRESPJ=gres/gpu=4", "", (0, 0)),
        ("MinTRESPJ=cpu=2", "JobDefaults=DefCpuPerGPU=2", (0, 8)),
        ("MinTRESPJ=cpu=8", "OverSubscribe=EXCLUSIVE", (2, 2)),
        ("MinTRESPJ=mem=8000", "", (0, 0)),
        ("MinTRESPJ=node=2", "", (0, 0)),
        ("MaxTRESPN=gres/gpu=0", "", (16, 0)),
        ("MaxTRESPJ=cpu=0", "", (0, 0)),
        ("GrpTRES=cpu=N(0),node=0(0)", "", (0, 0)),
        ("User Limits= ann(7)={MaxJobsPU=0(0)}", "", (0, 0)),
        ("User Limits= ann(7)={MaxJobsPU=N(0) MaxSubmitJobsPU=0(0)}", "", (0, 0)),
    ],
)
def test_job_that_partition_qos_forbids_has_no_free_slot(run_slurm, qos_limits, partition, expected):
    output = run_with_partition_qos(run_slurm, qos_limits, partition)
    assert output.get_share_values("grid", "atlas", "FreeSlots FreeGPUs") == expected
