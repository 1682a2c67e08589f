"""Access lists, node selection, limits and GPUs in the readers of PBS, LSF, Grid Engine and HTCondor."""

import pytest

from tests.batch.replay import ShellCode, build_error_response
from tests.batch.synthetic import (
    RESPONSE_BUILDERS,
    VOS_YAML,
    build_gridengine_responses,
    build_htcondor_responses,
    build_lsf_responses,
    build_openpbs_responses,
    build_torque_responses,
    format_gridengine_job,
    format_gridengine_listing,
    format_htcondor_job,
    format_htcondor_slot,
    format_lsf_queue,
    format_openpbs_node,
    format_pbs_queue,
    format_pbs_record,
)

ALL_VOS = ["atlas", "cms", "lhcb"]
SLOTS = "InfoTotalCPUs StateFreeJobSlots"
GPUS = "FreeGPUs UsedGPUs GPUModel"


def run_openpbs(replay, queues, nodes=None, jobs="", **server_values):
    responses = build_openpbs_responses(0) | {"qstat -Q": queues, "qstat -f": jobs}
    responses["qstat -B"] = format_pbs_record("Server: ce", query_other_jobs=True, **server_values)
    responses["pbsnodes"] = nodes or responses["pbsnodes"]
    return replay.run_provider("openpbs", responses, VOS_YAML)


@pytest.mark.parametrize("system", ["torque", "openpbs"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"acl_groups": "-cms,+"}, ["atlas", "lhcb"]),
        ({"acl_groups": "+,-cms"}, ["atlas", "lhcb"]),
        ({"acl_groups": "atlas,-cms,+cms"}, ["atlas"]),
        ({"acl_groups": "-cms"}, []),
        ({"acl_groups": "-cms", "acl_group_enable": False}, ALL_VOS),
        ({"acl_groups": "+", "acl_user_enable": True, "acl_users": "-cms001@*,+"}, ALL_VOS),
        ({"acl_groups": "+", "acl_user_enable": True, "acl_users": "ann"}, []),
    ],
)
def test_pbs_access_list_uses_first_match_then_default(replay, system, values, expected):
    queue = format_pbs_queue("grid", **{"acl_group_enable": True} | values)
    output = replay.run_provider(system, RESPONSE_BUILDERS[system]() | {"qstat -Q": queue}, VOS_YAML)
    assert output.list_vos("grid") == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"default_chunk__Qlist": "cpu"}, 16),
        ({"default_chunk__Qlist": "gpu"}, 8),
        ({"resources_default__Qlist": "other"}, 0),
        ({"default_chunk__bigmem": True}, 8),
        ({"default_chunk__bigmem": False}, 16),
        ({"default_chunk__ncpus": 1, "default_chunk__mem": "1gb", "resources_default__place": "free"}, 24),
    ],
)
def test_openpbs_queue_has_nodes_with_its_default_resources(replay, values, expected):
    nodes = (
        format_openpbs_node("a", resources_available__Qlist="cpu", resources_available__bigmem=True)
        + format_openpbs_node("b", resources_available__Qlist="cpu,gpu")
        + format_openpbs_node("c")
    )
    output = run_openpbs(replay, format_pbs_queue("grid", **values), nodes)
    assert output.get_ce_values("grid", SLOTS) == (expected, expected)


@pytest.mark.parametrize(
    ("queue_values", "server_values", "expected"),
    [
        ({"max_run_res__ncpus": "[o:PBS_ALL=10]"}, {}, [7, 7]),
        ({"resources_available__ncpus": 5}, {}, [2, 2]),
        ({}, {"resources_available__ncpus": 6}, [3, 3]),
        ({}, {"max_run": "[o:PBS_ALL=6]", "state_count": "Queued:9 Running:4 Exiting:0 Begun:1"}, [2, 2]),
        ({"max_run_res__ncpus": "[u:PBS_GENERIC=1]"}, {}, [13, 13]),
        ({"max_run_res__ncpus": "[g:atlas=4],[g:PBS_GENERIC=6]"}, {}, [1, 6]),
        ({"max_group_run": 2}, {}, [1, 2]),
        ({"max_queued": "[o:PBS_ALL=5]"}, {}, [4, 4]),
        ({"resources_default__mem": "5000mb"}, {}, [4, 4]),
        ({"resources_default__place": "scatter:excl"}, {}, [1, 1]),
    ],
)
def test_openpbs_limits_and_defaults_reduce_free_slots(replay, queue_values, server_values, expected):
    nodes = format_openpbs_node("a", 3, resources_assigned__mem="9000mb") + format_openpbs_node("b")
    job = format_pbs_record("Job Id: 1.ce", job_state="R", queue="grid", egroup="atlas", exec_host="a/0*3")
    output = run_openpbs(replay, format_pbs_queue("grid", **queue_values), nodes, job, **server_values)
    assert [output.get_share_values("grid", vo, "FreeSlots") for vo in ("atlas", "cms")] == expected


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("Not Running: User has reached queue grid running job limit.", 16),
        ("Not Running: would exceed user ann's limit on resource ncpus in queue grid", 16),
        ("Not Running: Group has reached queue grid running limit.", 0),
    ],
)
def test_openpbs_job_at_user_limit_blocks_nobody(replay, comment, expected):
    job = format_pbs_record("Job Id: 1.ce", job_state="Q", queue="grid", egroup="atlas", comment=comment)
    output = run_openpbs(replay, format_pbs_queue("grid"), jobs=job)
    assert output.get_share_values("grid", "atlas", "WaitingJobs FreeSlots") == (1, expected)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"max_run": "[o:PBS_ALL=0]"}, (0, 0)),
        ({"max_run_res__ncpus": "[o:PBS_ALL=0]"}, (0, 0)),
        ({"max_run_res__ngpus": "[o:PBS_ALL=0]"}, (8, 0)),
        ({"resources_available__ngpus": 0}, (8, 0)),
        ({}, (8, 4)),
    ],
)
def test_openpbs_quota_of_zero_lets_no_job_start(replay, limit, expected):
    node = format_openpbs_node("a", 0, resources_available__ngpus=4)
    output = run_openpbs(replay, format_pbs_queue("grid", **limit), node)
    assert output.get_share_values("grid", "atlas", "FreeSlots FreeGPUs") == expected


@pytest.mark.parametrize(
    ("sharing", "place", "expected"),
    [
        ("default_shared", "free", 13),
        ("force_excl", "free", 1),
        ("force_exclhost", "pack:shared", 1),
        ("default_excl", "free", 1),
        ("default_exclhost", "pack:shared", 13),
        ("ignore_excl", "scatter:excl", 13),
    ],
)
def test_openpbs_node_sharing_determines_exclusive_placement(replay, sharing, place, expected):
    nodes = format_openpbs_node("a", 3, sharing=sharing) + format_openpbs_node("b", sharing=sharing)
    queues = format_pbs_queue("grid", resources_default__place=place)
    output = run_openpbs(replay, queues + format_pbs_queue("route", route_destinations="grid"), nodes)
    assert output.get_ce_values("grid", SLOTS) == output.get_ce_values("route", SLOTS) == (16, expected)


def test_openpbs_exclusive_job_counts_one_cpu_against_quota(replay):
    queue = format_pbs_queue("grid", resources_default__place="excl", max_run_res__ncpus="[o:PBS_ALL=4]")
    assert run_openpbs(replay, queue).get_ce_values("grid", "StateFreeJobSlots") == 2


def test_openpbs_publishes_gpus(replay):
    gpus = {"resources_available__ngpus": 4, "resources_assigned__ngpus": 3, "resources_available__gpu_model": "H100"}
    job = format_pbs_record("Job Id: 1.ce", job_state="R", queue="grid", egroup="atlas", Resource_List__ngpus=3)
    queue = format_pbs_queue("grid", resources_default__ngpus=1, resources_max__ngpus=3)
    output = run_openpbs(replay, queue, format_openpbs_node("a", 1, **gpus), job)
    assert output.get_share_values("grid", "atlas", f"{GPUS} MaxGPUsPerJob FreeSlots") == (1, 3, "H100", 3, 1)


@pytest.mark.parametrize(
    ("destinations", "expected"), [("cpu", (0, 0)), ("cpu,gpu", (4, 2)), ("cpu,unlimited", (4, 4))]
)
def test_openpbs_gpu_limit_of_zero_allows_no_gpu(replay, destinations, expected):
    queues = [
        format_pbs_queue("cpu", resources_max__ngpus=0),
        format_pbs_queue("gpu", resources_max__ngpus=2),
        format_pbs_queue("unlimited"),
        format_pbs_queue("route", queue_type="Route", route_destinations=destinations),
    ]
    output = run_openpbs(replay, "".join(queues), format_openpbs_node("a", 0, resources_available__ngpus=4))
    assert output.get_share_values("cpu", "atlas", "FreeGPUs MaxGPUsPerJob") == (0, 0)
    assert output.get_share_values("route", "atlas", "FreeGPUs MaxGPUsPerJob") == expected


@pytest.mark.parametrize("system", ["torque", "openpbs"])
def test_pbs_queue_that_was_never_enabled_is_closed(replay, system):
    responses = RESPONSE_BUILDERS[system]()
    responses["qstat -Q"] += format_pbs_record("Queue: new", queue_type="Execution", total_jobs=0)
    output = replay.run_provider(system, responses, VOS_YAML)
    assert output.failure is None
    assert [output.get_ce_values(queue, "StateStatus") for queue in ("grid", "new")] == ["Production", "Closed"]


@pytest.mark.parametrize("system", ["torque", "openpbs"])
@pytest.mark.parametrize("command", ["qstat -Q", "pbsnodes"])
def test_pbs_record_without_attributes_is_failure(replay, system, command):
    output = replay.run_provider(system, RESPONSE_BUILDERS[system]() | {command: "server is busy\n"})
    assert output.failure == f"the output of {command.split()[0]} is truncated or malformed"


def test_torque_publishes_gpus(replay):
    states = enumerate(["Exclusive", "Unallocated", "Unavailable"])
    status = ",".join(f"gpu[{index}]=gpu_product_name=Tesla P100;gpu_state={state}" for index, state in states)
    responses = build_torque_responses() | {
        "pbsnodes": format_pbs_record("a", state="free", np=8, jobs="0/1.ce", gpus=3, gpu_status=status),
        "qstat -f": format_pbs_record("Job Id: 1.ce", job_state="R", queue="grid", egroup="cms", exec_gpus="a-gpu/0"),
    }
    output = replay.run_provider("torque", responses, VOS_YAML)
    assert output.get_share_values("grid", "cms", GPUS) == (1, 1, "Tesla P100")


@pytest.mark.parametrize(
    ("users", "expected"),
    [("all ~cms/", ["atlas", "lhcb"]), ("all ~cms001", ALL_VOS), ("atlas/ cms/ ~cms/", ["atlas"]), ("ann ~cms/", [])],
)
def test_lsf_excluded_group_is_denied(replay, users, expected):
    responses = build_lsf_responses() | {"bqueues": format_lsf_queue("grid", users=users)}
    assert replay.run_provider("lsf", responses, VOS_YAML).list_vos("grid") == expected


def test_lsf_condensed_host_groups_are_expanded(replay):
    responses = build_lsf_responses()
    responses["bhosts -w -X"] = responses["bhosts -w"]
    responses["bhosts -w"] = "HOST_NAME STATUS JL/U MAX NJOBS RUN\nrack1 ok 2/0/0/0 - 16 4 4\n"
    assert replay.run_provider("lsf", responses).get_ce_values("grid", SLOTS) == (16, 12)


@pytest.mark.parametrize(("slot_limit", "expected"), [("-", 16), ("3", 3), ("0", 0)])
def test_lsf_slot_limit_of_queue_caps_free_slots(replay, slot_limit, expected):
    queue = format_lsf_queue("grid").replace("Open:Active -", f"Open:Active {slot_limit}")
    responses = build_lsf_responses(0) | {"bqueues": queue, "bjobs": "No unfinished job found\n"}
    output = replay.run_provider("lsf", responses, VOS_YAML)
    assert output.get_share_values("grid", "atlas", "FreeSlots WaitingJobs") == (expected, 0)


def test_lsf_publishes_gpus_without_use_by_vo(replay):
    responses = build_lsf_responses(1)
    responses["bhosts -gpu"] = (
        "HOST_NAME GPU_ID MODEL MUSED MRSV NJOBS RUN SUSP RSV\nwn00001 0 NVIDIAA30 2G 0M 1 1 0 0\n"
        "        1 NVIDIAA30 0M 0M 0 0 0 0\n        2 NVIDIAA30 0M 0M 0 0 0 0\n"
    )
    output = replay.run_provider("lsf", responses, VOS_YAML)
    assert output.get_share_values("grid", "cms", GPUS) == (2, None, "NVIDIAA30")
    assert output.get_values("GLUE2ComputingManager", "TotalGPUs UsedGPUs") == (3, 1)


def test_lsf_without_gpu_option_is_not_failure(replay):
    responses = build_lsf_responses() | {"bhosts -gpu": build_error_response("bhosts: illegal option -- g", 255)}
    assert replay.run_provider("lsf", responses).failure is None


@pytest.mark.parametrize(
    ("allowed", "denied", "expected"),
    [
        ("NONE", "cms", ["atlas", "lhcb"]),
        ("NONE", "members", ["atlas", "lhcb"]),
        ("members", "NONE", ["atlas", "cms"]),
        ("members lhcb", "cms", ["atlas", "lhcb"]),
    ],
)
def test_gridengine_access_lists_are_expanded(replay, allowed, denied, expected):
    responses = build_gridengine_responses() | {"qconf -su members": "name members\nentries @cms,atlas001\n"}
    lists = f"user_lists {allowed}\nxuser_lists {denied}"
    responses["qconf -sq "] = responses["qconf -sq "].replace("user_lists NONE\nxuser_lists NONE", lists)
    assert replay.run_provider("gridengine", responses, VOS_YAML).list_vos("grid") == expected


@pytest.mark.parametrize(("queue_type", "expected"), [("B", 16), ("IP", 0), ("P", 0)])
def test_gridengine_queue_without_batch_type_has_no_free_slots(replay, queue_type, expected):
    responses = build_gridengine_responses(0)
    responses["qhost"] = responses["qhost"].replace(">BIP<", f">{queue_type}<")
    assert replay.run_provider("gridengine", responses).get_ce_values("grid", SLOTS) == (16, expected)


def test_gridengine_consumables_give_gpus_and_limit_free_slots(replay):
    responses = build_gridengine_responses(0, 1)
    consumables = "".join(
        f"<resourcevalue name='{name}' dominance='hc'>{value}</resourcevalue>"
        for name, value in (("cuda", "1.000000"), ("h_vmem", "7.000G"))
    )
    responses["qhost"] = responses["qhost"].replace("<queue ", f"{consumables}<queue ", 1)
    responses["qconf -sc"] = "#name\ncuda cuda INT <= YES JOB 0 0\nh_vmem h_vmem MEMORY <= YES YES 2G 0\n"
    request = '<hard_request name="cuda" resource_contribution="0.0">2</hard_request>'
    responses["qstat -u"] = format_gridengine_listing([format_gridengine_job("r", "grid@wn00000", requests=request)])
    output = replay.run_provider("gridengine", responses, f"{VOS_YAML}gpu_resource: cuda")
    assert output.get_share_values("grid", "atlas", "FreeSlots FreeGPUs UsedGPUs MaxGPUsPerJob") == (3, 1, 2, 3)


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        ("linux-x64", ("x86_64", "amd64")),
        ("lx26-amd64", ("x86_64", "amd64")),
        ("lx-x86", ("i686", "i386")),
        ("lx-arm64", ("aarch64", "aarch64")),
    ],
)
def test_gridengine_architecture_gets_glue_name(replay, architecture, expected):
    responses = build_gridengine_responses()
    value = f"<hostvalue name='arch_string'>{architecture}</hostvalue>"
    responses["qhost"] = responses["qhost"].replace("<hostvalue", f"{value}<hostvalue")
    output = replay.run_provider("gridengine", responses)
    glue1_name = output.get_values("GlueHostArchitecture", "PlatformType")
    assert (glue1_name, output.get_values("GLUE2ExecutionEnvironment", "Platform")) == expected


def run_htcondor(replay, slots, jobs="All queues are empty\n", settings="", **responses):
    responses = (
        build_htcondor_responses() | {"condor_status": slots, "condor_q": "", "condor_q -global": jobs} | responses
    )
    return replay.run_provider("htcondor", responses, VOS_YAML + settings)


def test_htcondor_counts_jobs_of_all_schedds_but_not_grid_universe(replay):
    jobs = format_htcondor_job(2) + format_htcondor_job(1) + format_htcondor_job(2, universe=9, cpus=16)
    output = run_htcondor(replay, format_htcondor_slot(), jobs)
    assert (output.job_counts, output.get_values("GLUE2ComputingManager", "TotalSlots")) == ((1, 1, 0), 8)


def test_htcondor_pool_without_schedd_is_failure(replay):
    output = run_htcondor(replay, format_htcondor_slot(), **{"condor_status -schedd": ""})
    assert output.failure == "the pool has no schedd"


def test_htcondor_unreachable_schedd_is_logged(replay):
    jobs = ShellCode(f"printf '{format_htcondor_job(2)}'; echo '-- Failed to fetch ads from: ce2' >&2")
    output = run_htcondor(replay, format_htcondor_slot(), jobs)
    assert (output.job_counts, output.failure) == ((1, 0, 0), None)
    assert "lack a schedd that does not respond" in output.log


def test_htcondor_backfill_slots_add_no_cpus(replay):
    slots = format_htcondor_slot(cpus=0) + format_htcondor_slot("wn", "Dynamic", "Claimed")
    output = run_htcondor(replay, slots + format_htcondor_slot(backfill="true"))
    assert output.get_ce_values("condor", SLOTS) == (8, 0)


@pytest.mark.parametrize(
    ("slot", "settings", "default_memory", "expected"),
    [
        (format_htcondor_slot(memory=0), "", "expression\n", 0),
        (format_htcondor_slot(memory=6000), "", "2000\n", 2),
        (format_htcondor_slot(memory=6144), "default_memory_mib: 1024", "2000\n", 6),
        (format_htcondor_slot(slot_type="Static"), "", "2000\n", 1),
    ],
)
def test_htcondor_free_slots_need_default_memory(replay, slot, settings, default_memory, expected):
    output = run_htcondor(replay, slot, settings=settings, condor_config_val=default_memory)
    assert output.get_ce_values("condor", "StateFreeJobSlots") == expected


@pytest.mark.parametrize(
    ("request_values", "expected"), [({"cpus": 16}, 8), ({"memory": 9000}, 8), ({"gpus": 1}, 8), ({}, 0)]
)
def test_htcondor_waiting_job_blocks_its_vo_only_if_it_fits(replay, request_values, expected):
    output = run_htcondor(replay, format_htcondor_slot(), format_htcondor_job(**request_values))
    assert output.get_share_values("condor", "atlas", "FreeSlots") == expected


def test_htcondor_publishes_gpus(replay):
    slots = format_htcondor_slot(cpus=7, gpus="3\t4\tNVIDIA L4")
    slots += format_htcondor_slot("wn", "Dynamic", "Claimed", 1, 1, gpus="1\t1\tNVIDIA L4")
    output = run_htcondor(replay, slots, format_htcondor_job(2, gpus=1))
    assert output.get_share_values("condor", "atlas", GPUS) == (3, 1, "NVIDIA L4")
