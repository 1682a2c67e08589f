"""Builds the specs of sources on this host: providers, plugins, LDIF files and the node's own entries."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from infosys.config.context import make_unique_name
from infosys.config.settings import (
    BUNDLED_COMMAND,
    BdiiSettings,
    Dn,
    GrisSettings,
    ProviderSettings,
    Settings,
    SiteSettings,
)
from infosys.ldap.dn import DnNormalizer
from infosys.ldap.ldif import format_record
from infosys.sources import self_description
from infosys.sources.feeds.file import FileFeed, GeneratedFeed
from infosys.sources.feeds.program import ProgramFeed
from infosys.sources.file_watcher import FileSignatures, FileWatcher, select_source_files
from infosys.sources.identity import NodeIdentity, get_vo_suffix
from infosys.sources.spec import Precedence, SourceSpec, SourceType, build_ldif_output

FILE_HOLD_SECONDS = 3600
SELF_DESCRIPTION_PERIOD_SECONDS = 300
_HOST_HOLD_SECONDS = 600
_BDII_LDIF_LABEL = "static"


class HostProvider(NamedTuple):
    name: str
    rdn_prefix: str  # of its subtree, below the host entry
    cache_seconds: int


HOST_PROVIDERS = (
    HostProvider("merged", "", 60),
    HostProvider("cpu", "Mds-Device-Group-name=processors,", 60),
    HostProvider("mem", "Mds-Device-Group-name=memory,", 60),
    HostProvider("fs", "Mds-Device-Group-name=filesystems,", 900),
    HostProvider("net", "Mds-Device-Group-name=networks,", 900),
    HostProvider("os", "Mds-Software-deployment=operating system,", 43200),
    HostProvider("mds", "Mds-Software-deployment=MDS,", 43200),
)


def build_suffix_specs(settings: Settings) -> Iterator[SourceSpec]:
    """Yield a source for the suffix entry of the GRIS and of each GIIS in `settings`."""
    for vo_name in settings.vo_names:
        ldif = format_record(get_vo_suffix(vo_name), [("objectClass", "GlobusStub")])
        yield SourceSpec(
            name=f"suffix/{vo_name}",
            source_type=SourceType.STUB,
            feed=GeneratedFeed(partial(build_ldif_output, ldif), ldif),
            rank=(Precedence.STUB, 0),
            period_seconds=math.inf,
        )


def build_gris_specs(settings: Settings, identity: NodeIdentity, normalizer: DnNormalizer) -> Iterator[SourceSpec]:
    """Yield a source for each GRIS provider in `settings`. The host providers describe the node `identity`."""
    gris = settings.gris
    if not gris:
        return
    host_providers = _build_host_providers(gris, identity) if gris.host_providers else []
    name_counts: dict[str, int] = {}
    for index, provider in enumerate([*host_providers, *gris.providers]):
        command = provider.command
        if _get_bundled_name(command) == "mds":
            command += _build_mds_arguments(command, gris, settings, identity)
        name = provider.name or Path(_get_bundled_name(command) or command[0]).name
        subtrees = provider.subtree or (get_vo_suffix(gris.name), "o=glue")
        yield SourceSpec(
            name=make_unique_name(name.replace("/", "_"), name_counts),
            source_type=SourceType.PROVIDER,
            feed=ProgramFeed(
                command=command,
                timeout=provider.timelimit,
                max_bytes=settings.limits.source_bytes,
                environment=tuple(provider.environment.items()),
            ),
            rank=(Precedence.GRIS, index),
            period_seconds=provider.cachetime,
            on_demand=True,
            subtrees=tuple(map(normalizer.normalize, subtrees)),
            max_entries=provider.sizelimit,
            hold_seconds=provider.hold,
            is_persistent=True,
        )


def _get_bundled_name(command: tuple[str, ...]) -> str | None:
    """Return NAME for the command `infosys provide NAME ...`, and None for any other."""
    if command[: len(BUNDLED_COMMAND)] == BUNDLED_COMMAND and len(command) > len(BUNDLED_COMMAND):
        return command[len(BUNDLED_COMMAND)]
    return None


def _build_host_providers(gris: GrisSettings, identity: NodeIdentity) -> Iterator[ProviderSettings]:
    host_dn = f"Mds-Host-hn={identity.hostname},{get_vo_suffix(gris.name)}"
    for name, rdn_prefix, cache_seconds in HOST_PROVIDERS:
        if name == "mds" and not identity.addresses:
            continue  # it describes the LDAP service
        lifetimes = ("-validto-secs", str(cache_seconds), "-keepto-secs", str(cache_seconds + _HOST_HOLD_SECONDS))
        yield ProviderSettings(
            command=(*BUNDLED_COMMAND, name, "-dn", host_dn, *lifetimes),
            subtree=(Dn(rdn_prefix + host_dn),),
            cachetime=cache_seconds,
        )


def _build_mds_arguments(
    command: tuple[str, ...], gris: GrisSettings, settings: Settings, identity: NodeIdentity
) -> tuple[str, ...]:
    """Return the options that `command` lacks. Globus's grid-info-mds-core read these from the server's files."""
    values_by_option = {
        "-port": [str(address.port) for address in identity.addresses[:1]],
        "-contact": [gris.contact] if gris.contact else [],
        "-suffix": [get_vo_suffix(vo_name) for vo_name in settings.vo_names],
    }
    arguments: list[str] = []
    for option, values in values_by_option.items():
        if option not in command:
            for value in values:
                arguments += [option, value]
    return tuple(arguments)


def build_self_description_specs(
    settings: Settings, identity: NodeIdentity, start_time: float, get_time: Callable[[], float]
) -> Iterator[SourceSpec]:
    """Yield the sources that describe the site and the node `identity`, which has run since `start_time`."""

    def build_spec(name: str, build_ldif: Callable[[float], bytes], inputs: object, rank: Precedence) -> SourceSpec:
        return SourceSpec(
            name=name,
            source_type=SourceType.BUILT_IN,
            feed=GeneratedFeed(lambda: build_ldif_output(build_ldif(get_time())), inputs),
            rank=(rank, 0),
            period_seconds=SELF_DESCRIPTION_PERIOD_SECONDS,
        )

    site = settings.site
    if site and site.publish:
        # An entry that has only the site's name must not hide a fuller one from a resource.
        has_only_name = replace(site, urls=(), policy=None, third_parties=()) == SiteSettings(name=site.name)
        rank = Precedence.STUB if has_only_name else Precedence.SELF_DESCRIPTION
        yield build_spec("own/site", partial(self_description.build_site_ldif, site), site, rank)
    has_service_record = settings.service_record
    if has_service_record is None:
        has_service_record = bool(settings.site or settings.top)
    if has_service_record:
        build_ldif = partial(self_description.build_service_ldif, settings, identity.hostname, start_time)
        yield build_spec("own/service", build_ldif, settings, Precedence.SELF_DESCRIPTION)


def get_ldif_paths(settings: Settings) -> dict[str, Path]:
    """Return the LDIF files and directories of `settings` in order of precedence, by the prefix of source names."""
    paths = {("ldif" if number == 1 else f"ldif{number}"): path for number, path in enumerate(settings.ldif, 1)}
    if settings.bdii and settings.bdii.ldif_dir:
        paths[_BDII_LDIF_LABEL] = settings.bdii.ldif_dir
    return paths


def build_file_specs(settings: Settings, watchers: Mapping[str, FileWatcher]) -> list[SourceSpec]:
    """Return a source for each file that `watchers` see. Their keys are those of `get_ldif_paths`."""
    specs: list[SourceSpec] = []
    for label, watcher in watchers.items():
        bdii = settings.bdii if label == _BDII_LDIF_LABEL else None
        if str(watcher.path) in watcher.signatures:
            paths = [watcher.path]
        else:
            paths = select_source_files(watcher.signatures, bdii.skip if bdii else ())
        for path in paths:
            spec = SourceSpec(
                name=f"{label}/{path.name}",
                source_type=SourceType.FILE,
                feed=FileFeed(path, settings.limits.source_bytes, watcher.signatures[str(path)]),
                rank=(Precedence.FILE, len(specs)),
                period_seconds=math.inf,
                hold_seconds=FILE_HOLD_SECONDS,
                delete_delay=settings.delete_delay if bdii else 0,
            )
            specs.append(spec)
    return specs


def build_program_specs(
    settings: Settings, bdii: BdiiSettings, source_type: SourceType, signatures: FileSignatures
) -> Iterator[SourceSpec]:
    """Yield a source for each program in `signatures`, which lists the directory of `bdii` for `source_type`."""
    is_plugin = source_type == SourceType.PLUGIN
    for index, path in enumerate(select_source_files(signatures, bdii.skip)):
        yield SourceSpec(
            name=f"{source_type}/{path.name}",
            source_type=source_type,
            feed=ProgramFeed(
                command=(str(path.absolute()),),
                timeout=bdii.timeout,
                max_bytes=settings.limits.source_bytes,
                environment=tuple(bdii.environment.items()),
                publishes_failed_output=True,
                is_plugin=is_plugin,
                signature=signatures[str(path)],
            ),
            rank=(Precedence.PLUGIN if is_plugin else Precedence.PROVIDER, index),
            period_seconds=bdii.interval,
            hold_seconds=bdii.hold,
            delete_delay=settings.delete_delay,
            is_persistent=True,
        )
