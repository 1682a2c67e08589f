import pytest

from infosys.security.credentials import Credentials
from tests.security.pki import CertificateAuthority


@pytest.fixture(autouse=True)
def unset_user_proxy(monkeypatch):
    monkeypatch.delenv("X509_USER_PROXY", raising=False)


@pytest.fixture
def ca(tmp_path):
    return CertificateAuthority(tmp_path / "ca")


@pytest.fixture
def host(ca):
    return ca.issue_host()


@pytest.fixture
def alice(ca):
    return ca.issue_user("Alice Test")


@pytest.fixture
def gridmap_path(tmp_path):
    path = tmp_path / "grid-mapfile"
    path.touch()
    return path


@pytest.fixture
def credentials(ca, host, gridmap_path):
    return Credentials(host.certificate, host.key, ca.ca_directory, ca.voms_directory, gridmap_path)
