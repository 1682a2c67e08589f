import pytest

from tests.ldap.fake_transport import FakeLdapClient, FakeLdapNode, make_queues_ldif


@pytest.fixture(scope="module")
def small_node():
    return FakeLdapNode(make_queues_ldif(10))


@pytest.fixture
def client(small_node):
    return FakeLdapClient(small_node)
