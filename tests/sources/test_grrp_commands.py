"""`infosys register` and `infosys invite` against real nodes."""

import socket
import subprocess
import threading

import pytest

from tests.security.pki import CertificateAuthority
from tests.sources.helpers import build_gris_settings, build_provider_settings, search_queue_states
from tests.support.files import write_config
from tests.support.ldif import LOCAL_SUFFIX, build_queue
from tests.support.processes import BIN, find_free_port, run_in_background, run_infosys, start_node, wait_for_value

SITE_SUFFIX = "Mds-Vo-name=site,o=grid"


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def gris(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gris")
    settings = build_gris_settings(build_provider_settings(directory, "queue", build_queue("a", LOCAL_SUFFIX)))
    settings["invitations"] = "(Mds-Service-hn=127.0.0.1)"
    with start_node("-c", write_config(directory / "gris.yaml", gris=settings)) as node:
        yield node


@pytest.fixture(scope="module")
def giis(tmp_path_factory, ca):
    host = ca.issue_host()
    settings = {
        "giis": {"policy": "(Mds-Service-hn=127.0.0.*)"},
        "tls": {"certificate": host.certificate, "key": host.key, "ca_folder": ca.ca_directory},
    }
    with start_node("-c", write_config(tmp_path_factory.mktemp("giis") / "giis.yaml", **settings)) as node:
        yield node


def test_periodic_registration_is_renewed_until_the_command_is_stopped(gris, giis):
    command = [BIN / "infosys", "register", f"{giis.url}/{SITE_SUFFIX}", "--port", gris.port, "--every", "2"]
    with run_in_background([*command, "--regtype", "mdsreg"], stdout=subprocess.PIPE) as process:
        assert b"valid for 4 s" in process.stdout.readline()
        assert search_queue_states(giis.url) == {"a": "Production"}
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(4.5)
        assert "has ended" not in giis.log
    assert process.returncode == 0
    wait_for_value(lambda: search_queue_states(giis.url), {})


def test_invitation_makes_a_gris_register(gris, giis):
    result = run_infosys("invite", gris.url, "--giis", f"{giis.url}/{SITE_SUFFIX}", "--ttl", "60")
    assert (result.returncode, result.stderr) == (0, "")
    wait_for_value(lambda: search_queue_states(giis.url), {"a": "Production"})


def test_host_certificate_proves_a_registration_over_tls(giis, ca, tmp_path):
    arguments = ("register", f"{giis.url}/{SITE_SUFFIX}", "--host", "127.0.0.2", "--ttl", "1", "--start-tls")
    result = run_infosys(*arguments, env=ca.get_environment())
    assert (result.returncode, "127.0.0.2 does not resolve to 127.0.0.1" in result.stderr) == (1, True)
    result = run_infosys(*arguments, env=ca.get_environment(ca.issue_host("127.0.0.2")))
    assert (result.returncode, result.stderr) == (0, "")
    result = run_infosys(*arguments, env=CertificateAuthority(tmp_path).get_environment())
    assert (result.returncode, "certificate" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("{giis}", "has no suffix"),
        ("{giis}/Mds-Vo-name=other,o=grid", "has that name"),
        ("{giis}/{suffix} --suffix cn=\udcff", "--suffix"),
        ("{giis}/{suffix} --every 10 --ttl 10", "must be longer"),
        ("ldap://127.0.0.1:{closed_port}/{suffix}", "refused"),
    ],
)
def test_failure_is_one_line_that_names_the_cause(giis, arguments, cause):
    words = arguments.format(giis=giis.url, suffix=SITE_SUFFIX, closed_port=find_free_port()).split()
    result = run_infosys("register", *words)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr


@pytest.mark.parametrize("response", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\x30\x03\x02\x01\x01"])
def test_response_that_is_not_ldap_is_an_error_without_a_traceback(response):
    def send_response():
        connection, _ = listener.accept()
        with connection:
            connection.recv(1000)
            connection.sendall(response)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send_response, daemon=True).start()
        result = run_infosys("register", f"ldap://127.0.0.1:{listener.getsockname()[1]}/{SITE_SUFFIX}")
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1), result.stderr
