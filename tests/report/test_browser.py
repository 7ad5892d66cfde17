"""The pages in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser, tmp_path):
    """Open a copy of a page in an empty directory; fail on errors, dialogs and resource requests."""
    page, unexpected_events = browser.new_page(viewport={"width": 1100, "height": 800}), []
    copy = tmp_path / "alone.html"
    page.on("pageerror", unexpected_events.append)
    page.on("console", unexpected_events.append)
    page.on("dialog", lambda dialog: (unexpected_events.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == copy.as_uri() or unexpected_events.append(request.url))

    def open_copy(file):
        shutil.copy(file, copy)
        page.goto(copy.as_uri())
        return page

    yield open_copy
    page.close()
    assert not unexpected_events


def read_column(table, index):
    return table.locator(f"tbody tr:visible td:nth-child({index})").all_text_contents()


def test_summaries_fit_viewport_and_every_figure_loads(open_page, full_report):
    page = open_page(full_report / "report.html")
    boxes = [summary.bounding_box() for summary in page.locator(".summary").all()]
    assert len(boxes) == 3 and all(box["y"] + box["height"] < 800 for box in boxes)
    widths = page.evaluate("Array.from(document.images, image => image.naturalWidth)")
    assert len(widths) >= 14 and all(widths)
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_term_findings_fit_viewport_as_text(open_page, statistics_report, markup_names):
    page = open_page(statistics_report / "report.html")
    term = page.locator(".term")
    assert term.bounding_box()["y"] + term.bounding_box()["height"] < 800
    assert " — ".join(markup_names["regions"][:2]) in term.inner_text()
    assert all(page.evaluate("Array.from(document.images, image => image.naturalWidth)"))
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_tables_sort_by_value_and_filter_by_words(open_page, full_report):
    page = open_page(full_report / "report.html")
    regions = page.locator(".table", has_text="All regions")
    regions.get_by_text("Score").click()
    assert read_column(regions, 1) == list("87654321")
    regions.get_by_text("Score").click()
    assert read_column(regions, 1) == list("12345678")

    subjects = page.locator(".table", has_text="Subjects, the excluded first")
    subjects.get_by_placeholder("Filter").fill("CASE sub-1")
    assert read_column(subjects, 1) == ["sub-10", "sub-11", "sub-12"]


def test_explorer_filters_by_frequency_and_region(open_page, full_report):
    explorer = open_page(full_report / "report.html").locator("#explorer")
    assert len(read_column(explorer, 1)) == explorer.locator("svg g").count() == 6
    explorer.locator("[name=frequency]").fill("0")
    assert len(read_column(explorer, 1)) == 7
    explorer.get_by_text("Weight").click()
    assert read_column(explorer, 2)[:3] == ["-0.30", "-0.12", "0.07"]

    explorer.locator("[name=layout]").select_option(label="Axial")
    explorer.locator(".node", has_text="Front_R").click()
    assert read_column(explorer, 1) == ["Front_L → Front_R", "Front_R — Top_L"]
    assert explorer.locator("svg g path").count() == 3  # two lines, and one arrowhead
    left, right = (explorer.locator(".node", has_text=name).bounding_box() for name in ("Front_L", "Front_R"))
    assert left["x"] < right["x"]


def test_markup_in_names_is_displayed_and_not_executed(open_page, markup_report, markup_names):
    page = open_page(markup_report / "report.html")
    options = page.locator("#explorer [name=region] option").all_text_contents()
    assert set(options) == {"All", *markup_names["regions"]}
    assert markup_names["groups"][1] in page.locator("header").inner_text()
    assert all(page.evaluate("Array.from(document.images, image => image.naturalWidth)"))


@pytest.mark.parametrize("report_fixture", ["full_report", "statistics_report"])
def test_print_layout_clips_no_table(open_page, request, report_fixture):
    page = open_page(request.getfixturevalue(report_fixture) / "report.html")
    page.set_viewport_size({"width": 690, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print")
    assert page.locator("nav").is_hidden()
    is_clipped = "box => box.scrollHeight > box.clientHeight + 1 || box.scrollWidth > box.clientWidth + 1"
    assert not page.evaluate(f"Array.from(document.querySelectorAll('.scrollable')).some({is_clipped})")


def test_scan_page_is_self_contained(open_page, full_report):
    page = open_page(full_report / "sub-01/sub-01.html")
    assert page.locator("h1").inner_text() == "sub-01"
    assert page.locator("svg image").count() == 1
