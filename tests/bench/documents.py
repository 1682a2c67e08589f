"""A top pulls ARC documents over HTTP, and the same entries over LDAP, while every tenth site hangs or is malformed."""

import argparse
import tempfile
import time
from pathlib import Path

from infosys.directory.entry_parser import EntryParser
from infosys.sources.feeds.arc_info import parse_arc_info
from tests.bench.measurement import get_cpu_seconds, raise_descriptor_limit
from tests.sources.document_server import Reply, serve_documents
from tests.sources.sites import FakeSite, SiteMode, get_schema, serve_sites
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.processes import start_node, wait_until

FAILING_STEP = 10
# About 30 kB and 60 entries for each site, like an ARC-CE with four queues and four VOs.
ENDPOINT_COUNT = 9
SHARE_COUNT = 16
SHARE_COUNTERS = "MaxWallTime MaxCPUTime MaxRunningJobs MaxWaitingJobs TotalJobs RunningJobs WaitingJobs FreeSlots"


def format_element(tag, *children, **fields):
    text = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    return f"<{tag}>{text}{''.join(children)}</{tag}>\n"


def format_entity(tag, cycle, *children, **fields):
    """As in ARC, each entity has the time of the provider's run, so all entries change in each `cycle`."""
    opening_tag = f'<{tag} CreationTime="2027-01-01T00:0{cycle}:00Z" Validity="10800">'
    return format_element(tag, *children, **fields).replace(f"<{tag}>", opening_tag, 1)


def build_document(number, cycle):
    host = f"ce{number}.example.org"
    capabilities = "".join(f"<Capability>data.transfer.protocol{index}</Capability>" for index in range(12))
    entities = []
    for index in range(ENDPOINT_COUNT):
        policy = format_entity("AccessPolicy", cycle, ID=f"urn:access:{host}", Scheme="basic", Rule="vo:atlas")
        fields = {"ID": f"urn:endpoint:{host}:{index}", "URL": f"https://{host}/arex", "InterfaceName": f"if{index}"}
        fields |= {"QualityLevel": "production", "HealthState": "ok", "ServingState": "production"}
        entities.append(format_entity("ComputingEndpoint", cycle, capabilities, policy, **fields))
    for index in range(SHARE_COUNT):
        policy = format_entity("MappingPolicy", cycle, ID=f"urn:map:{host}:{index}", Scheme="basic", Rule="vo:atlas")
        associations = format_element("Associations", ComputingEndpointID=f"urn:endpoint:{host}:0")
        fields = {"ID": f"urn:share:{host}:{index}", "MappingQueue": f"queue{index % 4}", "ServingState": "production"}
        fields |= dict.fromkeys(SHARE_COUNTERS.split(), number * index + cycle)
        entities.append(format_entity("ComputingShare", cycle, policy, associations, **fields))
    fields = {"ID": f"urn:ce:{host}", "Type": "org.nordugrid.arex", "QualityLevel": "production", "TotalJobs": cycle}
    service = format_entity("ComputingService", cycle, capabilities, *entities, **fields)
    domain = format_element("AdminDomain", format_element("Services", service), ID=f"S{number}")
    return f'<InfoRoot><Domains xmlns="http://schemas.ogf.org/glue/2009/03/spec_2.0_r1">{domain}</Domains></InfoRoot>'


def publish_over_http(server, site_count, cycle):
    for number in range(site_count):
        reply = Reply(build_document(number, cycle))
        if cycle > 1 and number % FAILING_STEP == 0:
            reply = None if number % (2 * FAILING_STEP) else Reply(reply.body[:5000])
        server.replies[f"/{number}/rest/1.0/info"] = reply


def publish_over_ldap(sites, cycle):
    for number, site in enumerate(sites):
        domain_dn = f"GLUE2DomainID={site.name},o=glue".encode()
        entries = parse_arc_info(build_document(number, cycle).encode(), domain_dn, EntryParser(get_schema()))
        site.entries = [(entry.normalized_dn, entry.encoded) for entry in entries if entry]
        if cycle > 1 and number % FAILING_STEP == 0:
            site.mode = SiteMode.HANGING if number % (2 * FAILING_STEP) else SiteMode.NOT_LDAP


def measure_pulls(label, url_list, site_count, publish):
    """Return the seconds from the start of a top with saved data until all healthy sites are updated."""
    healthy_count = site_count - len(range(0, site_count, FAILING_STEP))

    def count_services(cycle):
        return len(search_entries(top.url, "o=glue", f"(GLUE2ComputingServiceTotalJobs={cycle})", "1.1"))

    def count_entries():
        return len(search_entries(top.url, "GLUE2GroupID=grid,o=glue", "(objectClass=*)", "1.1"))

    with tempfile.TemporaryDirectory() as directory:
        write_file(Path(directory, "urls"), url_list)
        config = write_config(Path(directory, "top.yaml"), top={"urls": "urls"}, state="state", pull={"timeout": 10})
        publish(1)
        with start_node("-c", config, timeout=120) as top:
            wait_until(lambda: count_services(1) == site_count, 120)
            entry_count = count_entries()
        publish(2)
        with start_node("-c", config, timeout=120) as top:
            start_time = time.monotonic()
            start_cpu_seconds = get_cpu_seconds(top)
            wait_until(lambda: count_services(2) == healthy_count, 120)
            seconds = time.monotonic() - start_time
            cpu_seconds = get_cpu_seconds(top) - start_cpu_seconds
            failed_filter = "(&(InfosysSource=site/*)(InfosysState=held)(InfosysError=*))"
            wait_until(
                lambda: len(search_entries(top.url, "o=infosys", failed_filter)) == site_count - healthy_count, 60
            )
            lost_count = entry_count - count_entries()
    print(f"{label}: {entry_count} entries, updated in {seconds:.2f} s ({cpu_seconds:.2f} s of CPU), {lost_count} lost")
    assert lost_count == 0
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=350)
    site_count = parser.parse_args().sites
    raise_descriptor_limit()
    sites = [FakeSite(f"S{number}", "") for number in range(site_count)]
    with serve_sites(sites) as url_list:
        ldap_seconds = measure_pulls("LDAP", url_list, site_count, lambda cycle: publish_over_ldap(sites, cycle))
    with serve_documents() as server:
        url_list = "".join(f"S{number} arc+{server.url}/{number}\n" for number in range(site_count))
        http_seconds = measure_pulls(
            "ARC REST", url_list, site_count, lambda cycle: publish_over_http(server, site_count, cycle)
        )
    print(f"ARC REST takes {http_seconds / ldap_seconds:.2f} times as long as LDAP")


if __name__ == "__main__":
    main()
