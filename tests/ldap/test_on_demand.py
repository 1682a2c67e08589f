"""Searches that must wait for a provider."""

from contextlib import contextmanager

import pytest

from infosys.ldap.result import ResultCode
from tests.ldap.fake_transport import encode_search, make_sort_control
from tests.ldap.socket_client import SocketClient
from tests.support.files import write_config, write_file, write_script
from tests.support.ldif import LOCAL_SUFFIX, build_record
from tests.support.processes import start_node


@contextmanager
def connect_to_gris(directory, ldif, delay_seconds=0):
    """Yield a client of a GRIS whose only provider prints `ldif` after `delay_seconds`."""
    ldif_path = write_file(directory / "output.ldif", ldif)
    script = write_script(directory / "provider", f"sleep {delay_seconds}; cat {ldif_path}")
    config = write_config(directory / "node.yaml", gris={"host_providers": False, "providers": [{"command": [script]}]})
    with start_node("-c", config) as node, SocketClient(node.port) as client:
        yield client


@pytest.mark.parametrize(
    ("base", "request_controls"),
    [
        (f"Example-name=x,{LOCAL_SUFFIX}", []),
        (LOCAL_SUFFIX, [make_sort_control("Example-name:caseIgnoreOrderingMatch", critical=True)]),
    ],
    ids=["in the base", "as a sort key"],
)
def test_first_search_may_use_attribute_that_provider_registers(tmp_path, base, request_controls):
    with connect_to_gris(tmp_path, build_record(f"Example-name=x,{LOCAL_SUFFIX}")) as client:
        assert client.get_result_code(encode_search(base), *request_controls) == ResultCode.SUCCESS


def test_entry_of_slow_provider_gives_time_limit_instead_of_no_such_object(tmp_path):
    dn = f"cn=x,{LOCAL_SUFFIX}"
    with connect_to_gris(tmp_path, build_record(dn), delay_seconds=10) as client:
        assert client.get_result_code(encode_search(dn, time_limit=1)) == ResultCode.TIME_LIMIT_EXCEEDED
