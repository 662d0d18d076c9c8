"""`nelcraft lint` as a whole: what it finds to read, how it reports, and what it refuses."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from nelcraft.launcher.lint.linter import lint
from nelcraft.launcher.lint.rules import shell
from tests.support.command import PROGRAM, REPOSITORY, nelcraft, nelcraft_json
from tests.support.lint_cases import AGENT, RESOURCES, config_text, write

WARNING = {"script": "pkill ray"}
ERRORS = {"overrides": "# why\n++num_repeats=1", "script": 'é=1\nset -x\ntest "$HF_TOKEN"', "params": "top_k: 1"}
SECRET = "q7Zk29xWv81Lm4"


def saved(folder, name="config.yaml", **slots):
    write(folder / name, config_text(**slots))
    return folder / name


def summary(*paths, **options):
    return [(Path(each.file).name, each.line, each.rule) for each in lint(paths, **options).findings]


def test_warnings_fail_only_when_strict(tmp_path):
    config = saved(tmp_path, **WARNING)
    assert nelcraft("lint", config).exit_code == 0
    assert nelcraft("lint", "--strict", config).exit_code == 1
    assert nelcraft("lint", saved(tmp_path, **ERRORS)).exit_code == 1


def test_the_three_formats_give_one_finding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line, column = write(tmp_path / "a,b.yaml", config_text(script="▸pkill ray"))
    text = nelcraft("lint", "a,b.yaml").stdout
    assert text.startswith(f"a,b.yaml:{line}:{column}: warning: killing by name")
    assert text.endswith("1 file checked: 1 warning\n")
    (finding,) = nelcraft_json("lint", "a,b.yaml")[1]["findings"]
    assert (finding["line"], finding["column"], finding["rule"]) == (line, column, "kill-by-name")
    (annotation,) = nelcraft("lint", "--format", "github", "a,b.yaml").stdout.splitlines()
    assert annotation.startswith(f"::warning file=a%2Cb.yaml,line={line},col={column},title=kill-by-name::")


def test_bom_and_crlf_change_nothing(tmp_path):
    config = saved(tmp_path, **ERRORS)
    clean = lint(config).findings
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n"))
    assert len(clean) >= 3
    assert lint(config).findings == clean


def test_anchors_and_merge_keys_are_followed(tmp_path):
    shared = "shared: &shared\n  pre_cmd: &script !!str |\n    ▸pkill ray"
    line, _ = write(tmp_path / "a.yaml", config_text(top=shared, evaluation="<<: *shared", task="post_cmd: *script"))
    assert summary(tmp_path) == [("a.yaml", line, "kill-by-name")]


def test_a_fault_is_reported_in_the_include_that_holds_it(tmp_path):
    block = "# @package evaluation.nemo_evaluator_config.config.params.extra.nemo_gym\n"
    line, _ = write(tmp_path / "gym/more.yaml", f"{block}more: >-\n  ▸++{RESOURCES}.reward_mode=rubrik\n")
    swap = {"- _self_": "- gym: more\n- _self_", "last}}": "last}} {{config.params.extra.nemo_gym.more}}"}
    config = saved(tmp_path, swap=swap)
    assert summary(config) == summary(tmp_path) == [("more.yaml", line, "gym-value")]


def test_a_folder_gives_configs_and_recipes_and_nothing_else(tmp_path):
    saved(tmp_path, "deep/a.yml", **WARNING)
    saved(tmp_path, ".venv/b.yaml", **WARNING)
    (tmp_path / "ci.yaml").write_text("defaults:\n  run: {shell: bash}\njobs: ${{ broken\n")
    (tmp_path / "huge.yaml").write_text("a: b\n" * 300_000)
    task = "- name: ns_gpqa\n  container: <IMAGE>\n  nemo_evaluator_config:\n    config: {params: {▸top_k: 1}}\n"
    block = textwrap.indent(f"```yaml\n{task}```\n", "   ")
    line, _ = write(tmp_path / "recipe.md", f"# Recipe\n\n```yaml\nother: ${{x}}\n```\n\n1. Add:\n\n{block}")
    report = lint(tmp_path)
    assert [os.path.relpath(file, tmp_path) for file in report.files] == ["recipe.md", "deep/a.yml"]
    assert [(each.rule, each.line) for each in report.findings if each.file.endswith(".md")] == [("unknown-key", line)]


@pytest.mark.parametrize("words", [[], ["."], ["other.yaml"], ["absent.yaml"], ["empty.yaml"]])
def test_no_input_is_an_error(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.yaml").write_text("name: ci\n")
    (tmp_path / "empty.yaml").touch()
    result = nelcraft("lint", *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ")


@pytest.mark.parametrize(
    ("slots", "left"),
    [
        ({"execution": "colour: red  # nelcraft: ignore[unknown-key]\nshade: dark"}, ["unknown-key"]),
        ({"execution": "# nelcraft: ignore[unknown-key, walltime]\n# as agreed\ncolour: red"}, []),
        ({"task": "pre_cmd: |  # nelcraft: ignore[kill-by-name]\n  date\n  pkill ray"}, []),
        ({"top": "# nelcraft: ignore-file[kill-by-name]", **WARNING}, []),
        ({"script": "pkill ray  # nelcraft: ignore[kill-by-name]"}, ["kill-by-name"]),
        ({"task": "pre_cmd: pkill ray  # nelcraft: ignore[walltime]"}, ["kill-by-name"]),
    ],
)
def test_suppression(tmp_path, slots, left):
    assert [rule for _, _, rule in summary(saved(tmp_path, **slots))] == left


@pytest.mark.parametrize(
    "slots",
    [
        {"overrides": f"++{AGENT}.tavily_api_key=[{SECRET},"},
        {"overrides": f"++hf_token= {SECRET}"},
        {"script": f"echo ${{HF_TOKEN:-{SECRET}}}"},
        {"env": f"A_KEY: {SECRET}"},
        {"env": f"A_KEY: 'lit:{SECRET}"},
        {"env": f"A_KEY: lit:${{oc.env:A_KEY,{SECRET},}}"},
        {"endpoint": f"api_key_name: {SECRET}"},
        {"script": f"export A_KEY={SECRET}\nset -x\ncurl -u me:$A_KEY {{{{ {SECRET} }}}}"},
    ],
)
def test_no_secret_is_printed(tmp_path, slots, recwarn):
    result = nelcraft("lint", "--strict", saved(tmp_path, **slots))
    assert result.exit_code == 1
    assert SECRET[:6] not in result.output + "".join(str(warning.message) for warning in recwarn)


def doubling(first, step):
    return "\n".join([first, *(step.replace("THIS", f"v{n + 1}").replace("LAST", f"v{n}") for n in range(40))])


@pytest.mark.parametrize(
    ("slots", "cause"),
    [
        ({"top": "#" * 1_000_001}, "larger than 1 MB"),
        ({"top": "a: " + "[" * 50_000}, "100 levels"),
        ({"top": "a: &a [*a]"}, "aliases"),
        ({"top": doubling("v0: &v0 [a]", "THIS: &THIS [*LAST, *LAST]")}, "aliases"),
        ({"top": doubling("v0: a", "THIS: ${LAST}${LAST}")}, "interpolation"),
        ({"top": "a: " + "${oc.select:" * 500 + "b" + "}" * 500}, "interpolation"),
        ({"swap": {"- _self_": "- config\n- _self_"}}, "includes"),
        ({"script": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"}, "Jinja"),
        ({"script": "{{ 'a' * 10**11 }}"}, "Jinja"),
        ({"script": "{{ 9 ** (9 ** 9) }}"}, "Jinja"),
        ({"script": "{{ 'a' | center(10**10) }}"}, "Jinja"),
        ({"script": "{% macro m(n) %}{% if n %}{{ m(n-1) and m(n-1) }}{% endif %}{% endmacro %}{{ m(60) }}"}, "Jinja"),
        ({"script": doubling("{% set v0 = 'a' %}", "{% set THIS = LAST ~ LAST %}")}, "Jinja"),
        ({"overrides": "a {{config.params.extra.nemo_gym.first}}"}, "Jinja"),
        ({"script": doubling("v0=a", "THIS=$LAST$LAST")}, "shell value"),
        ({"script": "echo a >v0\n" + doubling("", "cat LAST LAST >THIS")}, "too much text"),
        ({"overrides": "++a=1 " * 3000}, "arguments"),
        ({"script": "f() { f; f; f; f; }\nf"}, "steps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_runaway_input_is_refused(tmp_path, slots, cause):
    result = nelcraft("lint", saved(tmp_path, **slots))
    assert result.exit_code == 2
    assert cause in result.stderr.replace(str(tmp_path), "")


def test_a_long_script_and_an_endless_pipe_take_little_memory(tmp_path):
    config = saved(tmp_path, script="\n".join(f'export A{n}=1 B{n}="$HOME" C{n}="$(date)"' for n in range(300)))
    # A small process starts it, since a child inherits the peak memory of pytest's worker.
    measure = "import os, sys; from resource import *; os.system(sys.argv[1]); print(getrusage(RUSAGE_CHILDREN)[2])"
    command = f"yes 2>/dev/null | '{PROGRAM}' lint '{config}' /dev/stdin"
    printed = subprocess.run([sys.executable, "-c", measure, command], stdout=subprocess.PIPE, check=True).stdout
    # The peak of the largest process, shellcheck included, in KiB.
    assert int(printed.splitlines()[-1]) < 500_000
    assert b"/dev/stdin is larger than 1 MB" in printed
    assert b"2 files checked: 1 error\n" in printed


def test_a_refused_file_hides_no_other(tmp_path):
    deep, other = saved(tmp_path, "a.yaml", top="a: &a [*a]"), saved(tmp_path, "b.yaml", **WARNING)
    assert [(file, rule) for file, _, rule in summary(deep, other)] == [
        ("a.yaml", "unchecked"),
        ("b.yaml", "kill-by-name"),
    ]


def test_nothing_runs_and_no_variable_is_needed(tmp_path):
    marker = tmp_path / "ran"
    escape = f"{{{{ cycler.__init__.__globals__.os.system('touch {marker}') }}}}"
    config = saved(tmp_path, task=f"pre_cmd: echo $(touch {marker})", script=escape)
    done = subprocess.run([PROGRAM, "lint", config], env={}, capture_output=True, text=True)
    assert "1 file checked" in done.stdout
    assert not marker.exists()


def test_a_missing_shellcheck_is_said(tmp_path, monkeypatch):
    monkeypatch.setattr(shell, "_shellcheck_program", lambda: None)
    (finding,) = lint(saved(tmp_path, script=f"ls {tmp_path}")).findings
    assert (finding.rule, finding.severity) == ("shellcheck", "note")


def shellcheck_says(monkeypatch, *comments):
    found = [shell.ShellcheckComment(code, level, 0, "a complaint") for code, level in comments]
    monkeypatch.setattr(shell, "_complaints", lambda script: found)


@pytest.mark.parametrize("comment", [(1999, "error"), (2336, "warning"), (2999, "error"), (4000, "warning")])
def test_a_new_check_of_shellcheck_is_a_note_and_passes_strict(tmp_path, monkeypatch, comment):
    shellcheck_says(monkeypatch, comment)
    result = nelcraft("lint", "--strict", saved(tmp_path))
    assert result.exit_code == 0
    assert f"note: a complaint (SC{comment[0]})" in result.stdout


def test_a_syntax_error_stays_an_error_when_a_new_check_explains_it(tmp_path, monkeypatch):
    shellcheck_says(monkeypatch, (1999, "error"), (1073, "error"), (1072, "error"))
    assert {finding.severity for finding in lint(saved(tmp_path)).findings} == {"error"}


def test_the_tool_lints_the_skill_by_default(tmp_path):
    tool = [sys.executable, REPOSITORY / "tools/validate_configs.py"]
    done = subprocess.run(tool, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert subprocess.run([*tool, saved(tmp_path, **ERRORS)], capture_output=True).returncode == 1


@pytest.mark.live
def test_the_hooks_run_from_another_repository(tmp_path):
    project = tmp_path / "project"
    saved(project, **ERRORS)
    (project / "other.yaml").write_text("name: ci\n")
    (project / ".pre-commit-config.yaml").write_text(
        f"repos: [{{repo: '{REPOSITORY}', rev: HEAD, hooks: [{{id: nelcraft-lint}}, {{id: nelcraft-fix}}]}}]\n"
    )
    subprocess.run("git init -q && git add .", shell=True, cwd=project, check=True)

    def hook(name):
        command = [sys.executable, "-m", "pre_commit", "run", name, "--all-files"]
        environment = os.environ | {"PRE_COMMIT_HOME": str(tmp_path / "cache")}
        return subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)

    failed = hook("nelcraft-lint")
    assert failed.returncode == 1
    assert "[traced-secret]" in failed.stdout
    assert "files were modified by this hook" in hook("nelcraft-fix").stdout
    assert [rule for _, _, rule in summary(project)] == ["unknown-key"]
    saved(project)
    assert hook("nelcraft-lint").returncode == hook("nelcraft-fix").returncode == 0
