"""A real top that pulls from failing sites, and gets its list from GOCDB."""

from collections import Counter
from itertools import pairwise

import pytest

from infosys.config.settings import TopSettings
from infosys.runtime import scheduler
from tests.security.pki import CertificateAuthority
from tests.sources.document_server import Reply, serve_documents
from tests.sources.helpers import build_ldap_url, search_queue_states, search_source_statuses
from tests.sources.sites import FakeSite, SiteMode, build_site_ldif, serve_sites
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, build_queue, build_record, build_service
from tests.support.processes import start_node, wait_for_value, wait_until

GOCDB_PATH = "/gocdbpi/public/"


def build_small_site(name):
    suffix = f"Mds-Vo-name={name},o=grid"
    domain = f"GLUE2DomainID={name},o=glue"
    glue1 = build_record(suffix, "Mds") + build_queue(f"{name}-1", suffix) + build_queue(f"{name}-2", suffix)
    return FakeSite(name, glue1 + build_record(domain, "GLUE2AdminDomain") + build_service(name, domain))


def count_entries_by_site(url):
    dns = [
        *search_entries(url, LOCAL_SUFFIX, "(objectClass=*)", "1.1"),
        *search_entries(url, "GLUE2GroupID=grid,o=glue", "(objectClass=*)", "1.1"),
    ]
    return Counter(dn.split(",")[-3].partition("=")[2] for dn in dns if dn.count(",") > 1)


@pytest.mark.parametrize(
    ("site_count", "failing_step", "interval", "timeout"),
    [(9, 3, 0.3, 1), pytest.param(350, 10, 15, 30, marks=pytest.mark.extra)],
)
@pytest.mark.timeout(900)
def test_failing_sites_delay_no_others_and_lose_no_entry(tmp_path, site_count, failing_step, interval, timeout):
    sites = [FakeSite(*build_site_ldif(number)) for number in range(site_count)]
    failing_sites = sites[::failing_step]
    healthy_sites = [site for site in sites if site not in failing_sites]

    def start_top(pull_timeout):
        pull = {"interval": interval, "timeout": pull_timeout, "concurrency": 2 if site_count < 32 else 32}
        config = write_config(tmp_path / "top.yaml", top={"urls": "urls"}, pull=pull, state="state")
        return start_node("-c", config, timeout=90)

    def get_expected_counts():
        return {site.name: len(site.entries) for site in sites}

    def are_failures_reported():
        statuses = search_source_statuses(top.url)
        healthy_names = ["list/urls", *(f"site/{site.name}" for site in healthy_sites)]
        failing_statuses = [statuses[f"site/{site.name}"] for site in failing_sites]
        return all(statuses[name]["State"] == "ok" for name in healthy_names) and all(
            status["State"] == "held" and "Error" in status for status in failing_statuses
        )

    with serve_sites(sites) as url_list:
        write_file(tmp_path / "urls", url_list)
        with start_top(pull_timeout=3600) as top:  # so that no hanging pull ends while this node runs
            wait_until(lambda: count_entries_by_site(top.url) == get_expected_counts(), 90)
            for site in failing_sites[::3]:
                site.refuse_connections()
            for site in failing_sites[1::3]:
                site.mode = SiteMode.HANGING
            for site in failing_sites[2::3]:
                site.mode = SiteMode.SLOW
            wait_until(lambda: all(site.stalled_request_count for site in sites if site.mode != SiteMode.HEALTHY), 60)
            for site in healthy_sites:
                site.add_entries(build_queue(f"new-{site.name}", f"Mds-Vo-name={site.name},o=grid"))
            wait_for_value(
                lambda: len(search_entries(top.url, LOCAL_SUFFIX, "(GlueCEUniqueID=new-*)")), len(healthy_sites), 60
            )
            assert count_entries_by_site(top.url) == get_expected_counts()
        with start_top(pull_timeout=timeout) as top:
            assert count_entries_by_site(top.url) == get_expected_counts()
            wait_until(are_failures_reported, 90)
            assert count_entries_by_site(top.url) == get_expected_counts()
            for site in failing_sites:
                states = search_queue_states(top.url, f"Mds-Vo-name={site.name},{LOCAL_SUFFIX}")
                assert set(states.values()) == {"Unknown"}


ERROR_CODES_BY_MODE = {
    SiteMode.NOT_LDAP: "malformed_response",
    SiteMode.DISCONNECTING: "connection_lost",
    SiteMode.SIZE_LIMITED: "search_failed",
    SiteMode.RESTARTED: "missing_subtree",
    SiteMode.HEALTHY: "output_too_large",  # the last site grows past limits.pull_bytes
}


def test_failed_pull_holds_all_entries_until_the_site_recovers_or_is_unlisted(tmp_path, stack):
    sites = [build_small_site(f"S{number}") for number in range(len(ERROR_CODES_BY_MODE))]
    settings = {"top": {"urls": "urls"}, "pull": {"interval": 0.2}, "limits": {"pull_bytes": 50_000}}
    url_list = stack.enter_context(serve_sites(sites))
    write_file(tmp_path / "urls", url_list)
    with start_node("-c", write_config(tmp_path / "top.yaml", **settings)) as top:
        wait_until(lambda: len(search_queue_states(top.url)) == 2 * len(sites))
        initial_counts = count_entries_by_site(top.url)
        initial_entries = sites[-1].entries
        for site, mode in zip(sites, ERROR_CODES_BY_MODE, strict=True):
            site.mode = mode
        sites[-1].add_entries(build_queue("big", f"Mds-Vo-name={sites[-1].name},o=grid", GlueCEName="x" * 60_000))
        for site, error_code in zip(sites, ERROR_CODES_BY_MODE.values(), strict=True):
            name = f"site/{site.name}"
            wait_for_value(lambda name=name: search_source_statuses(top.url)[name].get("ErrorCode"), error_code)
            cause = search_source_statuses(top.url)[name]["Error"]
            assert any(name in line and cause in line for line in top.log.splitlines())
        assert set(search_queue_states(top.url).values()) == {"Unknown"}
        assert count_entries_by_site(top.url) == initial_counts
        sites[-1].entries = initial_entries
        for site in sites[1:]:
            site.mode = SiteMode.HEALTHY
        write_file(tmp_path / "urls", url_list.partition("\n")[2])
        wait_until(lambda: set(search_queue_states(top.url).values()) == {"Production"})
        assert count_entries_by_site(top.url).keys() == {site.name for site in sites[1:]}
        wait_until(lambda: not any("Error" in status for status in search_source_statuses(top.url).values()))


def test_entry_outside_the_searched_site_is_skipped(tmp_path):
    forger = build_small_site("FORGER")
    victim = build_small_site("VICTIM")
    forged_queue = build_queue("VICTIM-1", "Mds-Vo-name=VICTIM,o=grid", GlueCEStateStatus="Closed")
    [(_, forged_entry)] = FakeSite("", forged_queue).entries
    forger.entries.append((forger.entries[1][0], forged_entry))
    with (
        serve_sites([forger, victim]) as url_list,
        start_node("--top-urls", write_file(tmp_path / "urls", url_list)) as top,
    ):
        wait_until(lambda: len(search_queue_states(top.url)) == 4)
        assert set(search_queue_states(top.url).values()) == {"Production"}
        assert search_source_statuses(top.url)["site/FORGER"]["DataErrors"] == "1"


def build_gocdb_list(urls_by_name):
    elements = "".join(f'<SITE NAME="{name}" ROC="NGI_EX" GIIS_URL="{url}"/>' for name, url in urls_by_name.items())
    return f'<results>{elements}<SITE NAME="NO-URL" GIIS_URL=""/></results>'


def test_gocdb_url_cannot_make_a_site_publish_as_another(tmp_path, stack):
    ca = CertificateAuthority(tmp_path / "ca")
    victim = build_small_site("VICTIM")
    forger = FakeSite("VICTIM", build_queue("forged", "Mds-Vo-name=VICTIM,o=grid"))
    aggregator = FakeSite("local", build_queue("nested", f"Mds-Vo-name=VICTIM,{LOCAL_SUFFIX}"))
    stack.enter_context(serve_sites([victim, forger, aggregator]))
    gocdb = stack.enter_context(serve_documents(ca.issue_host()))
    gocdb.replies[GOCDB_PATH] = Reply(build_gocdb_list({"A": forger.url, "B": aggregator.url, "VICTIM": victim.url}))
    settings = {"url": f"{gocdb.url}{GOCDB_PATH}?scope=EGI", "cafile": ca.certificate}
    with start_node("-c", write_config(tmp_path / "top.yaml", top={"gocdb": settings})) as top:
        wait_until(lambda: len(search_queue_states(top.url)) == 4)
        assert search_queue_states(top.url, f"Mds-Vo-name=VICTIM,{LOCAL_SUFFIX}").keys() == {"VICTIM-1", "VICTIM-2"}
        assert search_queue_states(top.url, f"Mds-Vo-name=A,{LOCAL_SUFFIX}").keys() == {"forged"}
        assert search_queue_states(top.url, f"Mds-Vo-name=B,{LOCAL_SUFFIX}").keys() == {"nested"}
    assert gocdb.requests[0].target.startswith(f"{GOCDB_PATH}?scope=EGI&method=get_site_list&")


def test_last_usable_list_outlasts_gocdb_failures_and_a_restart(tmp_path, stack):
    ca = CertificateAuthority(tmp_path / "ca")
    untrusted_ca = CertificateAuthority(tmp_path / "untrusted")
    listed, manual, added = sites = [build_small_site(name) for name in ("LISTED", "MANUAL", "ADDED")]
    stack.enter_context(serve_sites(sites))
    host = ca.issue_host()
    gocdb = stack.enter_context(serve_documents(host))
    next_list = build_gocdb_list({added.name: added.url})

    def get_pulled_sites():
        return {name.removeprefix("site/") for name in search_source_statuses(top.url) if name.startswith("site/")}

    def get_failure_text():
        entries = search_entries(top.url, "InfosysSource=list/GOCDB,o=infosys").values()
        names = ("InfosysError", "InfosysDetail")
        return " ".join(value for entry in entries for name in names for value in entry.get(name, ()))

    gocdb.replies[GOCDB_PATH] = Reply(build_gocdb_list({listed.name: listed.url}))
    write_file(tmp_path / "manual", f"MANUAL {manual.url}\n")
    settings = {"url": gocdb.url + GOCDB_PATH, "cafile": ca.certificate, "interval": 0.1, "timeout": 1}
    config = write_config(tmp_path / "top.yaml", top={"urls": "manual", "gocdb": settings}, state="state")
    with start_node("-c", config) as top:
        wait_until(lambda: len(search_queue_states(top.url)) == 4)
        expected_query = "?method=get_site_list&certification_status=Certified&production_status=Production"
        assert gocdb.requests[0].target.endswith(expected_query)
        for reply, cause in [
            (Reply(next_list, status=503), "HTTP status 503"),
            (Reply("Down for maintenance"), "GOCDB says: 'Down for maintenance'"),
            (Reply("<results/>"), "lists no site"),
            (None, "no complete response within 1 s"),
        ]:
            gocdb.replies[GOCDB_PATH] = reply
            wait_until(lambda cause=cause: cause in get_failure_text())
            assert get_pulled_sites() == {"LISTED", "MANUAL"}
        for impostor in untrusted_ca.issue_host(), ca.issue_host("other.example.org"):
            previous_failure = get_failure_text()
            gocdb.use_certificate(impostor)
            wait_until(lambda previous=previous_failure: get_failure_text() != previous)
            gocdb.replies[GOCDB_PATH] = Reply(next_list)
            assert "certificate" in get_failure_text()
            assert get_pulled_sites() == {"LISTED", "MANUAL"}
        assert "certificate" in top.log
    request_count = len(gocdb.requests)
    with start_node("-c", config) as top:
        wait_until(lambda: "certificate" in get_failure_text())
        assert (len(search_queue_states(top.url)), len(gocdb.requests)) == (4, request_count)
        gocdb.use_certificate(host)
        wait_until(lambda: search_queue_states(top.url).keys() == {"ADDED-1", "ADDED-2", "MANUAL-1", "MANUAL-2"})


def test_long_list_is_applied_in_steps(make_node, servers, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "SLICE_SECONDS", 0)
    url_list = "".join(f"S{number} {build_ldap_url(f'host{number}', f'S{number}')}\n" for number in range(500))
    node = make_node(top=TopSettings(urls=(write_file(tmp_path / "urls", ""),))).start()
    sources = node.context.source_manager.sources
    source_counts = [len(sources)]
    wait_for_slice = node.context.scheduler.wait_for_slice

    def record_source_count(*arguments):
        source_counts.append(len(sources))
        return wait_for_slice(*arguments)

    monkeypatch.setattr(node.context.scheduler, "wait_for_slice", record_source_count)
    write_file(tmp_path / "urls", url_list)
    node.advance_time(0.9)
    assert source_counts[-1] == source_counts[0] + 500
    assert max(after - before for before, after in pairwise(source_counts)) <= 100
