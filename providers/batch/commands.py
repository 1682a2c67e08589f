"""Runs the commands of a batch system without a shell, under one deadline, and streams their output."""

import codecs
import errno
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
import time
import tty
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from infosys.errors import escape_unprintable
from infosys.providers.batch.model import BatchError, JobState

# The record of a PBS job with a large environment on thousands of nodes has a few hundred kB.
MAX_RECORD_CHARACTERS = 16 << 20
_CHUNK_BYTES = 1 << 16
_MAX_LOGGED_STDERR_CHARACTERS = 300
# These variables would filter or reformat the output.
_FORMAT_VARIABLES = re.compile(r"SQUEUE_|SINFO_|SCONTROL_|PBS_QSTAT_|LSB_B[A-Z]+_FORMAT|LSB_DISPLAY_YEAR")
_LOCALE_VARIABLES = {"LC_ALL": "C", "TZ": "UTC"}


def log_warning(message: str) -> None:
    """Write `message` to stderr as one line, which the server copies to its log."""
    print(f"batch: {escape_unprintable(message)}", file=sys.stderr)


class Commands:
    """The command runner of one provider run. All its commands together may take `timeout_seconds`."""

    def __init__(
        self, timeout_seconds: float, path: Iterable[Path] = (), environment: Mapping[str, str] | None = None
    ) -> None:
        """`path` is searched before PATH. `environment` is added to the variables of this process."""
        variables = {**os.environ, **(environment or {})}
        self.environment = {name: value for name, value in variables.items() if not _FORMAT_VARIABLES.match(name)}
        self.environment |= _LOCALE_VARIABLES
        self.environment["PATH"] = os.pathsep.join([*map(str, path), *os.get_exec_path(variables)])
        self.last_program = ""
        self.last_stderr = ""
        self.unknown_state_counts: Counter[str] = Counter()
        self._timeout_seconds = timeout_seconds
        self._deadline = time.monotonic() + timeout_seconds

    def has_program(self, program: str) -> bool:
        """Return whether `program` is on the search path."""
        return shutil.which(program, path=self.environment["PATH"]) is not None

    def stream_output(
        self, *command: str, empty_pattern: str | None = None, line_buffered: bool = False
    ) -> Generator[str]:
        """Run `command` and yield its output in chunks. Closing the generator kills the process.

        A non-zero exit status raises `BatchError`, unless stderr matches `empty_pattern`, which is how the command
        reports an empty list. With `line_buffered`, stdout is a pseudo-terminal, so each line arrives when printed.
        """
        self.last_program = command[0]
        self.last_stderr = ""
        with ExitStack() as stack:
            stderr_file = stack.enter_context(tempfile.TemporaryFile())
            read_descriptor, write_descriptor = os.openpty() if line_buffered else os.pipe()
            stack.callback(os.close, read_descriptor)
            try:
                if line_buffered:
                    tty.setraw(write_descriptor)
                process = stack.enter_context(self._start_process(command, write_descriptor, stderr_file.fileno()))
            finally:
                os.close(write_descriptor)
            stack.callback(process.kill)
            try:
                yield from codecs.iterdecode(self._read_chunks(process, read_descriptor), "utf-8", "replace")
            except subprocess.TimeoutExpired:
                raise BatchError(f"{command[0]} timed out after {self._timeout_seconds:g} s") from None
            stderr_file.seek(0)
            self.last_stderr = " ".join(stderr_file.read(_CHUNK_BYTES).decode(errors="replace").split())
        if process.returncode and not (empty_pattern and re.search(empty_pattern, self.last_stderr)):
            cause = f"{command[0]} failed with status {process.returncode}"
            raise BatchError(cause, self.last_stderr[:_MAX_LOGGED_STDERR_CHARACTERS])

    def _start_process(self, command: tuple[str, ...], stdout: int, stderr: int) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=self.environment
            )
        except OSError as error:
            detail = f"{error.strerror}; if it is not on PATH, add its directory to the setting 'path'"
            raise BatchError(f"{command[0]} cannot be run", detail) from None

    def _read_chunks(self, process: subprocess.Popen[bytes], descriptor: int) -> Iterator[bytes]:
        while True:
            remaining_seconds = self._deadline - time.monotonic()
            if remaining_seconds <= 0 or not select.select([descriptor], [], [], remaining_seconds)[0]:
                raise subprocess.TimeoutExpired(process.args, self._timeout_seconds)
            try:
                chunk = os.read(descriptor, _CHUNK_BYTES)
            except OSError as error:
                # A pseudo-terminal reports the end of the output as EIO.
                if error.errno != errno.EIO:
                    raise
                chunk = b""
            if not chunk:
                process.wait(remaining_seconds)
                return
            yield chunk

    def split_records(self, chunks: Iterable[str], separator: str) -> Iterator[str]:
        """Return the parts of `chunks` between occurrences of `separator`. The output must end with a newline."""
        return chain.from_iterable(self._split_chunks(chunks, separator))

    def _split_chunks(self, chunks: Iterable[str], separator: str) -> Iterator[list[str]]:
        partial_record = ""
        last_character = "\n"
        for chunk in chunks:
            last_character = chunk[-1:] or last_character
            records = (partial_record + chunk).split(separator)
            partial_record = records.pop()
            yield records
            if len(partial_record) > MAX_RECORD_CHARACTERS:
                raise BatchError(f"{self.last_program} printed a record of over {MAX_RECORD_CHARACTERS >> 20} MiB")
        if last_character != "\n":
            raise self.build_truncation_error()
        yield [partial_record]

    def lines(self, *command: str, empty_pattern: str | None = None) -> Iterator[str]:
        """Run `command` and return the lines of its output that are not blank. See `stream_output`."""
        return filter(str.strip, self.split_records(self.stream_output(*command, empty_pattern=empty_pattern), "\n"))

    def read_text(self, *command: str) -> str:
        """Run `command` and return its output without blank lines."""
        return "\n".join(self.lines(*command))

    def build_truncation_error(self) -> BatchError:
        """Return the error for incomplete output of the last command."""
        return BatchError(f"the output of {self.last_program} is truncated")

    def job_state(self, states: Mapping[str, JobState | None], word: str) -> JobState | None:
        """Return `states[word]`, where None is a finished job. An unknown `word` is counted, and means "waiting"."""
        try:
            return states[word]
        except KeyError:
            self.unknown_state_counts[word] += 1
            return "waiting"
