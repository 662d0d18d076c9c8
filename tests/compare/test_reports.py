import json
import os
import subprocess
from html.parser import HTMLParser

import jsonschema
import pytest
from markdown_it import MarkdownIt

from nelcraft.base.locations import SCHEMAS
from tests.support.command import PROGRAM, nelcraft, nelcraft_json
from tests.support.gym_runs import rubric, write_json, write_run
from tests.support.responses import response, said

MARKUP = "<script>alert(1)</script> | *bold* [link](//x) ![i](y) ``` &amp; \x1b[31m\n# heading\n```"
KEY = "nvapi-" + "k9" * 16


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def pages(folder, text):
    """Both reports as a reader sees them, when every text of the runs is `text`."""
    losing = rubric(0.1, sector=text, occupation=text, agent_error=text, test_output=text) | {text: 2}
    baseline = write_run(folder / "a", {text: rubric(0.9, sector=text) | {text: 1}, "other": rubric(0.5)})
    candidate = write_run(folder / "b", {text: losing, "other": rubric(0.6)})
    write_json(candidate, "run_config.yml", {"target": {"api_endpoint": {"model_id": text}}})
    terminal = nelcraft("compare", baseline, candidate, "--output-dir", folder).stdout
    markdown = MarkdownIt("commonmark").enable("table").render((folder / "compare_details.md").read_text())
    return terminal, Page(markdown), Page((folder / "compare_report.html").read_text())


def test_text_from_a_run_stays_text(tmp_path):
    terminal, *marked = pages(tmp_path / "marked", MARKUP)
    _, *plain = pages(tmp_path / "plain", "words")
    assert "\x1b" not in terminal
    assert "\n# heading" not in terminal
    for page, harmless in zip(marked, plain, strict=True):
        assert page.tags == harmless.tags
        assert "<script>alert(1)</script> | *bold* [link](//x)" in page.text


def test_no_key_reaches_a_report(tmp_path):
    baseline = write_run(tmp_path / "a", [1])
    candidate = write_run(tmp_path / "b", [{"reward": 0, "test_output": f"Bearer {KEY}", "agent_error": KEY}])
    (tmp_path / KEY).mkdir()
    outputs = [nelcraft("compare", baseline, candidate, "--logs-root", tmp_path / KEY).stdout]
    outputs += [path.read_text() for path in candidate.glob("artifacts/compare_*")]
    assert sorted((KEY in text, "[redacted]" in text) for text in outputs) == [(False, True)] * 5


def test_a_key_of_no_known_shape_is_known_from_the_environment(tmp_path):
    runs = write_run(tmp_path / "a", [1]), write_run(tmp_path / "b", [{"reward": 0, "test_output": "bad: open-sesame"}])
    environment = os.environ | {"JUDGE_API_KEY": "open-sesame"}
    assert (
        b"bad: [redacted]" in subprocess.run([PROGRAM, "compare", *runs], env=environment, capture_output=True).stdout
    )


@pytest.fixture
def runs(tmp_path):
    return write_run(tmp_path / "a", [0.9, 0.5, 0.7]), write_run(tmp_path / "b", [0.4, 0.5, 0.8])


def test_the_json_report_is_the_printed_result(runs):
    result = nelcraft_json("compare", *runs, "--margin", 0.02)[1]
    jsonschema.validate(result, json.loads((SCHEMAS / "output/compare-result.schema.json").read_text()))
    assert json.loads((runs[1] / "artifacts/compare_report.json").read_text()) == result
    assert result["command"] == f"nelcraft compare {runs[0]} {runs[1]} --margin 0.02"
    assert result["versions"].keys() == {"nelcraft", "python"}


def test_output_dir_takes_the_reports_in_place_of_the_run(runs, tmp_path):
    nelcraft("compare", *runs, "--output-dir", tmp_path / "new/reports")
    assert sorted(path.name for path in (tmp_path / "new/reports").iterdir()) == [
        "compare_details.md",
        *(f"compare_report.{kind}" for kind in ("html", "json", "md")),
    ]
    assert not list(runs[1].rglob("compare_report*"))


def test_a_run_that_cannot_take_reports_still_gets_its_verdict(runs):
    (runs[1] / "artifacts/compare_report.md").mkdir()
    result = nelcraft("compare", *runs, "--margin", 0.02)
    assert (result.exit_code, "--output-dir" in result.stderr) == (3, True)
    assert nelcraft("compare", *runs, "--output-dir", runs[1] / "artifacts").exit_code == 2


def test_every_form_says_that_it_is_a_rehearsal(runs):
    for run in runs:
        write_json(run, "rehearsal.json", {"format": 1})
    status, result = nelcraft_json("compare", *runs)
    assert (status, result["rehearsal"]) == (0, True)
    texts = [nelcraft("compare", *runs).stdout, *(path.read_text() for path in runs[1].glob("*/compare_report.*"))]
    assert ["not a real score" in text for text in texts] == [True] * 4


def test_the_text_fits_a_screen(tmp_path):
    metrics = {f"metric_{number}": 1 for number in range(40)}
    baseline = write_run(tmp_path / "a", [{"reward": 1} | metrics] * 220)
    candidate = write_run(tmp_path / "b", [{"reward": 0, "test_output": "failed\n" * 99} | metrics] * 220)
    assert len(nelcraft("compare", baseline, candidate, "--margin", 0.02).stdout.splitlines()) <= 30


def test_the_reports_say_what_the_json_has_of_the_tasks_that_they_leave_out(tmp_path):
    baseline = write_run(tmp_path / "a", [{"reward": 1, "response": response(said("Yes"))}] * 25)
    candidate = write_run(tmp_path / "b", [{"reward": 0, "response": response(said("N"), cut_off=True)}] * 25)
    flips = nelcraft_json("compare", baseline, candidate, "--output-dir", tmp_path)[1]["candidates"][0]["flips"]
    assert [flip["faults"] for flip in flips] == [["cut_off"]] * 25
    assert sum(bool(flip["example"]) for flip in flips) == 20
    for name in ("compare_details.md", "compare_report.html"):
        assert "lists all 25 with their scores and faults" in (tmp_path / name).read_text()


def test_broken_runs_get_the_fix_first_and_no_offer_to_override(tmp_path):
    runs = [write_run(tmp_path / name, [{"reward": 0, "response": response(said(""))}] * 20) for name in "ab"]
    text = nelcraft("compare", *runs, "--margin", 0.02, "--output-dir", tmp_path).stdout
    assert "20 identical" not in text + (tmp_path / "compare_details.md").read_text()
    assert "reasoning parser" in text.partition("\n\n")[0]
    assert ("--allow" in text, "not checked" in text) == (False, True)


def test_an_error_that_can_be_overridden_comes_with_its_option(runs):
    assert "add --allow same-run." in nelcraft("compare", runs[0], runs[0]).stdout


def test_score_and_compare_each_name_their_unit(tmp_path):
    runs = [write_run(tmp_path / name, [0.5, 0.7] * 9 + [0.5, last]) for name, last in (("a", 0.7), ("b", 0.69))]
    assert "0.6000 is 60.00 points" in nelcraft("score", runs[0]).stdout
    text = nelcraft("compare", *runs, "--margin", 0.02).stdout
    for unit in ("differences are in points out of 100", "(task scores from 0 to 1)", "points, against a limit of 2."):
        assert unit in text
