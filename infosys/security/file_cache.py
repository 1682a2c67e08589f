"""A cache of parsed credential files. A file is parsed again when it changes, and keeps its last valid content."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from infosys.errors import UserError, describe_error
from infosys.file_changes import FileSignature, get_file_signature, is_being_written


class _ParsedFiles(NamedTuple):
    signatures: list[FileSignature | None]
    content: Any


class FileCache:
    """Collects errors until `finish_reload`, so that one invalid CRL does not delay the revocations in another."""

    def __init__(self) -> None:
        self._directory_listings: dict[Path, list[str]] = {}
        self._parsed_files: dict[tuple[Path, ...], _ParsedFiles] = {}
        self._requested_paths: set[tuple[Path, ...]] = set()
        self._errors: list[str] = []
        self._previous_errors: set[str] = set()

    def list_directory(self, directory: Path, name_pattern: str) -> list[Path]:
        """Return the paths in `directory` whose names match `name_pattern`, from its last successful listing."""
        try:
            self._directory_listings[directory] = sorted(os.listdir(directory))
        except OSError as error:
            self._errors.append(describe_error(error))
        names = self._directory_listings.get(directory, [])
        return [directory / name for name in names if re.fullmatch(name_pattern, name)]

    def read[T](self, parse: Callable[..., T], *paths: Path) -> T | None:
        """Return the last successful result of `parse(*paths)`, if any. It is the same object until a file changes."""
        self._requested_paths.add(paths)
        parsed = self._parsed_files.get(paths)
        signatures = [get_file_signature(path) for path in paths]
        try:
            if parsed is None or (parsed.signatures != signatures and not any(map(is_being_written, paths))):
                parsed = _ParsedFiles(signatures, parse(*paths))
                self._parsed_files[paths] = parsed
        except (OSError, UserError) as error:
            self._errors.append(describe_error(error))
        return parsed.content if parsed else None

    def finish_reload(self) -> None:
        """Evict the files that this reload did not read, and raise UserError for errors that are new in it."""
        for paths in self._parsed_files.keys() - self._requested_paths:
            del self._parsed_files[paths]
        self._requested_paths.clear()
        new_errors = [error for error in dict.fromkeys(self._errors) if error not in self._previous_errors]
        self._previous_errors = set(self._errors)
        self._errors.clear()
        if new_errors:
            raise UserError("; ".join(new_errors))


def read_content_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the line number and the stripped text of each line in `path` that is not blank or a comment."""
    lines = path.read_text("utf-8-sig", errors="surrogateescape").split("\n")
    for line_number, line in enumerate(lines, 1):
        text = line.strip()
        if text and not text.startswith("#"):
            yield line_number, text
