"""Finds the downtimes of queues and endpoints, in the settings and in maintenance reservations."""

from collections.abc import Iterable

from infosys.providers.batch.model import AdvanceReservation, Node, ServingState, get_serving_state
from infosys.providers.batch.report import Downtime, EndpointReport, QueueReport
from infosys.providers.batch.settings import DowntimeSettings, Endpoint, Settings

MAINTENANCE_REASON = "maintenance of the batch system"
# An endpoint has the first of these states that one of its queues has.
_STATE_PRECEDENCE: tuple[ServingState, ...] = ("production", "queueing", "draining")


def find_queue_downtime(
    queue_name: str, nodes: list[Node], reservations: Iterable[AdvanceReservation], settings: Settings, now: int
) -> Downtime | None:
    """Return the current or next downtime of `queue_name`.

    A maintenance reservation in `reservations` is a downtime if it covers every one of `nodes` that accepts jobs.
    """
    downtimes = [
        _convert_downtime(downtime) for downtime in settings.downtime if _covers_queue(downtime, queue_name, settings)
    ]
    for reservation in reservations:
        if reservation.is_maintenance and _covers_nodes(reservation, nodes):
            drain_start = reservation.start - settings.maintenance_drain_seconds
            downtimes.append(Downtime(reservation.start, reservation.end, drain_start, MAINTENANCE_REASON))
    return _select_next_downtime(downtimes, now)


def build_endpoint_reports(queues: list[QueueReport], settings: Settings, now: int) -> dict[str, EndpointReport]:
    """Return the state and the downtime of each endpoint in `settings`, by URL, given the published `queues`."""
    queue_states = {queue.state for queue in queues}
    best_state: ServingState = next((state for state in _STATE_PRECEDENCE if state in queue_states), "closed")
    common_downtimes = _find_common_downtimes(queues)
    reports = {}
    for endpoint in settings.endpoints:
        downtimes = [
            _convert_downtime(downtime) for downtime in settings.downtime if _covers_endpoint(downtime, endpoint)
        ]
        next_downtime = _select_next_downtime(downtimes + common_downtimes, now)
        reports[endpoint.url] = EndpointReport(apply_downtime(best_state, next_downtime, now), next_downtime)
    return reports


def apply_downtime(state: ServingState, downtime: Downtime | None, now: int) -> ServingState:
    """Return `state` as restricted at `now` by `downtime`, which has not ended."""
    if downtime is None or now < downtime.drain_start:
        return state
    starts_jobs = now < downtime.start and state in ("production", "draining")
    return get_serving_state(accepts_jobs=False, starts_jobs=starts_jobs)


def _convert_downtime(downtime: DowntimeSettings) -> Downtime:
    drain_start = downtime.start if downtime.drain_from is None else downtime.drain_from
    return Downtime(int(downtime.start), int(downtime.end), int(drain_start), downtime.reason)


def _covers_endpoint(downtime: DowntimeSettings, endpoint: Endpoint) -> bool:
    if not (downtime.queues or downtime.endpoints):
        return True
    return any(endpoint.has_name(name) for name in downtime.endpoints)


def _covers_queue(downtime: DowntimeSettings, queue_name: str, settings: Settings) -> bool:
    return queue_name in downtime.queues or all(_covers_endpoint(downtime, endpoint) for endpoint in settings.endpoints)


def _covers_nodes(reservation: AdvanceReservation, nodes: list[Node]) -> bool:
    uncovered_nodes = [node for node in nodes if reservation.slots_by_node.get(node.name, 0) < node.slots]
    return len(uncovered_nodes) < len(nodes) and not any(node.usable for node in uncovered_nodes)


def _select_next_downtime(downtimes: list[Downtime], now: int) -> Downtime | None:
    """Return the downtime that starts first among those that have not ended, with the earliest drain time of all."""
    remaining_downtimes = [downtime for downtime in downtimes if downtime.end > now]
    if not remaining_downtimes:
        return None
    drain_start = min(downtime.drain_start for downtime in remaining_downtimes)
    return min(remaining_downtimes)._replace(drain_start=drain_start)


def _find_common_downtimes(queues: list[QueueReport]) -> list[Downtime]:
    """Return the period in which all `queues` are in their next downtime, as a list of at most one item."""
    # A queue that is closed anyway does not keep the endpoint in service.
    relevant_queues = [queue for queue in queues if queue.downtime or queue.state != "closed"]
    downtimes = [queue.downtime for queue in relevant_queues if queue.downtime]
    if not downtimes or len(downtimes) < len(relevant_queues):
        return []
    common_downtime = max(downtimes)._replace(
        end=min(downtime.end for downtime in downtimes),
        drain_start=max(downtime.drain_start for downtime in downtimes),
    )
    return [common_downtime] if common_downtime.start < common_downtime.end else []
