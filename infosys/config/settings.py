"""All settings of a node. The YAML file has exactly this structure, and the other formats are converted to it.

Field names are YAML keys, except where the encoded name starts with `_`. Times are in seconds and sizes in bytes.
docs/configuration.md gives the reasons for the defaults.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

from infosys.directory.access import AccessClause, AccessRule
from infosys.errors import UserError
from infosys.ldap import dn
from infosys.ldap.filter_parser import encode_filter
from infosys.ldap.url import Url

Seconds = Annotated[float, Meta(ge=0, le=10**9)]
Period = Annotated[float, Meta(gt=0, le=10**9)]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Limit = Annotated[int, Meta(gt=0)]
Port = Annotated[int, Meta(gt=0, le=65535)]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", description="a name of letters, digits and _ . -")]
Host = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.:-]*$", description="a host name or an IP address")]
HttpsUrl = Annotated[str, Meta(pattern="^https://", description="an https:// URL")]
BindMethod = Literal["ANONYM-ONLY", "AUTHC-ONLY", "AUTHC-FIRST"]

MIB = 1 << 20
BUNDLED_COMMAND = ("infosys", "provide")  # the first words of a bundled provider's command
GRID_SECURITY = Path("/etc/grid-security")

_ADDRESS = re.compile(r"(\[[^\]]+\]|[^:\s]+):(?P<port>\d{1,5})")
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class ValidatedText(str):
    """Text whose syntax has been checked by the `parse` method of a subclass."""

    __slots__ = ()


class Address(ValidatedText):
    """A listening address, as `HOST:PORT`."""

    @classmethod
    def parse(cls, text: str) -> Address:
        match = _ADDRESS.fullmatch(text)
        if not match or not 0 < int(match["port"]) <= 65535:
            raise UserError(f"{text!r} is not an address like 127.0.0.1:2135, 0.0.0.0:2170 or [::]:2170")
        return cls(text)

    @property
    def host(self) -> str:
        return self.rpartition(":")[0].strip("[]")

    @property
    def reachable_host(self) -> str:
        """The host that a local client connects to: loopback for a wildcard address."""
        return _LOOPBACK_BY_WILDCARD.get(self.host, self.host)

    @property
    def port(self) -> int:
        return int(self.rpartition(":")[2])


class Dn(ValidatedText):
    @classmethod
    def parse(cls, text: str) -> Dn:
        dn.parse_rdns(text.encode())
        return cls(text)


class Filter(ValidatedText):
    @classmethod
    def parse(cls, text: str) -> Filter:
        encode_filter(text)
        return cls(text)


class LdapUrl(ValidatedText):
    @classmethod
    def parse(cls, text: str) -> LdapUrl:
        Dn.parse(Url.parse(text).base)
        return cls(text)

    @property
    def parsed(self) -> Url:
        return Url.parse(self)


class Section(Struct, frozen=True, kw_only=True):
    """The base class of every section of the file."""


class ProviderSettings(Section, frozen=True, kw_only=True):
    command: tuple[str, ...]  # a single string is split by shell rules
    name: str = ""  # default: the program's name
    subtree: tuple[Dn, ...] = ()  # default: the GRIS's suffix and o=glue
    cachetime: Seconds = 60
    timelimit: Period = 20
    sizelimit: Count = 0
    hold: Seconds = 600  # for entries without Mds-keepto
    environment: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not any(word.strip() for word in self.command):
            raise ValueError("the provider's 'command' is empty")


class GrisSettings(Section, frozen=True, kw_only=True):
    name: Name = "local"
    host_providers: bool = True
    contact: str = ""
    providers: tuple[ProviderSettings, ...] = ()
    invitations: tuple[Filter, ...] = ()


class AdmissionSettings(Section, frozen=True, kw_only=True):
    """Who may register with a GIIS, a site or a top."""

    policy: tuple[Filter, ...] | None = None  # default: only this node
    third_parties: tuple[str, ...] = ()  # addresses, networks or certificate subjects that may register other hosts


class GiisSettings(AdmissionSettings, frozen=True, kw_only=True):
    name: Name = "site"
    hold: Seconds = 600
    public: bool = False  # also serve anonymous callers the entries that were pulled with a credential


class RegistrationSettings(Section, frozen=True, kw_only=True):
    giis: LdapUrl  # its base is the suffix of the GIIS
    suffix: Dn = Dn("Mds-Vo-name=local,o=grid")
    host: Host = ""  # default: this node's name, or its loopback address if the GIIS is on loopback
    port: Port | None = None  # default: the first LDAP port
    regtype: Literal["mdsreg2", "mdsreg"] = "mdsreg2"
    regperiod: Period = 600
    ttl: Period | None = None  # default: twice regperiod
    timeout: Period = 20
    cachettl: Seconds = 30
    sizelimit: Count = 0
    bindmethod: BindMethod = "ANONYM-ONLY"


class BdiiSettings(Section, frozen=True, kw_only=True):
    ldif_dir: Path | None = None
    provider_dir: Path | None = None
    plugin_dir: Path | None = None
    skip: tuple[str, ...] = ()  # file names in those directories that are not run
    interval: Period = 120
    timeout: Period = 300
    hold: Seconds = 600
    environment: dict[str, str] = {}


class SiteSettings(AdmissionSettings, frozen=True, kw_only=True):
    name: Name
    urls: tuple[Path, ...] = ()
    publish: bool = True  # the GlueSite entry, and the domain with its location and contacts
    description: str = ""
    web: str = ""
    place: str = ""
    country: str = ""
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    email: str = ""
    security_email: str = ""
    support_email: str = ""
    other_info: tuple[str, ...] = ()


class GocdbSettings(Section, frozen=True, kw_only=True):
    url: HttpsUrl = "https://goc.egi.eu/gocdbpi/public/"
    certification_status: Literal["Candidate", "Uncertified", "Certified", "Closed", "Suspended"] = "Certified"
    cafile: Path | None = None
    capath: Path | None = None
    interval: Period = 3600
    timeout: Period = 60
    first_list: Path | None = None  # used until the first successful fetch from GOCDB


class TopSettings(AdmissionSettings, frozen=True, kw_only=True):
    urls: tuple[Path, ...] = ()
    gocdb: GocdbSettings | None = None


class PullSettings(Section, frozen=True, kw_only=True):
    """How a site, a top or a replica reads the servers below it."""

    interval: Period = 120
    timeout: Period = 30
    hold: Seconds | None = None  # default: one hour at a site, four days at a top or a replica
    concurrency: Limit = 32
    follow: bool = True  # use content synchronization where the server supports it; also applies to GIISes
    bindmethod: BindMethod = "ANONYM-ONLY"
    public: bool = False


class SearchAlias(Section, frozen=True, kw_only=True):
    """Answers searches at or below `base` from `target`. The entries are returned with their real DNs."""

    base: Dn
    target: Dn
    filter: Filter = Filter("")  # only the entries that match are visible through the alias

    def __post_init__(self) -> None:
        if not self.base.strip() or not self.target.strip():
            raise ValueError("'base' and 'target' of an alias must not be empty")


class StockServiceRecord(Section, frozen=True, kw_only=True):
    """The variable parts of the IDs that the stock programs give to the service record of a site or top BDII."""

    glue1_checksum: str = ""
    glue2_checksum: str = ""
    glue2_label: str = ""


class TlsSettings(Section, frozen=True, kw_only=True):
    certificate: Path = GRID_SECURITY / "hostcert.pem"
    key: Path = GRID_SECURITY / "hostkey.pem"
    ca_folder: Path = GRID_SECURITY / "certificates"
    voms_folder: Path | None = None
    gridmap: Path | None = None


class AccessRuleSettings(Section, frozen=True, kw_only=True):
    by: tuple[AccessClause, ...]
    subtree: Dn = Dn("")
    object_class: str = field(default="", name="class")
    filter: Filter = Filter("")
    attributes: tuple[str, ...] = ()
    groups_from: tuple[str, ...] = ()
    location: str = field(default="", name="_location")  # file and line, for errors that only the schema can reveal

    def __post_init__(self) -> None:
        self.to_access_rule()  # raises for an invalid combination of keys

    def to_access_rule(self) -> AccessRule:
        return AccessRule(**structs.asdict(self))


class NodeLimits(Section, frozen=True, kw_only=True):
    connections: Limit = 10_000
    connections_per_address: Limit = 1000  # loopback is exempt
    handshake_seconds: Period = 30
    idle_seconds: Period = 120
    slow_reader_seconds: Period = 60
    search_seconds: Period = 2400
    request_bytes: Limit = 256 * 1024
    operations_per_connection: Limit = 100
    paged_searches_per_connection: Limit = 8
    subscriptions: Limit = 1000
    subscriptions_per_address: Limit = 100  # loopback is exempt
    registrations: Limit = 10_000
    source_bytes: Limit = 512 * MIB  # from a program, a file or a replica's upstream
    pull_bytes: Limit = 256 * MIB  # from one site or registrant
    http_body_bytes: Limit = MIB


class LogSettings(Section, frozen=True, kw_only=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"
    file: Path | None = None  # in addition to stderr


class Matchmaking(Section, frozen=True, kw_only=True):
    # Each of these three expressions replaces the default of the WMS.
    requirements: str | None = None
    site_requirements: str | None = None
    rank: str | None = None
    catalogue: Path | None = None
    # The duration of a remote read relative to a local one, for a file on one host and for a file on several hosts.
    remote_factor_one_host: Annotated[float, Meta(ge=1)] = 2.7
    remote_factor_spread: Annotated[float, Meta(ge=1)] = 1.4


class Settings(Section, frozen=True, kw_only=True):
    listen: tuple[Address, ...] = (Address("127.0.0.1:2135"),)
    ldaps: tuple[Address, ...] = ()
    http: tuple[Address, ...] = ()
    https: tuple[Address, ...] = ()
    share_port: bool = False  # lets several replicas listen on one address
    hostname: Host = ""  # default: this host's fully qualified name
    user: str | None = None  # the account to switch to when started as root
    state: Path | None = None
    is_default_state: bool = field(default=False, name="_is_default_state")  # the loader chose `state`, not the user
    pid_file: Path | None = None
    schemas: tuple[Path, ...] = ()
    ldif: tuple[Path, ...] = ()
    gris: GrisSettings | None = None
    giis: tuple[GiisSettings, ...] = ()
    register: tuple[RegistrationSettings, ...] = ()
    bdii: BdiiSettings | None = None
    site: SiteSettings | None = None
    top: TopSettings | None = None
    replica_of: tuple[LdapUrl, ...] = ()
    pull: PullSettings = PullSettings()
    aliases: tuple[SearchAlias, ...] = ()
    delete_delay: Seconds = 0  # how long an entry is held after a healthy BDII source stops publishing it
    service_record: bool | None = None  # default: true at a site or a top
    service_site: str = ""  # the site that the record names; default: this site, or else the host's DNS domain
    service_host: Host = ""  # the host in the record's URLs; default: `hostname`
    stock_service_record: StockServiceRecord | None = field(default=None, name="_stock_service_record")
    tls: TlsSettings | None = None
    access: tuple[AccessRuleSettings, ...] = ()
    operators: tuple[AccessClause, ...] = (AccessClause.parse("local read"),)
    limits: NodeLimits = NodeLimits()
    log: LogSettings = LogSettings()
    matchmaking: Matchmaking = Matchmaking()
    batch: Any = False  # whether the file has this section, which the batch provider reads itself

    @property
    def vo_names(self) -> list[str]:
        """The names of the GRIS and of each GIIS."""
        gris_names = [self.gris.name] if self.gris else []
        return gris_names + [giis.name for giis in self.giis]

    @property
    def ldap_addresses(self) -> tuple[Address, ...]:
        return (*self.listen, *self.ldaps)

    @property
    def all_addresses(self) -> tuple[Address, ...]:
        return (*self.ldap_addresses, *self.http, *self.https)

    @property
    def source_paths(self) -> list[Path]:
        """The files and directories that sources are read from."""
        paths = list(self.ldif)
        if self.bdii:
            paths += filter(None, (self.bdii.ldif_dir, self.bdii.provider_dir, self.bdii.plugin_dir))
        if self.site:
            paths += self.site.urls
        if self.top:
            paths += self.top.urls
        return paths
