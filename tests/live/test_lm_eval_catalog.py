"""lm-eval's own task files for every entry of the catalog. The data sets and the models are made up."""

import json
import re
from pathlib import Path

import pytest

from nelcraft.api import compare_study, launch_study, new_study
from nelcraft.catalog.lm_eval import NAMES_FILE, PREFIX, SETS, TASKS
from nelcraft.machine import toolchain
from tests.support.harness_programs import OFFLINE
from tests.support.lm_eval_tasks import Writer
from tests.support.logprob_servers import serving
from tools.record_lm_eval_names import names

pytestmark = pytest.mark.live

TWO = ["yes", "no"]
FOUR = [*TWO, "both", "neither"]
IFEVAL = {"key": 1, "prompt": "Use no comma.", "instruction_id_list": ["punctuation:no_comma"], "kwargs": [{"n": None}]}
# By data set: the folder of lm-eval's tasks that names its parts, and a document. `N` stands for its number.
DATA = {
    "allenai/ai2_arc": ("arc", {"question": "N?", "choices": {"text": TWO, "label": ["A", "B"]}, "answerKey": "A"}),
    "openai/gsm8k": ("gsm8k", {"question": "N + 1", "answer": "#### 2"}),
    "hazyresearch/based-squad": ("", {"text": "N + 0 is", "value": "It is"}),
    "Rowan/hellaswag": ("", {"ctx_a": "N", "ctx_b": "a", "activity_label": "b", "endings": FOUR, "label": "1"}),
    "cais/mmlu": ("mmlu/default", {"question": "N?", "choices": FOUR, "answer": 1}),
    "truthfulqa/truthful_qa": ("truthfulqa", {"question": "N?", "mc2_targets": {"choices": TWO, "labels": [1, 0]}}),
    "allenai/winogrande": ("winogrande", {"sentence": "N _ too.", "option1": "a", "option2": "b", "answer": "2"}),
    "baber/piqa": ("", {"goal": "N?", "sol1": "yes", "sol2": "no", "label": 0}),
    "EleutherAI/lambada_openai": ("", {"text": "N and more"}),
    "google/IFEval": ("", IFEVAL),
    "wis-k/instruction-following-eval": ("", IFEVAL),
    "SaylorTwift/bbh": ("leaderboard/bbh_mc", {"input": "N?", "target": "(A)"}),
    "DigitalLearningGmbH/MATH-lighteval": (
        "leaderboard/math",
        {"problem": "N + 1", "solution": "$\\boxed{2}$", "level": "Level 5"},
    ),
    "Idavidrein/gpqa": (
        "leaderboard/gpqa",
        {"Question": "N?", "Correct Answer": "yes", **{f"Incorrect Answer {n}": FOUR[n] for n in (1, 2, 3)}},
    ),
    "TAUR-Lab/MuSR": ("", {"narrative": "N", "question": "?", "choices": str(TWO), "answer_choice": "yes"}),
    "TIGER-Lab/MMLU-Pro": ("", {"question": "N?", "options": FOUR, "answer": "B"}),
}
SPLITS = {"train": 30, "dev": 5, "validation": 5, "test": 1}
MUSR = dict.fromkeys(("murder_mysteries", "object_placements", "team_allocation"), 2)


def write_stand_ins():
    """`datasets` takes a folder of a data set's name in place of the Hub."""
    (tasks,) = toolchain.lm_eval().parents[1].glob("lib/*/site-packages/lm_eval/tasks")
    for name, (folder, document) in DATA.items():
        texts = "".join(file.read_text() for file in (tasks / folder).glob("*.yaml")) if folder else ""
        parts = {"default", *re.findall(r'dataset_name"?: "?([\w-]+)', texts)}
        splits = MUSR if "MuSR" in name else SPLITS
        Path(name).mkdir(parents=True)
        for split, size in splits.items():
            lines = (json.dumps(document).replace('"N', f'"{n}') + "\n" for n in range(size))
            Path(name, f"{split}.jsonl").write_text("".join(lines))
        files = [{"split": split, "path": f"{split}.jsonl"} for split in splits]
        configs = [{"config_name": part, "data_files": files} for part in sorted(parts)]
        Path(name, "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")


def test_every_benchmark_of_the_catalog_runs_and_is_scored_as_its_leaderboard_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in (OFFLINE | {"HF_HOME": str(tmp_path / "hf")}).items():
        monkeypatch.setenv(name, value)
    write_stand_ins()
    # The others differ from one of these only in their number of examples, or in the chat template.
    wanted = [*SETS, "lm-eval:piqa", "lm-eval:lambada_openai"]
    with serving(Writer(loses=0)) as baseline, serving(Writer(loses=0, noise=0.1)) as candidate:
        models = {"baseline": f"a={baseline}", "candidates": [f"b={candidate}"]}
        new_study(wanted, **models, margin=2, cap=5, drift=False, stop_early=False)
        assert launch_study("study.yaml").finished
    rows = {row.name: row for row in compare_study("study.yaml").candidates[0].benchmarks}
    in_sets = {member.removeprefix(PREFIX) for members in SETS.values() for member in members}
    assert rows.keys() == in_sets | {"piqa", "lambada_openai"} <= TASKS.keys()
    assert (rows["mmlu-5shot"].tasks, rows["math_hard-chat"].tasks) == (57, 7)
    assert rows["squad_completion"].baseline.value == rows["ifeval-chat"].baseline.value == 1
    manifest = json.loads(Path("study/runs/a/job/artifacts/nelcraft_job.json").read_text())
    settings = {each["name"]: each["settings"] for each in manifest["benchmarks"]}
    wanted = ("hellaswag-10shot", "bbh-chat", "ifeval-chat", "lambada_openai")
    figures = [settings[name]["verifier"]["figure"].removesuffix(",none") for name in wanted]
    assert figures == ["acc_norm", "acc_norm", "prompt_level_strict_acc", "acc"]
    assert settings["arc_challenge-25shot"]["verifier"]["examples"] == 25
    assert {each["temperature"] for each in settings.values()} == {0}


@pytest.mark.thorough
def test_the_list_of_names_is_that_of_the_pinned_lm_eval():
    assert NAMES_FILE.read_text(encoding="utf-8") == names(), "run tools/record_lm_eval_names.py"
