"""The status, headers and body chunks of a response: conditional requests, chunk sizes and compression."""

import zlib
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from itertools import chain, islice
from typing import NamedTuple

from infosys.server.http.messages import Request, Response, compute_etag

# Compressing a chunk of this size takes under a millisecond.
_CHUNK_BYTES = 128 * 1024
# A smaller body fits in one packet uncompressed.
_MIN_COMPRESSED_BYTES = 1400
_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS
_DEFAULT_HEADERS = {
    "Cache-Control": "private, no-cache",
    "Vary": "Accept, Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
}


class EncodedResponse(NamedTuple):
    status: HTTPStatus
    headers: dict[str, str]
    chunks: Iterable[bytes]  # an empty chunk only ends a time slice


def encode_response(request: Request, response: Response) -> EncodedResponse:
    """Apply the If-None-Match and Accept-Encoding headers of `request` to `response`."""
    headers = {"Content-Type": response.content_type, **_DEFAULT_HEADERS, **response.headers}
    if response.status == HTTPStatus.OK and request.method == "GET":
        etag = response.etag
        if not etag and isinstance(response.body, bytes):
            etag = compute_etag(response.body)
        if etag:
            headers["ETag"] = etag
            if request.has_cached(etag):
                return EncodedResponse(HTTPStatus.NOT_MODIFIED, headers, ())
    chunks, size = _split_body(response.body)
    is_large = size is None or size >= _MIN_COMPRESSED_BYTES
    if is_large and request.choose_preferred("accept-encoding", "identity", "gzip") == "gzip":
        headers["Content-Encoding"] = "gzip"
        chunks = _compress_chunks(chunks)
    elif size is not None:
        headers["Content-Length"] = str(size)
    return EncodedResponse(response.status, headers, chunks)


def _split_body(body: bytes | Iterable[bytes]) -> tuple[Iterator[bytes], int | None]:
    """Return the chunks of `body`, and its size if that is known before the first chunk is sent."""
    if isinstance(body, bytes):
        return _resize_chunks([body]), len(body)
    chunks = _resize_chunks(body)
    first_chunks = list(islice(chunks, 2))
    size = sum(map(len, first_chunks)) if len(first_chunks) < 2 else None
    return chain(first_chunks, chunks), size


def _resize_chunks(items: Iterable[bytes]) -> Iterator[bytes]:
    """Split large `items` and join small ones. An empty item ends the current chunk."""
    buffer: list[bytes] = []
    buffered_bytes = 0
    for item in items:
        for offset in range(0, len(item) or 1, _CHUNK_BYTES):
            buffer.append(item[offset : offset + _CHUNK_BYTES])
            buffered_bytes += len(buffer[-1])
            if buffered_bytes >= _CHUNK_BYTES or not item:
                yield b"".join(buffer)
                buffer = []
                buffered_bytes = 0
    if buffer:
        yield b"".join(buffer)


def _compress_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_GZIP_WINDOW_BITS)
    for chunk in chunks:
        # Each chunk is flushed, so that a browser can show the start of a slow page.
        yield compressor.compress(chunk) + compressor.flush(zlib.Z_SYNC_FLUSH) if chunk else b""
    yield compressor.flush()
