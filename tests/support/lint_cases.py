"""A clean GDPVal config with slots for mistakes. In a slot's text, `▸` marks where the finding must point."""

import textwrap

import pytest

from nelcraft.launcher.lint.linter import lint

AGENT = "gdpval_stirrup_agent.responses_api_agents.stirrup_agent"
RESOURCES = "gdpval_resources_server.resources_servers.gdpval"
PROXY = "responses_api_models.openai_model"
MARK = "▸"

CONFIG = """\
defaults:
  - execution: slurm/default
  - deployment: vllm
  - _self_
@top
execution:
  hostname: head.example.org
  account: evals
  output_dir: /lustre/runs
  gres: gpu:2
  cpu_partition: small
  auto_export:
    destinations: [mlflow]
  @execution
  mounts:
    mount_home: false
    evaluation:
      /lustre/store: /store
deployment:
  checkpoint_path: /lustre/models/tern
  served_model_name: tern
  tensor_parallel_size: 2
  @deployment
  extra_args: >-
    --enable-auto-tool-choice
    @serve
    --tool-call-parser hermes --reasoning-parser qwen3
evaluation:
  env_vars:
    HF_TOKEN: host:HF_TOKEN
    JUDGE_API_KEY: host:MY_JUDGE
    JUDGE_BASE_URL: lit:https://grader.example.org/v1
    GDPVAL_CONTAINER_PATH: lit:/store/box.sif
    @env
  @evaluation
  nemo_evaluator_config:
    target:
      api_endpoint:
        @endpoint
        adapter_config:
          @adapter
          params_to_add:
            chat_template_kwargs: {enable_thinking: true}
    config:
      params:
        temperature: 0.7
        @params
  tasks:
    - name: nemo_gym
      container: /lustre/gym.sqsh
      @task
      nemo_evaluator_config:
        config:
          params:
            extra:
              nemo_gym:
                @gym
                command: |
                  set -e
                  @script
                  gym eval run --benchmark gdpval {{config.params.extra.nemo_gym.first}} \
{{config.params.extra.nemo_gym.last}}
                first: >-
                  ++split=benchmark
                  @overrides
                  ++policy_base_url={{target.api_endpoint.url}}
                last: >-
                  ++responses_create_params.temperature={{config.params.temperature}}
export:
  mlflow:
    tracking_uri: https://runs.example.org
    @mlflow
"""
RUN_LINE = (
    "gym eval run --benchmark gdpval {{config.params.extra.nemo_gym.first}} {{config.params.extra.nemo_gym.last}}"
)


def config_text(swap=None, **slots):
    """`swap` maps texts of the config to their replacements, whose later lines are indented alike."""
    lines = []
    for line in CONFIG.splitlines():
        indent, content = line[: len(line) - len(line.lstrip())], line.strip()
        if content.startswith("@"):
            lines += textwrap.indent(slots.pop(content[1:], ""), indent).splitlines()
        else:
            lines.append(line)
    assert not slots
    text = "\n".join([*lines, ""])
    for old, new in (swap or {}).items():
        assert text.count(old) == 1, old
        line = text[: text.index(old)].rpartition("\n")[2]
        text = text.replace(old, new.replace("\n", "\n" + " " * (len(line) - len(line.lstrip()))))
    return text


def write(path, text):
    """Write the text without its mark; the line and column of the mark, if there is one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text.replace(MARK, ""), encoding="utf-8")
    lines = text.partition(MARK)[0].split("\n")
    return (len(lines), len(lines[-1]) + 1) if MARK in text else None


def check(folder, expected, text, **options):
    """`expected` names every rule that fires: `rule` for an error, `rule?` for a warning. The first is at the mark."""
    place = write(folder / "config.yaml", text)
    findings = [each for each in lint(folder / "config.yaml", **options).findings if each.severity != "note"]
    names = [each.rule + "?" * (each.severity == "warning") for each in findings]
    assert set(names) == set(expected.split()), findings
    if place:
        first = [
            (each.line, each.column) for each, name in zip(findings, names, strict=True) if name == expected.split()[0]
        ]
        assert first == [place], findings


def case(expected, swap=None, **slots):
    label = " ".join([*slots.values(), *(swap or {}).values()]).replace(MARK, "")
    return pytest.param(expected, config_text(swap, **slots), id=f"{expected or 'clean'}: {label[-70:]}")
