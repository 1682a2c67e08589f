"""Checks that no entry is lost and that no stale data is reported as healthy."""

import math
from collections import defaultdict
from typing import NamedTuple

from tests.simulation.grid import INTERVAL_SECONDS, POLL_SECONDS, SLOTS, TIMEOUT_SECONDS

# The longest that one node needs to notice a change of the level below: a period, a timeout and some latency.
DETECTION_SECONDS = INTERVAL_SECONDS + TIMEOUT_SECONDS + 1
# A file is read when two polls agree.
FILE_DETECTION_SECONDS = 2 * POLL_SECONDS + 1
# Changes that are older than this survive a crash.
SAVE_SECONDS = 1


class ServedQueue(NamedTuple):
    state: str
    slots: str | None
    is_held_here: bool


def read_queues(node):
    """Return the ServedQueue of each queue in the tree of `node`, by its ID."""
    context = node.node.context
    held_dns = set().union(*(source.publisher.layer.stale_until for source in context.source_manager.sources.values()))
    return {
        entry.get_first_value("GlueCEUniqueID"): ServedQueue(
            entry.get_first_value("GlueCEStateStatus"), entry.get_first_value(SLOTS), entry.normalized_dn in held_dns
        )
        for entry in context.directory.view().find_entries(filter_text="(objectClass=GlueCE)")
    }


def is_reported_healthy(node):
    context = node.node.context
    return not any(status.error for status in context.get_source_statuses(context.directory.view()))


class NodeHistory:
    """What has been observed of one node, across its restarts."""

    def __init__(self, node, lower_history):
        self.node = node
        self.lower_history = lower_history
        self.queues = {}
        self.observed_version = None
        self.first_served_times = {}
        self.unconfirmed_since = {}  # since when the node has held a queue, lacked it or been down
        # The latest time at which the node lacked a queue with good reason, so that the nodes above may delete it.
        self.release_times = defaultdict(lambda: -math.inf)
        self.released_queues = set()
        self.unlisted_time = -math.inf  # the latest time at which its URL list was empty
        self.forward_steps = []  # the time and the seconds of each forward step of its clock

    def has_hold_time_ended(self, queue_id, now):
        # The hold time of saved data runs from its last confirmation, up to one period before the node stopped.
        start_time = self.unconfirmed_since.get(queue_id, now) - INTERVAL_SECONDS - SAVE_SECONDS
        stepped_seconds = sum(seconds for time, seconds in self.forward_steps if time >= start_time - TIMEOUT_SECONDS)
        return now - start_time + stepped_seconds >= self.node.hold_seconds


class InvariantChecker:
    def __init__(self, grid):
        self._grid = grid
        self.histories = {}
        lower_history = None
        for node in grid.nodes:
            self.histories[node] = lower_history = NodeHistory(node, lower_history)
        self._known_queues = set()
        # By node: since when it has been down or partitioned. By Publication: since when it has failed.
        self.outage_start_times = {}
        self.empty_lists = set()

    def record_stop(self, node, *, keeps_state, is_crash):
        """Record that `node` is about to stop. With state, it must serve the provider's queues again."""
        self.check_changed_nodes(force=True)
        now = self._grid.loop.now
        history = self.histories[node]
        for queue_id in list(history.queues):
            history.unconfirmed_since.setdefault(queue_id, now)
            is_saved = keeps_state and not (is_crash and now - history.first_served_times[queue_id] < SAVE_SECONDS)
            is_reread = node is self._grid.resource and queue_id.startswith("s")
            if is_reread or not is_saved:
                del history.queues[queue_id]
        history.observed_version = None

    def check_changed_nodes(self, force=False):
        """Check "no loss". It runs after every event, so an entry cannot vanish even briefly."""
        changed_nodes = [
            node
            for node, history in self.histories.items()
            if node.is_ready and history.observed_version != _get_data_version(node)
        ]
        if changed_nodes or force:
            for node, history in self.histories.items():
                if node.is_ready:
                    self._check_node(history, read_queues(node) if node in changed_nodes else history.queues)

    def _check_node(self, history, queues):
        now = self._grid.loop.now
        node = history.node
        self._known_queues |= queues.keys()
        if node in self.empty_lists:
            history.unlisted_time = now
        for queue_id, queue in queues.items():
            assert queue.slots is None or int(queue.slots) >= 1000, f"{node.name} serves truncated {queue_id}: {queue}"
            history.released_queues.discard(queue_id)
            if queue_id not in history.queues:
                history.first_served_times[queue_id] = now
            if queue.is_held_here:
                assert queue.state in ("Unknown", None), f"{node.name} holds {queue_id} as {queue.state}"
                history.unconfirmed_since.setdefault(queue_id, now)
            else:
                history.unconfirmed_since.pop(queue_id, None)
        for queue_id in sorted(self._known_queues - queues.keys()):
            history.unconfirmed_since.setdefault(queue_id, now)
            if queue_id in history.released_queues or self._may_lack_queue(history, queue_id):
                history.released_queues.add(queue_id)
                history.release_times[queue_id] = now
            else:
                assert queue_id not in history.queues, f"{node.name} has lost {queue_id}"
        history.queues = queues
        history.observed_version = _get_data_version(node)

    def _may_lack_queue(self, history, queue_id):
        now = self._grid.loop.now
        if queue_id in self._grid.provider.withdrawn_queues | self._grid.static.withdrawn_queues:
            return True
        if now - history.unlisted_time < FILE_DETECTION_SECONDS or history.has_hold_time_ended(queue_id, now):
            return True
        lower_history = history.lower_history
        if lower_history is None:
            return False
        return queue_id in lower_history.released_queues or now - lower_history.release_times[queue_id] < 1

    def check_health(self):
        """Check "no false health" for every node that is ready."""
        self.check_changed_nodes(force=True)
        now = self._grid.loop.now
        for level, (node, history) in enumerate(self.histories.items()):
            if not node.is_ready:
                continue
            if any(queue.is_held_here or queue.state == "Unknown" for queue in history.queues.values()):
                assert not is_reported_healthy(node), f"{node.name} is healthy, but serves {history.queues}"
            current_queues = {queue_id for queue_id, queue in history.queues.items() if queue.state == "Production"}
            for lower_level, lower_node in enumerate(self._grid.nodes[:level]):
                if now - self.outage_start_times.get(lower_node, now) > (level - lower_level) * DETECTION_SECONDS:
                    assert not current_queues, f"{node.name} serves {current_queues} although {lower_node.name} is down"
            if now - self.outage_start_times.get(self._grid.provider, now) > (level + 1) * DETECTION_SECONDS:
                provider_queues = {queue_id for queue_id in current_queues if queue_id.startswith("p")}
                assert not provider_queues, f"{node.name} serves {provider_queues} although their provider fails"

    def has_converged(self):
        """Return whether every node is healthy and serves exactly the intended queues."""
        slots_by_queue = self._grid.provider.slots_by_queue | self._grid.static.slots_by_queue
        expected = {
            queue_id: ServedQueue("Production", str(slots), False) for queue_id, slots in slots_by_queue.items()
        }
        return all(
            node.is_ready and history.queues == expected and is_reported_healthy(node)
            for node, history in self.histories.items()
        )


def _get_data_version(node):
    """An entry that is already Unknown does not change the tree when it is held, but it changes the revision."""
    return [source.publisher.revision for source in node.node.context.source_manager.sources.values()]
