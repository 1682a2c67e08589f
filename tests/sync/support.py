"""A small grid that tests can edit, queries of the nodes that copy it, and a TCP relay to put between nodes."""

import http.client
import select
import socket
import threading
from contextlib import contextmanager, suppress

from tests.support.files import write_file
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, build_queue, build_record
from tests.support.processes import start_node

ROOTS = (build_record("o=grid", "organization") + build_record(LOCAL_SUFFIX, "Mds")).encode()


def make_queue_dn(name, parent=LOCAL_SUFFIX):
    return f"GlueCEUniqueID={name},{parent}"


def make_queue_ldif(name, free_cpus, parent=LOCAL_SUFFIX, note=None):
    return build_queue(name, parent, GlueCEName=note, GlueCEStateFreeCPUs=free_cpus).encode()


class Grid:
    """An LDIF file of queues. It starts with the queues a, b and c."""

    def __init__(self, path):
        self.path = path
        self.publish_queues(a=1, b=2, c=3)

    def publish_queues(self, note=None, **free_cpus_by_queue):
        """Replace all queues. `note` is the GlueCEName of each."""
        queues = [make_queue_ldif(name, free_cpus, note=note) for name, free_cpus in free_cpus_by_queue.items()]
        write_file(self.path, b"".join([ROOTS, *queues]))

    def start_node(self, *arguments, **options):
        return start_node("--ldif", self.path, *arguments, **options)


def search_sorted_entries(url, base="o=grid", filter_text="(objectClass=*)", *attributes):
    """Like `search_entries`, with sorted values, because their order is not significant in LDAP."""
    entries = search_entries(url, base, filter_text, *attributes)
    return {dn: {name: sorted(values) for name, values in entry.items()} for dn, entry in entries.items()}


def get_free_cpus(url, filter_text="(objectClass=GlueCE)"):
    queues = search_entries(url, "o=grid", filter_text).values()
    return {queue["GlueCEUniqueID"][0]: int(queue["GlueCEStateFreeCPUs"][0]) for queue in queues}


def search_source_statuses(url, filter_text):
    return list(search_entries(url, "o=infosys", f"(&(objectClass=InfosysSourceStatus){filter_text})").values())


def count_following_sources(url):
    """Return how many sources push their changes to the node at `url`."""
    return len(search_source_statuses(url, "(InfosysFollowing=TRUE)"))


def get_http_status(port, path):
    """Return None if the connection fails."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except ConnectionError:
        return None
    finally:
        connection.close()


class Relay:
    """Forwards connections from `listener` to `target_port`. `received` counts the bytes from the server."""

    def __init__(self, listener, target_port):
        self.url = f"ldap://127.0.0.1:{listener.getsockname()[1]}"
        self.received = 0
        self._listener = listener
        self._target_port = target_port
        self._opposite_sockets = {}
        self._server_sockets = set()
        self._is_close_requested = False
        self._bytes_until_close = None
        self._is_stopped = False

    def close_connections(self, after_bytes=None):
        """Close all connections now, or when the server has sent `after_bytes` more."""
        self._bytes_until_close = after_bytes
        self._is_close_requested = after_bytes is None

    def stop(self):
        self._is_stopped = True

    def run(self):
        while not self._is_stopped:
            readable_sockets, _, _ = select.select([self._listener, *self._opposite_sockets], [], [], 0.02)
            for readable in readable_sockets:
                if readable is self._listener:
                    self._accept_connection()
                elif readable in self._opposite_sockets:
                    self._forward_data(readable)
            if self._is_close_requested:
                self._is_close_requested = False
                self._close_sockets(*self._opposite_sockets)
        self._close_sockets(*self._opposite_sockets)

    def _accept_connection(self):
        client_socket, _ = self._listener.accept()
        server_socket = socket.socket()
        self._opposite_sockets |= {client_socket: server_socket, server_socket: client_socket}
        self._server_sockets.add(server_socket)
        for connection in client_socket, server_socket:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if server_socket.connect_ex(("127.0.0.1", self._target_port)):
            self._close_sockets(client_socket, server_socket)

    def _forward_data(self, source):
        with suppress(OSError):
            data = source.recv(1 << 18)
            if data:
                if source in self._server_sockets:
                    self.received += len(data)
                    data = self._truncate_at_close(data)
                self._opposite_sockets[source].sendall(data)
                return
        self._close_sockets(source, self._opposite_sockets[source])

    def _truncate_at_close(self, data):
        if self._bytes_until_close is None:
            return data
        if len(data) <= self._bytes_until_close:
            self._bytes_until_close -= len(data)
            return data
        data = data[: self._bytes_until_close]
        self.close_connections()
        return data

    def _close_sockets(self, *sockets):
        for connection in sockets:
            del self._opposite_sockets[connection]
            self._server_sockets.discard(connection)
            connection.close()


@contextmanager
def run_relay(target_port):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = Relay(listener, target_port)
        thread = threading.Thread(target=relay.run)
        thread.start()
        try:
            yield relay
        finally:
            relay.stop()
            thread.join()
