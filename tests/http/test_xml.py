"""The GLUE 2 XML rendering, and XPath on it."""

import random
from collections import Counter
from itertools import takewhile

import pytest
from lxml import etree

from infosys.directory.overlays import mark_stale
from infosys.directory.view import finish
from infosys.glue.site import Site
from infosys.glue.sql.tables import build_site_rows
from infosys.glue.xml.layout import LAYOUT
from infosys.glue.xml.renderer import render_site_xml
from infosys.glue.xml.values import VALUE_TYPES, escape_xml
from infosys.glue.xml.xpath import XPathDocument, expand_leading_step, is_descending_path
from tests.http.support import GLUE2_NAMESPACE, generate_edge_case_records, load_sites
from tests.support.ldif import build_glue2_entity

SERVICE = build_glue2_entity("Service ComputingService", "ce", ServiceType="t", ServiceQualityLevel="production")


def render_sites(sites, namespace=""):
    """Return a root element with the services and domains of `sites` as its children."""
    renderings = [finish(render_site_xml(site)) for site in sites]
    content = b"".join(fragment.content for xml in renderings for fragment in xml.services + xml.domains)
    return etree.fromstring(b'<all xmlns="%s">%s</all>' % (namespace.encode(), content))


def render_edge_case_services():
    (site,) = load_sites(*generate_edge_case_records(3))
    return [service.content for service in finish(render_site_xml(site)).services]


def load_last_site(grid_directory):
    (site,) = load_sites(max(grid_directory.iterdir()).read_bytes())
    return site


def select_texts(root, path):
    return [element.text for element in root.xpath(path)]


def count_values(root):
    """Count each text and attribute below `root`, together with the tags and IDs of its ancestors."""
    values = Counter()
    for element in root.iterdescendants(etree.Element):
        ancestors = takewhile(lambda ancestor: ancestor is not root, element.iterancestors())
        path = tuple((ancestor.tag, ancestor.findtext("{*}ID")) for ancestor in ancestors)
        if len(element) == 0 and (element.text or "").strip():
            values[path, etree.QName(element).localname, element.text] += 1
        values.update((path, element.findtext("{*}ID"), attribute) for attribute in element.items())
    return values


def test_arex_ldif_renders_as_that_arex_own_xml(samples):
    directory = samples / "emi-es/arex"
    actual = render_sites(load_sites((directory / "glue2.ldif").read_bytes()), GLUE2_NAMESPACE)
    expected = etree.parse(directory / "info.xml").find(".//{*}Domains")
    services = expected.find(".//{*}Services")
    expected.extend(services)
    services.getparent().remove(services)
    assert len(actual.findall(".//{*}ID")) == len(expected.findall(".//{*}ID")) == 34
    assert not count_values(actual) - count_values(expected)
    # Only its XML links the shares to the REST and EMI-ES endpoints. Its LDIF names an endpoint that does not exist.
    missing = {(path[1][1].split(":")[4], tag) for path, tag, _ in count_values(expected) - count_values(actual)}
    assert missing == {("rest", "ComputingShareID"), ("emies", "ComputingShareID")}


def test_layout_has_every_element_of_xsd(samples):
    schema = etree.parse(samples / "emi-es/schema/GLUE2-hierarchical.xsd")
    expected_tags = {element.get("name") for element in schema.iter("{*}element")} - {None, "Domains"}
    child_tags = {
        tag for children in LAYOUT.values() for child in children for tag in (child.tag, child.wrapper) if tag
    }
    assert child_tags | LAYOUT.keys() == expected_tags


def test_edge_case_data_renders_as_valid_xml(xsd):
    rendered_tags = set()
    for seed in range(12):
        for element in render_sites(load_sites(*generate_edge_case_records(seed)), GLUE2_NAMESPACE):
            xsd.assertValid(element)
            rendered_tags |= {etree.QName(descendant).localname for descendant in element.iter()}
    assert rendered_tags >= LAYOUT.keys()


@pytest.mark.parametrize(
    ("value_type", "xsd_type", "alphabet"),
    [
        ("uri", "anyURI", ["http:", "urn:", "//", "[::1]", "%41", "80", *"a1:/?#@[]% é\t\x01_"]),
        ("time", "dateTime", ["2027-01-02", "0000-01-01", "T03:04:05", "T24:00:00", "20270102", "+14:30", *"Z.1- "]),
        ("real", "float", ["inf", *"019.eE+- _"]),
    ],
)
def test_converted_value_is_valid_for_its_xsd_type(value_type, xsd_type, alphabet):
    element = f'<xs:element name="v" type="xs:{xsd_type}"/>'
    schema = etree.XMLSchema(etree.XML(f'<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema">{element}</xs:schema>'))
    generator = random.Random(1)
    texts = ("".join(generator.choices(alphabet, k=generator.randint(1, 6))) for _ in range(10_000))
    values = set(map(VALUE_TYPES[value_type].convert, texts)) - {None}
    assert values
    assert [value for value in values if not schema.validate(etree.XML(f"<v>{escape_xml(value)}</v>"))] == []


@pytest.mark.parametrize("name", ["text", "uri", "integer", "count", "size"])
def test_verbatim_value_needs_no_conversion(name):
    value_type = VALUE_TYPES[name]
    generator = random.Random(1)
    alphabet = ["urn:", "//", "2147", *"a019:/._- <&"]
    texts = ["".join(generator.choices(alphabet, k=generator.randint(1, 6))) for _ in range(10_000)]
    verbatim_texts = list(filter(value_type.is_verbatim, texts))
    assert verbatim_texts
    assert [escape_xml(value_type.convert(text)) for text in verbatim_texts] == verbatim_texts


@pytest.mark.parametrize("uri", ["urn:ogf:a:https://h:1/x", "ce.org:2119/jobmanager", "https://[::1]:8/a?b=c#d", "a_b"])
def test_valid_uri_is_unchanged(uri):
    assert VALUE_TYPES["uri"].convert(uri) == uri


def test_stale_data_is_valid_and_closed(grid_directory, xsd):
    site = load_last_site(grid_directory)
    root = render_sites([Site(site.name, 1, list(map(mark_stale, site.entries)), site.schema)], GLUE2_NAMESPACE)
    for element in root:
        xsd.assertValid(element)
    assert {element.text for element in root.iter("{*}ServingState")} == {"closed"}
    assert {element.text for element in root.iter("{*}HealthState")} == {"unknown"}
    assert root.findtext(".//{*}ComputingShare/{*}OtherInfo") == "PublishedServingState=Unknown"


def test_parent_comes_from_foreign_key_or_else_from_dn():
    sites = load_sites(
        SERVICE,
        build_glue2_entity("Service ComputingService", "other"),
        build_glue2_entity("Share ComputingShare", "keyed", SERVICE.dn, ShareServiceForeignKey="other"),
        build_glue2_entity("Share ComputingShare", "dangling", SERVICE.dn, ShareServiceForeignKey="nothing"),
        build_glue2_entity("Share ComputingShare", "keyless", f"GLUE2GroupID=shares,{SERVICE.dn}"),
        build_glue2_entity(
            "Policy MappingPolicy", "p", PolicyRule="VO:a", MappingPolicyShareForeignKey=["keyed", "keyless"]
        ),
    )
    root = render_sites(sites)
    assert select_texts(root, "*[ID='other']/ComputingShare/ID") == ["keyed"]
    assert sorted(select_texts(root, "*[ID='ce']/ComputingShare/ID")) == ["dangling", "keyless"]
    assert sorted(select_texts(root, "*/*[MappingPolicy/Rule='VO:a']/ID")) == ["keyed", "keyless"]


@pytest.mark.parametrize("other_site_dn", ["GLUE2DomainID=B,o=glue", "GLUE2DomainID=A,GLUE2DomainID=B,o=glue"])
def test_site_cannot_add_to_service_of_another_site(other_site_dn):
    service = build_glue2_entity("Service ComputingService", "ce", "GLUE2DomainID=A,o=glue")
    foreign_share = build_glue2_entity("Share ComputingShare", "s", other_site_dn, ShareServiceForeignKey="ce")
    assert select_texts(render_sites(load_sites(service, foreign_share)), "//ID") == ["ce"]


def test_markup_in_values_is_escaped():
    root = render_sites(load_sites(build_glue2_entity("Service", "s", EntityName="<b>&amp;]]>\x00\x1b\r\né{0}")))
    assert select_texts(root, "Service/Name") == ["<b>&amp;]]>\ufffd\ufffd\r\né{0}"]


def test_concurrent_requests_share_one_rendering(grid_directory):
    site = load_last_site(grid_directory)
    first = render_site_xml(site)
    second = render_site_xml(site)
    next(first)
    next(second)
    assert finish(second) is finish(first)


@pytest.mark.parametrize(
    "build", [render_site_xml, lambda site: build_site_rows(site, ["Service", "Service_OtherInfo"])]
)
def test_number_of_steps_grows_with_size_of_entries(build):
    def count_steps(value_count):
        values = [f"value-{number}" for number in range(value_count)]
        records = [build_glue2_entity("Service", f"s{number}", EntityOtherInfo=values) for number in range(10)]
        (site,) = load_sites(*records)
        return len(list(build(site)))

    assert count_steps(6000) >= count_steps(1) + 9


def test_expanding_leading_step_changes_no_result():
    root = etree.XML(b"<Services>%s</Services>" % b"".join(render_edge_case_services()))
    patterns = (
        "//{}",
        ".//{}[2]",
        "//{}[2]",
        " count( //{}[last()]/..)",
        "(//{})[1]",
        "string('//{}')",
        "//{}-x | //text()[0]",
    )
    for tag in {element.tag for element in root.iter()}:
        for expression in (pattern.format(tag) for pattern in patterns):
            assert root.xpath(expand_leading_step(expression)) == root.xpath(expression), expression
    assert expand_leading_step("//ComputingShare[a]") == "/Services/ComputingService/ComputingShare[a]"


def test_descending_path_gives_same_result_per_service():
    document = XPathDocument()
    document.replace_site("site", render_edge_case_services())
    assert [element.tag for element in document.evaluate_expression(" / ")] == ["Services"]
    for path in "//*", "//*[2]", "//*[ID[. != ']|']][last()]/ID/text()", "//*[/*/*]/@BaseType", "//Services/*":
        assert is_descending_path(path)
        assert Counter(document.evaluate_per_service(path)) == Counter(document.evaluate_expression(path)) != {}
    other_paths = ["count(//*)", "//*/..", "//a|//b", "//*//ID", "//a*2", "//*[a]='['", "/a"]
    assert not any(map(is_descending_path, other_paths))


def test_site_name_has_no_dn_escapes():
    escaped_names = {"R+D": r"R\+D", "Paris, Nord": r"Paris\, Nord", "Paris, Sud": '"Paris, Sud"', r"a\2B": r"a\\2B"}
    records = (build_glue2_entity("Service", "ce", f"GLUE2DomainID={text},o=glue") for text in escaped_names.values())
    assert {site.name for site in load_sites(*records)} == escaped_names.keys()
