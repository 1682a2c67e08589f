"""Reads what Slurm's `scontrol` shows: the configuration, reservations and accounting limits."""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from itertools import starmap
from typing import NamedTuple

from infosys.providers.batch.commands import Commands, log_warning
from infosys.providers.batch.hostlist import expand_hostlist
from infosys.providers.batch.model import (
    AdvanceReservation,
    BatchError,
    JobSize,
    Limits,
    Node,
    Quota,
    get_lowest_quota,
)
from infosys.providers.batch.parsing import count_range_members, get_user_name, parse_integer

Record = dict[str, str]

_KEY_VALUE = re.compile(r"(\w+)=(\S*)")
_RESERVED_CORES = re.compile(r"NodeName=(\S+) CoreIDs=([\d,-]+)")
_LIMIT_WITH_USAGE = re.compile(r"(\d+)\((\d+)\)")


class Qos(NamedTuple):
    job_limits: Limits
    # The maximum number of slots of all jobs together.
    slot_limit: int | None
    remaining_quota: Quota
    account_quota: Quota
    # These three apply to one job.
    max_node_count: int | None
    per_node_limits: Quota
    min_job_size: JobSize


class Account(NamedTuple):
    # The names of the account and of its ancestors.
    path: list[str]
    # What remains of the Grp limits of all of them.
    remaining_quota: Quota


def read_configuration(commands: Commands) -> Record:
    """Return the cluster's configuration, up to the key SlurmUser, which is the last that the reader needs.

    After printing it, scontrol pings every controller and waits for a hung backup, so it is not left to finish.
    """
    configuration = {}
    with closing(commands.stream_output("scontrol", "show", "config", line_buffered=True)) as chunks:
        for line in commands.split_records(chunks, "\n"):
            key, _, value = line.partition("=")
            configuration[key.strip()] = value.strip()
            if "SlurmUser" in configuration and "PrivateData" in configuration:
                return configuration
    raise commands.build_truncation_error()


def check_private_data(commands: Commands, configuration: Record) -> None:
    """Raise `BatchError` if PrivateData hides data from this user, to whom the cluster would then look idle."""
    private_data = configuration["PrivateData"].lower().split(",")
    hidden_data = [name for name in ("jobs", "nodes", "partitions", "reservations") if name in private_data]
    uid = os.geteuid()
    if not hidden_data or uid == 0 or configuration["SlurmUser"].endswith(f"({uid})"):
        return
    user = get_user_name(uid)
    if "slurmdbd" in configuration.get("AccountingStorageType", ""):
        admin_level = commands.read_text("sacctmgr", "-nP", "show", "user", user, "format=AdminLevel")
        if admin_level.startswith(("Operator", "Admin")):
            return
    remedy = f"make {user} an operator, or run the provider as SlurmUser"
    if hidden_data == ["reservations"]:
        log_warning(f"Slurm's PrivateData hides reservations, so free slots may be too high; {remedy}")
        return
    raise BatchError(f"Slurm's PrivateData hides {' and '.join(hidden_data)} from the provider", remedy)


def read_record_lines(commands: Commands, first_key: str, *arguments: str) -> list[str]:
    """Return the lines of `scontrol show` with `arguments` that start with `first_key`. The others are headings."""
    lines = list(commands.lines("scontrol", "-a", "-o", "show", *arguments))
    if lines and not any("=" in line or line.startswith("No ") for line in lines):
        raise ValueError(f"expected {first_key}= or a notice that there is none, got {lines[0][:100]!r}")
    return [line for line in lines if line.startswith(f"{first_key}=")]


def parse_record(line: str) -> Record:
    """Return the `Key=value` pairs in `line`. The first value wins, because a comment near the end is free text."""
    return dict(reversed(_KEY_VALUE.findall(line)))


def read_reservations(commands: Commands, nodes: Mapping[str, Node]) -> list[AdvanceReservation]:
    """Return the current and future reservations of `nodes`. A default job names none, and so can use none."""
    reservations = []
    for line in read_record_lines(commands, "ReservationName", "reservation"):
        record = parse_record(line)
        reserved_nodes = [nodes[name] for name in expand_hostlist(record["Nodes"]) if name in nodes]
        slots_by_node = {node.name: node.slots for node in reserved_nodes}
        reserved_cores = _RESERVED_CORES.findall(line)
        reserved_slots = parse_integer(_parse_tres(record.get("TRES", "")).get("cpu"))
        if reserved_cores:
            for name, core_ids in reserved_cores:
                slots_by_node[name] = count_range_members(core_ids) * nodes[name].threads_per_core
        elif reserved_slots and len(reserved_nodes) == 1:
            # scontrol lists no CoreIDs for a part of a single node.
            slots_by_node[reserved_nodes[0].name] = reserved_slots
        is_maintenance = "MAINT" in record.get("Flags", "").split(",")
        reservations.append(
            AdvanceReservation(slots_by_node, int(record["StartTime"]), int(record["EndTime"]), is_maintenance)
        )
    return reservations


def read_qos(commands: Commands) -> dict[str, Qos]:
    """Return each QOS by name. The controller's cache is read, which works while slurmdbd is down."""
    qos_by_name = {}
    for line in read_record_lines(commands, "QOS", "assoc_mgr", "flags=qos"):
        # The limits for each account and each user are repeated in braces, as in `atlas={MaxJobsPA=3(2) ...}`.
        record = parse_record(line.replace("={", " ").replace("}", " "))
        qos_by_name[record["QOS"].partition("(")[0]] = _parse_qos(record)
    return qos_by_name


def _parse_qos(record: Record) -> Qos:
    def parse_job_limit(resource: str) -> int | None:
        """A limit on the sum over several jobs applies to a single job too."""
        keys = ("MaxTRESPJ", "MaxTRESPU", "MaxTRESPA", "GrpTRES")
        return get_lowest_quota(*(_parse_tres_limit(record, key, resource) for key in keys))

    def parse_quota(key: str) -> Quota:
        return Quota(None, *(_parse_tres_limit(record, key, resource) for resource in ("cpu", "mem", "gres/gpu")))

    max_wall_minutes = _parse_limit(record.get("MaxWallPJ"))
    limits = Limits(
        max_wall=max_wall_minutes and max_wall_minutes * 60,
        max_running=_parse_limit(record.get("GrpJobs")),
        max_user_running=_parse_limit(record.get("MaxJobsPU")),
        max_total=_parse_limit(record.get("GrpSubmitJobs")),
        max_slots=parse_job_limit("cpu"),
        max_memory=parse_job_limit("mem"),
        max_gpus=parse_job_limit("gres/gpu"),
    )
    max_node_count = parse_job_limit("node")
    per_node_limits = parse_quota("MaxTRESPN")
    minimum = parse_quota("MinTRESPJ")
    remaining_quota = _parse_remaining_quota(record)
    job_count_limits = [_parse_limit(record.get(key)) for key in ("MaxJobsPU", "MaxSubmitJobsPU", "MaxSubmitJobsPA")]
    has_zero_limit = 0 in (*job_count_limits, limits.max_slots, per_node_limits.slots, max_node_count)
    # A default job has one node.
    if has_zero_limit or (_parse_tres_limit(record, "MinTRESPJ", "node") or 0) > 1:
        remaining_quota = Quota(jobs=0)
    return Qos(
        job_limits=limits,
        slot_limit=_parse_tres_limit(record, "GrpTRES", "cpu"),
        remaining_quota=remaining_quota,
        account_quota=parse_quota("MaxTRESPA")._replace(jobs=_parse_limit(record.get("MaxJobsPA")), memory=None),
        max_node_count=max_node_count,
        per_node_limits=per_node_limits,
        min_job_size=JobSize(minimum.slots or 0, minimum.memory or 0, minimum.gpus or 0),
    )


def read_accounts(commands: Commands) -> dict[str, Account]:
    """Return each account by name."""
    records = {}
    for line in read_record_lines(commands, "ClusterName", "assoc_mgr", "flags=assoc"):
        if " UserName= " in line:
            record = parse_record(line)
            records[record["Account"]] = record
    own_quotas = {name: _parse_remaining_quota(record) for name, record in records.items()}
    accounts = {}
    for name in records:
        path = []
        ancestor = name
        while ancestor in records and ancestor not in path:
            path.append(ancestor)
            ancestor = records[ancestor].get("ParentAccount", "").partition("(")[0]
        columns = zip(*(own_quotas[ancestor] for ancestor in path), strict=True)
        accounts[name] = Account(path, Quota(*starmap(get_lowest_quota, columns)))
    return accounts


def _parse_tres(text: str) -> Record:
    """`text` is like `cpu=16(4),mem=N(4000)`."""
    return dict(re.findall(r"([^,=]+)=([^,]*)", text))


def _parse_limit(text: str | None) -> int | None:
    """`text` is `LIMIT` or `LIMIT(USAGE)`, where `N` is no limit."""
    return parse_integer((text or "").partition("(")[0])


def _parse_tres_limit(record: Record, key: str, resource: str) -> int | None:
    return _parse_limit(_parse_tres(record.get(key, "")).get(resource))


def _parse_remaining_quota(record: Record) -> Quota:
    def parse_remainder(text: str | None) -> int | None:
        match = _LIMIT_WITH_USAGE.fullmatch(text or "")
        return int(match[1]) - int(match[2]) if match else None

    tres = _parse_tres(record.get("GrpTRES", ""))
    return Quota(
        jobs=get_lowest_quota(parse_remainder(record.get("GrpJobs")), parse_remainder(record.get("GrpSubmitJobs"))),
        slots=parse_remainder(tres.get("cpu")),
        memory=parse_remainder(tres.get("mem")),
        gpus=parse_remainder(tres.get("gres/gpu")),
    )
