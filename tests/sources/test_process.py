"""The node's side of the supervisor protocol, with the events in a chosen order."""

import signal
from unittest.mock import Mock

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.error import ProcessDone, ProcessTerminated
from twisted.internet.task import Clock
from twisted.python.failure import Failure

from infosys.sources.feeds.process import run_process
from infosys.sources.feeds.supervisor import STATUS_DESCRIPTOR
from infosys.sources.spec import SourceErrorCode


class SpawnRecorder(Clock):
    def spawnProcess(self, protocol, *arguments, **options):
        self.protocol = protocol
        protocol.makeConnection(Mock())


@pytest.fixture
def protocol():
    reactor = SpawnRecorder()
    run = run_process(reactor, ["/provider"], {}, is_module=False, timeout=10, max_bytes=1000)
    results = []
    Deferred.fromCoroutine(run).addBoth(results.append)
    reactor.protocol.results = results
    return reactor.protocol


def test_failed_exec_waits_for_exit_status(protocol):
    protocol.childDataReceived(STATUS_DESCRIPTOR, b"errno 2\n")
    protocol.outConnectionLost()
    protocol.transport.closeStdin.assert_not_called()
    protocol.childDataReceived(STATUS_DESCRIPTOR, b"exit 127\n")
    protocol.transport.closeStdin.assert_called_once()
    protocol.processEnded(Failure(ProcessDone(0)))
    [result] = protocol.results
    assert (result.exit_code, result.exec_errno) == (127, 2)


def test_run_without_exit_status_is_not_successful(protocol):
    protocol.outConnectionLost()
    protocol.processEnded(Failure(ProcessDone(0)))
    [result] = protocol.results
    assert result.exit_code == 1


def test_run_fails_if_supervisor_is_killed_before_output_ends(protocol):
    """The provider has exited, and one of its children is still printing."""
    protocol.childDataReceived(STATUS_DESCRIPTOR, b"exit 0\n")
    protocol.childDataReceived(1, b"dn: o=grid\n")
    reason = Failure(ProcessTerminated(signal=signal.SIGKILL))
    protocol.processExited(reason)
    protocol.outConnectionLost()  # the node closes the pipes of an exited supervisor
    protocol.processEnded(reason)
    [result] = protocol.results
    assert isinstance(result, Failure)
    assert result.value.code == SourceErrorCode.KILLED_BY_SIGNAL
