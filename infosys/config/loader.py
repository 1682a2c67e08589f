"""Builds a node's settings from the Globus or BDII files, the YAML file and the options, in rising precedence."""

import os
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs
from msgspec.structs import replace

from infosys import yamlfile
from infosys.config import bdii, globus
from infosys.config.context import ReadContext
from infosys.config.resource_node import add_batch_provider, connect_glue_providers
from infosys.config.settings import (
    Address,
    GiisSettings,
    GrisSettings,
    LdapUrl,
    LogSettings,
    Name,
    ProviderSettings,
    PullSettings,
    RegistrationSettings,
    Settings,
    SiteSettings,
    TlsSettings,
    TopSettings,
)
from infosys.errors import UserError, describe_error
from infosys.hostname import is_loopback
from infosys.ldap.url import Url

DEFAULT_HTTP_ADDRESS = Address("127.0.0.1:8135")
SYSTEM_STATE_DIRECTORY = Path("/var/lib/infosys")

# The value of `state` until a file or an option sets it. It distinguishes an absent key from `state: null`.
_UNSET_STATE = Path()


@dataclass(frozen=True)
class NodeOptions:
    """The unparsed command-line options of `serve` and `check`."""

    config: Path | None = None
    ldif: tuple[Path, ...] = ()
    batch: str | None = None
    globus_etc: Path | None = None
    bdii_conf: Path | None = None
    site: str | None = None
    site_urls: tuple[Path, ...] = ()
    top_urls: tuple[Path, ...] = ()
    interval: str | float | None = None
    hold: str | float | None = None
    replica_of: tuple[str, ...] = ()
    listen: tuple[str, ...] = ()
    http: tuple[str, ...] = ()
    state: Path | None = None
    user: str | None = None
    log_level: str | None = None
    log_format: str | None = None
    schema: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Configuration:
    """The result of one load."""

    settings: Settings
    files: tuple[Path, ...] = ()  # every configuration file that was read
    warnings: tuple[str, ...] = ()
    empty_files: tuple[Path, ...] = ()  # the members of `files` that have no setting
    is_default_node: bool = False  # no source was configured


def load_configuration(options: NodeOptions, context: ReadContext | None = None) -> Configuration:
    """Read every file that `options` name, through `context`. Raises UserError for any error, also a missing file."""
    context = context or ReadContext()
    try:
        settings = _apply_options(options, _read_files(options, context))
        for path in (*settings.source_paths, *settings.schemas):
            path.stat()
        is_default_node = not (options.batch or _has_source(settings))
        if not _has_source(settings) and not (options.config or options.listen or options.http):
            settings = replace(settings, http=(DEFAULT_HTTP_ADDRESS,))
        if is_default_node:
            settings = _add_default_sources(settings)
        _validate_addresses(settings, context)
        settings = add_batch_provider(settings, options.config, options.batch)
        settings = connect_glue_providers(settings)
    except OSError as error:
        raise UserError(describe_error(error)) from None
    _validate_vo_names(settings)
    if (settings.ldaps or settings.https) and not settings.tls:
        settings = replace(settings, tls=TlsSettings())
    if settings.state is _UNSET_STATE:
        settings = _set_default_state(settings)
    return Configuration(
        settings,
        files=tuple(dict.fromkeys(context.files)),
        warnings=tuple(context.warnings),
        empty_files=tuple(context.empty_files),
        is_default_node=is_default_node,
    )


def _read_files(options: NodeOptions, context: ReadContext) -> Settings:
    settings = Settings(state=_UNSET_STATE)
    if options.globus_etc:
        settings = globus.read_globus_files(options.globus_etc.absolute(), settings, context)
    if options.bdii_conf:
        settings = bdii.read_bdii_conf(options.bdii_conf.absolute(), settings, context)
    if options.config:
        settings = _read_yaml_file(options.config, settings, context)
    return settings


def _read_yaml_file(path: Path, base: Settings, context: ReadContext) -> Settings:
    context.read_text(path.absolute())
    settings = yamlfile.load_file(path, Settings, base=base)
    if not settings.gris or (base.gris and settings.gris.providers is base.gris.providers):
        return settings
    providers = tuple(_resolve_command(provider, path) for provider in settings.gris.providers)
    return replace(settings, gris=replace(settings.gris, providers=providers))


def _resolve_command(provider: ProviderSettings, config_path: Path) -> ProviderSettings:
    """Split a command that is one string, and resolve a program path against the directory of `config_path`."""
    program, *arguments = provider.command
    if not arguments:
        try:
            program, *arguments = shlex.split(program)
        except ValueError:
            raise UserError(f"{config_path}: a quotation mark is not closed in the command {program!r}") from None
    if "/" in program:
        program = str(config_path.absolute().parent / os.path.expanduser(program))
    return replace(provider, command=(program, *arguments))


def _apply_options(options: NodeOptions, settings: Settings) -> Settings:
    times = _parse_section_options(PullSettings, "--", interval=options.interval, hold=options.hold)
    log_options = _parse_section_options(LogSettings, "--log-", level=options.log_level, format=options.log_format)
    overrides: dict[str, Any] = {
        "ldif": _make_absolute(options.ldif),
        "schemas": _make_absolute(options.schema),
        "replica_of": tuple(yamlfile.parse_scalar(url, LdapUrl, "--replica-of") for url in options.replica_of),
        "listen": tuple(yamlfile.parse_scalar(address, Address, "--listen") for address in options.listen),
        "http": tuple(yamlfile.parse_scalar(address, Address, "--http") for address in options.http),
        "user": options.user,
        "site": _apply_site_options(options, settings.site),
        "pull": replace(settings.pull, **times),
        "log": replace(settings.log, **log_options),
    }
    if options.state:
        overrides["state"] = options.state.absolute()
    if options.top_urls:
        overrides["top"] = replace(settings.top or TopSettings(), urls=_make_absolute(options.top_urls))
    if settings.bdii:
        overrides["bdii"] = replace(settings.bdii, **times)
    return replace(settings, **{key: value for key, value in overrides.items() if value})


def _apply_site_options(options: NodeOptions, site: SiteSettings | None) -> SiteSettings | None:
    if options.site is not None:
        name = yamlfile.parse_scalar(options.site, Name, "--site")
        site = replace(site, name=name) if site else SiteSettings(name=name)
    if not options.site_urls:
        return site
    if not site:
        raise UserError("--site-urls needs the site's name: add --site NAME")
    return replace(site, urls=_make_absolute(options.site_urls))


def _make_absolute(paths: tuple[Path, ...]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(path.absolute() for path in paths))


def _parse_section_options(section: type[PullSettings | LogSettings], prefix: str, **values: object) -> dict[str, Any]:
    """Convert the `values` that are set to the field types of `section`. An option is named `prefix` + field name."""
    field_types = {field.name: field.type for field in structs.fields(section)}
    return {
        name: yamlfile.parse_scalar(str(value), field_types[name], prefix + name)
        for name, value in values.items()
        if value is not None
    }


def _has_source(settings: Settings) -> bool:
    return any((settings.ldif, settings.gris, settings.bdii, settings.batch)) or _reads_other_nodes(settings)


def _reads_other_nodes(settings: Settings) -> bool:
    return any((settings.giis, settings.site, settings.top, settings.replica_of))


def _add_default_sources(settings: Settings) -> Settings:
    """Add this host's GRIS, registered with a site GIIS in the same process."""
    giis = GiisSettings()
    registrations = settings.register
    if settings.listen:
        address = settings.listen[0]
        url = Url(address.reachable_host, address.port, f"Mds-Vo-name={giis.name},o=grid")
        registrations = (RegistrationSettings(giis=LdapUrl(url)), *registrations)
    return replace(settings, gris=GrisSettings(), giis=(giis,), register=registrations)


def _set_default_state(settings: Settings) -> Settings:
    """Give a state directory to a node that has data to lose: pulled entries, GRRP messages or batch history."""
    accepts_invitations = bool(settings.gris and settings.gris.invitations)
    if not (_reads_other_nodes(settings) or settings.batch or accepts_invitations):
        return replace(settings, state=None)
    directory = _get_state_root() / str(settings.all_addresses[0].port)
    return replace(settings, state=directory.absolute(), is_default_state=True)


def _get_state_root() -> Path:
    if os.environ.get("STATE_DIRECTORY"):
        # systemd separates several directories with colons.
        return Path(os.environ["STATE_DIRECTORY"].partition(":")[0])
    if os.environ.get("XDG_STATE_HOME"):
        return Path(os.environ["XDG_STATE_HOME"], "infosys")
    if os.getuid() == 0:
        return SYSTEM_STATE_DIRECTORY
    return Path(os.path.expanduser("~/.local/state/infosys"))


def _validate_addresses(settings: Settings, context: ReadContext) -> None:
    if not settings.all_addresses:
        raise UserError("there is no address to listen on; set 'listen'")
    for address, count in Counter(settings.all_addresses).items():
        if count > 1:
            raise UserError(f"the address {address} is given twice")
    if not all(is_loopback(address.host) for address in settings.ldap_addresses):
        return
    for host in dict.fromkeys(registration.giis.parsed.host for registration in settings.register):
        if not is_loopback(host):
            context.add_warning(
                f"LDAP is on loopback only, so the GIIS at {host} may not reach this node; see --listen"
            )


def _validate_vo_names(settings: Settings) -> None:
    for name, count in Counter(name.lower() for name in settings.vo_names).items():
        if count > 1:
            raise UserError(f"the GRIS and each GIIS need distinct names, but two are called {name!r}")
