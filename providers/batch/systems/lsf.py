"""IBM Spectrum LSF and OpenLava. The counters of `bqueues` are slots, so jobs are counted from `bjobs`."""

import calendar
import re
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache

from infosys.providers.batch.commands import Commands, log_warning
from infosys.providers.batch.model import (
    NO_VO_GROUPS,
    BatchError,
    Cluster,
    Job,
    JobState,
    Limits,
    Node,
    Queue,
    get_serving_state,
)
from infosys.providers.batch.parsing import MONTH_NUMBERS, parse_integer, parse_size_mib
from infosys.providers.batch.settings import Settings

PRODUCT = LRMS = "lsf"

_JOB_STATES: dict[str, JobState | None] = {
    **dict.fromkeys(["PEND", "WAIT"], "waiting"),
    **dict.fromkeys(["RUN", "UNKWN", "PROV"], "running"),
    "PSUSP": "held",
    **dict.fromkeys(["USUSP", "SSUSP"], "suspended"),
    **dict.fromkeys(["DONE", "EXIT", "ZOMBI"]),
}
_USABLE_HOST_STATES = ("ok", "closed_Full", "closed_Excl", "closed_Busy", "closed_Cu_excl")
_FIRST_VERSION_WITH_JOB_COLUMNS = 9
_FIRST_VERSION_WITH_GPUS = 10
_JOB_COLUMNS = "id stat queue user slots max_req_proc submit_time start_time delimiter='|'"
_JOB_ROW = re.compile(r" *\d+\|")
_WIDE_JOB_ROW = re.compile(r"\d+ ")
_NO_JOBS_PATTERN = "No (unfinished )?job found"
# The messages of a cluster without GPUs, and of a version without `bhosts -gpu`.
_NO_GPUS_PATTERN = "(?i)gpu|usage|(illegal|invalid) option"
_TIME = re.compile(r"\b([A-Z][a-z]{2}) +(\d\d?) (\d\d):(\d\d)")
# One value below a row of limit names: `2880.0 min of MODEL`, `250 G`, or slots as `1 2 8`.
_LIMIT_VALUE = re.compile(r"[\d.]+ min(?: of \S+)?|[\d.]+ [KMGTP]\b|\d+(?: \d+\b(?!\.| [KMGTP]\b)){0,2}")
_CLOCK_SKEW_SECONDS = 86_400

Row = dict[str, str]


def read(commands: Commands, settings: Settings) -> Cluster:
    """Return the cluster that `commands` reach. No key of `settings` is particular to LSF."""
    identification = commands.read_text("lsid")
    version = re.findall(r"\d+(?:\.\d+)+", identification)[0]
    major_version = int(version.partition(".")[0])
    hardware = {row["HOST_NAME"]: row for row in _parse_table(commands.lines("lshosts", "-w"), "HOST_NAME")}
    # -X lists the hosts of a condensed host group. OpenLava has neither the option nor such groups.
    host_options = ["-w"] if "openlava" in identification.lower() else ["-w", "-X"]
    host_rows = _parse_table(commands.lines("bhosts", *host_options), "HOST_NAME")
    nodes = {row["HOST_NAME"]: _build_node(row, hardware.get(row["HOST_NAME"], {})) for row in host_rows}
    if major_version >= _FIRST_VERSION_WITH_GPUS:
        _add_gpus(commands, nodes)
    cpu_factors = {
        row[key]: float(row["cpuf"])
        for row in hardware.values()
        if parse_integer(row["cpuf"]) is not None
        for key in ("HOST_NAME", "model")
    }
    blocks = _read_queue_blocks(commands)
    host_groups = {}
    if any(re.search(r"(?m)^HOSTS:.*/", block) for block in blocks):
        host_groups = {f"{name}/": hosts for name, *hosts in map(str.split, commands.lines("bmgroup", "-w", "-r"))}
    queues = [_build_queue(block, nodes, host_groups, cpu_factors) for block in blocks]
    jobs = _read_jobs(commands, has_columns=major_version >= _FIRST_VERSION_WITH_JOB_COLUMNS)
    return Cluster(version, queues, list(nodes.values()), jobs, has_job_gpus=False)


def _read_queue_blocks(commands: Commands) -> list[str]:
    return re.split(r"(?m)^QUEUE: ", commands.read_text("bqueues", "-l"))[1:]


def _parse_table(lines: Iterable[str], first_column: str) -> list[Row]:
    """Return the rows by the names in the header, which differ between versions. Notices before it are skipped."""
    rows = [line.split() for line in lines]
    header_index = [row[0] for row in rows].index(first_column)
    return [dict(zip(rows[header_index], row, strict=False)) for row in rows[header_index + 1 :]]


def _build_node(row: Row, hardware: Row) -> Node:
    slots = parse_integer(hardware.get("ncpus") if row["MAX"] == "-" else row["MAX"]) or 0
    return Node(
        name=row["HOST_NAME"],
        slots=slots,
        used=int(row["NJOBS"]),
        usable=row["STATUS"] in _USABLE_HOST_STATES,
        withheld=0 if row["STATUS"] == "ok" else slots,
        memory=parse_size_mib(hardware.get("maxmem")) or 0,
        platform=hardware.get("type", ""),
    )


def _add_gpus(commands: Commands, nodes: dict[str, Node]) -> None:
    """`bhosts -gpu` has a row for each GPU. Only the first row of a host has its name."""
    header: list[str] = []
    node = None
    for line in commands.lines("bhosts", "-gpu", "-w", empty_pattern=_NO_GPUS_PATTERN):
        values = line.split()
        if values[0] == "HOST_NAME":
            header = values
        elif "MODEL" in header:
            if not line[0].isspace():
                node = nodes.get(values.pop(0))
            row = dict(zip(header[1:], values, strict=False))
            if node and "NJOBS" in row:
                node.gpus += 1
                node.gpu_model = row["MODEL"]
                if parse_integer(row["NJOBS"]):
                    node.used_gpus += 1


def _parse_statistics(block: str) -> Row:
    return _parse_table(block.partition("PARAMETERS/STATISTICS\n")[2].splitlines()[:2], "PRIO")[0]


def _parse_list(block: str, key: str) -> list[str]:
    values: list[str] = re.findall(rf"(?m)^{key}: *(.*)", block)
    return values[0].split()


def _build_queue(
    block: str, nodes: dict[str, Node], host_groups: dict[str, list[str]], cpu_factors: dict[str, float]
) -> Queue:
    statistics = _parse_statistics(block)
    users = _parse_list(block, "USERS")
    # A group ends with a slash, and an exclusion starts with a tilde. A queue for named users belongs to no VO.
    groups = [name.removesuffix("/") for name in users if name.endswith("/")]
    allowed_groups = tuple(name for name in groups if not name.startswith("~")) or NO_VO_GROUPS
    return Queue(
        name=block.split()[0],
        state=get_serving_state(statistics["STATUS"].startswith("Open"), statistics["STATUS"].endswith(":Active")),
        limits=_parse_limits(block, statistics, cpu_factors),
        nodes=_select_nodes(_parse_list(block, "HOSTS"), nodes, host_groups),
        groups=() if "all" in users else allowed_groups,
        priority=parse_integer(statistics["PRIO"]),
        slot_limit=parse_integer(statistics["MAX"]),
        denied_groups=tuple(name.removeprefix("~") for name in groups if name.startswith("~")),
    )


def _parse_limits(block: str, statistics: Row, cpu_factors: dict[str, float]) -> Limits:
    queue_name = block.split()[0]
    defaults_text, _, maxima_text = block.rpartition("MAXIMUM LIMITS:")
    defaults = _parse_limit_rows(defaults_text)
    maxima = _parse_limit_rows(maxima_text)

    def parse_time_limit(text: str | None) -> int | None:
        """A limit is normalized to a reference host. Return its value on the fastest host, which is the lowest."""
        if not text:
            return None
        minutes = float(text.split()[0])
        reference_host = text.partition(" of ")[2]
        if reference_host in cpu_factors:
            minutes *= cpu_factors[reference_host] / max(cpu_factors.values())
        elif reference_host:
            log_warning(f"queue {queue_name}: the CPU factor of {reference_host} is unknown, so a limit is not scaled")
        return int(minutes * 60)

    slot_limits = maxima.get("TASKLIMIT") or maxima.get("PROCLIMIT")
    return Limits(
        max_wall=parse_time_limit(maxima.get("RUNLIMIT")),
        default_wall=parse_time_limit(defaults.get("RUNLIMIT")),
        max_cpu=parse_time_limit(maxima.get("CPULIMIT")),
        default_cpu=parse_time_limit(defaults.get("CPULIMIT")),
        max_running=parse_integer(statistics["MAX"]),
        max_user_running=parse_integer(statistics["JL/U"]),
        max_slots=int(slot_limits.split()[-1]) if slot_limits else None,
        max_memory=parse_size_mib(maxima.get("MEMLIMIT")),
        default_memory=parse_size_mib(defaults.get("MEMLIMIT")),
        max_virtual_memory=parse_size_mib(maxima.get("SWAPLIMIT")),
    )


def _parse_limit_rows(text: str) -> Row:
    limits: Row = {}
    for names, values in re.findall(r"(?m)^((?: *[A-Z]+LIMIT)+) *\n(.*)", text):
        limits.update(zip(names.split(), _LIMIT_VALUE.findall(values), strict=False))
    return limits


def _select_nodes(host_terms: list[str], nodes: dict[str, Node], host_groups: dict[str, list[str]]) -> list[Node]:
    """A term is a host, a group or `all`. It may have a preference (`+1`), or a tilde that excludes it."""
    included_names: set[str] = set()
    excluded_names: set[str] = set()
    for term in host_terms:
        name = term.lstrip("~").partition("+")[0]
        names: Iterable[str] = host_groups.get(name, [name])
        if "all" in names or "others" in names:
            names = nodes
        if term.startswith("~"):
            excluded_names.update(names)
        else:
            included_names.update(names)
    return [node for name, node in nodes.items() if name in included_names and name not in excluded_names]


def _read_jobs(commands: Commands, has_columns: bool) -> Iterator[Job]:
    options = ["-noheader", "-o", _JOB_COLUMNS] if has_columns else ["-w"]
    row_pattern = _JOB_ROW if has_columns else _WIDE_JOB_ROW
    parse_row = _parse_job_row if has_columns else _parse_wide_job_row
    has_jobs = reports_no_jobs = False
    for line in commands.lines("bjobs", "-u", "all", *options, empty_pattern=_NO_JOBS_PATTERN):
        if row_pattern.match(line):
            has_jobs = True
            job = parse_row(commands, line)
            if job:
                yield job
        # The other lines are notices, the header, and further hosts of a parallel job.
        elif re.match(_NO_JOBS_PATTERN, line):
            reports_no_jobs = True
    if has_jobs:
        return
    if not (reports_no_jobs or re.search(_NO_JOBS_PATTERN, commands.last_stderr)):
        raise BatchError("bjobs printed neither jobs nor 'No unfinished job found'")
    if any(int(_parse_statistics(block)["NJOBS"]) for block in _read_queue_blocks(commands)):
        raise BatchError("bjobs hides the jobs that bqueues counts", "see SECURE_JOB_INFO_LEVEL in lsb.params")


def _parse_job_row(commands: Commands, line: str) -> Job | None:
    _, state_name, queue_name, user, slots, requested_slots, submitted, started = line.split("|")
    state = commands.job_state(_JOB_STATES, state_name)
    if state is None:
        return None
    start_time = _parse_time(started) if state == "running" else 0
    slot_count = parse_integer(slots) or parse_integer(requested_slots) or 1
    return Job(state, (queue_name,), user, "", slot_count, start_time or _parse_time(submitted))


def _parse_wide_job_row(commands: Commands, line: str) -> Job | None:
    """A job's name may hold spaces and a pending job has no hosts, so only the two ends of `line` are reliable."""
    _, user, state_name, queue_name, _, hosts, *remaining_words = line.split()
    state = commands.job_state(_JOB_STATES, state_name)
    if state is None:
        return None
    slots = 1
    if state in ("running", "suspended"):
        slots = sum(int(count or 1) for count in re.findall(r"(?:^|:)(?:(\d+)\*)?", hosts))
    return Job(state, (queue_name,), user, "", slots, _parse_time(" ".join(remaining_words[-3:])))


@lru_cache(1 << 16)
def _parse_time(text: str) -> int:
    """Return the seconds since the epoch, or 0. LSF prints no year, so the latest that is not in the future is used."""
    match = _TIME.search(text)
    if not match:
        return 0
    time_in_year = (MONTH_NUMBERS[match[1]], *map(int, match.groups()[1:]), 0)
    latest = time.gmtime(time.time() + _CLOCK_SKEW_SECONDS)
    year = latest.tm_year - 1 if time_in_year > latest[1:6] else latest.tm_year
    return calendar.timegm((year, *time_in_year))
