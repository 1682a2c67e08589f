"""Builds the jobs of Torque and OpenPBS from their records."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache

from infosys.providers.batch.commands import Commands
from infosys.providers.batch.model import Job, JobState, WaitReason
from infosys.providers.batch.parsing import MONTH_NUMBERS, count_range_members, parse_user_integer
from infosys.providers.batch.systems._pbs_records import Record, read_job_records

JOB_STATES: dict[str, JobState | None] = {
    "Q": "waiting",
    **dict.fromkeys("RE", "running"),
    **dict.fromkeys("HWT", "held"),
    **dict.fromkeys("SU", "suspended"),
    **dict.fromkeys("BCFMX"),
}
# `a/0-23+b/0` in Torque, `a/0*16+b/0*16` in OpenPBS.
_HOST_SLOTS = re.compile(r"/(\d+(?:[-,]\d+)*)(?:\*(\d+))?")
# The scheduler's comment on a job that exceeds a limit of its user, or its array's limit on running subjobs.
_OWN_LIMIT_COMMENT = re.compile(r"(?i)\buser\b.*\blimit|limit.*\buser\b|max_run_subjobs")


def read_jobs(commands: Commands, command: list[str], queues_by_name: Mapping[str, tuple[str, ...]]) -> Iterator[Job]:
    """Yield the jobs that `command` lists. A job counts in the queues that `queues_by_name` has for its own."""
    for record in read_job_records(commands, *command):
        # The parent of an array is listed beside its tasks.
        if "[]" in record["name"]:
            continue
        state = commands.job_state(JOB_STATES, record["job_state"])
        if state is None:
            continue
        queues = queues_by_name.get(record["queue"]) or (record["queue"],)
        user = record.get("euser") or record.get("Job_Owner", "").partition("@")[0]
        group = record.get("egroup", "")
        if state == "running":
            slots = _count_allocated_slots(record.get("exec_host", "")) or _count_requested_slots(record)
            since = _parse_time(record.get("start_time") or record.get("stime") or record.get("qtime", ""))
            yield Job(state, queues, user, group, slots, since, 1, _count_gpus(record))
        else:
            since = _parse_time(record.get("qtime", ""))
            has_own_limit = "comment" in record and _OWN_LIMIT_COMMENT.search(record["comment"])
            wait_reason: WaitReason = "own_limit" if has_own_limit else "vo"
            yield Job(state, queues, user, group, _count_requested_slots(record), since, 1, 0, wait_reason)


def _count_gpus(record: Record) -> int:
    if "exec_gpus" in record:
        return _count_allocated_slots(record["exec_gpus"])
    return parse_user_integer(record["Resource_List.ngpus"]) if "Resource_List.ngpus" in record else 0


@lru_cache(4096)
def _count_allocated_slots(hosts: str) -> int:
    return sum(int(count) if count else count_range_members(cpus) for cpus, count in _HOST_SLOTS.findall(hosts))


def _count_requested_slots(record: Record) -> int:
    return _parse_slot_request(
        record.get("Resource_List.nodes", ""),
        record.get("Resource_List.ncpus", ""),
        record.get("Resource_List.procs", ""),
    )


@lru_cache(4096)
def _parse_slot_request(nodes: str, ncpus: str, procs: str) -> int:
    """`nodes` of `1:ppn=2+2:ppn=3` gives 8. A host name instead of a count is one node."""
    node_slots = 0
    for node_request in filter(None, nodes.split("+")):
        node_count = parse_user_integer(node_request.partition(":")[0]) or 1
        slots_per_node = parse_user_integer(node_request.partition("ppn=")[2].partition(":")[0]) or 1
        node_slots += node_count * slots_per_node
    return max(node_slots, parse_user_integer(ncpus)) + parse_user_integer(procs) or 1


def _parse_time(text: str) -> int:
    """Return the seconds since the epoch, or 0. XML has the seconds, and text has `Sun Jun 21 07:09:41 2015`."""
    if text.isdecimal():
        return int(text)
    try:
        # Many jobs share a minute, which is therefore cached.
        return _parse_minute(text[:16], text[20:]) + int(text[17:19])
    except ValueError, KeyError:
        return 0


@lru_cache(1 << 14)
def _parse_minute(date_and_time: str, year: str) -> int:
    _, month, day, hour, minute = date_and_time.replace(":", " ").split()
    return int(datetime(int(year), MONTH_NUMBERS[month], int(day), int(hour), int(minute), tzinfo=UTC).timestamp())
