"""Starting, reloading and the files that a node watches."""

import os
import socket

import ldap3
import pytest
from twisted.internet.defer import Deferred

from infosys.config.loader import NodeOptions, load_configuration
from infosys.config.settings import SiteSettings
from infosys.server.reload import Reloader
from tests.sources.helpers import (
    build_print_command,
    reload_node,
    search_queue_states,
    search_source_statuses,
    write_bdii_conf,
)
from tests.support.files import write_config, write_file, write_script
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, build_queue
from tests.support.processes import find_free_port, run_infosys, start_node, wait_until


def test_sighup_applies_valid_settings_refuses_invalid_ones_and_keeps_connections(tmp_path):
    for name in "ab":
        write_file(tmp_path / f"{name}.ldif", build_queue(name))
    path = write_config(tmp_path / "node.yaml", ldif="a.ldif")
    with start_node("-c", "node.yaml", cwd=tmp_path) as node:
        connection = ldap3.Connection(node.url, auto_bind=True)
        write_config(path, ldif="b.ldif", share_port=True, pull={"concurrency": 3})
        reload_node(node)
        wait_until(lambda: search_queue_states(node.url) == {"b": "Production"})
        assert "the change to 'share_port' takes a restart" in node.log
        assert "the change to 'pull.concurrency' takes a restart" in node.log
        for text, message in [
            ("ldiff: a.ldif\n", "node.yaml:1: unknown key 'ldiff'"),
            ("ldif: [a.ldif\n", "node.yaml:"),
            ("ldif: gone.ldif\n", "gone.ldif: No such file"),
            ("ldif: a.ldif\naccess: [{attributes: GlueCEUnique, by: '* none'}]\n", "GlueCEUnique"),
        ]:
            write_file(path, text)
            reload_node(node)
            assert "the old settings stay" in node.log.splitlines()[-1]
            assert message in node.log.splitlines()[-1]
            assert search_queue_states(node.url) == {"b": "Production"}
        assert connection.search("o=grid", "(GlueCEUniqueID=b)")
        connection.unbind()


def test_occupied_port_and_missing_file_give_one_line_errors(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        address = f"127.0.0.1:{occupied.getsockname()[1]}"
        for path, message in (tmp_path, f"{address}: Address already in use"), (tmp_path / "gone", "gone: No such"):
            result = run_infosys("serve", "--ldif", path, "--listen", address)
            [line] = result.stderr.splitlines()
            assert (message in line, result.returncode) == (True, 1)


def test_created_changed_and_deleted_files_are_detected_within_two_seconds(make_node, tmp_path):
    fake_node = make_node(ldif=(tmp_path,)).start()
    for name in ".hidden.ldif", "#a.ldif", "a.ldif~", "a.ldif.rpmsave", "a.txt":
        write_file(tmp_path / name, build_queue("backup"))
    for name, jobs, expected_jobs in (
        ("b", 1, "1"),
        ("b", 2, "2"),
        ("c", 3, "2"),
        ("a", 4, "4"),
        ("a", 0, "2"),
        ("b", 0, "3"),
    ):
        if jobs:
            write_file(tmp_path / f"{name}.ldif", build_queue("q", GlueCEStateTotalJobs=jobs))
        else:
            (tmp_path / f"{name}.ldif").unlink()
        fake_node.advance_time(2)
        assert fake_node.get_queues("GlueCEStateTotalJobs") == {"q": expected_jobs}


def test_continuously_changing_file_is_read(make_node, tmp_path):
    fake_node = make_node(ldif=(write_file(tmp_path / "a.ldif", build_queue("old")),)).start()
    for number in range(8):
        write_file(tmp_path / "a.ldif", build_queue("new") + "#" * number)
        fake_node.advance_time(0.25)
    assert list(fake_node.get_queues()) == ["new"]


def test_missing_configured_file_is_held(make_node, tmp_path):
    path = write_file(tmp_path / "a.ldif", build_queue("a"))
    fake_node = make_node(ldif=(path,)).start()
    path.unlink()
    fake_node.advance_time(2)
    assert fake_node.get_queues() == {"a": "Unknown"}
    write_file(path, build_queue("a"))
    fake_node.advance_time(2)
    assert fake_node.get_queues() == {"a": "Production"}


def test_unreadable_directory_keeps_its_entries(make_node, tmp_path, caplog):
    fake_node = make_node(ldif=(write_file(tmp_path / "ldif/a.ldif", build_queue("a")).parent,)).start()
    (tmp_path / "ldif").rename(tmp_path / "away")
    fake_node.advance_time(10)
    assert fake_node.get_queues() == {"a": "Production"}
    assert caplog.text.count("cannot be listed") == 1


def format_url_line(label):
    return f"{label} ldap://{label.lower()}.example.org:2170/mds-vo-name=resource,o=grid\n"


def get_resource_names(fake_node):
    return sorted(
        source.spec.name for source in fake_node.context.get_reported_sources() if source.spec.source_type == "resource"
    )


def test_changed_url_list_is_reread_and_only_invalid_lines_are_skipped(make_node, tmp_path):
    path = write_file(tmp_path / "urls", format_url_line("A"))
    fake_node = make_node(site=SiteSettings(name="EX", urls=(path,))).start()
    write_file(
        path,
        "\ufeff" + format_url_line("B").replace("\n", "\r\n") + "C ldap://no-port/o=grid\n  " + format_url_line("D"),
    )
    fake_node.advance_time(2)
    assert get_resource_names(fake_node) == ["resource/B", "resource/D"]
    status = fake_node.get_status("list/urls")
    assert (status.state, status.error, status.data_error_count) == ("ok", "", 1)
    for corrupt_list in lambda: write_file(path, "<html>\n"), path.unlink:
        corrupt_list()
        fake_node.advance_time(2)
        assert (get_resource_names(fake_node), fake_node.get_status("list/urls").state) == (
            ["resource/B", "resource/D"],
            "failed",
        )


@pytest.mark.parametrize("first_line", [format_url_line("A"), None])
def test_renamed_site_keeps_watching_its_url_list(make_node, tmp_path, first_line):
    path = write_file(tmp_path / "urls", first_line or "no usable line\n")
    fake_node = make_node(site=SiteSettings(name="OLD", urls=(path,))).start()
    fake_node.apply_settings(site=SiteSettings(name="NEW", urls=(path,)))
    fake_node.advance_time(60)
    write_file(path, format_url_line("B"))
    fake_node.advance_time(2)
    assert get_resource_names(fake_node) == ["resource/B"]
    assert not [entry.dn for entry in fake_node.get_entries() if "OLD" in entry.dn]


def test_globus_files_give_a_gris_that_registers_with_its_giis(tmp_path):
    port = find_free_port()
    etc = tmp_path / "etc"
    write_script(tmp_path / "libexec/queues", build_print_command(build_queue("a", LOCAL_SUFFIX)))
    header = "objectclass: GlobusTop\nobjectclass: GlobusActiveObject\nobjectclass: GlobusActiveSearch\ntype: exec\n"
    host = "Mds-Host-hn=h, Mds-Vo-name=local, o=grid"
    write_file(
        etc / "grid-info-resource-ldif.conf",
        f"dn: Mds-Vo-name=local, o=grid\n{header}path: {tmp_path}/libexec\nbase: queues\n\n"
        f"dn: Mds-Device-Group-name=memory, {host}\n{header}path: {tmp_path}/libexec\nbase: grid-info-mem-linux\n"
        f"args: -devclassobj -devobjs -dn {host} -validto-secs 60 -keepto-secs 60\nsizelimit: 3\n",
    )
    write_file(
        etc / "grid-info-resource-register.conf",
        f"dn: Mds-Vo-Op-name=register, Mds-Vo-name=site, o=grid\nreghn: 127.0.0.1\nregport: {port}\n"
        f"hn: 127.0.0.1\nport: {port}\nrootdn: Mds-Vo-name=local, o=grid\n",
    )
    write_file(
        etc / "grid-info-site-policy.conf", "objectclass: MdsRegistrationPolicy\npolicydata: (Mds-Service-hn=127.*)\n"
    )
    with start_node("--globus-etc", etc, port=port) as node:
        entries = search_entries(node.url, "Mds-Vo-name=site, o=Grid")
        assert "GlueCEUniqueID=a,Mds-Vo-name=site,o=grid" in entries
        assert len([dn for dn in entries if "Mds-Device-Group-name=memory,Mds-Host-hn=h,Mds-Vo-name=site" in dn]) == 3
        assert list(entries.items())[-1][1]["objectClass"] == ["GlobusStub"]


def test_sample_globus_provider_file_gives_the_complete_host_tree(tmp_path, samples):
    name = "grid-info-resource-ldif.conf"
    write_file(tmp_path / name, (samples / "mds2" / name).read_text())
    with start_node("--globus-etc", tmp_path) as node:
        entries = search_entries(node.url, LOCAL_SUFFIX)
        rdn_values = {dn.partition(",")[0].partition("=")[2] for dn in entries}
        assert {"n01.example.org", "processors", "cpu 0", "memory", "filesystems", "networks", "MDS"} <= rdn_values
        assert {status["State"] for status in search_source_statuses(node.url).values()} == {"ok"}


def test_static_files_are_published_without_external_commands(tmp_path):
    conf = write_bdii_conf(tmp_path)
    write_file(tmp_path / "ldif/static.ldif", build_queue("a"))
    with start_node("--bdii-conf", conf, env={"PATH": str(tmp_path)}) as node:
        assert search_queue_states(node.url) == {"a": "Production"}


def test_gris_without_ldap_address_passes_check(tmp_path):
    file = write_config(tmp_path / "a.yaml", hostname="localhost", listen=[], http=f"127.0.0.1:{find_free_port()}")
    result = run_infosys("check", "-c", file)
    assert "Traceback" not in result.stderr
    assert result.returncode == 0


def test_globus_service_entry_names_each_suffix(tmp_path):
    host = f"Mds-Host-hn=localhost,{LOCAL_SUFFIX}"
    block = f"dn: Mds-Software-deployment=MDS,{host}\npath: absent\nbase: grid-info-mds-core\nargs: -dn {host}\n"
    write_file(tmp_path / "grid-info-resource-ldif.conf", block)
    with start_node("--globus-etc", tmp_path, "-c", write_config(tmp_path / "a.yaml", hostname="localhost")) as node:
        [entry] = search_entries(node.url, LOCAL_SUFFIX, "(objectClass=MdsService)").values()
    assert entry["Mds-Service-Ldap-suffix"] == [LOCAL_SUFFIX, "Mds-Vo-name=site,o=grid"]
    assert entry["Mds-Service-port"] == [str(node.port)]


@pytest.mark.parametrize("name", ["a.example.org, b.example.org", "ldap://a.example.org", "a b"])
def test_invalid_hostname_is_refused(tmp_path, name):
    result = run_infosys("check", "-c", write_config(tmp_path / "a.yaml", hostname=name))
    assert (result.returncode, result.stdout) == (1, "")
    assert "a.yaml:1" in result.stderr
    assert "a host name or an IP address" in result.stderr


def test_output_is_utf8_in_any_locale(tmp_path):
    data = write_file(tmp_path / "Genève.ldif", build_queue("q", GlueCEInfoTotalCPUs="zwölf"))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = run_infosys("check", "--ldif", data, env=ascii_only)
    assert "Traceback" not in result.stderr
    assert "zwölf" in result.stdout


@pytest.mark.parametrize("text", ["", "# nothing\n\n", "hostname: localhost\n"])
def test_reload_of_a_configuration_without_sources_is_refused(tmp_path, text):
    path = write_config(tmp_path / "node.yaml", ldif=write_file(tmp_path / "a.ldif", build_queue("a")))
    with start_node("-c", path) as node:
        write_file(path, text)
        reload_node(node)
        assert "the old settings stay" in node.log.splitlines()[-1]
        assert search_queue_states(node.url) == {"a": "Production"}


def test_reload_waits_until_the_configuration_is_closed(make_node, tmp_path):
    for name in "abc":
        write_file(tmp_path / f"{name}.ldif", build_queue(name))
    options = NodeOptions(config=write_file(tmp_path / "node.yaml", "ldif: [a.ldif, b.ldif]\n"))
    configuration = load_configuration(options)
    fake_node = make_node(ldif=configuration.settings.ldif).start()
    reloader = Reloader(fake_node.node, options, configuration)
    with options.config.open("w", buffering=1) as file:
        file.write("hostname: localhost\nlog: {level: warning}\nldif:\n- a.ldif\n")
        Deferred.fromCoroutine(reloader.reload_configuration())
        fake_node.advance_time(5)
        assert fake_node.get_queues().keys() == {"a", "b"}
        file.write("- b.ldif\n- c.ldif\n")
    fake_node.advance_time(1)
    assert fake_node.get_queues().keys() == {"a", "b", "c"}


def test_log_file_is_reopened_after_rotation(tmp_path):
    log_file = tmp_path / "node.log"
    ldif = write_file(tmp_path / "a.ldif", build_queue("a"))
    with start_node("-c", write_config(tmp_path / "node.yaml", ldif=ldif, log={"file": log_file})) as node:
        rotated_file = log_file.rename(tmp_path / "node.log.1")
        log_file.mkdir()  # cannot be opened, so the rotated file stays in use
        reload_node(node)
        wait_until(lambda: "reloaded" in rotated_file.read_text())
        log_file.rmdir()
        reload_node(node)
        wait_until(lambda: log_file.exists() and "reloaded" in log_file.read_text())
    assert rotated_file.read_text().count("reloaded") == 1


def test_unusable_default_state_directory_does_not_stop_the_node(tmp_path):
    environment = os.environ | {"XDG_STATE_HOME": str(write_file(tmp_path / "not-a-directory", ""))}
    with start_node("--site", "S", env=environment) as node:
        assert search_entries(node.url, "o=grid", "(objectClass=GlueSite)")
        assert "not-a-directory" in node.log
