"""A source that pushes its changes is held and reported like a polled one. These tests use real processes."""

import pytest

from tests.sources.helpers import reload_node, search_queue_states, search_source_statuses
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.ldif import RESOURCE_GROUP, RESOURCE_SUFFIX, build_queue, build_record
from tests.support.processes import find_free_port, start_node, wait_for_value, wait_until

CURRENT = {"a": "Production"}
HELD = {"a": "Unknown"}
BASE_ENTRY = build_record(RESOURCE_SUFFIX, "Mds")


def get_status(node, source_name):
    return search_source_statuses(node.url)[source_name]


def start_site(directory, resource_port, port=None, **pull):
    write_file(directory / "site-urls", f"CE ldap://127.0.0.1:{resource_port}/{RESOURCE_SUFFIX}\n")
    config = write_config(directory / "site.yaml", site={"name": "EX", "urls": "site-urls"}, pull=pull)
    return start_node("-c", config, port=port)


def start_top(directory, site, **pull):
    write_file(directory / "top-urls", f"EX {site.url}/mds-vo-name=EX,o=grid\n")
    return start_node("-c", write_config(directory / "top.yaml", top={"urls": "top-urls"}, pull={"timeout": 1} | pull))


def test_error_clears_when_a_followed_resource_is_complete_again(tmp_path):
    port = find_free_port()
    ldif_file = write_file(tmp_path / "a.ldif", BASE_ENTRY + build_queue("a"))
    group_file = write_file(tmp_path / "group.ldif", build_record(RESOURCE_GROUP, "GLUE2Group"))
    with start_site(tmp_path, port) as site:
        with start_node("--ldif", ldif_file, "--ldif", group_file, port=port):
            wait_for_value(lambda: search_queue_states(site.url), CURRENT)
        write_file(ldif_file, BASE_ENTRY)  # as when its provider is slower than its start
        with start_node("--ldif", ldif_file, "--ldif", group_file, port=port):
            wait_for_value(lambda: get_status(site, "resource/CE").get("ErrorCode"), "missing_subtree")
            write_file(ldif_file, BASE_ENTRY + build_queue("a"))
            wait_for_value(lambda: search_queue_states(site.url), CURRENT)
            wait_for_value(lambda: get_status(site, "resource/CE").get("Error"), None)


def test_error_stays_while_entries_of_a_followed_resource_are_held(tmp_path):
    port = find_free_port()
    ldif_file = write_file(tmp_path / "a.ldif", BASE_ENTRY + build_queue("a"))
    with start_site(tmp_path, port, timeout=1) as site:
        with start_node("--ldif", ldif_file, port=port):
            wait_for_value(lambda: search_queue_states(site.url), CURRENT)
        with start_node("--ldif", write_file(ldif_file, BASE_ENTRY), port=port):
            wait_until(lambda: get_status(site, "resource/CE")["Following"] == "TRUE")
            # A heartbeat probes the GLUE 2 base, which the resource never had.
            first_success = get_status(site, "resource/CE")["LastSuccess"]
            wait_until(lambda: get_status(site, "resource/CE")["LastSuccess"] > first_success)
            assert search_queue_states(site.url) == HELD
            assert "Error" in get_status(site, "resource/CE")


@pytest.mark.parametrize("follow", [False, True])
def test_site_that_loses_its_base_is_held(tmp_path, follow):
    write_file(tmp_path / "a.ldif", build_queue("a", "Mds-Vo-name=EX,o=grid"))
    config = write_config(tmp_path / "site.yaml", site={"name": "EX"}, ldif="a.ldif")
    with start_node("-c", config) as site, start_top(tmp_path, site, interval=0.3, follow=follow) as top:
        wait_for_value(lambda: search_queue_states(top.url), CURRENT)
        write_config(config, site={"name": "TYPO"})
        reload_node(site)
        wait_for_value(lambda: (search_queue_states(top.url), "Error" in get_status(top, "site/EX")), (HELD, True))


def test_diagnostic_clears_when_a_followed_site_corrects_its_name(tmp_path):
    config = write_config(tmp_path / "site.yaml", site={"name": "Ex"})
    with start_node("-c", config) as site, start_top(tmp_path, site) as top:
        wait_for_value(lambda: get_status(top, "site/EX")["DataErrors"], "1")
        write_config(config, site={"name": "EX"})
        reload_node(site)
        wait_until(lambda: search_entries(top.url, "o=glue", "(GLUE2DomainID=EX)"))
        wait_for_value(lambda: get_status(top, "site/EX")["DataErrors"], "0")


def test_site_that_restarts_without_state_during_an_outage_deletes_nothing_at_the_top(tmp_path, stack):
    resource_port = find_free_port()
    ldif_file = write_file(tmp_path / "a.ldif", build_queue("a"))
    with start_node("--ldif", ldif_file, port=resource_port) as resource, start_site(tmp_path, resource_port) as site:
        top = stack.enter_context(start_top(tmp_path, site))
        wait_for_value(lambda: search_queue_states(top.url), CURRENT)
        resource.process.kill()
        wait_for_value(lambda: (search_queue_states(top.url), get_status(top, "site/EX")["State"]), (HELD, "stale"))
    wait_for_value(lambda: get_status(top, "site/EX")["State"], "held")
    with start_site(tmp_path, resource_port, port=site.port, interval=1) as site:
        wait_for_value(lambda: get_status(top, "site/EX")["Following"], "TRUE")
        assert (search_queue_states(site.url), search_queue_states(top.url)) == ({}, HELD)
        assert get_status(top, "site/EX")["State"] != "ok"
        with start_node("--ldif", write_file(ldif_file, build_queue("b")), port=resource_port):
            wait_for_value(lambda: search_queue_states(top.url), {"b": "Production"})
            wait_for_value(lambda: get_status(top, "site/EX")["State"], "ok")


def test_replicas_that_list_each_other_return_to_the_top(tmp_path, stack):
    ldif_file = write_file(tmp_path / "a.ldif", build_queue("a"))
    ports = (find_free_port(), find_free_port())
    replicas = []
    with start_node("--ldif", ldif_file) as top:
        for own_port, other_port in ports, ports[::-1]:
            settings = {"replica_of": [top.url, f"ldap://127.0.0.1:{other_port}"], "pull": {"timeout": 1}}
            config = write_config(tmp_path / f"{own_port}.yaml", **settings)
            replicas.append(stack.enter_context(start_node("-c", config, port=own_port)))

    def get_states():
        return [search_queue_states(replica.url) for replica in replicas]

    wait_for_value(get_states, [HELD] * 2)
    with start_node("--ldif", write_file(ldif_file, build_queue("b")), port=top.port):
        wait_for_value(get_states, [{"b": "Production"}] * 2, 60)
