"""Our composition, resolution, rendering and tables of keys, checked against the pinned launcher and evaluator."""

import copy
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.config.launcher import PARAMS, load_config
from nelcraft.config.pinned_launcher import GROUPS, TABLE
from nelcraft.config.tree import Node
from nelcraft.config.yaml_file import load_yaml
from nelcraft.launcher.lint.linter import lint
from nelcraft.launcher.lint.schema import launcher_schema, violations
from nelcraft.machine.environments import launcher_environment
from nelcraft.machine.processes import QUIET_ENVIRONMENT, without_network
from tools.generate_launcher_tasks import table

HOST = {"USER": "ada", "TEAM": "evals"}
FILES = {
    "main.yaml": r"""
        defaults: [base, {site: a}, {site@other: a}, {optional absent: x}, {override deployment: sglang}, _self_]
        execution: {account: "???", subproject: "${oc.env:TEAM}-${oc.env:UNSET,'a b'}-${.partition}"}
        copy: ${site}
        escapes: '\${a} \\${site.n} \\\${b} $$ \n ${site.list[1]} ${oc.select:no.such,7} ${copy.n}'
        evaluation:
          nemo_evaluator_config:
            config: {params: {top_p: 1e-2, extra: {nemo_gym: {a: "{{config.params.top_p}}", b: global}}}}
          tasks:
            - name: nemo_gym
              nemo_evaluator_config:
                config:
                  params:
                    extra:
                      nemo_gym:
                        b: task
                        command: |-
                          {% set gym = config.params.extra.nemo_gym -%}
                          run {{- " " ~ gym.a }} {{gym.b | upper}} {{config.params.limit_samples}} {# no #}
                          {% for n in range(2) %} {{n}}{% endfor %} {{config.output_dir}} {{target.api_endpoint.url}}
    """,
    "base.yaml": """
        defaults: [{execution: slurm/default}, {deployment: vllm}, parts/paths, _self_]
        execution: {hostname: h, account: kept}
        deployment: {checkpoint_path: /c, served_model_name: m}
    """,
    "parts/paths.yaml": "# @package _global_\nexecution: {output_dir: /o}",
    "site/a.yaml": "{n: 3, list: [x, y]}",
    "repaired.yaml": r"""
        defaults: [base, _self_]
        execution: {walltime: 4:00:00}
        evaluation:
          env_vars: {HF_TOKEN: "host:HF_TOKEN"}
          pre_cmd: |
            set -x
            test -n "${HF_TOKEN}"  # not ${...}
            echo "${UNSET:-${HOME}}"
          post_cmd: "echo ${HOME}"
          tasks:
            - name: ns_gpqa
            - name: ns_ifbench
              pre_cmd: >
                echo --one \
                # a comment
                --two

                --three  # another
                  --four
    """,
}
ASK_THE_LAUNCHER = """
import json, sys
import nemo_evaluator_launcher as launcher
from nemo_evaluator.adapters import adapter_config as adapters
from nemo_evaluator.api import api_dataclasses as api
from nemo_evaluator_launcher.api.types import RunConfig
from nemo_evaluator_launcher.common import config_models as models, helpers
from nemo_evaluator_launcher.exporters import gsheets, local, mlflow, wandb
from omegaconf import OmegaConf

config = RunConfig.from_hydra(config=sys.argv[1])
task = helpers.get_eval_factory_config(config, config.evaluation.tasks[0])["config"]
evaluation = api.Evaluation(
    command=task["params"]["extra"]["nemo_gym"]["command"], framework_name="f", pkg_name="p",
    config={**task, "output_dir": helpers.CONTAINER_RESULTS_DIR},
    target={"api_endpoint": {"url": helpers.get_endpoint_url(config, {}, "chat")}},
)
classes = {
    "evaluation": [models.EvaluationModel],
    "task": [models.TaskModel],
    "execution mounts": [models.MountsModel],
    "evaluator_config config": [api.EvaluationConfig],
    "evaluator_config config params": [api.ConfigParams],
    "evaluator_config target": [api.EvaluationTarget],
    "evaluator_config target api_endpoint": [api.ApiEndpoint],
    "adapter_config": [adapters.AdapterConfig, adapters.LegacyAdapterConfig],
    "export mlflow": [mlflow.MLflowExporterConfig],
    "export wandb": [wandb.WandBExporterConfig],
    "export gsheets": [gsheets.GSheetsExporterConfig],
    "export local": [local.LocalExporterConfig],
}
json.dump({
    "folder": launcher.__path__[0],
    "config": OmegaConf.to_container(config, resolve=True),
    "command": evaluation.render_command(),
    "repaired": OmegaConf.to_container(RunConfig.from_hydra(config=sys.argv[3]), resolve=True),
    "keys": {path: [key for each in group for key in each.model_fields] for path, group in classes.items()},
}, open(sys.argv[2], "w"))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    lint(folder / "repaired.yaml", fix=True)
    return folder


@pytest.fixture(scope="module")
def real(folder):
    environment = os.environ | QUIET_ENVIRONMENT | HOST | {"HOME": str(folder)}
    python, answer = launcher_environment() / "bin/python", folder / "answer.json"
    command = [
        *without_network(),
        python,
        "-c",
        ASK_THE_LAUNCHER,
        folder / "main.yaml",
        answer,
        folder / "repaired.yaml",
    ]
    subprocess.run(command, env=environment, check=True)
    return json.loads(answer.read_text())


def test_a_config_is_composed_resolved_and_rendered_alike(folder, real):
    ours = load_config(folder / "main.yaml", HOST)
    data, theirs = ours.root.plain(), copy.deepcopy(real["config"])
    del theirs["user_config_path"], theirs["deployment"]["command"], data["deployment"]["command"]
    assert data == theirs
    assert ours.jobs[0].command == real["command"]


def test_an_unset_variable_fails_only_against_a_given_environment(folder):
    assert not load_config(folder / "main.yaml").root.get("execution", "username").known
    with pytest.raises(NelcraftError, match="needs the variable TEAM"):
        load_config(folder / "main.yaml", {"USER": "ada"})


def test_repaired_scripts_pass_through_the_launcher_and_bash_as_meant(real):
    evaluation = real["repaired"]["evaluation"]
    script = "\n".join([evaluation["pre_cmd"], evaluation["post_cmd"], evaluation["tasks"][1]["pre_cmd"]])
    done = subprocess.run(["/bin/bash", "-ec", script], env={"HOME": "/h", "HF_TOKEN": "s3cr3t"}, capture_output=True)
    assert done.stdout == b"/h\n/h\n--one --two --three --four\n"
    assert b"+ echo /h" in done.stderr
    assert b"s3cr3t" not in done.stderr
    assert real["repaired"]["execution"]["walltime"] == "4:00:00"


def packaged_groups(real):
    configs = Path(real["folder"], "configs")
    files = [*configs.glob("execution/**/*.yaml"), *configs.glob("deployment/*.yaml")]
    groups = {str(file.relative_to(configs).with_suffix("")): load_yaml(file) for file in files}
    for name, values in groups.items():
        for parent in values.pop("defaults", ["_self_"])[:-1]:
            groups[name] = groups[f"deployment/{parent}"] | values
    return groups


def test_the_packaged_groups_have_the_launchers_values(real):
    groups = packaged_groups(real)
    assert groups.keys() == GROUPS.keys()
    for name, theirs in groups.items():
        # No check reads Lepton's platform settings.
        assert GROUPS[name].keys() == theirs.keys() or "lepton" in name
        for key, ours in GROUPS[name].items():
            if key.endswith("command"):
                assert set(re.findall(r"\$\{.*?\}", ours)) == set(re.findall(r"\$\{.*?\}", theirs[key])), name
            elif key == "image":
                assert ours in (theirs[key], theirs[key].partition("/")[2]), name
            else:
                assert ours == theirs[key], (name, key)


def test_the_schema_accepts_the_packaged_groups(folder, real):
    place = load_config(folder / "main.yaml").root.written
    for name, values in packaged_groups(real).items():
        assert not list(violations(Node.of({name.partition("/")[0]: values}, place)))


def test_the_table_of_tasks_is_the_launchers():
    assert TABLE.read_text() == table(), "run tools/generate_launcher_tasks.py"


def schema_keys(path):
    first, *rest = path.split()
    schema = (launcher_schema()["$defs"] | launcher_schema()["properties"])[first]
    for step in rest:
        schema = schema["properties"][step]
    return set(schema["properties"])


def test_the_schema_has_the_keys_of_the_launchers_models(real):
    assert {path: schema_keys(path) for path in real["keys"]} == {path: set(it) for path, it in real["keys"].items()}
    assert {*PARAMS, "extra"} == set(real["keys"]["evaluator_config config params"])


@pytest.mark.parametrize(("section", "refused"), [("execution", "env_vars"), ("deployment", "multiple_instances")])
def test_the_schema_has_the_keys_that_the_executors_read(real, section, refused):
    source = "".join(file.read_text() for file in Path(real["folder"]).rglob("*.py"))
    read = set(re.findall(rf"""\bcfg\.{section}(?:\.get\(\s*"|, "|\.)(\w+)""", source)) - {"get", refused}
    packaged = {key for name, values in packaged_groups(real).items() if name.startswith(section) for key in values}
    assert schema_keys(section) - {"hf_model_handle"} == (read | packaged) - {"hf_model_handle"}
