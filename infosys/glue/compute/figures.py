"""The load and the limits of a queue, read from either GLUE version in GLUE 2's units."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from infosys.directory.entry import Entry, EntryLayout
from infosys.glue.constants import GLUE1_SHARE_ATTRIBUTES
from infosys.glue.values import decode_count


class Figures(NamedTuple):
    """A count that is None was not published. A limit that is None does not apply."""

    running_jobs: int | None = None
    waiting_jobs: int | None = None
    free_slots: int | None = None
    estimated_wait_seconds: int | None = None
    max_wall_seconds: int | None = None
    max_cpu_seconds: int | None = None
    max_memory_mb: int | None = None
    max_slots_per_job: int | None = None
    max_running_jobs: int | None = None
    max_total_jobs: int | None = None
    max_gpus_per_job: int | None = None


class _Field(NamedTuple):
    name: str
    share_field: str
    glue1_fallback: str = ""  # what older providers publish instead of the GLUE 1.3 equivalent of `share_field`
    glue1_factor: int = 1


_FIELDS = (
    _Field("running_jobs", "RunningJobs"),
    _Field("waiting_jobs", "WaitingJobs"),
    _Field("free_slots", "FreeSlots", "GlueCEStateFreeCPUs"),
    _Field("estimated_wait_seconds", "EstimatedAverageWaitingTime"),
    # Where a CE publishes both time limits, the fallback is only the default for a job that requests none.
    _Field("max_wall_seconds", "MaxWallTime", "GlueCEPolicyMaxWallClockTime", glue1_factor=60),
    _Field("max_cpu_seconds", "MaxCPUTime", "GlueCEPolicyMaxCPUTime", glue1_factor=60),
    _Field("max_memory_mb", "MaxMainMemory"),
    _Field("max_slots_per_job", "MaxSlotsPerJob"),
    _Field("max_running_jobs", "MaxRunningJobs"),
    _Field("max_total_jobs", "MaxTotalJobs"),
)
_LIMITS = frozenset(name for name in Figures._fields if name.startswith("max_"))
_SHARE, _VIEW, _CE = range(3)


class _Location(NamedTuple):
    field_name: str
    entry_index: int  # _SHARE, _VIEW or _CE
    attribute_index: int
    factor: int


@lru_cache(1024)
def _locate_fields(*layouts: EntryLayout | None) -> list[_Location]:
    """Choose the attribute for each figure, given the `layouts` of a share, a VO view and a CE."""
    locations = []
    for field in _FIELDS:
        choices = [(_SHARE, f"GLUE2ComputingShare{field.share_field}")]
        for attribute in GLUE1_SHARE_ATTRIBUTES.get(field.share_field, ""), field.glue1_fallback:
            choices += [(_VIEW, attribute), (_CE, attribute)]
        for entry_index, attribute in choices:
            layout = layouts[entry_index]
            if layout and attribute in layout.index_by_name:
                factor = 1 if entry_index == _SHARE else field.glue1_factor
                locations.append(_Location(field.name, entry_index, layout.index_by_name[attribute], factor))
                break
    return locations


def read_figures(
    *,
    share: Entry | None = None,
    view: Entry | None = None,
    ce: Entry | None = None,
    max_gpus_per_job: int | None = None,
) -> Figures:
    """Read each figure from the first of `share`, `view` and `ce` that publishes it. A limit of 0 is no limit."""
    entries = (share, view, ce)
    values = {"max_gpus_per_job": max_gpus_per_job}
    for name, entry_index, attribute_index, factor in _locate_fields(*[entry and entry.layout for entry in entries]):
        entry = entries[entry_index]
        assert entry
        count = decode_count(entry.get_attribute_at(attribute_index))
        if count is not None and (count or name not in _LIMITS):
            values[name] = count * factor
    return Figures(**values)


def sum_loads(parts: Sequence[Figures]) -> Figures:
    """Return the load of a queue that consists of `parts`. Jobs add up, but all parts compete for the same slots."""
    return Figures(
        running_jobs=_aggregate_known(sum, (part.running_jobs for part in parts)),
        waiting_jobs=_aggregate_known(sum, (part.waiting_jobs for part in parts)),
        free_slots=_aggregate_known(max, (part.free_slots for part in parts)),
        estimated_wait_seconds=_aggregate_known(min, (part.estimated_wait_seconds for part in parts)),
    )


def _aggregate_known(aggregate: Callable[[list[int]], int], values: Iterable[int | None]) -> int | None:
    known_values = [value for value in values if value is not None]
    return aggregate(known_values) if known_values else None


def apply_highest_limits(load: Figures, parts: Sequence[Figures]) -> Figures:
    """Return `load` with each limit replaced by its highest value in `parts`. No limit is higher than any limit."""
    columns = zip(Figures._fields, zip(*parts, strict=True), strict=True)
    limits = {name: None if None in column else max(column) for name, column in columns if name in _LIMITS}
    return load._replace(**limits)
