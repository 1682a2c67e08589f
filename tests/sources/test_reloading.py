"""A reload loses no data of a source that is still configured."""

import os
import signal

import pytest

from infosys.config.settings import PullSettings, SiteSettings, TopSettings
from infosys.ldap.matching_rules import format_generalized_time
from tests.sources.fake_node import START_TIME
from tests.sources.helpers import (
    build_ldap_url,
)
from tests.support.files import write_config, write_file
from tests.support.ldif import LOCAL_SUFFIX, build_queue
from tests.support.processes import BIN, find_free_port, run_in_background, wait_until

HEALTHY = {"a": "Production"}
HELD = {"a": "Unknown"}


def test_held_site_survives_a_new_label(make_node, tmp_path, servers):
    servers["ex"] = build_queue("a", f"Mds-Vo-name=EX,{LOCAL_SUFFIX}")
    path = write_file(tmp_path / "urls", f"EX {build_ldap_url('ex', 'EX')}\n")
    fake_node = make_node(top=TopSettings(urls=(path,)), state=tmp_path / "state").start()
    servers.clear()
    fake_node.advance_time(200)
    assert fake_node.get_queues() == HELD
    write_file(path, f"Example {build_ldap_url('ex', 'EX')}\n")
    fake_node.advance_time(5)
    assert fake_node.get_queues() == HELD


def test_removing_one_of_two_servers_with_one_label_removes_only_that_server(make_node, tmp_path, servers):
    servers.update({host: build_queue(host, "Mds-Vo-name=EX,o=grid") for host in ("retired", "kept")})
    path = write_file(
        tmp_path / "urls", f"CE {build_ldap_url('retired', 'resource')}\nCE {build_ldap_url('kept', 'resource')}\n"
    )
    fake_node = make_node(site=SiteSettings(name="EX", urls=(path,))).start()
    servers.clear()
    fake_node.advance_time(200)
    assert fake_node.get_queues() == {"retired": "Unknown", "kept": "Unknown"}
    write_file(path, f"CE {build_ldap_url('kept', 'resource')}\n")
    fake_node.advance_time(5)
    assert fake_node.get_queues() == {"kept": "Unknown"}


def test_inserting_a_file_withdraws_no_other_entry(make_node, tmp_path):
    old_file = write_file(tmp_path / "a.ldif", build_queue("a"))
    new_file = write_file(tmp_path / "b.ldif", build_queue("b"))
    fake_node = make_node(ldif=(old_file,)).start()
    changes = []
    fake_node.context.directory.tree.add_listener(changes.extend)
    fake_node.apply_settings(ldif=(new_file, old_file))
    assert fake_node.get_queues().keys() == {"a", "b"}
    assert [old_entry.dn for _, old_entry, new_entry in changes if not new_entry] == []


def test_longer_hold_applies_to_a_site_that_is_already_failing(make_node, tmp_path, servers):
    servers["ex"] = build_queue("a", f"Mds-Vo-name=EX,{LOCAL_SUFFIX}")
    top = TopSettings(urls=(write_file(tmp_path / "urls", f"EX {build_ldap_url('ex', 'EX')}\n"),))
    fake_node = make_node(top=top, pull=PullSettings(hold=600)).start()
    servers.clear()
    fake_node.advance_time(400)
    fake_node.apply_settings(pull=PullSettings(hold=86400))
    fake_node.advance_time(600)
    assert fake_node.get_queues() == HELD


def test_reload_keeps_the_entries_of_an_unreadable_directory(make_node, tmp_path, monkeypatch):
    def raise_permission_error(path):
        raise PermissionError(13, "Permission denied")

    fake_node = make_node(ldif=(write_file(tmp_path / "ldif/a.ldif", build_queue("a")).parent,)).start()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", raise_permission_error)
        fake_node.advance_time(2)
        assert fake_node.get_queues() == HEALTHY
        fake_node.apply_settings()
        assert fake_node.get_queues().keys() == {"a"}


def test_address_that_needs_a_restart_is_not_registered(tmp_path):
    path = write_config(tmp_path / "node.yaml", listen=f"127.0.0.1:{find_free_port()}")
    log = tmp_path / "log"
    with log.open("w") as stderr, run_in_background([BIN / "infosys", "serve", "-c", path], stderr=stderr) as process:
        wait_until(lambda: " ready: " in log.read_text())
        write_config(path, listen=f"127.0.0.1:{find_free_port()}")
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded" in log.read_text())
        assert "the change to 'register' takes a restart" in log.read_text()


@pytest.mark.parametrize("change", ["reordered", "renamed"])
def test_reordered_or_renamed_lists_keep_their_held_sites(make_node, servers, tmp_path, change):
    def write_url_lists(*names):
        return tuple(write_file(tmp_path / name, f"{name[0]} {build_ldap_url(name[0], name[0])}\n") for name in names)

    servers.update(
        a=build_queue("a", f"Mds-Vo-name=a,{LOCAL_SUFFIX}"), b=build_queue("b", f"Mds-Vo-name=b,{LOCAL_SUFFIX}")
    )
    fake_node = make_node(top=TopSettings(urls=write_url_lists("a/urls", "b/urls"))).start()
    servers.clear()
    fake_node.advance_time(130)
    assert fake_node.get_queues() == {"a": "Unknown", "b": "Unknown"}
    fake_node.apply_settings(
        top=TopSettings(
            urls=write_url_lists("b/urls", "a/urls") if change == "reordered" else write_url_lists("a.conf", "b.conf")
        )
    )
    assert fake_node.get_queues() == {"a": "Unknown", "b": "Unknown"}


def test_new_hold_time_does_not_change_mds_keepto(fake_node):
    feed = fake_node.add_source(
        "p", build_queue("q", LOCAL_SUFFIX, Mds_keepto=format_generalized_time(START_TIME + 300)), on_demand=True
    )
    fake_node.search()
    feed.set_failure()
    fake_node.advance_time(100)
    fake_node.search()
    assert fake_node.get_queues() == {"q": "Unknown"}
    fake_node.change_source("p", hold_seconds=60)
    fake_node.advance_time(1)
    assert fake_node.get_queues() == {"q": "Unknown"}
