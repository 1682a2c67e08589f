"""Regular expressions. They run on RE2, so the matching time is linear in the length of the text."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import re2

from infosys.broker.classad.values import ERROR, Value

# An alternation of 300 host names compiles to about 8,000 instructions, and CE IDs are shorter than 200 characters.
MAX_INSTRUCTIONS = 20_000
MAX_TEXT_CHARACTERS = 2048
_MAX_MEMORY_BYTES = 4 << 20


class CompiledPattern(NamedTuple):
    search: Callable[[str], Value]  # whether the pattern occurs anywhere in a text, or error
    error_message: str | None = None

    @classmethod
    def from_error(cls, message: str) -> CompiledPattern:
        return cls(lambda text: ERROR, message)


@lru_cache(maxsize=32)
def compile_pattern(pattern: str, flags: str) -> CompiledPattern:
    """Compile `pattern` with any of the `flags` i, m and s. An invalid pattern gives error for every text."""
    too_large = CompiledPattern.from_error(f"it compiles to more than {MAX_INSTRUCTIONS} instructions")
    if len(pattern) > MAX_INSTRUCTIONS:
        return too_large
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _MAX_MEMORY_BYTES
    pattern = "".join(f"(?{flag})" for flag in "ims" if flag in flags.lower()) + pattern
    try:
        if re2.compile(pattern, options).programsize > MAX_INSTRUCTIONS:
            return too_large
        # A set reports only whether it matches, which is several times faster than finding where.
        pattern_set = re2.Set.SearchSet(options)
        pattern_set.Add(pattern)
        pattern_set.Compile()
    except re2.error as error:
        reason = error.args[0]
        return CompiledPattern.from_error(reason.decode(errors="replace") if isinstance(reason, bytes) else str(reason))

    def search_text(text: str) -> Value:
        # This is a value and not an exception, so that one site's overlong ID cannot fail every job.
        if len(text) > MAX_TEXT_CHARACTERS:
            return ERROR
        return pattern_set.Match(text.encode()) is not None

    return CompiledPattern(search_text)
