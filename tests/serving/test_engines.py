"""engines.toml against the engines' own lists of names, and the configs written from it."""

import json
import re
import shlex
import subprocess
import tomllib

import msgspec
import pytest

from nelcraft.base import pins
from nelcraft.catalog.engines import ENGINES, NAMES_FOLDER, Engine, engine_of, served_model
from nelcraft.catalog.families import FAMILIES
from nelcraft.config.inputs import Inputs
from nelcraft.machine import toolchain
from nelcraft.machine.container import BindMount
from nelcraft.serving.local_server import on_this_machine
from nelcraft.serving.model import Model, complete
from tests.support.checkpoints import gguf
from tests.support.command import REPOSITORY, nelcraft_json
from tests.support.configs import CONFIG_JSON, SERVED, resolved
from tests.support.suite_configs import new_suite, try_suite
from tools.generate_engine_names import READERS, names_in_wheel


def written_flags(engine):
    texts = [engine.command, engine.hub_command, engine.nodes_command, engine.nodes_args, engine.start, engine.args]
    texts += [engine.tool_args, engine.expert_args, *(f"{n.args} {n.tool_args}" for n in engine.families.values())]
    return {*re.findall(r"(?<!\S)--[\w-]+", " ".join(texts)), *(f for flags in engine.flags.values() for f in flags)}


@pytest.mark.live
@pytest.mark.parametrize("name", READERS)
def test_the_stored_names_are_those_in_the_pinned_wheel(name):
    assert json.loads((NAMES_FOLDER / f"{name}.json").read_text()) == names_in_wheel(name)


@pytest.mark.parametrize("name", READERS)
def test_every_flag_and_parser_that_we_write_exists(name):
    engine = ENGINES[name]
    # SGLang's documentation uses --tp, which argparse completes.
    assert written_flags(engine) - engine.known.flags <= {"--tp"}
    assert engine.package.partition("==")[2] in engine.image
    assert engine.families.keys() <= FAMILIES.keys()
    for role in ("tool_parser", "reasoning_parser"):
        ours = {engine.parser_name(role, parser) for f in FAMILIES.values() if (parser := getattr(f, role))}
        assert ours <= engine.parsers(role) - {"auto"}
    assert {needs.reasoning_parser for needs in engine.families.values()} - {""} <= engine.known.reasoning_parsers


@pytest.mark.live
def test_llama_cpp_has_every_flag_that_we_write():
    engine = ENGINES["llama.cpp"]
    usage = subprocess.run([toolchain.llama_cpp() / engine.program, "--help"], capture_output=True, text=True).stdout
    assert written_flags(engine) <= set(re.findall(r"-[\w-]+", usage))
    assert f"llama.cpp={pins.LLAMA_CPP}" in engine.setup


@pytest.mark.parametrize(
    ("flag", "known"),
    [("--max_model_len", True), ("--no-enable-prefix-caching", True), ("--context-length", False), ("--max", False)],
)
def test_a_flag_is_known_in_each_spelling_that_vllm_takes(flag, known):
    assert ENGINES["vllm"].accepts(flag) is known
    assert ENGINES["trtllm"].accepts(flag) is None


def test_sglang_gets_its_own_flags_and_parser_names(tmp_path):
    deployment = resolved(new_suite(tmp_path, "tau2", *SERVED, "--engine", "SGLang", "--gpus", 8))["deployment"]
    assert engine_of(deployment["command"]).name == "sglang"
    for words in ("--context-length 262144", "--tool-call-parser qwen ", "--pp-size 2", '--node-rank "$PROC_ID"'):
        assert words in deployment["command"]


def test_a_gguf_file_goes_to_llama_cpp_with_its_context_for_each_slot(tmp_path):
    file = gguf(tmp_path / "small-Q4_0.gguf")
    config = resolved(new_suite(tmp_path, "ifbench", "--checkpoint", file, "--engine-args=-np 2", "--temperature", 0))
    deployment = config["deployment"]
    assert (served_model(deployment), deployment["served_model_name"]) == (str(file), "small-Q4_0")
    assert shlex.split(deployment["extra_args"]) == ["--ctx-size", "16384", "--jinja", "-np", "2"]
    assert config["execution"]["gres"] == "gpu:1"
    assert config["evaluation"]["nemo_evaluator_config"]["config"]["params"]["temperature"] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--engine", "sglng"), "did you mean `sglang`"),
        (("--engine", "llama.cpp"), "needs a .gguf file"),
        (("--engine", "sglang", "--vllm-args=--seed 1"), "--engine-args"),
        (("--engine", "trtllm", "--gpus", 8), "on only one"),
        (("--context", 4096, "--engine-args=--max-model-len 8192"), "only one of the two"),
        (("--checkpoint", "/models/other"), "given 2 times"),
        (("--engine-args=--a", "--engine-args=--b"), "given 2 times"),
    ],
)
def test_an_option_that_could_not_take_effect_is_refused(tmp_path, options, cause):
    result = try_suite(tmp_path, "gpqa", *SERVED, *options)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.output


def test_an_engine_flag_that_is_also_an_option_sets_that_option():
    words = "--max-model-len=8192 -tp 2 --reasoning-parser deepseek_r1 --seed 1"
    known = complete(Model(checkpoint="/m/acme", config_json=CONFIG_JSON, engine_args=words), Inputs())
    assert (known.context, known.given.gpus) == (8192, 2)
    assert str(known.arguments).endswith("hermes --reasoning-parser deepseek_r1 --seed 1")


def test_the_table_in_the_contributing_guide_is_a_working_engine(tmp_path, monkeypatch):
    guide = (REPOSITORY / "docs" / "contributing.md").read_text().partition("## Adding an engine")[2]
    table = tomllib.loads(re.search(r"```toml\n(.*?)```", guide, re.DOTALL)[1])["acme"]
    monkeypatch.setitem(ENGINES, "acme", msgspec.convert(table | {"name": "acme"}, Engine))
    config = new_suite(tmp_path, "tau2", *SERVED, "--engine", "acme", "--set", "images.acme=/images/acme.sqsh")
    deployment = resolved(config)["deployment"]
    assert deployment["command"].endswith("--tp 4 --context 262144 --batch 64 --tools json")
    assert deployment["image"] == "/images/acme.sqsh"


def test_a_job_on_this_machine_takes_paths_with_spaces(tmp_path, monkeypatch):
    folder = tmp_path / "Ann's models (new)"
    folder.mkdir()
    monkeypatch.chdir(folder)
    file = gguf(folder / "small model (1).gguf")
    (folder / "tasks.csv").write_text("question,answer\nOne and one?,2\n")
    status, report = nelcraft_json("new", "gym", "--tasks", "tasks.csv", "--checkpoint", file.name, "--here")
    assert (status, report["findings"]) == (0, [])
    command = on_this_machine(
        resolved(folder / "gym.yaml")["deployment"]["command"], [BindMount(folder, "/checkpoint")]
    )
    assert shlex.split(command)[1:5] == ["--model", str(file), "--alias", "small-model-1"]


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_a_config_runs_a_checkpoints_python_only_on_request(tmp_path, engine):
    flag = ENGINES[engine].flags["remote_code"][0]
    for asked in ([], [f"--engine-args={flag}"]):
        config = new_suite(tmp_path, "gpqa", *SERVED, "--engine", engine, "--force", *asked)
        assert re.findall(r"--trust.remote.code", resolved(config)["deployment"]["command"]) == [flag] * len(asked)
