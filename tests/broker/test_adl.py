import pytest

from infosys.broker.classad.context import EvaluationContext
from infosys.broker.jdl import format_jdl
from infosys.broker.matchmaker import read_jobs
from infosys.errors import UserError
from tests.broker.grid import build_candidates, format_adl, format_ce, format_share, match_hosts, match_job

MIB = 1 << 20


@pytest.fixture(scope="module")
def grid():
    """One share that publishes everything, one that publishes nothing, a critical one, and a CE in GLUE 1.3 alone."""
    nodes = {"OSName": "debian", "OSFamily": "linux", "OSVersion": "12", "Platform": "amd64", "MainMemorySize": 2048}
    nodes |= {"ConnectivityIn": "FALSE", "ConnectivityOut": "TRUE"}
    limits = {"MaxWallTime": 3600, "MaxCPUTime": 1000, "MinCPUTime": 10, "MaxVirtualMemory": 4096}
    return build_candidates(
        format_share("a", nodes=nodes, software=[("ROOT", "6")], MaxSlotsPerJob=8, MaxDiskSpace=2, **limits),
        format_share("b", "short", EstimatedAverageWaitingTime=None),
        format_share("s", health="critical"),
        format_ce("g", CEPolicyMaxWallClockTime=60, CEStateEstimatedResponseTime=100),
    )


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ("", "agb"),
        ("<OperatingSystem><Name>debian</Name><Family>linux</Family><Version>12</Version></OperatingSystem>", "a"),
        ("<OperatingSystem><Name>debian</Name></OperatingSystem>", ""),
        ("<Platform> amd64 </Platform>", "a"),
        ('<Platform>x" || true || "\\</Platform>', ""),
        ("<RuntimeEnvironment><Name>ROOT</Name><Version>6</Version></RuntimeEnvironment>", "a"),
        ("<RuntimeEnvironment><Name>ROOT</Name></RuntimeEnvironment>", ""),
        ("<NodeAccess>outbound</NodeAccess>", "a"),
        ("<NodeAccess>inoutbound</NodeAccess>", ""),
        (f"<IndividualPhysicalMemory>{2048 * MIB}</IndividualPhysicalMemory>", "a"),
        (f"<IndividualPhysicalMemory>{2048 * MIB + 1}</IndividualPhysicalMemory>", ""),
        (f"<IndividualVirtualMemory>{4096 * MIB}</IndividualVirtualMemory>", "a"),
        (f"<DiskSpaceRequirement>{2048 * MIB}</DiskSpaceRequirement>", "ab"),
        (f"<DiskSpaceRequirement>{2049 * MIB}</DiskSpaceRequirement>", "b"),
        ("<SlotRequirement><NumberOfSlots>9</NumberOfSlots></SlotRequirement>", "b"),
        ("<QueueName>long</QueueName>", "ag"),
        ("<IndividualCPUTime>1001</IndividualCPUTime>", "gb"),
        ("<TotalCPUTime>4000</TotalCPUTime><SlotRequirement><NumberOfSlots>4</NumberOfSlots></SlotRequirement>", "ab"),
        ("<TotalCPUTime>9</TotalCPUTime>", "gb"),
        ("<WallTime>3600</WallTime><!-- an hour -->", "agb"),
        ("<WallTime>3601</WallTime>", "b"),
    ],
)
def test_resource_selects_expected_queues(grid, resources, expected):
    assert match_hosts(grid, format_adl(resources)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_adl("<WallTime>1h</WallTime>"), "job:2: WallTime must be a whole number"),
        (format_adl("<Walltime>1</Walltime>"), "job:2: Walltime is not an ADL resource"),
        (format_adl("<WallTime>"), r"job:2:\d+: .*\n    <Resources><WallTime>"),
        ('<!DOCTYPE x [<!ENTITY e "text">]>' + format_adl("<Platform>&e;</Platform>"), "no DOCTYPE"),
        ("<JobDefinition/>", "expected an ADL"),
    ],
)
def test_invalid_description_is_rejected(grid, text, cause):
    with pytest.raises(UserError, match=cause):
        match_job(grid, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_are_accepted(grid, encoding):
    assert match_hosts(grid, format_adl("<WallTime>3601</WallTime>").replace("\n", "\r\n").encode(encoding)) == "b"


def test_glue1_tags_are_used_when_share_has_no_software():
    tagged = [format_ce(host, nodes={"HostApplicationSoftwareRunTimeEnvironment": "ROOT-6"}) for host in "abc"]
    grid = build_candidates(*tagged, format_share("b"), format_share("c", software=[("ROOT", "5")]))
    assert (
        match_hosts(grid, format_adl("<RuntimeEnvironment><Name>ROOT</Name><Version>6</Version></RuntimeEnvironment>"))
        == "ab"
    )


@pytest.mark.parametrize(("element", "limit"), [("WallTime", "WallClockTime"), ("IndividualCPUTime", "CPUTime")])
def test_glue1_time_limit_is_obtainable_limit_and_zero_is_unlimited(element, limit):
    plain = f"CEPolicyMax{limit}"
    obtainable = f"CEPolicyMaxObtainable{limit}"
    grid = build_candidates(
        format_ce("a", **{plain: 1, obtainable: 60}), format_ce("b", **{plain: 0}), format_ce("c", **{plain: 59})
    )
    assert match_hosts(grid, format_adl(f"<{element}>3600</{element}>")) == "ab"


def test_unmatched_resource_gives_warning(grid):
    slots = "<NumberOfSlots>2</NumberOfSlots><ExclusiveExecution>true</ExclusiveExecution>"
    resources = (
        f'<SlotRequirement>{slots}</SlotRequirement><NetworkInfo/><Coprocessor optional="true">GPU</Coprocessor>'
    )
    report = match_job(grid, format_adl(resources))
    assert report.matches
    assert report.warnings == [
        "job:2: ExclusiveExecution is not matched",
        "job:2: NetworkInfo is not matched",
        "job:2: Coprocessor is optional, so it is not matched",
    ]


@pytest.mark.parametrize("declaration", ["", '<?xml version="1.0"?>'])
def test_error_line_number_includes_leading_blank_lines(grid, declaration):
    with pytest.raises(UserError, match="job:4: WallTime"):
        match_job(grid, f"\n \n{declaration}" + format_adl("<WallTime>1h</WallTime>"))


def test_adl_converted_to_jdl_matches_share_without_waiting_time(grid):
    assert (
        match_hosts(grid, format_jdl(read_jobs(format_adl("<WallTime>60</WallTime>"), "job", EvaluationContext())))
        == "agb"
    )
