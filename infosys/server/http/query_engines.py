"""The data of a query worker in each dialect, and the serialization of query results."""

import os
import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any, Protocol

import msgspec

from infosys.glue.sql.database import Cell, Database, TableDefinitions
from infosys.glue.xml.values import escape_xml
from infosys.server.http.query_protocol import SERVICES_TABLE, ResultFormat

_ITEM_TAG = "esrinfo:QueryResourceInfoItem"
_ITEM_FORMAT = f"<{_ITEM_TAG}>%s</{_ITEM_TAG}>".encode()


class QueryEngine(Protocol):
    """`replace_site` runs in the worker, and the other methods in a query's process.

    An engine imports its own library, so that a worker does not hold the libraries of the other dialects.
    """

    reuses_process: bool = False  # true if `prepare_process` is too slow to repeat for each query

    def replace_site(self, site_name: str, rows_by_table: dict[str, Any]) -> None: ...

    def prepare_process(self) -> None:
        """Do the work that must follow the fork, and that the query's limits do not apply to."""
        return

    def run_query(self, text: str, result_format: ResultFormat) -> Iterator[bytes]: ...


class XPathEngine(QueryEngine):
    def __init__(self) -> None:
        from infosys.glue.xml.xpath import XPathDocument

        self._document = XPathDocument()

    def replace_site(self, site_name: str, rows_by_table: dict[str, Any]) -> None:
        self._document.replace_site(site_name, rows_by_table[SERVICES_TABLE])

    def run_query(self, text: str, result_format: ResultFormat) -> Iterator[bytes]:
        from lxml import etree

        for item in self._document.evaluate_expression(text):
            content = etree.tostring(item, encoding="UTF-8") if etree.iselement(item) else _format_scalar(item)
            yield _ITEM_FORMAT % content


class XQueryEngine(QueryEngine):
    """Saxon cannot be forked, so the worker holds only XML text, and the query's process parses it."""

    reuses_process = True

    def __init__(self) -> None:
        self._fragments_by_site: dict[str, list[bytes]] = {}

    def replace_site(self, site_name: str, rows_by_table: dict[str, Any]) -> None:
        self._fragments_by_site[site_name] = rows_by_table[SERVICES_TABLE]
        if not self._fragments_by_site[site_name]:
            del self._fragments_by_site[site_name]

    def prepare_process(self) -> None:
        # On Python 3.15, os.environ.clear() sets the C library's `environ` to NULL, and Saxon then crashes.
        for name in list(os.environ):
            del os.environ[name]
        from infosys.glue.xml.xquery import XQueryDocument

        self._document = XQueryDocument(chain.from_iterable(self._fragments_by_site.values()))
        # Errors and fn:trace would write the client's text to the node's log.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())

    def run_query(self, text: str, result_format: ResultFormat) -> Iterator[bytes]:
        yield self._document.evaluate_query(text, _ITEM_TAG).encode()


class SqlEngine(QueryEngine):
    def __init__(self, definitions: TableDefinitions) -> None:
        self._database = Database(definitions)

    def replace_site(self, site_name: str, rows_by_table: dict[str, Any]) -> None:
        self._database.replace_site(site_name, rows_by_table)

    def run_query(self, text: str, result_format: ResultFormat) -> Iterator[bytes]:
        column_names, rows = self._database.run_select(text)
        if result_format is ResultFormat.XML:
            for row in rows:
                yield _ITEM_FORMAT % _format_row_element(column_names, row)
            return
        # Row by row, so that an endless result meets the limit of the result size.
        yield b'{"columns":%s,"rows":[' % msgspec.json.encode(column_names)
        separator = b""
        for row in rows:
            yield separator + msgspec.json.encode(row)
            separator = b","
        yield b"]}"


def _format_row_element(column_names: list[str], row: Sequence[Cell]) -> bytes:
    columns = []
    for name, cell in zip(column_names, row, strict=True):
        if cell is None:
            columns.append(b'<Column name="%s" null="true"/>' % _format_scalar(name))
        else:
            columns.append(b'<Column name="%s">%s</Column>' % (_format_scalar(name), _format_scalar(cell)))
    return b'<Row xmlns="urn:infosys:sql">%s</Row>' % b"".join(columns)


def _format_scalar(value: object) -> bytes:
    """Return `value` as XML text, converted as by XPath's string()."""
    if isinstance(value, bool):
        value = str(value).lower()
    elif isinstance(value, float):
        value = f"{Decimal(repr(value or 0)):f}".removesuffix(".0")
    return escape_xml(str(value)).encode()
