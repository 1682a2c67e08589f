"""docs/tutorial.md, with the files and the commands that it gives, on a real Slurm with GPUs."""

import json
import os
import re
import shlex
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.batch.slurm import start_slurm_cluster
from tests.support.arc import get_ldap_tool_environment
from tests.support.files import write_file
from tests.support.ldap import search_entries
from tests.support.processes import ROOT, find_free_port, run_command, run_infosys, start_node, wait_until
from tests.support.storage import build_storage_report

PAGE = (ROOT / "docs/tutorial.md").read_text()
SITE_YAML, CE_YAML = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)
(URL_LIST,) = re.findall(r"(?s)```text\n(.*?)```", PAGE)
COMMANDS = "".join(re.findall(r"(?s)```sh\n(.*?)```", PAGE)).splitlines()
SLURM_OPTIONS = {
    "partitions": "PartitionName=gpu Nodes=wn01 Default=YES MaxTime=2-00:00:00 DefaultTime=12:00:00\n",
    "settings": "GresTypes=gpu\n",
    "nodes": {"wn01": "CPUs=8 RealMemory=16000 Gres=gpu:a100:2"},
    "gres": "NodeName=wn01 Name=gpu Type=a100 File=/dev/null,/dev/zero\n",
}


@dataclass
class TutorialSite:
    port: int
    outputs: dict  # by subcommand


@contextmanager
def serve_directory(directory):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Runs the commands in order. Only the addresses are changed, to loopback."""
    directory = tmp_path_factory.mktemp("tutorial")
    ports = {"site.yaml": find_free_port(), "ce.yaml": find_free_port()}
    site_url = f"ldap://127.0.0.1:{ports['site.yaml']}"

    def use_loopback(text):
        return text.replace("ldap://bdii.example.org:2170", site_url).replace("*.example.org", "127.0.0.1")

    with ExitStack() as stack:
        slurm = stack.enter_context(start_slurm_cluster(**SLURM_OPTIONS))
        options = {"cwd": directory, "env": os.environ | {"SLURM_CONF": slurm.env["SLURM_CONF"]}}
        write_file(directory / "srr.json", json.dumps(build_storage_report(time.time())))
        report_server = f"http://127.0.0.1:{stack.enter_context(serve_directory(directory))}"
        write_file(directory / "site-urls.conf", URL_LIST.replace("https://se.example.org", report_server))
        for name, text, host in ("site.yaml", SITE_YAML, "bdii"), ("ce.yaml", CE_YAML, "ce"):
            text = text.replace("0.0.0.0:2170", f"127.0.0.1:{ports[name]}")
            write_file(directory / name, f"{use_loopback(text)}hostname: {host}.example.org\n")
        outputs = {}
        for command in COMMANDS:
            _, subcommand, *arguments = shlex.split(use_loopback(command))
            if subcommand == "serve":
                stack.enter_context(start_node(*arguments, port=ports[arguments[-1]], **options))
                continue
            if subcommand == "status":
                wait_until(lambda: search_entries(site_url, "o=glue", "(objectClass=GLUE2ComputingShare)"))
            result = run_infosys(subcommand, *arguments, **options)
            expected_status = 1 if subcommand == "validate" else 0  # 1 means warnings, and no error
            assert result.returncode == expected_status, command + result.stdout + result.stderr
            outputs[subcommand] = result.stdout
        yield TutorialSite(ports["site.yaml"], outputs)


def test_configuration_is_short():
    assert len((SITE_YAML + CE_YAML).splitlines()) <= 25


def test_commands_show_the_gpu_queue_and_the_storage(site):
    assert site.outputs["status"].startswith("OK")
    assert re.search(r"ce\.example\.org.*gpu", site.outputs["queues"])
    assert "errors 0, warnings 2," in site.outputs["validate"]
    assert "GLUE2StorageServiceCapacityTotalSize: 502500" in site.outputs["search"]


@pytest.mark.parametrize(
    ("base", "object_classes"),
    [
        ("Mds-Vo-name=EXAMPLE-SITE,o=grid", ["GlueSite", "GlueCE", "GlueSE"]),
        ("GLUE2DomainID=EXAMPLE-SITE,o=glue", ["GLUE2AdminDomain", "GLUE2ComputingService", "GLUE2StorageService"]),
    ],
)
def test_site_has_both_glue_models(site, base, object_classes):
    for object_class in object_classes:
        assert len(search_entries(f"ldap://127.0.0.1:{site.port}", base, f"(objectClass={object_class})")) == 1


# No package registry has glue-validator, so CI cannot install it.
@pytest.mark.extra
@pytest.mark.peer("glue-validator")
def test_glue_validator_reports_no_error(site, tmp_path):
    command = re.search(r"(?m)^    (glue-validator .*)", PAGE)[1]
    # glue-validator calls ldapsearch with -h and -p.
    environment = get_ldap_tool_environment(tmp_path)
    result = run_command(
        *shlex.split(command.replace("bdii.example.org", "127.0.0.1").replace("2170", str(site.port))), env=environment
    )
    assert re.search(r"errors 0, warnings \d+", result.stdout), result.stdout + result.stderr
