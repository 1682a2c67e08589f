"""A real A-REX, pulled over REST and over its own LDAP server."""

import tempfile
from pathlib import Path

import pytest

from tests.security.pki import CertificateAuthority
from tests.sources.helpers import search_source_statuses
from tests.support.arc import create_arc_system, needs_arc
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.processes import (
    find_free_port,
    is_listening,
    run_in_background,
    start_node,
    wait_for_value,
    wait_until,
)

pytestmark = [*needs_arc, pytest.mark.peer("arched")]

# Only the web service, on loopback. It serves info.xml from the control directory, and starts no job manager.
ARCHED_CONFIGURATION = """\
<ArcConfig xmlns="http://www.nordugrid.org/schemas/ArcConfig/2007"
    xmlns:tcp="http://www.nordugrid.org/schemas/ArcMCCTCP/2007" xmlns:arex="http://www.nordugrid.org/schemas/a-rex/Config">
  <Server><PidFile>{directory}/arched.pid</PidFile><Logger><File>{directory}/arched.log</File></Logger></Server>
  <ModuleManager><Path>/usr/lib/arc</Path></ModuleManager>
  {plugins}
  <Chain>
    <Component name="tcp.service" id="tcp">
      <next id="tls"/>
      <tcp:Listen><tcp:Interface>127.0.0.1</tcp:Interface><tcp:Port>{port}</tcp:Port></tcp:Listen>
    </Component>
    <Component name="tls.service" id="tls">
      <next id="http"/>
      <CertificatePath>{host.certificate}</CertificatePath><KeyPath>{host.key}</KeyPath>
      <CACertificatesDir>{ca.ca_directory}</CACertificatesDir>
    </Component>
    <Component name="http.service" id="http"><next id="plexer"/></Component>
    <Plexer name="plexer.service" id="plexer"><next id="a-rex">^/arex</next></Plexer>
    <Service name="a-rex" id="a-rex">
      <arex:gmconfig>{directory}/arex.conf</arex:gmconfig><arex:gmrun>none</arex:gmrun>
    </Service>
  </Chain>
</ArcConfig>
"""
PLUGINS = "".join(f"<Plugins><Name>{name}</Name></Plugins>" for name in ("mcctcp", "mcctls", "mcchttp", "arex"))


def search_services(site):
    """Leave out the documented differences: empty groups, and a benchmark's foreign key."""
    base = "GLUE2GroupID=services,GLUE2DomainID=EXAMPLE,o=glue"
    entries = search_entries(site.url, base, "(!(objectClass=GLUE2Group))")
    for entry in entries.values():
        entry.pop("GLUE2BenchmarkExecutionEnvironmentForeignKey", None)
    return {dn: {name: set(values) for name, values in entry.items()} for dn, entry in entries.items()}


def test_rest_and_ldap_give_the_same_entries(tmp_path, stack):
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    directory.chmod(0o755)
    arc = create_arc_system(directory)
    ca = CertificateAuthority(tmp_path / "ca")
    host = ca.issue_host()
    port = find_free_port()

    def start_site(name, url):
        site = {"name": "EXAMPLE", "urls": write_file(tmp_path / f"{name}-urls", f"CE {url}\n")}
        tls = {"certificate": host.certificate, "key": host.key, "ca_folder": ca.ca_directory}
        config = write_config(tmp_path / f"{name}.yaml", site=site, tls=tls, pull={"interval": 0.5})
        return stack.enter_context(start_node("-c", config))

    stack.enter_context(arc.run_stock_bdii())
    # This block lets a client that is mapped to no account read the information.
    write_file(directory / "arex.conf", (directory / "runtime.conf").read_text() + "[arex/ws/publicinfo]\n")
    configuration = ARCHED_CONFIGURATION.format(directory=directory, plugins=PLUGINS, port=port, host=host, ca=ca)
    stack.enter_context(run_in_background(["arched", "-f", "-c", write_file(directory / "arched.xml", configuration)]))
    wait_until(lambda: is_listening(port))

    rest_site = start_site("rest", f"arc+https://127.0.0.1:{port}/arex")
    ldap_site = start_site("ldap", f"{arc.url}/mds-vo-name=resource,o=grid")
    rest_entries = wait_until(lambda: search_services(rest_site))
    assert len(rest_entries) > 10
    wait_for_value(lambda: search_services(ldap_site), rest_entries)
    status = search_source_statuses(rest_site.url)["resource/CE"]
    assert (status["State"], status["DataErrors"]) == ("ok", "0")
