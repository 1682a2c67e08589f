"""Authorization and availability, as the queue list, JDL and ADL report them."""

from datetime import UTC, datetime

import pytest

from infosys.glue.queue_record import Downtime
from tests.broker.grid import format_ce, format_share, load_view
from tests.queue_model.support import NOW, find_offered_hosts, list_records, match_at

DOWNTIME = {"DowntimeStart": "2027-01-15T08:00:00Z", "DowntimeEnd": "2027-01-15T09:00:00Z", "DowntimeInfo": "upgrade"}


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        ({}, "a"),
        ({"rules": ["atlas"]}, "a"),
        ({"rules": ["ALL"]}, "a"),
        ({"rules": [], "endpoint_rules": ["VO:atlas"]}, "a"),
        ({"rules": ["DENY:/cms"], "endpoint_rules": ["VO:atlas"]}, "a"),
        ({"EstimatedAverageWaitingTime": None}, "a"),
        ({"health": "warning"}, "a"),
        ({"health": "unknown"}, "a"),
        ({"rules": []}, ""),
        ({"rules": ["VO:atlas", "DENY:/atlas"]}, ""),
        ({"rules": ["VOMS:/atlas/Role=pilot"]}, ""),
        ({"endpoint_rules": ["VO:cms"]}, ""),
        ({"endpoint_rules": ["DENY:/atlas"]}, ""),
    ],
)
def test_share_and_endpoint_rules_decide_together(share, expected):
    assert find_offered_hosts(load_view(format_share("a", **share))) == expected


@pytest.mark.parametrize("glue1", ["", format_ce("a")], ids=["glue2", "both"])
@pytest.mark.parametrize(
    ("share", "reason"),
    [
        ({"ServingState": "draining"}, "the queue is draining"),
        ({"ServingState": "Unknown"}, "the data is stale, or has no queue state"),
        ({"health": "Unknown"}, "the data is stale"),
        ({"health": "critical"}, "the endpoint is critical"),
        ({"endpoint": {"ServingState": "closed"}}, "the endpoint is closed"),
        ({"endpoint": DOWNTIME}, "the endpoint is in downtime"),
        ({"endpoint": {"DowntimeStart": "2027-01-01T00:00:00Z"}}, "the endpoint is in downtime"),
    ],
)
def test_unavailable_queue_is_listed_with_reason_and_not_matched(glue1, share, reason):
    view = load_view(glue1, format_share("a", **share))
    assert find_offered_hosts(view) == ""
    assert [(record.available, record.reason) for record in list_records(view, vo="atlas")] == [(False, reason)]
    (verdict,) = match_at(view, "Rank = 1", vo="atlas", ce="a").explanation.verdicts
    assert verdict.failures[0].values["other.UnavailableReason"] == f'"{reason}"'


def test_information_endpoint_does_not_accept_jobs():
    view = load_view(format_share("a", endpoint={"Capability": "information.discovery.resource"}))
    assert find_offered_hosts(view) == ""
    assert [record.reason for record in list_records(view)] == ["no endpoint accepts jobs"]


def test_availability_follows_downtime_without_change_of_data():
    view = load_view(format_share("a", endpoint=DOWNTIME))
    times = [NOW - 1, NOW, NOW + 3599, NOW + 3600]
    assert [find_offered_hosts(view, now) for now in times] == ["a", "", "", "a"]
    records = [list_records(view, now)[0] for now in times]
    assert [record.vo_figures[0].available for record in records] == [True, False, False, True]
    downtime = Downtime(datetime(2027, 1, 15, 8, tzinfo=UTC), datetime(2027, 1, 15, 9, tzinfo=UTC), "upgrade")
    assert [record.downtime for record in records] == [downtime, downtime, downtime, None]


def test_closed_share_of_vo_is_not_bypassed_through_share_without_rules():
    whole_queue = format_share("a", vo="all", rules=[], endpoint_rules=["VO:atlas", "VO:cms"])
    view = load_view(whole_queue, format_share("a", ServingState="closed"))
    assert [find_offered_hosts(view, vo=vo) for vo in ("atlas", "cms")] == ["", "a"]


def test_denial_of_ce_applies_to_its_views():
    view = load_view(format_ce("a", rules=["VO:atlas", "DENY:/atlas/it"], views={"atlas": {}}))
    assert [find_offered_hosts(view, fqan=fqan) for fqan in ("/atlas", "/atlas/it")] == ["a", ""]


def test_default_rank_puts_queue_without_waiting_time_last():
    view = load_view(format_share("a", EstimatedAverageWaitingTime=None), format_share("b"))
    report = match_at(view, "Executable = 1", vo="atlas")
    assert (report.ceid, report.warnings) == (["b/long/atlas", "a/long/atlas"], [])


@pytest.mark.parametrize("plan", [False, True])
def test_own_rank_drops_undefined_queues_with_warning(plan):
    view = load_view(format_share("a"), format_share("b"), format_share("c", FreeSlots=1))
    report = match_at(view, "Rank = other.GlueCEStateFreeJobSlots", vo="atlas", plan=plan)
    assert report.warnings == ["2 queues were dropped because Rank is not a number there; add a fallback with ?:"]
