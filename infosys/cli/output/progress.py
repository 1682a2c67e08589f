"""A progress line for a slow command. It is drawn only if stderr is a terminal."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from infosys.errors import escape_unprintable

# A command that ends sooner draws nothing.
_START_DELAY_SECONDS = 0.5
_FRAME_SECONDS = 0.15
_DEFAULT_WIDTH = 80
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def show_progress(description: str) -> Iterator[None]:
    """Show a spinner, the elapsed time and `description` until the block ends."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    finished = threading.Event()
    thread = threading.Thread(target=_draw_frames, args=(escape_unprintable(description), finished), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _draw_frames(description: str, finished: threading.Event) -> None:
    start_time = time.monotonic()
    if finished.wait(_START_DELAY_SECONDS):
        return
    for spinner in itertools.cycle("|/-\\"):
        line = f"{spinner} {time.monotonic() - start_time:.0f} s  {description}"
        # _CLEAR_LINE cannot erase a line that has wrapped.
        width = os.get_terminal_size(sys.stderr.fileno()).columns or _DEFAULT_WIDTH
        print(_CLEAR_LINE + line[: width - 1], end="", file=sys.stderr, flush=True)
        if finished.wait(_FRAME_SECONDS):
            break
    print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
