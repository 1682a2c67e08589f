"""The feed that runs a provider or a plugin, without a shell, and publishes its LDIF output."""

import errno
import logging
import os
import pwd
import re
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from infosys.config.settings import BUNDLED_COMMAND
from infosys.file_permissions import find_unsafe_permission
from infosys.providers import DEGRADED_EXIT_STATUS, DEGRADED_STATUS_VARIABLE
from infosys.sources.feeds.interpreter import SHELL_NAME, find_script_error
from infosys.sources.feeds.process import ProcessResult, run_process
from infosys.sources.spec import (
    FeedOutput,
    Sink,
    SourceContext,
    SourceError,
    SourceErrorCode,
    build_buffered_output,
    build_failed_run_output,
)

log = logging.getLogger(__name__)

INHERITED_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ", "GLOBUS_LOCATION", "XDG_STATE_HOME")
_MAX_BLANK_OUTPUT_BYTES = 8  # a few line endings, too short for a record
_INTERPRETER_NAME = re.compile(rf"{SHELL_NAME.pattern}|(perl|python|ruby|php|lua)[\d.]*|node|env")


@dataclass
class ProgramFeed:
    command: tuple[str, ...]
    timeout: float
    max_bytes: int
    environment: tuple[tuple[str, str], ...] = ()
    publishes_failed_output: bool = False  # after a non-zero exit, as BDII does for its provider directory
    is_plugin: bool = False
    signature: object = None  # of the program's file, so that an edited program runs again
    _previous_stderr: str = field(default="", init=False, compare=False)

    @property
    def origin(self) -> str:
        return shlex.join(self.command)

    async def run(self, context: SourceContext, sink: Sink) -> None:
        """Run the program once, and publish its output to `sink`."""
        is_bundled = self.command[: len(BUNDLED_COMMAND)] == BUNDLED_COMMAND
        environment = self._build_environment(context.state_directory)
        if is_bundled:
            arguments = ["infosys.providers", *self.command[len(BUNDLED_COMMAND) :]]
            environment[DEGRADED_STATUS_VARIABLE] = "1"
        else:
            arguments = [self._find_program(), *self.command[1:]]
            _check_permissions(arguments)
        result = await run_process(
            context.reactor,
            arguments,
            environment,
            is_module=is_bundled,
            timeout=self.timeout,
            max_bytes=self.max_bytes,
        )
        if not is_bundled and result.stdout.size <= _MAX_BLANK_OUTPUT_BYTES and (result.exit_code or result.stderr):
            _raise_start_error(arguments, environment.get("PATH"), result.exec_errno)
        await sink.publish_output(self._build_output(result, is_bundled))

    def _build_environment(self, state_directory: Path | None) -> dict[str, str]:
        environment = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        with suppress(KeyError):
            user = pwd.getpwuid(os.getuid())
            environment |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
        if state_directory:
            environment["XDG_STATE_HOME"] = str(state_directory)
        return environment | dict(self.environment)

    def _find_program(self) -> str:
        name = self.command[0]
        path = shutil.which(name, path=dict(self.environment).get("PATH"))
        if path:
            return os.path.abspath(path)
        if os.path.exists(name):
            raise SourceError("not executable; chmod +x it", name, code=SourceErrorCode.NOT_EXECUTABLE)
        raise SourceError("no such program", name, code=SourceErrorCode.PROGRAM_NOT_FOUND)

    def _build_output(self, result: ProcessResult, is_bundled: bool) -> FeedOutput:
        is_new_stderr = result.stderr != self._previous_stderr
        self._previous_stderr = result.stderr
        if result.exit_code:
            error = SourceError(f"exit status {result.exit_code}", result.stderr, code=SourceErrorCode.EXIT_STATUS)
            if is_bundled and result.exit_code == DEGRADED_EXIT_STATUS:
                error = SourceError("the service that it describes is failing", result.stderr, code=error.code)
            elif not self.publishes_failed_output:
                raise error
            return build_failed_run_output(b"".join(result.stdout.read_blocks()), error, self.is_plugin)
        output = build_buffered_output(result.stdout, self.is_plugin)
        if result.stderr:
            # The exit status of a pipeline is that of its last command, so a failed first command shows only here.
            cause = "printed no entry, and an error on stderr"
            output.error_if_empty = SourceError(cause, result.stderr, code=SourceErrorCode.EMPTY_OUTPUT)
            if is_new_stderr:
                log.warning("%s wrote to stderr: %s", self.origin, result.stderr)
        return output


def _find_script(arguments: list[str]) -> str | None:
    """Return the script in a command such as `python3 SCRIPT`, or None if the program is not an interpreter."""
    if not _INTERPRETER_NAME.fullmatch(Path(arguments[0]).name):
        return None
    return next(filter(os.path.isfile, arguments[1:]), None)


def _check_permissions(arguments: list[str]) -> None:
    for file in filter(None, (arguments[0], _find_script(arguments))):
        unsafe_permission = find_unsafe_permission(Path(file))
        if unsafe_permission:
            cause = "refused, as other users could change it"
            raise SourceError(cause, unsafe_permission, code=SourceErrorCode.UNSAFE_PERMISSIONS)


def _raise_start_error(arguments: list[str], search_path: str | None, exec_errno: int) -> None:
    """Raise SourceError if a run without output is explained by a defect of the program's file."""
    program = arguments[0]
    script = _find_script(arguments)
    if script:
        error = find_script_error(script, search_path, interpreter=program)
    else:
        error = find_script_error(program, search_path)
    if error:
        raise error
    if exec_errno == errno.ENOENT:
        cause = "its dynamic loader is missing; it was built for another system"
        raise SourceError(cause, program, code=SourceErrorCode.BAD_INTERPRETER)
    if exec_errno:
        detail = f"{program}: {os.strerror(exec_errno)}"
        raise SourceError("could not be started", detail, code=SourceErrorCode.SPAWN_FAILED)
