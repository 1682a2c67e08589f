"""The background work of a node that serves HTTP."""

import sys

from tests.http.support import build_cluster, send_request
from tests.support.files import write_config, write_file
from tests.support.processes import start_node, wait_until

# Runs the node, and logs each import with the name of its thread.
IMPORT_LOGGER = """
import sys, threading
class ImportLogger:
    def find_spec(self, name, *arguments):
        print("import", name, "in", threading.current_thread().name, file=sys.stderr)
sys.meta_path.insert(0, ImportLogger())
from infosys.cli import main
main()
"""


def test_front_ends_are_imported_without_request_and_only_in_main_thread(tmp_path):
    config = write_config(tmp_path / "node.yaml", ldif=[write_file(tmp_path / "a.ldif", build_cluster("A"))])
    with start_node("-c", config, http=True, program=[sys.executable, "-c", IMPORT_LOGGER]) as node:
        wait_until(lambda: "import infosys.server.web.totals in" in node.log)
        assert send_request(node, "/match", b'[Executable = "a"; VirtualOrganisation = "ops"]').status == 200
        assert send_request(node, "/metrics").status == 200
        imports = [line for line in node.log.splitlines() if line.startswith("import infosys.")]
    assert [line for line in imports if not line.endswith(" in MainThread")] == []
