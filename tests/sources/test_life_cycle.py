"""When a source runs, who waits for it, and what is served when it fails, on a fake clock."""

import gc
import random
import weakref
from itertools import pairwise

import pytest
from twisted.internet.defer import Deferred

from infosys.directory.caller import LOCAL
from infosys.directory.layer import Visibility
from infosys.directory.overlays import STATE_ATTRIBUTES
from infosys.ldap.matching_rules import format_generalized_time
from infosys.ldap.messages import Scope
from infosys.sources.spec import SourceError, SourceErrorCode
from tests.support.ldif import LOCAL_SUFFIX, RESOURCE_GROUP, RESOURCE_SUFFIX, build_queue, build_record

HOST_DN = f"Mds-Host-hn=h,{LOCAL_SUFFIX}"
MEMORY_DN = f"Mds-Device-Group-name=memory,{HOST_DN}"
CURRENT = {"a": "Production"}
HELD = {"a": "Unknown"}


@pytest.mark.parametrize(
    ("base", "scope", "expected_runs"),
    [
        (MEMORY_DN, Scope.BASE, 1),
        (f"Mds-Device-name=ram,{MEMORY_DN}", Scope.BASE, 1),
        ("MDS-DEVICE-GROUP-NAME=Memory, mds-host-hn=H, mds-vo-name=LOCAL, o=Grid", Scope.ONE, 1),
        (HOST_DN, Scope.ONE, 1),
        (HOST_DN, Scope.BASE, 0),
        (LOCAL_SUFFIX, Scope.ONE, 0),
        (LOCAL_SUFFIX, Scope.SUB, 1),
        (f"Mds-Device-Group-name=mem,{HOST_DN}", Scope.SUB, 0),
        (f"Mds-Device-Group-name=memory2,{HOST_DN}", Scope.SUB, 0),
        ("o=glue", Scope.SUB, 0),
        ("o=infosys", Scope.SUB, 0),
    ],
)
def test_provider_runs_only_for_search_that_touches_its_subtree(fake_node, base, scope, expected_runs):
    feed = fake_node.add_source("memory", "", subtree=MEMORY_DN, on_demand=True)
    fake_node.advance_time(3600)
    assert fake_node.search(base, scope).called
    assert feed.run_count == expected_runs


def test_providers_run_concurrently_and_searches_share_runs(fake_node):
    first_feed = fake_node.add_source("first", on_demand=True)
    second_feed = fake_node.add_source("second", on_demand=True)
    searches = [fake_node.search() for _ in range(3)]
    assert (first_feed.run_count, second_feed.run_count) == (1, 1)
    second_feed.finish(build_queue("b"))
    assert fake_node.get_queues() == {"b": "Production"}
    assert not any(search.called for search in searches)
    first_feed.finish(build_queue("a"))
    assert len(fake_node.get_queues()) == 2
    assert all(search.called for search in searches)


def test_refresh_continues_after_search_is_cancelled(fake_node):
    feed = fake_node.add_source("slow", on_demand=True)
    first_search = fake_node.search()
    second_search = fake_node.search()
    first_search.cancel()
    assert not second_search.called
    second_search.cancel()
    feed.finish(build_queue("a"))
    assert fake_node.get_queues() == CURRENT
    assert fake_node.search().called
    assert (feed.run_count, feed.cancellation_count) == (1, 0)


def test_single_search_causes_single_run(fake_node):
    feed = fake_node.add_source("p", build_queue("a"), on_demand=True)
    fake_node.search()
    fake_node.advance_time(3600)
    assert (feed.run_count, fake_node.get_status("p").state) == (1, "idle")


def test_source_is_prefetched_only_while_it_is_searched(fake_node):
    feed = fake_node.add_source("p", on_demand=True)
    fake_node.search()
    finished_runs = 0
    for _ in range(300):
        fake_node.advance_time(2)
        if feed.run_count > finished_runs:
            finished_runs = feed.run_count
            feed.finish(build_queue("a"))
        assert fake_node.search().called
    assert 10 <= feed.run_count <= 12
    feed.output = build_queue("a")
    fake_node.advance_time(3600)
    assert feed.run_count <= finished_runs + 1


def test_zero_cache_time_runs_provider_for_every_search(fake_node):
    feed = fake_node.add_source("p", build_queue("a"), on_demand=True, period_seconds=0)
    assert all(fake_node.search().called for _ in range(3))
    fake_node.advance_time(60)
    assert feed.run_count == 3


def test_search_started_at_end_of_run_is_answered(fake_node):
    async def search_twice():
        await fake_node.context.wait_for_view(LOCAL)
        await fake_node.context.wait_for_view(LOCAL)
        completions.append(True)

    completions = []
    feed = fake_node.add_source("p", on_demand=True, period_seconds=0)
    Deferred.fromCoroutine(search_twice())
    feed.output = build_queue("a")
    feed.finish(build_queue("a"))
    fake_node.advance_time(0)
    assert completions


def test_search_does_not_wait_for_failing_source(fake_node):
    feed = fake_node.add_source("p", on_demand=True)
    first_search = fake_node.search()
    feed.finish(SourceError("timed out after 20 s", code=SourceErrorCode.PROGRAM_TIMEOUT))
    assert first_search.called
    for _ in range(29):
        fake_node.advance_time(1)
        assert fake_node.search().called
    assert (feed.run_count, fake_node.get_status("p").state) == (1, "failed")
    fake_node.advance_time(1)
    assert feed.run_count == 2
    assert fake_node.search().called
    feed.finish(build_queue("a"))
    status = fake_node.get_status("p")
    assert (fake_node.get_queues(), status.state, status.error) == (CURRENT, "ok", "")


def test_output_after_soft_timeout_is_published_for_next_search(fake_node):
    feed = fake_node.add_source("p", on_demand=True, soft_timeout=20)
    search = fake_node.search()
    fake_node.advance_time(19)
    assert not search.called
    fake_node.advance_time(1)
    assert search.called
    assert fake_node.search().called
    feed.finish(build_queue("a"))
    assert (fake_node.get_queues(), feed.run_count) == (CURRENT, 1)


def test_remote_source_is_retried_with_exponential_backoff(fake_node):
    error = SourceError("cannot connect", code=SourceErrorCode.CONNECTION_FAILED)
    fake_node.add_source("site", error, is_remote=True, period_seconds=120)
    fake_node.advance_time(125)
    end_times = [run.end_time for run in fake_node.get_status("site").runs]
    assert [round(later - earlier) for earlier, later in pairwise(end_times)] == [1, 2, 4, 8, 16, 30, 30, 30]


def test_remote_sources_run_with_jitter_within_their_period(fake_node):
    for index in range(20):
        fake_node.add_source(f"s{index}", "", is_remote=True, period_seconds=100)
    fake_node.advance_time(100)
    end_times = {fake_node.get_status(f"s{index}").runs[1].end_time for index in range(20)}
    assert len(end_times) == 20


def test_entries_of_failing_source_are_held_then_expire(fake_node, caplog):
    feed = fake_node.add_source("p", build_queue("a"))
    feed.set_failure()
    fake_node.advance_time(60)
    assert (fake_node.get_queues(), fake_node.get_status("p").state) == (HELD, "held")
    fake_node.advance_time(599)
    assert fake_node.get_queues() == HELD
    fake_node.advance_time(2)
    assert (fake_node.get_entries(), fake_node.get_status("p").state) == ([], "failed")
    assert caplog.text.count("source p (the test) failed: exit status 1: what it wrote to stderr") == 1


def test_every_state_attribute_is_unknown_until_source_recovers(fake_node):
    states = dict.fromkeys(STATE_ATTRIBUTES, "ok")
    text = build_record(f"GLUE2EndpointID=e,{RESOURCE_GROUP}", "GLUE2Endpoint", GLUE2EndpointURL="https://e", **states)
    feed = fake_node.add_source("p", text)
    feed.set_failure()
    fake_node.advance_time(60)
    [entry] = fake_node.get_entries("(GLUE2EndpointHealthState=Unknown)")
    assert {entry.get_first_value(name) for name in STATE_ATTRIBUTES} == {"Unknown"}
    assert entry.get_first_value("GLUE2EndpointURL") == "https://e"
    assert not fake_node.get_entries("(GLUE2EndpointHealthState=ok)")
    feed.output = text
    fake_node.advance_time(3630)
    [entry] = fake_node.get_entries("(GLUE2EndpointHealthState=ok)")
    assert {entry.get_first_value(name) for name in STATE_ATTRIBUTES} == {"ok"}


def test_entry_is_held_until_its_mds_keepto(fake_node):
    now = fake_node.clock.seconds()
    text = build_queue("a", Mds_keepto=format_generalized_time(now + 100))
    text += build_queue("b", Mds_keepto=format_generalized_time(now + 5000))
    feed = fake_node.add_source("p", text + build_queue("c"), on_demand=True)
    fake_node.search()
    feed.set_failure()
    fake_node.advance_time(61)
    fake_node.search()
    for seconds, expected_ids in (0, "abc"), (40, "bc"), (600, "b"), (5000, ""):
        fake_node.advance_time(seconds)
        assert fake_node.get_queues() == dict.fromkeys(expected_ids, "Unknown")


def test_mds_timestamps_are_ignored_within_cache_time(fake_node):
    text = build_queue("a", Mds_validto="20020101000000Z", Mds_keepto="20020101000000Z")
    fake_node.add_source("p", text, on_demand=True)
    fake_node.search()
    fake_node.advance_time(59)
    assert fake_node.get_queues() == CURRENT


def test_failure_after_reconfiguration_holds_entries(fake_node):
    feed = fake_node.add_source("p", build_queue("a"), on_demand=True)
    fake_node.search()
    feed.set_failure()
    fake_node.change_source("p", period_seconds=30)
    fake_node.search()
    assert fake_node.get_queues() == HELD


def test_reconfiguration_restarts_run_and_answers_waiting_search(fake_node):
    feed = fake_node.add_source("p", on_demand=True)
    search = fake_node.search()
    feed.output = build_queue("a")
    fake_node.change_source("p", period_seconds=30)
    assert (search.called, feed.cancellation_count, fake_node.get_queues()) == (True, 1, CURRENT)


def test_unusable_output_is_failure_but_empty_output_is_not(fake_node):
    feed = fake_node.add_source("p", build_queue("a"))
    feed.output = "Segmentation fault\n"
    fake_node.advance_time(60)
    assert (fake_node.get_queues(), fake_node.get_status("p").error) == (HELD, "no usable entry")
    feed.output = ""
    fake_node.advance_time(30)
    assert (fake_node.get_queues(), fake_node.get_status("p").state) == ({}, "ok")


def test_removing_source_deletes_entries_and_releases_searches(fake_node):
    feed = fake_node.add_source("p", build_queue("a"), on_demand=True, delete_delay=1000)
    fake_node.search()
    feed.output = None
    fake_node.advance_time(61)
    search = fake_node.search()
    fake_node.remove_source("p")
    assert (search.called, feed.cancellation_count, fake_node.get_entries()) == (True, 1, [])


def test_delete_delay_holds_whole_subtree_for_one_delay(fake_node):
    all_queues = build_queue("a") + build_queue("b", f"GlueCEUniqueID=a,{RESOURCE_SUFFIX}") + build_queue("c")
    feed = fake_node.add_source("p", all_queues, delete_delay=200)
    feed.output = build_queue("c")
    fake_node.advance_time(60)
    assert fake_node.get_queues() == {"a": "Unknown", "b": "Unknown", "c": "Production"}
    feed.output = all_queues
    fake_node.advance_time(600)
    assert set(fake_node.get_queues().values()) == {"Production"}
    feed.output = build_queue("c")
    fake_node.advance_time(259)
    assert len(fake_node.get_queues()) == 3
    fake_node.advance_time(2)
    assert fake_node.get_queues() == {"c": "Production"}


def test_startup_waits_for_sources_but_not_for_overdue_one(make_node):
    node = make_node()
    fast_feed = node.add_source("fast")
    node.add_source("hanging", is_remote=True)
    node.start().advance_time(2)
    assert not node.context.ready
    fast_feed.finish(build_queue("a"))
    node.advance_time(4)
    assert node.context.ready


def test_startup_waits_indefinitely_for_required_source(make_node):
    node = make_node()
    feed = node.add_source("upstream", is_required=True)
    node.start().advance_time(600)
    assert not node.context.ready
    feed.finish(build_queue("a"))
    node.advance_time(0)
    assert node.context.ready


@pytest.mark.parametrize("seed", range(5))
def test_first_source_with_dn_is_served_under_random_failures(fake_node, seed):
    rng = random.Random(seed)
    feeds = [fake_node.add_source(f"s{index}", "", hold_seconds=10**6) for index in range(3)]
    last_good_ids = [[], [], []]
    for _ in range(40):
        expected = {}
        for index, feed in enumerate(feeds):
            if rng.random() < 0.3:
                state = "Unknown"
                feed.set_failure()
            else:
                state = f"s{index}"
                last_good_ids[index] = sorted(rng.sample("abcde", rng.randint(0, 4)))
                feed.output = "".join(build_queue(name, GlueCEStateStatus=state) for name in last_good_ids[index])
            expected = dict.fromkeys(last_good_ids[index], state) | expected
        fake_node.advance_time(60)
        assert fake_node.get_queues() == expected


def test_cached_data_is_not_fresh_after_clock_steps_back(fake_node):
    feed = fake_node.add_source("p", build_queue("a"), on_demand=True)
    fake_node.search()
    feed.output = build_queue("b")
    fake_node.clock.rightNow -= 3600
    fake_node.search()
    assert fake_node.get_queues() == {"b": "Production"}


def test_exception_in_feed_fails_only_its_source(fake_node, caplog):
    feed = fake_node.add_source("p", build_queue("a"))
    feed.output = KeyError("secret")
    fake_node.advance_time(61)
    assert (fake_node.get_queues(), fake_node.get_status("p").error) == (HELD, "internal error")
    caplog.clear()


def test_source_that_becomes_private_deletes_its_public_entries(fake_node):
    feed = fake_node.add_source("p", build_queue("a"))
    feed.output = None
    fake_node.change_source("p", visibility=Visibility.AUTHENTICATED)
    assert fake_node.get_queues() == {}
    feed.finish(build_queue("a"))
    assert (fake_node.get_queues(), fake_node.context.directory.view().count_entries()) == (CURRENT, 0)


def test_later_reconciliation_supersedes_unfinished_one(fake_node):
    for name in "abc":
        fake_node.add_source(name, build_queue(name))
    manager = fake_node.context.source_manager
    unfinished_steps = manager.reconcile_group_in_steps("test", [])
    next(unfinished_steps)
    assert len(fake_node.get_queues()) == 2
    fake_node.remove_source("c")
    list(unfinished_steps)
    assert fake_node.get_queues().keys() == {"a", "b"}


def test_removed_source_is_freed_without_garbage_collection(fake_node):
    fake_node.add_source("queue", build_queue("a"))
    fake_node.start()
    source_reference = weakref.ref(fake_node.context.source_manager.sources["queue"])
    gc.disable()
    try:
        fake_node.remove_source("queue")
        assert source_reference() is None
    finally:
        gc.enable()
