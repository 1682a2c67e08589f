"""Applies a changed configuration to a running node."""

import logging
from contextlib import suppress

from msgspec.structs import replace
from twisted.internet.task import deferLater

from infosys.config.context import FileBeingWrittenError
from infosys.config.loader import Configuration, NodeOptions, load_configuration
from infosys.config.settings import Settings
from infosys.errors import UserError
from infosys.file_changes import is_being_written
from infosys.server import log_setup, privileges
from infosys.server.node import Node

log = logging.getLogger(__name__)

# These keys need root privileges, or everything in memory depends on them.
RESTART_KEYS = ("listen", "ldaps", "http", "https", "share_port", "user", "state", "pid_file", "schemas", "tls")
# How long to wait for a process that is writing a configuration file, and how often to test it.
WRITER_TIMEOUT_SECONDS = 30
RETRY_SECONDS = 0.25


class Reloader:
    """Reloads the files that `options` name into `node`, which was started with `configuration`."""

    def __init__(self, node: Node, options: NodeOptions, configuration: Configuration) -> None:
        self._node = node
        self._options = options
        self._initial_settings = configuration.settings
        self._current = configuration
        for path in configuration.files:
            is_being_written(path)  # without root privileges, only writes after a first call can be detected

    async def reload_configuration(self) -> None:
        """Read and apply the configuration. An error is logged, and changes nothing."""
        try:
            configuration = await self._load_complete_configuration()
            old_settings = self._node.context.settings
            self._refuse_if_emptied(configuration)
            privileges.check_ownership(configuration.files, old_settings)
            retained_values = _get_retained_values(old_settings, configuration.settings)
            self._node.apply_settings(replace(configuration.settings, **retained_values))
        except (UserError, OSError) as error:
            log.error("not reloaded, so the old settings stay: %s", error)
            return
        self._current = configuration
        log_setup.apply_log_settings(configuration.settings.log)
        for warning in configuration.warnings:
            log.warning("%s", warning)
        for key in (*retained_values, *self._get_changed_startup_keys(configuration.settings)):
            log.warning("the change to '%s' takes a restart", key)
        log.info("reloaded")

    async def _load_complete_configuration(self) -> Configuration:
        for _ in range(round(WRITER_TIMEOUT_SECONDS / RETRY_SECONDS)):
            with suppress(FileBeingWrittenError):
                return load_configuration(self._options)
            await deferLater(self._node.context.reactor, RETRY_SECONDS)
        return load_configuration(self._options)

    def _refuse_if_emptied(self, configuration: Configuration) -> None:
        """A file that has lost all its content is far more often a failed edit than a request to serve nothing."""
        for path in configuration.empty_files:
            if path in self._current.files and path not in self._current.empty_files:
                raise UserError(f"{path} is now empty; restart the node if that is intended")
        if configuration.is_default_node and not self._current.is_default_node:
            raise UserError("the configuration has no source any more; restart the node if that is intended")

    def _get_changed_startup_keys(self, settings: Settings) -> list[str]:
        """Return the keys inside sections that are read only at the start, and that differ in `settings`."""
        changed_keys = []
        if settings.log.file != self._initial_settings.log.file:
            changed_keys.append("log.file")
        if settings.pull.concurrency != self._initial_settings.pull.concurrency:
            changed_keys.append("pull.concurrency")
        return changed_keys


def _get_retained_values(old_settings: Settings, new_settings: Settings) -> dict[str, object]:
    """Return the old value of each changed key that only a restart can apply."""
    values = {
        key: getattr(old_settings, key)
        for key in RESTART_KEYS
        if getattr(old_settings, key) != getattr(new_settings, key)
    }
    if "listen" in values and new_settings.register != old_settings.register:
        values["register"] = old_settings.register  # a new registration may name the port that is not open yet
    return values
