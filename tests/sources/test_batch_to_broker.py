"""The whole chain, in separate processes: a real Slurm, a GRIS, two GIIS levels, and there arcinfo and matchmaking."""

import json
import re

import pytest

from tests.batch.slurm import USERS_BY_VO, start_slurm_cluster
from tests.security.pki import CertificateAuthority
from tests.sources.helpers import search_source_statuses
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.processes import run_command, run_infosys, start_node, wait_for_value, wait_until

pytestmark = pytest.mark.peer("arcinfo")
QUEUES = {"grid", "long", "dteam.sdj", "stopped"}
OPEN_POLICY = "(Mds-Service-hn=127.0.0.1)"


def build_registration(receiver, vo_name, **settings):
    return {
        "giis": f"{receiver.url}/Mds-Vo-name={vo_name},o=grid",
        "regperiod": 0.5,
        "ttl": 4,
        "cachettl": 1,
    } | settings


def search_share_queues(node):
    shares = search_entries(node.url, "o=glue", "(objectClass=GLUE2ComputingShare)").values()
    return {share["GLUE2ComputingShareMappingQueue"][0] for share in shares}


def test_slurm_queues_reach_arcinfo_and_matchmaking_through_two_giises(tmp_path, stack):
    def start_level(name, http=False, **settings):
        config = write_config(tmp_path / f"{name}.yaml", **settings)
        return stack.enter_context(start_node("-c", config, http=http, env=slurm.env))

    slurm = stack.enter_context(start_slurm_cluster())
    top = start_level("top", http=True, giis={"name": "grid", "policy": OPEN_POLICY})
    to_top = build_registration(top, "grid", suffix="Mds-Vo-name=EXAMPLE,o=grid", ttl=60)
    giis = start_level("giis", giis={"name": "EXAMPLE", "policy": OPEN_POLICY}, register=to_top)
    batch = {"system": "slurm", "vos": USERS_BY_VO, "endpoints": [{"kind": "arc", "url": "https://localhost/arex"}]}
    gris = start_level("ce", hostname="localhost", batch=batch, register=build_registration(giis, "EXAMPLE"))
    wait_for_value(lambda: search_share_queues(top), QUEUES)

    ca = CertificateAuthority(tmp_path / "ca")
    environment = ca.get_environment(ca.issue_user("Alice Test").create_proxy()) | {"HOME": str(tmp_path)}
    interface = "org.ogf.glue.emies.resourceinfo"
    result = run_command("arcinfo", "-l", "-I", interface, "-c", f"{top.http_url}/arex", env=environment)
    assert set(re.findall(r"Mapping queue: (\S+)", result.stdout)) == QUEUES, result.stderr

    # Only `grid` has this limit. The node matches the job for an HTTP URL, and the command for an LDAP URL.
    requirements = "other.GLUE2.Computing.Share.MaxWallTime == 259200"
    job = write_file(tmp_path / "job.jdl", f'Executable = "x"; Requirements = {requirements};')
    for url in top.http_url, top.url:
        result = run_infosys("match", "--url", url, "--vo", "atlas", "--json", job)
        assert result.returncode == 0, result.stderr
        assert [(match["site"], match["queue"]) for match in json.loads(result.stdout)["matches"]] == [
            ("EXAMPLE", "grid")
        ]

    # GLUE 1.3 and GLUE 2 are under different DNs here, but describe the same queues of the same site.
    queues = json.loads(run_infosys("queues", "--url", top.url, "--json").stdout)["queues"]
    assert sorted((queue["site"], queue["name"]) for queue in queues) == [("EXAMPLE", name) for name in sorted(QUEUES)]

    gris.process.kill()
    wait_for_value(lambda: (search_share_queues(giis), search_share_queues(top)), (set(), set()))
    assert search_entries(top.url, "o=grid", "(objectClass=GlueCE)") == {}


@pytest.mark.extra
def test_ce_gives_the_same_entries_at_a_site_whether_it_registers_or_is_listed(tmp_path, stack):
    def start_level(name, **settings):
        config = write_config(tmp_path / f"{name}.yaml", hostname="localhost", service_record=False, **settings)
        return stack.enter_context(start_node("-c", config, env=slurm.env))

    def search_dns(site):
        return search_entries(site.url, "o=grid").keys() | search_entries(site.url, "o=glue").keys()

    slurm = stack.enter_context(start_slurm_cluster())
    receiving_site = start_level("receiving", site={"name": "EXAMPLE", "policy": OPEN_POLICY})
    ce = start_level("ce", batch={"system": "slurm"}, register=build_registration(receiving_site, "EXAMPLE", ttl=60))
    write_file(tmp_path / "urls", f"CE {ce.url}/mds-vo-name=resource,o=grid\n")
    listing_site = start_level("listing", site={"name": "EXAMPLE", "urls": "urls"})
    for site in receiving_site, listing_site:
        wait_until(lambda site=site: search_share_queues(site) == QUEUES)
        assert len(search_entries(site.url, "Mds-Vo-name=EXAMPLE,o=grid", "(objectClass=GlueCE)")) == len(QUEUES)
        assert {status["State"] for status in search_source_statuses(site.url).values()} == {"ok"}
    assert search_dns(receiving_site) == search_dns(listing_site)
