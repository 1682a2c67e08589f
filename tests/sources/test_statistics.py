"""The entries under o=infosys."""

from infosys.directory.caller import ANONYMOUS, LOCAL
from infosys.ldap.matching_rules import format_generalized_time
from tests.support.ldif import build_queue


def search_statistics(node, filter_text, caller=LOCAL):
    """Return the first value of each attribute of each matching entry."""
    assert node.search("o=infosys").called
    entries = node.context.directory.view(caller).find_entries("o=infosys", filter_text=filter_text)
    return [{attribute.name: values[0] for attribute, values in entry.items()} for entry in entries]


def test_update_counts_match_latest_output(fake_node):
    def get_counts():
        [statistics] = search_statistics(fake_node, "(objectClass=UpdateStats)")
        names = "TotalEntries", "NewEntries", "ModifiedEntries", "DeletedEntries", "FailedAdds"
        return [int(statistics[name]) for name in names]

    feed = fake_node.add_source("p", "".join(map(build_queue, "abc")) + "dn: no dn\n")
    assert get_counts() == [5, 3, 0, 0, 1]  # the total includes two generated parents
    feed.output = build_queue("a") + build_queue("b", GlueCEName="changed") + build_queue("d") + build_queue("e")
    fake_node.advance_time(60)
    assert get_counts() == [6, 2, 1, 1, 0]
    fake_node.advance_time(60)
    assert get_counts() == [6, 0, 0, 0, 0]


def test_each_source_has_public_status_and_operator_detail(fake_node):
    name = "odd, name=1+ü"
    feed = fake_node.add_source(name)
    fake_node.advance_time(2)
    feed.finish(build_queue("a", GlueCEStateTotalJobs="n/a"))
    success_time = fake_node.clock.seconds()
    [status] = search_statistics(fake_node, "(objectClass=InfosysSourceStatus)", ANONYMOUS)
    assert (status["InfosysState"], status["InfosysDurationMs"], status["InfosysDataErrors"]) == ("ok", "2000", "1")
    feed.set_failure()
    fake_node.advance_time(70.5)
    [status] = search_statistics(fake_node, "(objectClass=InfosysSourceStatus)", ANONYMOUS)
    expected = {
        "InfosysSource": name,
        "InfosysState": "held",
        "InfosysEntries": "1",
        "InfosysError": "exit status 1",
        "InfosysErrorCode": "exit_status",
        "InfosysAgeSeconds": "70",
        "InfosysLastSuccess": format_generalized_time(success_time),
        "InfosysFailingSince": format_generalized_time(success_time + 60),
    }
    assert {attribute: status[attribute] for attribute in expected} == expected
    [detail] = search_statistics(fake_node, "(objectClass=InfosysSourceDetail)")
    assert detail["InfosysDetail"] == "what it wrote to stderr"
    assert "n/a" in detail["InfosysFault"]
    assert not search_statistics(fake_node, "(objectClass=InfosysSourceDetail)", ANONYMOUS)
    fake_node.remove_source(name)
    assert len(search_statistics(fake_node, "(objectClass=*)")) == 2


def test_heartbeat_for_nagios_advances_without_data_changes(fake_node):
    for _ in range(2):
        fake_node.advance_time(2000)
        is_recent = f"(modifyTimestamp>={format_generalized_time(fake_node.clock.seconds() - 1)})"
        filter_text = f"(&(|(objectClass=UpdateStats)(objectClass=InfoSystemStats)){is_recent})"
        assert len(search_statistics(fake_node, filter_text, ANONYMOUS)) == 1
