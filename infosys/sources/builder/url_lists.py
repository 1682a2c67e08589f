"""Keeps one source for each server in the URL lists of a site and a top.

A list may have 10,000 lines, so all work on it is done in steps.
"""

import logging
import math
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from twisted.internet.defer import CancelledError, Deferred, DeferredLock

from infosys.config.context import make_unique_name
from infosys.config.settings import GocdbSettings, Settings
from infosys.config.url_list import DocumentUrl, ListedServer, parse_url_lines
from infosys.directory.diagnostics import Diagnostic
from infosys.ldap.dn import DnNormalizer
from infosys.ldap.result import LdapError
from infosys.ldap.url import Url
from infosys.sources.feeds.document import MAX_SRR_BYTES, ArcFeed, SrrFeed
from infosys.sources.feeds.ldap_client import RemoteServer
from infosys.sources.feeds.pull_queries import (
    ROOT_MOUNT_POINT,
    TOP_MOUNT_POINT,
    MountPoint,
    build_bdii_queries,
    get_site_name,
)
from infosys.sources.feeds.site_list import GocdbList, ListFile, read_list
from infosys.sources.file_watcher import FileSignatures
from infosys.sources.identity import NodeIdentity
from infosys.sources.manager import SourceManager
from infosys.sources.remote_specs import build_bdii_pull_feed, build_remote_spec, get_local_subtrees
from infosys.sources.spec import Feed, Precedence, SourceContext, SourceError, SourceErrorCode, SourceSpec, SourceType
from infosys.sources.state_store import StateStore
from infosys.steps import Steps, Task

log = logging.getLogger(__name__)

_STATE_RECORD = "lists"
_GOCDB_KEY = "GOCDB"
# A few milliseconds of work.
_LINES_PER_STEP = 50


class UrlList(NamedTuple):
    source_name: str
    location: Path | GocdbSettings
    server_type: SourceType  # RESOURCE for a site's list, SITE for a top's

    @property
    def key(self) -> str:
        """The name of the list in the saved state and in diagnostics."""
        return str(self.location) if isinstance(self.location, Path) else _GOCDB_KEY


class UrlLists:
    _settings: Settings
    _identity: NodeIdentity

    def __init__(
        self, context: SourceContext, manager: SourceManager, state_store: StateStore | None, normalizer: DnNormalizer
    ) -> None:
        self.lists: list[UrlList] = []  # in order of precedence
        self._context = context
        self._manager = manager
        self._state_store = state_store
        self._normalizer = normalizer
        # The last usable text of each list, by its key.
        self._texts = (state_store.read_record(_STATE_RECORD, dict[str, str]) if state_store else None) or {}
        self._revision = 0  # incremented when the settings or a text change
        self._applied_revision: int | None = None
        self._update_lock = DeferredLock()
        self._background_update: Deferred[None] | None = None

    def stop(self) -> None:
        if self._background_update:
            self._background_update.cancel()

    def apply_settings(self, settings: Settings, identity: NodeIdentity) -> None:
        """Set `lists` from `settings`. The caller then creates their sources, and calls `start_update`."""
        self._settings = settings
        self._identity = identity
        self._revision += 1
        self.lists = []
        name_counts: dict[str, int] = {}
        for section, server_type in (settings.site, SourceType.RESOURCE), (settings.top, SourceType.SITE):
            for path in section.urls if section else ():
                self.lists.append(UrlList(make_unique_name(f"list/{path.name}", name_counts), path, server_type))
                # A renamed list is read before the update, which would otherwise remove its servers.
                if self._applied_revision is not None:
                    self._preload_text(str(path), path)
        gocdb = settings.top.gocdb if settings.top else None
        if gocdb:
            self.lists.append(UrlList(make_unique_name(f"list/{_GOCDB_KEY}", name_counts), gocdb, SourceType.SITE))
            if gocdb.first_list:
                self._preload_text(_GOCDB_KEY, gocdb.first_list)

    def _preload_text(self, key: str, path: Path) -> None:
        if key not in self._texts:
            with suppress(SourceError):
                self._texts[key] = read_list(path)
                if self._state_store:
                    self._state_store.save_record(_STATE_RECORD, self._texts.copy)

    def start_update(self) -> None:
        """Apply the new settings to the listed servers: at once when the node starts, and otherwise in steps."""
        if self._applied_revision is None:
            Task(self._reconcile_servers()).run()
        else:
            self._background_update = Deferred.fromCoroutine(self._update_servers())
            self._background_update.addErrback(lambda failure: failure.trap(CancelledError))

    def build_list_spec(self, url_list: UrlList, signatures: FileSignatures) -> SourceSpec:
        """Return the source that reads `url_list`. For a file, `signatures` has its current signature."""
        location = url_list.location
        handle_list = partial(self._handle_list, url_list.key)
        feed: Feed
        if isinstance(location, Path):
            feed = ListFile(location, signatures.get(str(location)), handle_list)
            period_seconds = math.inf
        else:
            feed = GocdbList(location, handle_list)
            period_seconds = location.interval
        return SourceSpec(
            name=url_list.source_name,
            source_type=SourceType.LIST,
            feed=feed,
            rank=(Precedence.REMOTE, 0),
            period_seconds=period_seconds,
        )

    async def _handle_list(self, key: str, text: str) -> list[Diagnostic]:
        diagnostics: list[Diagnostic] = []
        servers = await self._context.scheduler.run_steps(_parse_servers(text, key, diagnostics))
        if diagnostics and not servers:
            raise SourceError("no usable line", str(diagnostics[0]), code=SourceErrorCode.NO_USABLE_LINE)
        if self._texts.get(key) != text:
            self._texts[key] = text
            self._revision += 1
            if self._state_store:
                self._state_store.save_record(_STATE_RECORD, self._texts.copy)
        await self._update_servers()
        return diagnostics

    async def _update_servers(self) -> None:
        async with self._update_lock:
            if self._applied_revision != self._revision:
                await self._context.scheduler.run_steps(self._reconcile_servers())

    def _reconcile_servers(self) -> Steps[None]:
        revision = self._revision
        for server_type in SourceType.RESOURCE, SourceType.SITE:
            specs = yield from self._build_server_specs(server_type)
            if revision != self._revision:
                return  # whatever made the change has started another update
            yield from self._manager.reconcile_group_in_steps(server_type, specs)
        self._applied_revision = revision

    def _build_server_specs(self, server_type: SourceType) -> Steps[list[SourceSpec]]:
        settings = self._settings
        specs: list[SourceSpec] = []
        seen_urls: set[Url | DocumentUrl] = set()
        name_counts: dict[str, int] = {}
        for url_list in [url_list for url_list in self.lists if url_list.server_type == server_type]:
            servers = yield from _parse_servers(self._texts.get(url_list.key, ""), url_list.key, [])
            gocdb_names = {server.label.lower() for server in servers} if url_list.key == _GOCDB_KEY else set()
            for count, server in enumerate(servers, 1):
                if count % _LINES_PER_STEP == 0:
                    yield
                if server.url in seen_urls:
                    continue
                seen_urls.add(server.url)
                name = make_unique_name(f"{server_type}/{server.label}", name_counts)
                site_name = settings.site.name if settings.site and server_type == SourceType.RESOURCE else None
                try:
                    spec = self._build_server_spec(name, server, site_name, gocdb_names)
                except LdapError as error:
                    log.warning("%s is not pulled: %s", server.label, error.message)
                else:
                    specs.append(replace(spec, rank=(Precedence.REMOTE, len(specs))))
        return specs

    def _build_server_spec(
        self, name: str, server: ListedServer, site_name: str | None, gocdb_names: set[str]
    ) -> SourceSpec:
        """`site_name` is None at a top. `gocdb_names` is empty unless `server` comes from GOCDB."""
        settings = self._settings
        url = server.url
        mount_point = ROOT_MOUNT_POINT.descend_to_site(site_name) if site_name else TOP_MOUNT_POINT
        build_spec = partial(
            build_remote_spec, settings, name=name, source_type=SourceType.RESOURCE if site_name else SourceType.SITE
        )
        if isinstance(url, DocumentUrl):
            if not site_name:
                mount_point = mount_point.descend_to_site(url.site_name)
            subtrees = tuple(
                self._normalizer.parse(dn).normalized for dn in (mount_point.glue1_dn, mount_point.glue2_dn)
            )
            feed = _build_document_feed(settings, url, site_name or url.site_name, mount_point)
            return build_spec(feed=feed, subtrees=subtrees)
        if gocdb_names:
            # Each site edits its own URL in GOCDB, so the URL must not let it publish as another site, or as all.
            claimed_name = get_site_name(self._normalizer.normalize(url.base))
            if claimed_name is None or (claimed_name != server.label.lower() and claimed_name in gocdb_names):
                mount_point = mount_point.descend_to_site(server.label)
        queries = build_bdii_queries(self._normalizer, url.base, mount_point)
        own_address = self._identity.find_own_address(url.host, url.port)
        remote_server = RemoteServer(url, settings.pull.bindmethod, own_address or "")
        spec = build_spec(
            feed=build_bdii_pull_feed(settings, remote_server, queries), subtrees=get_local_subtrees(queries)
        )
        return replace(spec, reads_own_node=own_address is not None)


def _parse_servers(text: str, key: str, diagnostics: list[Diagnostic]) -> Steps[list[ListedServer]]:
    servers = []
    for line_number, server in enumerate(parse_url_lines(text, key, diagnostics), 1):
        if server:
            servers.append(server)
        if line_number % _LINES_PER_STEP == 0:
            yield
    return servers


def _build_document_feed(settings: Settings, url: DocumentUrl, site_name: str, mount_point: MountPoint) -> Feed:
    is_arc = url.format == "arc"
    feed_class = ArcFeed if is_arc else SrrFeed
    return feed_class(
        url=url.url,
        site_name=site_name,
        mount_point=mount_point,
        timeout_seconds=settings.pull.timeout,
        max_bytes=settings.limits.pull_bytes if is_arc else min(settings.limits.pull_bytes, MAX_SRR_BYTES),
    )
