"""The HTML report in Chromium."""

import shutil

import pytest

from tests.support.command import nelcraft
from tests.support.gym_runs import rubric, write_json, write_run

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
    assert page.locator(".main").bounding_box()["y"] < 600
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_interval_is_drawn_to_scale_against_the_margin(page):
    zero, margin = edges(page, ".main .zero")[0], edges(page, ".beyond")[1]
    low, high = edges(page, ".main .whisker")
    assert low < high < margin < zero
    assert ((low + high) / 2 - zero) / (zero - margin) * 0.02 == pytest.approx(-0.1, rel=0.02)


def test_each_differing_task_and_each_sector_is_plotted(page):
    heights = page.locator("rect.regressed").evaluate_all("bars => bars.map(bar => bar.getBBox().height)")
    assert (len(heights), page.locator("rect.improved").count()) == (30, 5)
    assert heights[0] == pytest.approx(6 * heights[-1], rel=0.01)
    assert page.locator(".sectors .dot").count() == 3


@pytest.mark.parametrize(("side", "file"), [("Baseline", "before.json"), ("Candidate", "after.json")])
def test_links_lead_to_the_deliverables(page, side, file):
    page.get_by_role("link", name=f"{side}'s deliverables").first.click()
    page.get_by_role("link", name=file).wait_for(timeout=5000)
    assert page.url.endswith("/task_15/repeat_0/")


def test_it_loads_nothing_and_runs_nothing(page, report):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.reload()
    assert requests == [report.as_uri()]
    assert page.title().startswith("FAIL")
    assert page.locator("article pre").first.inner_text() == SCRIPT


def test_it_follows_the_readers_colour_scheme(page):
    def brightness(scheme, part):
        page.emulate_media(color_scheme=scheme)
        return int(page.evaluate(f"getComputedStyle(document.body).{part}").removeprefix("rgb(").split(",")[0])

    assert brightness("light", "color") < 60 < 200 < brightness("light", "backgroundColor")
    assert brightness("dark", "backgroundColor") < 60 < 200 < brightness("dark", "color")
