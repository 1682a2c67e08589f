"""Feeds that need no other process: an LDIF file, and entries that the node generates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from infosys.file_changes import FileSignature, get_file_signature, is_being_written
from infosys.sources.output_buffer import BLOCK_BYTES, OutputBuffer
from infosys.sources.spec import FeedOutput, Sink, SourceContext, SourceError, SourceErrorCode, build_buffered_output


def read_file(path: Path, max_bytes: int) -> bytes:
    """Return the content of `path`. Raises SourceError if it is unreadable, exceeds `max_bytes` or is being written."""
    return b"".join(_read_blocks(path, max_bytes))


def _read_blocks(path: Path, max_bytes: int) -> Iterator[bytes]:
    """The blocks are valid only if the iteration ends without a SourceError."""
    signature = get_file_signature(path)
    if signature and not path.is_file():
        raise SourceError("not a regular file", str(path), code=SourceErrorCode.FILE_UNREADABLE)
    try:
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                if max(file.tell(), signature.size if signature else 0) > max_bytes:
                    raise SourceError(
                        f"larger than {max_bytes} bytes", str(path), code=SourceErrorCode.OUTPUT_TOO_LARGE
                    )
                yield block
    except OSError as error:
        raise SourceError(error.strerror or "unreadable", str(path), code=SourceErrorCode.FILE_UNREADABLE) from None
    if is_being_written(path) or _was_modified_in_place(path, signature):
        raise SourceError("a process is still writing the file", str(path), code=SourceErrorCode.FILE_BEING_WRITTEN)


def _was_modified_in_place(path: Path, earlier_signature: FileSignature | None) -> bool:
    """A file that was replaced by a rename has been read whole, in its old or new version."""
    signature = get_file_signature(path)
    if not (signature and earlier_signature):
        return False
    return signature.inode == earlier_signature.inode and signature != earlier_signature


@dataclass(frozen=True)
class FileFeed:
    path: Path
    max_bytes: int
    signature: object  # so that a changed file is read again

    @property
    def origin(self) -> str:
        return str(self.path)

    async def run(self, context: SourceContext, sink: Sink) -> None:
        """Read the file once, and publish it to `sink`."""
        async with context.file_read_semaphore:
            await context.scheduler.wait_for_slice()
            buffer = OutputBuffer()
            for block in _read_blocks(self.path, self.max_bytes):
                buffer.append(block)
                if len(block) == BLOCK_BYTES:
                    await context.scheduler.wait_for_slice()
            await sink.publish_output(build_buffered_output(buffer))


@dataclass(frozen=True)
class GeneratedFeed:
    build_output: Callable[[], FeedOutput] = field(compare=False)
    inputs: object = None  # what `build_output` depends on, so that the source runs again when it changes
    origin = "this node"

    async def run(self, context: SourceContext, sink: Sink) -> None:
        """Publish the result of `build_output` to `sink`."""
        await sink.publish_output(self.build_output())
