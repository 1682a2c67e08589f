"""Runs a process under `supervisor.py` and collects its output, within a timeout and a size limit."""

import os
import sys
from dataclasses import dataclass
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.error import ProcessTerminated
from twisted.internet.protocol import ProcessProtocol
from twisted.python.failure import Failure

from infosys.runtime.timer import Timer
from infosys.sources.feeds import supervisor
from infosys.sources.output_buffer import OutputBuffer
from infosys.sources.spec import SourceError, SourceErrorCode

STDERR_TAIL_BYTES = 2000  # the cause of a failure is usually at the end
_STDOUT, _STDERR = 1, 2
# After the supervisor exits, stderr closes at once unless a process that could not be killed holds it open.
_STDERR_CLOSE_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class ProcessResult:
    stdout: OutputBuffer
    stderr: str
    exit_code: int
    exec_errno: int  # why exec failed, or 0


async def run_process(
    reactor: Any, arguments: list[str], environment: dict[str, str], *, is_module: bool, timeout: float, max_bytes: int
) -> ProcessResult:
    """Run a program, or with `is_module` a Python module, and end all of its descendants.

    `arguments` starts with the program's path or the module's name. Raises SourceError if the process runs for more
    than `timeout` seconds, prints more than `max_bytes` or is killed by a signal. Cancellation ends the process.
    """
    if is_module:
        command = [sys.executable, "-I", supervisor.__file__, "module", *arguments]
    else:
        command = [sys.executable, "-I", "-S", supervisor.__file__, "program", *arguments]
        environment = {supervisor.ENVIRONMENT_PREFIX + name: value for name, value in environment.items()}
        if "LD_LIBRARY_PATH" in os.environ:  # Python itself may need it
            environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    protocol = _SupervisorProtocol(reactor, timeout, max_bytes)
    descriptors = {0: "w", _STDOUT: "r", _STDERR: "r", supervisor.STATUS_DESCRIPTOR: "r"}
    try:
        reactor.spawnProcess(protocol, sys.executable, command, environment, childFDs=descriptors)
    except (OSError, ValueError, TypeError) as error:
        raise SourceError("could not be started", str(error), code=SourceErrorCode.SPAWN_FAILED) from None
    return await protocol.result


class _SupervisorProtocol(ProcessProtocol):
    """A run ends when the provider has exited and its stdout is closed. Its children can delay the second."""

    transport: Any

    def __init__(self, reactor: Any, timeout: float, max_bytes: int) -> None:
        self.result = Deferred[ProcessResult](lambda cancelled_result: self._stop_provider())
        self._timeout = timeout
        self._max_bytes = max_bytes
        self._timer = Timer(reactor)
        self._stdout = OutputBuffer()
        self._stderr_tail = b""
        self._status_text = b""
        self._is_stdout_closed = False

    def connectionMade(self) -> None:
        cause = f"timed out after {self._timeout:g} s"
        self._timer.schedule(self._timeout, lambda: self._fail_run(cause, SourceErrorCode.PROGRAM_TIMEOUT))

    def childDataReceived(self, childFD: int, data: bytes) -> None:
        if self.result.called:
            return
        if childFD == _STDOUT:
            self._stdout.append(data)
            if self._stdout.size > self._max_bytes:
                self._fail_run(f"printed more than {self._max_bytes} bytes", SourceErrorCode.OUTPUT_TOO_LARGE)
        elif childFD == _STDERR:
            self._stderr_tail = (self._stderr_tail + data)[-STDERR_TAIL_BYTES:]
        else:
            self._status_text += data
            self._stop_if_finished()

    def outConnectionLost(self) -> None:
        self._is_stdout_closed = True
        self._stop_if_finished()

    def processExited(self, reason: Failure) -> None:
        self._timer.schedule(_STDERR_CLOSE_SECONDS, self.transport.loseConnection)

    def processEnded(self, reason: Failure) -> None:
        self._timer.cancel()
        if self.result.called:
            return
        status = self._parse_status()
        # If the supervisor itself has failed, the output may be truncated even after the provider's `exit 0`.
        if reason.check(ProcessTerminated) or not self._has_provider_exited():
            supervisor_status: Any = reason.value
            status = {"signal": supervisor_status.signal or 0, "exit": supervisor_status.exitCode or 1}
        if status.get("signal"):
            self._fail_run(f"killed by signal {status['signal']}", SourceErrorCode.KILLED_BY_SIGNAL)
            return
        result = ProcessResult(
            stdout=self._stdout,
            stderr=self._decode_stderr(),
            exit_code=status["exit"],
            exec_errno=status.get("errno", 0),
        )
        self.result.callback(result)

    def _parse_status(self) -> dict[str, int]:
        return {name: int(number) for name, number in map(str.split, self._status_text.decode().splitlines())}

    def _has_provider_exited(self) -> bool:
        """The line `errno` does not count: the provider writes it before it exits."""
        return not self._parse_status().keys().isdisjoint({"exit", "signal"})

    def _stop_if_finished(self) -> None:
        if self._is_stdout_closed and self._has_provider_exited():
            self._stop_provider()

    def _stop_provider(self) -> None:
        """Tell the supervisor to end the remaining processes."""
        self.transport.closeStdin()

    def _fail_run(self, cause: str, code: SourceErrorCode) -> None:
        if not self.result.called:
            self._stop_provider()
            self.result.errback(SourceError(cause, self._decode_stderr(), code=code))

    def _decode_stderr(self) -> str:
        return self._stderr_tail.decode(errors="replace").strip()
