"""Each page, used as a person would use it, on the demo's grid and on a larger one."""

import re
import shlex
import zlib
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from tests.bench.make_grid import write_grid
from tests.http.support import build_cluster, send_request
from tests.support.files import write_file
from tests.support.processes import run_command, start_node
from tests.web.support import click_and_wait, get_column_texts, parse_numbers

pytestmark = pytest.mark.peer("chromium")

PAGE_URLS = [
    "/",
    "/sources",
    "/source?name=site/DEMO-HAZEL",
    "/source?name=site/DEMO-MAPLE",
    "/registrations",
    "/queues?vo=astro",
    "/tree?base=o=glue&filter=objectClass=GLUE2Share",
    "/tree?base=Mds-Vo-name=DEMO-CEDAR,Mds-Vo-name=local,o=grid",
    "/matching?vo=astro&ce=alder&job=Executable=%22a%22%3B",
]
FIND_OVERFLOWING_ELEMENTS = """[...document.querySelectorAll('html, .card, .data-table')]
    .filter(element => element.scrollWidth > element.clientWidth).map(element => element.outerHTML.slice(0, 200))"""
FIND_WRAPPED_NUMBERS = """[...document.querySelectorAll('.tiles dd, .chart .numeric')].filter(element => {
    const range = document.createRange();
    range.selectNodeContents(element);
    return range.getClientRects().length > 1;
}).map(element => element.textContent)"""


@pytest.fixture(scope="module")
def grid_node(tmp_path_factory):
    directory = tmp_path_factory.mktemp("grid")
    write_grid(directory, site_count=14)
    with start_node("--ldif", directory, http=True) as node:
        yield node


def test_overview_links_failing_site_to_its_cause(page, demo_node):
    page.goto(demo_node.http_url)
    expect(page.locator(".banner")).to_contain_text("synthetic")
    expect(page.locator("main > section").first).to_contain_text("1 of 8 sources is failing, and 1 has data errors")
    expect(page.locator(".loading")).to_be_hidden()
    sites, queues, slots, running, waiting, _ = parse_numbers(page.locator(".tiles dd").all_inner_texts())
    assert (sites, queues, slots) == (8, 17, 23_232)
    for chart in ".columns > :first-child", ".columns > :last-child":
        assert [sum(parse_numbers(get_column_texts(page, column, chart))) for column in (3, 4)] == [running, waiting]
    assert page.locator(".chart rect.running").first.bounding_box()["width"] > 50
    expect(page.locator("tr.stale")).to_contain_text("DEMO-MAPLE")
    click_and_wait(page, "site/DEMO-MAPLE", "link")
    expect(page.locator(".error-card")).to_contain_text("a simulated outage")
    expect(page.locator(".properties")).to_contain_text(re.compile(r"Failing since.* ago \d{4}-\d\d-\d\d [\d:]+ UTC"))
    expect(page.locator(".plot .failure").first).to_be_visible()


def test_failing_sources_are_sent_before_totals(demo_node):
    with urlopen(Request(demo_node.http_url, headers={"Accept-Encoding": "gzip"})) as response:
        first_chunk = zlib.decompressobj(wbits=31).decompress(response.read1())
    assert b"site/DEMO-MAPLE" in first_chunk
    assert b"Jobs by site" not in first_chunk


def test_diagnostic_is_shown_with_line_dn_and_hint(page, demo_node):
    page.goto(f"{demo_node.http_url}/sources")
    assert [text.split()[0] for text in get_column_texts(page, 1)[:2]] == ["site/DEMO-MAPLE", "site/DEMO-HAZEL"]
    page.get_by_label("Part of a name").fill("hazel")
    click_and_wait(page, "Find")
    assert len(get_column_texts(page, 1)) == 1
    click_and_wait(page, "site/DEMO-HAZEL", "link")
    for expected_text in "line ", "'192 GB'", "Mds-Vo-name=DEMO-HAZEL", "Print plain digits":
        expect(page.locator(".diagnostics li")).to_contain_text(expected_text)
    page.locator(".diagnostics a").click()
    expect(page.locator(".entry")).to_contain_text("GlueHostMainMemoryRAMSize")


def test_queues_are_filtered_sorted_and_paginated(page, grid_node):
    queues = send_request(grid_node, "/api/queues").json["queues"]
    page.goto(f"{grid_node.http_url}/queues")
    click_and_wait(page, "Running", "link")
    running_counts = parse_numbers(get_column_texts(page, 5))
    assert len(running_counts) == 50 < len(queues)
    while page.get_by_role("link", name="Next").count():
        click_and_wait(page, "Next", "link")
        running_counts += parse_numbers(get_column_texts(page, 5))
    assert running_counts == sorted((queue["running_jobs"] for queue in queues), reverse=True)
    site = queues[0]["site"]
    page.get_by_label("VO", exact=True).select_option("ops")
    page.get_by_label("Site", exact=True).select_option(site)
    click_and_wait(page, "Show")
    click_and_wait(page, "Running", "link")
    site_queues = send_request(grid_node, "/api/queues", vo="ops", site=site).json["queues"]
    assert parse_numbers(get_column_texts(page, 5)) == sorted(queue["running_jobs"] for queue in site_queues) != []


def test_queues_show_availability_details_and_sites_without_vo(page, tmp_path):
    downtime = {"DowntimeStart": "2020-01-01T00:00:00Z", "DowntimeInfo": "new cooling"}
    ldif = build_cluster("Down", gpus=4, endpoint=downtime, MaxWallTime=71 * 3600)
    ldif += build_cluster("Up") + build_cluster("Other", ["cms"])
    with start_node("--ldif", write_file(tmp_path / "grid.ldif", ldif), http=True) as node:
        page.set_viewport_size({"width": 320, "height": 700})
        page.goto(f"{node.http_url}/queues?vo=atlas")
        down_row, up_row = (text.split() for text in page.locator("#queues tbody tr").all_inner_texts())
        assert " ".join(down_row).startswith("long ce.down.example Down unavailable the endpoint is in downtime")
        assert " ".join(down_row).endswith("2 d 23 h")
        assert up_row[:4] == ["long", "ce.up.example", "Up", "available"]
        assert page.locator("#unsupported li").all_inner_texts() == ["Other"]
        page.get_by_label("GPUs").fill("2")
        click_and_wait(page, "Show")
        expect(page.locator("h1")).to_have_text("1 queue for atlas")
        click_and_wait(page, "long", "link")
        for expected_text in "new cooling", "2020-01-01 00:00:00 UTC", "A100", "https://ce.down.example/arex", "slurm":
            expect(page.locator("main")).to_contain_text(expected_text)
        expect(page.locator("#vos tbody")).to_contain_text("atlas")


@pytest.mark.peer("ldapsearch")
def test_tree_is_browsed_and_searched_and_its_command_finds_same_entries(page, demo_node):
    page.goto(f"{demo_node.http_url}/tree")
    assert page.locator(".entries li").all_inner_texts() == ["o=glue", "o=grid", "o=infosys"]
    assert run_command("sh", "-ec", page.locator("#command").inner_text()).stdout.count("dn: o=") == 3
    for rdn in "o=grid", "=local", "=DEMO-CEDAR", "slurm-gpu":
        page.locator(".entries a", has_text=rdn).click()
    click_and_wait(page, "GlueClusterUniqueID=ce.cedar.example", "link")
    expect(page.locator("h2").first).to_have_text("GlueClusterUniqueID=ce.cedar.example")
    expect(page.locator(".entries li").first).to_contain_text("GlueSubClusterUniqueID=")
    page.get_by_role("textbox", name="Base").fill("o=glue")
    page.get_by_label("Filter").fill("(&(GLUE2ComputingShareMappingQueue=gpu)(GLUE2ShareID=*astro*))")
    click_and_wait(page, "Search")
    expect(page.locator(".entries li")).to_have_count(2)
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    copied_command = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert run_command(*copied_command).stdout.count("dn: GLUE2ShareID=") == 2
    page.locator(".entries a").first.click()
    page.locator("tr", has_text="GLUE2ShareServiceForeignKey").get_by_role("link").click()
    expect(page.locator("h2").first).to_have_text("GLUE2ServiceID=ce.alder.example_ComputingElement")


def test_job_is_ranked_and_explained_at_its_own_url(page, demo_node):
    page.goto(f"{demo_node.http_url}/matching")
    page.get_by_label("VO", exact=True).fill("astro")
    page.get_by_label("Why not this CE?").fill("willow")
    click_and_wait(page, "Match")
    page.reload()
    ranks = parse_numbers(get_column_texts(page, 1, "#ranking"))
    assert len(ranks) == 6
    assert ranks == sorted(ranks, reverse=True)
    expect(page.locator("#explanation tr", has_text="WallClockTime >= 720").locator("td").nth(1)).to_have_text("5")
    expect(page.locator(".verdict")).to_contain_text("other.GlueCEPolicyMaxObtainableWallClockTime = 120")
    for selector in "#pick", ".verdict h2":
        expect(page.locator(selector)).to_be_in_viewport()
    page.locator("textarea").fill("Executable = ;")
    click_and_wait(page, "Match")
    expect(page.get_by_role("alert")).to_contain_text("Executable = ;")
    expect(page.locator("textarea")).to_have_value("Executable = ;")


def test_pasted_job_keeps_its_own_vo(page, demo_node):
    page.goto(f"{demo_node.http_url}/matching")
    page.locator("textarea").fill('Executable = "a"; VirtualOrganisation = "astro";')
    click_and_wait(page, "Match")
    expected_count = len(send_request(demo_node, "/match", b'Executable = "a";', vo="astro").json["matches"])
    expect(page.locator("#result h2")).to_have_text(f"{expected_count} matches for the VO astro")


def test_job_that_is_too_long_for_url_is_paginated(page, grid_node):
    page.goto(f"{grid_node.http_url}/matching")
    page.locator("textarea").fill(f'Executable = "a"; VirtualOrganisation = "ops"; Arguments = "{"x" * 20_000}";')
    click_and_wait(page, "Match")
    first_page = get_column_texts(page, 2, "#ranking")
    click_and_wait(page, "Next")
    second_page = get_column_texts(page, 2, "#ranking")
    assert len(first_page) == 25
    assert second_page
    assert set(first_page).isdisjoint(second_page)


@pytest.mark.parametrize(("width", "font_pixels"), [(320, 16), (320, 32), (800, 16)])
def test_every_page_fits_narrow_screen_and_has_dark_mode(page, demo_node, width, font_pixels):
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.context.new_cdp_session(page).send("Page.setFontSizes", {"fontSizes": {"standard": font_pixels}})
    queue_id = send_request(demo_node, "/api/queues").json["queues"][0]["id"]
    for url in [*PAGE_URLS, f"/queue?{urlencode({'id': queue_id})}"]:
        assert page.goto(demo_node.http_url + url).status == 200
        expect(page.locator("html")).to_have_css("font-size", f"{font_pixels}px")
        assert page.evaluate(FIND_OVERFLOWING_ELEMENTS) == [], url
        assert page.evaluate(FIND_WRAPPED_NUMBERS) == [], url
        expect(page.locator("body")).to_have_css("background-color", "rgb(14, 19, 26)")


@pytest.mark.parametrize(("path", "expected_status"), [("/sources/", 200), ("/no/such/page", 404)])
def test_path_at_any_depth_gets_styles_and_working_links(page, demo_node, path, expected_status):
    assert page.goto(demo_node.http_url + path).status == expected_status
    expect(page.locator("main")).to_have_css("display", "grid")
    click_and_wait(page, "Queues", "link")
    assert page.url == f"{demo_node.http_url}/queues"


def test_keyboard_skips_to_content_and_follows_links(page, demo_node):
    page.goto(demo_node.http_url)
    for key in "Tab", "Enter", "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    expect(page.locator("h1")).to_contain_text("site/DEMO-MAPLE")
