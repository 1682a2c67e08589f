"""The entries that a node publishes about its site and itself."""

import pytest

from infosys.config.loader import NodeOptions, load_configuration
from infosys.config.settings import Address, GrisSettings, Settings, SiteSettings, TopSettings
from infosys.glue.validation import Severity, ValidatingLoader, validate_view
from infosys.sources.self_description import build_service_ldif, build_site_ldif
from tests.support.processes import ROOT

NOW = 1_800_000_000
HOST = "bdii.example.org"


def load_valid_view(ldif):
    loader = ValidatingLoader()
    loader.add_ldif("node", ldif)
    view = loader.directory.view()
    assert loader.diagnostics["node"].listed == []
    assert [str(finding) for finding in validate_view(view, NOW, loader) if finding.severity != Severity.INFO] == []
    return view


def test_example_site_is_complete_and_valid():
    settings = load_configuration(NodeOptions(ROOT / "conf/site.yaml")).settings
    view = load_valid_view(build_site_ldif(settings.site, NOW) + build_service_ldif(settings, HOST, NOW - 60, NOW))
    (site,) = view.find_entries("Mds-Vo-name=EXAMPLE-SITE,o=grid", filter_text="(objectClass=GlueSite)")
    assert (site.get_first_value("GlueSiteLocation"), site.get_first_value("GlueSiteLatitude")) == (
        "Oslo, Norway",
        "59.94",
    )
    (contact,) = view.find_entries("GLUE2DomainID=EXAMPLE-SITE,o=glue", filter_text="(GLUE2ContactType=security)")
    assert contact.get_first_value("GLUE2ContactDetail") == "mailto:grid-security@example.org"
    (endpoint,) = view.find_entries(
        "GLUE2DomainID=EXAMPLE-SITE,o=glue", filter_text="(GLUE2EndpointInterfaceName=bdii_site)"
    )
    assert endpoint.get_first_value("GLUE2EndpointURL") == f"ldap://{HOST}:2170/GLUE2DomainID=EXAMPLE-SITE,o=glue"
    assert endpoint.get_first_value("GLUE2EndpointStartTime") == "2027-01-15T07:59:00Z"


def test_site_publishes_only_configured_values_as_text():
    loader = ValidatingLoader()
    loader.add_ldif("node", build_site_ldif(SiteSettings(name="S", description="é\ndn: o=x", latitude=0), NOW))
    view = loader.directory.view()
    assert view.find_entries(filter_text="(GLUE2DomainID=S)")[0].get("GLUE2DomainDescription") == ["é\ndn: o=x"]
    assert view.find_entries(filter_text="(objectClass=GLUE2Location)")[0].get("GLUE2LocationLatitude") == ["0"]
    assert not view.find_entries(filter_text="(objectClass=GLUE2Contact)")


@pytest.mark.parametrize(
    ("settings", "service_type", "vo_name", "site"),
    [
        (Settings(top=TopSettings(), service_site="S"), "bdii_top", "resource", "S"),
        (Settings(), "bdii_resource", "resource", "example.org"),
        (Settings(gris=GrisSettings()), "bdii_resource", "local", "example.org"),
    ],
)
def test_service_record_is_in_the_subtree_that_the_next_level_pulls(settings, service_type, vo_name, site):
    view = load_valid_view(build_service_ldif(settings, HOST, NOW, NOW))
    (glue1_service,) = view.find_entries(
        f"Mds-Vo-name={vo_name},o=grid", filter_text=f"(GlueServiceType={service_type})"
    )
    (glue2_service,) = view.find_entries(
        "GLUE2GroupID=resource,o=glue", filter_text=f"(GLUE2ServiceType={service_type})"
    )
    assert glue1_service.get("GlueForeignKey") == [f"GlueSiteUniqueID={site}"]
    assert glue2_service.get("GLUE2ServiceAdminDomainForeignKey") == [site]


def test_emi_es_endpoint_is_published_only_for_a_public_address():
    settings = Settings(http=(Address("127.0.0.1:8135"),), https=(Address("0.0.0.0:8443"),))
    view = load_valid_view(build_service_ldif(settings, HOST, NOW, NOW))
    (endpoint,) = view.find_entries(filter_text="(GLUE2EndpointInterfaceName=org.ogf.glue.emies.resourceinfo)")
    assert endpoint.get("GLUE2EndpointURL") == [f"https://{HOST}:8443/arex"]
