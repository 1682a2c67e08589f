"""Writes each log event as one line of text or JSON, also if it quotes untrusted text."""

import json
import logging
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from twisted.logger import LogEvent, LogLevel, formatEvent, globalLogBeginner

from infosys.config.settings import LogSettings
from infosys.errors import escape_unprintable


class _LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        created_at = datetime.fromtimestamp(record.created, UTC)
        timestamp = created_at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        level = record.levelname.lower()
        message = record.getMessage()
        if record.exc_info:
            message += f"\n{self.formatException(record.exc_info)}"
        if self._as_json:
            return json.dumps({"time": timestamp, "level": level, "message": message})
        return f"{timestamp} {level} {escape_unprintable(message)}"


class ReopeningFileHandler(logging.FileHandler):
    """Opens its path again after log rotation.

    Unlike `WatchedFileHandler`, it keeps the old file while the new one cannot be opened, and raises no error.
    """

    def emit(self, record: logging.LogRecord) -> None:
        if self._is_rotated():
            with suppress(OSError):
                new_stream = self._open()
                old_stream = self.setStream(new_stream)
                if old_stream:
                    old_stream.close()
        super().emit(record)

    def _is_rotated(self) -> bool:
        try:
            return self.stream is None or not os.path.samestat(
                os.stat(self.baseFilename), os.fstat(self.stream.fileno())
            )
        except OSError:
            return True


def start_logging(settings: LogSettings, file_owner: tuple[int, int] | None = None) -> None:
    """Log to stderr and to `settings.file`. A file that is created here gets the uid and gid in `file_owner`."""
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if settings.file:
        _create_log_file(settings.file, file_owner)
        handlers.append(ReopeningFileHandler(settings.file))
    logging.basicConfig(handlers=handlers)
    logging.raiseExceptions = False  # a full disk must not turn every event into a traceback
    globalLogBeginner.beginLoggingTo([_forward_twisted_event], discardBuffer=True, redirectStandardIO=False)  # type: ignore[list-item]
    apply_log_settings(settings)


def apply_log_settings(settings: LogSettings) -> None:
    """Apply the level and the format in `settings`, which may change while the node runs."""
    root_logger = logging.getLogger()
    root_logger.setLevel(settings.level.upper())
    for handler in root_logger.handlers:
        handler.setFormatter(_LineFormatter(as_json=settings.format == "json"))


def _create_log_file(path: Path, owner: tuple[int, int] | None) -> None:
    """logrotate gives the next file the owner of this one, and the node must be able to open it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), path.open("x") as file:
        if owner:
            os.fchown(file.fileno(), *owner)


def _forward_twisted_event(event: LogEvent) -> None:
    if event["log_level"] >= LogLevel.warn:
        failure = event.get("log_failure")
        logging.getLogger("twisted").error("%s %s", formatEvent(event), failure.getTraceback() if failure else "")
