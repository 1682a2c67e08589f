"""The responses to one query of a pull, and their conversion to records."""

from collections.abc import Iterator

from infosys.directory.diagnostics import Diagnostic, DiagnosticCode
from infosys.directory.entry import Entry
from infosys.directory.entry_parser import EntryParser
from infosys.directory.record_reuse import HashedInput, hash_search_entry
from infosys.ldap import controls, messages
from infosys.ldap.result import LdapError, ResultCode
from infosys.ldap.sync_consumer import Changes, SyncConsumer
from infosys.sources.feeds.dn_rewrite import DnRewriter, OutsideBaseError
from infosys.sources.feeds.ldap_client import LdapConnection, Response
from infosys.sources.feeds.pull_queries import PullQuery
from infosys.sources.spec import EntryDeletion, FeedRecord

# A slapd gives the second if it lacks the GLUE 2 schema, and the third if it has a default referral.
MISSING_BASE_CODES = (ResultCode.NO_SUCH_OBJECT, ResultCode.INVALID_DN_SYNTAX, ResultCode.REFERRAL)


class QueryStream:
    """One search in progress."""

    def __init__(
        self, connection: LdapConnection, query: PullQuery, *, subscribes: bool, server_is_infosys: bool
    ) -> None:
        """Send `query` on `connection`. With `subscribes`, it has a refreshAndPersist control that is not critical."""
        self.query = query
        self.consumer = SyncConsumer(server_is_infosys=server_is_infosys)
        self.response = Response()  # the initial content, once `wait_for_content` has returned
        self._connection = connection
        self._rule_hash = hash(query.rule)
        request_controls = [controls.build_sync_request_control(controls.REFRESH_AND_PERSIST)] if subscribes else []
        connection.send_request(query.request.encode(), self.consumer.handle_response, request_controls)

    @property
    def is_base_missing(self) -> bool:
        return self.response.result.code in MISSING_BASE_CODES

    @property
    def is_interrupted(self) -> bool:
        """Whether the subscription no longer delivers all changes."""
        return self.consumer.needs_refresh or (self.consumer.is_persisting and self.consumer.result is not None)

    async def wait_for_content(self) -> None:
        consumer = self.consumer
        await self._connection.wait_until(lambda: consumer.is_persisting or consumer.result is not None)
        self.response = Response(entries=consumer.take_initial_entries(), references=list(consumer.references))
        if consumer.result is not None and not consumer.is_persisting:
            self.response.result = consumer.result

    def parse_initial_entries(self, parser: EntryParser) -> Iterator[FeedRecord]:
        """Yield a record for each initial entry, and release each entry as soon as `parser` has read it."""
        rewriter = DnRewriter(self.query.rule, parser.dn_normalizer)
        entries = self.response.entries
        entries.reverse()
        while entries:
            content = entries.pop()
            hashed_input = hash_search_entry(content, self._rule_hash)
            unchanged_entry = parser.find_unchanged_ldap_entry(hashed_input)
            yield unchanged_entry or _parse_entry(content, hashed_input, rewriter, parser)

    def parse_changes(self, changes: Changes, parser: EntryParser) -> Iterator[FeedRecord]:
        """Yield the records for `changes`. A modified entry that `parser` rejects is deleted."""
        rewriter = DnRewriter(self.query.rule, parser.dn_normalizer)
        for remote_dn, content in changes.items():
            entry = None
            if content is not None:
                entry = _parse_entry(content, hash_search_entry(content, self._rule_hash), rewriter, parser)
            yield entry or _build_deletion(remote_dn, rewriter, parser)


def build_reference_diagnostics(base: bytes, urls: list[str]) -> list[Diagnostic]:
    """Return an error for each of the continuation references `urls` in the response to a search of `base`."""
    return [
        Diagnostic(
            f"the server refers to {url[:200]!r} for more entries; references are not followed, so list that URL too",
            dn=base.decode(errors="replace"),
            code=DiagnosticCode.CONTINUATION_REFERENCE,
        )
        for url in dict.fromkeys(urls)
    ]


def _parse_entry(content: bytes, hashed_input: HashedInput, rewriter: DnRewriter, parser: EntryParser) -> Entry | None:
    remote_dn, attributes = messages.split_entry(content)
    try:
        local_dn = rewriter.rewrite_dn(remote_dn)
    except LdapError:
        local_dn = remote_dn  # the parser reports the invalid DN
    except OutsideBaseError:
        message = "the entry is outside the base of the search, and is skipped"
        dn_text = remote_dn.decode(errors="replace")
        parser.diagnostics.add(Diagnostic(message, dn=dn_text, code=DiagnosticCode.OUTSIDE_SEARCH_BASE))
        return None
    return None if local_dn is None else parser.parse_ldap_entry(local_dn, attributes, hashed_input)


def _build_deletion(remote_dn: bytes, rewriter: DnRewriter, parser: EntryParser) -> EntryDeletion | None:
    try:
        local_dn = rewriter.rewrite_dn(remote_dn)
        return None if local_dn is None else EntryDeletion(parser.dn_normalizer.parse(local_dn).normalized)
    except LdapError, OutsideBaseError:
        return None  # no entry was published under such a DN
