"""Sources that publish no entries but deliver a URL list, so that a list has a status like any other source."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from infosys.config.settings import MIB, GocdbSettings
from infosys.config.url_list import convert_gocdb_site_list
from infosys.directory.diagnostics import Diagnostic
from infosys.errors import UserError
from infosys.sources.feeds.connections import ResponseCache
from infosys.sources.feeds.file import read_file
from infosys.sources.spec import FeedOutput, Sink, SourceContext, SourceError, SourceErrorCode

# GOCDB lists under a thousand sites in about 200 kB.
MAX_LIST_BYTES = 16 * MIB

# Takes the text of a list, and returns its diagnostics. Raises SourceError if the list is unusable.
type ListHandler = Callable[[str], Awaitable[list[Diagnostic]]]


def read_list(path: Path) -> str:
    """Return the text of the list file at `path`. Raises SourceError."""
    return read_file(path, MAX_LIST_BYTES).decode("utf-8-sig", errors="replace")


@dataclass(frozen=True)
class ListFile:
    path: Path
    signature: object  # makes the feed unequal to its predecessor when the file has changed
    handle_list: ListHandler = field(compare=False)

    @property
    def origin(self) -> str:
        return str(self.path)

    async def run(self, context: SourceContext, sink: Sink) -> None:
        diagnostics = await self.handle_list(read_list(self.path))
        await sink.publish_output(FeedOutput(lambda parser: (), diagnostics=diagnostics))


@dataclass(frozen=True)
class GocdbList:
    settings: GocdbSettings
    handle_list: ListHandler = field(compare=False)
    cache: ResponseCache = field(default_factory=ResponseCache, compare=False)

    @property
    def origin(self) -> str:
        """The configured URL, with our parameters where its own query does not set them."""
        parts = urlsplit(self.settings.url)
        own_parameters = parse_qsl(parts.query, keep_blank_values=True)
        defaults = {
            "method": "get_site_list",
            "certification_status": self.settings.certification_status,
            "production_status": "Production",
        }
        missing_parameters = [item for item in defaults.items() if item[0] not in dict(own_parameters)]
        return parts._replace(query=urlencode(own_parameters + missing_parameters), fragment="").geturl()

    async def run(self, context: SourceContext, sink: Sink) -> None:
        from infosys.sources.feeds.https import DocumentRequest, fetch_document  # twisted.web is slow to import

        request = DocumentRequest(
            url=self.origin,
            accept="*/*",
            timeout_seconds=self.settings.timeout,
            max_bytes=MAX_LIST_BYTES,
            cafile=self.settings.cafile,
            capath=self.settings.capath,
        )
        document = await fetch_document(context, request, self.cache)
        try:
            text = convert_gocdb_site_list(document)
        except UserError as error:
            raise SourceError(
                "GOCDB returned no site list", str(error), code=SourceErrorCode.INVALID_DOCUMENT
            ) from None
        diagnostics = await self.handle_list(text)
        await sink.publish_output(FeedOutput(lambda parser: (), diagnostics=diagnostics))
