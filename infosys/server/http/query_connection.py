"""The node's end of the pipes to a query worker."""

# mypy: allow-untyped-calls

import hashlib
import itertools
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakSet

import msgspec
from twisted.internet.defer import Deferred
from twisted.internet.endpoints import ProcessEndpoint, connectProtocol
from twisted.internet.protocol import connectionDone
from twisted.protocols.basic import Int32StringReceiver
from twisted.python.failure import Failure

from infosys.config.settings import MIB
from infosys.errors import UserError
from infosys.server.http.messages import BusyError
from infosys.server.http.query_protocol import CancelQuery, Command, Completion, Dialect, Output

log = logging.getLogger(__name__)

# Results are buffered until their clients have read them. Above this total, only small results are accepted.
MAX_BUFFERED_BYTES = 256 * MIB
_SMALL_RESULT_BYTES = MIB
_WORKER_MODULE = "infosys.server.http.query_worker"
# Pipes for standard input and output. Standard error is the node's own.
_CHILD_DESCRIPTORS = {0: "w", 1: "r", 2: 2}


class QueryResult:
    """The output of a query. It counts against MAX_BUFFERED_BYTES while it, or an iterator over it, is referenced."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self.size = 0
        self.hash = hashlib.sha256()

    def append_chunk(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self.size += len(chunk)
        self.hash.update(chunk)

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks


class Call(NamedTuple):
    """A command that was sent to the worker."""

    call_id: int
    result: QueryResult
    completed: Deferred[Completion]  # cancelling it cancels the query


class WorkerConnection(Int32StringReceiver):
    transport: Any

    def __init__(self) -> None:
        self.is_closed = False
        self._call_ids = itertools.count()
        self._pending_calls: dict[int, Call] = {}
        self._large_results: WeakSet[QueryResult] = WeakSet()

    def send_command(self, command: Command) -> Call:
        """Send `command`. Raise BusyError if the worker has ended."""
        if self.is_closed:
            raise BusyError("the query process has ended")
        call_id = next(self._call_ids)
        call = Call(call_id, QueryResult(), Deferred(lambda _: self._cancel_call(call_id)))
        self._pending_calls[call_id] = call
        self.sendString(msgspec.msgpack.encode((call_id, command)))
        return call

    def fail_call(self, call: Call, error: UserError) -> None:
        """Cancel `call` in the worker, and raise `error` in the code that waits for it."""
        self._cancel_call(call.call_id)
        call.completed.errback(error)

    def _cancel_call(self, call_id: int) -> None:
        if self._pending_calls.pop(call_id, None):
            self.sendString(msgspec.msgpack.encode((next(self._call_ids), CancelQuery(call_id))))

    def stringReceived(self, string: bytes) -> None:
        message: Output | Completion = msgspec.msgpack.decode(string, type=Output | Completion)
        call = self._pending_calls.get(message.call_id)
        if call is None:
            return
        if isinstance(message, Completion):
            del self._pending_calls[message.call_id]
            call.completed.callback(message)
            return
        call.result.append_chunk(message.chunk)
        if call.result.size > _SMALL_RESULT_BYTES:
            self._large_results.add(call.result)
            if sum(result.size for result in self._large_results) > MAX_BUFFERED_BYTES:
                self.fail_call(call, BusyError("too many large results are waiting to be read"))

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.is_closed = True
        unfinished_calls = list(self._pending_calls.values())
        self._pending_calls.clear()
        if unfinished_calls:
            log.warning("the query process ended with unfinished work: %s", reason.getErrorMessage())
        for call in unfinished_calls:
            if not call.completed.called:
                call.completed.errback(BusyError("the query process has ended"))


async def start_worker(reactor: Any, dialect: Dialect) -> WorkerConnection:
    """Start a worker process for `dialect`, and return the connection to it."""
    arguments = [sys.executable, "-P", "-m", _WORKER_MODULE, dialect.value]
    endpoint = ProcessEndpoint(reactor, sys.executable, arguments, os.environ, childFDs=_CHILD_DESCRIPTORS)
    connection = WorkerConnection()
    await connectProtocol(endpoint, connection)
    return connection
