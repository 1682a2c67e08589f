"""The profile's rules on values.

For each value, only the first violated rule of the highest severity is reported. That is done separately for the rules
on the value alone, and for those that compare it with other attributes.
"""

from collections.abc import Iterator
from typing import NamedTuple

from infosys.glue.constants import GLUE1_SHARE_ATTRIBUTES, NO_DATA, NO_LIMIT, UNKNOWN_WAIT_SECONDS
from infosys.glue.validation.checks import (
    DAY_SECONDS,
    Check,
    Comparison,
    Expired,
    MagnitudeAtLeast,
    MissingField,
    PatternMatch,
    Placeholder,
    SumMismatch,
    Threshold,
    TimeOffset,
)


class ValueRule(NamedTuple):
    code: str
    attribute: str
    check: Check
    operands: tuple[str, ...]  # the full names of the check's operand fields; "" if GLUE 1.3 has no equivalent
    title: str


type _Row = tuple[str, str, Check]  # a code, a field and its check


def _number_rows(first_code: str, fields: str, check: Check) -> list[_Row]:
    """Return a row with `check` for each of the space-separated `fields`, with consecutive codes from `first_code`."""
    numbered_fields = enumerate(fields.split(), start=int(first_code[1:]))
    return [(f"{first_code[0]}{number:03}", field, check) for number, field in numbered_fields]


_AT_LEAST_MILLION = Threshold(">=", 10**6)
_IN_FUTURE = TimeOffset(120)
_YEAR_SECONDS = 365 * DAY_SECONDS
_JOB_COUNTS = "RunningJobs WaitingJobs StagingJobs SuspendedJobs PreLRMSWaitingJobs"
_JOB_SUM = SumMismatch(tuple(_JOB_COUNTS.split()), 0.1)
_SIZES = ("FreeSize", "UsedSize", "ReservedSize")
_LEADING_UNDERSCORE = PatternMatch("^_", "begins with '_', as if a host name were missing")
_UNKNOWN = PatternMatch("^unknown$", "is 'unknown'")

_ROWS_BY_CLASS: dict[str, list[_Row]] = {
    "Entity": [
        ("E001", "CreationTime", _IN_FUTURE),
        ("W001", "CreationTime", TimeOffset(-2 * _YEAR_SECONDS)),
        ("E002", "Validity", Expired("CreationTime")),
        ("W002", "Validity", MissingField("CreationTime")),
    ],
    "Location": [("E008", "Longitude", MagnitudeAtLeast(180)), ("E009", "Latitude", MagnitudeAtLeast(90))],
    "Service": [("W039", "ID", _LEADING_UNDERSCORE)],
    "Endpoint": [
        ("W040", "ID", _LEADING_UNDERSCORE),
        ("W041", "ImplementationVersion", PatternMatch("is not installed", "is a package manager's error message")),
        *_number_rows("I019", "IssuerCA TrustedCA", _UNKNOWN),
        ("E010", "StartTime", _IN_FUTURE),
        ("W006", "StartTime", TimeOffset(-2 * _YEAR_SECONDS)),
        ("E011", "DowntimeAnnounce", _IN_FUTURE),
        ("W007", "DowntimeAnnounce", TimeOffset(-_YEAR_SECONDS)),
        ("W008", "DowntimeAnnounce", MissingField("DowntimeStart")),
        ("E012", "DowntimeStart", Comparison(">", "DowntimeEnd")),
        ("W009", "DowntimeStart", TimeOffset(_YEAR_SECONDS, unless_field="DowntimeEnd")),
        ("W010", "DowntimeStart", TimeOffset(-_YEAR_SECONDS, unless_field="DowntimeEnd")),
        ("E013", "DowntimeEnd", MissingField("DowntimeStart")),
        ("W011", "DowntimeEnd", TimeOffset(_YEAR_SECONDS)),
        ("W012", "DowntimeEnd", TimeOffset(-7 * DAY_SECONDS)),
    ],
    "ComputingService": [("W005", "TotalJobs", _JOB_SUM), *_number_rows("I014", _JOB_COUNTS, _AT_LEAST_MILLION)],
    "ComputingEndpoint": [("W013", "TotalJobs", _JOB_SUM), *_number_rows("I021", _JOB_COUNTS, _AT_LEAST_MILLION)],
    "ComputingShare": [
        ("E022", "WaitingJobs", Placeholder(NO_DATA)),
        *_number_rows(
            "E023", "EstimatedAverageWaitingTime EstimatedWorstWaitingTime", Placeholder(UNKNOWN_WAIT_SECONDS)
        ),
        *_number_rows("I026", "MaxWallTime MaxMultiSlotWallTime DefaultWallTime", Placeholder(NO_LIMIT)),
        *_number_rows("I029", "MaxCPUTime MaxTotalCPUTime DefaultCPUTime", Placeholder(NO_LIMIT)),
        *_number_rows("I032", "MaxTotalJobs MaxRunningJobs MaxWaitingJobs", Placeholder(NO_LIMIT)),
        *_number_rows("I096", "MaxMainMemory MaxVirtualMemory", Placeholder(NO_DATA)),
        ("W014", "MinWallTime", Comparison(">", "MaxWallTime")),
        ("W015", "DefaultWallTime", Comparison(">", "MaxWallTime")),
        ("W016", "DefaultWallTime", Comparison("<", "MinWallTime")),
        ("W017", "MinCPUTime", Comparison(">", "MaxCPUTime")),
        ("W018", "DefaultCPUTime", Comparison(">", "MaxCPUTime")),
        ("W019", "DefaultCPUTime", Comparison("<", "MinCPUTime")),
        ("W020", "MaxTotalJobs", Threshold("==", 0)),
        ("W021", "MaxTotalJobs", Comparison("<", "MaxRunningJobs")),
        ("W021", "MaxTotalJobs", Comparison("<", "MaxWaitingJobs")),
        ("W022", "MaxUserRunningJobs", Threshold("==", 0)),
        ("W023", "MaxUserRunningJobs", Comparison(">", "MaxRunningJobs")),
        ("W024", "MaxSlotsPerJob", Threshold("==", 0)),
        ("W025", "TotalJobs", _JOB_SUM),
        ("W026", "MaxMainMemory", Threshold("<", 100)),
        ("W027", "GuaranteedMainMemory", Comparison(">", "MaxMainMemory")),
        ("W028", "MaxVirtualMemory", Comparison("<", "MaxMainMemory")),
        ("W029", "GuaranteedVirtualMemory", Comparison(">", "MaxVirtualMemory")),
        *_number_rows("I035", "RunningJobs LocalRunningJobs WaitingJobs LocalWaitingJobs", _AT_LEAST_MILLION),
        *_number_rows("I039", "SuspendedJobs LocalSuspendedJobs StagingJobs PreLRMSWaitingJobs", _AT_LEAST_MILLION),
        *_number_rows("I043", "MaxMainMemory GuaranteedMainMemory MaxVirtualMemory", Threshold(">=", 100_000)),
        *_number_rows("I046", "EstimatedAverageWaitingTime EstimatedWorstWaitingTime", _AT_LEAST_MILLION),
        *_number_rows("I048", "FreeSlots UsedSlots RequestedSlots", _AT_LEAST_MILLION),
    ],
    "ComputingManager": [
        ("W030", "TotalPhysicalCPUs", Comparison(">", "TotalLogicalCPUs")),
        ("W031", "TotalSlots", Comparison(">", "TotalLogicalCPUs", factor=2)),
        *_number_rows("W032", "SlotsUsedByLocalJobs SlotsUsedByGridJobs", Comparison(">", "TotalSlots")),
        ("I051", "TotalLogicalCPUs", Threshold("<", 10)),
        ("I052", "TotalLogicalCPUs", _AT_LEAST_MILLION),
        ("I053", "TotalPhysicalCPUs", Threshold("<", 10)),
        ("I054", "TotalPhysicalCPUs", _AT_LEAST_MILLION),
        ("I055", "TotalSlots", Threshold("<", 10)),
        *_number_rows("I056", "TotalSlots WorkingAreaTotal WorkingAreaFree", _AT_LEAST_MILLION),
        *_number_rows(
            "I059", "WorkingAreaMultiSlotTotal WorkingAreaMultiSlotFree CacheTotal CacheFree", _AT_LEAST_MILLION
        ),
    ],
    "ExecutionEnvironment": [
        ("I063", "TotalInstances", Threshold("<", 10)),
        ("I064", "TotalInstances", _AT_LEAST_MILLION),
        *_number_rows("I065", "UsedInstances UnavailableInstances", Comparison(">", "TotalInstances")),
        ("I067", "PhysicalCPUs", Threshold(">", 10)),
        ("I068", "LogicalCPUs", Threshold(">=", 1000)),
        ("I069", "CPUClockSpeed", Threshold(">", 10_000)),
        ("I070", "CPUClockSpeed", Threshold("<", 100)),
        ("I071", "CPUTimeScalingFactor", Threshold(">", 1)),
        ("I072", "CPUTimeScalingFactor", Threshold("<=", 0.1)),
        ("I073", "WallTimeScalingFactor", Threshold(">", 1)),
        ("I074", "WallTimeScalingFactor", Threshold("<=", 0.1)),
        ("I075", "MainMemorySize", _AT_LEAST_MILLION),
        ("I076", "MainMemorySize", Threshold("<", 100)),
        ("I077", "VirtualMemorySize", _AT_LEAST_MILLION),
        ("I078", "VirtualMemorySize", Threshold("<", 100)),
    ],
    "ComputingManagerAccelerator": [("W049", "UsedSlots", Comparison(">", "TotalSlots"))],
    "ApplicationEnvironment": [
        ("I079", "RemovalDate", TimeOffset(0)),
        *_number_rows("I080", "MaxSlots MaxJobs MaxUserSeats", Threshold("==", 0)),
        ("I083", "FreeSlots", Comparison(">", "MaxSlots")),
        ("I084", "FreeJobs", Comparison(">", "MaxJobs")),
        ("I085", "FreeUserSeats", Comparison(">", "MaxUserSeats")),
    ],
    "StorageServiceCapacity": [
        ("E014", "TotalSize", SumMismatch(_SIZES, 0.005, absolute_tolerance=1)),
        *_number_rows("E015", "FreeSize UsedSize ReservedSize", Comparison(">", "TotalSize")),
        ("I086", "TotalSize", Threshold("<", 1000)),
        ("I087", "TotalSize", Threshold(">", 10**9)),
    ],
    "StorageShareCapacity": [
        ("E018", "TotalSize", SumMismatch(_SIZES, 0.005, absolute_tolerance=1, last_part_may_equal_total=True)),
        *_number_rows("E019", "FreeSize UsedSize", Comparison(">", "TotalSize")),
        ("I091", "TotalSize", Threshold("<", 1000)),
        ("I092", "TotalSize", Threshold(">", 10**9)),
    ],
    "StorageShare": [
        ("I088", "AccessLatency", PatternMatch("^offline$", "is 'offline'")),
        *_number_rows("I089", "DefaultLifeTime MaximumLifeTime", Threshold("<", 100_000)),
    ],
    "ToComputingService": [("I093", "Bandwidth", Threshold("<", 100)), ("I094", "Bandwidth", Threshold(">", 100_000))],
}


def _generate_rules() -> Iterator[ValueRule]:
    for class_name, rows in _ROWS_BY_CLASS.items():
        prefix = f"GLUE2{class_name}"
        for code, field, check in rows:
            operands = tuple(prefix + name for name in check.operand_fields)
            rule = ValueRule(code, prefix + field, check, operands, title=f"{class_name} {field} {check}")
            yield rule
            # The rules on a share apply to the equivalent attributes of a GLUE 1.3 CE or VO view too.
            if class_name == "ComputingShare" and field in GLUE1_SHARE_ATTRIBUTES:
                operands = tuple(GLUE1_SHARE_ATTRIBUTES.get(name, "") for name in check.operand_fields)
                yield rule._replace(attribute=GLUE1_SHARE_ATTRIBUTES[field], operands=operands)


RULES = sorted(_generate_rules(), key=lambda rule: "EWI".index(rule.code[0]))
