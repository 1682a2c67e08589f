"""An HTTP or HTTPS server on loopback whose responses a test sets."""

import ssl
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit


@dataclass
class Reply:
    body: str | bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class ReceivedRequest(NamedTuple):
    target: str
    headers: dict


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(ReceivedRequest(self.path, dict(self.headers)))
        reply = self.server.replies.get(urlsplit(self.path).path, Reply(status=404))
        if reply is None:
            self.server.stop_event.wait(60)
            return
        if "ETag" in reply.headers and self.headers["If-None-Match"] == reply.headers["ETag"]:
            reply = Reply(status=304)
        body = reply.body if isinstance(reply.body, bytes) else reply.body.encode()
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(body)} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format, *arguments):
        pass


class DocumentServer(ThreadingHTTPServer):
    """`replies` has a Reply for each path, or None for a path at which the server hangs."""

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = {}
        self.requests = []
        self.stop_event = threading.Event()
        self._tls_context = None

    @property
    def url(self):
        return f"{'https' if self._tls_context else 'http'}://127.0.0.1:{self.server_port}"

    def use_certificate(self, identity, client_ca=None):
        """Serve HTTPS as `identity`. With `client_ca`, require a client certificate from that CA."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity.certificate, identity.key)
        if client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(client_ca.certificate)
        self._tls_context = context

    def finish_request(self, request, address):
        with suppress(OSError):
            if self._tls_context:
                with self._tls_context.wrap_socket(request, server_side=True) as tls_socket:
                    super().finish_request(tls_socket, address)
            else:
                super().finish_request(request, address)


@contextmanager
def serve_documents(identity=None):
    """Yield a running DocumentServer, which speaks HTTPS if it has an `identity`."""
    with DocumentServer() as server:
        if identity:
            server.use_certificate(identity)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.stop_event.set()
            server.shutdown()
