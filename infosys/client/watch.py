"""A search that stays open, and reports how its result changes.

No cookie is kept. After a reconnection the whole result is fetched and compared with the previous one. That is correct
whatever changed in between, and whichever replica responds.
"""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

from infosys.client.ldap import (
    LdapConnection,
    ServerUnreachableError,
    build_search_request,
    decode_entry,
    decode_text,
)
from infosys.client.retry import RetryDelay
from infosys.errors import escape_unprintable
from infosys.ldap import controls, messages
from infosys.ldap.framing import Control
from infosys.ldap.messages import SearchRequest
from infosys.ldap.result import LdapError, ResultCode
from infosys.ldap.sync_consumer import Changes, SyncConsumer

_TRANSIENT_CODES = (
    ResultCode.SYNC_REFRESH_REQUIRED,
    ResultCode.TIME_LIMIT_EXCEEDED,
    ResultCode.BUSY,
    ResultCode.UNAVAILABLE,
    ResultCode.NO_SUCH_OBJECT,
)

type EncodedAttributes = dict[bytes, list[bytes]]


@dataclass(frozen=True)
class EntryChange:
    """One entry that entered the result, changed, or left it. The contents are encoded; None means absent."""

    encoded_dn: bytes
    old_content: bytes | None
    new_content: bytes | None

    @property
    def change_type(self) -> Literal["add", "modify", "delete"]:
        if self.new_content is None:
            return "delete"
        return "add" if self.old_content is None else "modify"

    @property
    def dn(self) -> str:
        return decode_text(self.encoded_dn)

    @property
    def attributes(self) -> dict[str, list[str]]:
        """All attributes of the entry after the change."""
        return decode_entry(self.new_content).attributes if self.new_content else {}

    def compute_differences(self) -> EncodedAttributes:
        """Return the new values of each attribute that differs; a removed one has none. Value order is ignored."""
        old_attributes = _decode_attributes(self.old_content)
        new_attributes = _decode_attributes(self.new_content)
        differences = {}
        for name, values in new_attributes.items():
            if name not in old_attributes or set(old_attributes[name]) != set(values):
                differences[name] = values
        for name in old_attributes:
            if name not in new_attributes:
                differences[name] = []
        return differences


class SearchWatcher:
    """Follows `request` on connections from `open_connection`. `report_state` gets each new state as a message.

    A server that does not push changes is polled every `poll_seconds`.
    """

    def __init__(
        self,
        open_connection: Callable[[], AbstractContextManager[LdapConnection]],
        request: SearchRequest,
        *,
        poll_seconds: float,
        report_state: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._open_connection = open_connection
        self._request = request
        self._poll_seconds = poll_seconds
        self._report_state = report_state
        self._entries: dict[bytes, bytes] = {}
        self._has_loaded = False
        self._state_message = ""
        self._retry_delay = RetryDelay()

    def generate_changes(self) -> Generator[list[EntryChange]]:
        """Yield the initial entries as additions, even if there are none, and then each batch of changes.

        An error is raised only if it comes before the initial entries, or if a retry cannot succeed.
        """
        while True:
            try:
                with self._open_connection() as connection:
                    yield from self._run_search(connection)
            except (ServerUnreachableError, LdapError) as error:
                code = error.code if isinstance(error, LdapError) else ResultCode.UNAVAILABLE
                if not self._has_loaded or code not in _TRANSIENT_CODES:
                    raise
                if code == ResultCode.NO_SUCH_OBJECT:
                    yield from self._replace_entries([])
                self._set_state(f"{error}; trying again")
                self._retry_delay.wait_before_retry()
            else:
                self._set_state(f"the server does not push changes, so it is polled every {self._poll_seconds:g} s")
                time.sleep(self._poll_seconds)

    def _run_search(self, connection: LdapConnection) -> Iterator[list[EntryChange]]:
        """Return only if the server ends the search with success, which means that it must be polled."""
        server_is_infosys = _is_infosys_server(connection)
        connection.disable_timeout()
        sync_control = controls.build_sync_request_control(controls.REFRESH_AND_PERSIST)
        try:
            yield from self._consume_responses(connection, [sync_control], server_is_infosys)
        except LdapError as error:
            if error.code != ResultCode.ADMIN_LIMIT_EXCEEDED:  # the server has too many subscribers
                raise
            yield from self._consume_responses(connection, [], server_is_infosys)

    def _consume_responses(
        self, connection: LdapConnection, request_controls: list[Control], server_is_infosys: bool
    ) -> Iterator[list[EntryChange]]:
        consumer = SyncConsumer(server_is_infosys=server_is_infosys)
        for response in connection.send_request(self._request.encode(), request_controls):
            was_persisting = consumer.is_persisting
            consumer.handle_response(response.tag, response.content, response.controls)
            if consumer.result and consumer.result.code:
                raise LdapError(consumer.result.code, escape_unprintable(consumer.result.message))
            if consumer.needs_refresh:
                raise LdapError(ResultCode.SYNC_REFRESH_REQUIRED, "an entry with descendants was renamed")
            if was_persisting:
                changes = self._apply_changes(consumer.take_changes())
                if changes:
                    yield changes
            elif consumer.is_persisting or consumer.result:
                yield from self._replace_entries(consumer.take_initial_entries())
                self._retry_delay.reset()
                if consumer.is_persisting:
                    self._set_state(f"following {len(self._entries)} entries")

    def _replace_entries(self, contents: list[bytes]) -> Iterator[list[EntryChange]]:
        new_contents: Changes = dict.fromkeys(self._entries)
        for content in contents:
            dn, _ = messages.split_entry(content)
            new_contents[dn] = content
        changes = self._apply_changes(new_contents)
        if changes or not self._has_loaded:
            self._has_loaded = True
            yield changes

    def _apply_changes(self, new_contents: Changes) -> list[EntryChange]:
        """Return the real changes in an order for ldapmodify: deletions from the leaves up, then parents first."""
        deleted_dns = sorted((dn for dn, content in new_contents.items() if not content), key=len, reverse=True)
        stored_dns = sorted((dn for dn, content in new_contents.items() if content), key=lambda dn: dn.count(b","))
        changes = []
        for dn in deleted_dns + stored_dns:
            change = EntryChange(dn, self._entries.pop(dn, None), new_contents[dn])
            if change.new_content:
                self._entries[dn] = change.new_content
            if change.old_content == change.new_content:
                continue
            if change.change_type != "modify" or change.compute_differences():
                changes.append(change)
        return changes

    def _set_state(self, message: str) -> None:
        if message != self._state_message:
            self._state_message = message
            self._report_state(message)


def _is_infosys_server(connection: LdapConnection) -> bool:
    try:
        root_entries = list(connection.search(build_search_request("", attributes=["InfosysLineage"], scope="base")))
    except LdapError:  # the server hides its root DSE
        return False
    return any(entry.attributes for entry in root_entries)


def _decode_attributes(content: bytes | None) -> EncodedAttributes:
    if content is None:
        return {}
    _, attributes = messages.split_entry(content)
    return dict(map(messages.decode_attribute, attributes))
