"""Both commands and POST /match, as users run them."""

import json
import os
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.batch.slurm import VOS_YAML, start_slurm_cluster
from tests.broker.grid import format_ce, format_se, get_ce_id
from tests.support.processes import BIN, find_free_port, run_command, run_infosys, start_node, wait_until

BAR = "=" * 74
GRID = format_ce("a", CEStateEstimatedResponseTime=15, close=["x"]) + format_ce("b", CEInfoTotalCPUs=4) + format_se("x")


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("GLITE_WMS_WMPROXY_ENDPOINT", "LCG_GFAL_INFOSYS"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "grid.ldif").write_text(GRID)
    (tmp_path / "job.jdl").write_text("Rank = -other.GlueCEStateEstimatedResponseTime / 2.0;")
    return tmp_path


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    directory = tmp_path_factory.mktemp("node")
    (directory / "grid.ldif").write_text(GRID)
    (directory / "replicas.yaml").write_text("files: {f: 'srm://x/f'}")
    (directory / "node.yaml").write_text("ldif: grid.ldif\nmatchmaking: {catalogue: replicas.yaml}\n")
    with start_node("-c", directory / "node.yaml", http=True) as server:
        server.directory = directory
        yield server


def run_list_match(*arguments, **options):
    return run_command(BIN / "glite-wms-job-list-match", *arguments, **options)


def post_job(node, job, query="vo=atlas"):
    try:
        with urllib.request.urlopen(f"{node.http_url}/match?{query}", job.encode(), timeout=30) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_match_prints_table_and_explanation(directory):
    result = run_infosys("match", "job.jdl", "--vo", "atlas", "--ldif", "grid.ldif", "--ce", "a:")
    lines = result.stdout.splitlines()
    assert [line.split() for line in lines[1:4]] == [
        ["0", get_ce_id("b"), "S", "pbs", "long", "b:8443/cream-pbs"],
        ["-7.5", get_ce_id("a"), "S", "pbs", "long", "a:8443/cream-pbs"],
        ["Pick:", get_ce_id("b")],
    ]
    assert lines[-1] == f"{get_ce_id('a')} matches with rank -7.5"


def test_list_match_prints_wms_listing(directory):
    result = run_list_match("-a", "--noint", "--rank", "--vo", "atlas", "--ldif", "grid.ldif", "job.jdl")
    head = f"{BAR}\n\n\t\t     COMPUTING ELEMENT IDs LIST \n"
    head += " The following CE(s) matching your job requirements have been found:\n\n\t*CEId*"
    rows = f" - {get_ce_id('b'):65}0\n - {get_ce_id('a'):65}-7\n"
    assert (result.stdout, result.stderr) == (f"{head}{' ' * 51}*Rank*\n\n{rows}\n{BAR}\n\n\n", "")
    run_list_match("-o", "out", "--vo", "atlas", "--ldif", "grid.ldif", "job.jdl")
    assert (directory / "out").read_text() == f"{head}\n - {get_ce_id('b')}\n - {get_ce_id('a')}\n\n{BAR}\n\n\n"


def test_no_match_exits_with_0_and_prints_reason(directory):
    result = run_list_match("--vo", "cms", "--ldif", "grid.ldif", "job.jdl")
    assert result.returncode == 0
    assert result.stdout.splitlines()[1] == "No Computing Element matching your job requirements has been found!"
    assert "admit VO cms" in result.stderr
    report = json.loads(run_list_match("--json", "--vo", "cms", "--ldif", "grid.ldif", "job.jdl").stdout)
    assert (report["result"], report["ceid"], report["rank"], report["matches"]) == ("success", [], [], [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ldif", "grid.ldif", "grid.ldif"], "grid.ldif:1:3: expected '='"),
        (["--ldif", "grid.ldif", "missing.jdl"], "missing.jdl: No such file"),
        (["--bogus", "job.jdl"], "No such option"),
        (["job.jdl"], "--endpoint"),
        (["-e", f"http://127.0.0.1:{find_free_port()}", "job.jdl"], "Connection refused"),
    ],
)
def test_errors_exit_with_1(directory, arguments, cause):
    result = run_list_match("--vo", "atlas", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_files_ldap_and_http_agree_on_collection_with_files(directory, node):
    (directory / "all.jdl").write_text('Type = "Collection"; Nodes = {[File = "job.jdl"], [CpuNumber = 2]}')
    sources = ["--ldif", "grid.ldif"], ["--url", node.url], ["--url", node.http_url]
    local, *others = (
        run_infosys("match", "all.jdl", "--vo=atlas", "--json", "--explain", *item).stdout for item in sources
    )
    assert [item["rank"] for item in json.loads(local)["nodes"]] == [[0, -7.5], [0]]
    assert [json.loads(other.lower()) for other in others] == [json.loads(local.lower())] * 2


def test_list_match_reads_wms_configuration_and_environment(directory, node):
    defaults = 'VirtualOrganisation = "atlas"; JdlDefaultAttributes = [Requirements = other.GlueCEInfoTotalCPUs > 1]'
    (directory / "wms.conf").write_text(f'[WmsClient = [WMProxyEndpoints = {{"{node.http_url}"}}; {defaults}]]')
    assert json.loads(run_list_match("--json", "-c", "wms.conf", "job.jdl").stdout)["ceid"] == [get_ce_id("b")]
    environment = os.environ | {"LCG_GFAL_INFOSYS": f"127.0.0.1:{node.port}"}
    assert get_ce_id("a") in run_list_match("--vo", "atlas", "job.jdl", env=environment).stdout


@pytest.mark.parametrize(
    ("job", "query", "cause"),
    [
        ("Rank = ;", "vo=atlas", "job:1:8: expected a value"),
        ("Rank = 1", "vo=atlas&limit=0", "limit"),
        ("Rank = 1", "vo=atlas&catalogue=x", "the parameters are"),
        ('Type = "Collection"; Nodes = {[File = "grid.ldif"]}', "vo=atlas", "no file is read here"),
    ],
)
def test_invalid_request_gets_400(node, job, query, cause):
    status, body = post_job(node, job, query)
    assert status == 400
    assert cause in body["error"]


def test_node_reloads_changed_catalogue(node):
    job = 'InputData = "f"; DataAccessProtocol = "gsiftp"'
    assert post_job(node, job)[1]["ceid"] == [get_ce_id("a")]
    (node.directory / "replicas.yaml").write_text("files: {f: 'gsiftp://b/file'}")
    plan = post_job(node, job, "vo=atlas&copies=2")[1]["plan"]
    assert [(item["ce"], item["local"]) for item in plan["files"]["f"]] == [(get_ce_id("b"), True)] * 2


def test_other_jobs_are_matched_while_expensive_job_runs(node):
    expensive = "false"
    for _ in range(16):
        expensive = f"anyMatch({{[a = 1], [a = 2]}}, {expensive} || random(1) > target.a)"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(post_job, node, f"Requirements = !{expensive}")
        response_count = 0
        while not running.done():
            assert post_job(node, "Rank = 1")[0] == 200
            response_count += 1
            time.sleep(0.005)
    assert running.result()[0] in (200, 400)
    assert response_count > 10


def test_filling_slurm_partition_changes_ranking_at_giis(directory):
    partitions = "PartitionName=alpha Nodes=wn01 Default=YES MaxCPUsPerNode=4\nPartitionName=beta Nodes=wn01\n"
    (directory / "job.jdl").write_text("Rank = -other.GlueCEStateWaitingJobs;")
    (directory / "giis.yaml").write_text("giis: [{name: site, policy: ['(Mds-Service-hn=127.0.0.1)']}]")
    with start_slurm_cluster(partitions) as slurm, start_node("-c", "giis.yaml", http=True) as giis:
        provider = {
            "command": f"{BIN}/infosys provide batch --config {directory}/gris.yaml",
            "cachetime": 0,
            "environment": {name: slurm.env[name] for name in ("SLURM_CONF", "XDG_STATE_HOME")},
        }
        (directory / "gris.yaml").write_text(
            f"user: root\ngris: {{host_providers: false, providers: [{provider}]}}\n"
            f"register: [{{giis: '{giis.url}/Mds-Vo-name=site,o=grid', cachettl: 0}}]\n"
            f"batch:\n  system: slurm\n  layout: gris\n  {VOS_YAML}"
        )

        def fetch_ranking():
            result = run_infosys("match", "job.jdl", "--vo", "atlas", "--url", giis.http_url, "--json")
            assert result.returncode == 0, result.stderr
            return [(item["queue"], item["batch_system"]) for item in json.loads(result.stdout)["matches"]]

        with start_node("-c", "gris.yaml"):
            assert wait_until(fetch_ranking) == [("alpha", "slurm"), ("beta", "slurm")]
            for _ in range(2):
                slurm.submit_job("--partition=alpha", "--ntasks=4")
            slurm.wait_for_running_jobs(1)
            wait_until(lambda: fetch_ranking() == [("beta", "slurm"), ("alpha", "slurm")], 60)
