"""Builds Gym's config for one benchmark: the model under test, the judge or user, and no server that is not needed."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nemo_gym import component_search_roots
from nemo_gym.global_config import GlobalConfigDictParser, GlobalConfigDictParserConfig, resolve_dataset_agent
from nemo_gym.package_info import __version__
from omegaconf import DictConfig, OmegaConf

from nelcraft.model.manifest import SecondModel
from nelcraft.runner.gym import roles
from nelcraft.runner.job import Job, JobBenchmark, JobError, Json

CACHE = Path(os.environ["JOB_CACHE"])
# A copy of Gym's benchmarks/, in which its scripts prepare the data.
DATA = CACHE / f"gym-{__version__}-data"
# Gym's servers reach every model through the runner, with the key in this variable. They resolve it themselves.
GATEWAY_KEY = "JOB_GATEWAY_KEY"
_KEY_REFERENCE = "${oc.env:" + GATEWAY_KEY + ",unused}"
# Gym's own 10 s are too few on a busy machine, and it scores a right answer 0 when they run out.
_SECONDS_FOR_MATHEMATICS = 120


@dataclass
class Wiring:
    name: str
    config: Json
    agent: str
    # Gym's description of the data, or None for the user's own tasks.
    data_set: Json | None
    # The address and name of its judge and its user, by role.
    second_models: dict[str, SecondModel]


def find(*paths: str) -> Path | None:
    candidates = (root / path for path in paths for root in component_search_roots())
    return next((candidate for candidate in candidates if candidate.exists()), None)


class _Parser(GlobalConfigDictParser):
    def raise_on_missing_values(self, config: DictConfig) -> None:
        """Some configs leave their judge open. It is replaced later, so any server will do here."""
        plain = _plain(config)
        for name in {reference["name"] for _, reference in roles.second_models(plain)}:
            if not name.startswith("policy"):
                extra_body = roles.servers(plain).get(name, ("", "", {}))[2].get("extra_body")
                config[name] = {roles.MODELS: {"openai_model": {"entrypoint": "app.py", "extra_body": extra_body}}}
        super().raise_on_missing_values(config)


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config)


def wire(job: Job, benchmark: JobBenchmark, gateway: str) -> Wiring:
    name, server = benchmark.name, benchmark.server
    if server:
        folder, _, variant = server.partition("/")
        path = find(f"resources_servers/{folder}/configs/{variant or folder}.yaml")
    else:
        path = find(f"benchmarks/{benchmark.config}.yaml", f"benchmarks/{benchmark.config}/config.yaml")
    if path is None:
        raise JobError(
            f"Gym {__version__} has no {'resources server' if server else 'benchmark'} {server or benchmark.config}"
        )
    ours = {
        "config_paths": [str(path), "responses_api_models/vllm_model/configs/vllm_model.yaml"],
        "policy_base_url": f"{gateway}/policy/v1",
        "policy_model_name": job.model.name,
        "policy_api_key": _KEY_REFERENCE,
        "cache_dir": str(DATA / "cache"),
        "uv_venv_dir": os.environ["GYM_ENV"] + "-servers",
        "skip_venv_if_present": True,
    }
    parsed = _Parser().parse(
        GlobalConfigDictParserConfig(
            initial_global_config_dict=OmegaConf.merge(ours, benchmark.overrides),
            skip_load_from_cli=True,
            skip_load_from_dotenv=True,
            offline=True,
        )
    )
    config = _plain(parsed)
    agent, data_set = _agent_and_data(parsed, config, own_tasks=bool(server))
    _drop_unused(config, agent)
    for kind, program, settings in roles.servers(config).values():
        # Gym's HLE config says `max_steps: null`, which its own agent rejects.
        if settings.get("max_steps", 0) is None:
            del settings["max_steps"]
        if program == "math_with_judge":
            settings.setdefault("library_verifier_timeout_seconds", _SECONDS_FOR_MATHEMATICS)
        settings.update(benchmark.verifier if kind == roles.RESOURCES else {})
    second = _redirect_second_models(config, job, name, gateway)
    _drop_unused(config, agent)
    if roles.runs_code(config) and not job.run_model_code:
        raise JobError(f"{name} runs the model's code without a sandbox; to accept that, set gym.run_model_code: true")
    return Wiring(name, config, agent, data_set, second)


def _agent_and_data(parsed: DictConfig, config: Json, *, own_tasks: bool) -> tuple[str, Json | None]:
    for name, (kind, _, settings) in roles.servers(config).items():
        if own_tasks and kind == roles.AGENTS:
            return name, None
        for data_set in settings.get("datasets") or []:
            if data_set["type"] == "benchmark" and not own_tasks:
                return resolve_dataset_agent(parsed, name, pin=data_set.get("agent")), data_set
    raise JobError(f"{config['config_paths'][0]} has no {'agent' if own_tasks else 'benchmark data set'}")


def _drop_unused(config: Json, agent: str) -> None:
    servers = roles.servers(config)
    named = {name: [ref["name"] for _, ref in roles.references(found[2])] for name, found in servers.items()}
    needed = [name for name in servers if servers[name][0] == "environment_servers" and agent in named[name]]
    for name in needed:
        needed += [other for other in named[name] if other in servers and other not in needed]
    for name in servers.keys() - needed:
        del config[name]


def _redirect_second_models(config: Json, job: Job, benchmark: str, gateway: str) -> dict[str, SecondModel]:
    """Gym's defaults are hosts at NVIDIA and OpenAI, or the model under test itself."""
    second, servers = {}, roles.servers(config)
    for role, reference in list(roles.second_models(config)):
        if not (model := job.judge if role == "judge" else job.user):
            raise JobError(f"{benchmark} needs a {role}; set gym.{role}_url and gym.{role}_model")
        if (f"{model.url}/chat/completions", model.models[0]) == (job.model.source, job.model.name):
            raise JobError(f"the model under test cannot be its own {role}; change gym.{role}_model")
        original = reference["name"]
        settings = {
            "entrypoint": "app.py",
            "host": "127.0.0.1",
            "base_url": f"{gateway}/{role}/v1",
            "model": model.models[0],
            "api_key": _KEY_REFERENCE,
            "extra_body": {} if original.startswith("policy") else servers[original][2].get("extra_body") or {},
        }
        # This server needs only /chat/completions of its endpoint.
        reference["name"] = f"{role}_model"
        config[reference["name"]] = {roles.MODELS: {"inference_provider": settings}}
        second[role] = model
    return second
