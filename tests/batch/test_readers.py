"""Each reader on synthetic output, including the errors that are reported against other parsers."""

import os
import random

import pytest

from infosys.providers.batch.parsing import count_range_members, parse_duration, parse_size_mib
from infosys.providers.batch.systems import list_system_names
from tests.batch.replay import ShellCode, build_error_response, count_job_states, count_slots
from tests.batch.synthetic import (
    RESPONSE_BUILDERS,
    VOS_YAML,
    build_gridengine_responses,
    build_htcondor_responses,
    build_lsf_responses,
    build_openpbs_responses,
    build_slurm_responses,
    build_torque_responses,
    format_gridengine_job,
    format_gridengine_listing,
    format_lsf_queue,
    format_pbs_queue,
    format_pbs_record,
    format_squeue_line,
)


@pytest.mark.parametrize("system", list_system_names())
def test_all_systems_report_same_figures_for_same_cluster(replay, system):
    output = replay.run_provider(system, RESPONSE_BUILDERS[system](24, 2), VOS_YAML)
    assert (output.job_counts, output.log) == ((12, 6, 6), "")
    assert output.get_values("GLUE2ComputingManager", "TotalSlots TotalLogicalCPUs SlotsUsedByGridJobs") == (16, 16, 12)
    if system != "htcondor":
        values = output.get_ce_values("grid", "StateRunningJobs StateWaitingJobs StateFreeJobSlots InfoTotalCPUs")
        assert values == (10, 5, 4, 16)
        assert output.get_share_values("grid", "atlas", "RunningJobs WaitingJobs MaxWallTime") == (3, 2, 259200)
        assert output.get_ce_values("short", "PolicyMaxWallClockTime") == 30
        assert 1100 < output.get_ce_values("grid", "StateEstimatedResponseTime") < 2600


@pytest.mark.parametrize(("name", "tasks"), [("12345_[1-10]", 10), ("7_[9201-10000%500]", 800), ("7_[2,4-10:1]", 8)])
def test_slurm_folded_array_counts_each_task(replay, name, tasks):
    output = replay.run_provider("slurm", build_slurm_responses() | {"squeue": format_squeue_line(name)})
    assert output.job_counts == (0, tasks, 0)


def test_slurm_shared_node_is_not_charged_to_every_partition(replay):
    output = replay.run_provider(
        "slurm", build_slurm_responses() | {"squeue": format_squeue_line(state="RUNNING", cpus=4)}, VOS_YAML
    )
    assert [output.get_share_values(queue, "atlas", "UsedSlots") for queue in ("grid", "short")] == [4, 0]


def test_slurm_job_for_two_partitions_counts_in_both_and_once_in_service(replay):
    output = replay.run_provider(
        "slurm", build_slurm_responses() | {"squeue": format_squeue_line(queue="grid,short", reason="a, b|c")}
    )
    assert output.get_ce_values("grid", "StateWaitingJobs") == 1
    assert output.get_ce_values("short", "StateWaitingJobs") == 1
    assert output.job_counts == (0, 1, 0)


@pytest.mark.parametrize(("state", "free"), [("idle", 8), ("idle~", 8), ("idle*", 0), ("idle$", 0), ("reserved", 0)])
def test_slurm_node_state_determines_free_slots(replay, state, free):
    nodes = f"a|grid|{state}|0/8/0/8|16000|2|4|1\n"
    assert count_slots(replay.read_cluster("slurm", build_slurm_responses() | {"sinfo -a": nodes}))[3] == free


def test_slurm_partition_cpu_limit_and_required_reservation(replay):
    responses = build_slurm_responses(0) | {"squeue": format_squeue_line(state="RUNNING", cpus=3)}
    responses["scontrol -a -o show partition"] = responses["scontrol -a -o show partition"].replace(
        "DefaultTime=12", "MaxCPUsPerNode=2 DefaultTime=12"
    )
    responses["scontrol -a -o show partition"] += "PartitionName=booked ReqResv=YES MaxTime=30:00 State=UP\n"
    output = replay.run_provider("slurm", responses, VOS_YAML)
    assert (output.get_ce_values("grid", "InfoTotalCPUs StateFreeJobSlots"), output.list_vos("booked")) == ((4, 1), [])


def test_slurm_unset_memory_is_no_limit(replay):
    output = replay.run_provider(
        "slurm", build_slurm_responses() | {"sinfo -a": "a|grid|idle|0/8/0/8|1|2|4|1\n"}, VOS_YAML
    )
    assert output.get_share_values("grid", "cms", "MaxMainMemory") == 444444


def test_unknown_job_state_is_counted_and_logged(replay):
    output = replay.run_provider("slurm", build_slurm_responses() | {"squeue": format_squeue_line(state="PONDERING")})
    assert output.job_counts == (0, 1, 0)
    assert "1 jobs in the unknown state PONDERING" in output.log


def test_format_variables_are_removed_from_command_environment(replay, monkeypatch):
    monkeypatch.setenv("SQUEUE_USERS", "me")
    response = ShellCode('test "$SQUEUE_USERS$TZ$LC_ALL$SLURM_BITSTR_LEN" = UTCC0')
    assert replay.run_provider("slurm", build_slurm_responses() | {"squeue": response}).failure is None


@pytest.mark.parametrize(("system", "command"), [("torque", "qstat -f -t -1"), ("openpbs", "qstat -f -w -t")])
def test_pbs_array_counts_tasks_but_not_parent(replay, system, command):
    jobs = [("9[].ce", "Q"), ("9[1].ce", "R"), ("9[2].ce", "Q"), ("9[3].ce", "X"), ("8[].ce", "B")]
    listing = "".join(format_pbs_record(f"Job Id: {name}", job_state=state, queue="grid") for name, state in jobs)
    values = count_job_states(replay.read_cluster(system, RESPONSE_BUILDERS[system]() | {command: listing}))
    assert values == (1, 1, 0, 0)


@pytest.mark.parametrize("listing", ["", "<Data></Data>", "<?xml version='1.0'?>\n<Data/>\n"])
def test_pbs_empty_listing_means_no_jobs(replay, listing):
    assert replay.run_provider("torque", build_torque_responses() | {"qstat -f": listing}).job_counts == (0, 0, 0)


def test_pbs_job_environment_cannot_fail_refresh(replay):
    environment = 'A=\\q"005,F=() {\n\nJob Id: x\n    queue = short\n}\0,B=1'
    listing = format_pbs_record(
        "Job Id: 1.ce", job_state="Q", queue="grid", egroup="atlas", Variable_List=environment
    ).encode()
    output = replay.run_provider(
        "openpbs", build_openpbs_responses() | {"qstat -f": listing.replace(b"B=1", b"B=\xff")}
    )
    assert (output.job_counts, output.get_ce_values("grid", "StateWaitingJobs")) == ((0, 1, 0), 1)
    job = "<Job_Id>1</Job_Id><job_state>Q</job_state><queue>grid</queue><egroup>atlas</egroup><V>\x1b</V>"
    xml = f"<Data><Job>{job}</Job></Data>"
    assert replay.run_provider("torque", build_torque_responses() | {"qstat -f": xml}).job_counts == (0, 1, 0)


def test_pbs_limits_are_unwrapped_merged_and_inherited_from_server(replay):
    server = format_pbs_record("Server: ce", query_other_jobs=True, resources_max__walltime="100:0\n\t0:00")
    queue = format_pbs_queue(
        "grid", resources_max__cput=7200, resources_max__pcput="01:00:00", max_queued="[o:PBS_ALL=50]"
    )
    queue = queue[:-1] + "    max_run = [u:PBS_GENERIC=5]\n    max_run = [o:PBS_ALL=20]\n\n"
    output = replay.run_provider(
        "openpbs", build_openpbs_responses() | {"qstat -B": server, "qstat -Q": queue}, VOS_YAML
    )
    names = "MaxWallTime MaxCPUTime MaxTotalJobs MaxRunningJobs MaxWaitingJobs MaxUserRunningJobs"
    assert output.get_share_values("grid", "cms", names) == (360000, 3600, 50, 20, 30, 5)


def test_pbs_routing_queue_has_jobs_and_limits_of_destinations(replay):
    responses = build_torque_responses()
    responses["qstat -Q"] += format_pbs_queue("route", queue_type="Route", route_destinations="short,grid@ce")
    output = replay.run_provider("torque", responses)
    values = output.get_ce_values("route", "StateRunningJobs StateWaitingJobs PolicyMaxObtainableWallClockTime")
    assert values == (4, 2, 4320)
    assert output.job_counts == (4, 2, 2)


@pytest.mark.parametrize(("started", "expected"), [(True, ("Production", 4, 2, 4)), (False, ("Queueing", 4, 2, 0))])
def test_pbs_nested_routing_queue_uses_final_destination(replay, started, expected):
    responses = build_openpbs_responses()
    responses["pbsnodes"] = responses["pbsnodes"].replace("free\n", "free\n    queue = grid\n").replace("= 2", "= 6")
    responses["qstat -f"] = responses["qstat -f"].replace("= short", "= grid")
    routes = format_pbs_queue("outer", route_destinations="inner") + format_pbs_queue(
        "inner", route_destinations="outer,grid"
    )
    responses["qstat -Q"] = routes + format_pbs_queue("grid", started=started, from_route_only=True)
    names = "StateStatus StateRunningJobs StateWaitingJobs StateFreeJobSlots"
    assert replay.run_provider("openpbs", responses).get_ce_values("outer", names) == expected


@pytest.mark.parametrize(("required", "total"), [("big", 16), ("el9.4", 8), ("1:ppn=2:big:grid-wn", 8), ("2", 16)])
def test_torque_queue_has_nodes_with_required_properties(replay, required, total):
    nodes = "".join(format_pbs_record(n, state="free", np=8, properties=f"big,{n}") for n in ("el9.4", "grid-wn"))
    responses = build_torque_responses(0) | {
        "qstat -Q": format_pbs_queue("q", resources_default__neednodes=required),
        "pbsnodes": nodes,
    }
    assert replay.run_provider("torque", responses).get_ce_values("q", "InfoTotalCPUs") == total


def test_down_node_keeps_its_type(replay):
    responses = build_torque_responses()
    responses["pbsnodes"] += format_pbs_record("silent", state="down", np=8)
    names = "TotalInstances UnavailableInstances MainMemorySize"
    assert replay.run_provider("torque", responses).get_values("GLUE2ExecutionEnvironment", names) == (3, 1, 16777)


def test_pbs_server_without_nodes_has_no_slots(replay):
    output = replay.run_provider(
        "torque", build_torque_responses() | {"pbsnodes": build_error_response("pbsnodes: No nodes found", 2)}
    )
    assert (output.failure, output.get_ce_values("grid", "InfoTotalCPUs")) == (None, 0)


def test_maui_reserves_short_deadline_slots_and_limits_groups(replay):
    reservation = (
        "sdj.0.0  User DEF -00:01:00 INFINITY INFINITY 2 2 4\n    Flags: STANDINGRES\n"
        "    ACL: RES==sdj.0= CLASS==dteam.sdj+\n    Task Resources: PROCS: 2\n    Attributes (HostList='wn0000[01]')\n"
        "WARNING:  reservation 'sdj.0.0' has 4 proc(s) allocated but 3 detected\n"
    )
    reservation += reservation.replace("-00:01:00", "23:59:00")
    groups = "Name Priority Flags Limits\natlas 0 [NONE] MAXJOB=1,3\ncms 0 [NONE] [NONE]\ncmsprd 0 [NONE] MAXJOB=1\n"
    responses = build_torque_responses(2) | {"diagnose -r": reservation, "diagnose -g": groups}
    responses["qstat -Q"] += format_pbs_queue(
        "dteam.sdj", resources_max__cput="00:10:00", resources_max__walltime="00:30:00"
    )
    output = replay.run_provider("torque", responses, VOS_YAML)
    assert output.get_ce_values("grid", "InfoTotalCPUs StateFreeJobSlots") == (12, 11)
    assert output.get_ce_values("dteam.sdj", "InfoTotalCPUs StateFreeJobSlots") == (16, 14)
    values = output.get_ce_values("dteam.sdj", "PolicyMaxCPUTime PolicyMaxWallClockTime StateEstimatedResponseTime")
    assert values == (10, 30, 0)
    assert output.get_ce_values("dteam.sdj", "UniqueID") == "ce.example.org:2119/jobmanager-pbs-dteam.sdj"
    assert output.get_share_values("dteam.sdj", "cms", "MaxCPUTime MaxWallTime") == (600, 1800)
    assert [output.get_share_values("grid", vo, "FreeSlots") for vo in ("atlas", "cms")] == [2, 11]
    assert output.get_values("GLUE2ComputingManager", "TotalLogicalCPUs") == 12


def test_gridengine_job_states_are_mapped(replay):
    listing = format_gridengine_listing(
        format_gridengine_job(state) for state in ("hqw", "Eqw", "qw", "Rr", "hr", "dt", "S", "z")
    )
    values = count_job_states(replay.read_cluster("gridengine", build_gridengine_responses() | {"qstat -u": listing}))
    assert values == (3, 1, 2, 1)


def test_gridengine_waiting_job_counts_in_requested_queues(replay):
    jobs = [
        format_gridengine_job("qw", requested_queues=["short@wn1"]),
        format_gridengine_job("qw", requested_queues=["gr*"], tasks="2,4-10:1"),
        format_gridengine_job("qw"),
    ]
    output = replay.run_provider(
        "gridengine", build_gridengine_responses() | {"qstat -u": format_gridengine_listing(jobs)}, VOS_YAML
    )
    assert output.get_ce_values("grid", "StateWaitingJobs") == 9
    assert output.get_ce_values("short", "StateWaitingJobs") == 2
    assert output.job_counts[1] == 10


def test_gridengine_listing_truncated_between_lines_is_failure(replay):
    responses = build_gridengine_responses()
    responses["qstat -u"] = responses["qstat -u"].removesuffix("</job_info>\n")
    assert "truncated" in replay.run_provider("gridengine", responses).failure


def test_lsf_queue_maximum_counts_slots(replay):
    queue = format_lsf_queue("grid").replace("Active -", "Active 10").replace("A queue.", "GRID QUEUE: ask first")
    responses = build_lsf_responses(0) | {"bqueues": queue, "bjobs": "1|RUN|grid|ann|8|8|Jan  5 10:00|Jan  5 10:00\n"}
    assert replay.run_provider("lsf", responses).get_ce_values("grid", "InfoTotalCPUs StateFreeJobSlots") == (10, 2)


def test_lsf_parallel_job_is_one_job(replay):
    listing = (
        "JOBID USER STAT QUEUE FROM_HOST EXEC_HOST JOB_NAME SUBMIT_TIME\n"
        "7  ann  RUN  grid  ce  4*wn1:wn2  my job  Jan  5 10:00\n                  4*wn3\n"
        "8  ann  PEND grid  ce             2*a:b c  Jan  5 10:01\n"
    )
    cluster = replay.read_cluster(
        "lsf", build_lsf_responses() | {"lsid": "Platform LSF 8.3\n", "bjobs -u all -w": listing}
    )
    assert [(job.state, job.slots) for job in cluster.jobs] == [("running", 5), ("waiting", 1)]


def test_lsf_notices_are_skipped_and_unkwn_job_is_running(replay):
    notice = "Cannot connect to LSF. Please wait ...\n"
    responses = build_lsf_responses() | {"bjobs": "1|UNKWN|grid|atlas001|2|2|Jan  5 10:00|Jan  5 10:00 L\n"}
    output = replay.run_provider("lsf", {command: notice + text for command, text in responses.items()}, VOS_YAML)
    assert output.job_counts == (1, 0, 0)


@pytest.mark.parametrize("status", [0, 255])
def test_lsf_empty_listing_requires_no_jobs_message(replay, status):
    no_jobs_response = build_error_response("No unfinished job found", status)
    assert replay.run_provider("lsf", build_lsf_responses(0) | {"bjobs": no_jobs_response}).job_counts == (0, 0, 0)
    assert "neither" in replay.run_provider("lsf", build_lsf_responses(0)).failure
    assert "hides" in replay.run_provider("lsf", build_lsf_responses(8) | {"bjobs": no_jobs_response}).failure


def test_lsf_limits_use_fastest_host_and_host_groups_are_expanded(replay):
    limits = " CPULIMIT           RUNLIMIT\n 60.0 min of slow   120.0 min of Slow\n\n TASKLIMIT\n 1 2 6\n"
    responses = build_lsf_responses(8, 3) | {"bmgroup": "GROUP_NAME HOSTS\nbig wn00000 wn00001\n"}
    responses["bqueues"] = format_lsf_queue("grid", limits, hosts="big/+1 ~wn00001")
    responses["lshosts"] += "slow X86_64 Slow 10.0 8 15.6G 2G Yes ()\nlogin X86_64 UNKNOWN - - - - No ()\n"
    output = replay.run_provider("lsf", responses)
    values = output.get_ce_values("grid", "PolicyMaxCPUTime PolicyMaxWallClockTime PolicyMaxSlotsPerJob InfoTotalCPUs")
    assert values == (30, 60, 6, 8)


def test_htcondor_publishes_offered_slots_and_configured_queues(replay):
    settings_yaml = VOS_YAML + "queues: {lhc: {vos: [atlas, cms], max_wall_seconds: 7200}, b: {vos: lhcb}}"
    output = replay.run_provider("htcondor", build_htcondor_responses(12), settings_yaml)
    assert output.get_ce_values("lhc", "InfoTotalCPUs StateRunningJobs PolicyMaxWallClockTime") == (16, 4, 120)
    assert output.get_ce_values("b", "StateRunningJobs") == 2


def test_htcondor_job_attributes_cannot_fail_refresh(replay):
    listing = "1\t0\t1\t5\tann\ta\tb\tc\t1\t5\t5\n2\t0\t1\t5\tann\ta\nb\tundefined\t1e99\t5\t5\n"
    output = replay.run_provider("htcondor", build_htcondor_responses() | {"condor_q": listing}, "vos: {atlas: ann}")
    assert output.job_counts == (0, 2, 0)


@pytest.mark.parametrize(
    ("system", "overrides", "cause"),
    [
        ("slurm", {"scontrol show config": "PrivateData = jobs,usage\nSlurmUser = slurm(9)\n"}, "PrivateData"),
        ("torque", {"qstat -B": format_pbs_record("Server: ce", operators="ann@ce")}, "query_other_jobs"),
    ],
)
def test_hidden_jobs_are_failure(replay, monkeypatch, system, overrides, cause):
    responses = RESPONSE_BUILDERS[system]() | overrides
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert cause in replay.run_provider(system, responses).failure
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert replay.run_provider(system, responses).failure is None


def test_range_count_equals_expanded_length():
    generator = random.Random(1)
    for _ in range(300):
        starts = [generator.randrange(99) for _ in range(3)]
        spans = [(first, first + generator.randrange(50), generator.randint(1, 7)) for first in starts]
        expanded = [n for first, last, step in spans for n in range(first, last + 1) if (n - first) % step == 0]
        values = count_range_members(",".join((f"{first}-{last}:{step}" for first, last, step in spans)) + "%3")
        assert values == len(expanded)


def test_durations_round_trip():
    for seconds in random.Random(2).sample(range(10**7), 300):
        clock = f"{seconds // 60 % 60:02}:{seconds % 60:02}"
        texts = [str(seconds), f"{seconds // 3600}:{clock}", f"{seconds // 86400}-{seconds // 3600 % 24:02}:{clock}"]
        assert set(map(parse_duration, texts)) == {seconds}
    assert [parse_duration(text) for text in ("30:00", "1::", "UNLIMITED", "n/a")] == [1800, 3600, None, None]


def test_sizes_are_converted_to_mib():
    assert [parse_size_mib(text) for text in ("4gb", "250 G", "1mw", "2097152", "-")] == [4096, 256000, 8, 2, None]
    assert [parse_size_mib(text, lowercase_base=1000) for text in ("1g", "1G")] == [953, 1024]
