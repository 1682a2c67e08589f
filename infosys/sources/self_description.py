"""The entries that a node publishes about its site and about itself, in GLUE 1.3 and GLUE 2."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version

from infosys.config.settings import Settings, SiteSettings, StockServiceRecord
from infosys.hostname import is_loopback
from infosys.ldap.ldif import format_record
from infosys.ldap.url import Url
from infosys.providers.glue_entries import GlueEntry, build_glue1_entry, build_glue2_entry, format_glue2_time

_RESOURCE_SUFFIX = "Mds-Vo-name=resource,o=grid"
_RESOURCE_GROUP = "GLUE2GroupID=resource,o=glue"
_BDII_CAPABILITIES = ["information.model", "information.discovery", "information.monitoring"]
_LDAP_VERSION = "3.0.0"  # in the form that BDII publishes
_STATUS_INFO = "infosys is running"


@dataclass(frozen=True, kw_only=True)
class _ServiceLevel:
    """One role of the node, with the bases that clients search and the parents of its service entries."""

    service_type: str
    glue1_base: str
    glue2_base: str
    glue1_parent: str = _RESOURCE_SUFFIX
    glue2_parent: str = _RESOURCE_GROUP


@dataclass(frozen=True, kw_only=True)
class _Endpoint:
    id_suffix: str
    url: str
    interface_name: str
    interface_version: str
    capabilities: list[str]


def build_site_ldif(site: SiteSettings, now: float) -> bytes:
    """Return the GlueSite and the GLUE 2 domain of `site`, with its location and contacts, created at `now`."""
    suffix = f"Mds-Vo-name={site.name},o=grid"
    suffix_record = format_record(suffix, {"objectClass": "Mds", "Mds-Vo-name": site.name})
    entries = [_build_glue1_site(site, suffix), *_build_glue2_domain(site, now)]
    return suffix_record + b"".join(entry.to_ldif() for entry in entries)


def build_service_ldif(settings: Settings, hostname: str, started_at: float, now: float) -> bytes:
    """Return the service record of each role in `settings`, for the node `hostname` that started at `started_at`."""
    if not settings.ldap_addresses:
        return b""
    builder = _ServiceRecordBuilder(settings, hostname, started_at, now)
    entries = [entry for level in _get_service_levels(settings) for entry in builder.build_entries(level)]
    return b"".join(entry.to_ldif() for entry in entries)


def _get_contact_urls(site: SiteSettings) -> dict[str, str]:
    """Return the URL of each contact that `site` has, by GLUE 2 contact type."""
    addresses = {
        "general": site.email,
        "sysadmin": site.email,
        "security": site.security_email,
        "usersupport": site.support_email,
    }
    return {
        contact_type: address if ":" in address else f"mailto:{address}"
        for contact_type, address in addresses.items()
        if address
    }


def _build_glue1_site(site: SiteSettings, parent_dn: str) -> GlueEntry:
    contact_urls = _get_contact_urls(site)
    attributes = {
        "SiteUniqueID": site.name,
        "SiteName": site.name,
        "SiteDescription": site.description,
        "SiteWeb": site.web,
        "SiteLocation": ", ".join(filter(None, (site.place, site.country))),
        "SiteLatitude": site.latitude,
        "SiteLongitude": site.longitude,
        "SiteEmailContact": contact_urls.get("general"),
        "SiteSysAdminContact": contact_urls.get("sysadmin"),
        "SiteSecurityContact": contact_urls.get("security"),
        "SiteUserSupportContact": contact_urls.get("usersupport"),
        "SiteOtherInfo": list(site.other_info),
    }
    return build_glue1_entry(parent_dn, ["GlueTop", "GlueSite", "GlueKey"], attributes)


def _build_glue2_domain(site: SiteSettings, now: float) -> Iterator[GlueEntry]:
    classes = {"Domain": {"Description": site.description, "WWW": site.web}, "AdminDomain": {}}
    domain = build_glue2_entry(
        "o=glue", site.name, classes, creation_time=now, name=site.name, other_info=site.other_info
    )
    yield domain
    location = {"Place": site.place, "Country": site.country, "Latitude": site.latitude, "Longitude": site.longitude}
    if any(value not in (None, "") for value in location.values()):
        location["DomainForeignKey"] = site.name
        yield build_glue2_entry(domain.dn, f"location.{site.name}", {"Location": location}, creation_time=now)
    for contact_type, url in _get_contact_urls(site).items():
        contact = {"Detail": url, "Type": contact_type, "DomainForeignKey": site.name}
        contact_id = f"{contact_type}.contact.{site.name}"
        yield build_glue2_entry(domain.dn, contact_id, {"Contact": contact}, creation_time=now)


def _get_service_levels(settings: Settings) -> list[_ServiceLevel]:
    """Each record is in a subtree that the next level pulls."""
    levels = []
    if settings.site:
        suffix = f"Mds-Vo-name={settings.site.name},o=grid"
        domain = f"GLUE2DomainID={settings.site.name},o=glue"
        parents = {"glue1_parent": suffix, "glue2_parent": f"GLUE2GroupID=resource,{domain}"}
        if settings.stock_service_record:
            # A stock site BDII publishes its record as a resource, and has itself in its URL list.
            parents = {}
        levels.append(_ServiceLevel(service_type="bdii_site", glue1_base=suffix, glue2_base=domain, **parents))
    if settings.top:
        top_bases = {"glue1_base": "Mds-Vo-name=local,o=grid", "glue2_base": "GLUE2GroupID=grid,o=glue"}
        levels.append(_ServiceLevel(service_type="bdii_top", **top_bases))
    if levels:
        return levels
    suffix = f"Mds-Vo-name={settings.gris.name},o=grid" if settings.gris and not settings.bdii else _RESOURCE_SUFFIX
    return [
        _ServiceLevel(service_type="bdii_resource", glue1_base=suffix, glue2_base=_RESOURCE_GROUP, glue1_parent=suffix)
    ]


class _ServiceRecordBuilder:
    """The IDs have the form of the stock providers' IDs. Those end in a file's checksum, whose default is the port."""

    def __init__(self, settings: Settings, hostname: str, started_at: float, now: float) -> None:
        self._settings = settings
        self._hostname = hostname
        self._url_host = settings.service_host or hostname
        self._port = settings.ldap_addresses[0].port
        self._stock_record = settings.stock_service_record or StockServiceRecord()
        self._start_time = format_glue2_time(started_at)
        self._now = now
        if settings.site:
            self._site_name = settings.site.name
        else:
            self._site_name = settings.service_site or hostname.partition(".")[2] or hostname

    def build_entries(self, level: _ServiceLevel) -> Iterator[GlueEntry]:
        yield self._build_glue1_service(level)
        checksum = self._stock_record.glue2_checksum or self._port
        label = self._stock_record.glue2_label or level.service_type.replace("_", "-")
        service_id = f"{self._hostname}_{label}_{checksum}"
        fields = {
            "Type": level.service_type,
            "AdminDomainForeignKey": self._site_name,
            "Capability": _BDII_CAPABILITIES,
            "QualityLevel": "production",
        }
        service = build_glue2_entry(
            level.glue2_parent,
            service_id,
            {"Service": fields},
            creation_time=self._now,
            name=f"{self._site_name}-{level.service_type}",
        )
        yield service
        ldap_endpoint = _Endpoint(
            id_suffix=f"{level.service_type}_{checksum}",
            url=self._format_ldap_url(level.glue2_base),
            interface_name=level.service_type,
            interface_version=_LDAP_VERSION,
            capabilities=_BDII_CAPABILITIES,
        )
        for endpoint in (ldap_endpoint, *self._get_emi_es_endpoints()):
            yield from self._build_glue2_endpoint(endpoint, service.dn, service_id)

    def _format_ldap_url(self, base: str) -> str:
        return str(Url(self._url_host, self._port, base, tls=not self._settings.listen))

    def _build_glue1_service(self, level: _ServiceLevel) -> GlueEntry:
        checksum = self._stock_record.glue1_checksum or self._port
        attributes = {
            "ServiceUniqueID": f"{self._hostname}_{level.service_type}_{checksum}",
            "ServiceName": f"{self._site_name}-{level.service_type}",
            "ServiceType": level.service_type,
            "ServiceVersion": _LDAP_VERSION,
            "ServiceEndpoint": self._format_ldap_url(level.glue1_base.replace("Mds-Vo-name", "mds-vo-name")),
            "ServiceStatus": "OK",
            "ServiceStatusInfo": _STATUS_INFO,
            "ServiceStartTime": self._start_time,
            "ForeignKey": f"GlueSiteUniqueID={self._site_name}",
        }
        return build_glue1_entry(level.glue1_parent, ["GlueTop", "GlueService", "GlueKey"], attributes)

    def _get_emi_es_endpoints(self) -> Iterator[_Endpoint]:
        """Yield an endpoint at the first address of each scheme that other hosts can reach."""
        for scheme, addresses in (("https", self._settings.https), ("http", self._settings.http)):
            public_addresses = [address for address in addresses if not is_loopback(address.host)]
            if public_addresses:
                yield _Endpoint(
                    id_suffix=scheme,
                    url=f"{scheme}://{self._url_host}:{public_addresses[0].port}/arex",
                    interface_name="org.ogf.glue.emies.resourceinfo",
                    interface_version="1.16",
                    capabilities=["information.discovery.resource"],
                )

    def _build_glue2_endpoint(self, endpoint: _Endpoint, service_dn: str, service_id: str) -> Iterator[GlueEntry]:
        """Yield the endpoint, and an access policy that admits everyone."""
        endpoint_id = f"{service_id}_{endpoint.id_suffix}"
        fields = {
            "URL": endpoint.url,
            "Capability": endpoint.capabilities,
            "InterfaceName": endpoint.interface_name,
            "InterfaceVersion": endpoint.interface_version,
            "ImplementationName": "infosys",
            "ImplementationVersion": version("infosys"),
            "QualityLevel": "production",
            "HealthState": "ok",
            "HealthStateInfo": _STATUS_INFO,
            "ServingState": "production",
            "StartTime": self._start_time,
            "ServiceForeignKey": service_id,
        }
        entry = build_glue2_entry(service_dn, endpoint_id, {"Endpoint": fields}, creation_time=self._now)
        yield entry
        policy_classes = {
            "Policy": {"Scheme": "org.glite.standard", "Rule": "ALL"},
            "AccessPolicy": {"EndpointForeignKey": endpoint_id},
        }
        yield build_glue2_entry(entry.dn, f"{endpoint_id}_Policy", policy_classes, creation_time=self._now)
