"""Turns settings into sources, and updates them when the directories and lists that the settings name change."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from infosys.config.settings import BdiiSettings, Settings
from infosys.sources.builder import local_specs
from infosys.sources.builder.url_lists import UrlList, UrlLists
from infosys.sources.feeds.ldap_client import RemoteServer
from infosys.sources.feeds.pull_queries import build_copy_query
from infosys.sources.feeds.replica import ReplicaFeed
from infosys.sources.file_watcher import FileSignatures, FileWatcher
from infosys.sources.identity import NodeIdentity
from infosys.sources.manager import SourceManager
from infosys.sources.remote_specs import build_pull_options, build_remote_spec
from infosys.sources.spec import SourceContext, SourceSpec, SourceType
from infosys.sources.state_store import StateStore

# A replica's first response is a whole grid, so it may take this many times pull.timeout.
_REPLICA_TIMEOUT_FACTOR = 10


class SourceBuilder:
    def __init__(self, context: SourceContext, manager: SourceManager, state_store: StateStore | None) -> None:
        self._context = context
        self._manager = manager
        self._normalizer = context.tree.schema.lenient_dn_normalizer
        self._start_time = context.reactor.seconds()
        self._watchers: list[FileWatcher] = []
        self._previous_signatures: dict[Path, FileSignatures] = {}
        self._groups: set[str] = set()
        self._url_lists = UrlLists(context, manager, state_store, self._normalizer)

    def stop(self) -> None:
        for watcher in self._watchers:
            watcher.stop()
        self._url_lists.stop()

    def apply_settings(self, settings: Settings, identity: NodeIdentity) -> None:
        """Make the sources match `settings` and `identity`. Raises LdapError for a bad DN, with nothing changed."""
        fixed_specs = [
            *local_specs.build_suffix_specs(settings),
            *local_specs.build_gris_specs(settings, identity, self._normalizer),
            *local_specs.build_self_description_specs(
                settings, identity, self._start_time, self._context.reactor.seconds
            ),
            *self._build_replica_specs(settings),
        ]
        self.stop()
        self._previous_signatures = {watcher.path: watcher.signatures for watcher in self._watchers}
        self._watchers = []
        previous_groups = self._groups
        self._groups = set()
        self._set_group("fixed", fixed_specs)
        self._watch_ldif_files(settings)
        if settings.bdii:
            self._watch_programs(settings, settings.bdii, SourceType.PROVIDER, settings.bdii.provider_dir)
            self._watch_programs(settings, settings.bdii, SourceType.PLUGIN, settings.bdii.plugin_dir)
        self._url_lists.apply_settings(settings, identity)
        for url_list in self._url_lists.lists:
            self._watch_url_list(url_list)
        self._url_lists.start_update()
        for group in previous_groups - self._groups:
            self._manager.reconcile_group(group, [])

    def _set_group(self, group: str, specs: Iterable[SourceSpec]) -> None:
        self._groups.add(group)
        self._manager.reconcile_group(group, specs)

    def _watch_path(self, path: Path, name_suffix: str, on_change: Callable[[FileSignatures], None]) -> FileWatcher:
        signatures = self._previous_signatures.get(path, {})
        watcher = FileWatcher(self._context.reactor, path, name_suffix, on_change, signatures)
        self._watchers.append(watcher)
        return watcher

    def _watch_ldif_files(self, settings: Settings) -> None:
        """All files form one group, because their precedence depends on each other."""
        watchers: dict[str, FileWatcher] = {}

        def update_sources(signatures: FileSignatures) -> None:
            self._set_group("files", local_specs.build_file_specs(settings, watchers))

        for label, path in local_specs.get_ldif_paths(settings).items():
            watchers[label] = self._watch_path(path, ".ldif", update_sources)
        update_sources({})

    def _watch_programs(
        self, settings: Settings, bdii: BdiiSettings, source_type: SourceType, directory: Path | None
    ) -> None:
        def update_sources(signatures: FileSignatures) -> None:
            self._set_group(source_type, local_specs.build_program_specs(settings, bdii, source_type, signatures))

        if directory:
            update_sources(self._watch_path(directory, "", update_sources).signatures)

    def _watch_url_list(self, url_list: UrlList) -> None:
        def update_source(signatures: FileSignatures) -> None:
            self._set_group(url_list.source_name, [self._url_lists.build_list_spec(url_list, signatures)])

        if isinstance(url_list.location, Path):
            update_source(self._watch_path(url_list.location, "", update_source).signatures)
        else:
            update_source({})

    def _build_replica_specs(self, settings: Settings) -> Iterator[SourceSpec]:
        urls = [url.parsed for url in settings.replica_of]
        if not urls:
            return
        base = urls[0].base.strip().encode()
        feed = ReplicaFeed(
            upstreams=tuple(RemoteServer(url, settings.pull.bindmethod) for url in urls),
            queries=(build_copy_query(self._normalizer, base),) if base else (),
            options=build_pull_options(
                settings, settings.limits.source_bytes, _REPLICA_TIMEOUT_FACTOR * settings.pull.timeout
            ),
        )
        yield build_remote_spec(settings, name="replica/upstream", source_type=SourceType.UPSTREAM, feed=feed)
