"""Pulls and registrations that authenticate, and who may see the data that they fetch."""

import pytest

from infosys.ldap.messages import Scope
from tests.access.support import connect_ldap, get_visible_names, run_tls_node
from tests.http.support import send_request
from tests.ldap.fake_transport import encode_search
from tests.sources.helpers import reload_node
from tests.support.files import write_config, write_file
from tests.support.ldif import LOCAL_SUFFIX, build_record
from tests.support.processes import find_free_port, start_node, wait_until

SITE_SUFFIX = "Mds-Vo-name=site,o=grid"
DATA = {
    "data": "".join(
        build_record(f"cn={name},{LOCAL_SUFFIX}", "Mds") for name in ("open", "closed", "loopback")
    ).encode()
}
ACCESS = [
    {"filter": "(cn=closed)", "by": ["subject=/DC=org/DC=example/CN=localhost read"]},
    {"filter": "(cn=loopback)", "by": ["local read"]},
    {"by": ["* read"]},
]
OPEN_POLICY = ["(objectclass=*)"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, ca, host):
    with run_tls_node(tmp_path_factory.mktemp("site"), ca, host, DATA, access=ACCESS) as node:
        yield node


def start_top(directory, ca, host, url, **pull):
    url_list = write_file(directory / "urls", f"site {url}/{LOCAL_SUFFIX}\n")
    return run_tls_node(directory, ca, host, top={"urls": [url_list]}, pull=pull, service_record=False)


def test_data_pulled_with_a_credential_is_hidden_from_anonymous_clients(tmp_path, ca, host, alice, site):
    with start_top(tmp_path, ca, host, site.url, bindmethod="AUTHC-ONLY") as node:
        assert wait_until(lambda: get_visible_names(node, alice)) >= {"open", "closed"}
        assert get_visible_names(node) == set()
        with connect_ldap(node) as connection:
            assert connection.send_request(encode_search("o=infosys", "(InfosysSource=site/*)"))[0] == []


def test_public_setting_shows_data_pulled_with_a_credential(tmp_path, ca, host, site):
    url = f"ldaps://127.0.0.1:{site.ldaps_port}"
    with start_top(tmp_path, ca, host, url, bindmethod="AUTHC-FIRST", public=True) as node:
        assert wait_until(lambda: get_visible_names(node)) >= {"open", "closed"}


def test_pull_over_loopback_has_no_local_permissions(tmp_path, ca, host, site):
    assert get_visible_names(site) == {"open", "loopback"}
    with start_top(tmp_path, ca, host, site.url) as node:
        assert wait_until(lambda: get_visible_names(node)) == {"open"}


def test_pull_and_registration_fail_if_required_tls_is_unavailable(tmp_path, ca, host, alice):
    write_file(tmp_path / "a.ldif", DATA["data"])
    giis = [{"policy": OPEN_POLICY}]
    with (
        start_node("-c", write_config(tmp_path / "plain.yaml", ldif=[tmp_path / "a.ldif"], giis=giis)) as plain,
        run_tls_node(tmp_path / "misnamed", ca, ca.issue_host("other.example.org"), DATA, giis=giis) as misnamed,
    ):
        urls = {"plain": plain.url, "misnamed": misnamed.url, "ldaps": f"ldaps://127.0.0.1:{misnamed.ldaps_port}"}
        (tmp_path / "urls").write_text("".join(f"{name} {url}/{LOCAL_SUFFIX}\n" for name, url in urls.items()))
        settings = {
            "top": {"urls": [tmp_path / "urls"]},
            "pull": {"bindmethod": "AUTHC-ONLY"},
            "register": [{"giis": f"{url}/{SITE_SUFFIX}", "bindmethod": "AUTHC-ONLY"} for url in urls.values()],
        }
        with run_tls_node(tmp_path / "top", ca, host, **settings) as node:
            wait_until(lambda: (node.log.count("offers no TLS"), node.log.count("TLS failed")) == (2, 4))
            assert get_visible_names(node, alice) == set()
        assert "registered" not in plain.log + misnamed.log


def test_certificate_proves_a_registration_and_restricts_its_data(tmp_path, ca, host, alice):
    """The message comes from 127.0.0.1 and names 127.0.0.2, so only a certificate for that address is accepted."""
    port = find_free_port()
    public_data = {"data": build_record(f"cn=public,{SITE_SUFFIX}", "Mds").encode()}
    with run_tls_node(tmp_path / "giis", ca, host, public_data, giis=[{"policy": OPEN_POLICY}]) as giis:
        common = {"giis": f"{giis.url}/{SITE_SUFFIX}", "bindmethod": "AUTHC-ONLY"}
        register = [common, common | {"host": "127.0.0.2", "port": port}, common | {"host": "127.0.0.3", "port": port}]
        certificate = ca.issue_host("127.0.0.1", "127.0.0.2")
        with run_tls_node(tmp_path / "gris", ca, certificate, DATA, access=ACCESS, register=register) as gris:
            wait_until(lambda: gris.log.count("registered with") == 2 and "127.0.0.3 does not resolve" in gris.log)
            assert get_visible_names(giis, alice, SITE_SUFFIX) >= {"public", "open", "closed"}
            assert get_visible_names(giis, None, SITE_SUFFIX) == {"public"}
            for identity, expected_count in (alice, 2), (None, 0):
                with connect_ldap(giis, identity) as connection:
                    request = encode_search(SITE_SUFFIX, attributes=["giisregistrationstatus"], scope=Scope.BASE)
                    assert len(connection.send_request(request)[0]) == expected_count


def test_access_rules_added_by_a_reload_hide_source_statuses(tmp_path):
    write_file(tmp_path / "covert.ldif", DATA["data"])
    settings = {"ldif": [tmp_path / "covert.ldif"], "operators": []}
    with start_node("-c", write_config(tmp_path / "node.yaml", **settings), http=True) as node:
        assert b"covert" in send_request(node, "/api/search", base="o=infosys").body
        write_config(tmp_path / "node.yaml", **settings, access=ACCESS)
        reload_node(node)
        wait_until(lambda: b"covert" not in send_request(node, "/api/search").body)
