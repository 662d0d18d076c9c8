"""`lint --fix` and `--diff`: what is repaired, what is only suggested, and what happens to the file."""

import random
import stat
from collections import Counter

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.launcher.lint import fixing
from nelcraft.launcher.lint.linter import lint
from tests.support.command import nelcraft, nelcraft_json
from tests.support.lint_cases import config_text

SECRET = "q7Zk29xWv81Lm4"
TRACED = 'set -x\ntest "$HF_TOKEN"'
BROKEN = {"overrides": "++limit=1  # é why\n\n++num_repeats=1", "script": f"{TRACED}\nls ${{HOME}}"}

REPAIRED = [
    ({"overrides": "# one\n# two"}, {"swap": {"first: >-": "# one\n# two\nfirst: >-"}}),
    ({"overrides": "++limit=1  # é"}, {"overrides": "++limit=1", "swap": {"first: >-": "# é\nfirst: >-"}}),
    ({"serve": "# see ${...}"}, {"swap": {"extra_args: >-": "# see ${...}\nextra_args: >-"}}),
    ({"overrides": "++limit=1 \\"}, {"overrides": "++limit=1"}),
    ({"overrides": "\n\n++limit=1\n\n++num_repeats=1"}, {"overrides": "++limit=1\n++num_repeats=1"}),
    ({"serve": "  --seed 1\n    --enforce-eager"}, {"serve": "--seed 1\n--enforce-eager"}),
    ({"swap": {"first: >-": "first: >  # kept"}}, {"swap": {"first: >-": "first: >-  # kept"}}),
    ({"script": "ls /store\n  --all\n  -l"}, {"script": "ls /store \\\n  --all \\\n  -l"}),
    ({"script": 'ls "${HOME}" "${A:-${PWD}}"'}, {"script": 'ls "\\${HOME}" "\\${A:-\\${PWD}}"'}),
    ({"script": "n=1  # as ${...}\nls ${n}"}, {"script": "n=1  # as \\${...}\nls \\${n}"}),
    ({"task": 'pre_cmd: "ls ${HOME}"'}, {"task": 'pre_cmd: "ls \\\\${HOME}"'}),
    ({"script": f"{TRACED}\n# next\ndate"}, {"script": 'set -x\nset +x\ntest "$HF_TOKEN"\nset -x\n# next\ndate'}),
    (
        {"script": 'set -x\ndate\na=$HF_TOKEN\ntest "$a"\ncode=$?\ndate'},
        {"script": 'set -x\ndate\nset +x\na=$HF_TOKEN\ntest "$a"\ncode=$?\nset -x\ndate'},
    ),
    ({"task": 'pre_cmd: set -x; test "$HF_TOKEN"'}, {"task": 'pre_cmd: set -x; set +x; test "$HF_TOKEN"'}),
    ({"execution": "walltime: 4:00:00  # long"}, {"execution": 'walltime: "4:00:00"  # long'}),
    ({"mlflow": "tags: {seed: 042, fp8: yes}"}, {"mlflow": 'tags: {seed: "042", fp8: "yes"}'}),
]
SUGGESTED = [
    {"overrides": "++wandb_name=run #2"},
    {"script": "ls ${NOT_DECLARED}"},
    {"script": "ls ${deployment.prot}"},
    {"script": 'a=(1); echo "${#a[@]}"'},
    {"swap": {"/lustre/runs": "/lustre/${USER}"}},
    {"script": 'if [ -e /debug ]; then set -x; fi\ntest "$HF_TOKEN"'},
    {"task": "pre_cmd: >-\n  # prepare\n  mkdir /store/a\n  export A=1"},
    {"top": "n: &n 1", "mlflow": "tags:\n  seed: *n"},
    {"execution": "wall_time: '01:00:00'"},
]


def saved(folder, **slots):
    (folder / "config.yaml").write_text(config_text(**slots), encoding="utf-8")
    return folder / "config.yaml"


@pytest.mark.parametrize(("before", "after"), REPAIRED, ids=str)
def test_a_safe_repair_changes_only_the_mistake(tmp_path, before, after):
    config = saved(tmp_path, **before)
    report = lint(config, fix=True)
    assert config.read_text(encoding="utf-8") == config_text(**after)
    assert report.fixed
    assert report.findings == ()


@pytest.mark.parametrize("slots", SUGGESTED, ids=str)
def test_a_doubtful_repair_is_only_suggested(tmp_path, slots):
    config = saved(tmp_path, **slots)
    report = lint(config, fix=True)
    assert config.read_text() == config_text(**slots)
    assert report.findings
    assert not report.fixed
    assert not any(finding.fixable for finding in report.findings)


def test_the_bom_line_endings_permissions_and_links_are_kept(tmp_path):
    config = saved(tmp_path, **BROKEN)
    as_saved = b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n").replace(b"\r\n", b"\n", 1).rstrip()
    lint(config, fix=True)
    expected = b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n").replace(b"\r\n", b"\n", 1).rstrip()
    config.write_bytes(as_saved)
    config.chmod(0o640)
    (tmp_path / "link.yaml").symlink_to(config.name)
    assert lint(tmp_path / "link.yaml", fix=True).findings == ()
    assert config.read_bytes() == expected != as_saved
    assert stat.S_IMODE(config.stat().st_mode) == 0o640
    assert (tmp_path / "link.yaml").is_symlink()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["config.yaml", "link.yaml"]


def test_an_include_and_a_markdown_block_are_repaired_in_place(tmp_path):
    (tmp_path / "site.yaml").write_text("execution:\n  walltime: 4:00:00\n")
    saved(tmp_path, swap={"- _self_": "- site\n- _self_"})
    page = "1. Add:\n\n   ```yaml\n   name: ns_gpqa\n   nemo_evaluator_config: {}\n   pre_cmd: ls ${HOME}\n   ```\n"
    (tmp_path / "recipe.md").write_text(page)
    assert len(lint(tmp_path, fix=True).fixed) == 2
    assert (tmp_path / "site.yaml").read_text() == 'execution:\n  walltime: "4:00:00"\n'
    assert (tmp_path / "recipe.md").read_text() == page.replace("${", "\\${")


def test_an_edit_made_meanwhile_is_not_overwritten(tmp_path, monkeypatch):
    config, repair_all = saved(tmp_path, **BROKEN), fixing.Fixer.repair_all
    monkeypatch.setattr(fixing.Fixer, "repair_all", lambda fixer: (repair_all(fixer), config.write_text("mine")))
    with pytest.raises(NelcraftError, match="changed while"):
        lint(config, fix=True)
    assert config.read_text() == "mine"


def test_the_diff_shows_the_repairs_and_writes_nothing(tmp_path):
    config = saved(tmp_path, **BROKEN)
    assert "safe fix: " in nelcraft("lint", config).stdout
    shown = nelcraft("lint", "--diff", "--fix", config)
    assert shown.exit_code == 1
    assert shown.stdout.startswith("--- ")
    assert "+                  ls \\${HOME}\n" in shown.stdout
    assert "--fix would repair 3" in shown.stderr
    assert config.read_text(encoding="utf-8") == config_text(**BROKEN)
    status, result = nelcraft_json("lint", "--fix", config)
    assert (status, len(result["fixed"]), result["findings"]) == (0, 3, [])


@pytest.mark.parametrize(
    "slots",
    [
        {"overrides": f"# was ++hf_token={SECRET}"},
        {"script": "ls ${HOME} ${A_KEY:-q7Zkxx}"},
        {"script": "A_PASSWORD='q7Zk x y' ls ${HOME}"},
        {"script": f"curl -u me:{SECRET} https://me:{SECRET}@example.org\nls ${{HOME}}"},
        {"script": f'curl -H "Authorization: Bearer {SECRET}" "${{HOME}}"'},
        {"env": f"A_KEY: lit:{SECRET}", "script": f"login {SECRET} ${{HOME}}"},
    ],
    ids=str,
)
def test_a_diff_shows_no_secret(tmp_path, slots):
    shown = nelcraft("lint", "--diff", saved(tmp_path, **slots))
    assert "[redacted]" in shown.stdout
    assert SECRET[:4] not in shown.output


ARGUMENTS = ["++limit=1", "", "# note", "  ++num_repeats=1", "++limit=2 \\", "++limit=3 # ${...}", "++a=${HOME}", "#x"]
ARGUMENTS += ["++hf_token=$HF_TOKEN", "++b='a # b'", "{% if true %}", "++c=${C:-1}  # why \\"]
LINES = ["set -x", "set -x", "set +x", "date", "ls ${HOME}", 'test "${HF_TOKEN}"', 'a="$JUDGE_API_KEY"', "ls $a", ""]
LINES += ["  --all", "# ${...}", "echo $?", 'f() { test "$1"; }; f "$HF_TOKEN"', "ls ${#a[@]}", "ls \\", "(set +x)"]


@pytest.mark.parametrize("seed", range(10))
def test_a_fix_adds_no_finding_and_a_second_fix_changes_nothing(tmp_path, seed):
    rng = random.Random(seed)
    slots = {"overrides": rng.choices(ARGUMENTS, k=4), "script": rng.choices(LINES, k=6)}
    swap = {"first: >-": rng.choice(["first: >-", "first: >", "first: |"])}
    config = saved(tmp_path, swap=swap, **{slot: "\n".join(lines) for slot, lines in slots.items()})
    before = Counter(finding.rule for finding in lint(config).findings)
    first, once = lint(config, fix=True), config.read_bytes()
    second = lint(config, fix=True)
    assert (second.fixed, config.read_bytes(), second.findings) == ((), once, first.findings)
    assert Counter(finding.rule for finding in second.findings) <= before
    assert (len(second.findings) < before.total()) == bool(first.fixed)
