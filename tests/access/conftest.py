import pytest

from tests.security.pki import CertificateAuthority


@pytest.fixture(scope="package")
def ca(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="package")
def host(ca):
    return ca.issue_host()


@pytest.fixture(scope="package")
def alice(ca):
    return ca.issue_user("Alice")
