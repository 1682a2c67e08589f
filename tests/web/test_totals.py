"""The overview's totals, and their computation in the background."""

import sys

from infosys.directory.view import finish
from infosys.server.web.totals import JobCounts, compute_grid_totals
from tests.http.support import build_cluster, load_view
from tests.support.files import write_file
from tests.support.ldif import build_queue, build_record
from tests.support.processes import start_node, wait_until

# Starts a node that logs each site whose totals it computes.
LOGGING_NODE = """
import sys
from infosys.cli import main
from infosys.server.web import totals

def log_and_compute(site, *arguments, compute=totals._compute_site_totals):
    print(f"counted <{site.name}>", file=sys.stderr, flush=True)
    return compute(site, *arguments)

totals._compute_site_totals = log_and_compute
main()
"""


def compute_totals(*records):
    return finish(compute_grid_totals(load_view(*records), now=0))


def build_ce(name, site="local", vos=("atlas",), running=0, host="ce.org", **attributes):
    rules = [f"VO:{vo}" for vo in vos]
    attributes |= {"GlueCEName": name, "GlueCEAccessControlBaseRule": rules, "GlueCEStateRunningJobs": running}
    return build_queue(f"{host}:2119/jobmanager-pbs-{name}", f"Mds-Vo-name={site},o=grid", **attributes)


def test_jobs_count_for_vo_only_if_they_are_exclusively_its_own():
    viewed = build_ce("viewed", vos=["atlas", "cms"], running=100)
    attributes = {"GlueCEAccessControlBaseRule": "VO:atlas", "GlueCEStateRunningJobs": 20}
    totals = compute_totals(
        build_ce("shared", vos=["atlas", "cms"], running=100),
        viewed,
        build_record(f"GlueVOViewLocalID=a,{viewed.dn}", "GlueVOView", **attributes),
        build_ce("own", vos=["cms"], running=3),
    )
    assert totals.jobs.running == 203
    assert {vo: jobs.running for vo, jobs in totals.jobs_by_vo.items()} == {"atlas": 20, "cms": 3}


def test_batch_queue_behind_two_ces_counts_once():
    first = build_ce("long", running=7)
    assert compute_totals(first, build_ce("long", running=7, host="ce2.org")).jobs.running == 7
    assert compute_totals(first, build_ce("long", running=8, host="ce2.org")).jobs.running == 15
    assert compute_totals(first, build_ce("long", vos=["cms"], running=7, host="ce2.org")).jobs.running == 14
    # CEs on one cluster sample its queue at different times.
    cluster = build_record("GlueClusterUniqueID=c,Mds-Vo-name=local,o=grid", "GlueCluster")
    nodes = build_record(f"GlueSubClusterUniqueID=s,{cluster.dn}", "GlueSubCluster")
    ces = [build_ce("long", running=n, host=f"ce{n}.org", GlueForeignKey="GlueClusterUniqueID=c") for n in (7, 8)]
    totals = compute_totals(cluster, nodes, *ces)
    assert (totals.queue_count, totals.jobs.running) == (2, 7)


def test_node_that_is_its_own_index_counts_its_queues_once():
    totals = compute_totals(build_ce("long", running=2), build_ce("long", "site", running=1), build_ce("long", "vo"))
    assert (totals.site_count, totals.queue_count, totals.jobs) == (1, 1, JobCounts(2, 0))


def test_totals_are_computed_without_request_and_only_for_changed_sites(tmp_path):
    for site in "A", "B":
        write_file(tmp_path / f"{site}.ldif", build_cluster(site))
    with start_node("--ldif", tmp_path, http=True, program=(sys.executable, "-c", LOGGING_NODE)) as node:
        wait_until(lambda: "counted <B>" in node.log)
        write_file(tmp_path / "B.ldif", build_cluster("B", FreeSlots=6))
        wait_until(lambda: node.log.count("counted <B>") == 2)
        assert node.log.count("counted <A>") == 1
