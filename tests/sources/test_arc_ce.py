"""Pulling from the real information system of an ARC-CE, and replacing it. The stock programs are the reference."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.sources.helpers import search_source_statuses
from tests.support.arc import ArcSystem, create_arc_system, needs_arc, run_stock_pull
from tests.support.files import write_file
from tests.support.installation import create_public_installation
from tests.support.ldap import search_entries
from tests.support.ldif import RESOURCE_SUFFIX
from tests.support.processes import run_command, run_in_background, start_node, wait_for_value, wait_until

pytestmark = needs_arc

SITE_BASES = ("Mds-Vo-name=SITE,o=grid", "GLUE2DomainID=SITE,o=glue")
# These differ between two runs of a provider.
VOLATILE_ATTRIBUTES = {"mds-validfrom", "mds-validto"}


@dataclass
class StockResults:
    """What was observed while ARC's own slapd and bdii-update ran."""

    arc: ArcSystem
    entries: dict
    pulled_dns: set  # by the stock pull provider
    infosys_site_dns: set
    check_result: object
    is_fifo_unchanged: bool


def normalize_dn(dn):
    return re.sub(r"\\(3d|2c|2b)|\\([=,+])", "_", dn.lower()).replace(", ", ",")


def dump_entries(url, bases=("o=grid", "o=glue")):
    entries = {}
    for base in bases:
        for dn, attributes in search_entries(url, base).items():
            entries[normalize_dn(dn)] = {
                name.lower(): sorted(values)
                for name, values in attributes.items()
                if name.lower() not in VOLATILE_ATTRIBUTES
            }
    return entries


def pull_with_stock_provider(arc, directory):
    ldif = run_stock_pull(directory, f"{arc.url}/{RESOURCE_SUFFIX}", "SITE")
    return {normalize_dn(dn) for dn in re.findall(r"(?m)^dn: (.*)", ldif)}


def pull_with_infosys(arc, directory):
    url_list = write_file(directory / "urls", f"CE {arc.url}/{RESOURCE_SUFFIX}\n")
    config = write_file(
        directory / "site.yaml", f"site: {{name: SITE, urls: {url_list}, publish: false}}\nservice_record: false"
    )
    with start_node("-c", config) as site:
        wait_until(lambda: search_source_statuses(site.url)["resource/CE"]["State"] == "ok")
        return set(dump_entries(site.url, SITE_BASES))


@pytest.fixture(scope="module")
def public_infosys():
    with create_public_installation() as directory:
        yield directory / "bin/infosys"


@pytest.fixture(scope="module")
def stock(public_infosys, tmp_path_factory):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        arc = create_arc_system(Path(name))
        with arc.run_stock_bdii():
            fifo_status = arc.fifo.stat()
            check_result = run_command(public_infosys, "check", "--bdii-conf", arc.bdii_conf, "--no-validate")
            results = StockResults(
                arc=arc,
                check_result=check_result,
                is_fifo_unchanged=arc.fifo.stat() == fifo_status,
                entries=dump_entries(arc.url),
                pulled_dns=pull_with_stock_provider(arc, tmp_path_factory.mktemp("stock")),
                infosys_site_dns=pull_with_infosys(arc, tmp_path_factory.mktemp("site")),
            )
        yield results


def test_site_pulls_the_same_dns_as_the_stock_provider(stock):
    assert len(stock.pulled_dns) > 20
    assert any(dn.startswith("glueceuniqueid=") for dn in stock.pulled_dns)
    assert stock.infosys_site_dns == stock.pulled_dns | set(map(normalize_dn, SITE_BASES))


def test_check_reads_the_providers_without_disturbing_the_running_bdii(stock):
    assert stock.is_fifo_unchanged
    for name in ("arc-nordugrid-bdii-ldif", "arc-glue-bdii-ldif"):
        assert re.search(rf"(ok|faults) +provider/{name}: [1-9]", stock.check_result.stdout), stock.check_result


def test_takeover_serves_the_same_entries_and_follows_a_rex(stock, public_infosys, tmp_path):
    arc = stock.arc
    with run_in_background([public_infosys, "serve", "--bdii-conf", arc.bdii_conf]):
        wait_until(lambda: " ready: " in arc.log_file.read_text())
        wait_for_value(lambda: dump_entries(arc.url), stock.entries)
        assert pull_with_stock_provider(arc, tmp_path) == stock.pulled_dns
        assert pull_with_infosys(arc, tmp_path) == stock.infosys_site_dns
        runtime_conf = arc.directory / "runtime.conf"
        runtime_conf.write_text(runtime_conf.read_text().replace("queue:grid", "queue:renamed"))
        provider_log = write_file(arc.directory / "infoprovider.log", "", 0o666)
        arc.run_information_provider()
        wait_until(lambda: search_entries(arc.url, "o=glue", "(GLUE2ComputingShareMappingQueue=renamed)"))
        assert "wrote to stderr" not in arc.log_file.read_text()
        assert "Failed to notify" not in provider_log.read_text()
