"""Joins each GLUE 1.3 CE with its VO views and subclusters."""

from infosys.directory.entry import Entry
from infosys.glue.access_rules import AccessPolicy, RuleSet, is_denial, parse_rules
from infosys.glue.addresses import get_host, parse_ce_id
from infosys.glue.compute.model import Cluster, ComputingElement, VoView
from infosys.glue.compute.node_types import build_cluster, read_subcluster
from infosys.glue.site import Site, get_references
from infosys.glue.values import get_text
from infosys.steps import Steps

_RULES = "GlueCEAccessControlBaseRule"
_STATE = "GlueCEStateStatus"
# The GLUE 2 interface name for the gateway in a CE ID.
_INTERFACES = {
    "cream": "org.glite.ce.CREAM",
    "jobmanager": "org.globus.gram",
    "nordugrid": "org.nordugrid.gridftpjob",
    "condor": "org.opensciencegrid.htcondorce",
    "htcondorce": "org.opensciencegrid.htcondorce",
}


def read_computing_elements(site: Site) -> Steps[list[ComputingElement]]:
    """Read the CEs of `site`, sorted by ID. Of several entries with one ID, the first is used."""
    clusters = yield from _read_clusters(site)
    elements: dict[str, ComputingElement] = {}
    for entry in site.find_by_class("GlueCE"):
        ce_id = get_text(entry, "GlueCEUniqueID")
        if ce_id and ce_id not in elements:
            rules = parse_rules(entry.get(_RULES))
            views = yield from _read_views(entry, rules, site.find_children(entry, "GlueVOView"))
            elements[ce_id] = _read_element(entry, rules, views, _find_cluster(entry, clusters))
        yield
    return [elements[ce_id] for ce_id in sorted(elements)]


def _read_clusters(site: Site) -> Steps[dict[str, Cluster]]:
    """Read the clusters of `site`, by lowercase ID."""
    clusters: dict[str, Cluster] = {}
    for entry in site.find_by_class("GlueCluster"):
        groups = []
        for subcluster in site.find_children(entry, "GlueSubCluster"):
            groups.append(read_subcluster(subcluster))
            yield
        declared_site = next(iter(_get_key_values(entry, "GlueSiteUniqueID")), "")
        clusters.setdefault(get_text(entry, "GlueClusterUniqueID").lower(), build_cluster(declared_site, groups))
        yield
    return clusters


def _get_key_values(entry: Entry, id_attribute: str) -> list[str]:
    references = get_references(entry, "GlueForeignKey")
    return [value for attribute, value in references if attribute.lower() == id_attribute.lower()]


def _find_cluster(ce: Entry, clusters: dict[str, Cluster]) -> Cluster:
    for cluster_id in *_get_key_values(ce, "GlueClusterUniqueID"), get_text(ce, "GlueCEInfoHostName"):
        if cluster_id.lower() in clusters:
            return clusters[cluster_id.lower()]
    return Cluster()


def _read_views(ce: Entry, ce_rules: RuleSet, entries: list[Entry]) -> Steps[list[VoView]]:
    ce_state = get_text(ce, _STATE).lower()
    ce_denials = AccessPolicy(excluded=ce_rules.policy.excluded)
    views = []
    for entry in entries:
        rules = parse_rules(entry.get(_RULES))
        if rules.policy.required:
            state = get_text(entry, _STATE).lower() or ce_state
            views.append(VoView(entry, rules, rules.policy.intersect_with(ce_denials), state))
        yield
    repeated = {principal for view in views for principal in view.rules.grants.names}
    if views and repeated.issuperset(ce_rules.grants.names):
        return views
    remaining_texts = [
        text for text in ce_rules.texts if is_denial(text) or repeated.isdisjoint(parse_rules([text]).grants.names)
    ]
    remaining_rules = parse_rules(remaining_texts)
    return [*views, VoView(None, remaining_rules, remaining_rules.policy, ce_state)]


def _read_element(entry: Entry, rules: RuleSet, views: list[VoView], cluster: Cluster) -> ComputingElement:
    ce_id = get_text(entry, "GlueCEUniqueID")
    parts = parse_ce_id(ce_id)
    return ComputingElement(
        entry=entry,
        id=ce_id,
        id_parts=parts,
        name=get_text(entry, "GlueCEName") or (parts.queue if parts else ce_id),
        host=get_host(ce_id),
        contact=get_text(entry, "GlueCEInfoContactString") or (parts.contact if parts else ce_id),
        interface=_INTERFACES.get(parts.gateway.lower(), "") if parts else "",
        batch_system=parts.batch_system if parts else get_text(entry, "GlueCEInfoLRMSType"),
        state=get_text(entry, _STATE).lower(),
        rules=rules,
        views=views,
        cluster=cluster,
    )
