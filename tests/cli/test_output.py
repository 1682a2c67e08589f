"""Published text stays text in every output format of the commands."""

import json
import random

import pytest

from infosys.cli.output.json_text import format_json
from tests.support.files import write_file
from tests.support.ldif import build_glue2_entity, build_prefixed_record, build_queue
from tests.support.processes import run_infosys, start_node

# ESC, DEL, the one-byte control sequence introducer, a bidirectional override and a line separator.
CONTROLS = "\x1b\x7f\x9b\u202e\u2028"
NAME = f"a{CONTROLS}z"


def test_json_of_any_text_is_printable_and_decodes_to_the_same_text():
    generator = random.Random(1)
    code_points = [*range(0x300), *range(0x2000, 0x2070), *range(0xE0000, 0xE0080), 0x1F600]
    for _ in range(200):
        text = "".join(map(chr, generator.choices(code_points, k=20)))
        formatted = format_json({text: [text]})
        assert formatted.isprintable()
        assert json.loads(formatted) == {text: [text]}


@pytest.fixture(scope="module")
def grid_file(tmp_path_factory):
    cluster = build_prefixed_record("Glue", "o=grid", "Cluster", ClusterUniqueID="c")
    nodes = build_prefixed_record("Glue", cluster.dn, "SubCluster", SubClusterUniqueID="c")
    queue = build_queue(
        "ce.example.org:2119/q",
        "o=grid",
        GlueCEName=NAME,
        GlueCEAccessControlBaseRule="VO:ops",
        GlueForeignKey="GlueClusterUniqueID=c",
    )
    service = build_glue2_entity("Service ComputingService", "service", EntityName=NAME, ServiceType=NAME)
    return write_file(tmp_path_factory.mktemp("grid") / "grid.ldif", cluster + nodes + queue + service)


@pytest.mark.parametrize(
    "arguments",
    [
        ["sql", "SELECT Name FROM ComputingService", "--format", "json", "--ldif"],
        ["match", "-", "--vo", "ops", "--json", "--ldif"],
        ["queues", "--json", "--ldif"],
        ["validate", "--json"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_json_output_escapes_terminal_controls(grid_file, arguments):
    output = run_infosys(*arguments, grid_file, input="Rank = 1;").stdout
    assert json.loads(output) and "u202e" in output
    assert not set(CONTROLS) & set(output)


def test_json_of_a_search_escapes_terminal_controls(grid_file):
    with start_node("--ldif", grid_file) as node:
        output = run_infosys("search", "-H", f"{node.url}/o=grid", "--json", "GlueCEName=*").stdout
    assert json.loads(output)[0]["attributes"]["GlueCEName"] == [NAME]
    assert not set(CONTROLS) & set(output)
