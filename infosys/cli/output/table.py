"""Formats rows as an aligned table or as CSV."""

import csv
import sys
from collections.abc import Iterable, Iterator, Sequence

from infosys.errors import escape_unprintable

# A longer cell shifts the remaining cells of its own row, and does not widen its column.
_MAX_COLUMN_WIDTH = 100
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def format_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], *, right_aligned_count: int = 0
) -> Iterator[str]:
    """Yield a line of `headings` and one for each of `rows`. With no rows, yield nothing.

    Columns without text are aligned right, and so are the first `right_aligned_count` columns.
    """
    if not rows:
        return
    text_rows = [[_format_cell(cell) for cell in row] for row in (headings, *rows)]
    column_formats = []
    for index, column in enumerate(zip(*text_rows, strict=True)):
        width = min(max(map(len, column)), _MAX_COLUMN_WIDTH)
        has_text = any(isinstance(row[index], str) for row in rows)
        alignment = "<" if has_text and index >= right_aligned_count else ">"
        column_formats.append(f"{alignment}{width}")
    for text_row in text_rows:
        yield "  ".join(map(format, text_row, column_formats, strict=True)).rstrip()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `headings` and `rows` as an aligned table."""
    for line in format_table(headings, list(rows)):
        print(line)


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `headings` and `rows` as CSV. No cell can act as a terminal control or a spreadsheet formula."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_escape_csv_cell, headings))
    writer.writerows(map(_escape_csv_cell, row) for row in rows)


def _format_cell(cell: object) -> str:
    if cell is None:
        return ""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return escape_unprintable(str(cell))


def _escape_csv_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    if cell.startswith(_FORMULA_PREFIXES):
        cell = f"'{cell}"
    return escape_unprintable(cell)
