"""The state that a source reports, and what a node and its peers tell each other about their data."""

import pytest
from twisted.internet.defer import Deferred

from infosys.config.settings import AccessRuleSettings
from infosys.directory.access import AccessClause
from infosys.directory.layer import Visibility
from infosys.sources.completeness import MAX_PEER_SUBTREES
from infosys.sources.health import DataHealth, intersect_subtrees
from infosys.sources.spec import (
    WHOLE_TREE,
    SourceError,
    SourceErrorCode,
    SourceType,
    build_failed_run_output,
    build_ldif_output,
)
from tests.support.ldif import RESOURCE_SUFFIX, build_queue

RESOURCE_SUBTREE = b"o=grid,mds-vo-name=resource,"
ERROR = SourceError("exit status 1", code=SourceErrorCode.EXIT_STATUS)


def test_failing_since_is_time_of_first_failure(fake_node):
    feed = fake_node.add_source("p", build_queue("a"))
    assert fake_node.get_status("p").failing_since is None
    first_failure_time = fake_node.clock.seconds() + 60
    feed.output = build_failed_run_output(build_queue("a").encode(), ERROR)
    fake_node.advance_time(100)
    assert fake_node.get_status("p").state == "partial"
    feed.set_failure()
    fake_node.advance_time(200)
    status = fake_node.get_status("p")
    assert (status.state, status.failing_since) == ("held", pytest.approx(first_failure_time, abs=0.01))
    feed.output = build_queue("a")
    fake_node.advance_time(30)
    assert fake_node.get_status("p").failing_since is None


def test_slow_first_run_is_overdue(make_node):
    node = make_node()
    feed = node.add_source("p")
    start_time = node.clock.seconds()
    assert node.start().get_status("p").state == "idle"
    node.advance_time(3)
    status = node.get_status("p")
    assert node.context.ready
    assert (status.state, status.error_code, status.failing_since) == ("overdue", SourceErrorCode.OVERDUE, start_time)
    feed.finish(build_queue("a"))
    assert node.get_status("p").state == "ok"


def test_new_source_is_incomplete_until_first_success(fake_node):
    feed = fake_node.add_source("p", ERROR, subtree=RESOURCE_SUFFIX)
    subtrees = (RESOURCE_SUBTREE,)
    expected = DataHealth(incomplete_subtrees=subtrees, stale_subtrees=subtrees, is_all_stale=True)
    assert fake_node.get_data_health() == expected
    feed.output = build_queue("a")
    fake_node.advance_time(30)
    assert fake_node.get_data_health() == DataHealth()
    feed.set_failure()
    fake_node.advance_time(60)
    assert fake_node.get_data_health() == DataHealth(stale_subtrees=subtrees, is_all_stale=True)


def test_source_that_never_succeeds_is_incomplete_for_its_hold_time(fake_node):
    fake_node.add_source("p", ERROR)
    fake_node.advance_time(599)
    assert fake_node.get_data_health().incomplete_subtrees == WHOLE_TREE
    fake_node.advance_time(2)
    assert fake_node.get_data_health().incomplete_subtrees == ()


def test_node_is_all_stale_only_if_no_source_except_files_works(fake_node):
    fake_node.add_source("file", build_queue("a"), source_type=SourceType.FILE)
    fake_node.add_source("failing", ERROR)
    assert fake_node.get_data_health().is_all_stale
    fake_node.add_source("working", build_queue("b"))
    assert not fake_node.get_data_health().is_all_stale


def test_health_omits_private_source(fake_node):
    fake_node.add_source("p", ERROR, subtree=RESOURCE_SUFFIX, visibility=Visibility.AUTHENTICATED)
    assert fake_node.get_data_health() == DataHealth()


def test_health_does_not_name_subtree_that_access_rules_hide(fake_node):
    feed = fake_node.add_source("p", build_queue("a"), subtree=RESOURCE_SUFFIX)
    fake_node.apply_settings(access=(AccessRuleSettings(subtree=RESOURCE_SUFFIX, by=(AccessClause.parse("* none"),)),))
    feed.set_failure()
    fake_node.advance_time(60)
    assert fake_node.get_data_health().stale_subtrees == WHOLE_TREE


def test_health_survives_round_trip_through_root_dse(fake_node):
    health = DataHealth(incomplete_subtrees=WHOLE_TREE, stale_subtrees=(RESOURCE_SUBTREE,), is_all_stale=True)
    values = {name.lower().encode(): values for name, values in health.format_root_dse().items()}
    assert DataHealth.from_root_dse(values, lambda dn: [fake_node.normalize_dn(dn.decode())]) == health


def test_intersection_keeps_inner_subtrees():
    assert intersect_subtrees((b"o=a,", b"o=b,x=1,", b"o=c,"), (b"o=a,x=1,", b"o=b,")) == (b"o=a,x=1,", b"o=b,x=1,")


class SubscribedPeer:
    """Drives a source as a pull does that has subscribed to a peer."""

    def __init__(self, node):
        node.add_source("peer", subtree=RESOURCE_SUFFIX, source_type=SourceType.SITE)
        self.source = node.context.source_manager.sources["peer"]
        self._node = node

    def publish_queues(self, queue_ids, **health):
        self.source.set_subscribed(False)
        self.source.set_peer_health(DataHealth(**health))
        output = build_ldif_output("".join(map(build_queue, queue_ids)).encode())
        Deferred.fromCoroutine(self.source.publish_output(output))
        self._node.advance_time(0)
        self.source.set_subscribed(True)

    def send_heartbeat(self, **health):
        """Return whether the subscription continues."""
        self.source.set_peer_health(DataHealth(**health))
        return self.source.confirm_freshness()


def test_entries_missing_from_restarted_peer_are_held_until_it_is_complete(fake_node):
    peer = SubscribedPeer(fake_node)
    peer.publish_queues("ab", instance_id=b"1")
    for _ in range(2):
        peer.publish_queues("a", instance_id=b"2", incomplete_subtrees=WHOLE_TREE)
        assert fake_node.get_queues() == {"a": "Production", "b": "Unknown"}
        assert fake_node.get_status("peer").error_code == SourceErrorCode.MISSING_SUBTREE
    assert peer.send_heartbeat(instance_id=b"2", incomplete_subtrees=WHOLE_TREE)
    assert not peer.send_heartbeat(instance_id=b"2")
    peer.publish_queues("a", instance_id=b"2")
    assert (fake_node.get_queues(), fake_node.get_status("peer").state) == ({"a": "Production"}, "ok")


def test_incomplete_peer_can_delete_what_same_process_served(fake_node):
    peer = SubscribedPeer(fake_node)
    peer.publish_queues("ab", instance_id=b"1", incomplete_subtrees=WHOLE_TREE)
    peer.source.publisher.mark_all_stale(since=fake_node.clock.seconds())  # as after a lost connection
    peer.publish_queues("a", instance_id=b"1", incomplete_subtrees=WHOLE_TREE)
    assert fake_node.get_queues() == {"a": "Production"}


def test_peer_health_propagates_within_subtree_of_source(fake_node):
    peer = SubscribedPeer(fake_node)
    peer.publish_queues("a", incomplete_subtrees=WHOLE_TREE, stale_subtrees=WHOLE_TREE)
    subtrees = (RESOURCE_SUBTREE,)
    assert fake_node.get_data_health() == DataHealth(incomplete_subtrees=subtrees, stale_subtrees=subtrees)
    status = fake_node.get_status("peer")
    assert (status.state, status.error_code) == ("stale", SourceErrorCode.STALE_DOWNSTREAM)
    assert peer.send_heartbeat()
    assert (fake_node.get_data_health(), fake_node.get_status("peer").state) == (DataHealth(), "ok")


def test_peer_cannot_inflate_root_dse(fake_node):
    subtrees = tuple(RESOURCE_SUBTREE + b"cn=%d," % index for index in range(MAX_PEER_SUBTREES + 1))
    SubscribedPeer(fake_node).publish_queues("a", stale_subtrees=subtrees)
    assert fake_node.get_data_health().stale_subtrees == (RESOURCE_SUBTREE,)
