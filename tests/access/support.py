"""Real nodes with TLS, and clients that present any certificate that they are given."""

import ssl
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from urllib.parse import urlencode

from infosys.ldap import messages
from tests.ldap.fake_transport import encode_search
from tests.ldap.socket_client import SocketClient
from tests.support.files import write_config, write_file
from tests.support.processes import find_free_port, start_node


@contextmanager
def run_tls_node(directory, ca, host, data=None, gridmap=None, options=(), **settings):
    """Yield a node with LDAP, LDAPS, HTTP and HTTPS, and no operators. `data` maps file names to LDIF."""
    (directory / "data").mkdir(parents=True, exist_ok=True)
    for name, ldif in (data or {}).items():
        write_file(directory / "data" / f"{name}.ldif", ldif)
    ldaps_port = find_free_port()
    https_port = find_free_port()
    default_settings = {
        "hostname": "localhost",
        "operators": [],
        "ldif": [directory / "data"] if data else [],
        "ldaps": [f"127.0.0.1:{ldaps_port}"],
        "https": [f"127.0.0.1:{https_port}"],
        "tls": {
            "certificate": host.certificate,
            "key": host.key,
            "ca_folder": ca.ca_directory,
            "voms_folder": ca.voms_directory,
            "gridmap": gridmap,
        },
    }
    config = write_config(directory / "node.yaml", **default_settings | settings)
    with start_node("-c", config, *options, http=True) as node:
        node.ldaps_port = ldaps_port
        node.https_port = https_port
        node.ca = ca
        yield node


def create_ssl_context(ca, identity):
    context = ssl.create_default_context(cafile=ca.certificate)
    if identity:
        context.load_cert_chain(identity.certificate, identity.key)
    return context


@contextmanager
def connect_ldap(node, identity=None):
    """Yield a client that is bound as `identity` over LDAPS or, without `identity`, is anonymous in clear text."""
    with SocketClient(node.ldaps_port if identity else node.port) as client:
        if identity:
            context = create_ssl_context(node.ca, identity)
            client.socket = context.wrap_socket(client.socket, server_hostname="127.0.0.1")
            client.get_final_reply(messages.encode_sasl_bind()).result.raise_for_code()
        yield client


def search_common_names(client, base="o=grid"):
    return {name for entry in client.get_entries(encode_search(base, "(cn=*)")) for name in entry.attributes["cn"]}


def get_visible_names(node, identity=None, base="o=grid"):
    with connect_ldap(node, identity) as client:
        return search_common_names(client, base)


def request_https(node, identity, path, body=None, headers=(), **query):
    """Return the status and the text of the response. With a `body`, the method is POST."""
    context = create_ssl_context(node.ca, identity)
    target = f"{path}?{urlencode(query)}" if query else path
    with closing(HTTPSConnection("127.0.0.1", node.https_port, timeout=60, context=context)) as connection:
        connection.request("GET" if body is None else "POST", target, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.read().decode()
