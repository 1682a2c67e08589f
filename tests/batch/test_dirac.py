"""DIRAC's own reader of GLUE 2 finds our CEs. Run it with `bin/test -m extra tests/batch`; it installs DIRAC."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.batch.replay import install_commands, run_provider_in_process
from tests.batch.synthetic import RESPONSE_BUILDERS, VOS_YAML
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.processes import run_command, start_node, wait_until

pytestmark = [pytest.mark.extra, pytest.mark.peer("ldapsearch"), pytest.mark.timeout(900)]

QUERY_SCRIPT = """
import json, sys
from DIRAC.Core.Utilities import Glue2

# DIRAC 9.1 passes an empty attribute name to ldapsearch, for which no server returns attributes.
search = Glue2.ldapsearchBDII
Glue2.ldapsearchBDII = lambda **options: search(**options | {"attr": "*"})
print(json.dumps(Glue2.getGlue2CEInfo("atlas", host=sys.argv[1])))
"""
# The dependencies that DIRAC's GLUE 2 module imports. Some of the others need a compiler and grid libraries.
DIRAC_DEPENDENCIES = (
    "diraccfg",
    "diraccommon",
    "cachetools",
    "psutil",
    "requests",
    "pytz",
    "importlib_resources",
    "importlib_metadata",
    "pydantic",
)
CE_SETTINGS = {
    "slurm": "host: arc.example.org\nendpoints: [{kind: arc}]",
    "htcondor": "host: head.example.org\nendpoints: [{kind: htcondor-ce, url: 'condor://ce1.example.org:9619'},"
    " {kind: htcondor-ce, url: 'condor://ce2.example.org:9619'}, {kind: arc}]",
}


@pytest.fixture
def dirac_python():
    """DIRAC gets a virtual environment of its own, which is kept for the next run."""
    directory = Path(tempfile.gettempdir(), "infosys-packages", "dirac")
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    install_command = [directory / "bin/pip", "install", "--quiet"]
    subprocess.run([*install_command, "--no-deps", "DIRAC"], check=True)
    subprocess.run([*install_command, *DIRAC_DEPENDENCIES], check=True)
    return directory / "bin/python"


def test_dirac_lists_arc_and_htcondor_ce_queues(dirac_python, tmp_path):
    resource_ldif = ""
    for system, settings in CE_SETTINGS.items():
        install_commands(tmp_path / system, RESPONSE_BUILDERS[system]())
        settings_file = write_file(tmp_path / "batch.yaml", f"{VOS_YAML}{settings}\npath: {system}")
        resource_ldif += run_provider_in_process("--system", system, "-c", settings_file, "--publish", "glue2").text
    ce_file = write_config(tmp_path / "ce.yaml", ldif=[write_file(tmp_path / "ce.ldif", resource_ldif)])
    with start_node("-c", ce_file) as ce:
        url_file = write_file(tmp_path / "urls.conf", f"CE {ce.url}/mds-vo-name=resource,o=grid\n")
        site = {"name": "TEST", "urls": url_file}
        with start_node("-c", write_config(tmp_path / "site.yaml", site=site)) as site_node:
            wait_until(lambda: search_entries(site_node.url, "o=glue", "(objectClass=GLUE2ComputingShare)"))
            result = run_command(dirac_python, "-c", QUERY_SCRIPT, f"127.0.0.1:{site_node.port}")
    assert result.returncode == 0, result.stderr
    computing_elements = json.loads(result.stdout.splitlines()[-1])["Value"]["TEST"]["CEs"]
    queues = {
        (host, name): (queue["GlueCEImplementationName"], queue["GlueCEStateStatus"])
        for host, computing_element in computing_elements.items()
        for name, queue in computing_element["Queues"].items()
    }
    assert queues == {
        ("arc.example.org", "nordugrid-slurm-grid"): ("AREX", "production"),
        ("arc.example.org", "nordugrid-slurm-short"): ("AREX", "production"),
        ("head.example.org", "nordugrid-Condor-condor"): ("AREX", "production"),
        ("ce1.example.org", "condor"): ("HTCondorCE", "production"),
        ("ce2.example.org", "condor"): ("HTCondorCE", "production"),
    }
    grid_queue = computing_elements["arc.example.org"]["Queues"]["nordugrid-slurm-grid"]
    assert grid_queue["GlueCEPolicyMaxWallClockTime"] == "4320"
