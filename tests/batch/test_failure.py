"""A batch system that cannot be read must never be published as an empty queue."""

import random

import pytest

from tests.batch.replay import ShellCode, build_error_response
from tests.batch.synthetic import JOB_LIST_COMMANDS, RESPONSE_BUILDERS, VOS_YAML, build_slurm_responses


def assert_queue_has_failure_values(output, queue, vo="atlas"):
    state = "StateWaitingJobs StateRunningJobs StateTotalJobs StateFreeJobSlots StateEstimatedResponseTime"
    assert (
        output.get_ce_values(queue, state) == output.get_view_values(queue, vo, state) == (444444, 0, 0, 0, 2146660842)
    )
    assert output.get_ce_values(queue, "StateStatus") == "Closed"
    values = output.get_share_values(queue, vo, "ServingState WaitingJobs EstimatedWorstWaitingTime")
    assert values == ("closed", 444444, 2146660842)
    assert output.get_mds_values(queue, "Gram-Job-Queue-status Computer-Total-Free-nodeCount") == ("disabled", 0)
    assert output.get_values("GLUE2Endpoint", "HealthState ServingState") == ("critical", "closed")
    assert output.failure in output.log


@pytest.mark.parametrize("system", RESPONSE_BUILDERS)
def test_failure_of_any_command_closes_known_queues(replay, system):
    responses = RESPONSE_BUILDERS[system]()
    assert replay.run_provider(system, responses, VOS_YAML).failure is None
    for command in responses:
        output = replay.run_provider(system, responses | {command: build_error_response("no access for ann")}, VOS_YAML)
        assert_queue_has_failure_values(output, "condor" if system == "htcondor" else "grid")
        assert output.failure == f"{command.split()[0]} failed with status 1"
        assert "no access for ann" in output.log
    assert replay.run_provider(system, responses, VOS_YAML).job_counts == (4, 2, 2)


@pytest.mark.parametrize("system", RESPONSE_BUILDERS)
def test_output_truncated_inside_line_is_failure(replay, system):
    responses, generator = RESPONSE_BUILDERS[system](), random.Random(system)
    listing = responses[JOB_LIST_COMMANDS[system]]
    for end in generator.sample(
        [end for end in range(1, len(listing) - 1) if listing[:end].rpartition("\n")[2].strip()], 8
    ):
        output = replay.run_provider(system, responses | {JOB_LIST_COMMANDS[system]: listing[:end]})
        assert "truncated" in output.failure


@pytest.mark.parametrize("system", RESPONSE_BUILDERS)
def test_corrupted_output_never_raises(replay, system):
    generator = random.Random(system)
    for _ in range(20):
        responses = RESPONSE_BUILDERS[system]()
        command = generator.choice(list(responses))
        text = responses[command]
        offset = generator.randrange(len(text))
        responses[command] = text[:offset] + generator.choice(["", "\n", "|", "=", "é", "-", " "]) + text[offset + 9 :]
        assert replay.run_provider(system, responses).get_values("GLUE2Endpoint", "HealthState") in ("ok", "critical")


@pytest.mark.parametrize("system", RESPONSE_BUILDERS)
def test_error_message_on_stdout_is_failure(replay, system):
    assert replay.run_provider(
        system, RESPONSE_BUILDERS[system]() | {JOB_LIST_COMMANDS[system]: "server is busy\n"}
    ).failure


@pytest.mark.parametrize("code", ["exec sleep 60", "exec sleep 60 >&-", "exec yes ''"])
def test_hanging_command_times_out(replay, code):
    settings_yaml = VOS_YAML + "timeout_seconds: 1\nqueues: {grid: }"
    output = replay.run_provider(
        "slurm", build_slurm_responses() | {"scontrol show config": ShellCode(code)}, settings_yaml
    )
    assert_queue_has_failure_values(output, "grid")
    assert output.failure == "scontrol timed out after 1 s"


def test_first_run_without_known_queues_reports_failure(replay, monkeypatch):
    monkeypatch.setenv("PATH", str(replay.directory))
    output = replay.run_provider("lsf", {})
    assert output.failure == "lsid cannot be run"
    assert output.job_counts == (0, 444444, 0)
    assert output.find_entries("GlueCE") == []


def test_warning_on_stderr_is_not_failure(replay):
    output = replay.run_provider("slurm", build_slurm_responses() | {"squeue": build_error_response("old plugin", 0)})
    assert output.failure is None


def test_corrupted_state_file_is_replaced(replay):
    (replay.directory / "state.json").write_text('{"samples": 3')
    assert "the history is reset" in replay.run_provider("slurm", build_slurm_responses()).log
    assert replay.run_provider("slurm", build_slurm_responses()).log == ""
