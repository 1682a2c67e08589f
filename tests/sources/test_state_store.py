"""The state directory: restarts, ageing, removed sources, damaged files and write errors."""

import errno
import os
import random
import shutil
import threading
import time
from pathlib import Path

import pytest

from infosys.config.settings import (
    BdiiSettings,
    Filter,
    GiisSettings,
    GocdbSettings,
    GrisSettings,
    ProviderSettings,
    PullSettings,
    SiteSettings,
    TopSettings,
)
from infosys.directory.layer import Visibility
from infosys.errors import UserError
from infosys.sources import state_store
from infosys.sources.feeds import https
from infosys.sources.spec import SourceErrorCode
from tests.sources.fake_node import START_TIME
from tests.sources.helpers import build_ldap_url, write_bdii_conf
from tests.support.files import write_config, write_file, write_script
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, RESOURCE_SUFFIX, build_queue, build_record
from tests.support.processes import find_free_port, run_infosys, start_node, wait_until

FORMAT_1_DIRECTORY = Path(__file__).parent / "state-format-1"
CURRENT = {"a": "Production"}
HELD = {"a": "Unknown"}
SITE_LINE = f"EX {build_ldap_url('ex', 'EX')}\n"
SITE_QUEUE = build_queue("a", f"Mds-Vo-name=EX,{LOCAL_SUFFIX}")


@pytest.fixture
def restart_node(make_node, tmp_path):
    """Stops the previous node, and starts one `seconds` after START_TIME whose source "p" produces `output`."""
    nodes = []

    def start_next_node(seconds, output=None, schemas=(), **spec_fields):
        if nodes:
            nodes[-1].stop()
        node = make_node(now=START_TIME + seconds, state=tmp_path / "state", schemas=schemas)
        nodes.append(node)
        node.feed = node.add_source("p", output, is_persistent=True, **spec_fields)
        return node.start()

    return start_next_node


def advance_until(node, condition):
    """Advance the fake clock until the writer thread has made `condition` true."""

    def advance_and_check():
        node.advance_time(10)
        return condition()

    wait_until(advance_and_check)


@pytest.mark.parametrize(("downtime_seconds", "expected"), [(30, CURRENT), (100, HELD), (650, HELD)])
def test_saved_data_is_served_immediately_according_to_its_age(restart_node, downtime_seconds, expected):
    restart_node(0, build_queue("a"))
    node = restart_node(downtime_seconds)
    status = node.get_status("p")
    assert (node.context.ready, node.get_queues(), status.last_success) == (True, expected, START_TIME)
    assert status.error_code == (SourceErrorCode.RESTORED_DATA if expected == HELD else None)
    node.feed.finish(build_queue("b"))
    assert node.get_queues() == {"b": "Production"}


def test_startup_waits_for_source_whose_saved_data_has_expired(restart_node):
    restart_node(0, build_queue("a"))
    node = restart_node(700)
    assert (node.get_queues(), node.context.ready) == ({}, False)
    node.feed.finish(build_queue("a"))
    node.advance_time(0.1)
    assert node.context.ready


def test_unchanged_data_has_age_of_latest_run(restart_node):
    restart_node(0, build_queue("a")).advance_time(6000)
    assert restart_node(6030).get_queues() == CURRENT


def test_restarts_do_not_extend_hold_time(restart_node):
    node = restart_node(0, build_queue("a"))
    node.feed.set_failure()
    node.advance_time(70)
    error = node.feed.output
    assert restart_node(300, error).get_queues() == HELD
    node = restart_node(650, error)
    assert node.get_queues() == HELD
    node.advance_time(11)
    assert node.get_queues() == {}


def test_hold_time_changed_while_stopped_applies_to_held_entries(restart_node):
    node = restart_node(0, build_queue("a"))
    node.feed.set_failure()
    node.advance_time(70)
    assert restart_node(1000, hold_seconds=2000).get_queues() == HELD
    assert restart_node(2050, hold_seconds=2000).get_queues() == HELD
    assert restart_node(2070, hold_seconds=2000).get_queues() == {}


def test_on_demand_provider_with_fresh_saved_data_does_not_run(restart_node):
    restart_node(0, build_queue("a"), on_demand=True).search()
    node = restart_node(30, on_demand=True)
    assert (node.search().called, node.get_queues(), node.feed.run_count) == (True, CURRENT, 0)


def test_private_data_is_not_restored_as_public(restart_node):
    restart_node(0, build_queue("a"), visibility=Visibility.AUTHENTICATED)
    assert restart_node(1).get_queues() == {}


@pytest.mark.parametrize(("is_attribute_defined", "expected_height"), [(False, "0042"), (True, "42")])
def test_unknown_attributes_and_classes_are_searchable_after_restart(
    restart_node, tmp_path, is_attribute_defined, expected_height
):
    restart_node(0, build_record(f"shelf=7,{RESOURCE_SUFFIX}", "Rack", height="0042", colour=["red", "blue"]))
    definition = "attributetype ( 1.1.9 NAME 'height' EQUALITY integerMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.27 )\n"
    schema_file = write_file(tmp_path / "site.schema", definition)
    node = restart_node(1, schemas=(schema_file,) if is_attribute_defined else ())
    [entry] = node.get_entries("(&(objectClass=rack)(shelf=7)(colour=BLUE))")
    assert entry.get("height") == [expected_height]


@pytest.mark.parametrize(("absence_seconds", "expected"), [(2, HELD), (590, HELD), (700, {})])
def test_removed_source_returns_as_held_within_hold_time(restart_node, absence_seconds, expected):
    node = restart_node(0, build_queue("a"))
    node.remove_source("p")
    assert node.get_queues() == {}
    assert restart_node(absence_seconds).get_queues() == expected


def test_file_of_removed_source_is_deleted_after_hold_time(restart_node, tmp_path):
    node = restart_node(0, build_queue("a"))
    node.remove_source("p")
    node.advance_time(500)
    wait_until(lambda: list(tmp_path.glob("state/source-*.state")))
    node.advance_time(101)
    advance_until(node, lambda: not list(tmp_path.glob("state/source-*.state")))


@pytest.mark.parametrize("is_restarted", [False, True])
def test_held_site_survives_move_between_lists_in_two_edits(make_node, tmp_path, servers, is_restarted):
    servers["ex"] = SITE_QUEUE
    first_list = write_file(tmp_path / "first", SITE_LINE)
    second_list = write_file(tmp_path / "second", "")
    settings = {"top": TopSettings(urls=(first_list, second_list)), "state": tmp_path / "state"}
    node = make_node(**settings).start()
    servers.clear()
    node.advance_time(130)
    write_file(first_list, "")
    if is_restarted:
        node.stop()
        node = make_node(now=START_TIME + 200, **settings).start()
    node.advance_time(5)
    assert node.get_queues() == {}
    write_file(second_list, f"OTHER-LABEL {build_ldap_url('ex', 'EX')}\n")
    node.advance_time(5)
    assert node.get_queues() == HELD
    node.stop()
    assert make_node(now=START_TIME + 300, **settings).start().get_queues() == HELD


def test_damaged_file_is_logged_and_affects_only_its_source(make_node, tmp_path, caplog):
    def run_node(first_output, second_output):
        node = make_node(state=tmp_path)
        node.add_source("a", first_output, is_persistent=True)
        node.add_source("b", second_output, is_persistent=True)
        node.start().stop()
        return node.get_queues()

    run_node(build_queue("a"), build_queue("b"))
    [path] = tmp_path.glob("source-b-*")
    content = path.read_bytes()
    rng = random.Random(1)
    with_flipped_bit = bytearray(content)
    with_flipped_bit[rng.randrange(40, len(content))] ^= 1
    with_future_version = content.replace(b"state 1 ", b"state 99 ")
    for damaged_content in b"", content[:-1], with_flipped_bit, rng.randbytes(500), with_future_version:
        caplog.clear()
        path.write_bytes(damaged_content)
        (tmp_path / "ages.state").write_bytes(damaged_content)
        assert run_node(None, None) == CURRENT
        assert f"state file {path} is not used" in caplog.text


def test_full_disk_is_reported_and_saving_resumes(restart_node, monkeypatch, caplog, tmp_path):
    def fail_with_no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def get_published_errors():
        node.search("o=infosys")
        entries = node.context.directory.view().find_entries("o=infosys", filter_text="(InfosysStateError=*)")
        return [entry.get_first_value("InfosysStateError") for entry in entries]

    restart_node(0, build_queue("a"))
    node = restart_node(1, build_queue("a"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_with_no_space)
        node.feed.output = build_queue("b")
        advance_until(node, lambda: get_published_errors() == ["No space left on device"] and "b" in node.get_queues())
        node.advance_time(100)
    advance_until(node, lambda: not get_published_errors())
    assert caplog.text.count("No space left on device") == 1
    assert restart_node(node.clock.seconds() - START_TIME).get_queues() == {"b": "Production"}
    assert not list(tmp_path.glob("state/*.draft"))


def test_two_nodes_cannot_share_state_directory(make_node, tmp_path):
    make_node(state=tmp_path)
    with pytest.raises(UserError, match="another node"):
        make_node(state=tmp_path)


def test_unusable_optional_directory_is_reported_as_write_error(make_node, tmp_path):
    context = make_node(state=tmp_path).context.source_context
    for directory, expected_error in (tmp_path, "another node"), (write_file(tmp_path / "f", "") / "d", "Not a dir"):
        store = state_store.StateStore(directory, context, is_required=False)
        store.save_record("record", dict)
        store.close()
        assert expected_error in store.write_error
    assert not list(tmp_path.glob("record*"))


def test_state_directory_of_format_1_is_restored_completely(make_node, tmp_path, monkeypatch, caplog):
    """Commit 87b57ee wrote the directory at START_TIME + 101, under these settings."""
    shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "state")
    monkeypatch.chdir(tmp_path)
    for name in "provider/queues", "plugin/jobs":
        write_script(tmp_path / name, "")
    cached_provider = ProviderSettings(command=("/opt/example/cached",), cachetime=600)
    node = make_node(
        now=START_TIME + 110,
        state=Path("state"),
        top=TopSettings(urls=(Path("top-urls.conf"),)),  # the file is missing, so the saved list is used
        pull=PullSettings(interval=100),
        service_record=False,
        gris=GrisSettings(host_providers=False, providers=(cached_provider,)),
        giis=(GiisSettings(policy=(Filter("(Mds-Service-hn=*)"),)),),
        bdii=BdiiSettings(provider_dir=Path("provider"), plugin_dir=Path("plugin"), interval=100),
    )
    node.context.source_manager.notify_listening = lambda: None  # no source runs, so all data comes from the files
    node.start()
    assert "state file" not in caplog.text
    expected_states = dict.fromkeys(["own", "pulled", "cached", "registered"], "Production") | {"held": "Unknown"}
    assert node.get_queues() == expected_states
    assert node.get_queues("GlueCEStateTotalJobs")["own"] == "7"
    assert [entry.get("colour") for entry in node.get_entries("(objectClass=Rack)")] == [["grün"]]
    assert node.get_entries("(GLUE2ServiceID=storage)")
    assert node.get_status("site/EX").last_success == pytest.approx(START_TIME + 95, abs=5)
    [registration] = node.context.get_registration_statuses(node.context.directory.view())
    assert registration[:5] == ("site", "a.example.org", 2135, "Mds-Vo-name=local, o=grid", "VALID")


def test_sigkill_at_any_time_leaves_consistent_state(tmp_path):
    pid_file = tmp_path / "pid"
    bdii_conf = write_bdii_conf(tmp_path, VAR_DIR=tmp_path, BREATHE_TIME=0.01, PID_FILE=pid_file)
    write_file(tmp_path / "data", "".join(build_queue(f"q{index}", GlueCEStateTotalJobs="RUN") for index in range(300)))
    write_script(tmp_path / "provider/p", f'cd {tmp_path}; [ -e broken ] && exit 1; sed "s/RUN/$$/" data')
    rng = random.Random(3)
    for should_kill in True, True, False:
        with start_node("--bdii-conf", bdii_conf) as node:
            entries = search_entries(node.url, "o=grid", "(objectClass=GlueCE)").values()
            assert len(entries) == 300
            assert len({entry["GlueCEStateTotalJobs"][0] for entry in entries}) == 1
            assert "state file" not in node.log
            assert pid_file.read_text() == f"{node.process.pid}\n"
            (tmp_path / "broken").unlink(missing_ok=True)
            if should_kill:
                wait_until(lambda: list(tmp_path.glob("infosys/source-*.state")))
                time.sleep(rng.random() * 0.6)
                node.process.kill()
                node.process.wait()
                (tmp_path / "broken").touch()
                assert pid_file.read_text()
    assert not pid_file.read_text()  # this distinguishes a shutdown from a crash


def test_state_directory_that_cannot_be_created_gives_one_line_error(tmp_path):
    path = write_file(tmp_path / "a.ldif", build_queue("a"))
    result = run_infosys(
        "serve", "--ldif", path, "--state", path / "state", "--listen", f"127.0.0.1:{find_free_port()}"
    )
    assert result.returncode
    [line] = result.stderr.splitlines()
    assert "a.ldif/state: Not a directory" in line


def test_saved_output_of_different_command_is_not_fresh(tmp_path):
    for contact in "old@example.org", "new@example.org":
        with start_node("-c", write_config(tmp_path / "gris.yaml", gris={"contact": contact}, state="state")) as node:
            [entry] = search_entries(node.url, LOCAL_SUFFIX, "(Mds-Software-deployment=MDS)").values()
            assert (entry["Mds-Service-admin-contact"], entry["Mds-Service-port"]) == ([contact], [str(node.port)])


def test_shutdown_during_startup_does_not_age_saved_data(make_node, tmp_path):
    def create_node(seconds, output=None):
        node = make_node(now=START_TIME + seconds, state=tmp_path)
        node.add_source("p", output, is_persistent=True)
        return node

    first_node = create_node(0, build_queue("a")).start()
    first_node.advance_time(6000)
    first_node.stop()
    create_node(6001).stop()  # before the source is restored
    assert create_node(6002).start().get_queues() == CURRENT


def test_sites_are_restored_when_their_list_arrives_after_startup(make_node, tmp_path, servers, monkeypatch):
    async def fetch_document(reactor, *arguments):
        await node.context.scheduler.wait_for_slice()
        return f'<results><SITE NAME="EX" GIIS_URL="{build_ldap_url("ex", "EX")}"/></results>'.encode()

    monkeypatch.setattr(https, "fetch_document", fetch_document)
    servers["ex"] = SITE_QUEUE
    node = make_node(top=TopSettings(urls=(write_file(tmp_path / "urls", SITE_LINE),)), state=tmp_path / "state")
    assert node.start().get_queues() == CURRENT
    node.stop()
    servers.clear()
    node = make_node(now=START_TIME + 10, top=TopSettings(gocdb=GocdbSettings()), state=tmp_path / "state")
    node.start().advance_time(5)
    assert node.get_queues() == HELD


def test_data_saved_with_future_timestamp_is_not_fresh(restart_node):
    restart_node(7200, build_queue("a"), on_demand=True).search()
    node = restart_node(0, build_queue("b"), on_demand=True)
    node.advance_time(600)
    node.search()
    assert node.get_queues() == {"b": "Production"}


def test_site_relabelled_while_top_is_stopped_is_held(make_node, servers, tmp_path):
    servers["ex"] = SITE_QUEUE
    url_list = write_file(tmp_path / "urls", SITE_LINE)
    settings = {"top": TopSettings(urls=(url_list,)), "state": tmp_path / "state"}
    node = make_node(**settings).start()
    assert node.get_queues() == CURRENT
    node.stop()
    servers.clear()
    write_file(url_list, f"NEW {build_ldap_url('ex', 'EX')}\n")
    assert make_node(now=START_TIME + 10, **settings).start().get_queues() == HELD


def test_new_server_does_not_inherit_saved_data_of_its_label(make_node, servers, tmp_path, monkeypatch):
    servers["old"] = build_queue("q", "Mds-Vo-name=S,o=grid")
    old_line = f"CE {build_ldap_url('old', 'resource')}\n"
    url_list = write_file(tmp_path / "urls", old_line)
    node = make_node(site=SiteSettings(name="S", urls=(url_list,)), state=tmp_path / "state").start()
    advance_until(node, lambda: list(tmp_path.glob("state/source-*.state")))
    disk_is_ready = threading.Event()
    monkeypatch.setattr(os, "fsync", lambda descriptor: disk_is_ready.wait(10))
    write_file(url_list, f"CE {build_ldap_url('new', 'resource')}\n{old_line}")
    node.advance_time(3)
    disk_is_ready.set()
    assert node.get_queues() == {"q": "Production"}
    assert node.get_status("resource/CE").entry_count == 0
