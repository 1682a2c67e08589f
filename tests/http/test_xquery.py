"""The XQuery dialect, with the real Saxon in a real worker process."""

import os
import socket
import sys

import psutil
import pytest

from tests.http.support import GLUE2_NAMESPACE, get_fault, get_item_texts, send_query
from tests.support.files import write_file
from tests.support.ldif import build_glue2_entity
from tests.support.processes import start_node

INVALID_QUERY_FAULT = ("soap:Client", "NotValidQueryStatementFault")
SECRET = "not-for-clients"
STYLESHEET = """<xsl:stylesheet xmlns:xsl="http://www.w3.org/1999/XSL/Transform" version="3.0">
    <xsl:template name="xsl:initial-template">{}</xsl:template></xsl:stylesheet>"""
UNRESTRICTED_CONFIGURATION = """, 'vendor-options': map { QName('http://saxon.sf.net/', 'configuration'):
    parse-xml('<configuration xmlns="http://saxon.sf.net/ns/configuration" edition="HE"/>') }"""


@pytest.fixture(scope="module")
def node(grid_directory):
    with start_node("--ldif", grid_directory, http=True, env=os.environ | {"NODE_SECRET": SECRET}) as node:
        yield node


def send_xquery(node, query):
    return send_query(node, query, "XQUERY 1.0")


def build_transform_query(instruction, options=""):
    stylesheet = STYLESHEET.format(instruction)
    return f"transform(map {{ 'stylesheet-text': ``[{stylesheet}]`` {options} }})?output"


def test_xquery_reads_same_document_as_xpath(node):
    path = "/Services/ComputingService/ComputingShare[FreeSlots > 0]"
    response = send_xquery(node, path)
    assert get_item_texts(response) == get_item_texts(send_query(node, path)) != []
    assert response.xml.find(f".//{{{GLUE2_NAMESPACE}}}ComputingShare") is not None


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("()", []),
        ("1 div 4, true(), '<&amp;é', ''", ["0.25", "true", "<&é", ""]),
        ("/Services/*[1]/@BaseType", ["Service"]),
        ("map { 'a': [1] }", ['{"a":[1]}']),
        ("xquery version '1.0'; declare function local:f($n) { $n + 1 }; local:f(1)", ["2"]),
        ("static-base-uri()", ["urn:infosys:query"]),
        ("'𝄞'", ["𝄞"]),
    ],
)
def test_items_are_serialized(node, query, expected):
    assert get_item_texts(send_xquery(node, query)) == expected


@pytest.mark.parametrize("query", ["for $é in", "1 + 'a'", "error()", "codepoints-to-string(1)", "true#0"])
def test_invalid_query_gives_fault(node, query):
    assert get_fault(send_xquery(node, query)) == INVALID_QUERY_FAULT


def test_query_reads_no_environment_variable(node):
    for query in "environment-variable('NODE_SECRET')", "available-environment-variables()":
        assert not any(get_item_texts(send_xquery(node, query)))


def test_query_reads_and_writes_no_file_and_opens_no_connection(node, tmp_path):
    (tmp_path / "secret.xml").write_text(f"<a>{SECRET}</a>")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for uri in f"file://{tmp_path}/secret.xml", f"http://127.0.0.1:{listener.getsockname()[1]}/":
            read_instruction = f"""<xsl:value-of select="unparsed-text('{uri}')"/>"""
            write_instruction = f'<xsl:result-document href="file://{tmp_path}/new/file">a</xsl:result-document>'
            for query in [
                f"doc('{uri}')",
                f"unparsed-text('{uri}')",
                f"collection('{uri.rpartition('/')[0]}')",
                f"import module namespace m = 'urn:m' at '{uri}'; 1",
                f"""parse-xml('<!DOCTYPE a [<!ENTITY e SYSTEM "{uri}">]><a>&amp;e;</a>')""",
                build_transform_query(read_instruction),
                build_transform_query(read_instruction, UNRESTRICTED_CONFIGURATION),
                build_transform_query(write_instruction, UNRESTRICTED_CONFIGURATION + ", 'delivery-format': 'saved'"),
            ]:
                response = send_xquery(node, query)
                assert get_fault(response) == INVALID_QUERY_FAULT, query
                assert SECRET.encode() not in response.body
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [path.name for path in tmp_path.iterdir()] == ["secret.xml"]


def test_document_with_many_escaped_characters_is_parsed(tmp_path):
    service = build_glue2_entity("Service", "s", EntityOtherInfo=[f"{number}{'&' * 5000}" for number in range(30)])
    with start_node("--ldif", write_file(tmp_path / "site.ldif", service), http=True) as node:
        assert get_item_texts(send_xquery(node, "count(//OtherInfo[ends-with(., '&amp;')])")) == ["30"]


def test_trace_does_not_reach_log(node):
    assert get_item_texts(send_xquery(node, "trace(1, 'forged log line')")) == ["1"]
    assert "forged" not in node.log


def test_parsed_document_is_reused(node):
    def get_query_processes():
        assert get_item_texts(send_xquery(node, "count(/*)")) == ["1"]
        return psutil.Process(node.process.pid).children(recursive=True)

    assert get_query_processes() == get_query_processes()


def test_fault_says_how_to_install_extra(grid_directory):
    code = "import sys; sys.modules['saxonche'] = None; from infosys.cli import main; main()"
    with start_node("--ldif", grid_directory, http=True, program=(sys.executable, "-c", code)) as node:
        response = send_xquery(node, "1")
    assert get_fault(response) == ("soap:Client", "NotSupportedQueryDialectFault")
    assert b"pip install saxonche" in response.body
