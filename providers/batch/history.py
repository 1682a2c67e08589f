"""Stores the history between runs. Losing it only reduces accuracy, so no error here fails a run."""

import os
import tempfile
from pathlib import Path

import msgspec

from infosys.providers.batch.commands import log_warning
from infosys.providers.batch.report import History
from infosys.providers.batch.settings import Settings


def get_state_file(settings: Settings) -> Path:
    """Return `settings.state_file`, or the default for the system and host in `settings`."""
    state_directory = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return settings.state_file or Path(state_directory, "infosys", f"batch-{settings.system}-{settings.host}.json")


def load_history(state_file: Path) -> History:
    """Return the history in `state_file`, or an empty one if the file is missing or unreadable."""
    try:
        return msgspec.json.decode(state_file.read_bytes(), type=History)
    except FileNotFoundError, NotADirectoryError:
        pass
    except (OSError, ValueError, msgspec.DecodeError) as error:
        log_warning(f"cannot read {state_file}, so the history is reset: {error}")
    return History()


def save_history(state_file: Path, history: History) -> None:
    """Replace `state_file` atomically with `history`."""
    try:
        state_file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=state_file.parent) as temporary_directory:
            temporary_file = Path(temporary_directory, state_file.name)
            temporary_file.write_bytes(msgspec.json.encode(history))
            temporary_file.replace(state_file)
    except OSError as error:
        log_warning(f"cannot write {state_file}: {error.strerror}; set 'state_file' to a path that this user may write")
