"""The SQL tables, the read-only database and `infosys sql`."""

import json
import re
from datetime import UTC, datetime

import pytest

from infosys.directory.view import finish
from infosys.errors import UserError
from infosys.glue.sql.catalog import get_all_definitions, load_database
from infosys.glue.sql.database import TEXT, Database
from infosys.glue.sql.tables import build_site_rows, get_table_definitions
from tests.http.support import FREE_SLOTS_SQL, build_cluster, generate_edge_case_records, load_sites, select_rows
from tests.support.ldif import build_glue2_entity, build_queue
from tests.support.processes import ROOT, find_free_port, run_infosys

SERVICE = build_glue2_entity("Service ComputingService", "ce", ServiceAdminDomainForeignKey="away")


def run_select(statement, *records, now=0):
    sites = load_sites(SERVICE, *records)
    return list(finish(load_database(sites[0].schema, sites, statement, now)).run_select(statement)[1])


def test_table_includes_subclasses_and_missing_key_comes_from_dn():
    keys = {"ComputingShareComputingEndpointForeignKey": ["a", "b"]}
    share = build_glue2_entity("Share ComputingShare", "s", SERVICE.dn, **keys)
    statement = "SELECT AdminDomainID, EndpointID FROM Service v JOIN Share s ON s.ServiceID = v.ID, Share_Endpoint"
    assert run_select(statement, share) == [["away", "a"], ["away", "b"]]


def test_numeric_fields_have_numeric_columns():
    fields = {"LocationLatitude": "1.5", "LocationLongitude": "east", "EntityValidity": "60"}
    location = build_glue2_entity("Location", "l", SERVICE.dn, **fields)
    assert run_select("SELECT Latitude, Longitude, Validity FROM Location", location) == [[1.5, None, 60]]


def test_edge_case_data_loads_into_every_table():
    records = generate_edge_case_records(1)
    table_names = " ".join(get_all_definitions(load_sites(SERVICE)[0].schema))
    assert run_select(f"SELECT count(*) FROM ComputingActivity -- {table_names}", *records) == [[2]]


def test_rows_of_table_do_not_depend_on_which_others_are_loaded():
    (site,) = load_sites(*generate_edge_case_records(2))
    all_rows = finish(build_site_rows(site, get_table_definitions(site.schema)))
    for table, expected_rows in all_rows.items():
        assert finish(build_site_rows(site, [table])) == {table: expected_rows}


def test_replacing_site_changes_only_its_rows_in_named_tables():
    database = Database({"A": {"Site": TEXT}, "B": {"Site": TEXT}})
    for site in "first", "second":
        database.replace_site(site, {"A": [[site], [site]], "B": [[site]]})
    database.replace_site("first", {"A": [["new"]]})
    database.replace_site("second", {"B": []})
    rows = list(database.run_select("SELECT Site FROM A UNION ALL SELECT Site FROM B")[1])
    assert rows == [["second"], ["second"], ["new"], ["first"]]


@pytest.mark.parametrize("table", ["service", '"Service"', "[SERVICE]", "`Service`", "'Service'", "main.Service"])
def test_table_is_loaded_however_it_is_quoted(table):
    assert run_select(f"SELECT ID FROM/**/{table}") == [["ce"]]


def test_queue_tables_include_glue1_queues():
    attributes = {"GlueCEAccessControlBaseRule": "VO:ops", "GlueCEPolicyMaxWallClockTime": 60, "GlueCEName": "q"}
    queue = build_queue("ce.example:2119/jobmanager-pbs-q", "Mds-Vo-name=Old,o=grid", **attributes)
    statement = (
        "SELECT Site, Host, Name, Glue, VO, v.Available, v.MaxWallSeconds FROM Queue JOIN Queue_VO v USING (Site, ID)"
    )
    assert run_select(statement, queue) == [["Old", "ce.example", "q", "1.3", "ops", 1, 3600]]


def test_accelerators_are_in_queue_tables_and_class_tables():
    cluster = build_cluster("A", cores=32, gpus=4)
    statement = (
        "SELECT Cores, Model, CountPerNode FROM Queue_NodeType JOIN Queue_Accelerator USING (Site, ID, NodeTypeID)"
    )
    assert run_select(statement, cluster) == [[32, "A100", 4]]
    statement = "SELECT ExecutionEnvironmentID, Type, Numbers FROM AcceleratorEnvironment"
    assert run_select(statement, cluster) == [["A-nodes", "GPU", 4]]
    assert (
        run_select("SELECT FreeSlots, TotalNumbers FROM ComputingShareAccelerator, ComputingManagerAccelerator") == []
    )


def test_queue_availability_depends_on_time_of_query():
    start = datetime(2030, 1, 1, tzinfo=UTC)
    cluster = build_cluster("A", endpoint={"DowntimeStart": start.isoformat()})
    statement = "SELECT Available, StartTime = datetime('2030-01-01') FROM Queue JOIN Queue_Downtime USING (Site, ID)"
    assert run_select(statement, cluster, now=start.timestamp() - 1) == [[1, 1]]
    assert run_select(statement, cluster, now=start.timestamp()) == [[0, 1]]


@pytest.mark.parametrize(
    "statement",
    [
        *("DELETE FROM Service", "DROP TABLE Service", "CREATE TEMP TABLE t (a)", "BEGIN", "PRAGMA page_count"),
        *("ATTACH '{file}' AS a", "VACUUM INTO '{file}'", "SELECT load_extension('{file}')", "SELECT 1; SELECT 2"),
        *("SELECT rowid FROM Service", "SELECT total_changes()", "SELECT count(*) FROM dbstat", "SELECT '\0'"),
        *("SELECT count(*) FROM pragma_page_count", "SELECT count(*) FROM sqlite_stmt", "-- nothing", "SELECT ?"),
        *("SELECT 1 FROM main.DbStat", "SELECT (SELECT count(*) FROM dbstat('main'))"),
    ],
)
def test_only_select_from_tables_is_allowed(statement, tmp_path):
    with pytest.raises(UserError):
        run_select(statement.format(file=tmp_path / "file"))
    assert not any(tmp_path.iterdir())


def test_rows_of_table_and_with_clause_can_be_counted():
    assert run_select("WITH two AS (VALUES (1), (2)) SELECT count(*) FROM two, SERVICE") == [[2]]


@pytest.mark.parametrize("statement", [FREE_SLOTS_SQL, "SELECT Site, Glue, count(*) FROM Queue GROUP BY 1, 2"])
def test_command_gives_same_result_from_files_ldap_and_http(grid_node, grid_directory, statement):
    sources = [("--ldif", grid_directory), ("--url", grid_node.url), ("--url", grid_node.http_url)]
    (output,) = {run_infosys("sql", statement, "--format", "json", *source).stdout for source in sources}
    assert len(json.loads(output)["rows"]) == 3


def test_command_formats_table_and_csv(grid_node):
    statement = "SELECT 'a,b' AS text, 10 AS n UNION ALL SELECT '=1' || char(27), NULL"
    assert run_infosys("sql", statement, "--url", grid_node.http_url).stdout == "text     n\na,b     10\n=1\\x1b\n"
    result = run_infosys("sql", "-", "--url", grid_node.http_url, "--format", "csv", input=f"\ufeff{statement};\r\n")
    assert result.stdout == 'text,n\n"a,b",10\n\'=1\\x1b,\n'


def test_command_reports_error_in_one_line(grid_node, grid_directory):
    for source in ("--ldif", grid_directory), ("--url", grid_node.http_url):
        result = run_infosys("sql", "SELECT Colour FROM Service", *source)
        assert (result.returncode, result.stderr) == (1, "infosys: no such column: Colour\n")
    assert "refused" in run_infosys("sql", "SELECT 1", "--url", f"http://127.0.0.1:{find_free_port()}").stderr


def test_examples_in_manual_return_rows(grid_node):
    examples = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)
    assert len(examples) >= 4
    for example in examples:
        assert select_rows(grid_node, example), example
