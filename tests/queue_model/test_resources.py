"""Node types, limits and accelerators, as the queue list, JDL and ADL report them."""

import pytest

from infosys.errors import UserError
from infosys.glue.queue_record import Accelerator
from tests.broker.grid import (
    add_prefix,
    build_glue1,
    build_glue2,
    format_adl,
    format_ce,
    format_environment,
    format_share,
    get_environment_dn,
    get_service_dn,
    load_view,
)
from tests.queue_model.support import find_offered_hosts, list_records, match_at

SMALL = {"LogicalCPUs": 64, "MainMemorySize": 32_000, "OSName": "centos"}
LARGE = {"LogicalCPUs": 8, "MainMemorySize": 512_000, "OSName": "rocky"}


def match_hosts(view, job):
    return " ".join(match.endpoint.split("/")[2] for match in match_at(view, job, vo="atlas").matches)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"memory_mb": 200_000}, "both"),
        ({"memory_mb": 32_000}, "both small"),
        ({"memory_mb": 2000}, "both limited small"),
        ({"cores": 64}, "both small"),
        ({"cores": 4}, "both limited small"),
        ({"cores": 64, "memory_mb": 200_000}, ""),
        ({"wall_seconds": 3660}, "both small"),
    ],
)
def test_one_node_type_must_satisfy_whole_job_within_queue_limits(query, expected):
    view = load_view(
        format_share("both", nodes=SMALL, MaxWallTime=999_999_999),
        format_environment("both", "large", **LARGE),
        format_share("small", nodes=SMALL, ExecutionEnvironmentForeignKey="small/nodes"),
        format_environment("small", "large", **LARGE),
        format_share("limited", nodes=SMALL, MaxMainMemory=2000, MaxSlotsPerJob=4, MaxWallTime=3600),
    )
    assert find_offered_hosts(view, **query) == expected


def test_requirements_are_evaluated_for_each_node_type():
    view = load_view(format_share("a", nodes=SMALL), format_environment("a", "large", **LARGE))
    rocky = 'Requirements = other.GLUE2.ExecutionEnvironment.OSName == "rocky"'
    assert match_hosts(view, rocky) == "a"
    assert match_hosts(view, f"SMPGranularity = 9; {rocky}") == ""


@pytest.mark.parametrize("subcluster_id", ["a/large", "unrelated"])
def test_share_decides_which_subclusters_of_cluster_queue_has(subcluster_id):
    cluster_dn = "GlueClusterUniqueID=a,Mds-Vo-name=S,o=grid"
    view = load_view(
        *(format_ce("a", queue, nodes={"HostMainMemoryRAMSize": 32_000}) for queue in ("short", "himem")),
        build_glue1(cluster_dn, "SubCluster", SubClusterUniqueID=subcluster_id, HostMainMemoryRAMSize=512_000),
        format_share("a", "short", nodes=SMALL, ExecutionEnvironmentForeignKey="a/nodes"),
        format_share("a", "himem", nodes=SMALL, ExecutionEnvironmentForeignKey="a/large"),
        format_environment("a", "large", **LARGE),
    )
    assert find_offered_hosts(view, memory_mb=200_000) == "a"
    assert [record.name for record in list_records(view, memory_mb=200_000)] == ["himem"]


def test_wall_time_is_compared_with_maximum_not_default():
    view = load_view(
        format_ce("a", CEPolicyMaxWallClockTime=60, CEPolicyMaxObtainableWallClockTime=2880),
        format_ce("b", CEPolicyMaxWallClockTime=2880),
        format_ce("c", CEPolicyMaxWallClockTime=60),
        format_ce("d", CEPolicyMaxWallClockTime=0),
    )
    assert find_offered_hosts(view, wall_seconds=720 * 60) == "a b d"


def build_accelerator(host, **fields):
    attributes = add_prefix("AcceleratorEnvironment", {"ID": f"{host}/{fields['Model']}", **fields})
    return build_glue2(get_environment_dn(host), "AcceleratorEnvironment", **attributes)


@pytest.fixture(scope="module")
def gpu_view():
    share_dn = f"GLUE2ShareID=limited/long/atlas,{get_service_dn('limited')}"
    limit = add_prefix("ComputingShareAccelerator", {"ID": "limit", "Type": "GPU", "MaxSlotsPerJob": 1})
    return load_view(
        *map(format_share, ["cpu", "mixed", "amd", "limited", "fpga"]),
        build_accelerator("mixed", Type="GPU", Numbers=2, Model="A100", Vendor="NVIDIA", Memory=40_000),
        build_accelerator("mixed", Type="GPU", Numbers=2, Model="T4"),
        build_accelerator("amd", Type="gpu", Numbers=1, Model="MI250", Vendor="AMD"),
        build_accelerator("limited", Type="GPU", Numbers=8, Model="A100"),
        build_glue2(share_dn, "ComputingShareAccelerator", **limit),
        build_accelerator("fpga", Type="FPGA", Numbers=1, Model="U250"),
        format_share("legacy", nodes={"other_info": ["GPUs=4", "GPUModel=t4"]}, info="MaxGPUsPerJob=3"),
    )


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("GPUNumber = 0", "amd cpu fpga legacy limited mixed"),
        ("GPUNumber = 1", "amd legacy limited mixed"),
        ("GPUNumber = 3", "legacy mixed"),
        ("GPUNumber = 4", "mixed"),
        ('GPUModel = "a100"', "limited mixed"),
        ('GPUNumber = 3; GPUModel = "T4"', "legacy"),
        ("MICNumber = 1", ""),
        ("Requirements = anyMatch(other.Accelerators, target.Memory >= 40000)", "mixed"),
        (format_adl("<Coprocessor>CUDA</Coprocessor>"), "legacy limited mixed"),
        (format_adl("<Coprocessor>FPGA</Coprocessor>"), "fpga"),
    ],
)
def test_accelerator_request_selects_queues(gpu_view, job, expected):
    assert match_hosts(gpu_view, job) == expected


def test_queue_list_filters_and_shows_accelerators(gpu_view):
    assert find_offered_hosts(gpu_view, gpus=1) == "amd legacy limited mixed"
    (record,) = list_records(gpu_view, gpus=4)
    expected = (Accelerator("GPU", 2, "NVIDIA", "A100", 40_000), Accelerator("GPU", 2, model="T4"))
    assert record.node_types[0].accelerators == expected


@pytest.mark.parametrize("job", ["WholeNodes = true", "HostNumber = 2", "RequestMemory = 4000"])
def test_unmatched_jdl_request_gives_warning(gpu_view, job):
    (warning,) = match_at(gpu_view, job, vo="atlas").warnings
    assert warning.startswith(f"{job.split()[0]} is not matched")


def test_unmatched_jdl_request_gives_warning_unless_requirements_use_it(gpu_view):
    job = 'CERequirements = "x"; Memory = 1; Requirements = (other.MaxJobMemory ?: 1) >= Memory'
    assert match_at(gpu_view, job, vo="atlas").warnings == ["CERequirements is not matched; state it in Requirements"]


@pytest.mark.parametrize("job", ['&(executable="a")', '\ufeff\r\n+ (&(executable="a"))', '(* note *)\n&(count="2")'])
def test_xrsl_is_named_in_error(gpu_view, job):
    with pytest.raises(UserError, match="job: this is an xRSL job description"):
        match_at(gpu_view, job, vo="atlas")
