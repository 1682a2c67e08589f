"""State that the readers of all configuration formats share: the files read and the warnings raised."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from infosys.errors import UserError, escape_unprintable
from infosys.file_changes import is_being_written

# The largest real file, a top BDII's list of sites, is under 100 KiB.
MAX_FILE_BYTES = 4 << 20

_CONTENT_LINE = re.compile(r"(?m)^[ \t]*(?!---\s*$)[^#\s]")


class FileBeingWrittenError(UserError):
    """A process has a configuration file open for writing, so its content may be incomplete."""


class LocatedValue(NamedTuple):
    """The text of a setting, with its location in the form `FILE:LINE: KEY`."""

    text: str
    location: str

    def parse_as(self, target_type: Any) -> Any:
        """Convert the text to `target_type`, one of the types in settings.py."""
        # Imported here because grid-info-search needs only the text, and must start quickly.
        from infosys import yamlfile

        return yamlfile.parse_scalar(self.text, target_type, self.location)


class ReadContext:
    """Records what one load of the configuration has read.

    With `is_check`, the configuration is for `infosys check`, which may run beside the server that owns the files.
    """

    def __init__(self, *, is_check: bool = False) -> None:
        self.is_check = is_check
        self.files: list[Path] = []
        self.empty_files: list[Path] = []
        self.warnings: list[str] = []

    def read_text(self, path: Path) -> str:
        """Return the text of `path`, and record the file. One with only comments and blank lines counts as empty."""
        with path.open("rb") as file:
            self.files.append(path)
            data = file.read(MAX_FILE_BYTES + 1)
        if is_being_written(path):
            raise FileBeingWrittenError(f"{path} is still open for writing; try again when it is complete")
        if len(data) > MAX_FILE_BYTES:
            raise UserError(f"{path}: the file is larger than {MAX_FILE_BYTES >> 20} MiB")
        if b"\0" in data:
            raise UserError(f"{path}: not a text file; save it as UTF-8")
        text = data.decode("utf-8-sig", errors="replace").replace("\N{NO-BREAK SPACE}", " ")
        if not _CONTENT_LINE.search(text):
            self.empty_files.append(path)
        return text

    def add_warning(self, message: str) -> None:
        """Record `message`, which is logged once the configuration is in use."""
        self.warnings.append(escape_unprintable(message))


def make_unique_name(name: str, last_numbers: dict[str, int]) -> str:
    """Return `name`, with a numeric suffix if it is already in `last_numbers`, and record the result there."""
    candidate = name
    while candidate in last_numbers:
        last_numbers[name] += 1
        candidate = f"{name}-{last_numbers[name]}"
    last_numbers[candidate] = 1
    return candidate
