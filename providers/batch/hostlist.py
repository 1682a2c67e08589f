"""Expands lists of host names in Slurm's notation, such as `wn[01-03,07],gpu1`."""

import re
from functools import lru_cache
from itertools import product
from math import prod

# Four times the maximum size of a Slurm cluster.
MAX_HOSTS = 1 << 18
_EXPRESSION = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_RANGES = re.compile(r"\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\]")


@lru_cache(4096)
def expand_hostlist(hostlist: str) -> tuple[str, ...]:
    """Return the names in `hostlist`. Brackets that hold anything but numeric ranges are kept as they are."""
    names: list[str] = []
    for expression in _EXPRESSION.findall(hostlist):
        # Literal text is at the even indexes, and the content of brackets at the odd ones.
        parts = _RANGES.split(expression)
        alternatives = [_expand_ranges(part) if index % 2 else [part] for index, part in enumerate(parts)]
        _check_host_count(len(names) + prod(map(len, alternatives)), hostlist)
        names += map("".join, product(*alternatives))
    return tuple(names)


def _expand_ranges(ranges: str) -> list[str]:
    numbers: list[str] = []
    for bounds in ranges.split(","):
        first, _, last = bounds.partition("-")
        if int(last or first) < int(first):
            raise ValueError(f"the range {bounds} ends before it starts")
        _check_host_count(len(numbers) + int(last or first) - int(first), ranges)
        numbers += (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))
    return numbers


def _check_host_count(host_count: int, hostlist: str) -> None:
    if host_count > MAX_HOSTS:
        raise ValueError(f"the host list {hostlist[:80]!r} has more than {MAX_HOSTS} names")
