import gc
import weakref

import pytest

from infosys.broker import candidates
from infosys.broker.classad.values import UNDEFINED
from infosys.directory.access import AccessClause, AccessRule
from infosys.directory.entry_parser import EntryParser
from infosys.directory.loading import Loader
from infosys.directory.view import finish
from tests.broker.grid import (
    DOMAIN,
    add_prefix,
    build_candidates,
    build_glue1,
    build_glue2,
    format_ce,
    format_se,
    format_share,
    get_ce_id,
    get_environment_dn,
    get_service_dn,
    match_hosts,
    match_job,
)


def is_satisfied(grid, requirements, **options):
    return bool(match_job(grid, f"Requirements = {requirements}", **options).matches)


@pytest.mark.parametrize(
    "requirements",
    [
        'other.GlueCEInfoTotalCPUs is 8 && other.GlueCEInfoGatekeeperPort is "8443"',
        "other.GlueHostNetworkAdapterOutboundIP is true && isList(other.GlueHostApplicationSoftwareRunTimeEnvironment)",
        'other.GlueCEPolicyMaxCPUTime is undefined && other.GlueCEName is "1 + 1"',
        'other.QueueName is "long" && other.LRMSType is "torque" && other.GlueSiteUniqueID is "S"',
        'other.GlobusResourceContactString is "a:8443/cream-pbs" && other.CEid is other.GlueCEUniqueID',
        'other.CloseStorageElements[0].mount is "/data" && size(other.GlueCESEBindGroupSEUniqueID) == 2',
        'size(other.storage.CloseSEs) == 1 && other.storage.CloseSEs[0].name is "x"',
        'anyMatch(other.storage.CloseSEs, target.freespace == 30 && target.GlueSEStatus == S); S = "production"',
        'retrieveCloseSEsInfo("cms")[0].GlueSAStateAvailableSpace == 20',
        "isUndefined(GlueCEInfoTotalCPUs)",
    ],
)
def test_glue1_candidate_has_joined_attributes(requirements):
    nodes = {"HostNetworkAdapterOutboundIP": "TRUE", "HostApplicationSoftwareRunTimeEnvironment": "MPI"}
    attributes = {"CEInfoTotalCPUs": 8, "CEInfoGatekeeperPort": 8443, "CEPolicyMaxCPUTime": "lots", "CEName": "1 + 1"}
    areas = {"any": ("VO:atlas", 10), "atlas": ("VO:atlas", 30), "token": ("VO:cms", 20)}
    assert is_satisfied(
        build_candidates(
            format_ce("a", nodes=nodes, close=["x", "unpublished"], **attributes), format_se("x", areas=areas)
        ),
        requirements,
    )


def test_match_has_submission_address():
    glue1, glue2 = match_job(build_candidates(format_ce("a"), format_share("b", "short"))).matches
    assert (glue1.site, glue1.endpoint, glue1.queue, glue1.batch_system) == ("S", "a:8443/cream-pbs", "long", "pbs")
    assert (glue2.site, glue2.endpoint, glue2.queue, glue2.batch_system) == ("S", "https://b/arex", "short", "slurm")


def test_views_and_remaining_rules_are_candidates():
    views = {"atlas": {"CEStateEstimatedResponseTime": 5}}
    grid = build_candidates(format_ce("a", rules=["VO:atlas", "VO:cms"], views=views, CEStateEstimatedResponseTime=9))
    assert [row.key for row in grid.rows] == [get_ce_id("a"), get_ce_id("a") + "/atlas"]
    assert (match_job(grid).rank, match_job(grid, vo="cms").rank) == ([-5], [-9])


def test_every_subcluster_is_candidate_and_ce_needs_none():
    cluster_dn = "GlueClusterUniqueID=a,Mds-Vo-name=S,o=grid"
    large = build_glue1(cluster_dn, "SubCluster", SubClusterUniqueID="big", HostMainMemoryRAMSize=2)
    without_subcluster = format_ce("b").replace("objectClass: GlueSubCluster", "objectClass: GlueKey")
    grid = build_candidates(
        format_ce("a", nodes={"HostMainMemoryRAMSize": 1}, ForeignKey=None), large, without_subcluster
    )
    assert [row["gluehostmainmemoryramsize"] for row in grid.rows] == [2, 1, UNDEFINED]
    assert match_hosts(grid) == "ab"


def test_glue2_only_ce_has_glue1_aliases():
    grid = build_candidates(
        format_share("a", MaxWallTime=3659, nodes={"ConnectivityOut": "true"}, software=[("ROOT", "6")])
    )
    requirements = """other.GlueCEPolicyMaxWallClockTime is 60 && other.GLUE2.Computing.Share.MaxWallTime is 3659
        && other.GlueHostNetworkAdapterOutboundIP && other.GlueCEInfoHostName is "a" && other.GlueCEInfoTotalCPUs is 64
        && member("root", other.GlueHostApplicationSoftwareRunTimeEnvironment)"""
    assert is_satisfied(grid, requirements)
    assert match_job(grid).rank == [-7]


@pytest.mark.parametrize(
    "share", [format_share("a"), format_share("other", "name", info=f"CREAMCEId={get_ce_id('a')}")]
)
def test_ce_in_both_versions_is_one_candidate_with_glue1_values(share):
    grid = build_candidates(format_ce("a", views={"atlas": {}}), share)
    assert len(grid.rows) == 1
    report = match_job(grid, "Requirements = other.GLUE2.Computing.Share.EstimatedAverageWaitingTime == 7")
    assert (report.ceid, report.rank) == ([get_ce_id("a")], [0])


def test_each_vo_of_ce_without_views_sees_its_own_share():
    rules = ["VO:atlas", "VO:cms", "VO:ops", "DENY:/cms/banned"]
    grid = build_candidates(
        format_ce("a", rules=rules), format_share("a", FreeSlots=1), format_share("a", vo="cms", FreeSlots=2)
    )
    job = "Rank = other.GLUE2.Computing.Share.FreeSlots ?: 0"
    assert [match_job(grid, job, vo=vo).rank for vo in ("atlas", "cms", "ops")] == [[1], [2], [0]]
    assert not match_job(grid, job, vo="cms", fqan="/cms/banned").matches


def test_stale_glue1_queue_is_unavailable_despite_glue2():
    assert (
        match_hosts(
            build_candidates(
                format_ce("a", CEStateStatus="Unknown"), format_share("a"), format_share("b", ServingState="unknown")
            )
        )
        == ""
    )


def test_glue2_candidate_has_storage_benchmarks_and_other_info():
    service = build_glue2(DOMAIN, "StorageService", ServiceID="urn:store")
    endpoint = build_glue2(service.dn, "StorageEndpoint", EndpointID="dav", EndpointURL="https://x:2880/")
    link_fields = {"ID": "link", "LocalPath": "/data", "StorageServiceForeignKey": "urn:store"}
    link = build_glue2(get_service_dn("a"), "ToStorageService", **add_prefix("ToStorageService", link_fields))
    benchmark_fields = {"ID": "b", "Type": "hep-spec06", "Value": "10.5"}
    benchmark = build_glue2(get_environment_dn("a"), "Benchmark", **add_prefix("Benchmark", benchmark_fields))
    requirements = """member("x", other.GlueCESEBindGroupSEUniqueID) && other.storage.CloseSEs[0].mount is "/data"
        && anyMatch(other.GLUE2.Benchmark, target.Type == "hep-spec06" && target.Value is 10.5)
        && other.GLUE2.Computing.Share.OtherInfo.InfoProviderName is "own" """
    grid = build_candidates(format_share("a", info="InfoProviderName=own"), service, endpoint, link, benchmark)
    assert is_satisfied(grid, requirements)


def test_real_arc_queue_is_matched_once(samples):
    grid = build_candidates((samples / "emi-es/arex/glue2.ldif").read_text())
    report = match_job(grid, (samples / "emi-es/examples/job.adl").read_bytes(), vo="testvo")
    assert [(match.queue, match.endpoint) for match in report.matches] == [("long", "https://localhost:21100/arex")]


def replace_source(directory, name, text):
    layer = next(layer for layer in directory.tree.get_layers() if layer.name == name)
    directory.tree.update(layer, 1, list(EntryParser(directory.schema).parse_ldif(text.encode())))


def test_only_changed_site_is_rebuilt_and_old_data_is_freed():
    loader = Loader()
    for name in "ab":
        loader.add_ldif(name, format_ce(name, site=name).encode())
    view = loader.directory.view()
    before = finish(candidates(view))
    assert finish(candidates(view)) is before
    unchanged = before.rows[0]
    old = weakref.ref(before)
    replace_source(loader.directory, "b", format_ce("b", site="b", CEStateEstimatedResponseTime=3))
    after = finish(candidates(view))
    assert (match_job(before).rank, match_job(after).rank) == ([0, 0], [0, -3])
    assert after.rows[0] is unchanged
    del before
    gc.collect()
    assert old() is None


def test_close_storage_of_another_site_is_kept_current():
    loader = Loader()
    loader.add_ldif("a", format_ce("a", site="a", close=["x"]).encode())
    for space in (1, 2):
        text = format_se("x", site="b", areas={"atlas": ("VO:atlas", space)})
        if space == 1:
            loader.add_ldif("b", text.encode())
        else:
            replace_source(loader.directory, "b", text)
        grid = finish(candidates(loader.directory.view()))
        assert match_job(grid, "Rank = other.storage.CloseSEs[0].freespace").rank == [space]


def test_hidden_data_is_not_matched():
    loader = Loader()
    loader.add_ldif("grid", (format_ce("a", site="a", CEInfoTotalCPUs=4) + format_ce("b", site="b")).encode())
    assert match_hosts(finish(candidates(loader.directory.view()))) == "ab"
    nobody = (AccessClause.parse("* none"),)
    anybody = (AccessClause.parse("* read"),)
    mask = AccessRule(nobody, "", "", "", ("GlueCEInfoTotalCPUs",), ())
    rules = [AccessRule(nobody, "Mds-Vo-name=b,o=grid", "", "", (), ()), mask, AccessRule(anybody, "", "", "", (), ())]
    loader.directory.set_access_rules(rules, ())
    grid = finish(candidates(loader.directory.view()))
    assert match_hosts(grid) == "a"
    assert is_satisfied(grid, "isUndefined(other.GlueCEInfoTotalCPUs)")


def test_extreme_values_affect_only_their_queue():
    grid = build_candidates(
        format_ce("a"), format_ce("b", "q" * 3000), format_ce("c", CEStateEstimatedResponseTime="9" * 400)
    )
    assert match_hosts(grid) == "ac"


def test_share_may_admit_all_vos():
    assert (
        match_hosts(build_candidates(format_share("a").replace("vo:atlas", "ALL"), format_share("b")), vo="cms") == "a"
    )


@pytest.mark.parametrize("rule", ["GLUE2PolicyRule: ALL\n", ""])
def test_share_without_named_vo_serves_only_vos_of_its_glue1_ce(rule):
    grid = build_candidates(format_ce("a"), format_share("a", FreeSlots=2).replace("GLUE2PolicyRule: vo:atlas\n", rule))
    assert match_job(grid, "Rank = other.GLUE2.Computing.Share.FreeSlots").rank == [2]
    assert (len(grid.rows), match_hosts(grid, vo="cms")) == (1, "")


def test_glue2_rules_may_name_fqan_or_dn():
    grid = build_candidates(
        format_share("a").replace("vo:atlas", "fqan:/atlas/Role=pilot"),
        format_share("b").replace("vo:atlas", "dn:/CN=b"),
    )
    assert [match_hosts(grid, **identity) for identity in ({}, {"fqan": "/atlas/Role=pilot"}, {"dn": "/CN=b"})] == [
        "",
        "a",
        "b",
    ]
