"""OpenLDAP as a replica of infosys, and as its upstream."""

import pytest

from tests.bench.bdii import start_slapd
from tests.bench.make_grid import write_grid
from tests.support.files import write_file
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX
from tests.support.processes import (
    ROOT,
    find_free_port,
    is_listening,
    run_command,
    run_in_background,
    start_node,
    wait_for_value,
    wait_until,
)
from tests.sync.support import (
    count_following_sources,
    get_free_cpus,
    make_queue_dn,
    make_queue_ldif,
    search_sorted_entries,
)

pytestmark = pytest.mark.peer("slapd", "ldapmodify", "/usr/share/bdii/bdii-top-slapd.conf", "/usr/lib/ldap/syncprov.so")

SYNCPROV = ["moduleload syncprov", "overlay syncprov"]


def search_both_trees(url):
    return search_sorted_entries(url, "o=grid") | search_sorted_entries(url, "o=glue")


def write_consumer_config(directory, provider_url, sync_type):
    """Write the slapd configuration from the manual, with the test's paths and `provider_url`."""
    _, _, text = (ROOT / "docs/scaling.md").read_text().partition("```slapd\n")
    text, _, _ = text.partition("```")
    for name in "grid", "glue":
        (directory / name).mkdir()
    text = text.replace("ldap://top.example.org:2170", provider_url).replace("/var/lib/ldap", str(directory))
    text = text.replace("type=refreshAndPersist", sync_type).replace('"5 +"', '"1 +"')
    return write_file(directory / "slapd.conf", text)


def modify_slapd(port, ldif):
    options = ["-a", "-x", "-H", f"ldap://127.0.0.1:{port}", "-D", "o=grid", "-w", "scratch"]
    process = run_command("ldapmodify", *options, input=ldif)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    "sync_type",
    ["type=refreshAndPersist", pytest.param("type=refreshOnly interval=00:00:00:01", marks=pytest.mark.extra)],
)
def test_slapd_consumer_converges_across_provider_restart(tmp_path, sync_type):
    grid = tmp_path / "ldif"
    provider_port = find_free_port()
    consumer_port = find_free_port()
    provider_url = f"ldap://127.0.0.1:{provider_port}"
    consumer_url = f"ldap://127.0.0.1:{consumer_port}"
    write_grid(grid, 3)
    site_files = sorted(grid.glob("*SITE*"))
    config = write_consumer_config(tmp_path, provider_url, sync_type)
    with run_in_background(["slapd", "-d", "0", "-f", config, "-h", consumer_url]):
        wait_until(lambda: is_listening(consumer_port))
        with start_node("--ldif", grid, port=provider_port):
            initial_entries = search_both_trees(provider_url)
            assert len(initial_entries) > 500
            wait_for_value(lambda: search_both_trees(consumer_url), initial_entries)
            write_grid(grid, 2, tick=1)
            site_files[2].unlink()
            wait_until(lambda: len(search_both_trees(provider_url)) < len(initial_entries))
            wait_until(lambda: search_both_trees(consumer_url) == search_both_trees(provider_url))
        write_grid(grid, 3, tick=2)
        site_files[0].unlink()
        with start_node("--ldif", grid, port=provider_port):
            wait_for_value(lambda: search_both_trees(consumer_url), search_both_trees(provider_url))


def test_replica_subscribes_to_slapd_with_syncprov(tmp_path):
    write_grid(tmp_path / "ldif", 2)
    with start_slapd(tmp_path, tmp_path / "ldif", *SYNCPROV) as (port, _):
        url = f"ldap://127.0.0.1:{port}"
        modify_slapd(port, (make_queue_ldif("a", 1) + make_queue_ldif("b", 2) + make_queue_ldif("c", 3)).decode())
        with start_node("--replica-of", url) as replica:
            assert search_both_trees(replica.url).keys() == search_both_trees(url).keys()
            assert count_following_sources(replica.url) == 1
            modify_slapd(
                port,
                f"dn: {make_queue_dn('a')}\nchangetype: modify\n"
                "replace: GlueCEStateFreeCPUs\nGlueCEStateFreeCPUs: 10\n\n"
                f"dn: {make_queue_dn('b')}\nchangetype: delete\n\n"
                f"dn: {make_queue_dn('c')}\nchangetype: modrdn\nnewrdn: GlueCEUniqueID=d\ndeleteoldrdn: 1\n\n"
                f"{make_queue_ldif('e', 5).decode()}",
            )
            added_queues_filter = "(&(objectClass=GlueCE)(!(GlueCEName=*)))"
            wait_for_value(lambda: get_free_cpus(replica.url, added_queues_filter), {"a": 10, "d": 3, "e": 5})
            assert search_entries(replica.url, LOCAL_SUFFIX).keys() == search_entries(url, LOCAL_SUFFIX).keys()


def test_replica_polls_slapd_without_syncprov(tmp_path):
    write_grid(tmp_path / "ldif", 0)
    with start_slapd(tmp_path, tmp_path / "ldif") as (port, _):
        modify_slapd(port, make_queue_ldif("a", 1).decode())
        with start_node("--replica-of", f"ldap://127.0.0.1:{port}", "--interval", "0.3") as replica:
            assert count_following_sources(replica.url) == 0
            modify_slapd(port, f"dn: {make_queue_dn('a')}\nchangetype: delete\n\n{make_queue_ldif('b', 2).decode()}")
            wait_for_value(lambda: get_free_cpus(replica.url), {"b": 2})
