"""`GET /metrics`, for Prometheus. A scrape runs no source and waits for none, so it works when sources do not."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from itertools import accumulate, chain
from typing import NamedTuple, get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from twisted.internet.threads import deferToThreadPool

from infosys.directory.view import View
from infosys.errors import escape_unprintable
from infosys.ldap.result import ResultCode, describe_result_code
from infosys.server.context import ServerContext
from infosys.server.counters import LATENCY_BOUNDS_SECONDS, Counters
from infosys.server.http.messages import Handler, Request, Response
from infosys.sources.status import SourceState, SourceStatus

_VERSION = version("infosys")


class _SourceMetric(NamedTuple):
    name: str
    description: str
    get_value: Callable[[SourceStatus], float | None]  # None omits the sample


def _get_success(source: SourceStatus) -> bool | None:
    if source.error:
        return False
    return True if source.runs else None


def _define_source_metrics(now: float) -> list[_SourceMetric]:
    return [
        _SourceMetric("success", "0 if the source is in any state but ok and idle.", _get_success),
        _SourceMetric(
            "stale",
            "1 if this node, or a node further down, serves old data in place of the source's current data.",
            lambda source: source.state in ("held", "stale"),
        ),
        _SourceMetric(
            "failing_since_timestamp_seconds",
            "Unix time at which the current failure began.",
            lambda source: source.failing_since,
        ),
        _SourceMetric(
            "age_seconds",
            "Time since the data was last confirmed.",
            lambda source: None if source.last_success is None else now - source.last_success,
        ),
        _SourceMetric(
            "duration_seconds",
            "Duration of the latest run.",
            lambda source: source.runs[-1].duration_seconds if source.runs else None,
        ),
        _SourceMetric("entries", "Entries served, including stale ones.", lambda source: source.entry_count),
        _SourceMetric("data_errors", "Errors for which data was skipped.", lambda source: source.data_error_count),
        _SourceMetric(
            "data_warnings", "Errors that were tolerated or repaired.", lambda source: source.data_warning_count
        ),
    ]


class _NodeCollector(Collector):
    """A snapshot of the metrics that the caller of `view` may see. Any thread can collect it."""

    def __init__(self, context: ServerContext, view: View) -> None:
        self._node_metrics = [*_collect_node_metrics(context, view), *_collect_traffic_metrics(context.counters)]
        self._sources = context.get_source_statuses(view)
        self._now = context.reactor.seconds()

    def collect(self) -> Iterator[Metric]:
        return chain(self._node_metrics, _collect_source_metrics(self._sources, self._now))


def _build_labelled_metric(
    family_class: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    description: str,
    label: str,
    values: Mapping[str, int],
) -> Metric:
    family = family_class(name, description, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family


def _collect_node_metrics(context: ServerContext, view: View) -> Iterator[Metric]:
    yield _build_labelled_metric(
        GaugeMetricFamily, "infosys_build_info", "The version that is running.", "version", {_VERSION: 1}
    )
    yield GaugeMetricFamily("infosys_ready", "1 once the node serves complete data.", context.ready)
    yield GaugeMetricFamily("infosys_entries", "Entries in the directory.", view.count_entries())
    yield GaugeMetricFamily(
        "infosys_state_error",
        "1 while the state directory cannot be written.",
        bool(context.source_manager.state_error),
    )
    state_counts = Counter(valid=0, invalid=0, purged=0)
    state_counts.update(registration.status.lower() for registration in context.get_registration_statuses(view))
    yield _build_labelled_metric(
        GaugeMetricFamily, "infosys_registrations", "Registrations with this node's GIISes.", "state", state_counts
    )


def _collect_traffic_metrics(counters: Counters) -> Iterator[Metric]:
    result_counts = {
        describe_result_code(code).replace(" ", "_"): counters.search_counts[code]
        for code in (ResultCode.SUCCESS, *counters.search_counts)
    }
    yield _build_labelled_metric(
        CounterMetricFamily, "infosys_searches", "LDAP searches that have ended.", "result", result_counts
    )
    upper_bounds = [*(str(float(bound)) for bound in LATENCY_BOUNDS_SECONDS), "+Inf"]
    buckets = list(zip(upper_bounds, accumulate(counters.latency_counts), strict=True))
    yield HistogramMetricFamily(
        "infosys_search_seconds", "Duration of LDAP searches.", buckets, counters.search_seconds
    )
    yield GaugeMetricFamily("infosys_open_connections", "Open LDAP and HTTP connections.", counters.open_connections)
    yield CounterMetricFamily(
        "infosys_accepted_connections", "Accepted LDAP and HTTP connections.", counters.accepted_connections
    )
    yield GaugeMetricFamily("infosys_subscriptions", "Open refreshAndPersist searches.", counters.open_subscriptions)
    yield _build_labelled_metric(
        CounterMetricFamily, "infosys_refusals", "Clients rejected or disconnected.", "limit", counters.rejection_counts
    )


def _collect_source_metrics(sources: list[SourceStatus], now: float) -> Iterator[Metric]:
    state_counts = Counter(dict.fromkeys(get_args(SourceState), 0))
    state_counts.update(source.state for source in sources)
    yield _build_labelled_metric(GaugeMetricFamily, "infosys_sources", "Sources in each state.", "state", state_counts)
    for metric in _define_source_metrics(now):
        family = GaugeMetricFamily(f"infosys_source_{metric.name}", metric.description, labels=["source", "kind"])
        for source in sources:
            value = metric.get_value(source)
            if value is not None:
                family.add_metric([escape_unprintable(source.name), source.source_type], value)
        yield family


async def _get_metrics(request: Request) -> Response:
    context = request.context
    registry = CollectorRegistry()
    registry.register(_NodeCollector(context, context.directory.view(request.caller)))
    ProcessCollector(registry=registry)
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    # Encoding thousands of sources takes a tenth of a second, which must not delay searches.
    body = await deferToThreadPool(context.reactor, context.reactor.getThreadPool(), encode, registry)
    return Response(body, content_type)


ROUTES: dict[str, Handler] = {"GET /metrics": _get_metrics}
