"""The page in real Chromium, offline. Outside CI these skip where there is no browser."""

import importlib.util
import os
import shutil

import pytest

import mbgpy

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM and importlib.util.find_spec("playwright")) and not os.environ.get("CI"),
    reason="needs chromium and playwright",
)
DISTRICTS = ".table:has([aria-label='Estimates by district'])"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert CHROMIUM, "chromium is not on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def pages(tmp_path_factory, runner, country, yearly):
    folder = tmp_path_factory.mktemp("pages")
    answers = runner.answer(thresholds=0.3, counts=True, ranks=True, direct=True)
    mbgpy.write_report(runner, folder / "run.html", polygons=country.polygons, answers=answers, title="Run")
    mbgpy.write_report(yearly, folder / "years.html")
    comparison = mbgpy.compare_models({"long_name_" * 12: runner}, 2, seed=1, n_samples=50, n_jobs=1)
    mbgpy.write_comparison_report({"A": comparison}, folder / "compare.html", failed={"B": "x" * 200})
    return folder


@pytest.fixture
def visit(browser, pages):
    """Open a page at a phone's width. Any error, dialog or request beyond the page fails the test."""
    faults, contexts = [], []

    def open_page(name, **options):
        contexts.append(browser.new_context(viewport={"width": 360, "height": 700}, offline=True, **options))
        page, address = contexts[-1].new_page(), (pages / name).as_uri()
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda r: r.url.startswith((address, "data:")) or faults.append(r.url))
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


def shown(page, column=1):
    return [
        text.strip()
        for text in page.locator(f"{DISTRICTS} tbody tr:visible > :nth-child({column})").all_text_contents()
    ]


@pytest.mark.parametrize("name", ["run.html", "years.html", "compare.html"])
def test_the_page_fits_a_phone_and_its_maps_load(visit, name):
    page = visit(name)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_sorting_goes_by_value_over_all_rows(visit, runner):
    page, summary = visit("run.html"), runner.aggregated_predictions["district"].summary
    assert shown(page) == list(summary.nlargest(15, "mean")["district"])
    heading = page.locator(DISTRICTS).get_by_role("button", name="Population")
    heading.click()
    assert shown(page) == list(summary.nlargest(15, "population")["district"])
    heading.press("Enter")
    page.locator(DISTRICTS).get_by_role("button", name="Show all").click()
    assert shown(page) == list(summary.sort_values("population")["district"])
    page.locator(DISTRICTS).get_by_role("button", name="Rank").click()
    assert [int(text.split()[0]) for text in shown(page, 6)] == list(range(40, 0, -1))
    page.locator(DISTRICTS).get_by_role("button", name="District").click()
    plain = [name for name in shown(page) if name.isalpha()]
    assert plain == sorted(plain)


def test_odd_names_stay_text_and_can_be_found(visit, odd_names):
    page = visit("run.html")
    for typed, name in zip(["<script>", "=1+1", "onerror", "evora"], odd_names, strict=True):
        page.locator(DISTRICTS).get_by_role("searchbox").fill(typed)
        assert shown(page) == [name]
    assert page.title() == "Run"


def test_every_row_shows_in_print_and_without_scripts(visit):
    assert len(shown(visit("run.html", java_script_enabled=False))) == 40
    page = visit("run.html")
    page.emulate_media(media="print")
    assert len(shown(page)) == 40
    page.set_viewport_size({"width": 700, "height": 1000})  # A4 inside its margins
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
