"""The examples of docs/searching.md against `infosys serve`, which also tests the host providers end to end."""

import json
import os
import re
import shlex

from tests.support.processes import BIN, ROOT, run_command, start_node, wait_until


def test_documented_examples_find_this_host():
    example_block = re.search(r"```sh\n(.*?)```", (ROOT / "docs/searching.md").read_text(), re.S)[1]
    examples = [shlex.split(line, comments=True) for line in example_block.splitlines()]
    with start_node() as server:

        def run_example(program, *arguments):
            return run_command(BIN / program, *arguments, "-p", server.port, check=True).stdout

        wait_until(lambda: "Mds-Reg-status: VALID" in run_example(*examples[3]))
        all_entries, table, disks, _, release = (run_example(*example) for example in examples)
    assert "\nMds-Device-name: physical memory\n" in all_entries
    assert table.splitlines()[1].split()[1] == str(os.cpu_count())
    assert all(int(disk["attributes"]["Mds-Fs-freeMB"][0]) >= 1000 for disk in json.loads(disks))
    assert f"Mds-Os-release: {os.uname().release}\n" in release
