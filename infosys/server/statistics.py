"""o=infosys: BDII's statistics entry, which monitoring reads as a heartbeat, and a status entry for each source."""

from collections.abc import Iterator, Mapping
from functools import partial

from infosys.directory.entry import Entry
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Visibility
from infosys.errors import escape_unprintable
from infosys.ldap import dn
from infosys.ldap.matching_rules import format_generalized_time
from infosys.server.context import ServerContext
from infosys.sources.feeds.file import GeneratedFeed
from infosys.sources.source import Source
from infosys.sources.spec import FeedOutput, Precedence, SourceSpec, SourceType
from infosys.sources.status import SourceStatus

SUFFIX = "o=infosys"
# BDII reports these for steps that infosys does not have.
_UNUSED_STATISTICS = ("FailedModifies", "FailedDeletes", "QueryTime", "DBUpdateTime")


def build_statistics_specs(context: ServerContext) -> list[SourceSpec]:
    """Return the sources of o=infosys for the node of `context`. They run for each search, so they are exact."""
    return [
        SourceSpec(
            name=f"statistics/{visibility.name.lower()}",
            source_type=SourceType.BUILT_IN,
            feed=GeneratedFeed(partial(FeedOutput, partial(build_entries, context))),
            rank=(Precedence.SELF_DESCRIPTION, 0),
            period_seconds=0,
            on_demand=True,
            subtrees=(b"o=infosys,",),
            visibility=visibility,
            is_internal=True,
        )
        for visibility, build_entries in (
            (Visibility.ANYONE, _build_public_entries),
            (Visibility.OPERATORS, _build_operator_entries),
        )
    ]


def _build_public_entries(context: ServerContext, parser: EntryParser) -> Iterator[Entry]:
    now = context.reactor.seconds()
    public_view = context.directory.view()
    sources = [
        source for source in context.get_reported_sources() if public_view.may_see_source(source.spec.visibility)
    ]
    yield _build_entry(parser, SUFFIX, {"objectClass": "organization", "o": "infosys"})
    yield _build_node_entry(context, parser, sources, now)
    for source in sources:
        yield _build_status_entry(parser, source.get_status(for_operator=False), now)


def _build_operator_entries(context: ServerContext, parser: EntryParser) -> Iterator[Entry]:
    now = context.reactor.seconds()
    public_view = context.directory.view()
    for source in context.get_reported_sources():
        status = source.get_status(for_operator=True)
        if not public_view.may_see_source(source.spec.visibility):
            yield _build_status_entry(parser, status, now)
        attributes = {
            "objectClass": "InfosysSourceDetail",
            "cn": "detail",
            "InfosysOrigin": status.origin,
            "InfosysDetail": status.detail,
            "InfosysFault": list(status.diagnostics),
        }
        yield _build_entry(parser, f"cn=detail,{_format_status_dn(status)}", attributes)


def _format_status_dn(status: SourceStatus) -> str:
    return f"InfosysSource={dn.escape_text(escape_unprintable(status.name))},{SUFFIX}"


def _build_status_entry(parser: EntryParser, status: SourceStatus, now: float) -> Entry:
    attributes: dict[str, object] = {
        "objectClass": "InfosysSourceStatus",
        "InfosysSource": status.name,
        "InfosysKind": status.source_type,
        "InfosysState": status.state,
        "InfosysFollowing": str(status.is_subscribed).upper(),
        "InfosysEntries": status.entry_count,
        "InfosysError": status.error,
        "InfosysErrorCode": status.error_code,
        "InfosysDataErrors": status.data_error_count,
        "InfosysDataWarnings": status.data_warning_count,
    }
    if status.last_success is not None:
        attributes["InfosysLastSuccess"] = format_generalized_time(status.last_success)
        attributes["InfosysAgeSeconds"] = int(now - status.last_success)
    if status.failing_since is not None:
        attributes["InfosysFailingSince"] = format_generalized_time(status.failing_since)
    if status.runs:
        attributes["InfosysDurationMs"] = round(1000 * status.runs[-1].duration_seconds)
    return _build_entry(parser, _format_status_dn(status), attributes)


def _build_node_entry(context: ServerContext, parser: EntryParser, sources: list[Source], now: float) -> Entry:
    def get_longest_duration(*source_types: SourceType) -> int:
        """Sources run concurrently, so the duration of a step is that of the longest of their latest runs."""
        latest_runs = [source.runs[-1] for source in sources if source.runs and source.spec.source_type in source_types]
        return round(max((run.duration_seconds for run in latest_runs), default=0))

    hostname = context.identity.hostname
    publishers = [source.publisher for source in sources]
    attributes = {
        "objectClass": ["UpdateStats", "InfosysNode"],
        "Hostname": hostname,
        "TotalEntries": context.directory.view().count_entries(),
        "NewEntries": sum(publisher.change_counts.added for publisher in publishers),
        "ModifiedEntries": sum(publisher.change_counts.modified for publisher in publishers),
        "DeletedEntries": sum(publisher.change_counts.deleted for publisher in publishers),
        "FailedAdds": sum(publisher.error_count for publisher in publishers),
        "UpdateTime": get_longest_duration(*SourceType),
        "ReadTime": get_longest_duration(SourceType.FILE),
        "ProvidersTime": get_longest_duration(SourceType.PROVIDER, SourceType.RESOURCE, SourceType.SITE),
        "PluginsTime": get_longest_duration(SourceType.PLUGIN),
        **dict.fromkeys(_UNUSED_STATISTICS, 0),
        "InfosysHeartbeat": format_generalized_time(now),
        "InfosysStateError": context.source_manager.state_error,
    }
    return _build_entry(parser, f"Hostname={hostname},{SUFFIX}", attributes)


def _build_entry(parser: EntryParser, entry_dn: str, attributes: Mapping[str, object]) -> Entry:
    """A list gives several values. None and the empty string give none."""
    texts_by_name = {}
    for name, value in attributes.items():
        values = value if isinstance(value, list) else [value]
        texts_by_name[name] = [escape_unprintable(str(item)) for item in values if item not in (None, "")]
    return Entry.from_attributes(parser.schema, entry_dn, texts_by_name)
