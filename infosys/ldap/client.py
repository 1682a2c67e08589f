"""The client side of a connection, without I/O: it encodes requests and decodes responses."""

from collections.abc import Iterator, Sequence

from infosys.ldap import framing, messages
from infosys.ldap.framing import Control, Message, MessageFramer
from infosys.ldap.messages import LdapResult
from infosys.ldap.result import LdapError, ResultCode

# The largest real entries, software tag lists and whole schemas, are under 1 MiB.
MAX_RESPONSE_BYTES = 16 << 20
FINAL_RESPONSE_TAGS = frozenset(messages.RESPONSE_TAGS.values())


class ClientCodec:
    def __init__(self) -> None:
        self.last_message_id = 0
        self._framer = MessageFramer(MAX_RESPONSE_BYTES)

    def encode_request(self, operation: bytes, controls: Sequence[Control] = ()) -> bytes:
        """Return the message for `operation` with `controls`.

        Its responses carry `last_message_id`, and the last one has a tag in FINAL_RESPONSE_TAGS.
        """
        self.last_message_id += 1
        return framing.encode_message(self.last_message_id, operation, controls)

    def discard_buffered_input(self) -> None:
        """Call this before TLS starts, so that cleartext bytes cannot become part of a protected response."""
        self._framer = MessageFramer(MAX_RESPONSE_BYTES)

    def decode_responses(self, data: bytes) -> Iterator[Message]:
        """Yield each response that `data` completes.

        Raises BerError if `data` is not LDAP, and LdapError for a notice of disconnection.
        """
        for response in self._framer.feed(data):
            if response.message_id == framing.UNSOLICITED_MESSAGE_ID:
                result = LdapResult.decode(response.content)
                raise LdapError(result.code or ResultCode.UNAVAILABLE, result.message)
            yield response
