"""The HTML report in Chromium."""

import shutil

import pytest

from tests.support.command import nelcraft
from tests.support.gym_runs import rubric, write_json, write_run
from tests.support.responses import write_model

pytestmark = pytest.mark.live

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
SCRIPT = "<img src=x onerror='document.title=1'><script>document.title=1</script>" + "unbroken" * 40


def write_side(job, loss):
    tasks = {}
    for number in range(40):
        folder = f"gdpval/deliverables_cache/task_{number}/repeat_0"
        write_json(job, f"{folder}/{job.name}.json", "a deliverable")
        reward = 0.8 - loss * (number % 8 - 1)
        about = {"sector": ("Law", "Retail", SCRIPT)[number % 3], "test_output": SCRIPT, "words": 900 * reward}
        tasks[str(number)] = rubric(reward, deliverables_dir=f"/results/{folder}", **about)
    return write_run(job, tasks)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page") / "runs #1 é"
    runs = write_side(folder / "before", 0), write_side(folder / "after", 0.04)
    assert nelcraft("compare", *runs, "--margin", 0.02).exit_code == 1
    return runs[1] / "artifacts/compare_report.html"


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    """The report on two candidates and two benchmarks."""
    folder = tmp_path_factory.mktemp("several")
    models = (
        write_model(folder / "bf16"),
        write_model(folder / "fp8", tokens=120),
        write_model(folder / ("nvfp4-" * 12), cut=40),
    )
    assert nelcraft("compare", *models, "--margin", 0.03, "--cap", 0.05, "--output-dir", folder).exit_code == 1
    return folder / "compare_report.html"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser, report):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(report.as_uri())
        yield page


def edges(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["x"], box["x"] + box["width"]


@pytest.mark.parametrize("width", [360, 1280])
def test_verdict_and_interval_come_first_and_nothing_overflows(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    assert page.locator("h1").inner_text().startswith("FAIL")
    assert page.locator(".forest .track").bounding_box()["y"] < 600
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_interval_is_drawn_to_scale_against_the_margin(page):
    zero, margin = edges(page, ".forest .zero")[0], edges(page, ".beyond")[1]
    low, high = edges(page, ".forest .whisker")
    assert low < high < margin < zero
    assert ((low + high) / 2 - zero) / (zero - margin) * 0.02 == pytest.approx(-0.1, rel=0.02)


def test_each_differing_task_and_each_sector_is_plotted(page):
    heights = page.locator("rect.regressed").evaluate_all("bars => bars.map(bar => bar.getBBox().height)")
    assert (len(heights), page.locator("rect.improved").count()) == (30, 5)
    assert heights[0] == pytest.approx(6 * heights[-1], rel=0.01)
    assert page.locator(".groups .dot").count() == 3


@pytest.mark.parametrize(("side", "file"), [("Baseline", "before.json"), ("Candidate", "after.json")])
def test_links_lead_to_the_deliverables(page, side, file):
    page.get_by_role("link", name=f"{side}'s deliverables").first.click()
    page.get_by_role("link", name=file).wait_for(timeout=5000)
    assert page.url.endswith("/task_15/repeat_0/")


@pytest.mark.parametrize(("width", "side_by_side"), [(360, False), (1280, True)])
def test_regressions_are_folded_and_fit_the_screen(page, several, width, side_by_side):
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(several.as_uri())
    last = page.locator("details").last
    assert not last.locator(".answers").is_visible()
    last.locator("summary").click()
    better, worse = (last.locator(f".{side} pre").bounding_box() for side in ("better", "worse"))
    assert (better["y"] == worse["y"], better["x"] < worse["x"]) == (side_by_side, side_by_side)
    assert last.locator(".worse h4").inner_text().endswith("100 tokens, cut off")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_benchmarks_are_drawn_against_the_cap_and_their_mean_against_the_margin(page, several):
    page.goto(several.as_uri())
    zero = edges(page, ".forest .zero")[0]
    ends = page.locator(".beyond").evaluate_all("all => all.map(one => one.getBoundingClientRect().right)")
    assert [5 * (zero - end) / (zero - ends[0]) for end in ends] == pytest.approx([5, 5, 3] * 2, rel=0.02)


def test_the_causes_and_the_lengths_are_plotted(page, several):
    page.goto(several.as_uri())

    def sizes(selector, side):
        return page.locator(selector).evaluate_all(f"all => all.map(one => one.getBoundingClientRect().{side})")

    assert [width > 1 for width in sizes(".causes .bar", "width")] == [False, True, False, False, False]
    before, after = (sizes(f"#candidate-1 .histogram .of-{side}", "height") for side in ("baseline", "candidate"))
    assert (before[-1], after[0], after[-1]) == pytest.approx((0, before[0] / 2, before[0] / 2), abs=1)


def test_it_loads_nothing_and_runs_nothing(page, report):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.reload()
    assert requests == [report.as_uri()]
    assert page.title().startswith("FAIL")
    assert page.locator("pre.evidence").first.inner_text() == SCRIPT


def test_it_follows_the_readers_colour_scheme(page):
    def brightness(scheme, part):
        page.emulate_media(color_scheme=scheme)
        return int(page.evaluate(f"getComputedStyle(document.body).{part}").removeprefix("rgb(").split(",")[0])

    assert brightness("light", "color") < 60 < 200 < brightness("light", "backgroundColor")
    assert brightness("dark", "backgroundColor") < 60 < 200 < brightness("dark", "color")
