"""A file is read only when its writer has finished."""

import errno
import os

import pytest

from infosys import file_changes
from infosys.config.settings import TopSettings
from infosys.sources.spec import SourceErrorCode
from tests.sources.helpers import build_ldap_url
from tests.support.files import write_file
from tests.support.ldif import LOCAL_SUFFIX, build_queue

SLOTS = "GlueCEStateFreeJobSlots"


@pytest.fixture(params=["lease", "inotify"])
def detection_method(request, monkeypatch):
    """The kernel grants a lease only to root and to the file's owner. Other users depend on inotify."""

    def deny_lease(path):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    if request.param == "inotify":
        monkeypatch.setattr(file_changes, "_is_read_lease_refused", deny_lease)


@pytest.mark.usefixtures("detection_method")
@pytest.mark.parametrize("configured_name", ["data/a.ldif", "data", "link.ldif"])
def test_ldif_file_is_not_read_while_open_for_writing(make_node, tmp_path, configured_name):
    path = write_file(tmp_path / "data/a.ldif", build_queue("a", **{SLOTS: 1234}))
    (tmp_path / "link.ldif").symlink_to(path)
    node = make_node(ldif=(tmp_path / configured_name,)).start()
    text = build_queue("a", **{SLOTS: 5678})
    offset = text.index("78")
    with path.open("w") as file:
        for chunk in "", text[:offset], text[offset:]:
            file.write(chunk)
            file.flush()
            node.advance_time(5)
            node.apply_settings()
            assert (node.get_queues(SLOTS), node.get_queues()) == ({"a": "1234"}, {"a": "Production"})
    node.advance_time(1)
    assert node.get_queues(SLOTS) == {"a": "5678"}


@pytest.mark.usefixtures("detection_method")
def test_file_that_stays_open_fails_its_source(make_node, tmp_path):
    path = write_file(tmp_path / "a.ldif", build_queue("a"))
    node = make_node(ldif=(path,)).start()
    with path.open("w") as file:
        node.advance_time(65)
        assert node.get_queues() == {"a": "Unknown"}
        assert node.get_status("ldif/a.ldif").error_code == SourceErrorCode.FILE_BEING_WRITTEN
        file.write(build_queue("b"))
    node.advance_time(1)
    assert node.get_queues() == {"b": "Production"}


@pytest.mark.parametrize("detection_method", ["inotify"], indirect=True)
def test_writer_is_detected_in_busy_directory(make_node, tmp_path, detection_method):
    path = write_file(tmp_path / "a.ldif", build_queue("a"))
    node = make_node(ldif=(path,)).start()
    with (tmp_path / "first.log").open("wb", 0) as first_log, (tmp_path / "second.log").open("wb", 0) as second_log:
        for _ in range(10):  # 20,000 events, which exceeds the default length of the inotify queue
            for log_file in [first_log, second_log] * 1000:
                log_file.write(b"x")
            node.advance_time(0.4)
    with path.open("w"):
        node.advance_time(5)
        assert node.get_queues() == {"a": "Production"}


def test_file_being_written_at_start_is_read_when_closed(make_node, tmp_path):
    with (tmp_path / "a.ldif").open("w") as file:
        node = make_node(ldif=(tmp_path / "a.ldif",)).start()
        assert node.get_data_health().incomplete_subtrees
        file.write(build_queue("a"))
    node.advance_time(1)
    assert node.get_queues() == {"a": "Production"}


def test_file_is_not_read_while_loop_appends_to_it(make_node, tmp_path):
    path = write_file(tmp_path / "a.ldif", "".join(map(build_queue, "abcdefghij")))
    node = make_node(ldif=(path,)).start()
    path.write_text("")
    for name in "abcdefghij":
        with path.open("a") as file:
            file.write(build_queue(name))
        node.advance_time(0.4)
        assert len(node.get_queues()) == 10


def test_file_replaced_between_all_polls_is_read(make_node, tmp_path):
    path = write_file(tmp_path / "a.ldif", build_queue("a"))
    node = make_node(ldif=(path,)).start()
    for slot_count in range(5):
        write_file(path, build_queue("b", **{SLOTS: slot_count}))
        node.advance_time(0.4)
    assert node.get_queues().keys() == {"b"}


@pytest.mark.usefixtures("detection_method")
def test_url_list_is_not_read_while_open_for_writing(make_node, tmp_path, servers):
    servers["ex"] = build_queue("a", f"Mds-Vo-name=EX,{LOCAL_SUFFIX}")
    line = f"EX {build_ldap_url('ex', 'EX')}\n"
    path = write_file(tmp_path / "urls", line)
    node = make_node(top=TopSettings(urls=(path,))).start()
    servers.clear()
    node.advance_time(130)
    with path.open("w") as file:
        node.advance_time(2)
        assert node.get_queues() == {"a": "Unknown"}
        file.write(line)
    node.advance_time(2)
    assert node.get_queues() == {"a": "Unknown"}
