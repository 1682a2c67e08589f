"""Feeds that fetch an HTTP document and convert it to GLUE entries: A-REX's `info`, and storage reports (SRR)."""

import hashlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, override
from urllib.parse import urlsplit

from twisted.internet.threads import deferToThreadPool

from infosys.sources.feeds.connections import ResponseCache, acquire_pull_permit
from infosys.sources.feeds.pull_queries import MountPoint
from infosys.sources.spec import FeedOutput, Sink, SourceContext

# A report lists shares and endpoints, not files: real ones are under 100 kB.
MAX_SRR_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class DocumentFeed(ABC):
    """Modules that only these feeds need are imported on first use, since they are slow to load."""

    media_type: ClassVar[str]

    url: str  # as listed, without the format prefix
    site_name: str
    mount_point: MountPoint
    timeout_seconds: float
    max_bytes: int
    cache: ResponseCache = field(default_factory=ResponseCache, compare=False)

    @property
    def origin(self) -> str:
        return self.url

    async def run(self, context: SourceContext, sink: Sink) -> None:
        from infosys.sources.feeds.https import DocumentRequest, fetch_document

        request = DocumentRequest(
            url=self.origin, accept=self.media_type, timeout_seconds=self.timeout_seconds, max_bytes=self.max_bytes
        )
        async with acquire_pull_permit(context) as release_timer:
            sink.start_timeout()
            document = await fetch_document(context, request, self.cache)
            release_timer.cancel()
            await sink.publish_output(await self._convert_document(document, context))

    @abstractmethod
    async def _convert_document(self, document: bytes, context: SourceContext) -> FeedOutput: ...


class ArcFeed(DocumentFeed):
    media_type = "text/xml"

    @property
    @override
    def origin(self) -> str:
        """The `info` resource, given either its own URL or that of the service."""
        parts = urlsplit(self.url)
        path = parts.path.rstrip("/") or "/arex"
        if not re.search(r"/rest/[^/]+/info$", path):
            path += "/rest/1.0/info"
        return parts._replace(path=path).geturl()

    @override
    async def _convert_document(self, document: bytes, context: SourceContext) -> FeedOutput:
        from infosys.sources.feeds.arc_info import parse_arc_info

        parse_records = partial(parse_arc_info, document, self.mount_point.glue2_dn)
        return FeedOutput(parse_records, digest=hashlib.sha256(self.mount_point.glue2_dn + document).digest())


class SrrFeed(DocumentFeed):
    media_type = "application/json"

    @override
    async def _convert_document(self, document: bytes, context: SourceContext) -> FeedOutput:
        from infosys.sources.feeds.storage_report import convert_storage_report

        host = urlsplit(self.url).hostname or ""
        # The converter cannot be interrupted, and a large report would block the reactor.
        reactor = context.reactor
        convert = partial(convert_storage_report, document, self.site_name, host, self.mount_point, reactor.seconds())
        return await deferToThreadPool(reactor, reactor.getThreadPool(), convert)
