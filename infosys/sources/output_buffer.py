"""Holds the text of a program or a file until it is parsed, in little memory."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache

# Compressing a block takes a few milliseconds. LDIF shrinks to about a twentieth.
BLOCK_BYTES = 1 << 20


class OutputBuffer:
    """Compresses each full block, so that the output of a whole grid is not in memory beside the parsed entries."""

    def __init__(self) -> None:
        self.size = 0
        self._hash = hashlib.sha256()
        self._compressed_blocks: list[bytes] = []
        self._current_block = bytearray()

    def append(self, data: bytes) -> None:
        """Add `data` at the end."""
        self.size += len(data)
        self._hash.update(data)
        self._current_block += data
        if len(self._current_block) >= BLOCK_BYTES:
            compress, _ = _load_codec()
            self._compressed_blocks.append(compress(self._current_block))
            self._current_block = bytearray()

    def get_digest(self) -> bytes:
        """Return the SHA-256 digest of the content."""
        return self._hash.digest()

    def read_blocks(self) -> Iterator[bytes]:
        """Yield the content as consecutive blocks."""
        for block in self._compressed_blocks:
            _, decompress = _load_codec()
            yield decompress(block)
        yield bytes(self._current_block)


@cache
def _load_codec() -> tuple[Callable[[bytearray], bytes], Callable[[bytes], bytes]]:
    try:
        from compression import zstd
    except ImportError:  # an optional module of CPython
        return bytes, bytes
    return lambda block: zstd.compress(block, level=1), zstd.decompress
