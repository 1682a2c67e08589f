"""Which searches a GIIS, a site or a top sends to a server, and where it publishes the results.

A server is named by its GLUE 1 suffix, from which the GLUE 2 base is derived:

    Mds-Vo-name=local or resource, o=grid     a resource         GLUE2GroupID=resource,o=glue
    Mds-Vo-name=NAME, o=grid                  a site or a GIIS   GLUE2DomainID=NAME,o=glue

A GIIS also has the domains of the GIISes below it, under GLUE2GroupID=grid,o=glue.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from infosys.ldap.dn import DnNormalizer
from infosys.ldap.filter_parser import encode_filter
from infosys.ldap.messages import MATCH_ALL_FILTER, SearchRequest
from infosys.sources.feeds.dn_rewrite import RewriteRule

# Normalized DNs.
_GLUE1_ROOT = b"o=grid,"
_GLUE2_ROOT = b"o=glue,"
_RESOURCE_SUFFIXES = (b"o=grid,mds-vo-name=resource,", b"o=grid,mds-vo-name=local,")
_VO_PREFIX = b"o=grid,mds-vo-name="
_DOMAIN_PREFIX = b"o=glue,glue2domainid="
_RESOURCE_GROUP = b"o=glue,glue2groupid=resource,"
_ARC_SERVICES_GROUP = b"o=glue,glue2groupid=services,"  # ARC answers a search of the resource group with these DNs
_GRID_GROUP = b"o=glue,glue2groupid=grid,"
_TOP_SITE_PREFIXES = (b"o=grid,mds-vo-name=local,mds-vo-name=", b"o=glue,glue2groupid=grid,glue2domainid=")

_RESOURCE_GROUP_DN = b"GLUE2GroupID=resource,o=glue"
_GRID_GROUP_DN = b"GLUE2GroupID=grid,o=glue"

# The filters of the stock pull, glite-info-provider-ldap. The second leaves software and jobs on the resource.
_GLUE1_CLASSES = ("GlueTop", "MDS", "GlueClusterTop", "GlueCETop", "GlueGeneralTop", "GlueSETop", "GlueSATop")
_GLUE1_FILTER_TEXT = "(|{})".format("".join(f"(objectClass={name})" for name in _GLUE1_CLASSES))
_GLUE1_FILTER = encode_filter(_GLUE1_FILTER_TEXT)
_GLUE2_FILTER = encode_filter("(!(|(objectClass=GLUE2ApplicationEnvironment)(objectClass=GLUE2Activity)))")
# A GRIS has MDS-2 host entries under the suffix that it registers, and none under the suffix that a list names.
_REGISTRANT_GLUE1_FILTER = encode_filter(f"(&{_GLUE1_FILTER_TEXT}(!(&(objectClass=Mds)(!(Mds-Vo-name=*)))))")

# A BDII that has just started has a base entry and nothing below it.
BASE_AND_ONE_CHILD = 2


@dataclass(frozen=True, kw_only=True)
class PullQuery:
    request: SearchRequest
    rule: RewriteRule
    remote_base: bytes  # normalized
    local_subtrees: tuple[bytes, ...]  # normalized; all results are published below these
    # With fewer entries the result counts as incomplete, and the previous entries are held.
    min_entry_count: int = BASE_AND_ONE_CHILD
    # `min_entry_count` does not apply to an infosys server, which reports by itself when it is incomplete.
    trusts_infosys: bool = False
    # If set, the query is sent only to a server that lists this normalized DN in namingContexts.
    required_context: bytes = b""


@dataclass(frozen=True)
class MountPoint:
    """The canonical DNs below which this node publishes the data of other servers."""

    glue1_dn: bytes
    glue2_dn: bytes

    def descend_to_site(self, site_name: str) -> MountPoint:
        """Return the mount point of the site `site_name` below this one. The name must need no DN escaping."""
        name = site_name.encode()
        return MountPoint(b"Mds-Vo-name=%b,%b" % (name, self.glue1_dn), b"GLUE2DomainID=%b,%b" % (name, self.glue2_dn))


ROOT_MOUNT_POINT = MountPoint(b"o=grid", b"o=glue")
TOP_MOUNT_POINT = MountPoint(b"Mds-Vo-name=local,o=grid", _GRID_GROUP_DN)


def get_site_name(normalized_dn: bytes) -> str | None:
    """Return the lowercase name of the site or GIIS that contains `normalized_dn`, or None if there is none."""
    if normalized_dn.startswith(_RESOURCE_SUFFIXES) or not normalized_dn.startswith((_VO_PREFIX, _DOMAIN_PREFIX)):
        return None
    return normalized_dn.split(b",")[1].partition(b"=")[2].decode(errors="replace").lower()


def get_top_site_names(subtrees: Iterable[bytes]) -> set[bytes]:
    """Return the lowercase names of the sites of a top BDII that contain any of the normalized DNs `subtrees`."""
    site_rdns = (subtree.split(b",")[2] for subtree in subtrees if subtree.startswith(_TOP_SITE_PREFIXES))
    return {rdn.partition(b"=")[2].lower() for rdn in site_rdns}


def build_copy_query(normalizer: DnNormalizer, base: bytes) -> PullQuery:
    """Return the query with which a replica copies the subtree `base` unchanged."""
    _, normalized_base = normalizer.parse(base)
    rule = RewriteRule(accepted_subtrees=(normalized_base,))
    return replace(_build_query(normalizer, base, rule), trusts_infosys=True)


def build_bdii_queries(
    normalizer: DnNormalizer, suffix: str, mount_point: MountPoint, *, is_registrant: bool = False
) -> tuple[PullQuery, ...]:
    """Return the queries of a site or top BDII for a server's `suffix`, to be published at `mount_point`.

    `is_registrant` is true for a server that registered, and false for a listed one. Raises LdapError for a bad DN.
    """
    base, normalized_base = normalizer.parse(suffix.encode() or b"o=grid")
    if normalized_base.startswith(_GLUE2_ROOT):
        return (_build_glue2_query(normalizer, base, mount_point.glue2_dn, _GLUE2_FILTER),)
    rule = _build_glue1_rule(normalized_base, mount_point.glue1_dn)
    if mount_point == TOP_MOUNT_POINT and normalized_base == _GLUE1_ROOT:
        # Below another top's `local` is the whole grid, which the stock pull skips as a loop.
        rule = replace(rule, replaced_suffixes=(_GLUE1_ROOT,))
    queries = [_build_query(normalizer, base, rule, _REGISTRANT_GLUE1_FILTER if is_registrant else _GLUE1_FILTER)]
    if normalized_base == _GLUE1_ROOT:
        queries.append(_build_glue2_query(normalizer, b"o=glue", mount_point.glue2_dn, _GLUE2_FILTER))
    elif normalized_base.startswith(_GLUE1_ROOT):
        glue2_base = _get_glue2_base(base, normalized_base)
        queries.append(_build_glue2_query(normalizer, glue2_base, mount_point.glue2_dn, _GLUE2_FILTER))
        if is_registrant and get_site_name(normalized_base):
            queries.append(_build_nested_domains_query(normalizer, queries[-1], normalized_base))
    return tuple(queries)


def build_giis_queries(
    normalizer: DnNormalizer, suffix: str, giis_name: str, *, size_limit: int = 0, is_own_node: bool = False
) -> tuple[PullQuery, ...]:
    """Return the queries of the GIIS `giis_name` for a registrant's `suffix`, each limited to `size_limit` entries.

    `is_own_node` is true if the registrant is this node. Raises LdapError for a bad DN.
    """
    base, normalized_base = normalizer.parse(suffix.encode())
    mount_point = ROOT_MOUNT_POINT.descend_to_site(giis_name)
    if normalized_base.startswith(_GLUE2_ROOT):
        queries = [_build_giis_glue2_query(normalizer, base, mount_point)]
    else:
        rule = _build_glue1_rule(normalized_base, mount_point.glue1_dn)
        queries = [_build_query(normalizer, base, replace(rule, exempt_rdn_count=normalized_base.count(b",")))]
    is_whole_server = normalized_base == _GLUE1_ROOT or (
        normalized_base.startswith(_VO_PREFIX) and normalized_base.count(b",") == 2
    )
    if is_whole_server:
        glue2_query = _build_giis_glue2_query(normalizer, _get_glue2_base(base, normalized_base), mount_point)
        # A GIIS whose last registrant has expired has no domain, and that must reach the levels above.
        queries.append(replace(glue2_query, trusts_infosys=True))
        # The GIISes of one node share its GLUE2GroupID=grid, so the domains there are published already.
        if get_site_name(normalized_base) and not is_own_node:
            queries.append(_build_nested_domains_query(normalizer, glue2_query, normalized_base))
    return tuple(
        replace(
            query,
            request=query.request._replace(size_limit=size_limit),
            min_entry_count=min(query.min_entry_count, 1),
        )
        for query in queries
    )


def _get_glue2_base(glue1_base: bytes, normalized_base: bytes) -> bytes:
    if get_site_name(normalized_base) is None:
        return _RESOURCE_GROUP_DN
    vo_name = glue1_base.split(b",")[-2].partition(b"=")[2]
    return b"GLUE2DomainID=%b,o=glue" % vo_name


def _get_first_rdn(canonical_dn: bytes) -> bytes:
    return canonical_dn.partition(b",")[0].lower()


def _build_query(
    normalizer: DnNormalizer, base: bytes, rule: RewriteRule, encoded_filter: bytes = MATCH_ALL_FILTER
) -> PullQuery:
    canonical_base, normalized_base = normalizer.parse(base)
    normalizer.parse(rule.rewrite_dn(canonical_base, normalized_base) or b"")  # raises if the local DN is too long
    local_subtrees = [rule.map_subtree(subtree, normalizer) for subtree in rule.accepted_subtrees]
    return PullQuery(
        request=SearchRequest(canonical_base, filter=encoded_filter),
        rule=rule,
        remote_base=normalized_base,
        local_subtrees=tuple(dict.fromkeys(local_subtrees)),
    )


def _build_glue1_rule(normalized_base: bytes, target_dn: bytes) -> RewriteRule:
    """`local` and `resource` mark a resource, and are replaced. Any other VO name is kept."""
    return RewriteRule(
        # A server may treat one of the two as an alias of the other.
        accepted_subtrees=_RESOURCE_SUFFIXES if normalized_base in _RESOURCE_SUFFIXES else (normalized_base,),
        replaced_suffixes=(*_RESOURCE_SUFFIXES, _GLUE1_ROOT),
        target_dn=target_dn,
        loop_rdn=_get_first_rdn(target_dn),
    )


def _build_glue2_query(normalizer: DnNormalizer, base: bytes, target_dn: bytes, encoded_filter: bytes) -> PullQuery:
    _, normalized_base = normalizer.parse(base)
    accepted_subtrees: tuple[bytes, ...]
    if target_dn != _GRID_GROUP_DN:
        accepted_subtrees = (_GLUE2_ROOT,)  # whatever the server returns stays inside the one domain `target_dn`
    elif normalized_base == _RESOURCE_GROUP:
        accepted_subtrees = (_RESOURCE_GROUP, _ARC_SERVICES_GROUP)
    else:
        accepted_subtrees = (normalized_base,)
    rule = RewriteRule(
        accepted_subtrees=accepted_subtrees,
        replaced_suffixes=(_GLUE2_ROOT,),
        target_dn=target_dn,
        loop_rdn=_get_first_rdn(target_dn),
    )
    return _build_query(normalizer, base, rule, encoded_filter)


def _build_giis_glue2_query(normalizer: DnNormalizer, base: bytes, mount_point: MountPoint) -> PullQuery:
    """A domain is published as at a top, and any other base as at a site."""
    _, normalized_base = normalizer.parse(base)
    if not normalized_base.startswith(_DOMAIN_PREFIX):
        return _build_glue2_query(normalizer, base, mount_point.glue2_dn, MATCH_ALL_FILTER)
    query = _build_glue2_query(normalizer, base, _GRID_GROUP_DN, MATCH_ALL_FILTER)
    rule = replace(
        query.rule, loop_rdn=_get_first_rdn(mount_point.glue2_dn), exempt_rdn_count=normalized_base.count(b",")
    )
    return replace(query, rule=rule)


def _build_nested_domains_query(normalizer: DnNormalizer, domain_query: PullQuery, giis_suffix: bytes) -> PullQuery:
    """Publish the domains below a GIIS inside that GIIS's own domain, so that it cannot publish as another site."""
    domain_rdn = domain_query.request.base.partition(b",")[0]
    rule = RewriteRule(
        accepted_subtrees=(_GRID_GROUP,),
        replaced_suffixes=(_GRID_GROUP,),
        target_dn=b"%b,%b" % (domain_rdn, domain_query.rule.target_dn),
        loop_rdn=domain_query.rule.loop_rdn,
    )
    query = _build_query(normalizer, _GRID_GROUP_DN, rule, domain_query.request.filter)
    # Only a GIIS lists its suffix as a naming context. The same group on a top BDII is the whole grid.
    return replace(query, min_entry_count=0, required_context=giis_suffix)
