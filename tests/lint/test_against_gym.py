"""Our tables of Gym's keys, checked against the source of the pinned Gym."""

import ast
import re
from functools import cache

import pytest

from nelcraft.config.yaml_file import compose_yaml
from nelcraft.launcher.lint import gym_keys
from nelcraft.launcher.lint.gym_keys import AGENT, POLICY, PROXY, RESOURCES, SINGLE_JUDGE
from tests.support.pinned import gym_source

SOURCES = (
    "nemo_gym/*.py",
    "nemo_gym/cli/eval.py",
    "resources_servers/gdpval/*.py",
    "responses_api_agents/stirrup_agent/app.py",
    "responses_api_models/vllm_model/app.py",
    "responses_api_models/openai_model/app.py",
)
TOP_LEVEL_CLASSES = (
    "E2ERolloutCollectionConfig",
    "RolloutCollectionConfig",
    "PrepareBenchmarkConfig",
    "TrainDataProcessorConfig",
    "GlobalAIOHTTPAsyncClientConfig",
    "WANDBConfig",
    "MLFlowConfig",
)


@cache
def classes():
    trees = (ast.parse(file.read_bytes()) for pattern in SOURCES for file in gym_source().glob(pattern))
    return {node.name: node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)}


def fields(name):
    if name not in classes():
        return {}
    inherited = {key: it for base in classes()[name].bases for key, it in fields(ast.unparse(base)).items()}
    own = {node.target.id: node for node in classes()[name].body if isinstance(node, ast.AnnAssign)}
    return inherited | {key: node for key, node in own.items() if not key.isupper()}


def kinds(*names):
    annotations = {key: ast.unparse(node.annotation) for name in names for key, node in fields(name).items()}
    bare = {key: re.sub(r"^Optional\[(.*)\]$|^(.*) \| None$", r"\1\2", text) for key, text in annotations.items()}
    return {key: {"int": "number", "float": "number", "bool": "switch"}.get(it, "other") for key, it in bare.items()}


def gdpval_config():
    return compose_yaml((gym_source() / "benchmarks/gdpval/config.yaml").read_text(), "config.yaml")


@pytest.mark.parametrize(
    ("table", "name"),
    [
        (gym_keys.SERVERS[AGENT], "StirrupAgentWrapperConfig"),
        (gym_keys.SERVERS[RESOURCES], "GDPValResourcesServerConfig"),
        (gym_keys.SERVERS[POLICY], "VLLMModelConfig"),
        (gym_keys.SERVERS[f"{SINGLE_JUDGE}.{PROXY}"], "SimpleModelServerConfig"),
        (gym_keys.MULTISTAGE, "MultiStageRunConfig"),
        (gym_keys.REQUEST, "NeMoGymResponseCreateParamsNonStreaming"),
        (gym_keys.REFERENCE, "ReferenceModelConfig"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_has_the_fields_of_its_class(table, name):
    theirs = {key: kind for key, kind in kinds(name).items() if key not in gym_keys.EVERY_SERVER}
    # `columns` is a second spelling, which only the parser knows.
    assert {key: kind for key, kind in table.items() if key != "columns"} == theirs


def test_the_top_level_keys_are_gyms():
    theirs = kinds(*TOP_LEVEL_CLASSES)
    named = set(re.findall(r'KEY_NAME = "(\w+)"', (gym_source() / "nemo_gym/global_config.py").read_text()))
    assert theirs.keys() <= gym_keys.TOP_LEVEL.keys() <= {*theirs, *named, "multistage"}
    assert all(kind in ("other", theirs.get(key)) for key, kind in gym_keys.TOP_LEVEL.items())


def test_the_choices_are_gyms():
    for key, choices in gym_keys.CHOICES.items():
        owner = "GDPValResourcesServerConfig" if "." in key else "E2ERolloutCollectionConfig"
        annotation = ast.unparse(fields(owner)[key.rpartition(".")[2]].annotation)
        assert tuple(re.findall(r"'(\w+)'", annotation)) == choices


def test_the_servers_defaults_and_variables_are_gdpvals():
    config = gdpval_config()
    servers = {".".join(path[:-1]) for path, _ in config.walk() if path[-1:] == ("entrypoint",)}
    assert {path for path in servers if "environment_server" not in path} == gym_keys.SERVERS.keys() - {POLICY}
    panel = config.get(*RESOURCES.split("."), "judge_panel").items
    assert tuple(member.get("model_server", "name").value for member in panel) == gym_keys.PANEL
    agent = config.get(*AGENT.split("."))
    assert agent.get("context_window_tokens").value == gym_keys.DEFAULT_CONTEXT
    assert f"={gym_keys.DEFAULT_CONCURRENCY}" in ast.unparse(
        fields("StirrupAgentWrapperConfig")["concurrency"]
    ).replace(" ", "")
    assert agent.get("temperature").value == gym_keys.DEFAULT_SAMPLING["temperature"]
    assert f"default={gym_keys.DEFAULT_SAMPLING['top_p']}," in ast.unparse(fields("StirrupAgentWrapperConfig")["top_p"])
    assert gym_keys.DEFAULT_JUDGE_HOST in config.get(SINGLE_JUDGE, *PROXY.split("."), "openai_base_url").text
    for key, names in gym_keys.VARIABLES.items():
        assert tuple(re.findall(r"oc\.env:(\w+)", config.get(*key.split(".")).text)) == names


def test_the_configs_are_gyms():
    assert all((gym_source() / path).is_file() for path in gym_keys.CONFIGS if "/" in path)


def test_the_flags_are_gyms():
    source = (gym_source() / "nemo_gym/cli/main.py").read_text()
    run = source.partition('"eval run": ')[2].partition('"eval aggregate": ')[0]
    own = {f"--{name}" for name in re.findall(r'_flag\(\s*"([\w-]+)"', run)}
    assert len(own) > 10
    assert own <= gym_keys.ALL_FLAGS.keys()
    for flag in gym_keys.ALL_FLAGS:
        assert f'"{flag}"' in source or f'"{flag.lstrip("-")}"' in source
    for flag, key in gym_keys.FLAGS.items():
        assert len(flag) == 2 or re.search(rf'"{flag[2:]}",\s*"{key}"', source)
