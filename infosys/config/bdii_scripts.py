"""Recognises the stock programs of a site or top BDII, and configures the built-in features that replace them."""

import configparser
import re
import subprocess
from pathlib import Path

import psutil
from msgspec import structs
from msgspec.structs import replace

from infosys.config import shell
from infosys.config.context import LocatedValue, ReadContext
from infosys.config.pull_script import PULL_PROGRAM, StockPull, parse_pull_script
from infosys.config.scripts import list_program_files, read_script_head
from infosys.config.settings import GocdbSettings, Host, Settings, SiteSettings, StockServiceRecord, TopSettings
from infosys.errors import UserError
from infosys.paths import is_file

# These ask the init system about BDII, and so would report the service as stopped.
_SERVICE_PROVIDER = re.compile(r"glite-info-provider-service-bdii-(site|top)(-glue2)?")
_DELAYED_DELETE_PLUGIN = "glite-info-plugin-delayed-delete-status"
_SITE_ENTRY = re.compile(rb"(?im)^dn: *(GlueSiteUniqueID|GLUE2DomainID) *=|glite-info-static")
_SERVICE_CONF_NAME = re.compile(r"glite-info-\w+-(?P<label>.+)\.conf")


def replace_stock_scripts(
    settings: Settings, etc_directory: Path, conf_directory: Path, context: ReadContext
) -> Settings:
    """Return `settings` with built-in features instead of the stock scripts in the directories of `settings.bdii`.

    `conf_directory` contains bdii.conf, and `etc_directory` is the /etc that belongs to it.
    """
    bdii = settings.bdii
    if not bdii:
        return settings
    site_defaults: shell.Variables = {}
    defaults_file = conf_directory / "gip/glite-info-site-defaults.conf"
    if is_file(defaults_file):
        shell.read_variables(defaults_file, site_defaults, context)
    providers = list_program_files(bdii.provider_dir)
    pulls_by_script = _find_pulls(providers, site_defaults, conf_directory, context)
    replaced = [plugin for plugin in list_program_files(bdii.plugin_dir) if plugin.name == _DELAYED_DELETE_PLUGIN]
    settings = replace(settings, service_site=shell.get_text(site_defaults, "SITE_NAME"))
    if pulls_by_script:
        service_providers = [script for script in providers if _SERVICE_PROVIDER.fullmatch(script.name)]
        replaced += [*pulls_by_script, *service_providers]
        other_files = [*providers, *list_program_files(bdii.ldif_dir)]
        settings = _apply_pulls(settings, list(pulls_by_script.values()), other_files, etc_directory, context)
        if service_providers:
            settings = _apply_service_providers(settings, service_providers, site_defaults)
    skipped_names = [path.name for path in replaced]
    if replaced:
        context.add_warning(f"built-in features replace these programs, which are not run: {', '.join(skipped_names)}")
    if context.is_check and _is_running(settings.pid_file):
        for script in providers:
            if script not in replaced and PULL_PROGRAM.encode() in read_script_head(script):
                context.add_warning(f"{script} is not run, because it would change the cache of the running BDII")
                skipped_names.append(script.name)
    return replace(settings, bdii=replace(bdii, skip=tuple(skipped_names)))


def _is_running(pid_file: Path | None) -> bool:
    if not pid_file or not is_file(pid_file):
        return False
    pid = pid_file.read_bytes().strip()
    return pid.isdigit() and psutil.pid_exists(int(pid))


def _find_pulls(
    providers: list[Path], site_defaults: shell.Variables, conf_directory: Path, context: ReadContext
) -> dict[Path, StockPull]:
    pulls_by_script: dict[Path, StockPull] = {}
    for script in providers:
        pull = parse_pull_script(script, site_defaults, conf_directory, context)
        if not pull:
            continue
        if pull.site_name and any(other.site_name not in (None, pull.site_name) for other in pulls_by_script.values()):
            context.add_warning(f"{script} pulls for a second site, {pull.site_name}, so it is run unchanged")
        else:
            pulls_by_script[script] = pull
    return pulls_by_script


def _apply_pulls(
    settings: Settings, pulls: list[StockPull], other_files: list[Path], etc_directory: Path, context: ReadContext
) -> Settings:
    """Configure the site or top for `pulls`. The site entry is built in unless one of `other_files` publishes it."""
    site_pulls = [pull for pull in pulls if pull.site_name]
    top_pulls = [pull for pull in pulls if not pull.site_name]
    if site_pulls:
        has_site_entry = any(map(_publishes_site_entry, other_files))
        site_name = site_pulls[0].site_name or ""
        site = SiteSettings(name=site_name, urls=_get_url_lists(site_pulls), publish=not has_site_entry)
        settings = replace(settings, site=site)
    if top_pulls:
        endpoints_conf = etc_directory / "glite/glite-info-update-endpoints.conf"
        settings = replace(settings, top=_read_top_settings(_get_url_lists(top_pulls), endpoints_conf, context))
    timeouts = [pull.timeout for pull in pulls if pull.timeout]
    if timeouts:
        settings = replace(settings, pull=replace(settings.pull, timeout=max(timeouts)))
    # The stock program has a cache only at a site.
    cache_times = [pull.cache_seconds for pull in site_pulls if pull.cache_seconds]
    if cache_times:
        settings = replace(settings, pull=replace(settings.pull, hold=max(*cache_times, settings.delete_delay)))
    size_limits = [pull.max_bytes for pull in pulls if pull.max_bytes]
    if size_limits:
        settings = replace(settings, limits=replace(settings.limits, pull_bytes=max(size_limits)))
    return settings


def _publishes_site_entry(path: Path) -> bool:
    return "site-entry" in path.name or bool(_SITE_ENTRY.search(read_script_head(path)))


def _get_url_lists(pulls: list[StockPull]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(pull.url_list for pull in pulls))


def _apply_service_providers(settings: Settings, scripts: list[Path], site_defaults: shell.Variables) -> Settings:
    """Give the built-in service record the host and the IDs that the stock `scripts` would publish."""
    record = StockServiceRecord()
    for script in scripts:
        service_conf = _find_service_conf(script)
        if not service_conf:
            continue
        checksum = subprocess.run(["cksum", service_conf], capture_output=True, text=True).stdout.partition(" ")[0]
        if script.name.endswith("-glue2"):
            conf_name = _SERVICE_CONF_NAME.search(service_conf.name)
            record = replace(
                record, glue2_checksum=checksum, glue2_label=conf_name["label"] if conf_name else "unknown"
            )
        else:
            record = replace(record, glue1_checksum=checksum)
    host = site_defaults.get("SITE_BDII_HOST" if settings.site else "BDII_HOST")
    return replace(settings, stock_service_record=record, service_host=host.parse_as(Host) if host else "")


def _find_service_conf(script: Path) -> Path | None:
    """Return the file that a stock service provider reads: its CONFIG, or else its TEMPLATE."""
    variables: shell.Variables = {}
    for line_number, line in enumerate(read_script_head(script).decode(errors="replace").splitlines(), 1):
        shell.apply_assignment(line, f"{script}:{line_number}", variables)
    candidates = (script.parent / shell.get_text(variables, name) for name in ("CONFIG", "TEMPLATE"))
    return next(filter(is_file, candidates), None)


def _read_top_settings(url_lists: tuple[Path, ...], endpoints_conf: Path, context: ReadContext) -> TopSettings:
    """If glite-info-update-endpoints writes one of `url_lists`, use its inputs instead: GOCDB and the manual list."""
    if not is_file(endpoints_conf):
        return TopSettings(urls=url_lists)
    values = _read_endpoints_conf(endpoints_conf, context)
    if "output_file" not in values:
        return TopSettings(urls=url_lists)
    generated_list = endpoints_conf.parent / values["output_file"].text
    if generated_list not in url_lists:
        return TopSettings(urls=url_lists)
    remaining_lists = [path for path in url_lists if path != generated_list]
    if "manual" in values and values["manual"].parse_as(bool) and "manual_file" in values:
        remaining_lists.append(endpoints_conf.parent / values["manual_file"].text)
    if "egi" not in values or not values["egi"].parse_as(bool):
        return TopSettings(urls=tuple(remaining_lists))
    gocdb_fields = {
        field.name: values[field.name].parse_as(field.type)
        for field in structs.fields(GocdbSettings)
        if field.name in values and field.name in ("certification_status", "cafile", "capath")
    }
    return TopSettings(urls=tuple(remaining_lists), gocdb=GocdbSettings(**gocdb_fields, first_list=generated_list))


def _read_endpoints_conf(path: Path, context: ReadContext) -> dict[str, LocatedValue]:
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(context.read_text(path), str(path))
        return {key: LocatedValue(text, f"{path}: {key}") for key, text in parser.items("configuration") if text}
    except configparser.Error as error:
        raise UserError(f"{path}: {' '.join(error.message.split())}") from None
