"""The description of a source, and the interface between a source and the feed that fetches its data."""

import hashlib
import math
import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from msgspec import Struct
from twisted.internet.defer import DeferredSemaphore

from infosys.directory.diagnostics import Diagnostic
from infosys.directory.entry import Entry
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Visibility
from infosys.directory.plugin_parser import PluginChange, parse_plugin_record
from infosys.directory.tree import Tree
from infosys.errors import UserError
from infosys.ldap import ldif
from infosys.runtime.scheduler import FairScheduler
from infosys.sources.health import DataHealth
from infosys.sources.output_buffer import OutputBuffer

if TYPE_CHECKING:  # a node without TLS does not load the cryptography libraries
    from infosys.security.credentials import Credentials

# A subtree is given by the normalized DN of its root, which is a prefix of the normalized DN of each entry in it.
WHOLE_TREE = (b"",)
# For each pull that may be active, this many may have an open connection to a slow peer.
_OPEN_PULLS_PER_ACTIVE_PULL = 8
_UP_TO_LAST_RECORD = re.compile(rb".*\n(?=dn[ \t]*:)", re.DOTALL | re.IGNORECASE)
_FINAL_BLANK_LINE = (b"\n\n", b"\n\r\n")


class SourceType(StrEnum):
    """The values are published as InfosysKind."""

    FILE = "file"
    PROVIDER = "provider"
    PLUGIN = "plugin"
    REGISTRANT = "registrant"
    RESOURCE = "resource"
    SITE = "site"
    UPSTREAM = "upstream"
    LIST = "list"
    BUILT_IN = "built-in"
    STUB = "stub"


class Precedence(IntEnum):
    """Where two sources publish the same DN, the entry of the source with the lower value is served."""

    FILE = 0
    GRIS = 1
    PROVIDER = 2
    PLUGIN = 3
    SELF_DESCRIPTION = 4
    REMOTE = 5
    STUB = 6


class SourceErrorCode(StrEnum):
    """Identifies an error independently of its message. The values are published as InfosysErrorCode."""

    # Programs
    EXIT_STATUS = auto()
    KILLED_BY_SIGNAL = auto()
    PROGRAM_TIMEOUT = auto()
    PROGRAM_NOT_FOUND = auto()
    NOT_EXECUTABLE = auto()
    BAD_INTERPRETER = auto()
    UNSAFE_PERMISSIONS = auto()
    SPAWN_FAILED = auto()
    EMPTY_OUTPUT = auto()
    # Files
    FILE_UNREADABLE = auto()
    FILE_BEING_WRITTEN = auto()
    # Servers
    CONNECTION_FAILED = auto()
    CONNECTION_LOST = auto()
    RESPONSE_TIMEOUT = auto()
    MALFORMED_RESPONSE = auto()
    TLS_FAILED = auto()
    CREDENTIAL_REJECTED = auto()
    BIND_FAILED = auto()
    NO_SUCH_BASE = auto()
    SEARCH_FAILED = auto()
    RESPONSE_TRUNCATED = auto()
    REPLICATION_LOOP = auto()
    MISSING_SUBTREE = auto()
    STALE_DOWNSTREAM = auto()
    # HTTP documents and URL lists
    FETCH_FAILED = auto()
    INVALID_DOCUMENT = auto()
    STALE_DOCUMENT = auto()
    NO_USABLE_LINE = auto()
    # Any source
    OUTPUT_TOO_LARGE = auto()
    NO_USABLE_ENTRY = auto()
    OVERDUE = auto()
    RESTORED_DATA = auto()
    INTERNAL_ERROR = auto()


class SourceError(UserError):
    """A run failed. `cause` may be shown to anyone. `detail`, which can hold paths and stderr, is for operators."""

    def __init__(self, cause: str, detail: str = "", *, code: SourceErrorCode) -> None:
        super().__init__(f"{cause}: {detail}" if detail else cause)
        self.cause = cause
        self.detail = detail
        self.code = code


class EntryDeletion(NamedTuple):
    normalized_dn: bytes


# None stands for a skipped record or for a part of a large one. It lets the reader end its time slice.
FeedRecord = Entry | PluginChange | EntryDeletion | None


@dataclass
class FeedOutput:
    """The data that a feed has fetched. It is published atomically."""

    parse_records: Callable[[EntryParser], Iterable[FeedRecord]]
    digest: bytes | None = None  # the output is not parsed if its digest equals the previous one
    replaced_subtrees: tuple[bytes, ...] = WHOLE_TREE  # an entry in these that the output lacks is deleted
    incomplete_subtrees: tuple[bytes, ...] = ()  # except in these, where it is held as after a failure
    unconfirmed_subtrees: tuple[bytes, ...] = ()  # and in these, if an incomplete output lacked it before
    partial_failure: SourceError | None = None  # the run failed, but produced data
    diagnostics: Sequence[Diagnostic] = ()
    error_if_empty: SourceError | None = None  # the run's failure if it has no record, and an earlier run had
    is_last_record_unterminated: bool = False  # it may lack lines

    @property
    def unread_subtrees(self) -> tuple[bytes, ...]:
        """The subtrees of which this output does not have all entries."""
        return self.incomplete_subtrees + self.unconfirmed_subtrees


def build_ldif_output(text: bytes, is_plugin: bool = False) -> FeedOutput:
    """Return the output for the LDIF `text`. With `is_plugin`, its records modify the entries of other sources."""
    return FeedOutput(partial(_parse_ldif_blocks, lambda: [text], is_plugin), hashlib.sha256(text).digest())


def build_buffered_output(buffer: OutputBuffer, is_plugin: bool = False) -> FeedOutput:
    """Like `build_ldif_output`, for the LDIF text in `buffer`."""
    return FeedOutput(partial(_parse_ldif_blocks, buffer.read_blocks, is_plugin), buffer.get_digest())


def build_failed_run_output(text: bytes, error: SourceError, is_plugin: bool = False) -> FeedOutput:
    """Return the output for the LDIF `text` of a program that then failed with `error`, possibly in mid-record."""
    ends_in_mid_line = not text.endswith(b"\n")
    if ends_in_mid_line:
        complete_records = _UP_TO_LAST_RECORD.match(text)
        text = complete_records[0] if complete_records else b""
    output = build_ldif_output(text, is_plugin)
    output.digest = None
    output.partial_failure = error
    output.incomplete_subtrees = WHOLE_TREE
    output.is_last_record_unterminated = not (ends_in_mid_line or text.endswith(_FINAL_BLANK_LINE))
    return output


def _parse_ldif_blocks(
    read_blocks: Callable[[], Iterable[bytes]], is_plugin: bool, parser: EntryParser
) -> Iterable[FeedRecord]:
    if is_plugin:
        records = ldif.split_record_stream(read_blocks())
        return (parse_plugin_record(parser, line_number, text) for line_number, text in records)
    return parser.parse_ldif_chunks(read_blocks())


@dataclass
class SourceContext:
    """What all sources of one node share."""

    reactor: Any
    tree: Tree
    scheduler: FairScheduler
    credentials: Credentials | None = None
    pull_concurrency: int = 32
    state_directory: Path | None = None  # providers may keep data there between runs
    # Keeps one file in memory at a time.
    file_read_semaphore: DeferredSemaphore = field(default_factory=lambda: DeferredSemaphore(1))
    # A random identifier of this node, then that of each node through which its data is replicated.
    replication_chain: list[bytes] = field(default_factory=lambda: [secrets.token_hex(8).encode()])

    def __post_init__(self) -> None:
        self.active_pull_semaphore = DeferredSemaphore(self.pull_concurrency)
        self.open_pull_semaphore = DeferredSemaphore(_OPEN_PULLS_PER_ACTIVE_PULL * self.pull_concurrency)


class Sink(Protocol):
    """The methods of a source that its feed calls during a run."""

    @property
    def is_subscribed(self) -> bool:
        """Whether the peer pushes its changes."""

    def set_subscribed(self, is_subscribed: bool) -> None:
        """Record whether the peer pushes its changes, so that the source needs no further runs."""

    def start_timeout(self) -> None:
        """Start the soft timeout and the run's duration. Time spent waiting for a pull permit does not count."""

    def set_peer_health(self, health: DataHealth) -> None:
        """Record what the peer reports about its own data. The subtrees in `health` are those of this node's tree."""

    async def publish_output(self, output: FeedOutput) -> None:
        """Parse and publish `output`. Raises SourceError if it is unusable."""

    def confirm_freshness(self) -> bool:
        """Record that a subscribed peer is alive. Returns False if the feed should end the subscription."""


class Feed(Protocol):
    """A way to fetch data. Feeds compare by value: a source runs again when its feed differs from the previous one."""

    @property
    def origin(self) -> str:
        """The path, command or URL."""

    async def run(self, context: SourceContext, sink: Sink) -> None:
        """Publish to `sink`, once or for as long as a peer pushes changes. Raises SourceError on failure."""


class SourceSpec(Struct, frozen=True, kw_only=True):
    name: str
    source_type: SourceType
    feed: Feed
    rank: tuple[int, int]  # the Precedence, and the index among the sources that have it
    period_seconds: float  # between runs, or the cache time of an on-demand source
    on_demand: bool = False
    subtrees: tuple[bytes, ...] = WHOLE_TREE
    max_entries: int = 0  # 0 for no limit
    max_bytes: float = math.inf
    soft_timeout: float | None = None  # after this many seconds a run counts as failed, but it continues
    hold_seconds: float = 0
    delete_delay: float = 0  # seconds for which an entry is held after a successful run has omitted it
    is_remote: bool = False  # failures are retried with backoff, and runs are spread with jitter
    reads_own_node: bool = False  # it cannot run until the node listens
    is_persistent: bool = False
    is_required: bool = False  # the node is not ready until it has data
    visibility: Visibility = Visibility.ANYONE
    is_internal: bool = False

    @property
    def identity(self) -> str:
        """What the source reads. Unlike `name`, it does not depend on a label or on a position in a list."""
        return f"{self.source_type} {self.feed.origin}"
