"""Configures a node that describes a compute or storage element, so that both a GIIS and a site BDII can pull it.

A GIIS searches the suffix of the GRIS, and a site BDII searches `Mds-Vo-name=resource`. The GLUE 1.3 entries are stored
once, under the GRIS, and `resource` is an alias for them. A node that has other entries under `resource` cannot use
the alias, and stores them under both.
"""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from infosys import yamlfile
from infosys.config.scripts import list_program_files, read_script_head
from infosys.config.settings import BUNDLED_COMMAND, Dn, Filter, GrisSettings, ProviderSettings, SearchAlias, Settings
from infosys.errors import UserError

CACHE_SECONDS = 30

_GLUE_PROVIDERS = frozenset({"batch", "storage"})
_RESOURCE_SUFFIX = Dn("Mds-Vo-name=resource,o=grid")
_RESOURCE_GROUP = Dn("GLUE2GroupID=resource,o=glue")
# The schemas of a stock BDII have no MDS-2 hosts or job queues, so it would reject those entries.
_WITHOUT_MDS_ENTRIES = Filter("(|(!(objectClass=Mds))(Mds-Vo-name=*))")
# The provider needs this long after its own timeout to publish the queues as closed.
_EXIT_MARGIN_SECONDS = 5
_BATCH_VARIABLE_PREFIXES = ("SLURM_", "SGE_", "CONDOR_", "_CONDOR_", "LSF_", "LSB_", "PBS_")
_BATCH_CALL = re.compile(rb"(?m)^[^#\n]*\binfosys(?:['\"]?\s+provide|\.providers)\s+batch\b")


def add_batch_provider(settings: Settings, config_path: Path | None, system_option: str | None) -> Settings:
    """Return `settings` with the batch provider, if the file `config_path` has a `batch` section or `--batch` is set.

    `system_option` is the value of `--batch`. The provider is not added if the node already runs it.
    """
    if not (settings.batch or system_option):
        return settings
    gris = settings.gris or GrisSettings()
    if "batch" in map(_get_bundled_name, gris.providers) or _has_batch_script(settings):
        return settings
    provider = _build_batch_provider(config_path if settings.batch else None, system_option)
    return replace(settings, gris=replace(gris, providers=(*gris.providers, provider)), batch=True)


def connect_glue_providers(settings: Settings) -> Settings:
    """If the GRIS in `settings` runs the batch or storage provider, give it the node's names, and add the aliases."""
    gris = settings.gris
    if not gris or _GLUE_PROVIDERS.isdisjoint(map(_get_bundled_name, gris.providers)):
        return settings
    uses_alias = gris.name.lower() != "resource" and not _has_resource_entries(settings)
    providers = tuple(_connect_provider(provider, settings, gris.name, uses_alias) for provider in gris.providers)
    # The stock pull of a site BDII derives its GLUE 2 base from the name in a listed URL.
    aliases = [SearchAlias(base=Dn(f"GLUE2DomainID={gris.name},o=glue"), target=_RESOURCE_GROUP)]
    if uses_alias:
        gris_suffix = Dn(f"Mds-Vo-name={gris.name},o=grid")
        aliases.append(SearchAlias(base=_RESOURCE_SUFFIX, target=gris_suffix, filter=_WITHOUT_MDS_ENTRIES))
    return replace(settings, gris=replace(gris, providers=providers), aliases=(*settings.aliases, *aliases))


def _get_bundled_name(provider: ProviderSettings) -> str | None:
    program, *arguments = provider.command
    if len(arguments) >= 2 and (Path(program).name, arguments[0]) == BUNDLED_COMMAND:
        return arguments[1]
    return None


def _has_batch_script(settings: Settings) -> bool:
    """Return whether one of the node's provider scripts calls the batch provider."""
    scripts = []
    if settings.gris:
        scripts += [Path(word) for provider in settings.gris.providers for word in provider.command[:2]]
    if settings.bdii:
        scripts += [
            path for path in list_program_files(settings.bdii.provider_dir) if path.name not in settings.bdii.skip
        ]
    return any(_BATCH_CALL.search(read_script_head(script)) for script in scripts)


def _has_resource_entries(settings: Settings) -> bool:
    """Return whether a source of the node may publish under `Mds-Vo-name=resource`."""
    if settings.ldif or settings.bdii or settings.top or settings.replica_of:
        return True
    if any(giis.name.lower() == "resource" for giis in settings.giis):
        return True
    providers = settings.gris.providers if settings.gris else ()
    subtrees = (subtree.lower().replace(" ", "") for provider in providers for subtree in provider.subtree)
    return any(subtree in ("", "o=grid") or subtree.endswith(_RESOURCE_SUFFIX.lower()) for subtree in subtrees)


def _build_batch_provider(config_path: Path | None, system_option: str | None) -> ProviderSettings:
    """Validate the provider's settings now, so that an error stops the start and names its line."""
    from infosys.providers.batch.settings import Settings as BatchSettings
    from infosys.providers.batch.settings import SystemName

    command = [*BUNDLED_COMMAND, "batch"]
    if config_path:
        batch = yamlfile.load_file(config_path, BatchSettings, section="batch")
        command += ["--config", str(config_path.absolute())]
    else:
        batch = BatchSettings()
    if system_option:
        command += ["--system", yamlfile.parse_scalar(system_option, SystemName, "--batch")]
    elif not batch.system:
        raise UserError(f"{config_path}: the section 'batch' needs the key 'system', such as 'system: slurm'")
    timeout = batch.timeout_seconds + _EXIT_MARGIN_SECONDS
    return ProviderSettings(command=tuple(command), cachetime=CACHE_SECONDS, timelimit=timeout)


def _connect_provider(
    provider: ProviderSettings, settings: Settings, gris_name: str, uses_alias: bool
) -> ProviderSettings:
    provider_name = _get_bundled_name(provider)
    if provider_name not in _GLUE_PROVIDERS:
        return provider
    node_options = {
        "--gris-name": gris_name,
        "--node-host": settings.hostname,
        "--node-site": settings.site.name if settings.site else settings.service_site,
    }
    subtree = provider.subtree
    if uses_alias:
        node_options["--layout"] = "gris"
    elif not subtree:
        node_options["--layout"] = "both"
        subtree = (Dn(f"Mds-Vo-name={gris_name},o=grid"), _RESOURCE_SUFFIX, Dn("o=glue"))
    environment = {}
    if provider_name == "batch":
        environment = {name: value for name, value in os.environ.items() if name.startswith(_BATCH_VARIABLE_PREFIXES)}
        if settings.ldap_addresses:
            node_options["--node-port"] = str(settings.ldap_addresses[0].port)
    command = list(provider.command)
    for option, value in node_options.items():
        if value:
            command += [option, value]
    return replace(provider, command=tuple(command), subtree=subtree, environment=environment | provider.environment)
