"""Runs `infosys` with counters on its caches, and prints at exit how often each one was full.

A BoundedCache is named by the module and the line that create it.
"""

import atexit
import sys
from collections import Counter

from infosys.cache import BoundedCache

REPORT_PREFIX = "cache report: "

overflow_counts = Counter()
cache_names = {}  # by the ID of a BoundedCache


def name_bounded_caches():
    initialize = BoundedCache.__init__

    def initialize_and_name(cache, *arguments, **options):
        frame = sys._getframe(1)
        while not frame.f_globals["__name__"].startswith("infosys."):
            frame = frame.f_back
        cache_names[id(cache)] = f"{frame.f_globals['__name__']}:{frame.f_lineno}"
        initialize(cache, *arguments, **options)

    BoundedCache.__init__ = initialize_and_name


def count_overflows(cache_class, method_name, get_fill_level):
    """Count the calls of a method that adds to a cache, after which `get_fill_level` is lower than before."""
    method = getattr(cache_class, method_name)

    def call_and_count(cache, *arguments):
        previous_level = get_fill_level(cache)
        result = method(cache, *arguments)
        name = cache_names[id(cache)] if isinstance(cache, BoundedCache) else cache_class.__name__
        overflow_counts[name] += get_fill_level(cache) < previous_level
        return result

    setattr(cache_class, method_name, call_and_count)


def print_report():
    for name, count in sorted(overflow_counts.items()):
        print(f"{REPORT_PREFIX}{name} was full {count} times", file=sys.stderr)


def main():
    name_bounded_caches()  # before the imports, which create some
    from infosys import cli
    from infosys.directory.derived_values import DerivedValueCache
    from infosys.directory.parser_caches import LineCache
    from infosys.server.ldap.journal import Journal
    from infosys.server.ldap.reply_cache import ReplyCache

    count_overflows(BoundedCache, "store", len)
    count_overflows(LineCache, "__missing__", len)
    count_overflows(DerivedValueCache, "_charge_bytes", lambda cache: cache._size_bytes)
    count_overflows(ReplyCache, "_free_joined_bytes", lambda cache: cache._joined_bytes)
    count_overflows(Journal, "_record_update", lambda journal: -journal._complete_since_version)
    atexit.register(print_report)
    cli.main()


if __name__ == "__main__":
    main()
