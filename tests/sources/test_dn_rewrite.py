"""Which bases a GIIS, a site and a top search, and under which DNs they publish the results."""

import pytest

from infosys.sources.feeds.dn_rewrite import DnRewriter, OutsideBaseError
from infosys.sources.feeds.pull_queries import ROOT_MOUNT_POINT, TOP_MOUNT_POINT, build_bdii_queries, build_giis_queries
from tests.sources.sites import get_schema
from tests.support.ldif import LOCAL_SUFFIX, RESOURCE_GROUP, RESOURCE_SUFFIX

SITE_SUFFIX = "Mds-Vo-name=site,o=grid"
TOP_SUFFIX = "Mds-Vo-name=top,o=grid"
GRID_GROUP = "GLUE2GroupID=grid,o=glue"
SKIPPED = None
OUTSIDE = "outside the base"


@pytest.fixture(scope="module")
def normalizer():
    return get_schema().lenient_dn_normalizer


def rewrite_dn(queries, remote_dn, normalizer):
    """Return the local DN from the first of `queries` that accepts `remote_dn`, and check that it may publish there."""
    for query in queries:
        try:
            local_dn = DnRewriter(query.rule, normalizer).rewrite_dn(remote_dn.encode())
        except OutsideBaseError:
            continue
        if local_dn is None:
            return SKIPPED
        assert normalizer.normalize(local_dn.decode()).startswith(query.local_subtrees)
        return local_dn.decode()
    return OUTSIDE


@pytest.mark.parametrize(
    ("suffix", "remote_dn", "expected_dn"),
    [
        (LOCAL_SUFFIX, f"Mds-Host-hn=h,{LOCAL_SUFFIX}", f"Mds-Host-hn=h,{TOP_SUFFIX}"),
        (LOCAL_SUFFIX, "Mds-Host-hn=h, mds-vo-name=LOCAL, o=Grid", f"Mds-Host-hn=h,{TOP_SUFFIX}"),
        (LOCAL_SUFFIX, LOCAL_SUFFIX, SKIPPED),
        (LOCAL_SUFFIX, f"Mds-Host-hn=h,{SITE_SUFFIX}", OUTSIDE),
        (RESOURCE_SUFFIX, f"cn=ce,{RESOURCE_SUFFIX}", f"cn=ce,{TOP_SUFFIX}"),
        (f"cn=ce,{LOCAL_SUFFIX}", f"cn=ce,{LOCAL_SUFFIX}", f"cn=ce,{TOP_SUFFIX}"),
        (f"cn=ce,{LOCAL_SUFFIX}", RESOURCE_GROUP, OUTSIDE),
        (SITE_SUFFIX, f"Mds-Host-hn=h,{SITE_SUFFIX}", f"Mds-Host-hn=h,Mds-Vo-name=site,{TOP_SUFFIX}"),
        (SITE_SUFFIX, SITE_SUFFIX, f"Mds-Vo-name=site,{TOP_SUFFIX}"),
        (SITE_SUFFIX, f"Mds-Host-hn=h,Mds-Vo-name=TOP,{SITE_SUFFIX}", SKIPPED),
        (SITE_SUFFIX, "Mds-Host-hn=h," + "Mds-Vo-name=x," * 10 + SITE_SUFFIX, SKIPPED),
        (TOP_SUFFIX, f"cn=h,{TOP_SUFFIX}", f"cn=h,Mds-Vo-name=top,{TOP_SUFFIX}"),
        (TOP_SUFFIX, f"cn=h,Mds-Vo-name=top,{TOP_SUFFIX}", SKIPPED),
        ("o=other", "cn=1,o=other", f"cn=1,o=other,{TOP_SUFFIX}"),
        (LOCAL_SUFFIX, f"cn=s,{RESOURCE_GROUP}", "cn=s,GLUE2GroupID=resource,GLUE2DomainID=top,o=glue"),
        ("GLUE2GroupID=cloud,o=glue", "GLUE2GroupID=cloud,o=glue", "GLUE2GroupID=cloud,GLUE2DomainID=top,o=glue"),
        (SITE_SUFFIX, "cn=s,GLUE2DomainID=site,o=glue", f"cn=s,GLUE2DomainID=site,{GRID_GROUP}"),
        (SITE_SUFFIX, "cn=s,GLUE2DomainID=other,o=glue", OUTSIDE),
        (SITE_SUFFIX, GRID_GROUP, SKIPPED),
        (SITE_SUFFIX, f"cn=s,GLUE2DomainID=A,{GRID_GROUP}", f"cn=s,GLUE2DomainID=A,GLUE2DomainID=site,{GRID_GROUP}"),
        (SITE_SUFFIX, f"cn=s,GLUE2DomainID=top,{GRID_GROUP}", SKIPPED),
        (SITE_SUFFIX, "cn=s," + "GLUE2DomainID=x," * 10 + GRID_GROUP, SKIPPED),
        (TOP_SUFFIX, "cn=s,GLUE2DomainID=top,o=glue", f"cn=s,GLUE2DomainID=top,{GRID_GROUP}"),
    ],
)
def test_giis_rewrites_dns(normalizer, suffix, remote_dn, expected_dn):
    assert rewrite_dn(build_giis_queries(normalizer, suffix, "top"), remote_dn, normalizer) == expected_dn


@pytest.mark.parametrize(
    ("suffix", "remote_dn", "expected_dn"),
    [
        ("o=grid", f"cn=q,{RESOURCE_SUFFIX}", f"cn=q,{SITE_SUFFIX}"),
        (RESOURCE_SUFFIX, f"cn=q,{LOCAL_SUFFIX}", f"cn=q,{SITE_SUFFIX}"),
        (RESOURCE_SUFFIX, "cn=s,GLUE2GroupID=services,o=glue", "cn=s,GLUE2GroupID=services,GLUE2DomainID=site,o=glue"),
        (RESOURCE_SUFFIX, "GLUE2DomainID=A,o=glue", "GLUE2DomainID=A,GLUE2DomainID=site,o=glue"),
        ("o=grid", f"cn=q,{SITE_SUFFIX}", SKIPPED),
        ("o=grid", "cn=s,GLUE2DomainID=site,o=glue", SKIPPED),
    ],
)
def test_site_rewrites_dns(normalizer, suffix, remote_dn, expected_dn):
    queries = build_bdii_queries(normalizer, suffix, ROOT_MOUNT_POINT.descend_to_site("site"))
    assert rewrite_dn(queries, remote_dn, normalizer) == expected_dn


@pytest.mark.parametrize(
    ("remote_dn", "expected_dn"),
    [
        (f"cn=q,{SITE_SUFFIX}", f"cn=q,Mds-Vo-name=site,{LOCAL_SUFFIX}"),
        ("cn=s,GLUE2DomainID=site,o=glue", f"cn=s,GLUE2DomainID=site,{GRID_GROUP}"),
        ("cn=q,Mds-Vo-name=other,o=grid", OUTSIDE),
        (f"cn=q,{LOCAL_SUFFIX}", OUTSIDE),
        ("cn=s,GLUE2DomainID=other,o=glue", OUTSIDE),
        (f"cn=s,GLUE2DomainID=other,{GRID_GROUP}", OUTSIDE),
        (f"cn=s,{RESOURCE_GROUP}", OUTSIDE),
    ],
)
def test_top_keeps_a_site_in_its_own_subtrees(normalizer, remote_dn, expected_dn):
    queries = build_bdii_queries(normalizer, SITE_SUFFIX, TOP_MOUNT_POINT)
    assert rewrite_dn(queries, remote_dn, normalizer) == expected_dn


@pytest.mark.parametrize(
    ("suffix", "expected_base"),
    [(RESOURCE_SUFFIX, RESOURCE_GROUP), (LOCAL_SUFFIX, RESOURCE_GROUP), (SITE_SUFFIX, "GLUE2DomainID=site,o=glue")],
)
def test_glue2_base_is_derived_from_the_glue1_suffix(normalizer, suffix, expected_base):
    queries = build_bdii_queries(normalizer, suffix, ROOT_MOUNT_POINT.descend_to_site("EX"))
    assert [query.request.base.decode() for query in queries] == [suffix, expected_base]
