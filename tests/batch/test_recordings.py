"""Recordings of real systems. Synthetic output is used for a command that has no recording."""

import pytest

from tests.batch.replay import build_error_response, count_job_states, count_slots
from tests.batch.synthetic import NOW, RESPONSE_BUILDERS, build_lsf_responses, format_pbs_record

RECORDED_VOS_YAML = "vos: {atlas: atlas*, cms: cms*, dteam: dteam*}\n"


@pytest.fixture
def load_recordings(samples):
    def build_responses(directory, files):
        return RESPONSE_BUILDERS[directory.partition("/")[0]]() | {
            command: samples / "batch" / directory / name for command, name in files.items()
        }

    return build_responses


SLURM_FILES = {
    "sinfo -V": "version.txt",
    "sinfo -a": "sinfo-nodes.txt",
    "scontrol -a -o show partition": "partitions.txt",
    "squeue": "squeue-folded.txt",
}


@pytest.mark.parametrize("version", ["22.05", "24.11"])
def test_slurm_recording_gives_expected_counts(replay, load_recordings, version):
    responses = load_recordings(f"slurm/{version}", SLURM_FILES)
    cluster = replay.read_cluster("slurm", responses)
    assert (count_job_states(cluster), count_slots(cluster)) == ((5, 13, 71, 1), (12, 8, 6, 2))
    output = replay.run_provider("slurm", responses, RECORDED_VOS_YAML)
    counts = "StateRunningJobs StateWaitingJobs"
    assert [output.get_ce_values(queue, counts) for queue in ("grid", "long", "dteam.sdj")] == [(3, 9), (1, 2), (1, 1)]
    values = [output.get_share_values("grid", vo, "HeldJobs SuspendedJobs UsedSlots") for vo in ("atlas", "cms")]
    assert values == [(4, 0, 2), (67, 1, 2)]
    values = [output.get_ce_values(queue, "StateStatus") for queue in ("stopped", "draining", "closed")]
    assert values == ["Queueing", "Draining", "Closed"]
    assert output.list_vos("long") == ["atlas", "cms"]
    assert output.get_values("GLUE2Manager", "ProductVersion").startswith(version)


@pytest.mark.parametrize("version", ["22.05", "24.11"])
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"sinfo -a": "sinfo-nodes-draining.txt"}, ((5, 13, 71, 1), (12, 6, 6, 0))),
        ({"squeue": "squeue.txt"}, ((5, 13, 70, 1), (12, 8, 6, 2))),
        ({"squeue": "squeue-empty.txt"}, ((0, 0, 0, 0), (12, 8, 6, 2))),
    ],
)
def test_slurm_draining_unfolded_and_empty_recordings(replay, load_recordings, version, overrides, expected):
    cluster = replay.read_cluster("slurm", load_recordings(f"slurm/{version}", SLURM_FILES | overrides))
    assert (count_job_states(cluster), count_slots(cluster)) == expected


def test_slurm_array_recordings(replay, load_recordings):
    cluster = replay.read_cluster("slurm", load_recordings("slurm/22.05", {"squeue": "arrays-full.txt"}))
    assert [job.tasks for job in cluster.jobs] == [40, 67, 4]
    output = replay.run_provider("slurm", load_recordings("slurm/22.05", {"squeue": "arrays-truncated.txt"}))
    assert "truncated" in output.failure


def test_htcondor_recording_gives_expected_counts(replay, load_recordings):
    files = {"condor_version": "version.txt", "condor_q": "condor_q-af.txt", "condor_status": "condor_status-af.txt"}
    cluster = replay.read_cluster("htcondor", load_recordings("htcondor", files))
    assert (count_job_states(cluster), count_slots(cluster), cluster.version) == ((4, 10, 2, 1), (8, 8, 6, 2), "23.9.6")
    output = replay.run_provider("htcondor", load_recordings("htcondor", files), RECORDED_VOS_YAML)
    assert output.get_share_values("condor", "atlas", "RunningJobs WaitingJobs UsedSlots") == (1, 5, 2)
    files |= {"condor_status": "condor_status-af-draining.txt", "condor_q": "condor_q-empty.txt"}
    cluster = replay.read_cluster("htcondor", load_recordings("htcondor", files))
    assert (count_job_states(cluster), count_slots(cluster)) == ((0, 0, 0, 0), (8, 6, 6, 0))


def test_gridengine_recording_gives_expected_counts(replay, load_recordings):
    files = {
        "qstat -help": "version.txt",
        "qhost": "qhost-q.xml",
        "qconf -sql": "qconf-sql.txt",
        "qconf -sq ": "qconf-sq.txt",
        "qstat -u": "qstat-r.xml",
    }
    cluster = replay.read_cluster("gridengine", load_recordings("gridengine", files), vos=["dteam"])
    assert (count_job_states(cluster), count_slots(cluster), cluster.version) == ((5, 10, 71, 1), (8, 8, 7, 1), "8.1.9")
    output = replay.run_provider("gridengine", load_recordings("gridengine", files), RECORDED_VOS_YAML)
    assert output.get_share_values("grid", "dteam", "MaxWallTime MaxVirtualMemory FreeSlots") == (259000, 4294, 1)
    assert output.get_ce_values("long_queue_with_a_long_name", "PolicyMaxWallClockTime StateFreeJobSlots") == (5760, 1)
    assert output.get_ce_values("stopped", "StateStatus StateFreeJobSlots") == ("Queueing", 0)
    assert output.get_ce_values("dteam.sdj", "StateRunningJobs StateWaitingJobs") == (1, 0)
    responses = load_recordings("gridengine", files | {"qstat -u": "qstat-empty.xml"})
    assert replay.read_cluster("gridengine", responses, vos=["dteam"]).jobs == []


@pytest.mark.parametrize(
    ("directory", "command", "name"),
    [
        ("slurm/22.05", "squeue", "squeue-controller-down.txt.err"),
        ("slurm/24.11", "squeue", "squeue-controller-down.txt.err"),
        ("htcondor", "condor_q", "condor_q-schedd-unknown.txt.err"),
        ("htcondor", "condor_status", "condor_status-collector-down.txt.err"),
        ("gridengine", "qstat -u", "qstat-master-down.xml.err"),
    ],
)
def test_recorded_errors_are_logged(replay, load_recordings, directory, command, name):
    responses = load_recordings(directory, {command: name})
    message = responses[command].read_text()
    output = replay.run_provider(directory.partition("/")[0], responses | {command: build_error_response(message)})
    assert output.job_counts == (0, 444444, 0)
    assert message.splitlines()[0] in output.log


def test_torque_recordings_give_expected_counts(replay, load_recordings):
    cluster = replay.read_cluster("torque", load_recordings("torque", {"qstat -f": "qstat-f.txt"}))
    assert count_job_states(cluster) == (2, 5, 1, 0)
    assert [job.slots for job in cluster.jobs[:4]] == [96, 96, 24, 24]
    assert cluster.jobs[0].since == 1434870581
    cluster = replay.read_cluster(
        "torque", load_recordings("torque", {"qstat -f": "qstat-x.xml", "pbsnodes": "pbsnodes-x.xml"})
    )
    assert [job.slots for job in cluster.jobs] == [2, 2, 1, 8, 12, 12, 12]
    assert (count_job_states(cluster), count_slots(cluster)) == ((3, 4, 0, 0), (1008, 8, 4, 4))
    assert replay.read_cluster("torque", load_recordings("torque", {"qstat -f": "qstat-x-empty.xml"})).jobs == []
    cluster = replay.read_cluster(
        "torque", load_recordings("torque", {"qstat -t": "qstat-short.txt"}), brief_listing=True
    )
    assert count_job_states(cluster) == (7588, 3365, 1, 0)


def test_maui_recording_gives_standing_reservation(replay, load_recordings):
    node = format_pbs_record("wn65.example.org", state="job-exclusive", np=16, jobs="0-15/1.ce")
    responses = load_recordings("torque", {"diagnose -r": "maui-diagnose-r.txt"}) | {
        "pbsnodes": node,
        "diagnose -g": "",
    }
    queues = ("dteam", "eticsproject.eu", "ops", "sdj", "vo.grif.fr")
    assert replay.read_cluster("torque", responses).reservations == [(queues, "wn65.example.org", 8, 8)]


def test_openpbs_recording_gives_expected_counts(replay, load_recordings):
    files = {"qstat -f": "qstat-f.txt", "qstat -Q": "qstat-Qf.txt", "pbsnodes": "pbsnodes.txt"}
    cluster = replay.read_cluster("openpbs", load_recordings("openpbs", files))
    assert (count_job_states(cluster), count_slots(cluster)) == ((2, 2, 2, 0), (32, 32, 32, 0))
    assert [job.slots for job in cluster.jobs] == [240, 240, 64, 64, 32, 32]
    routed, _, gpu = cluster.queues
    assert (routed.state, routed.limits.max_running, routed.limits.max_user_running) == ("draining", None, 2000)
    assert (gpu.state, gpu.limits.max_wall, gpu.limits.max_total) == ("production", 86400, None)


def test_lsf_recording_gives_expected_counts(replay, load_recordings):
    files = {"bqueues": "bqueues-l.txt", "bhosts -w": "bhosts-w.txt", "bjobs": "bjobs-array.txt"}
    cluster = replay.read_cluster("lsf", load_recordings("lsf", files) | {"lsid": "openlava project 2.2, Jan 1 2014\n"})
    assert (count_job_states(cluster), count_slots(cluster)) == ((5, 0, 0, 0), (128, 128, 90, 38))
    limits = cluster.queues[0].limits
    assert (limits.max_wall, limits.max_memory, limits.default_memory, limits.max_running) == (172800, 256000, 100, 20)


def test_lsf_column_recording_gives_expected_counts(replay, samples):
    """The recording has more columns than the provider asks for, so those are selectedput."""
    rows = [line.split("|") for line in (samples / "batch/lsf/bjobs-o.txt").read_text().splitlines()]
    listing = "".join("|".join(row[index] for index in (0, 1, 8, 4, 5, 6, 12, 10)) + "\n" for row in rows)
    cluster = replay.read_cluster("lsf", build_lsf_responses() | {"bjobs": listing})
    assert count_job_states(cluster) == (3, 2, 0, 0)
    assert all(0 < NOW + 86400 - job.since < 367 * 86400 for job in cluster.jobs)
