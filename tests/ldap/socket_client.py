"""A client on a real socket that sends exactly the bytes that it is given."""

import socket

from infosys.ldap import framing
from infosys.ldap.client import FINAL_RESPONSE_TAGS
from infosys.ldap.framing import MessageFramer
from tests.ldap.fake_transport import Reply


class SocketClient:
    def __init__(self, port, host="127.0.0.1"):
        self.socket = socket.create_connection((host, port), timeout=30)
        self.replies = self._receive_replies()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def _receive_replies(self):
        framer = MessageFramer(1 << 30)
        while data := self.socket.recv(1 << 16):
            yield from map(Reply._make, framer.feed(data))

    def send(self, operation, *controls, message_id=1):
        self.socket.sendall(framing.encode_message(message_id, operation, controls))

    def read_response(self):
        """Return the entries and the final reply."""
        entries = []
        while (reply := next(self.replies)).tag not in FINAL_RESPONSE_TAGS:
            entries.append(reply)
        return entries, reply

    def send_request(self, operation, *controls):
        """Return the entries and the final reply."""
        self.send(operation, *controls)
        return self.read_response()

    def get_entries(self, operation, *controls):
        entries, _ = self.send_request(operation, *controls)
        return entries

    def get_final_reply(self, operation, *controls):
        _, final_reply = self.send_request(operation, *controls)
        return final_reply

    def get_result_code(self, operation, *controls):
        return self.get_final_reply(operation, *controls).result.code
