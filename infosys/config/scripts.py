"""Reads provider scripts, so that known ones can be recognised without running them."""

from pathlib import Path

from infosys.paths import is_backup_file

# The recognised scripts are under 2 KiB.
MAX_SCRIPT_BYTES = 1 << 14


def list_program_files(directory: Path | None) -> list[Path]:
    """Return the files in `directory` that a BDII reads or runs, sorted by name."""
    if directory is None:
        return []
    return sorted(path for path in directory.iterdir() if path.is_file() and not is_backup_file(path.name))


def read_script_head(path: Path) -> bytes:
    """Return the first MAX_SCRIPT_BYTES of `path`, or nothing if it is not a readable file; its run reports that."""
    if not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            return file.read(MAX_SCRIPT_BYTES)
    except OSError:
        return b""
