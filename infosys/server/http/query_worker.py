"""The process that holds the grid for one query dialect, and forks a process for each query.

No query library can be relied on to stop in time or to bound its memory. A child process with resource limits can be
killed, and the data stays loaded in its parent. A child sees the data as it was at the fork.
"""

import fcntl
import gc
import os
import resource
import signal
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn

import msgspec
import psutil

from infosys.errors import UserError
from infosys.server.http.query_engines import QueryEngine, SqlEngine, XPathEngine, XQueryEngine
from infosys.server.http.query_protocol import (
    CancelQuery,
    Command,
    Completion,
    CreateTables,
    Dialect,
    Output,
    QueryLimits,
    ReplaceSite,
    RunQuery,
)

_MIB = 1024 * 1024
_CHUNK_BYTES = 64 * 1024
_MAX_ERROR_CHARACTERS = 1000
_NICE_INCREMENT = 5
# Saxon's runtime exits with this status when it cannot allocate memory.
_SAXON_FATAL_ERROR_STATUS = 99


def _send_message(connection: Connection, message: object) -> None:
    connection.send_bytes(msgspec.msgpack.encode(message))


def _describe_memory_limit(limits: QueryLimits) -> str:
    return f"the query needs more than {limits.memory_bytes // _MIB} MiB of memory"


def _serve_queries(engine: QueryEngine, worker: Connection, limits: QueryLimits) -> NoReturn:
    """Be the main function of a query's process. It answers the queries from `worker` until it is killed."""
    try:
        gc.disable()  # a collection would copy the pages that are shared with the worker
        inherited_bytes = _get_data_bytes()
        engine.prepare_process()
        # Saxon's garbage collector copies the parsed document, whichever query happens to trigger it.
        document_bytes = _get_data_bytes() - inherited_bytes
        _apply_resource_limits(limits.memory_bytes + document_bytes)
        while True:
            call_id, query = msgspec.msgpack.decode(worker.recv_bytes(), type=tuple[int, RunQuery])
            _answer_query(engine, worker, call_id, query)
    except EOFError, ConnectionError:
        pass
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _get_data_bytes() -> int:
    return psutil.Process().memory_info().data


def _apply_resource_limits(additional_bytes: int) -> None:
    # RLIMIT_DATA counts writable memory. RLIMIT_AS would also count the 32 GB that Saxon only reserves.
    new_limits = {
        resource.RLIMIT_DATA: _get_data_bytes() + additional_bytes,
        resource.RLIMIT_NOFILE: 0,
        resource.RLIMIT_CORE: 0,
    }
    for resource_id, limit in new_limits.items():
        soft_limit, _ = resource.getrlimit(resource_id)
        if soft_limit == resource.RLIM_INFINITY or limit < soft_limit:
            resource.setrlimit(resource_id, (limit, limit))


def _answer_query(engine: QueryEngine, worker: Connection, call_id: int, query: RunQuery) -> None:
    result = bytearray()
    error_message = ""
    signal.setitimer(signal.ITIMER_REAL, query.limits.seconds)
    try:
        for chunk in engine.run_query(query.text, query.result_format):
            result += chunk
            if len(result) > query.limits.result_bytes:
                raise UserError(f"the result is larger than {query.limits.result_bytes // _MIB} MiB; select less data")
    except UserError as error:
        error_message = str(error)[:_MAX_ERROR_CHARACTERS]
    except MemoryError:
        error_message = _describe_memory_limit(query.limits)
    signal.setitimer(signal.ITIMER_REAL, 0)
    if error_message:
        result.clear()
    for offset in range(0, len(result), _CHUNK_BYTES):
        _send_message(worker, Output(call_id, bytes(result[offset : offset + _CHUNK_BYTES])))
    _send_message(worker, Completion(call_id, error_message))


@dataclass(eq=False)
class _QueryProcess:
    pid: int
    connection: Connection
    limits: QueryLimits
    call_id: int = -1  # of its current or last query
    has_current_data: bool = True

    def stop_and_reap(self) -> int:
        """Kill the process if it is running, and return its exit status."""
        os.kill(self.pid, signal.SIGKILL)
        self.connection.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class _Worker:
    def __init__(self, engine: QueryEngine) -> None:
        self._engine = engine
        self._commands = Connection(sys.stdin.fileno(), writable=False)
        self._results = Connection(sys.stdout.fileno(), readable=False)
        self._busy_processes: dict[Connection, _QueryProcess] = {}
        self._idle_process: _QueryProcess | None = None

    def serve_commands(self) -> None:
        """Run until the node closes the pipes."""
        try:
            while True:
                for connection in wait([self._commands, *self._busy_processes]):
                    if connection is self._commands:
                        self._run_command(*msgspec.msgpack.decode(connection.recv_bytes(), type=tuple[int, Command]))
                    elif connection in self._busy_processes:
                        self._forward_message(self._busy_processes[connection])
        except EOFError, OSError:
            self._discard_idle_process()
            for process in self._busy_processes.values():
                process.stop_and_reap()

    def _run_command(self, call_id: int, command: Command) -> None:
        match command:
            case RunQuery():
                self._start_query(call_id, command)
                return
            case CreateTables():
                self._engine = SqlEngine(command.definitions)
            case ReplaceSite():
                self._discard_idle_process()
                for process in self._busy_processes.values():
                    process.has_current_data = False
                self._engine.replace_site(command.site_name, command.rows_by_table)
            case CancelQuery():
                for process in list(self._busy_processes.values()):
                    if process.call_id == command.call_id:
                        self._busy_processes.pop(process.connection).stop_and_reap()
        _send_message(self._results, Completion(call_id))

    def _start_query(self, call_id: int, query: RunQuery) -> None:
        process = self._idle_process or self._fork_process(query.limits)
        self._idle_process = None
        process.call_id = call_id
        self._busy_processes[process.connection] = process
        # If the process has ended, reading from it reports that.
        with suppress(ConnectionError):
            _send_message(process.connection, (call_id, query))

    def _fork_process(self, limits: QueryLimits) -> _QueryProcess:
        worker_end, child_end = Pipe()
        pid = os.fork()
        if pid == 0:
            for connection in (worker_end, self._commands, self._results, *self._busy_processes):
                connection.close()
            _serve_queries(self._engine, child_end, limits)
        child_end.close()
        return _QueryProcess(pid, worker_end, limits)

    def _forward_message(self, process: _QueryProcess) -> None:
        try:
            message = process.connection.recv_bytes()
        except EOFError, OSError:
            del self._busy_processes[process.connection]
            _send_message(self._results, _build_exit_completion(process, process.stop_and_reap()))
            return
        self._results.send_bytes(message)
        if isinstance(msgspec.msgpack.decode(message, type=Output | Completion), Completion):
            del self._busy_processes[process.connection]
            if self._engine.reuses_process and process.has_current_data and self._idle_process is None:
                self._idle_process = process
            else:
                process.stop_and_reap()

    def _discard_idle_process(self) -> None:
        if self._idle_process is not None:
            self._idle_process.stop_and_reap()
            self._idle_process = None


def _build_exit_completion(process: _QueryProcess, exit_status: int) -> Completion:
    if exit_status == -signal.SIGALRM:
        return Completion(process.call_id, f"the query took more than {process.limits.seconds:g} seconds")
    if exit_status == _SAXON_FATAL_ERROR_STATUS:
        return Completion(process.call_id, _describe_memory_limit(process.limits))
    return Completion(process.call_id, exit_status=exit_status)


def _create_engine(dialect: Dialect) -> QueryEngine:
    match dialect:
        case Dialect.XPATH:
            return XPathEngine()
        case Dialect.XQUERY:
            return XQueryEngine()
        case Dialect.SQL:
            return SqlEngine({})  # replaced by the first command, CreateTables


if __name__ == "__main__":
    # A terminal sends these to the node's whole process group. The worker ends when the node closes the pipes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    os.nice(_NICE_INCREMENT)
    with suppress(OSError):  # a buffer for whole sites lets the node continue while the worker loads one
        fcntl.fcntl(sys.stdin, fcntl.F_SETPIPE_SZ, _MIB)
    _Worker(_create_engine(Dialect(sys.argv[1]))).serve_commands()
