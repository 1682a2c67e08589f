"""An in-memory SQLite database that is loaded site by site, and that a query can only read."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from infosys.errors import UserError

Cell = str | int | float | None
TableDefinitions = dict[str, dict[str, str]]  # by table name, then by column name: the SQL type
RowsByTable = Mapping[str, Sequence[Sequence[Cell]]]

TEXT = "TEXT COLLATE NOCASE"
INTEGER = "INTEGER"
REAL = "REAL"

# These disclose earlier rows, which may have been another caller's, or reach outside the database.
_DENIED_FUNCTIONS = frozenset({"changes", "total_changes", "last_insert_rowid", "load_extension", "fts3_tokenizer"})
_INSTRUCTIONS_PER_SIGNAL_CHECK = 100_000


def find_table_names(statement: str, table_names: Iterable[str]) -> frozenset[str]:
    """Return the `table_names` that occur as words in `statement`. It can read no other table, so none is loaded."""
    words = set(re.findall(r"\w+", statement.lower()))
    return frozenset(name for name in table_names if name.lower() in words)


class Database:
    """A database with the tables of `definitions`, which are empty at first."""

    def __init__(self, definitions: TableDefinitions) -> None:
        self._definitions = definitions
        self._rowids: dict[tuple[str, str], range] = {}  # by site name and table name
        self._connection = sqlite3.connect(":memory:", cached_statements=2 * len(definitions))
        self._connection.text_factory = lambda data: data.decode(errors="replace")
        self._connection.execute("PRAGMA temp_store = MEMORY")
        # Virtual tables, such as dbstat, disclose the state of the whole database.
        self._virtual_tables = {name.lower() for (name,) in self._connection.execute("PRAGMA module_list")}
        for table, columns in definitions.items():
            column_list = ", ".join(f'"{name}" {sql_type}' for name, sql_type in columns.items())
            self._connection.execute(f'CREATE TABLE "{table}" ({column_list})')
            # Site has no index, so that the planner cannot prefer it to the more selective index of an ID.
            for name in columns:
                if name.endswith("ID"):
                    self._connection.execute(f'CREATE INDEX "{table}.{name}" ON "{table}" ("{name}")')

    def replace_site(self, site_name: str, rows_by_table: RowsByTable) -> None:
        """Replace the rows of `site_name` in each table of `rows_by_table`. Other tables do not change."""
        with self._connection as connection:
            for table, rows in rows_by_table.items():
                old_rowids = self._rowids.pop((site_name, table), None)
                if old_rowids:
                    delete = f'DELETE FROM "{table}" WHERE rowid BETWEEN ? AND ?'
                    connection.execute(delete, (old_rowids[0], old_rowids[-1]))
                if rows:
                    placeholders = ",".join("?" * len(self._definitions[table]))
                    connection.executemany(f'INSERT INTO "{table}" VALUES ({placeholders})', rows)
                    (last_rowid,) = connection.execute("SELECT last_insert_rowid()").fetchone()
                    self._rowids[site_name, table] = range(last_rowid + 1 - len(rows), last_rowid + 1)

    def run_select(self, statement: str) -> tuple[list[str], Iterator[list[Cell]]]:
        """Return the column names and the rows of `statement`. The database is read-only from this call on."""
        readable_tables = find_table_names(statement, self._definitions)
        self._connection.set_authorizer(partial(self._authorize_action, readable_tables))
        # Python handles signals only while Python code runs.
        self._connection.set_progress_handler(lambda: 0, _INSTRUCTIONS_PER_SIGNAL_CHECK)
        try:
            cursor = self._connection.execute(statement)
        except (sqlite3.Error, ValueError) as error:
            raise _translate_error(error) from None
        if not cursor.description:
            raise UserError("the query must be one SELECT statement")
        return [column[0] for column in cursor.description], _fetch_rows(cursor)

    def _authorize_action(
        self, readable_tables: frozenset[str], action: int, table: str | None, name: str | None, *_: object
    ) -> int:
        """Implement SQLite's authorizer. `name` is a column or a function, depending on `action`."""
        table = table or ""
        if action == sqlite3.SQLITE_READ and not name:  # the rows are only counted, perhaps those of a WITH clause
            is_allowed = table.lower() not in self._virtual_tables
        elif action == sqlite3.SQLITE_READ:
            is_allowed = table == "sqlite_master" or (table in readable_tables and name in self._definitions[table])
        elif action == sqlite3.SQLITE_FUNCTION:
            is_allowed = name not in _DENIED_FUNCTIONS
        else:
            is_allowed = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
        return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


def _fetch_rows(cursor: sqlite3.Cursor) -> Iterator[list[Cell]]:
    try:
        for row in cursor:
            yield [cell.hex() if type(cell) is bytes else cell for cell in row]
    except sqlite3.Error as error:
        raise _translate_error(error) from None


def _translate_error(error: Exception) -> BaseException:
    error_code = getattr(error, "sqlite_errorcode", None)
    if error_code == sqlite3.SQLITE_INTERRUPT:
        return KeyboardInterrupt()
    if error_code == sqlite3.SQLITE_AUTH:
        return UserError(f"{error}: a query may only SELECT from the tables that `infosys sql --tables` lists")
    return UserError(error)
