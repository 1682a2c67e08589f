"""What counts as one queue, and the figures in its record."""

import msgspec
import pytest

from infosys.broker import candidates
from infosys.directory.view import finish
from infosys.glue.access_rules import MAX_RULES
from infosys.glue.compute.model import MAX_SITE_COST, QUEUE_COST
from infosys.glue.queue_record import QueueRecord
from tests.broker.grid import DOMAIN, build_glue2, format_ce, format_share, get_ce_id, get_service_dn, load_view
from tests.queue_model.support import NOW, find_offered_hosts, find_offered_ids, list_records, match_at


def get_only_record(*texts, **query):
    (record,) = list_records(load_view(*texts), **query)
    return record


def get_running_jobs_by_vo(record):
    return {figures.fqan or figures.vo: figures.running_jobs for figures in record.vo_figures}


def test_record_has_submission_details_and_survives_json():
    share = format_share("a", endpoint={"InterfaceName": "org.nordugrid.arcrest"}, nodes={"LogicalCPUs": 8})
    share = share.replace("GLUE2ShareID: ", "GLUE2EntityCreationTime: 2027-01-15T07:59:00Z\nGLUE2ShareID: ")
    record = get_only_record(share)
    assert (record.id, record.site, record.endpoint) == ("S:a/long", "S", "https://a/arex")
    assert (record.interface, record.batch_system, record.health) == ("org.nordugrid.arcrest", "slurm", "ok")
    assert (record.published_at.timestamp(), record.data_age_seconds) == (NOW - 60, 60)
    assert [node_type.cores for node_type in record.node_types] == [8]
    assert msgspec.json.decode(msgspec.json.encode(record), type=QueueRecord) == record


@pytest.mark.parametrize("share", [{"host": "a"}, {"host": "alias", "info": f"CREAMCEId={get_ce_id('a')}"}])
def test_queue_in_both_versions_is_listed_once(share):
    view = load_view(
        format_share(**share, RunningJobs=1), format_ce("a", CEStateRunningJobs=9), format_ce("a", "short")
    )
    records = list_records(view)
    assert [(record.name, record.glue) for record in records] == [("long", ("1.3", "2.0")), ("short", ("1.3",))]
    assert (records[0].running_jobs, list_records(view, vo="ATLAS")[0].running_jobs) == (9, 1)
    assert len(find_offered_ids(view, vo="atlas")) == 2


def test_jobs_of_shares_add_up_but_free_slots_do_not():
    shares = format_share("a", RunningJobs=1, FreeSlots=5), format_share("a", vo="cms", RunningJobs=2, FreeSlots=4)
    record = get_only_record(*shares)
    assert (record.running_jobs, record.free_slots, record.vos) == (3, 5, ("atlas", "cms"))


def test_share_without_rules_gives_figures_of_whole_queue():
    record = get_only_record(format_share("a", RunningJobs=1), format_share("a", vo="all", rules=[], RunningJobs=7))
    assert (record.running_jobs, record.vos) == (7, ("atlas",))


def test_most_specific_share_gives_figures_of_user():
    shares = (
        format_share("a", vo="both", rules=["VO:atlas", "VO:cms"], RunningJobs=7),
        format_share("a", vo="role", rules=["VOMS:/atlas/Role=production", "VOMS:/lhcb/Role=pilot"], RunningJobs=8),
        format_share("a", vo="whole", rules=["VO:atlas"], RunningJobs=1),
    )
    record = get_only_record(*shares)
    assert record.vos == ("atlas", "cms")
    assert get_running_jobs_by_vo(record) == {"atlas": 1, "/atlas/Role=production": 8, "cms": 7, "/lhcb/Role=pilot": 8}
    assert get_only_record(*shares, fqan="/atlas/Role=production").running_jobs == 8


def test_figures_are_exclusive_only_if_they_count_one_vo():
    record = get_only_record(format_ce("a", rules=["VO:atlas", "VO:cms"], views={"atlas": {}}))
    assert {figures.vo: figures.exclusive for figures in record.vo_figures} == {"atlas": True, "cms": False}


def test_vo_that_only_one_version_names_has_queue():
    ce = format_ce("a", rules=["VO:atlas", "VO:ops"], CEStateRunningJobs=9)
    record = get_only_record(ce, format_share("a", RunningJobs=1), format_share("a", vo="cms", RunningJobs=2))
    assert get_running_jobs_by_vo(record) == {"atlas": 1, "cms": 2, "ops": 9}


def test_minutes_become_seconds_and_placeholders_become_none():
    limits = {"CEPolicyMaxWallClockTime": 2, "CEPolicyMaxObtainableWallClockTime": 4, "CEPolicyMaxCPUTime": 999_999_999}
    record = get_only_record(format_ce("a", CEStateFreeCPUs=3, CEStateWaitingJobs=444_444, **limits))
    assert (record.max_wall_seconds, record.max_cpu_seconds) == (240, None)
    assert (record.waiting_jobs, record.free_slots) == (None, 3)


@pytest.mark.parametrize("no_limit", [999_999_999, None])
def test_no_limit_of_one_share_is_limit_of_queue(no_limit):
    shares = format_share("a", MaxWallTime=60), format_share("a", vo="cms", MaxWallTime=no_limit)
    assert get_only_record(*shares).max_wall_seconds is None
    assert get_only_record(*shares, vo="atlas").max_wall_seconds == 60


def test_each_share_of_pool_keeps_its_own_endpoint():
    records = [build_glue2(DOMAIN, "ComputingService", ServiceID="pool")]
    for host in "ce1", "ce2":
        records.append(
            build_glue2(records[0].dn, "ComputingEndpoint", EndpointID=host, EndpointURL=f"condor://{host}:9619")
        )
        state = {"ComputingShareServingState": "production", "ShareEndpointForeignKey": host}
        share = build_glue2(records[0].dn, "ComputingShare", ShareID=f"{host}_atlas", **state)
        records += [share, build_glue2(share.dn, "MappingPolicy", PolicyID=f"{host}_policy", PolicyRule="vo:atlas")]
    view = load_view(*records)
    assert find_offered_hosts(view) == "ce1 ce2"
    assert [(record.name, record.endpoint) for record in list_records(view)] == [
        ("ce1_atlas", "condor://ce1:9619"),
        ("ce2_atlas", "condor://ce2:9619"),
    ]


def test_ces_with_same_host_and_queue_name_stay_separate():
    gram = format_ce("a", CEUniqueID="a:2119/jobmanager-pbs-long")
    view = load_view(gram, format_ce("a"), format_share("a", endpoint={"URL": "https://a:8443/cream"}))
    assert len(find_offered_ids(view, vo="atlas")) == 2
    assert [(record.endpoint, record.glue) for record in list_records(view)] == [
        ("a:2119/jobmanager-pbs", ("1.3",)),
        ("https://a:8443/cream", ("1.3", "2.0")),
    ]


def test_services_with_same_host_and_queue_name_stay_separate():
    view = load_view(format_share("a"), format_share("b", endpoint={"URL": "https://a:444/"}))
    assert find_offered_ids(view, vo="atlas") == ["S:a/long", "S:a/long@b"]


def test_own_queue_is_listed_once_under_site_that_it_declares():
    own = format_ce("a", site="Home", CEStateRunningJobs=2).replace("Mds-Vo-name=Home", "Mds-Vo-name=local")
    view = load_view(own, format_ce("a", site="Home", CEStateRunningJobs=1), format_ce("a", "short", site="Home"))
    rows = [(record.site, record.name, record.running_jobs) for record in list_records(view, site="home")]
    assert rows == [("Home", "long", 2), ("Home", "short", None)]
    assert len(find_offered_ids(view, vo="atlas")) == 2
    assert list_records(view, site="away") == []


@pytest.mark.parametrize(
    ("glue1_base", "glue2_base", "expected_site"),
    [
        ("Mds-Vo-name=S,Mds-Vo-name=B", "GLUE2DomainID=S,GLUE2DomainID=B", "B/S"),
        ("Mds-Vo-name=resource,Mds-Vo-name=B", "GLUE2DomainID=local,GLUE2DomainID=B", "B"),
        ("Mds-Vo-name=B", "GLUE2DomainID=B", "B"),
    ],
)
def test_site_cannot_pose_as_another(glue1_base, glue2_base, expected_site):
    genuine = format_ce("a", CEStateEstimatedResponseTime=900) + format_share("a")
    copy = (format_ce("a") + format_share("a")).replace("https://a/arex", "https://a/forged")
    copy = copy.replace("Mds-Vo-name=S", glue1_base).replace("GLUE2DomainID=S", glue2_base)
    view = load_view(copy, genuine)
    assert list_records(view, site="S") == list_records(load_view(genuine))
    matches = match_at(view, "Executable = 1", vo="atlas").matches
    assert [(match.site, match.endpoint) for match in matches] == [
        (expected_site, "https://a/forged"),
        ("S", "https://a/arex"),
    ]


def test_quadratic_site_is_truncated_in_short_steps_with_warning():
    service_dn = get_service_dn("big")
    records = [build_glue2(DOMAIN, "ComputingService", ServiceID="big")]
    for number in range(300):
        records.append(
            build_glue2(service_dn, "ComputingEndpoint", EndpointID=number, EndpointURL=f"https://h{number}/")
        )
        records.append(build_glue2(service_dn, "ComputingShare", ShareID=f"q{number}"))
    view = load_view(*records, format_ce("a", site="other"))
    step_count = sum(1 for _ in candidates(view))
    row_count = len(finish(candidates(view)).rows)
    assert 1000 < row_count <= MAX_SITE_COST // QUEUE_COST
    assert step_count > row_count // 50
    report = match_at(view, "Executable = 1", vo="atlas")
    assert (report.ceid, report.warnings) == ([get_ce_id("a")], ["site S is too large; some of its queues are ignored"])


@pytest.mark.parametrize("format_queue", [format_ce, format_share])
def test_queue_with_too_many_rules_is_omitted_with_warning(format_queue):
    rules = ["VO:atlas", *(f"VO:vo{number}" for number in range(MAX_RULES))]
    view = load_view(format_queue("a", rules=rules), format_queue("b"))
    assert find_offered_hosts(view) == "b"
    assert "too large" in match_at(view, "Rank = 1", vo="atlas").warnings[0]
