"""Sends the same requests to infosys and to BDII's slapd, which serve the same generated grid."""

import shutil
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from infosys.directory.loading import Loader
from infosys.directory.view import View
from infosys.ldap import controls, messages
from infosys.ldap.messages import Scope
from tests.bench.bdii import start_slapd
from tests.bench.make_grid import write_grid
from tests.ldap.client_searches import CLIENT_SEARCHES, SITE, SITE_BASE, match_any
from tests.ldap.fake_transport import encode_compare, encode_search, make_sort_control
from tests.ldap.search_generator import EDGE_CASE_SITE, SearchGenerator
from tests.ldap.socket_client import SocketClient
from tests.support.processes import start_node, wait_until

pytestmark = pytest.mark.peer("slapd", "slapadd", "/usr/share/bdii/bdii-top-slapd.conf")


class ServerPair(NamedTuple):
    infosys: SocketClient
    slapd: SocketClient
    view: View

    def describe_difference(self, operation, has_size_limit=False):
        """Return None if both servers respond alike. Each may choose which entries fit in a size limit."""
        entries, final_reply = self.infosys.send_request(operation)
        expected_entries, expected_reply = self.slapd.send_request(operation)
        result = final_reply.result
        expected = expected_reply.result
        is_same_result = (result.code, result.matched_dn) == (expected.code, expected.matched_dn)
        if not is_same_result or (has_size_limit and len(entries) != len(expected_entries)):
            return f"{len(entries)} entries and {result}, but slapd {len(expected_entries)} and {expected}"
        if has_size_limit and result.code:
            return None
        return describe_entry_difference(entries, expected_entries)


def describe_entry_difference(entries, expected_entries):
    identical = {entry.content for entry in entries} & {entry.content for entry in expected_entries}
    actual = {entry.dn: entry.attributes for entry in entries if entry.content not in identical}
    expected = {entry.dn: entry.attributes for entry in expected_entries if entry.content not in identical}
    for dn in actual | expected:
        if actual.get(dn) != expected.get(dn):
            return f"{dn}: {actual.get(dn)}, but slapd {expected.get(dn)}"
    return None


def write_test_grid(directory):
    write_grid(directory, 3)
    (directory / "UK-SITE0000.ldif").unlink()  # a large site, which adds time but no variety
    (directory / "edge-cases.ldif").write_text(EDGE_CASE_SITE)
    return directory


@contextmanager
def pair_with_slapd(node, grid_directory, slapd_directory):
    loader = Loader()
    loader.add_path(grid_directory)
    with (
        start_slapd(slapd_directory, grid_directory, "moduleload sssvlv", "overlay sssvlv") as (slapd_port, _),
        SocketClient(node.port) as infosys_client,
        SocketClient(slapd_port) as slapd_client,
    ):
        yield ServerPair(infosys_client, slapd_client, loader.directory.view())


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    grid = write_test_grid(tmp_path_factory.mktemp("grid"))
    with start_node("--ldif", grid) as node, pair_with_slapd(node, grid, tmp_path_factory.mktemp("slapd")) as pair:
        yield pair


def compare_generated_searches(pair, seed, count):
    generator = SearchGenerator(seed, pair.view.find_entries(), pair.view.schema)
    searches = [generator.generate_search() for _ in range(count)]
    failures = []
    for search in sorted(searches, key=lambda search: len(str(search))):
        difference = pair.describe_difference(encode_search(**search), has_size_limit=search["size_limit"] > 0)
        if difference:
            failures.append(f"{search}\n  {difference}")
    assert not failures, f"{len(failures)} searches differ:\n" + "\n".join(failures[:25])
    return searches


def test_generated_searches_match_slapd(pair):
    searches = compare_generated_searches(pair, seed=1, count=2500)
    # Agreement would show little if most results were empty.
    assert len([search for search in searches[:200] if pair.slapd.get_entries(encode_search(**search))]) > 60


def test_generated_searches_match_slapd_after_files_change(tmp_path, tmp_path_factory):
    grid = write_test_grid(tmp_path / "grid")
    with start_node("--ldif", grid) as node:
        with pair_with_slapd(node, grid, tmp_path_factory.mktemp("slapd")) as pair:
            compare_generated_searches(pair, seed=2, count=400)  # fills the indexes and caches that must be updated
        (grid / "PL-SITE0001.ldif").unlink()
        write_grid(tmp_path / "later", 4, tick=1)
        for path in (tmp_path / "later").glob("*SITE000[23].ldif"):
            shutil.move(path, grid / path.name)
        without_last_entry, _, _ = EDGE_CASE_SITE.replace("one two", "two three").rpartition("dn: ")
        (grid / "edge-cases.ldif").write_text(without_last_entry)
        with pair_with_slapd(node, grid, tmp_path_factory.mktemp("slapd")) as pair:
            wait_until(lambda: not any(pair.describe_difference(encode_search(base)) for base in ("o=grid", "o=glue")))
            compare_generated_searches(pair, seed=3, count=800)


@pytest.mark.parametrize("client_name", CLIENT_SEARCHES)
def test_searches_of_real_clients_match_slapd(pair, client_name):
    for base, filter_text, attribute_names in CLIENT_SEARCHES[client_name]:
        operation = encode_search(base, filter_text, attribute_names.split())
        assert pair.slapd.get_entries(operation), filter_text
        assert not pair.describe_difference(operation), filter_text


ARC_BASE = "Mds-Vo-name=local,o=Grid"
EMPTY_SEARCHES = {
    "FTS ping": (encode_search("dc=example,dc=com", "(sn=Curly)", scope=Scope.BASE), 32),
    "DIRAC without shares": (encode_search("o=glue", "(&(objectClass=GLUE2Share)(|))"), 0),
    "APEL fallback": (encode_search(f"mds-vo-name={SITE},o=grid", "(objectclass=GlueCE)"), 32),
    "ARC schema": (encode_search(ARC_BASE, match_any("objectclass", "nordugrid-cluster", "nordugrid-queue")), 0),
    "ARC jobs": (encode_search(ARC_BASE, "(|(nordugrid-job-globalowner=/CN=a)(objectClass=nordugrid-cluster))"), 0),
    "subtree of the root": (encode_search(""), 32),
}


@pytest.mark.parametrize("name", EMPTY_SEARCHES)
def test_result_code_of_empty_search_matches_slapd(pair, name):
    operation, expected_code = EMPTY_SEARCHES[name]
    entries, final_reply = pair.infosys.send_request(operation)
    assert (entries, final_reply.result.code) == ([], expected_code)
    assert not pair.describe_difference(operation)


@pytest.mark.parametrize("class_name", ["GlueService", "GlueSite"])
def test_nagios_reads_timestamps_over_ldap_version_2(pair, class_name):
    def get_timestamp_lengths(client):
        assert client.get_result_code(messages.encode_simple_bind(version=2)) == 0
        entries = client.get_entries(encode_search("o=grid", f"(objectClass={class_name})", ["modifyTimestamp"]))
        client.send_request(messages.encode_simple_bind())
        return {entry.dn: len(entry.attributes["modifyTimestamp"][0]) for entry in entries}

    assert get_timestamp_lengths(pair.infosys) == get_timestamp_lengths(pair.slapd) != {}


@pytest.mark.parametrize(
    "filter_text", [match_any("objectClass", "UpdateStats", "InfoSystemStats"), "(objectClass=UpdateStats)"]
)
def test_monitoring_search_finds_heartbeat_entry(pair, filter_text):
    (entry,) = pair.infosys.get_entries(encode_search("o=infosys", filter_text, ["modifyTimestamp"]))
    assert list(entry.attributes) == ["modifyTimestamp"]


@pytest.mark.parametrize(("base", "name"), [("o=grid", "GlueSiteName"), ("o=glue", "GLUE2EntityName")])
def test_spaces_in_substring_filters_match_slapd(pair, base, name):
    patterns = [
        *["Big * Site*", "*One *", "* Big*", "*Big *", "*Si *", "* ite*", "Big *", "Bi *", "* One", "* ne", " Big*"],
        *["*One ", "* *", " *", "* ", "*g * * S*", "*g * e*"],
    ]
    assert not [pattern for pattern in patterns if pair.describe_difference(encode_search(base, f"({name}={pattern})"))]


def test_generated_compares_match_slapd(pair):
    generator = SearchGenerator(4, pair.view.find_entries(), pair.view.schema)
    rng = generator.rng
    failures = []
    for _ in range(500):
        entry = generator.choose_entry()
        attribute_type, (value, *_) = rng.choice(list(rng.choice([entry, entry, generator.choose_entry()]).items()))
        if attribute_type.name != "objectClass":
            value = generator.vary_value(attribute_type, value)
        dn = rng.choice([entry.dn, generator.generate_base(entry)])
        name = generator.choose_name(attribute_type)
        difference = pair.describe_difference(encode_compare(dn, name, value))
        if difference:
            failures.append(f"{dn}: {name}={value!r}: {difference}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(("page_size", "size_limit"), [(1, 0), (2, 0), (3, 0), (9, 0), (2, 3), (3, 2)])
def test_page_boundaries_match_slapd(pair, page_size, size_limit):
    operation = encode_search("o=grid", "(objectClass=GlueSite)", ["1.1"], size_limit=size_limit)

    def describe_pages(client):
        pages = []
        cookie = b""
        while cookie or not pages:
            entries, final_reply = client.send_request(operation, controls.build_paging_control(cookie, page_size))
            cookie = final_reply.paging_cookie
            pages.append((len(entries), final_reply.result.code, controls.PAGING in final_reply.controls, bool(cookie)))
        return pages

    assert describe_pages(pair.infosys) == describe_pages(pair.slapd)


@pytest.mark.parametrize(
    "keys",
    [
        ["GlueCEStateWaitingJobs"],
        ["-GlueCEStateWaitingJobs"],
        ["GlueCEInfoTotalCPUs", "-GlueCEStateRunningJobs"],
        ["Mds-Vo-name:caseIgnoreOrderingMatch"],
    ],
    ids=" ".join,
)
def test_sort_order_matches_slapd(pair, keys):
    names = [key.removeprefix("-").partition(":")[0] for key in keys]

    def search_sorted(client):
        entries, final_reply = client.send_request(encode_search(SITE_BASE, attributes=names), make_sort_control(*keys))
        return [entry.attributes for entry in entries], final_reply.result.code

    assert search_sorted(pair.infosys) == search_sorted(pair.slapd)
