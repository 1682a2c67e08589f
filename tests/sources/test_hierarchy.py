"""Real GRISes, GIISes, sites and tops that register with each other."""

import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.sources.helpers import (
    build_gris_settings,
    build_provider_settings,
    search_queue_states,
    search_source_statuses,
)
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, RESOURCE_SUFFIX, build_queue, build_record, build_service
from tests.support.processes import find_free_port, run_command, start_node, wait_for_value, wait_until

SITE_SUFFIX = "Mds-Vo-name=site,o=grid"
TOP_SUFFIX = "Mds-Vo-name=top,o=grid"
GRID_GROUP = "GLUE2GroupID=grid,o=glue"
OPEN_POLICY = "(Mds-Service-hn=*)"
TIMEOUT_SECONDS = 2


def build_registration(giis_port, giis_suffix, **settings):
    defaults = {
        "giis": f"ldap://127.0.0.1:{giis_port}/{giis_suffix}",
        "regperiod": 0.3,
        "ttl": 2,
        "timeout": TIMEOUT_SECONDS,
    }
    return defaults | settings


def start_gris(directory, name, *registrations, port=None, has_glue2=True):
    ldif = build_queue(name, LOCAL_SUFFIX)
    if has_glue2:
        ldif += build_service(name, GLUE2ServiceQualityLevel="testing", GLUE2ServiceAdminDomainForeignKey="site")
    gris = build_gris_settings(build_provider_settings(directory, name, ldif))
    return start_node("-c", write_config(directory / f"{name}.yaml", gris=gris, register=registrations), port=port)


def start_giis(directory, name, *registrations, port=None):
    giis = {"name": name, "policy": OPEN_POLICY}
    config = write_config(directory / f"{port}{name}.yaml", giis=giis, register=registrations)
    return start_node("-c", config, port=port)


def build_states(*names):
    return dict.fromkeys(names, "Production")


def search_service_dns(node, base="o=glue"):
    return set(search_entries(node.url, base, "(GLUE2ServiceType=test)"))


@contextmanager
def suspend_node(node):
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("hierarchy")


@pytest.fixture(scope="module")
def top(directory):
    with start_giis(directory, "top") as node:
        yield node


@pytest.fixture(scope="module")
def site(directory, top):
    registration = build_registration(top.port, TOP_SUFFIX, suffix=SITE_SUFFIX, cachettl=1, ttl=60, timeout=30)
    with start_giis(directory, "site", registration) as node:
        yield node


@pytest.fixture(scope="module")
def grises(directory, site, top):
    """`a` is followed, and registers with both GIISes. `b` is pulled for each search, and has only MDS 2.0."""
    both_giises = build_registration(site.port, SITE_SUFFIX, ttl=60), build_registration(top.port, TOP_SUFFIX, ttl=60)
    old_format = build_registration(site.port, SITE_SUFFIX, ttl=60, cachettl=0, regtype="mdsreg")
    with ExitStack() as stack:
        yield {
            "a": stack.enter_context(start_gris(directory, "a", *both_giises)),
            "b": stack.enter_context(start_gris(directory, "b", old_format, has_glue2=False)),
        }


def test_glue2_travels_with_each_registration(grises, site, top):
    service = "GLUE2ServiceID=a,GLUE2GroupID=resource"
    wait_for_value(lambda: search_service_dns(site), {f"{service},GLUE2DomainID=site,o=glue"})
    expected_dns = {f"{service},GLUE2DomainID=top,o=glue", f"{service},GLUE2DomainID=site,{GRID_GROUP}"}
    wait_for_value(lambda: search_service_dns(top), expected_dns)
    wait_for_value(lambda: search_queue_states(site.url), build_states("a", "b"))
    for node in site, top:
        for status in search_source_statuses(node.url).values():
            assert (status.get("Error"), status["DataErrors"], status["DataWarnings"]) == (None, "0", "0")


def test_killed_gris_expires_after_its_ttl_and_returns_when_restarted(directory, grises, site, top):
    site_at_top = f"Mds-Vo-name=site,{TOP_SUFFIX}"
    service_dn = f"GLUE2ServiceID=c,GLUE2GroupID=resource,GLUE2DomainID=site,{GRID_GROUP}"
    with start_gris(directory, "c", build_registration(site.port, SITE_SUFFIX)) as third_gris:
        wait_for_value(lambda: search_queue_states(top.url, site_at_top), build_states("a", "b", "c"))
        assert f"GlueCEUniqueID=c,{site_at_top}" in search_entries(top.url, TOP_SUFFIX)
        wait_until(lambda: f"GlueCEUniqueID=a,{TOP_SUFFIX}" in search_entries(top.url, TOP_SUFFIX))
        wait_until(lambda: service_dn in search_service_dns(top))
        third_gris.process.kill()
    wait_for_value(lambda: search_queue_states(top.url, site_at_top), build_states("a", "b"))
    assert search_queue_states(site.url, SITE_SUFFIX) == build_states("a", "b")
    wait_until(lambda: service_dn not in search_service_dns(top))
    with start_gris(directory, "c", build_registration(site.port, SITE_SUFFIX), port=third_gris.port):
        wait_for_value(lambda: search_queue_states(top.url, site_at_top), build_states("a", "b", "c"))


def test_hanging_gris_delays_only_the_first_search(grises, site):
    expected_states = {"a": "Production", "b": "Unknown"}
    wait_for_value(lambda: search_queue_states(site.url, SITE_SUFFIX), build_states("a", "b"))
    with suspend_node(grises["b"]):
        wait_for_value(lambda: search_queue_states(site.url, SITE_SUFFIX), expected_states)
        start_time = time.monotonic()
        for _ in range(3):
            assert search_queue_states(site.url, SITE_SUFFIX) == expected_states
        assert time.monotonic() - start_time < TIMEOUT_SECONDS
    wait_for_value(lambda: search_queue_states(site.url, SITE_SUFFIX), build_states("a", "b"))


def test_domains_below_a_registered_giis_are_nested_in_its_own(tmp_path, grises, site, top):
    """A third level. The middle GIIS is registered by the `register` section of another node on its host."""
    port = find_free_port()
    registration = build_registration(port, "Mds-Vo-name=world,o=grid", suffix=TOP_SUFFIX, port=top.port, ttl=60)
    with start_giis(tmp_path, "world", registration, port=port) as world:
        service = "GLUE2ServiceID=a,GLUE2GroupID=resource"
        top_domain = f"GLUE2DomainID=top,{GRID_GROUP}"
        expected_dns = {f"{service},{top_domain}", f"{service},GLUE2DomainID=site,{top_domain}"}
        wait_for_value(lambda: search_service_dns(world), expected_dns)


@pytest.mark.peer("ldapsearch")
def test_registrants_are_listed_in_the_globus_format(grises, site):
    def list_valid_records():
        options = ("-b", SITE_SUFFIX, "-s", "base", "giisregistrationstatus")
        output = run_command("ldapsearch", "-xLLL", "-H", site.url, *options).stdout
        return [record for record in output.split("\n\n") if "Mds-Reg-status: VALID" in record]

    wait_until(lambda: len(list_valid_records()) == 2)
    for gris in grises.values():
        [record] = [record for record in list_valid_records() if f"Mds-Service-port: {gris.port}\n" in record]
        assert record.startswith(f"dn: {SITE_SUFFIX}\n")


@pytest.mark.peer("ldapadd")
def test_captured_globus_messages_register_through_ldapadd(grises, samples, tmp_path):
    message_files = sorted(samples.glob("mds2/grrp-*.ldif"))
    assert len(message_files) == 3
    names = [f"vo{number}" for number in range(3)]
    config = write_config(tmp_path / "giis.yaml", giis=[{"name": name, "policy": OPEN_POLICY} for name in names])
    with start_node("-c", config) as giis:
        for name, message_file in zip(names, message_files, strict=True):
            text = message_file.read_text().replace("21210", str(grises["a"].port)).replace("=site", f"={name}")
            for bind_options in (), ("-D", text.splitlines()[0].removeprefix("dn: "), "-w", "dummy"):
                result = run_command("ldapadd", "-x", "-H", giis.url, *bind_options, input=text)
                assert result.returncode == 0, result.stderr
            assert search_queue_states(giis.url, f"Mds-Vo-name={name},o=grid") == build_states("a")
        data_entry = build_queue("forged", "Mds-Vo-name=vo0,o=grid")
        assert run_command("ldapadd", "-x", "-H", giis.url, input=data_entry).returncode == 53


def test_loop_is_harmless_and_an_emptied_giis_empties_the_one_above(tmp_path, stack):
    """Both GIISes have the same name, as those configured from the Globus files do."""
    ports = (find_free_port(), find_free_port())
    giises = []
    for port, other_port in ports, ports[::-1]:
        registration = build_registration(other_port, SITE_SUFFIX, suffix=SITE_SUFFIX, cachettl=0, timeout=1, ttl=60)
        giises.append(stack.enter_context(start_giis(tmp_path, "site", registration, port=port)))

    def search_dns(giis):
        return search_entries(giis.url, SITE_SUFFIX, "(objectClass=GlueCE)").keys() | search_service_dns(giis)

    service = "GLUE2ServiceID=a,GLUE2GroupID=resource,GLUE2DomainID=site"
    with start_gris(tmp_path, "a", build_registration(ports[0], SITE_SUFFIX)):
        expected_dns = {f"GlueCEUniqueID=a,Mds-Vo-name=site,{SITE_SUFFIX}", f"{service},{GRID_GROUP}"}
        wait_for_value(lambda: search_dns(giises[1]), expected_dns)
        wait_for_value(lambda: search_dns(giises[0]), {f"GlueCEUniqueID=a,{SITE_SUFFIX}", f"{service},o=glue"})
    wait_for_value(lambda: search_dns(giises[0]) | search_dns(giises[1]), set())


def test_registered_and_listed_servers_give_the_same_tree_at_site_and_top(tmp_path, stack):
    ports = {name: find_free_port() for name in ("resource", "site", "top")}

    def start_level(name, **settings):
        config = write_config(tmp_path / f"{name}.yaml", service_record=False, **settings)
        return stack.enter_context(start_node("-c", config, port=ports.get(name)))

    def search_tree(node):
        entries = search_entries(node.url, "o=grid") | search_entries(node.url, "o=glue")
        return {dn: entry | {"GLUE2EntityCreationTime": None} for dn, entry in entries.items()}

    write_file(tmp_path / "a.ldif", build_record(RESOURCE_SUFFIX, "Mds") + build_queue("a") + build_service("a"))
    write_file(tmp_path / "site-urls", f"CE ldap://127.0.0.1:{ports['resource']}/{RESOURCE_SUFFIX}\n")
    write_file(tmp_path / "top-urls", f"site ldap://127.0.0.1:{ports['site']}/{SITE_SUFFIX}\n")
    site_settings = {"name": "site", "email": "admin@example.org"}
    top = start_level("top", top={"policy": OPEN_POLICY})
    to_top = build_registration(top.port, LOCAL_SUFFIX, suffix=SITE_SUFFIX, ttl=60)
    site = start_level("site", site=site_settings | {"policy": OPEN_POLICY}, register=to_top)
    to_site = build_registration(site.port, SITE_SUFFIX, suffix=RESOURCE_SUFFIX, ttl=4)
    resource = start_level("resource", ldif="a.ldif", register=to_site)
    listing = start_level("listing", site=site_settings | {"urls": "site-urls"}, top={"urls": "top-urls"})
    service_at_top = f"GLUE2ServiceID=a,GLUE2GroupID=resource,GLUE2DomainID=site,{GRID_GROUP}"
    wait_for_value(
        lambda: (search_service_dns(top), search_queue_states(top.url)), ({service_at_top}, build_states("a"))
    )
    wait_for_value(lambda: search_tree(listing), search_tree(site) | search_tree(top))
    resource.process.kill()
    wait_for_value(lambda: (search_service_dns(top), search_queue_states(top.url)), (set(), {}))
