import pytest

from infosys.config.url_list import MAX_URLS, DocumentUrl, convert_gocdb_site_list, parse_url_list
from infosys.directory.diagnostics import DiagnosticCode
from infosys.errors import UserError
from infosys.ldap.url import Url
from tests.config.file_variants import FILE_VARIANTS, generate_corrupted_texts

BASE = "mds-vo-name=resource,o=grid"
URL_LIST = f"""CE ldap://ce:2170/{BASE}
  SE\tldaps://[::1]:2171/GLUE2GroupID=cloud, o=glue # cloud
CE ARC+https://arc.example.org/arex
SRR srr+http://se.example.org:8080/srr.json?vo=all
"""


@pytest.mark.parametrize("make_variant", [str, *FILE_VARIANTS.values()], ids=["clean", *FILE_VARIANTS])
def test_list_is_parsed_however_it_was_saved(make_variant):
    expected_servers = [
        ("CE", Url("ce", 2170, BASE)),
        ("SE", Url("::1", 2171, "GLUE2GroupID=cloud, o=glue", tls=True)),
        ("CE-2", DocumentUrl("arc", "https://arc.example.org/arex", "CE")),
        ("SRR", DocumentUrl("srr", "http://se.example.org:8080/srr.json?vo=all", "SRR")),
    ]
    assert parse_url_list(make_variant(URL_LIST), "urls") == (expected_servers, [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"X ldap://h/{BASE}", "has no port"),
        ("X ldap://h:2170", "has no base"),
        ("X ldap://h:2170/resource", "type=value"),
        (f"X ftp://h:2170/{BASE}", "is not a URL"),
        ("X https://h/arex", "put arc+ or srr+"),
        ("X arc+https://h:99999/arex", "is not a URL"),
        ("X arc+https:///arex", "is not a URL"),
        ("X srr+https://h/a b", "is not a URL"),
        ("X srr+https://user:secret@h/srr", "has a user name"),
        (f"ldap://h:2170/{BASE}", "LABEL"),
        (f"../X ldap://h:2170/{BASE}", "LABEL"),
    ],
)
def test_invalid_line_is_skipped_and_reported(line, cause):
    servers, [diagnostic] = parse_url_list(f"\n{line}\n{URL_LIST}", "site-urls.conf")
    assert (len(servers), diagnostic.line, diagnostic.is_error) == (4, 2, True)
    assert cause in diagnostic.message
    assert "site-urls.conf" in diagnostic.message


def test_repeated_label_is_numbered_and_repeated_url_is_pulled_once():
    lines = [f"{label} ldap://{host}:1/{BASE}" for label, host in [("A", "a"), ("A-2", "b"), ("A", "c"), ("B", "A")]]
    servers, [diagnostic] = parse_url_list("\n".join(lines), "urls")
    assert [(label, url.host) for label, url in servers] == [("A", "a"), ("A-2", "b"), ("A-3", "c")]
    assert (diagnostic.line, diagnostic.is_error, diagnostic.code) == (4, False, DiagnosticCode.DUPLICATE_URL)


def test_lines_past_the_limit_are_skipped_and_reported():
    text = "".join(f"A ldap://h{number}:1/o=grid\n" for number in range(MAX_URLS + 5))
    servers, [diagnostic] = parse_url_list(text, "urls")
    assert (len(dict(servers)), diagnostic.line) == (MAX_URLS, MAX_URLS + 1)


def test_each_line_of_a_corrupted_list_gives_a_server_or_a_diagnostic():
    for text in generate_corrupted_texts(URL_LIST):
        servers, diagnostics = parse_url_list(text, "urls")
        content_lines = [line for line in text.splitlines() if line.partition("#")[0].strip()]
        assert len(servers) + len(diagnostics) == len(content_lines)


def test_gocdb_response_becomes_a_sorted_list_of_ldap_urls():
    document = b"""<?xml version="1.0"?><results>
      <SITE NAME="B" GIIS_URL=" ldap://b:2170/mds-vo-name=B,o=grid "/> <SITE NAME="NONE" GIIS_URL=""/>
      <SITE NAME="HTTP" GIIS_URL="arc+http://127.0.0.1:1/arex"/>
      <SITE NAME="A a" GIIS_URL="ldap://a:2170/mds-vo-name=A,&#10;o=grid"/></results>"""
    expected_text = "A_a ldap://a:2170/mds-vo-name=A, o=grid\nB ldap://b:2170/mds-vo-name=B,o=grid\n"
    assert convert_gocdb_site_list(document) == expected_text


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"", "not XML"),
        (b"Error, unsupported parameter: scop", "GOCDB says: 'Error, unsupported parameter: scop'"),
        (b"<html><p>Down for maintenance</html>", "not XML"),
        (b"<results/>", "no site"),
        (b'<results><SITE NAME="A" GIIS_URL="n/a"/></results>', "no site"),
        (b'<!DOCTYPE r [<!ENTITY e "A">]><r><SITE NAME="&e;" GIIS_URL="ldap://a:1/o=grid"/></r>', "DTD"),
    ],
)
def test_gocdb_response_that_is_not_a_site_list_is_rejected(document, cause):
    with pytest.raises(UserError, match=cause):
        convert_gocdb_site_list(document)
