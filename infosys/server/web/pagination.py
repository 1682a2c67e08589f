"""Pagination and sorting of tables, both controlled by query parameters."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from infosys.errors import UserError
from infosys.server.http.messages import Request
from infosys.steps import Steps, Task

_DEFAULT_PAGE_SIZE = 50
_MAX_PAGE_NUMBER_DIGITS = 9


@dataclass(frozen=True, kw_only=True)
class Page[T]:
    rows: list[T]
    number: int  # counted from 1
    page_count: int
    offset: int  # of the first row, among all rows
    total: int  # the number of rows on all pages
    parameter: str  # the query parameter that selects the page


def get_page_number(request: Request, parameter: str) -> int:
    """Return the page number in the query `parameter` of `request`. The default is 1."""
    text = request.get_parameter(parameter) or "1"
    if not text.isdecimal() or len(text) > _MAX_PAGE_NUMBER_DIGITS or int(text) == 0:
        raise UserError(f"{parameter} must be a number from 1 up, not {text[:100]!r}")
    return int(text)


def get_page[T](
    request: Request, rows: Sequence[T], page_size: int = _DEFAULT_PAGE_SIZE, parameter: str = "page"
) -> Page[T]:
    """Return the page of `rows` that the query `parameter` of `request` selects."""
    return Task(read_page(request, rows, len(rows), page_size, parameter)).run()


def read_page[T](
    request: Request, rows: Iterable[T], total: int, page_size: int = _DEFAULT_PAGE_SIZE, parameter: str = "page"
) -> Steps[Page[T]]:
    """Do what `get_page` does, in steps, for an iterable of `total` rows.

    A page number past the end selects the last page, because a list may shrink after a link to it was saved.
    """
    page_count = max(math.ceil(total / page_size), 1)
    number = min(get_page_number(request, parameter), page_count)
    remaining_rows = iter(rows)
    for _ in range(number):
        page_rows = list(islice(remaining_rows, page_size))
        yield
    offset = (number - 1) * page_size
    return Page(rows=page_rows, number=number, page_count=page_count, offset=offset, total=total, parameter=parameter)


def sort_rows[T](request: Request, rows: list[T], sort_keys: Mapping[str, Callable[[T], Any]]) -> list[T]:
    """Sort `rows` by the one of `sort_keys` that the parameter `sort` of `request` names.

    A leading minus sign reverses the order. Rows whose key is None are last in either order.
    """
    order = request.get_parameter("sort")
    if not order:
        return rows
    get_key = sort_keys.get(order.removeprefix("-"))
    if get_key is None:
        raise UserError(f"there is no column {order!r} to sort by; expected one of {', '.join(sort_keys)}")
    rows_with_key = sorted((row for row in rows if get_key(row) is not None), key=get_key, reverse=order[0] == "-")
    return rows_with_key + [row for row in rows if get_key(row) is None]
