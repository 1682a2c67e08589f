"""A node with a `batch` section, on a real Slurm, below each kind of aggregator."""

import os
import re

import pytest

from tests.batch.slurm import start_slurm_cluster
from tests.sources.helpers import search_queue_states, search_source_statuses
from tests.support.arc import ARC_DIRECTORY, run_stock_pull
from tests.support.files import write_config, write_file, write_script
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, RESOURCE_SUFFIX, build_queue
from tests.support.processes import ROOT, find_free_port, run_infosys, start_node, wait_for_value

PARTITIONS = "PartitionName=grid Nodes=wn01 Default=YES MaxTime=60\n"
EXPECTED_COUNTS = {"GlueCE": 1, "GLUE2ComputingService": 1}


@pytest.fixture(scope="module")
def slurm_environment():
    with start_slurm_cluster(PARTITIONS) as slurm:
        yield os.environ | {"SLURM_CONF": slurm.env["SLURM_CONF"]}


@pytest.fixture(scope="module")
def compute_element(slurm_environment):
    with start_node("--batch", "slurm", env=slurm_environment) as node:
        yield node


def count_entries(url, glue1_base="o=grid", glue2_base="o=glue"):
    return {
        "GlueCE": len(search_entries(url, glue1_base, "(objectClass=GlueCE)")),
        "GLUE2ComputingService": len(search_entries(url, glue2_base, "(objectClass=GLUE2ComputingService)")),
    }


def test_queues_are_stored_once_and_name_the_node_address(compute_element):
    assert count_entries(compute_element.url) == EXPECTED_COUNTS
    (queue,) = search_entries(compute_element.url, RESOURCE_SUFFIX, "(objectClass=GlueCE)").values()
    assert queue["GlueCEStateStatus"] == ["Production"]
    assert f":{compute_element.port}/" in queue["GlueInformationServiceURL"][0]


def test_alias_resolves_descendants_and_omits_mds_entries(compute_element):
    url = compute_element.url
    (queue_dn,) = search_entries(url, LOCAL_SUFFIX, "(objectClass=GlueCE)")
    assert queue_dn in search_entries(url, queue_dn.replace(LOCAL_SUFFIX, "mds-vo-name=RESOURCE, o=grid"))
    assert search_entries(url, LOCAL_SUFFIX, "(objectClass=MdsJobQueue)")
    assert not search_entries(url, RESOURCE_SUFFIX, "(objectClass=MdsJobQueue)")


@pytest.mark.parametrize("base", [RESOURCE_SUFFIX, LOCAL_SUFFIX])
def test_site_pulls_both_models(compute_element, tmp_path, base):
    url_list = write_file(tmp_path / "urls", f"CE {compute_element.url}/{base}\n")
    with start_node("--site", "S", "--site-urls", url_list) as site:
        wait_for_value(
            lambda: count_entries(site.url, "Mds-Vo-name=S,o=grid", "GLUE2DomainID=S,o=glue"), EXPECTED_COUNTS
        )
        assert search_source_statuses(site.url)["resource/CE"]["State"] == "ok"


@pytest.mark.peer(f"{ARC_DIRECTORY}/glite-info-provider-ldap", "ldapsearch")
@pytest.mark.parametrize("base", ["mds-vo-name=resource,o=grid", "mds-vo-name=local,o=grid"])
def test_stock_site_provider_pulls_both_models(compute_element, tmp_path, base):
    ldif = run_stock_pull(tmp_path, f"{compute_element.url}/{base}", "S")
    assert len(re.findall(r"(?mi)^dn: GlueCEUniqueID=[^,]+,mds-vo-name=S,o=grid$", ldif)) == 1
    assert len(re.findall(r"(?mi)^dn: GLUE2ServiceID=[^,]+,GLUE2GroupID=resource,GLUE2DomainID=S,o=glue$", ldif)) == 1


def test_giis_gets_both_models_from_a_file_that_also_lists_the_provider(slurm_environment, tmp_path):
    port = find_free_port()
    config = write_config(
        tmp_path / "ce.yaml",
        batch={"system": "slurm", "layout": "gris"},
        gris={"host_providers": False, "providers": {"command": f"infosys provide batch -c {tmp_path}/ce.yaml"}},
        register={"giis": f"ldap://127.0.0.1:{port}/Mds-Vo-name=site,o=grid"},
    )
    giis_config = write_config(tmp_path / "giis.yaml", giis={"policy": "(Mds-Service-hn=127.0.0.1)"})
    with start_node("-c", giis_config, port=port) as giis, start_node("-c", config, env=slurm_environment) as node:
        wait_for_value(lambda: count_entries(giis.url), EXPECTED_COUNTS)
        assert list(search_source_statuses(node.url)) == ["batch"]


def test_example_configuration_passes_check(slurm_environment):
    result = run_infosys("check", "-c", ROOT / "conf/ce.yaml", "--user", "root", env=slurm_environment)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"(?m)^ok +batch: [1-9]", result.stdout)


def test_queues_join_other_entries_under_resource(slurm_environment, tmp_path):
    ldif = write_file(tmp_path / "static.ldif", build_queue("static"))
    with start_node("--batch", "slurm", "--ldif", ldif, env=slurm_environment) as node:
        assert count_entries(node.url, RESOURCE_SUFFIX)["GlueCE"] == 2
        assert count_entries(node.url, LOCAL_SUFFIX)["GlueCE"] == 1


def test_unreadable_batch_system_is_not_reported_as_healthy(tmp_path):
    for command in ("scontrol", "sinfo", "squeue"):
        write_script(tmp_path / command, "exit 1")
    batch = {"system": "slurm", "path": tmp_path, "queues": {"grid": {}}}
    with start_node("-c", write_config(tmp_path / "ce.yaml", batch=batch, gris={"host_providers": False})) as node:
        assert list(search_queue_states(node.url).values()) == ["Closed"]
        assert search_source_statuses(node.url)["batch"]["State"] == "partial"
