"""The rules see through the GDPVal template: filled in, it is clean, and breaking it is caught."""

import pytest

from nelcraft.config.launcher import load_config
from nelcraft.launcher.lint.gym import Judge, gym_run
from nelcraft.launcher.lint.linter import lint
from tests.support.command import REPOSITORY, nelcraft
from tests.support.lint_cases import check

RELEASED = REPOSITORY / "tests/project/released/gdpval-1.yaml"
MOUNT = "mount_home: false\n    evaluation:\n"
COMPARISON = {"mode: rubric  #": "mode: comparison  #", "      mode: rubric\n": ""}
REFERENCES = {"references: {}": "references: {a: 1200}"}
MOUNTED = {MOUNT: f"{MOUNT}      /refs/a: /references/a\n      /old: /graded\n"}
LIMITED = {"limit_samples: null": "limit_samples: 2"}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path, examples = tmp_path_factory.mktemp("new") / "gdpval.yaml", REPOSITORY / "examples"
    model = ["--checkpoint", "/models/acme", "--model-config", examples / "checkpoint/config.json"]
    assert nelcraft("new", "gdpval", "--site", examples / "site.yaml", *model, "-o", path).exit_code == 0
    return path


@pytest.mark.parametrize(
    ("expected", "edits"),
    [
        ("", {}),
        ("", LIMITED),
        ("", COMPARISON | REFERENCES | MOUNTED),
        ("", COMPARISON | REFERENCES | MOUNTED | LIMITED | {"two_stages: false": "two_stages: true"}),
        ("", MOUNTED | {"judge_only: false": "judge_only: true"}),
        ("several-nodes?", {"deployment: vllm": "deployment: vllm_ray"}),
        ("missing-references", COMPARISON),
        ("unmounted-path?", COMPARISON | REFERENCES),
        ("unmounted-path", {"lit:/sandbox/": "lit:/images/"}),
        ("gym-value stale-tag?", {"mode: rubric  #": "mode: ▸rubrik  #"}),
        ("lost-parameter", LIMITED | {"++limit={{limit}}": ""}),
        ("folded-comment", {"++split=benchmark": "▸# why\n                  ++split=benchmark"}),
        ("jinja", {"{{job.concurrency}}": "{{job.▸concurency}}"}),
        ("traced-secret", {"set -eu\n": 'set -eux\n                  test "▸$HF_TOKEN"\n'}),
        ("unset-variable?", {"export GYM_ENV PATH": "export PATH"}),
        ("default-judge?", {"    JUDGE_BASE_URL:": "    ▸JUDGE_URL:"}),
        ("no-tool-calling", {"--enable-auto-tool-choice ": ""}),
        ("unknown-gym-key?", {"agent_max_turns": "max_turns"}),
        ("unmounted-path", {"sandbox_image: ": "sandbox_image: /shared/sandbox/"}),
        ("unsafe-character", {"output_dir: /": "output_dir: ▸/my runs/"}),
        ("unsafe-character", {"checkpoint_path: /": "checkpoint_path: ▸/a,b/"}),
        ("unsafe-character?", {"served_model_name: ": "served_model_name: ▸50%"}),
        ("empty-value", {"account: ": "▸account: # "}),
        ("default-judge?", {"    JUDGE_API_KEY: host:JUDGE_API_KEY\n": ""}),
        ("unwritable-path", {": /cache\n": ": ▸/cache:ro\n"}),
        ("unwritable-path unmounted-path?", {": /cache\n": ": /store\n"}),
        ("shared-cache?", {"lit:/results/gdpval/deliverables_cache": "lit:▸/cache/deliverables"}),
        ("shared-cache?", {"=/results/evaluator_rollouts": "=▸/cache/evaluator_rollouts"}),
        ("shared-cache?", {MOUNT: f"{MOUNT}      /kept: ▸/results/kept\n"}),
        ("missing-references?", REFERENCES | MOUNTED),
        (
            "missing-references",
            COMPARISON
            | MOUNTED
            | {"references: {}": "references: {a: 1, baseline: 2}", "/old: /graded": "/old: /references/baseline"},
        ),
        ("section-setting?", {"two_stages: false": "two_stages: false\n  ▸temperature: 0.6"}),
        ("section-setting", {"two_stages: false": "two_stages: ▸0"}),
        ("bad-url", {"judge_url: https://": "judge_url: ▸https://me@"}),
        ("out-of-range stale-tag?", {"  temperature: 1.0": "  temperature: ▸2.5"}),
        ("config-format", {"format: 1": "format: ▸99\n  something: new", "agent_max_turns": "turns"}),
        ("lost-parameter?", {"limit_samples: null": "limit_samples: null\n        ▸max_new_tokens: 32768"}),
        ("unknown-gym-key?", {"++split=benchmark": "++split=benchmark ▸++think_harder=true"}),
        ("model-limit", {"tensor_parallel_size: ": "tensor_parallel_size: ▸3 # "}),
        ("model-limit", {"context_tokens: ": "context_tokens: ▸999999 # "}),
        ("", {"context_tokens: ": "context_tokens: 999999 # ", "/models/acme": "/models/other"}),
        ("", {"context_tokens: ": "context_tokens: 999999 # ", '1, "model"': '2, "model"'}),
        ("empty-value", {"sandbox_image: ": "▸sandbox_image: # "}),
        ("unknown-task", {"container: ": "container: # "}),
        ("default-judge?", {"    JUDGE_GEMINI_MODEL:": "    # "}),
        ("model-limit?", {"checkpoint_path: /models/acme": "checkpoint_path: ▸/models/acme.gguf"}),
        ("unknown-task", {"name: nemo_gym\n": "name: ▸nemo-gym\n"}),
        ("unknown-task?", {"name: nemo_gym\n": "name: ▸gdpval\n"}),
        ("section-setting", {"  seed: null": "  #"}),
        ("section-setting", {" nemo-evaluator==": " other=="}),
        ("unmounted-path?", {'TASKS_FILE: "lit:"': "TASKS_FILE: lit:▸/shared/tasks.jsonl"}),
        ("relative-path?", {"output_dir: /": "output_dir: ▸~/"}),
        ("unknown-gym-key?", {"++split=benchmark": "++split=benchmark ▸++responses_create_params.top_k=20"}),
        ("stale-tag?", {"  temperature: 1.0": "  temperature: 0.6"}),
    ],
)
def test_edits(tmp_path, config, expected, edits):
    text = config.read_text()
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new, 1)
    check(tmp_path, expected, text)


@pytest.mark.parametrize(
    ("rule", "old", "new"),
    [("section-setting", "judge_models: [", "judge_models: [a, "), ("out-of-range", "samples: null", "samples: 0.1")],
)
def test_what_the_job_would_reject_is_found_in_todays_and_in_the_released_template(tmp_path, config, rule, old, new):
    for source, expected in ((config, {rule}), (RELEASED, {rule, "job-exits"})):
        (tmp_path / "a.yaml").write_text(source.read_text().replace(old, new, 1))
        assert expected <= {finding.rule for finding in lint(tmp_path / "a.yaml").findings}


def test_the_judges_are_found(config):
    run = gym_run(load_config(config).jobs[0])
    assert len(run.judges) == 3
    assert run.judges[0] == Judge(
        "gdpval_gpt55_judge_model", "https://judge.example.com/v1", "gpt-5.5", "JUDGE_API_KEY"
    )
