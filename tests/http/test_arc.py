"""Debian's ARC client against a GRIS on a real Slurm, over HTTP, HTTPS and LDAP."""

import re
from types import SimpleNamespace

import pytest

from tests.batch.slurm import VOS_YAML, start_slurm_cluster
from tests.security.pki import CertificateAuthority
from tests.support.files import write_file
from tests.support.ldif import build_glue2_entity
from tests.support.processes import BIN, find_free_port, run_command, start_node

pytestmark = pytest.mark.peer("arcinfo", "arcsub", "arcemiestest")

EMI_ES = "org.ogf.glue.emies.resourceinfo"
REST = "org.nordugrid.arcrest"
LDAP = "org.nordugrid.ldapglue2"
# Of the cluster's queues, only `long` allows more than three days.
LONG_JOB = """<ActivityDescription xmlns="http://www.eu-emi.eu/es/2010/12/adl">
  <Application><Executable><Path>/bin/true</Path></Executable></Application>
  <Resources><WallTime>400000</WallTime></Resources>
</ActivityDescription>"""
NODE_CONFIG = """\
user: root
ldif: [{directory}/endpoint.ldif]
https: ["127.0.0.1:{port}"]
tls: {{certificate: {host.certificate}, key: {host.key}, ca_folder: {ca.ca_directory}}}
gris:
  host_providers: false
  providers:
    - command: {bin}/infosys provide batch --config {directory}/node.yaml
      environment: {{SLURM_CONF: {slurm.directory}/slurm.conf}}
batch:
  state_file: {directory}/batch.json
  system: slurm
  layout: gris
  host: localhost
  endpoints: [{{kind: arc, url: "https://localhost:{port}/arex"}}]
  {vos}"""


@pytest.fixture(scope="module")
def slurm():
    with start_slurm_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def arc(tmp_path_factory, slurm):
    directory = tmp_path_factory.mktemp("arc")
    port = find_free_port()
    ca = CertificateAuthority(directory / "ca")
    (directory / "node.yaml").write_text(
        NODE_CONFIG.format(
            port=port, host=ca.issue_host(), ca=ca, bin=BIN, directory=directory, vos=VOS_YAML, slurm=slurm
        )
    )
    # arcemiestest requires the service to have an EMI-ES endpoint.
    endpoint = {"URL": f"https://localhost:{port}/arex", "InterfaceName": EMI_ES, "HealthState": "ok"}
    endpoint |= {"Capability": "information.discovery.resource", "ServiceForeignKey": "localhost_ComputingElement"}
    attributes = {f"Endpoint{name}": value for name, value in endpoint.items()}
    write_file(directory / "endpoint.ldif", build_glue2_entity("Endpoint", "info", **attributes))
    (directory / "job.adl").write_text(LONG_JOB)
    environment = ca.get_environment(ca.issue_user("Alice Test").create_proxy()) | {"HOME": str(directory)}

    def run_client(program, *arguments):
        return run_command(program, *arguments, env=environment, cwd=directory)

    with start_node("-c", directory / "node.yaml", http=True) as node:
        urls = {
            "http": f"{node.http_url}/arex",
            "https": f"https://localhost:{port}/arex",
            "ldap": f"{node.url}/o=glue",
        }
        yield SimpleNamespace(run_client=run_client, urls=urls)


ALL_INTERFACES = pytest.mark.parametrize(
    ("interface", "scheme"), [(EMI_ES, "http"), (EMI_ES, "https"), (REST, "http"), (REST, "https"), (LDAP, "ldap")]
)


@ALL_INTERFACES
def test_arcinfo_lists_queues(arc, interface, scheme):
    result = arc.run_client("arcinfo", "-l", "-I", interface, "-c", arc.urls[scheme])
    assert result.returncode == 0, result.stderr
    assert set(re.findall(r"Mapping queue: (\S+)", result.stdout)) == {"grid", "long", "dteam.sdj", "stopped"}


@ALL_INTERFACES
def test_arcsub_selects_only_queue_that_fits_job(arc, interface, scheme):
    result = arc.run_client("arcsub", "--dumpdescription", "-I", interface, "-c", arc.urls[scheme], "job.adl")
    assert re.findall(r"QueueName>([^<]+)</", result.stdout) == ["long"], result.stdout + result.stderr


def test_arcemiestest_passes(arc):
    result = arc.run_client("arcemiestest", "ivalidate", arc.urls["https"])
    # It then crashes, as it also does against A-REX.
    assert "Resource description query validation passed" in result.stderr, result.stderr
