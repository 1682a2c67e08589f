"""The commands against scripted servers, for responses that slapd cannot be made to send."""

import re
import socket
import threading
from contextlib import contextmanager

import pytest

from infosys.client.ldap import ServerUnreachableError, connect
from infosys.ldap import ber, framing, ldif, messages
from infosys.ldap.messages import SEARCH_DONE, SUCCESS, LdapResult, SearchRequest
from infosys.ldap.url import Url
from tests.support.processes import BIN, run_command

SEARCH_SUCCESS = SUCCESS.encode(SEARCH_DONE)


@contextmanager
def serve_response(response, hang=False):
    """Accept one bind, and send `response` to the search. Yields the URL, and a list that receives the search."""
    searches = []

    def answer_client():
        with listener.accept()[0] as peer:
            peer.recv(4096)
            peer.sendall(framing.encode_message(1, SUCCESS.encode(messages.BIND_RESPONSE)))
            searches.extend(
                SearchRequest.decode(request[2]) for request in framing.MessageFramer(4096).feed(peer.recv(4096))
            )
            peer.sendall(response)
            if hang:
                peer.recv(4096)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_client, daemon=True).start()
        yield f"ldap://127.0.0.1:{listener.getsockname()[1]}", searches


def encode_responses(*operations):
    return framing.encode_messages(2, operations)


def encode_entry(dn, *pairs):
    return messages.encode_entry(dn, b"".join(messages.encode_attribute(name, [value]) for name, value in pairs))


def run_search(response, *arguments):
    with serve_response(response) as (url, _):
        return run_command(BIN / "grid-info-search", "-x", "-H", url, *arguments)


@pytest.mark.parametrize(
    ("name", "attributes"), [("gris-host", []), ("giis-registration-status", ["giisregistrationstatus"])]
)
def test_output_equals_that_of_globus(samples, name, attributes):
    expected = (samples / f"mds2/{name}.search-output.txt").read_text()
    body = re.sub(r"(?m)^#.*\n", "", expected.partition("# search result")[0]).encode()
    parsed = [list(map(ldif.parse_line, ldif.unfold_lines(record))) for _, record in ldif.split_records(body)][1:]
    result = run_search(
        encode_responses(*(encode_entry(dn, *pairs) for (_, dn), *pairs in parsed), SEARCH_SUCCESS), *attributes
    )
    # One published sample miscounts its entries.
    assert result.stdout == expected.replace("15\n# numEntries: 14", "16\n# numEntries: 15")


@pytest.mark.parametrize("format_option", ["-A", "-L", "--json", "--table"])
def test_published_control_characters_are_escaped(format_option):
    control_text = b"x\ndn: o=forged\x1b[2J\xff"
    failure = LdapResult(53, control_text, control_text[:-1].decode()).encode(SEARCH_DONE)
    result = run_search(
        encode_responses(
            encode_entry(b"cn=" + control_text, (control_text, control_text)),
            ber.encode_sequence(ber.encode_string(control_text), tag=0x73),
            failure,
        ),
        format_option,
    )
    assert result.returncode == 53
    assert not re.search("\x1b|^dn: o=forged", result.stdout + result.stderr, re.M)


def test_references_are_printed_and_not_followed():
    result = run_search(
        encode_responses(
            ber.encode_sequence(ber.encode_string("ldap://other.invalid/o=grid"), tag=0x73), SEARCH_SUCCESS
        )
    )
    assert "# search reference\nref: ldap://other.invalid/o=grid\n\n" in result.stdout
    assert result.stdout.endswith("# numResponses: 2\n# numReferences: 1\n")


@pytest.mark.parametrize(
    ("response", "status", "message"),
    [
        (encode_responses(encode_entry(b"o=grid")), 255, "closed the connection before the end of its response"),
        (b"HTTP/1.1 400 Bad Request\r\n", 255, "this is not LDAP"),
        (encode_responses(messages.encode_entry(b"o=grid", b"\x30\x01\x04")), 255, "malformed response"),
        (b"\x30\x84\x7f\xff\xff\xff", 255, "over the limit"),
        (
            framing.encode_message(0, LdapResult(52, message="going down").encode(messages.EXTENDED_RESPONSE)),
            52,
            "going down",
        ),
        (encode_responses(LdapResult(4096).encode(SEARCH_DONE)), 80, "(4096)"),
    ],
)
def test_malformed_response_prints_one_line_and_fails(response, status, message):
    result = run_search(response, "-LLL")
    assert (result.returncode, message in result.stderr, result.stderr.count("\n")) == (status, True, 1)


@pytest.mark.parametrize(("flags", "expected_time_limit"), [("", 30), ("-T 7", 7), ("-T 7 -l 3", 3)])
def test_timeout_is_sent_as_the_time_limit(flags, expected_time_limit):
    with serve_response(encode_responses(SEARCH_SUCCESS)) as (url, searches):
        run_command(BIN / "grid-info-search", "-x", "-H", url, *flags.split(), check=True)
    assert [request.time_limit for request in searches] == [expected_time_limit]


def test_silent_server_times_out():
    with (
        serve_response(b"", hang=True) as (url, _),
        pytest.raises(ServerUnreachableError, match=r"no response within 0\.2 s"),
        connect(Url.parse(url), timeout=0.2) as connection,
    ):
        list(connection.search(SearchRequest(b"o=grid")))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 255, "Connection refused"),
        ("-h a..b", 255, "'a..b' is not a host name"),
        ("(a=b", 1, "bad filter"),
        ("-p 0", 1, "'0' is not a number from 1 to 65535"),
        ("-k", 1, "unrecognized arguments: -k"),
        ("-config /no/such/file", 1, "/no/such/file: No such file or directory"),
    ],
)
def test_usage_error_prints_one_line(arguments, status, message):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = run_command(
            BIN / "grid-info-search", "-x", "-h", "127.0.0.1", "-p", unused.getsockname()[1], *arguments.split()
        )
    assert (result.returncode, result.stdout, message in result.stderr, result.stderr.count("\n")) == (
        status,
        "",
        True,
        1,
    )
