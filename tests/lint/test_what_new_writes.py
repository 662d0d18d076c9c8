"""Nothing that `nelcraft new` writes draws a finding."""

import itertools
import json

import pytest

from nelcraft.catalog.engines import ENGINES
from nelcraft.catalog.families import FAMILIES, family_of
from nelcraft.launcher.lint.linter import lint
from tests.support.command import nelcraft_json
from tests.support.configs import ENDPOINT, SERVED, SITE

RECIPES = (["gdpval"], ["suite", "gpqa", "tau2"], ["gym", "gpqa"])
SAFETENSORS = [name for name, engine in ENGINES.items() if engine.weights == "safetensors"]


def written(folder, *options):
    status, report = nelcraft_json("new", *options, "--site", SITE, "-o", folder / "a.yaml")
    assert status == 0, report
    assert report["findings"] == []
    return report, (folder / "a.yaml").read_text()


@pytest.mark.parametrize(
    ("family", "recipe", "engine"),
    list(zip(FAMILIES, itertools.cycle(RECIPES), itertools.cycle([*SAFETENSORS, "vllm"]))),
    ids=str,
)
def test_every_family(tmp_path, family, recipe, engine):
    facts = {"model_type": FAMILIES[family].model_types[0], "max_position_embeddings": 262144}
    (tmp_path / "config.json").write_text(json.dumps(facts))
    model = ["--checkpoint", f"/models/{family}", "--model-config", tmp_path / "config.json", "--engine", engine]
    # A family that is known only by its name needs a name of its own, so the parsers are given for it.
    is_found = family_of(facts["model_type"], [family]) is FAMILIES[family]
    options = ["--tool-parser", "hermes"] * (engine == "vllm" and not (is_found and FAMILIES[family].tool_parser))
    _, text = written(tmp_path, *recipe, *model, *options, *["--reasoning-parser", "none"] * (not is_found))
    assert "nelcraft: ignore" not in text


@pytest.mark.parametrize(
    "options",
    [
        ["gym", "gpqa", "tau2", "--checkpoint", "/models/acme-Q4_0.gguf"],
        ["gym", "gpqa", "--checkpoint", "/models/acme-Q4_0.gguf", "--temperature", 0],
        ["gym", "hle", *ENDPOINT],
        ["suite", "all", "--without", "gdpval", *SERVED, "--gpus", 16],
        ["suite", "gpqa", *SERVED, "--gpus", 16, "--engine", "sglang", "--instances", 2],
        ["suite", "gpqa", "--checkpoint", "acme/model", *SERVED[2:], "--context", 8192],
    ],
    ids=lambda options: " ".join(str(option)[-12:] for option in options),
)
def test_other_forms_of_serving(tmp_path, options):
    assert "nelcraft: ignore" not in written(tmp_path, *options)[1]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["suite", "gpqa", "--max-output-tokens", 2048], "cut off"),
        (["gdpval", "--thinking", '{"chat_template_kwargs": {"enable_thinking": false}}'], "thinking is off"),
    ],
)
def test_a_risky_option_becomes_a_note_and_is_accepted_in_the_file(tmp_path, options, said):
    report, text = written(tmp_path, *options, *SERVED)
    assert any(said in note for note in report["notes"])
    assert text.count("nelcraft: ignore") == 1
    assert lint(tmp_path / "a.yaml", strict=True).passed
