"""Adapts the settings from a bdii.conf to the information system of an ARC-CE, if `create-bdii-config` wrote it.

A-REX writes its LDIF to a script, and then signals through a FIFO. Each of ARC's providers replaces that FIFO and
waits on it, so two of them at once block each other: ours and a running BDII's, or two of ours, which run in parallel.
The providers are therefore run without the wait. They print the latest LDIF, and still fail if it is too old.
"""

import re
from pathlib import Path

from msgspec.structs import replace

from infosys.config.context import LocatedValue, ReadContext
from infosys.config.scripts import list_program_files, read_script_head
from infosys.config.settings import Address, Dn, SearchAlias, Settings
from infosys.paths import is_file

# ARC's slapd has this relay, and site BDIIs pull GLUE 2 through it.
_RESOURCE_ALIAS = SearchAlias(base=Dn("GLUE2GroupID=resource,o=glue"), target=Dn("GLUE2GroupID=services,o=glue"))
_HELPER_IMPORT = re.compile(rb"unshift @INC, '(?P<directory>[^']+)'; *\}\s*use InfosysHelper;")
_SLAPD_COMMAND_FILE = "bdii-slapd.cmd"
_SLAPD_URL = re.compile(r"ldap://(?P<host>[^\s\"/]*):(?P<port>\d+)")

# Perl splits PERL5OPT at white space, so this code has none. The level INFO omits a message on each successful run.
_PERL_OPTION = "-MInfosysHelper;LogUtils::level('INFO');local$^W;*InfosysHelper::waitForProvider=sub{%s}"
_RETURN_AT_ONCE = "1"
# A-REX logs a warning unless it can open the path of the FIFO. A regular file satisfies it, and BDII replaces one.
_CREATE_PLACEHOLDER = """my$path="$_[0]/ldif-provider.fifo";unlink($path)if-p$path;open(my$file,'>>',$path);1"""


def adapt_to_arc(settings: Settings, conf_directory: Path, context: ReadContext) -> Settings:
    """Return `settings`, with ARC's alias, addresses and provider environment if they have ARC's provider.

    `conf_directory` contains bdii.conf.
    """
    if not settings.bdii:
        return settings
    library_directory = _find_library_directory(settings.bdii.provider_dir)
    if not library_directory:
        return settings
    environment = {}
    if is_file(library_directory / "InfosysHelper.pm"):
        environment["PERL5LIB"] = str(library_directory)
        environment["PERL5OPT"] = _PERL_OPTION % (_RETURN_AT_ONCE if context.is_check else _CREATE_PLACEHOLDER)
    return replace(
        settings,
        bdii=replace(settings.bdii, environment=environment),
        aliases=(_RESOURCE_ALIAS,),
        listen=_read_slapd_addresses(conf_directory / _SLAPD_COMMAND_FILE, context) or settings.listen,
    )


def _find_library_directory(provider_directory: Path | None) -> Path | None:
    """Return the directory of ARC's Perl modules, as ARC's provider names it."""
    for script in list_program_files(provider_directory):
        helper_import = _HELPER_IMPORT.search(read_script_head(script))
        if helper_import:
            return Path(helper_import["directory"].decode(errors="surrogateescape"))
    return None


def _read_slapd_addresses(command_file: Path, context: ReadContext) -> tuple[Address, ...]:
    """Return the addresses in slapd's command line, which is the only record of `slapd_hostnamebind`."""
    if not is_file(command_file):
        return ()
    addresses = []
    for url in _SLAPD_URL.finditer(context.read_text(command_file)):
        for host in _expand_slapd_host(url["host"]):
            addresses.append(LocatedValue(f"{host}:{url['port']}", str(command_file)).parse_as(Address))
    return tuple(dict.fromkeys(addresses))


def _expand_slapd_host(host: str) -> list[str]:
    if host == "localhost":
        return ["127.0.0.1"]
    if host not in ("", "*"):
        return [host]
    has_ipv6 = Path("/proc/net/if_inet6").exists()
    return ["0.0.0.0", "[::]"] if has_ipv6 else ["0.0.0.0"]
