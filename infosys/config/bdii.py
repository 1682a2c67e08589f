"""Reads bdii.conf, and the files that BDII's start scripts and its slapd read with it."""

import os
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from infosys.config import arc, bdii_scripts, shell
from infosys.config.context import LocatedValue, ReadContext
from infosys.config.settings import Address, BdiiSettings, Host, Period, Port, Seconds, Settings
from infosys.errors import UserError
from infosys.paths import is_directory, is_file
from infosys.yamlfile import suggest_choice

SYSTEM_CONF = Path("/etc/bdii/bdii.conf")
DEFAULT_PORT = 2170
# BDII ships with the level ERROR, which would hide the diagnostics about a provider's data.
_LOG_LEVELS = {"critical": "error", "error": "warning", "warning": "warning", "info": "info", "debug": "debug"}
# OpenLDAP's general schemas, which no grid data uses, and the schemas that are bundled.
_STOCK_SCHEMA = re.compile(r"(?i)(core|cosine|nis|inetorgperson|bdii|glue20|glue-(core|mds|ce|cesebind|se))\.schema")
_INCLUDE = re.compile(r'(?im)^include[ \t]+"?([^"\r\n]+?\.schema)"?[ \t]*\r?$')


class _BdiiConf:
    """The variables of a bdii.conf, on top of those of its start scripts' file."""

    def __init__(self, path: Path, context: ReadContext) -> None:
        self.path = path
        self._variables: shell.Variables = {}
        # A copy of /etc is read like /etc, and a file outside a directory named bdii takes nothing from the system.
        self.etc_directory = path.parent.parent if path.parent.name == "bdii" else path.parent
        start_files = (self.etc_directory / "default/bdii", self.etc_directory / "sysconfig/bdii", path.parent / "bdii")
        for start_file in filter(is_file, start_files):
            shell.read_variables(start_file, self._variables, context)
        shell.read_variables(path, self._variables, context)

    def get_value(self, name: str) -> LocatedValue | None:
        """Return the variable `name`, or None if it is unset or empty."""
        value = self._variables.get(name)
        if not value or not value.text:
            return None
        if re.search("[$`]", value.text):
            raise UserError(f"{value.location}: only a shell can evaluate {value.text!r}; write the value itself")
        return value

    def parse_value(self, name: str, target_type: Any, default: Any = None) -> Any:
        value = self.get_value(name)
        return value.parse_as(target_type) if value else default

    def get_path(self, name: str) -> Path | None:
        value = self.get_value(name)
        return self.path.parent / value.text if value else None

    def require_directory(self, name: str) -> Path:
        value = self.get_value(name)
        if not value:
            raise UserError(f"{self.path}: {name} is not set")
        directory = self.path.parent / value.text
        if not is_directory(directory):
            raise UserError(f"{value.location}: there is no directory {directory}")
        return directory


def read_bdii_conf(path: Path, settings: Settings, context: ReadContext) -> Settings:
    """Return `settings` with the values from the bdii.conf at `path`, so that the node replaces that BDII."""
    conf = _BdiiConf(path, context)
    defaults = BdiiSettings()
    delete_delay = conf.parse_value("BDII_DELETE_DELAY", Seconds, 0)
    bdii = BdiiSettings(
        ldif_dir=conf.require_directory("BDII_LDIF_DIR"),
        provider_dir=conf.require_directory("BDII_PROVIDER_DIR"),
        plugin_dir=conf.require_directory("BDII_PLUGIN_DIR"),
        interval=conf.parse_value("BDII_BREATHE_TIME", Seconds, defaults.interval) or 1,
        timeout=conf.parse_value("BDII_READ_TIMEOUT", Period, defaults.timeout),
        hold=delete_delay or defaults.hold,
    )
    var_directory = conf.get_path("BDII_VAR_DIR")
    settings = replace(
        settings,
        bdii=bdii,
        listen=_get_listen_addresses(conf),
        user=conf.parse_value("BDII_USER", str),
        state=var_directory / "infosys" if var_directory else settings.state,
        pid_file=_get_pid_file(conf),
        schemas=_read_custom_schemas(conf, context),
        delete_delay=delete_delay,
        pull=replace(settings.pull, interval=bdii.interval, hold=delete_delay or None),
        log=replace(settings.log, level=_get_log_level(conf), file=conf.get_path("BDII_LOG_FILE")),
    )
    settings = arc.adapt_to_arc(settings, path.parent, context)
    settings = bdii_scripts.replace_stock_scripts(settings, conf.etc_directory, path.parent, context)
    if settings.stock_service_record:
        # The stock service provider sources bdii.conf last.
        settings = replace(settings, service_host=conf.parse_value("BDII_HOST", Host, settings.service_host))
    return settings


def _get_pid_file(conf: _BdiiConf) -> Path | None:
    pid_file = conf.get_path("BDII_PID_FILE")
    if pid_file:
        return pid_file
    run_directory = conf.get_path("BDII_RUN_DIR")
    if not run_directory and conf.path == SYSTEM_CONF:
        run_directory = Path("/run/bdii")
    return run_directory / "bdii-update.pid" if run_directory else None


def _get_listen_addresses(conf: _BdiiConf) -> tuple[Address, ...]:
    port = conf.parse_value("SLAPD_PORT", Port) or conf.parse_value("BDII_PORT", Port, DEFAULT_PORT)
    hosts = [conf.get_value("SLAPD_HOST") or LocatedValue("0.0.0.0", "")]
    if conf.parse_value("BDII_IPV6_SUPPORT", bool):
        hosts.append(conf.get_value("SLAPD_HOST6") or LocatedValue("::", ""))
    addresses = []
    for host in hosts:
        host_text = f"[{host.text.strip('[]')}]" if ":" in host.text else host.text
        addresses.append(LocatedValue(f"{host_text}:{port}", host.location).parse_as(Address))
    return tuple(dict.fromkeys(addresses))


def _get_log_level(conf: _BdiiConf) -> str:
    level = conf.get_value("BDII_LOG_LEVEL")
    if not level:
        return "info"
    if level.text.lower() not in _LOG_LEVELS:
        hint = suggest_choice(level.text, list(_LOG_LEVELS))
        raise UserError(f"{level.location}: unknown level {level.text!r}; {hint}")
    return _LOG_LEVELS[level.text.lower()]


def _read_custom_schemas(conf: _BdiiConf, context: ReadContext) -> tuple[Path, ...]:
    """Return the schema files that the slapd configuration includes, except the stock ones."""
    configured_path = Path(os.environ["SLAPD_CONF"]) if os.environ.get("SLAPD_CONF") else conf.get_path("SLAPD_CONF")
    path = configured_path or conf.path.parent / "bdii-slapd.conf"
    try:
        text = context.read_text(path)
    except OSError as error:
        # The file contains a password, so often only root can read it.
        if configured_path or not isinstance(error, FileNotFoundError):
            context.add_warning(f"{path}: {error.strerror}; the custom schemas that it includes are not loaded")
        return ()
    schemas = (path.parent / name for name in _INCLUDE.findall(text))
    return tuple(schema for schema in schemas if not _STOCK_SCHEMA.fullmatch(schema.name))
