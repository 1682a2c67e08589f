"""The metrics and alert rules, and how they and the pages report a node's health."""

import re
import resource
import time

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.http.support import REMOTE_HEADERS, build_cluster, send_request
from tests.support.files import write_config, write_file, write_script
from tests.support.processes import ROOT, run_command, run_infosys, start_node, wait_for_value, wait_until

ALERTS_FILE = ROOT / "conf/alerts.yaml"


def scrape_metrics(node):
    """Return the samples of `node`, by name and sorted label values."""
    families = text_string_to_metric_families(send_request(node, "/metrics").body.decode())
    samples = [sample for family in families for sample in family.samples]
    return {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}


def test_searches_connections_and_rejections_are_counted(tmp_path):
    (tmp_path / "a.ldif").write_text("dn: o=grid\nobjectClass: organization\n")
    (tmp_path / "node.yaml").write_text("ldif: a.ldif\nlimits: {http_body_bytes: 10}")
    with start_node("-c", tmp_path / "node.yaml", http=True) as node:
        for base in "o=grid", "o=grid", "o=nowhere":
            run_infosys("search", "-H", node.url, "-b", base)
        assert send_request(node, "/match", b"x" * 11).status == 413
        samples = scrape_metrics(node)
        assert samples["infosys_searches_total", "success"] == 2
        assert samples["infosys_searches_total", "no_such_object"] == 1
        assert samples["infosys_search_seconds_count",] == samples["infosys_search_seconds_bucket", "+Inf"] == 3
        assert samples["infosys_refusals_total", "http_body_bytes"] == 1
        assert samples["infosys_accepted_connections_total",] == 5
        assert samples["infosys_entries",] == samples["infosys_ready",] == 1
        wait_for_value(lambda: scrape_metrics(node)["infosys_open_connections",], 1)


def test_each_source_has_metrics(demo_node):
    samples = scrape_metrics(demo_node)
    failing = ("site", "site/DEMO-MAPLE")
    working = ("site", "site/DEMO-HAZEL")
    assert (samples["infosys_source_success", *failing], samples["infosys_source_success", *working]) == (0, 1)
    assert (samples["infosys_source_stale", *failing], samples["infosys_source_stale", *working]) == (1, 0)
    assert samples["infosys_source_failing_since_timestamp_seconds", *failing] == pytest.approx(time.time(), abs=900)
    assert ("infosys_source_failing_since_timestamp_seconds", *working) not in samples
    assert (samples["infosys_sources", "held"], samples["infosys_sources", "ok"]) == (1, 7)
    assert samples["infosys_source_data_errors", *working] == 1
    assert samples["infosys_source_entries", *failing] == 40
    assert samples["infosys_source_duration_seconds", *working] > 0
    age_key = ("infosys_source_age_seconds", *failing)
    assert scrape_metrics(demo_node)[age_key] > samples[age_key]


def test_scrape_runs_no_provider_and_hung_provider_is_shown_as_overdue(tmp_path):
    write_script(tmp_path / "hung", f"touch {tmp_path}/started; sleep 100")
    providers = "[{command: ./hung, timelimit: 100}]"
    (tmp_path / "node.yaml").write_text(f"gris: {{host_providers: false, providers: {providers}}}")
    with start_node("-c", tmp_path / "node.yaml", http=True) as node:
        assert scrape_metrics(node)["infosys_sources", "idle"] == 1
        assert not (tmp_path / "started").exists()
        assert send_request(node, "/source", name="hung").status == 200
        wait_until((tmp_path / "started").exists)
        wait_until(lambda: scrape_metrics(node)["infosys_sources", "overdue"] == 1)
        assert scrape_metrics(node)["infosys_source_success", "hung", "provider"] == 0
        assert b"failing since" in send_request(node, "/").body


def test_failure_further_down_is_shown_at_replica(demo_node):
    with start_node("--replica-of", demo_node.url, http=True) as replica:
        wait_until(lambda: scrape_metrics(replica)["infosys_sources", "stale"] == 1)
        assert [value for key, value in scrape_metrics(replica).items() if key[0] == "infosys_source_stale"] == [1]
        overview = send_request(replica, "/").body
        assert b">stale</span>" in overview
        assert b"none failing" not in overview


def test_state_directory_error_is_shown_until_writes_succeed(tmp_path):
    site_file = write_file(tmp_path / "site.ldif", build_cluster("A"))
    with start_node("--ldif", site_file) as upstream:
        config = write_config(tmp_path / "node.yaml", state=tmp_path / "state")
        with start_node("-c", config, "--replica-of", upstream.url, http=True) as node:
            assert scrape_metrics(node)["infosys_state_error",] == 0
            # The log must stay below this size, and the saved data must exceed it.
            resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (5000, resource.RLIM_INFINITY))
            write_file(site_file, build_cluster("A", [f"vo{number}" for number in range(2000)]))
            wait_until(lambda: scrape_metrics(node)["infosys_state_error",] == 1)
            for path in "/", "/sources":
                assert b"File too large" in send_request(node, path).body
                remote_page = send_request(node, path, headers=REMOTE_HEADERS).body
                assert b"cannot be written" in remote_page
                assert str(tmp_path).encode() not in remote_page
            resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            write_file(site_file, build_cluster("A"))
            wait_until(lambda: scrape_metrics(node)["infosys_state_error",] == 0)


def test_alerts_and_manual_name_served_metrics(demo_node):
    served = set(re.findall(r"(?m)^# TYPE (infosys_\w+)", send_request(demo_node, "/metrics").body.decode()))
    rules = yaml.safe_load(ALERTS_FILE.read_text())["groups"][0]["rules"]
    used = {name.removesuffix("_bucket") for rule in rules for name in re.findall(r"infosys_\w+", rule["expr"])}
    assert used
    assert used <= served
    assert set(re.findall(r"`(infosys_\w+)", (ROOT / "docs/monitoring.md").read_text())) == served


@pytest.mark.extra
@pytest.mark.peer("promtool")
def test_prometheus_accepts_metrics_and_alerts(demo_node):
    metrics = send_request(demo_node, "/metrics").body.decode()
    for result in (
        run_command("promtool", "check", "metrics", input=metrics),
        run_command("promtool", "check", "rules", ALERTS_FILE),
    ):
        assert result.returncode == 0, result.stdout + result.stderr
