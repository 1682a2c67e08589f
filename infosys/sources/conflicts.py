"""Detects the problems that involve several sources: shadowed entries, missing parents and unused modifications."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Set
from itertools import chain

from infosys.directory.diagnostics import Diagnostic, DiagnosticCode, DiagnosticLog
from infosys.directory.layer import Layer
from infosys.directory.tree import Tree
from infosys.ldap.dn import format_normalized_dn, get_parent_dn
from infosys.sources.source import Source
from infosys.sources.spec import Precedence

_CONTAINER_RDN_PREFIXES = (b"o=", b"mds-vo-name=", b"glue2groupid=")

_LayerDiagnostics = Iterator[tuple[Layer, Diagnostic]]


def update_conflict_diagnostics(tree: Tree, sources: Collection[Source]) -> None:
    """Recompute the conflict diagnostics of all `sources` from the present content of `tree`."""
    conflicting_dns = tree.get_conflicts().keys()
    for source in sources:
        _expire_shadowing_deletions(source, conflicting_dns)
    logs_by_layer: dict[Layer, DiagnosticLog] = defaultdict(DiagnosticLog)
    for layer, diagnostic in chain(
        _find_shadowed_entries(tree), _find_missing_parents(tree, sources), _find_unused_modifications(tree)
    ):
        logs_by_layer[layer].add(diagnostic)
    for source in sources:
        publisher = source.publisher
        if publisher.layer in logs_by_layer or publisher.conflict_diagnostics.listed:
            publisher.set_conflict_diagnostics(logs_by_layer[publisher.layer])


def _expire_shadowing_deletions(source: Source, conflicting_dns: Set[bytes]) -> None:
    """An entry that a working source holds only for `delete_delay` must not shadow the live entry of another."""
    stale_until = source.publisher.layer.stale_until
    if stale_until and source.runs and not (source.failure or source.partial_failure):
        source.publisher.expire_now([dn for dn in conflicting_dns & stale_until.keys() if not _is_container(dn)])


def _find_shadowed_entries(tree: Tree) -> _LayerDiagnostics:
    for dn, (served_layer, *shadowed_layers) in tree.get_conflicts().items():
        if _is_container(dn):
            continue
        for layer in shadowed_layers:
            entry = layer.entries[dn]
            if entry.encoded != served_layer.entries[dn].encoded and layer.rank < (Precedence.STUB,):
                message = f"shadowed by source {served_layer.name}, which publishes the same DN and has precedence"
                yield layer, Diagnostic(message, entry.line, entry.dn, code=DiagnosticCode.SHADOWED_ENTRY)


def _find_missing_parents(tree: Tree, sources: Collection[Source]) -> _LayerDiagnostics:
    on_demand_subtrees = {subtree for source in sources if source.spec.on_demand for subtree in source.spec.subtrees}
    for parent, layer, child in tree.find_orphans():
        if layer.is_internal or _is_container(parent.normalized_dn):
            continue
        if any(subtree.startswith(parent.normalized_dn) for subtree in on_demand_subtrees):
            continue  # its source may not have run yet
        message = f"no source publishes the parent {parent.dn}, so it is generated"
        yield layer, Diagnostic(message, child.line, child.dn, is_error=False, code=DiagnosticCode.MISSING_PARENT)


def _find_unused_modifications(tree: Tree) -> _LayerDiagnostics:
    for layer in tree.get_layers():
        if not layer.modifications:
            continue
        modified_nodes = tree.find_nodes_ignoring_case(layer.modifications)
        existing_dns = {tree.get_entry(node).normalized_dn.lower() for node in modified_nodes}
        for dn in layer.modifications:
            if dn not in existing_dns:
                message = f"no source publishes {format_normalized_dn(dn)}, so its modifications have no effect"
                yield layer, Diagnostic(message, is_error=False, code=DiagnosticCode.MISSING_PLUGIN_TARGET)


def _is_container(normalized_dn: bytes) -> bool:
    """An entry such as Mds-Vo-name=resource only groups others, so any number of sources may publish it."""
    return normalized_dn.startswith(_CONTAINER_RDN_PREFIXES, len(get_parent_dn(normalized_dn)))
