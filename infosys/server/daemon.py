"""The life cycle of a server process: start, reload on SIGHUP, stop on SIGTERM, and the notifications to systemd."""

import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from infosys.config.context import FileBeingWrittenError
from infosys.config.loader import Configuration, NodeOptions, load_configuration
from infosys.directory.caller import LOCAL
from infosys.server import log_setup, privileges
from infosys.server.memory import MemoryReclaimer
from infosys.server.node import Node, StartupResources
from infosys.server.reactor import install_reactor
from infosys.server.reload import RETRY_SECONDS, WRITER_TIMEOUT_SECONDS, Reloader

log = logging.getLogger(__name__)


def run_daemon(options: NodeOptions) -> None:
    """Serve the configuration that `options` name, until SIGTERM or SIGINT."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a node to reload
    configuration = _load_complete_configuration(options)

    async def serve_forever(node: Node) -> None:
        reloader = Reloader(node, options, configuration)

        async def reload_node() -> None:
            _notify_systemd(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            await reloader.reload_configuration()
            if node.context.ready:
                _notify_systemd("READY=1")

        def schedule_reload(*_: object) -> None:
            node.context.reactor.callFromThread(lambda: Deferred.fromCoroutine(reload_node()))

        signal.signal(signal.SIGHUP, schedule_reload)
        await node.start()
        MemoryReclaimer(node.context).start()
        _log_ready(node)
        _notify_systemd("READY=1")
        await Deferred()

    run_node(configuration, serve_forever, listens=True)


def run_node(configuration: Configuration, action: Callable[[Node], Awaitable[object]], listens: bool) -> None:
    """Create a node from `configuration`, and run the reactor until `action` returns or a signal stops it.

    The node binds its ports and writes its pid file only if `listens` is true.
    """
    reactor = install_reactor()
    settings = configuration.settings
    account = privileges.find_target_account(settings)
    file_owner = (account.pw_uid, account.pw_gid) if account else None
    log_setup.start_logging(settings.log, file_owner)
    for warning in configuration.warnings:
        log.warning("%s", warning)
    privileges.check_ownership(configuration.files, settings)
    resources = StartupResources(settings)
    pid_descriptor = None
    if listens:
        resources.bind_sockets()
        if settings.pid_file:
            pid_descriptor = _write_pid_file(settings.pid_file, file_owner)
    if account:
        privileges.drop_privileges(account, settings, configuration.files, is_listening=listens)
    node = Node(reactor, settings, resources)
    _tune_interpreter()
    failures: list[Failure] = []

    async def run_action() -> None:
        await action(node)

    def start_action() -> None:
        Deferred.fromCoroutine(run_action()).addErrback(failures.append).addCallback(lambda _: reactor.stop())

    def stop_node() -> None:
        node.stop()
        if pid_descriptor is not None:
            # An empty file means "stopped". The node's user may have no permission to remove it.
            os.ftruncate(pid_descriptor, 0)
        if listens:
            _notify_systemd("STOPPING=1")
            log.info("stopped")

    reactor.callLater(0, start_action)
    reactor.addSystemEventTrigger("before", "shutdown", stop_node)
    reactor.run()
    if failures:
        failures[0].raiseException()


def _load_complete_configuration(options: NodeOptions) -> Configuration:
    """Load the configuration, after waiting for any process that is writing it."""
    deadline = time.monotonic() + WRITER_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileBeingWrittenError):
            return load_configuration(options)
        time.sleep(RETRY_SECONDS)
    return load_configuration(options)


def _tune_interpreter() -> None:
    # The garbage collector does not track entries, but each full collection would traverse the tables that hold them.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    # With the default of 5 ms, a worker thread would delay the reactor that long after each system call.
    sys.setswitchinterval(0.0005)


def _log_ready(node: Node) -> None:
    """Log the `ready:` line at every log level, because scripts wait for it."""
    settings = node.context.settings
    addresses_by_scheme = {
        "ldap": settings.listen,
        "ldaps": settings.ldaps,
        "http": settings.http,
        "https": settings.https,
    }
    urls = [f"{scheme}://{address}" for scheme, addresses in addresses_by_scheme.items() for address in addresses]
    entry_count = node.context.directory.view(LOCAL).count_entries()
    source_count = len(node.context.get_reported_sources())
    message = f"ready: {entry_count} entries from {source_count} sources, on {', '.join(urls)}"
    log.handle(log.makeRecord(log.name, logging.INFO, "", 0, message, (), None))


def _write_pid_file(path: Path, owner: tuple[int, int] | None) -> int | None:
    """Create the pid file `path` with the uid and gid in `owner`, and return its descriptor, or None on failure.

    Other programs read the start time from this file, and A-REX takes its owner for the user that runs the providers.
    A node never reads it, so a file that a crash left behind is harmless.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        os.write(descriptor, b"%d\n" % os.getpid())
        if owner:
            os.fchown(descriptor, *owner)
    except OSError as error:
        log.warning("the pid file is not written: %s", error)
        return None
    return descriptor


def _notify_systemd(state: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]  # the abstract namespace
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.sendto(state.encode(), address)
