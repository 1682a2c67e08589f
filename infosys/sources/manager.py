"""All sources of a node: which exist, when they start, and which of them a search must refresh."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from twisted.internet.defer import Deferred, gatherResults
from twisted.internet.task import LoopingCall

from infosys.directory.layer import Visibility
from infosys.directory.tree import NodeChange
from infosys.directory.view import View
from infosys.ldap import dn
from infosys.ldap.messages import Scope
from infosys.ldap.result import LdapError
from infosys.runtime.timer import Timer
from infosys.sources.conflicts import update_conflict_diagnostics
from infosys.sources.health import DataHealth, remove_nested_subtrees
from infosys.sources.source import Source
from infosys.sources.spec import WHOLE_TREE, SourceContext, SourceSpec, SourceType
from infosys.sources.startup import StartupBarrier
from infosys.sources.state_store import StateStore
from infosys.steps import Steps, Task

log = logging.getLogger(__name__)

_SUBSCRIPTION_REFRESH_SECONDS = 1
_CONFLICT_DETECTION_DELAY_SECONDS = 2
# These keep working when every source of real data has failed.
_AUXILIARY_SOURCE_TYPES = (SourceType.LIST, SourceType.BUILT_IN, SourceType.STUB)


class SourceManager:
    """Creates, starts and removes sources. With a `store`, their data is saved and restored."""

    def __init__(self, context: SourceContext, store: StateStore | None = None) -> None:
        self.sources: dict[str, Source] = {}
        self._access_group_keys: list[bytes] = []
        self._context = context
        self._store = store
        self._names_by_group: dict[str, set[str]] = {}
        self._latest_specs_by_group: dict[str, dict[str, SourceSpec]] = {}  # of unfinished reconciliations
        self._has_rank_changed = False
        # The on-demand sources on which a search would have an effect. The inner dict is an ordered set.
        self._on_demand_by_subtree: dict[bytes, dict[Source, None]] = {}
        self._subscription_counts = Counter[tuple[bytes, int]]()
        self._subscription_loop = LoopingCall(self._refresh_for_subscriptions)
        self._subscription_loop.clock = context.reactor
        self._conflict_timer = Timer(context.reactor)
        self._incomplete_until: dict[bytes, float] = {}
        self._startup_barrier: StartupBarrier | None = None
        self._is_started = False
        self._is_listening = False
        context.tree.add_listener(self._on_tree_changed)

    # The set of sources

    def reconcile_group(self, group: str, specs: Iterable[SourceSpec]) -> None:
        """Make `specs` the sources of `group`. A source that is no longer among them is removed with its entries."""
        Task(self.reconcile_group_in_steps(group, specs)).run()

    def reconcile_group_in_steps(self, group: str, specs: Iterable[SourceSpec]) -> Steps[None]:
        """Like `reconcile_group`, with a step for each source. A later call for `group` ends an unfinished one."""
        specs_by_name = {spec.name: spec for spec in specs}
        self._latest_specs_by_group[group] = specs_by_name
        names = self._names_by_group.setdefault(group, set())
        self._rename_sources(names, specs_by_name)
        for name in [*(names - specs_by_name.keys()), *specs_by_name]:
            spec = specs_by_name.get(name)
            if spec is None:
                names.remove(name)
                self._close_source(self.sources.pop(name))
            elif name in self.sources:
                names.add(name)
                self._reconfigure_source(self.sources[name], spec)
            else:
                names.add(name)
                self._add_source(spec)
            yield
            if self._latest_specs_by_group.get(group) is not specs_by_name:
                break
        else:
            del self._latest_specs_by_group[group]
            if not names:
                del self._names_by_group[group]
        if self._has_rank_changed:
            self._has_rank_changed = False
            self._context.tree.apply_ranks(self._context.reactor.seconds())

    def _rename_sources(self, names: set[str], specs_by_name: dict[str, SourceSpec]) -> None:
        """Names are derived from labels and list positions. A source's data follows its identity, not its name."""
        old_identities = {name: self.sources[name].spec.identity for name in names}
        new_identities = {name: spec.identity for name, spec in specs_by_name.items()}
        old_names = {
            identity: name for name, identity in old_identities.items() if new_identities.get(name) != identity
        }
        renamed_sources = {}
        for name, identity in new_identities.items():
            if old_identities.get(name) != identity and identity in old_names:
                old_name = old_names.pop(identity)
                names.remove(old_name)
                renamed_sources[name] = self.sources.pop(old_name)
        for name, source in renamed_sources.items():
            if self._store:
                # A list that was edited while the node was stopped renames a source before it has been restored.
                self._store.restore_source(source)
                self._store.discard_source(source)
            if name in self.sources:
                self._close_source(self.sources[name])
            self.sources[name] = source
            names.add(name)
        for name, source in renamed_sources.items():
            self._reconfigure_source(source, specs_by_name[name])

    def _reconfigure_source(self, source: Source, spec: SourceSpec) -> None:
        self._has_rank_changed |= source.spec.rank != spec.rank
        self._unindex_source(source)
        source.apply_spec(spec)
        self._index_source(source)

    def _add_source(self, spec: SourceSpec) -> None:
        source = Source(spec, self._context, self._on_source_changed)
        self.sources[spec.name] = source
        if self._is_started and self._store:
            self._store.restore_source(source)
        self._on_source_changed(source)
        if self._is_started and not spec.on_demand and (self._is_listening or not spec.reads_own_node):
            source.start_run()

    def _close_source(self, source: Source) -> None:
        self._unindex_source(source)
        if self._store:
            self._store.retain_removed_source(source)
        source.close()
        if self._startup_barrier:
            self._startup_barrier.update_source(source)

    def _on_source_changed(self, source: Source) -> None:
        if self.sources.get(source.spec.name) is not source:
            return
        self._index_source(source)
        if self._store and source.spec.is_persistent:
            self._store.save_source(source)
        if self._store and self._is_started and source.spec.source_type == SourceType.LIST:
            self._store.release_unclaimed_files(self.sources.values())
        if self._startup_barrier:
            self._startup_barrier.update_source(source)

    # Starting and stopping

    async def start(self) -> None:
        """Restore and start the sources. Returns when the tree is ready to be served."""
        # Lists come first, so that the sources which they name exist when the state is restored.
        self._start_periodic_sources(lambda source: source.spec.source_type == SourceType.LIST)
        if self._store:
            await self._context.scheduler.run_steps(self._restore_sources(self._store))
            self._store.release_unclaimed_files(self.sources.values())
        self._is_started = True
        self._start_periodic_sources(lambda source: source.last_success is None and not source.spec.reads_own_node)
        self._startup_barrier = StartupBarrier(self._context.reactor, self.sources.values())
        await self._startup_barrier.opened
        self._startup_barrier = None
        self.detect_conflicts()

    def _restore_sources(self, store: StateStore) -> Steps[None]:
        """A list can add sources between two steps."""
        visited_sources = set[Source]()
        while new_sources := [source for source in self.sources.values() if source not in visited_sources]:
            for source in new_sources:
                store.restore_source(source)
                yield
            visited_sources.update(new_sources)

    def notify_listening(self) -> None:
        """Start the periodic sources that have not run yet: restored ones, and those that read this node."""
        self._is_listening = True
        self._start_periodic_sources(lambda source: True)

    def _start_periodic_sources(self, should_start: Callable[[Source], bool]) -> None:
        for source in list(self.sources.values()):
            if not source.spec.on_demand and not source.runs and should_start(source):
                source.start_run()

    async def run_all_once(self) -> None:
        """Run each source once, except those that read this node."""
        while sources := [
            source for source in self.sources.values() if not (source.runs or source.spec.reads_own_node)
        ]:
            await gatherResults([source.wait_for_run() for source in sources])
        self.detect_conflicts()

    def stop(self) -> None:
        """Cancel all runs and timers."""
        if self._subscription_loop.running:
            self._subscription_loop.stop()
        if self._startup_barrier:
            self._startup_barrier.cancel()
        self._conflict_timer.cancel()
        for source in self.sources.values():
            source.stop()

    # Refreshing on demand

    def set_access_group_keys(self, normalized_dns: Iterable[bytes]) -> None:
        """Name the groups that access rules refer to. Their sources are refreshed for every search."""
        self._access_group_keys = list(normalized_dns)

    def refresh_for_search(self, base: bytes, scope: int) -> Deferred[Any] | None:
        """Refresh the sources that a search of the normalized DN `base` with `scope` touches.

        Returns what the search must wait for, if anything.
        """
        touched_sources: dict[Source, None] = {}
        group_dns = self._access_group_keys
        for subtree, sources in self._on_demand_by_subtree.items():
            if (
                base.startswith(subtree)
                or (subtree.startswith(base) and dn.is_in_scope(subtree, base, scope))
                or (group_dns and any(group_dn.startswith(subtree) for group_dn in group_dns))
            ):
                touched_sources |= sources
        if not touched_sources:
            return None
        pending_runs = []
        for source in touched_sources:
            if source.spec.is_internal and not base:
                continue
            pending_run = source.refresh_for_search()
            if pending_run and not pending_run.called:
                pending_runs.append(pending_run)
            self._index_source(source)
        return gatherResults(pending_runs, consumeErrors=True) if pending_runs else None

    def refresh_for_dn(self, name: bytes, scope: int) -> Deferred[Any] | None:
        """Like `refresh_for_search`, for the DN `name` as the client wrote it.

        The DN may use an attribute type that only a source which has not run yet will register. Then every source
        below the longest valid suffix is refreshed.
        """
        rdns = name.split(b",", dn.MAX_RDNS)
        for index in range(len(rdns)):
            try:
                suffix = self._context.tree.schema.dn_normalizer.parse(b",".join(rdns[index:])).normalized
            except LdapError:
                continue
            return self.refresh_for_search(suffix, Scope.SUB if index else scope)
        return None

    def add_subscription(self, base: bytes, scope: int = Scope.SUB) -> None:
        """Refresh sources as if `base` were searched with `scope` every second, until `remove_subscription`."""
        self._subscription_counts[base, scope] += 1
        if not self._subscription_loop.running:
            self._subscription_loop.start(_SUBSCRIPTION_REFRESH_SECONDS, now=False)

    def remove_subscription(self, base: bytes, scope: int = Scope.SUB) -> None:
        """Undo one call of `add_subscription` with `base` and `scope`."""
        self._subscription_counts -= Counter({(base, scope): 1})
        if not self._subscription_counts and self._subscription_loop.running:
            self._subscription_loop.stop()

    def _refresh_for_subscriptions(self) -> None:
        try:
            for base, scope in list(self._subscription_counts):
                pending_runs = self.refresh_for_search(base, scope)
                if pending_runs:
                    pending_runs.addErrback(lambda cancellation: None).cancel()
        except Exception:  # it would stop the LoopingCall permanently
            log.exception("internal error while refreshing sources for subscriptions")

    def _index_source(self, source: Source) -> None:
        if source.spec.on_demand and source.is_affected_by_search:
            for subtree in source.spec.subtrees:
                self._on_demand_by_subtree.setdefault(subtree, {})[source] = None
        else:
            self._unindex_source(source)

    def _unindex_source(self, source: Source) -> None:
        for subtree in source.spec.subtrees:
            sources = self._on_demand_by_subtree.get(subtree)
            if sources and source in sources:
                del sources[source]
                if not sources:
                    del self._on_demand_by_subtree[subtree]

    # Health

    @property
    def state_error(self) -> str:
        """Why the state directory cannot be written, or an empty string."""
        return self._store.write_error if self._store else ""

    def declare_incomplete(self, subtree: bytes, seconds: float) -> None:
        """Report for `seconds` that sources of `subtree` may be missing, such as registrants after a restart."""
        self._incomplete_until[subtree] = self._context.reactor.seconds() + seconds

    def get_data_health(self, view: View) -> DataHealth:
        """Return the health of the data that `view` may see, for the root DSE."""
        now = self._context.reactor.seconds()
        incomplete_subtrees = [subtree for subtree, end_time in self._incomplete_until.items() if now < end_time]
        stale_subtrees: list[bytes] = []
        data_source_types = set()
        working_source_types = set()
        for source in self.sources.values():
            spec = source.spec
            is_public = spec.visibility == Visibility.ANYONE
            if spec.is_internal or not (is_public or view.caller.subject or view.may_see_source(spec.visibility)):
                continue
            health = source.get_data_health()
            incomplete_subtrees += health.incomplete_subtrees
            stale_subtrees += health.stale_subtrees
            if spec.source_type not in _AUXILIARY_SOURCE_TYPES:
                data_source_types.add(spec.source_type)
                if not health.is_all_stale:
                    working_source_types.add(spec.source_type)
        if len(data_source_types) > 1:  # a static file does not make a node current whose pulls all fail
            working_source_types.discard(SourceType.FILE)
        if not view.may_see_source(Visibility.ANYONE):  # access rules may hide the names of the subtrees
            incomplete_subtrees = list(WHOLE_TREE) if incomplete_subtrees else []
            stale_subtrees = list(WHOLE_TREE) if stale_subtrees else []
        return DataHealth(
            incomplete_subtrees=remove_nested_subtrees(incomplete_subtrees),
            stale_subtrees=remove_nested_subtrees(stale_subtrees),
            is_all_stale=bool(data_source_types) and not working_source_types,
        )

    # Conflicts between sources

    def detect_conflicts(self) -> None:
        """Update each source's diagnostics about shadowed entries and missing parents."""
        update_conflict_diagnostics(self._context.tree, self.sources.values())

    def _on_tree_changed(self, changes: list[NodeChange]) -> None:
        if self._is_started and self._conflict_timer.due_time is None:
            self._conflict_timer.schedule(_CONFLICT_DETECTION_DELAY_SECONDS, self.detect_conflicts)
