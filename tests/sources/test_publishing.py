"""What is published of a source's output: invalid records, truncated output, and conflicts between sources."""

import pytest
from twisted.internet.defer import Deferred

from infosys.directory.diagnostics import DiagnosticCode
from infosys.sources.output_buffer import BLOCK_BYTES
from infosys.sources.spec import Precedence, SourceError, SourceErrorCode, build_failed_run_output, build_ldif_output
from tests.support.files import write_file
from tests.support.ldif import LOCAL_SUFFIX, RESOURCE_GROUP, RESOURCE_SUFFIX, build_queue, build_record, build_service

CURRENT = {"a": "Production"}
HELD = {"a": "Unknown"}
EXIT_ERROR = SourceError("exit status 1", code=SourceErrorCode.EXIT_STATUS)


def test_glue2_ids_that_differ_in_case_are_different_entries(fake_node):
    feed = fake_node.add_source("p", build_service("CaseA"))
    feed.output = build_service("casea")
    fake_node.advance_time(60)
    [service] = fake_node.get_entries("(objectClass=GLUE2Service)")
    assert service.dn == f"GLUE2ServiceID=casea,{RESOURCE_GROUP}"


def test_invalid_value_is_skipped_and_logged_once(fake_node, caplog):
    def build_storage_areas(*sizes):
        return "".join(
            build_record(f"GlueSALocalID=sa{index},{RESOURCE_SUFFIX}", "GlueSA", GlueSATotalOnlineSize=size)
            for index, size in enumerate(sizes)
        )

    feed = fake_node.add_source("dcache", build_storage_areas(1, "n/a", 3))
    feed.output = build_storage_areas(2, "n/a (timeout)", 4)
    fake_node.advance_time(600)
    areas = fake_node.get_entries("(objectClass=GlueSA)")
    assert [area.get_first_value("GlueSATotalOnlineSize") for area in areas] == ["2", None, "4"]
    [message] = [message for message in caplog.messages if "n/a" in message]
    assert f"source dcache: line 9: GlueSALocalID=sa1,{RESOURCE_SUFFIX}: GlueSATotalOnlineSize" in message
    assert fake_node.get_status("dcache").data_error_count == 1


def test_source_is_limited_to_its_subtree_and_max_entries(fake_node):
    text = build_queue("elsewhere") + build_queue("a", LOCAL_SUFFIX) + build_queue("b", LOCAL_SUFFIX)
    fake_node.add_source("p", text, subtree=LOCAL_SUFFIX, max_entries=1)
    assert fake_node.get_queues() == CURRENT
    codes = [diagnostic.code for diagnostic in fake_node.get_status("p").diagnostics]
    assert codes == [DiagnosticCode.OUTSIDE_SUBTREE, DiagnosticCode.SIZE_LIMIT_EXCEEDED]


def test_source_cannot_publish_under_o_infosys(fake_node):
    fake_node.add_source("p", build_queue("a") + build_queue("forged", "o=infosys"))
    assert fake_node.get_queues() == CURRENT


def test_source_with_precedence_keeps_dn_and_conflict_is_reported(fake_node, caplog):
    static_feed = fake_node.add_source("static", rank=(Precedence.FILE, 0))
    fake_node.add_source("provider", build_queue("a", GlueCEStateTotalJobs=2, Mds_validfrom="20990101000000Z"))
    static_feed.finish(build_queue("a", GlueCEStateTotalJobs=1))
    fake_node.advance_time(3)
    assert fake_node.get_queues("GlueCEStateTotalJobs") == {"a": "1"}
    assert "source provider" in caplog.text
    assert "shadowed by source static" in caplog.text
    fake_node.remove_source("static")
    fake_node.advance_time(3)
    assert fake_node.get_queues("GlueCEStateTotalJobs") == {"a": "2"}
    assert not [message for message in fake_node.get_diagnostics("provider") if "shadowed" in message]


def test_conflict_is_cleared_when_shadowed_source_omits_dn(fake_node):
    fake_node.add_source("first", build_queue("a", GlueCEStateTotalJobs=1))
    second_feed = fake_node.add_source("second", build_queue("a", GlueCEStateTotalJobs=2))
    fake_node.advance_time(3)
    assert fake_node.get_status("second").data_error_count == 1
    second_feed.output = ""
    fake_node.advance_time(63)
    assert fake_node.get_status("second").data_error_count == 0


@pytest.mark.parametrize(("delete_delay", "next_output", "expected"), [(345_600, "", CURRENT), (0, EXIT_ERROR, HELD)])
def test_held_entry_keeps_precedence_only_after_failure(fake_node, delete_delay, next_output, expected):
    first_feed = fake_node.add_source("first", build_queue("a"), delete_delay=delete_delay)
    second_feed = fake_node.add_source("second", build_queue("b"))
    first_feed.output = next_output
    second_feed.output = build_queue("a")
    fake_node.advance_time(200)
    assert fake_node.get_queues() == expected


def test_pushed_entry_replaces_only_its_own_diagnostics(fake_node):
    text = build_queue("a", GlueCEStateTotalJobs="many") + build_queue("b", GlueCEStateTotalJobs="few")
    fake_node.add_source("p", text)
    pushed_output = build_ldif_output(build_queue("a").encode())
    pushed_output.replaced_subtrees = ()
    Deferred.fromCoroutine(fake_node.context.source_manager.sources["p"].publish_output(pushed_output))
    [message] = fake_node.get_diagnostics("p")
    assert "few" in message
    assert fake_node.get_status("p").data_error_count == 1


def get_queue_values(node):
    names = "GlueCEStateFreeJobSlots", "GlueCEAccessControlBaseRule", "GlueCEName"
    return {entry.dn: [entry.get(name) for name in names] for entry in node.get_entries("(objectClass=GlueCE)")}


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_failed_run_truncated_at_any_offset_changes_no_value(fake_node, line_ending):
    values = {"GlueCEStateFreeJobSlots": 1234, "GlueCEAccessControlBaseRule": ["VO:atlas", "VO:cms"], "GlueCEName": "X"}
    text = "".join(build_queue(name, **values) for name in "ab").replace("Name: X", "Name: fol\n ded")
    text = text.replace("\n", line_ending)
    feed = fake_node.add_source("p", text, hold_seconds=10**6)
    expected = get_queue_values(fake_node)
    for offset in range(len(text)):
        feed.output = build_failed_run_output(text[:offset].encode(), EXIT_ERROR)
        fake_node.advance_time(60)
        assert get_queue_values(fake_node) == expected, text[:offset]
        assert fake_node.get_status("p").error_code == SourceErrorCode.EXIT_STATUS


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_failed_plugin_truncated_at_any_offset_changes_no_value(fake_node, line_ending):
    fake_node.add_source("static", build_queue("a", GlueCEStateFreeJobSlots=0, GlueCEName="static"))
    text = f"dn: GlueCEUniqueID=a,{RESOURCE_SUFFIX}\nGlueCEStateFreeJobSlots: 1234\nGlueCEName: plugin\n\n"
    content = text.replace("\n", line_ending).encode()
    feed = fake_node.add_source("plugin", build_ldif_output(content, is_plugin=True), hold_seconds=10**6)
    for offset in range(len(content)):
        feed.output = build_failed_run_output(content[:offset], EXIT_ERROR, is_plugin=True)
        fake_node.advance_time(60)
        assert list(get_queue_values(fake_node).values()) == [[["1234"], [], ["plugin"]]], content[:offset]


def test_failed_run_publishes_complete_last_record_without_blank_line(fake_node):
    feed = fake_node.add_source("p", build_queue("a", GlueCEStateFreeJobSlots=1234))
    text = build_queue("a", GlueCEStateFreeJobSlots=7).removesuffix("\n")
    feed.output = build_failed_run_output(text.encode(), EXIT_ERROR)
    fake_node.advance_time(60)
    assert fake_node.get_queues("GlueCEStateFreeJobSlots") == {"a": "7"}
    assert fake_node.get_status("p").state == "partial"


def build_empty_output_with_stderr():
    output = build_ldif_output(b"# a comment\n\n")
    output.error_if_empty = SourceError("printed no entry", code=SourceErrorCode.EMPTY_OUTPUT)
    return output


def test_empty_output_with_stderr_is_failure_after_entries(fake_node):
    feed = fake_node.add_source("p", build_queue("a"))
    feed.output = build_empty_output_with_stderr()
    fake_node.advance_time(60)
    assert (fake_node.get_queues(), fake_node.get_status("p").error_code) == (HELD, SourceErrorCode.EMPTY_OUTPUT)
    fake_node.advance_time(1000)
    assert fake_node.get_status("p").state == "failed"


def test_empty_output_with_stderr_is_ok_but_incomplete_on_first_run(fake_node):
    fake_node.add_source("p", build_empty_output_with_stderr())
    assert fake_node.get_status("p").state == "ok"
    assert fake_node.get_data_health().incomplete_subtrees == (b"",)


def test_large_file_is_published_completely(make_node, tmp_path):
    queue_count = 3 * BLOCK_BYTES // 10_000
    text = "".join(build_queue(f"q{index}", GlueCEName=f"{index:010000}") for index in range(queue_count))
    node = make_node(ldif=(write_file(tmp_path / "large.ldif", text),)).start()
    assert node.get_queues("GlueCEName") == {f"q{index}": f"{index:010000}" for index in range(queue_count)}
