"""EMI-ES against a real A-REX on one cluster's data.

It needs Debian's nordugrid-arc-arex and wrk. A-REX serves the XML that infosys renders for the cluster.
"""

import statistics
import subprocess
import tempfile
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

from tests.bench.make_grid import SyntheticSite
from tests.http.support import (
    GET_RESOURCE_INFO,
    build_envelope,
    send_request,
)
from tests.support.processes import find_free_port, is_listening, run_command, run_in_background, start_node, wait_until

ARCHED = "/usr/sbin/arched"
AREX_CONFIG = """\
<ArcConfig xmlns="http://www.nordugrid.org/schemas/ArcConfig/2007"
    xmlns:tcp="http://www.nordugrid.org/schemas/ArcMCCTCP/2007"
    xmlns:arex="http://www.nordugrid.org/schemas/a-rex/Config">
  <Server><PidFile>{directory}/pid</PidFile><Logger><File>{directory}/log</File><Level>ERROR</Level></Logger></Server>
  <Plugins><Name>mcctcp</Name><Name>mcchttp</Name><Name>mccsoap</Name><Name>arex</Name><Name>identitymap</Name><Name>arcshc</Name></Plugins>
  <Chain>
    <Component name="tcp.service" id="tcp">
      <next id="http"/>
      <tcp:Listen>
        <tcp:Interface>127.0.0.1</tcp:Interface><tcp:Port>{port}</tcp:Port><tcp:Version>4</tcp:Version>
      </tcp:Listen>
      <tcp:NoDelay>true</tcp:NoDelay>
    </Component>
    <Component name="http.service" id="http"><next id="soap">POST</next><next id="plexer"/></Component>
    <Component name="soap.service" id="soap"><next id="plexer"/></Component>
    <Plexer name="plexer.service" id="plexer"><next id="a-rex">^/arex</next></Plexer>
    <Service name="a-rex" id="a-rex">
      <SecHandler name="identity.map" event="incoming">
        <PDP name="allow.pdp"><LocalName>nobody</LocalName></PDP>
      </SecHandler>
      <arex:endpoint>http://127.0.0.1:{port}/arex</arex:endpoint>
      <arex:gmconfig>{directory}/arc.conf</arex:gmconfig>
      <arex:gmrun>none</arex:gmrun>
      <arex:InfosysInterfaceMaxClients>8</arex:InfosysInterfaceMaxClients>
    </Service>
  </Chain>
</ArcConfig>
"""
ARC_CONF = """\
[common]
[lrms]
lrms=fork
[arex]
controldir={directory}/control
sessiondir={directory}/session
[arex/ws]
wsurl=http://127.0.0.1:{port}/arex
[arex/ws/jobs]
allownew=no
"""


@contextmanager
def start_arex(directory, info_xml):
    port = find_free_port()
    for name in ("control", "session"):
        (directory / name).mkdir(exist_ok=True)
    (directory / "control/info.xml").write_bytes(info_xml)
    (directory / "arc.conf").write_text(ARC_CONF.format(directory=directory, port=port))
    (directory / "arex.xml").write_text(AREX_CONFIG.format(directory=directory, port=port))
    with run_in_background([ARCHED, "-f", "-c", directory / "arex.xml"], stderr=subprocess.DEVNULL):
        wait_until(lambda: is_listening(port))
        yield SimpleNamespace(http_port=port)


def measure_request_rate(server, directory):
    body = build_envelope(GET_RESOURCE_INFO).decode()
    script_file = directory / "post.lua"
    script_file.write_text(f'wrk.method = "POST"\nwrk.headers["Content-Type"] = "text/xml"\nwrk.body = [[{body}]]\n')
    url = f"http://127.0.0.1:{server.http_port}/arex"
    report = run_command("wrk", "-t1", "-c8", "-d2", "-s", script_file, url).stdout
    assert "Non-2xx" not in report, report
    return float(report.split("Requests/sec:")[1].split()[0])


def count_entities(server):
    response = send_request(server, "/arex", build_envelope(GET_RESOURCE_INFO), {"Content-Type": "text/xml"})
    return len(response.xml.findall(".//{*}ID"))


def compare_with_arex(directory):
    for site_number in (1, 0):
        site = SyntheticSite(site_number, 1, 0, datetime.now(UTC))
        site.add_glue2_entry("GLUE2GroupID=grid,o=glue", "Domain AdminDomain", DomainID=site.name)
        site.add_computing(f"ce.{site.domain}", ["se"])
        (directory / "cluster.ldif").write_text("\n".join(site.lines))
        with (
            start_node("--ldif", directory / "cluster.ldif", http=True) as node,
            start_arex(directory, send_request(node, "/arex/rest/1.0/info").body) as arex,
        ):
            (entity_count,) = {count_entities(node), count_entities(arex)}
            rates = [[measure_request_rate(server, directory) for server in (node, arex)] for _ in range(3)]
            node_rate, arex_rate = map(statistics.median, zip(*rates, strict=True))
            print(
                f"GetResourceInfo, {entity_count} entities: {node_rate:.0f}/s, A-REX {arex_rate:.0f}/s,"
                f" ratio {node_rate / arex_rate:.1f}"
            )


def main():
    with tempfile.TemporaryDirectory() as directory:
        compare_with_arex(Path(directory))


if __name__ == "__main__":
    main()
