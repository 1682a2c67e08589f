"""BDII's three directories: plugin rules on a fake clock, real programs, and a comparison with Debian's bdii."""

import os
import signal
import subprocess
from base64 import b64encode

import pytest

from infosys.sources.spec import WHOLE_TREE, Precedence, SourceError, SourceErrorCode, SourceType, build_ldif_output
from tests.bench.bdii import find_daemon, start_slapd
from tests.sources.helpers import (
    build_print_command,
    search_queue_states,
    search_source_statuses,
    write_bdii_conf,
)
from tests.support.arc import get_ldap_tool_environment
from tests.support.files import write_file, write_script
from tests.support.ldap import search_entries
from tests.support.ldif import RESOURCE_GROUP, RESOURCE_SUFFIX, build_queue, build_record, build_service
from tests.support.processes import start_node, wait_until

RULE = "GlueCEAccessControlBaseRule"
NAME = "GlueCEName"
MODIFY = "changetype: modify\n"
# A plugin's record for a queue that has the rules a and b and no name, then the expected rules and names.
MODIFICATIONS = {
    "plain": (f"{RULE}: c\n{NAME}: n\n", ["c"], []),
    "replace": (f"{MODIFY}replace: {RULE}\n{RULE}: c\n{RULE}: d\n-\nreplace: {NAME}\n{NAME}: n\n", ["c", "d"], []),
    "replace-by-nothing": (f"{MODIFY}replace: {RULE}\n", ["a", "b"], []),
    "add": (f"{MODIFY}add: {RULE}\n{RULE}: b\n{RULE}: c\n-\nadd: {NAME}\n{NAME}: n\n", ["a", "b", "c"], ["n"]),
    "delete-values": (f"{MODIFY}delete: {RULE}\n{RULE}: a\n{RULE}: B\n{RULE}: z\n", ["b"], []),
    "delete-all": (f"{MODIFY}delete: {RULE}\n", [], []),
    "delete-entry": ("changetype: delete\n", ["a", "b"], []),
}
# Cases in which BDII crashes, or merges the values of different operations.
DIVERGENT_MODIFICATIONS = {
    "add-nothing": (f"{MODIFY}add: {RULE}\n", ["a", "b"], []),
    "delete-and-add": (f"{MODIFY}delete: {RULE}\n{RULE}: a\n-\nadd: {RULE}\n{RULE}: c\n", ["b", "c"], []),
    "deletes-come-first": (f"{MODIFY}add: {RULE}\n{RULE}: c\n-\ndelete: {RULE}\n", ["c"], []),
    "unreadable-value": (f"{MODIFY}delete: {RULE}\n{RULE}:: !!\n", ["a", "b"], []),
}


def format_modification(name, text):
    return f"dn: glueceuniqueid={name}, mds-vo-name=resource, o=grid\n{text}\n"


def add_plugin(fake_node, name, text):
    return fake_node.add_source(
        name,
        build_ldif_output(text.encode(), is_plugin=True),
        source_type=SourceType.PLUGIN,
        rank=(Precedence.PLUGIN, len(fake_node.specs)),
    )


def test_plugins_follow_the_rules_of_bdii(fake_node):
    cases = MODIFICATIONS | DIVERGENT_MODIFICATIONS
    fake_node.add_source("static", "".join(build_queue(name, **{RULE: ["a", "b"]}) for name in cases))
    add_plugin(fake_node, "plugin", "".join(format_modification(name, text) for name, (text, *_) in cases.items()))
    entries = {
        entry.get_first_value("GlueCEUniqueID"): [entry.get(RULE), entry.get(NAME)]
        for entry in fake_node.get_entries("(objectClass=GlueCE)")
    }
    assert entries == {name: expected for name, (_, *expected) in cases.items()}


def test_plugins_apply_in_order_to_the_current_entries(fake_node):
    add_plugin(
        fake_node, "first", format_modification("a", f"{RULE}: one\n") + format_modification("a", f"{RULE}: ignored\n")
    )
    add_plugin(fake_node, "second", format_modification("a", f"{MODIFY}add: {RULE}\n{RULE}: two\n"))
    fake_node.advance_time(3)
    assert fake_node.get_queues() == {}
    assert "no source publishes glueceuniqueid=a," in fake_node.get_diagnostics("first")[0]
    feed = fake_node.add_source("provider", build_queue("a", **{RULE: "x"}))
    feed.output = build_queue("a", **{RULE: "y"})
    fake_node.advance_time(60)
    assert [entry.get(RULE) for entry in fake_node.get_entries(f"({RULE}=two)")] == [["one", "two"]]
    assert fake_node.get_diagnostics("first") == []
    fake_node.remove_source("first")
    assert [entry.get(RULE) for entry in fake_node.get_entries(f"({RULE}=two)")] == [["y", "two"]]


def test_failing_plugin_marks_its_entries_unknown(fake_node):
    fake_node.add_source("static", build_queue("a", GlueCEStateWaitingJobs=444444) + build_queue("b"))
    feed = add_plugin(
        fake_node, "plugin", format_modification("a", "GlueCEStateWaitingJobs: 3\nGlueCEStateStatus: Draining\n")
    )
    healthy_output = feed.output
    feed.set_failure()
    fake_node.advance_time(60)
    assert (fake_node.get_queues(), fake_node.get_queues("GlueCEStateWaitingJobs")["a"]) == (
        {"a": "Unknown", "b": "Production"},
        "3",
    )
    feed.output = healthy_output
    fake_node.advance_time(30)
    assert fake_node.get_queues()["a"] == "Draining"
    feed.set_failure()
    fake_node.advance_time(700)
    assert fake_node.get_queues("GlueCEStateWaitingJobs")["a"] == "444444"


def test_programs_are_added_removed_and_published_independently(tmp_path):
    conf = write_bdii_conf(tmp_path, BREATHE_TIME=0.2)
    directory = tmp_path / "provider"
    write_file(tmp_path / "ldif/static.ldif", build_queue("static"))
    for name in ".hidden", "p~", "p.rpmsave", "p.rpmnew", "p.dpkg-old", "#p#", ".p.swp", "p.bak":
        write_script(directory / name, build_print_command(build_queue("backup")))
    write_script(directory / "with space", build_print_command(build_queue("spaced")))
    with start_node("--bdii-conf", conf, env={"PATH": "/usr/bin:/bin"}) as node:
        healthy = {"static": "Production", "spaced": "Production"}
        wait_until(lambda: search_queue_states(node.url) == healthy)
        write_script(
            directory / "a-slow",
            f"until [ -e {tmp_path}/go ]; do sleep 0.05; done\n" + build_print_command(build_queue("q")),
        )
        write_script(
            directory / "b-quick",
            build_print_command(build_queue("q", GlueCEStateStatus="Closed") + build_queue("r") + build_queue("s")),
        )
        wait_until(lambda: search_queue_states(node.url).get("q") == "Closed")
        (tmp_path / "go").touch()
        wait_until(lambda: search_queue_states(node.url).get("q") == "Production")
        write_script(
            directory / "b-quick", build_print_command(build_queue("r", GlueCEStateStatus="Draining")) + "exit 3"
        )
        wait_until(
            lambda: search_queue_states(node.url) == healthy | {"q": "Production", "r": "Draining", "s": "Unknown"}
        )
        assert search_source_statuses(node.url)["provider/b-quick"]["Error"] == "exit status 3"
        (directory / "b-quick").unlink()
        wait_until(lambda: search_queue_states(node.url) == healthy | {"q": "Production"})


def write_sources(bdii_directory):
    """Fill the source directories with every form of input that triggers no known defect of BDII."""
    roots = build_record("o=grid", "organization") + build_record(RESOURCE_SUFFIX, "MDS")
    roots += build_record("o=glue", "organization") + build_record(RESOURCE_GROUP, "GLUE2Group")
    write_file(bdii_directory / "ldif/default.ldif", roots)
    edited = "".join(build_queue(name, **{RULE: ["a", "b"]}) for name in MODIFICATIONS if name != "delete-all")
    edited = edited.replace(
        "objectClass: GlueCEState\n", "objectClass: GlueCEState\nobjectClass: GlueCEAccessControlBase\n"
    )
    write_file(bdii_directory / "ldif/queues.ldif", edited + build_queue("masked", GlueCEName="static"))
    irregular = (
        "# a comment\ndn:GlueCEUniqueID=crlf, mds-vo-name=resource, o=grid\n"
        "objectclass: GlueCETop\nobjectClass: GlueCE\n"
        "glueceuniqueid: crlf\nGlueCEName:   fol\n ded  \n\nGlueCEHostingCluster: after-a-blank\n"
        + build_queue("ce:2119/x;y").replace("x;y", "x\\;y", 1).strip()
        + "\n"
        + build_queue("twice", GlueCEName=["same", "same"])
        + build_queue("twice", GlueCEName="second")
    )
    write_file(bdii_directory / "ldif/irregular.ldif", irregular.replace("\n", "\r\n").strip())
    write_file(bdii_directory / "ldif/ignored.txt", build_queue("ignored"))
    names = build_service("plain", GLUE2EntityName="Zürich") + build_service("coded")[:-1]
    names += f"GLUE2EntityName:: {b64encode(' Müller'.encode()).decode()}\n\n"
    names = names.replace(
        "GLUE2ServiceType", "GLUE2ServiceQualityLevel: testing\nGLUE2ServiceAdminDomainForeignKey: EX\nGLUE2ServiceType"
    )
    write_script(bdii_directory / "provider/services", build_print_command(names))
    write_script(
        bdii_directory / "provider/exits-3",
        build_print_command(build_queue("flagged") + build_queue("masked", GlueCEName="provider")) + "exit 3",
    )
    write_script(bdii_directory / "provider/backup~", build_print_command(build_queue("ignored")))
    write_file(bdii_directory / "provider/not-executable", build_print_command(build_queue("ignored")))
    write_script(
        bdii_directory / "plugin/edits",
        build_print_command(
            "".join(
                format_modification(name, text) for name, (text, *_) in MODIFICATIONS.items() if name != "delete-all"
            )
        ),
    )


def dump_entries(url):
    entries = search_entries(url, "o=grid") | search_entries(url, "o=glue")
    return {dn: {name: sorted(values) for name, values in entry.items()} for dn, entry in entries.items()}


@pytest.mark.peer("bdii-update", "slapd", "ldapadd", "/usr/share/bdii/bdii-top-slapd.conf")
def test_directories_give_the_same_entries_as_debian_bdii(tmp_path):
    write_sources(tmp_path)
    bdii_directory = tmp_path / "bdii-home"
    bdii_directory.mkdir()
    with start_slapd(bdii_directory, None) as (port, _):
        paths = {
            "LOG_FILE": bdii_directory / "log",
            "PID_FILE": bdii_directory / "pid",
            "VAR_DIR": bdii_directory,
            "RUN_DIR": bdii_directory / "run",
        }
        times = {"BREATHE_TIME": 600, "READ_TIMEOUT": 60, "ARCHIVE_SIZE": 0, "DELETE_DELAY": 0}
        conf = write_bdii_conf(tmp_path, LOG_LEVEL="INFO", PORT=port, HOSTNAME="127.0.0.1", **paths, **times)
        env = (
            os.environ | {"SLAPD_CONF": str(bdii_directory / "slapd.conf")} | get_ldap_tool_environment(bdii_directory)
        )
        subprocess.run([find_daemon("bdii-update"), "-c", conf, "-d"], env=env, check=True)
        pid = int(wait_until(lambda: (bdii_directory / "pid").exists() and (bdii_directory / "pid").read_text()))
        try:
            with start_node(
                "--bdii-conf",
                write_file(
                    tmp_path / "infosys.conf",
                    conf.read_text().replace(str(bdii_directory), f"{bdii_directory}/infosys"),
                ),
            ) as node:
                wait_until(lambda: "Sleeping for" in (bdii_directory / "log").read_text(), 60)
                actual = dump_entries(node.url)
                expected = dump_entries(f"ldap://127.0.0.1:{port}")
        finally:
            os.kill(pid, signal.SIGTERM)
    assert len(expected) == 17
    assert actual == expected


def test_partial_plugin_output_keeps_its_other_modifications(fake_node):
    first, second = (format_modification(name, "GlueCEStateTotalJobs: 7\n") for name in "ab")
    fake_node.add_source("static", "".join(build_queue(name, GlueCEStateTotalJobs=0) for name in "ab"))
    feed = add_plugin(fake_node, "plugin", first + second)
    assert fake_node.get_queues("GlueCEStateTotalJobs") == {"a": "7", "b": "7"}
    # The output that ProgramFeed publishes after a non-zero exit.
    feed.output = build_ldif_output(first.encode(), is_plugin=True)
    feed.output.digest = None
    feed.output.partial_failure = SourceError("exit status 1", code=SourceErrorCode.EXIT_STATUS)
    feed.output.incomplete_subtrees = WHOLE_TREE
    fake_node.advance_time(61)
    assert (fake_node.get_queues("GlueCEStateTotalJobs")["b"], fake_node.get_queues()["b"]) == ("7", "Unknown")
    fake_node.advance_time(700)
    assert fake_node.get_queues("GlueCEStateTotalJobs") == {"a": "7", "b": "0"}


def test_plugin_cannot_change_access_rules(fake_node):
    fake_node.add_source("static", build_queue("a"))
    add_plugin(
        fake_node, "plugin", format_modification("a", f"{MODIFY}add: Mds-Access-rule\nMds-Access-rule: * read\n")
    )
    assert fake_node.get_queues("Mds-Access-rule") == {"a": None}
    assert "cannot change who may read" in fake_node.get_diagnostics("plugin")[0]
