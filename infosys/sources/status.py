"""The status of sources and registrations, as data for o=infosys, `infosys status`, the web pages and the metrics."""

from typing import Literal, NamedTuple

from msgspec import Struct

from infosys.directory.diagnostics import Diagnostic
from infosys.sources.spec import SourceErrorCode, SourceType

# ok: the data is current.
# idle: not run yet, or an on-demand source whose cache time has passed.
# overdue: the first run since the start has not ended in time.
# stale: the source works, but its peer reports a failure further down.
# partial: the latest run produced data, but failed in part.
# held: the last good entries are served, marked as stale.
# failed: the latest run failed, and there are no entries to serve.
SourceState = Literal["ok", "idle", "overdue", "stale", "partial", "held", "failed"]


class RunResult(NamedTuple):
    end_time: float
    duration_seconds: float
    succeeded: bool


class SourceStatus(Struct, frozen=True, kw_only=True):
    name: str
    source_type: SourceType
    state: SourceState
    is_subscribed: bool  # the peer pushes its changes
    last_success: float | None
    runs: tuple[RunResult, ...]  # the most recent ones, oldest first
    entry_count: int
    # These three are set in every state except ok and idle.
    error: str = ""  # the cause, which any caller may read
    error_code: SourceErrorCode | None = None
    failing_since: float | None = None
    data_error_count: int = 0  # diagnostics for which data was skipped
    data_warning_count: int = 0
    # These three are empty unless the caller is an operator.
    origin: str = ""  # the path, command or URL
    detail: str = ""  # more about the error, such as the program's stderr
    diagnostics: tuple[Diagnostic, ...] = ()


class RegistrationStatus(NamedTuple):
    giis: str
    host: str
    port: int
    suffix: str
    status: Literal["VALID", "INVALID", "PURGED"]
    valid_from: float
    valid_to: float
    keep_to: float
