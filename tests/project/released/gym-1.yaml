# NeMo Gym benchmarks, written by `nelcraft new`. Run it with: nelcraft launch FILE
defaults:
  - execution: slurm/default
  - deployment: vllm
  - _self_

gym:
  format: 1
  # Each has a `name` and either Gym's `config`, or a `tasks_file` in /tasks and a resources `server`.
  # Optional: repeats, max_output_tokens, concurrency, verifier (its settings), overrides (of Gym's config).
  benchmarks:
    - name: gpqa
      config: gpqa
      repeats: 8
    - name: hle
      config: hle
      repeats: 1
  seed: 42  # of the task order; runs that are compared must share it
  context_tokens: 262144
  concurrency: 64
  judge_url: https://judge.example.com/v1 # OpenAI-compatible, up to and including /v1; its key is JUDGE_API_KEY
  judge_model: gpt-5.5
  user_url: null  # the simulated user's; its key is USER_API_KEY
  user_model: null
  run_model_code: false  # true lets benchmarks run the model's code without a sandbox
  packages: >-
    nemo-gym==0.7.0 nemo-evaluator==0.2.8 tiktoken math-verify==0.8.0 numpy==2.2.6 h5py sympy matplotlib networkx==3.5

env_vars:
  NEMO_EVALUATOR_TELEMETRY_LEVEL: lit:0

execution:
  hostname: login.example.com
  username: ${oc.env:USER}
  account: research
  partition: gpu
  gres: gpu:${deployment.tensor_parallel_size}
  walltime: "04:00:00"  # keep the quotes; a job that runs out of time resumes
  output_dir: /shared/evals/runs
  sbatch_extra_flags: {}
  mounts:
    mount_home: false
    evaluation:
      /shared/evals/cache: /cache
  cpu_partition: cpu  # without MLflow, delete this, auto_export and export
  auto_export:
    destinations: [mlflow]
    launcher_install_cmd: pip install nemo-evaluator-launcher==0.2.6 nemo-evaluator==0.2.8 mlflow==3.18.2

deployment:
  image: vllm/vllm-openai:v0.26.0
  checkpoint_path: /shared/models/acme-30b-fp8
  served_model_name: acme-30b-fp8
  tensor_parallel_size: 4
  extra_args: >-
    --max-model-len ${gym.context_tokens} --max-num-seqs ${gym.concurrency} --enable-expert-parallel
    --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3

export:
  mlflow:
    tracking_uri: https://mlflow.example.com
    experiment_name: gym
    copy_logs: false  # the logs can quote gated data
    tags:
      model: acme-30b-fp8
      temperature: "1.0"
      top_p: "0.95"
      quantization: fp8

evaluation:
  env_vars:
    JUDGE_API_KEY: host:JUDGE_API_KEY
    HF_TOKEN: host:HF_TOKEN
    POLICY_API_KEY: lit:dummy
    HF_HOME: lit:/cache/huggingface
    JOB_RESULTS: lit:/results
    JOB_CACHE: lit:/cache
    JOB_PACKAGES: lit:${gym.packages}
  nemo_evaluator_config:
    config:
      params:
        temperature: 1.0  # keep the MLflow tags equal to these two
        top_p: 0.95
        max_new_tokens: null
        limit_samples: null  # a number of tasks of each benchmark
    target:
      api_endpoint:
        api_key_name: POLICY_API_KEY
        adapter_config:
          mode: client  # Gym calls the model directly, and adds params_to_add itself
          use_caching: false
          generate_html_report: false
          params_to_add:
            chat_template_kwargs:
              enable_thinking: true
  tasks:
    - name: nemo_gym
      container: condaforge/miniforge3:25.3.1-0
      nemo_evaluator_config:
        config:
          params:
            extra:
              nemo_gym:
                command: |
                  cd "$JOB_FILES" || exit
                  export TQDM_DISABLE=1 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
                  exec python -m gym_job '{{target.api_endpoint.url}}'
  pre_cmd: |
    # Installs Gym into the cache once. The launcher sources this where `set -e` has no effect, so each step checks itself.
    fail() { echo "Job setup failed: $*" >&2; exit 1; }
    install_once() {
      [ -e "$1/.ready" ] ||
        ( flock 9 && { [ -e "$1/.ready" ] || { rm -rf "$1" && "$2" "$1" && touch "$1/.ready"; }; } ) 9>"$1.lock" ||
        fail "could not install into $1; the job needs the package indexes and a writable cache"
    }
    python_range='>=3.13.14,<3.14'
    export UV_CACHE_DIR="$JOB_CACHE/uv" CONDA_PKGS_DIRS="$JOB_CACHE/conda" NO_COLOR=1
    unset PYTHONDONTWRITEBYTECODE
    from_conda() { conda create -qy --override-channels -c conda-forge -p "$@"; }
    install_python() { from_conda "$1" "python$python_range" uv; }
    install_gym() { uv venv -q --python "$python" "$1" && uv pip install -q --python "$1" -r - <<<"$requirements"; }
    find_python() { python=$(uv python find --no-project --system "$python_range" 2>/dev/null); }
    if ! find_python; then
      tools=$JOB_CACHE/python-3.13-$(uname -m)
      install_once "$tools" install_python
      export PATH="$PATH:$tools/bin"
      find_python || fail "no Python $python_range"
    fi
    requirements=$(tr ' ' '\n' <<<"$JOB_PACKAGES")
    GYM_ENV=$JOB_CACHE/gym-$(uname -m)-$(sha256sum <<<"$python $requirements" | cut -c1-12)
    install_once "$GYM_ENV" install_gym
    export GYM_ENV PATH="$GYM_ENV/bin:$PATH"
    # Unpacks job_files.
    JOB_FILES=$(mktemp -d)
    export JOB_FILES JOB_CONFIG="$PWD/config_ef.yaml" PYTHONPATH="$JOB_FILES"
    python - <<'PYTHON' || fail "could not unpack job_files"
    import os, pathlib, yaml
    config = yaml.load(open(os.environ["JOB_CONFIG"]), yaml.CSafeLoader)["metadata"]["launcher_resolved_config"]
    for name, text in config["job_files"].items():
        path = pathlib.Path(os.environ["JOB_FILES"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    PYTHON
    # Without this file in its home folder, Ray asks cloud metadata addresses where it runs.
    export HOME="$JOB_FILES" RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1
    echo 'min_workers: 0' >"$HOME/ray_bootstrap_config.yaml"

job_files:  # pre_cmd unpacks these. They are copies, without comments, of job_scripts/ in nelcraft's repository.
  job_manifest.py: |
    """Reads the job's config, and writes the manifest in which the job describes itself."""
    import hashlib
    import json
    import os
    import platform
    import random
    from importlib.metadata import version
    from pathlib import Path
    from typing import Any
    import yaml
    Json = dict[str, Any]
    _EVALUATOR = yaml.load(Path(os.environ["JOB_CONFIG"]).read_text(), yaml.CSafeLoader)
    CONFIG: Json = _EVALUATOR["metadata"]["launcher_resolved_config"]
    PARAMS: Json = _EVALUATOR["config"]["params"]
    ENDPOINT: Json = _EVALUATOR["target"]["api_endpoint"]
    REQUEST_FIELDS: Json = (ENDPOINT.get("adapter_config") or {}).get("params_to_add") or {}
    RESULTS = Path(os.environ["JOB_RESULTS"])
    MANIFEST = RESULTS / "nelcraft_job.json"
    _SAMPLING = {"temperature": "temperature", "top_p": "top_p", "max_new_tokens": "max_output_tokens"}
    SAMPLING = {name: PARAMS[key] for key, name in _SAMPLING.items() if PARAMS.get(key) is not None}
    def ordered(tasks: list[bytes], seed: int | None) -> Json:
      order, digest = list(range(len(tasks))), hashlib.sha256()
      if seed is not None:
        random.Random(seed).shuffle(order)
      for task in tasks:
        digest.update(task)
      return {"tasks": len(tasks), "digest": digest.hexdigest()[:16], "order": order}
    def describe(section: Json, benchmarks: list[Json]) -> Json:
      deployment, server, source = CONFIG["deployment"], None, ENDPOINT["url"]
      if deployment["type"] != "none":
        folder = deployment.get("checkpoint_path")
        source = str(Path(folder, deployment.get("model_file") or "")) if folder else deployment.get("hf_model_handle")
        engine = "llama.cpp" if "llama-server" in deployment["command"] else deployment["type"].removesuffix("_ray")
        flags = deployment.get("extra_args") or deployment["command"]
        server = {"engine": engine, "image": deployment.get("image"), "flags": " ".join(flags.split())}
      versions = {name: version(name) for name in ("nemo-gym", "nemo-evaluator")} | {"python": platform.python_version()}
      print("Versions: nemo-gym {}, nemo-evaluator {}, Python {}".format(*versions.values()))
      return {
        "format": 1,
        "model": {"name": ENDPOINT["model_id"], "source": source},
        "server": server,
        "sampling": SAMPLING | REQUEST_FIELDS,
        "context_tokens": section.get("context_tokens") or None,
        "versions": versions,
        "seed": section.get("seed"),
        "limit": PARAMS.get("limit_samples"),
        "benchmarks": benchmarks,
      }
    def write(manifest: Json) -> None:
      draft = MANIFEST.with_suffix(".tmp")
      draft.write_text(json.dumps(manifest) + "\n")
      draft.replace(MANIFEST)
  core_evals/nemo_gym/__init__.py: |
    """The `nemo_gym` task, as the evaluator looks it up."""
  core_evals/nemo_gym/framework.yml: |
    framework: {name: nemo_gym, pkg_name: nemo_gym}
    defaults: {command: "{{config.params.extra.nemo_gym.command}}", config: {params: {}}, target: {api_endpoint: {}}}
    evaluations: [{name: nemo_gym, defaults: {config: {type: nemo_gym, supported_endpoint_types: [chat]}}}]
  core_evals/nemo_gym/output.py: |
    """Hands Gym's own figures to the evaluator, for results.yml and MLflow."""
    import json
    from pathlib import Path
    from nemo_evaluator.api.api_dataclasses import EvaluationResult
    def parse_output(folder: str) -> EvaluationResult:
      metrics: dict[str, object] = {}
      for benchmark in json.loads(Path(folder, "nelcraft_job.json").read_text())["benchmarks"]:
        head_to_head = benchmark["settings"].get("head_to_head")
        figures = Path(folder, benchmark["rollouts"].removesuffix(".jsonl") + "_aggregate_metrics.json")
        for agent in json.loads(figures.read_text()):
          for key, value in (agent["agent_metrics"] | agent["key_metrics"]).items():
            if isinstance(value, int | float) and not (head_to_head and key.endswith("_elo")):
              name = f"{agent['agent_ref']['name']}/{key}"
              metrics[name] = {"scores": {name: {"value": value, "stats": {}}}}
      section = {"nemo_gym": {"metrics": metrics}}
      return EvaluationResult(groups=section, tasks=section)
  gym_job/__init__.py: |
    """Runs the benchmarks of the config's `gym` section, one after another, against one model server."""
    class JobError(Exception):
      pass
  gym_job/__main__.py: |
    """Usage: python -m gym_job CHAT_COMPLETIONS_URL"""
    import gc
    import json
    import os
    import signal
    import sys
    import traceback
    gc.disable()
    import job_manifest  # noqa: E402
    from gym_job import JobError, collect, plan, resume, wiring  # noqa: E402
    from job_manifest import CONFIG, MANIFEST, PARAMS  # noqa: E402
    def main(url: str) -> None:
      gc.freeze()
      gc.enable()
      section, limit = CONFIG["gym"], PARAMS.get("limit_samples")
      if limit is not None and (limit < 1 or limit != int(limit)):
        raise JobError("limit_samples must be a whole number of tasks, 1 or more")
      entries = [entry for entry in section["benchmarks"] if entry["name"] not in os.environ.get("JOB_SKIP", "").split()]
      benchmarks = [wiring.wire(entry, section, url) for entry in entries]
      plans = [plan.draw_up(benchmark, section["seed"], limit and int(limit)) for benchmark in benchmarks]
      manifest = job_manifest.describe(section, [planned.record for planned in plans])
      is_resumed = MANIFEST.exists() and any(planned.has_rows for planned in plans)
      if is_resumed and (changed := resume.changed_settings(json.loads(MANIFEST.read_text()), manifest)):
        raise JobError(f"this folder holds rollouts made with other settings ({', '.join(changed)}); use a new one")
      job_manifest.write(manifest)
      for planned in plans:
        planned.adopt()
      failed = []
      for benchmark, planned in zip(benchmarks, plans, strict=True):
        try:
          collect.run(benchmark, planned, benchmark.entry.get("concurrency") or section["concurrency"])
        except JobError as error:
          print(f"Benchmark {benchmark.name} failed: {error}", file=sys.stderr)
          failed.append(benchmark.name)
      if failed:
        sys.exit(f"EVAL FAILED: {', '.join(failed)} did not finish. Finished rollouts are kept for a resume.")
    if __name__ == "__main__":
      signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
      try:
        main(sys.argv[1])
      except JobError as error:
        sys.exit(f"Job setup failed: {error}")
      except Exception as error:
        traceback.print_exc()
        sys.exit(f"Job setup failed: {type(error).__name__}: {error}")
  gym_job/collect.py: |
    """Has Gym collect the rollouts that a plan still lacks."""
    import asyncio
    import os
    import time
    from multiprocessing.connection import wait
    from pathlib import Path
    from urllib.parse import urlsplit
    from nemo_gym import rollout_collection
    from nemo_gym.rollout_collection import RolloutCollectionConfig, RolloutCollectionHelper
    from gym_job import JobError, servers
    from gym_job.plan import Plan
    from gym_job.wiring import Benchmark
    from job_manifest import RESULTS
    _PASSES = 3
    _FAILURES_IN_A_ROW = 100
    _ENDPOINT_PATIENCE_SECONDS = 300
    _PAUSE = RESULTS / ".pause"
    def run(benchmark: Benchmark, plan: Plan, concurrency: int) -> None:
      figures, logs = plan.file("_aggregate_metrics.json"), plan.rollouts.with_name("nemo_gym_logs")
      if not _missing(plan) and figures.exists() and figures.stat().st_mtime >= plan.rollouts.stat().st_mtime:
        print(f"Benchmark {benchmark.name} is complete already")
        return
      print(f"Benchmark {benchmark.name}: {_missing(plan)} of {plan.size} rollouts to run")
      watch = _Watch(plan, [benchmark.config["policy_base_url"], *(model["url"] for model in benchmark.second.values())])
      with (
        servers.running(benchmark.config, logs) as processes,
        servers.forked("collector", _collect, plan, concurrency) as collector,
      ):
        while collector.sentinel not in wait([process.sentinel for process in [collector, *processes]], 20):
          servers.require_alive(processes, logs)
          watch.endpoints()
          watch.failures()
          if _PAUSE.exists():
            print("Paused until the study's other models catch up", flush=True)
        collector.join()
      if collector.exitcode or _missing(plan) > plan.size / 2:
        raise JobError(f"{plan.size - _missing(plan)}/{plan.size} samples completed; see {plan.failures}")
    class _Watch:
      def __init__(self, plan: Plan, urls: list[str]) -> None:
        self.plan, self.last_seen = plan, dict.fromkeys(urls, time.monotonic())
        self.size, self.failed = plan.rollouts.stat().st_size, _rows(plan.failures)
      def endpoints(self) -> None:
        for url, seen in self.last_seen.items():
          parts = urlsplit(url)
          if servers.answers(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)):
            self.last_seen[url] = time.monotonic()
          elif time.monotonic() - seen > _ENDPOINT_PATIENCE_SECONDS:
            raise JobError(f"{url} has refused connections for {_ENDPOINT_PATIENCE_SECONDS} seconds")
      def failures(self) -> None:
        size, failed = self.plan.rollouts.stat().st_size, _rows(self.plan.failures)
        if size != self.size:
          self.size, self.failed = size, failed
        elif failed - self.failed >= _FAILURES_IN_A_ROW and _missing(self.plan) > self.plan.size / 2:
          raise JobError(f"the last {failed - self.failed} rollouts all failed; see {self.plan.failures}")
    class _Slots(asyncio.Semaphore):
      async def __aenter__(self) -> None:
        await self.acquire()
        while _PAUSE.exists():
          await asyncio.sleep(0.1)
    def _rows(path: Path) -> int:
      with path.open("ab+") as rows:
        rows.seek(0)
        return sum(row.endswith(b"\n") for row in rows)
    def _missing(plan: Plan) -> int:
      return plan.size - _rows(plan.rollouts)
    def _collect(plan: Plan, concurrency: int) -> None:
      os.environ["NEMO_GYM_MAX_ROLLOUT_ATTEMPTS"] = "1000"
      rollout_collection.Semaphore = _Slots
      config = RolloutCollectionConfig(
        input_jsonl_fpath=str(plan.file("_materialized_inputs.jsonl")),
        output_jsonl_fpath=str(plan.rollouts),
        resume_from_cache=True,
        route_failures_to_sidecar=True,
        num_samples_in_parallel=concurrency,
        max_resident_rollout_tasks=2 * concurrency,
        retain_results_in_memory=False,
        disable_health_check=True,
      )
      async def passes() -> None:
        for _ in range(_PASSES):
          await RolloutCollectionHelper().run_from_config(config)
          if not 0 < _missing(plan) <= plan.size / 2:
            return
      asyncio.run(passes())
  gym_job/plan.py: |
    """Prepares a benchmark's tasks and writes the plan that Gym follows: shuffled, with each task's repeats together."""
    import fcntl
    import os
    import shutil
    import subprocess
    import sys
    from dataclasses import dataclass
    from pathlib import Path
    import orjson
    import yaml
    from nemo_gym import PARENT_DIR
    from nemo_gym.prompt import apply_prompt_to_row, load_prompt_config
    from gym_job import JobError, roles
    from gym_job.wiring import DATA, Benchmark, find
    from job_manifest import RESULTS, SAMPLING, Json, ordered
    @dataclass
    class Plan:
      rollouts: Path
      size: int
      record: Json
      def file(self, ending: str) -> Path:
        return self.rollouts.with_name(self.rollouts.stem + ending)
      @property
      def failures(self) -> Path:
        return self.file("_failures.jsonl")
      @property
      def has_rows(self) -> bool:
        return self.rollouts.exists() and self.rollouts.stat().st_size > 0
      def adopt(self) -> None:
        self.file("_plan.tmp").replace(self.file("_materialized_inputs.jsonl"))
        self.rollouts.open("ab").close()
    def draw_up(benchmark: Benchmark, seed: int, limit: int | None) -> Plan:
      entry, data_set = benchmark.entry, benchmark.data_set or {}
      lines = [line for line in _tasks_file(benchmark).read_bytes().splitlines() if line.strip()]
      if not lines:
        raise JobError(f"{benchmark.name} has no tasks")
      _point_at_prepared_files(benchmark)
      tasks = ordered(lines, seed)
      chosen = tasks["order"][:limit]
      repeats = entry.get("repeats") or data_set.get("num_repeats") or 1
      rollouts = Path(benchmark.name, "rollouts.jsonl")
      settings = {
        key: entry[key] for key in ("config", "server", "verifier", "max_output_tokens", "overrides") if entry.get(key)
      }
      record = {"name": benchmark.name, "rollouts": str(rollouts), "repeats": repeats, "own_tasks": not data_set}
      plan = Plan(RESULTS / rollouts, len(chosen) * repeats, record | {"settings": settings} | benchmark.second | tasks)
      sampling = SAMPLING | {key: entry[key] for key in ["max_output_tokens"] if entry.get(key)}
      prompt = data_set.get("prompt_config")
      plan.rollouts.parent.mkdir(parents=True, exist_ok=True)
      with plan.file("_plan.tmp").open("wb") as file:
        for position, task in enumerate(chosen):
          row = {key: value for key, value in orjson.loads(lines[task]).items() if not key.startswith("_ng_")}
          if prompt and not row.get("responses_create_params", {}).get("input"):
            row = apply_prompt_to_row(row, load_prompt_config(prompt))
          row["responses_create_params"] |= sampling
          row |= {"task_source": benchmark.agent, "agent_ref": {"name": benchmark.agent}, "_ng_task_index": position}
          file.writelines(orjson.dumps(row | {"_ng_rollout_index": repeat}) + b"\n" for repeat in range(repeats))
      return plan
    def _tasks_file(benchmark: Benchmark) -> Path:
      own = Path(os.environ.get("JOB_TASKS", "/tasks"), benchmark.entry.get("tasks_file") or "")
      if benchmark.data_set is None and own.is_file():
        return own
      if folder := os.environ.get("JOB_EXAMPLES"):
        return _examples(benchmark, Path(folder, f"{benchmark.name}.jsonl"))
      if benchmark.data_set is None:
        raise JobError(f"{own} is missing; copy the task file into the folder that is mounted at /tasks")
      return _prepared(benchmark, DATA / benchmark.data_set["jsonl_fpath"])
    def _examples(benchmark: Benchmark, given: Path) -> Path:
      servers = roles.servers(benchmark.config).values()
      found = given if given.exists() else find(*(f"{kind}/{program}/data/example.jsonl" for kind, program, _ in servers))
      if found is None:
        raise JobError(
          f"Gym has no example tasks for {benchmark.name}, so it cannot be rehearsed; run a canary instead"
        )
      return found
    def _prepared(benchmark: Benchmark, path: Path) -> Path:
      ready = path.with_suffix(".ready")
      DATA.mkdir(exist_ok=True)
      with (DATA / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ready.exists():
          shutil.copytree(PARENT_DIR / "benchmarks", DATA / "benchmarks", dirs_exist_ok=True)
          command = [sys.executable, "-c", "from nemo_gym.cli.eval import prepare_benchmark as run; run()"]
          variables = os.environ | {"NEMO_GYM_CONFIG_DICT": yaml.safe_dump(benchmark.config)}
          if subprocess.run(command, cwd=DATA, env=variables).returncode:
            raise JobError(
              f"Gym could not prepare {benchmark.name} (see above); gated data needs access for HF_TOKEN"
            )
          ready.touch()
      return path
    def _point_at_prepared_files(benchmark: Benchmark) -> None:
      for _, _, settings in roles.servers(benchmark.config).values():
        for key, value in settings.items():
          if isinstance(value, str) and value.startswith("benchmarks/") and (DATA / value).exists():
            settings[key] = str(DATA / value)
          elif key == "test_data_fpath" and value and not find(value):
            raise JobError(f"{benchmark.name} needs {DATA / value}, which must be downloaded by hand")
  gym_job/resume.py: |
    """Whether a job may add to the rollouts that an earlier attempt left in its folder."""
    import json
    import sys
    from typing import Any
    def changed_settings(old: dict[str, Any], manifest: dict[str, Any]) -> list[str]:
      new = json.loads(json.dumps(manifest))
      changed = [key for key in new if key not in ("limit", "versions") and old.get(key) != new[key]]
      changed += ["nemo-gym"] * (old["versions"]["nemo-gym"] != new["versions"]["nemo-gym"])
      return changed + ["limit"] * ((new["limit"] or sys.maxsize) < (old["limit"] or sys.maxsize))
  gym_job/roles.py: |
    """What the servers in a Gym config are for: which model is a judge or a user, and which server runs model code."""
    import re
    from collections.abc import Iterator
    from typing import Any
    Json = dict[str, Any]
    MODELS, AGENTS, RESOURCES = "responses_api_models", "responses_api_agents", "resources_servers"
    KINDS = (MODELS, AGENTS, RESOURCES, "environment_servers")
    _RUN_CODE = re.compile(
      "bigcodebench|bird_sql|code_fim|code_gen|competitive_coding_challenges|evalplus|litmus_agent|math_with_code"
      "|math_advanced_calculations|newton_bench|ns_tools|nvarc|scicode|scicodepile|spider2_lite|browsecomp_advanced_harness"
      "|(claude_code|cline|codex|hermes|kilocode|openclaw|opencode|pi|prime|simple_strands|stirrup|terminus_2)_agent"
    )
    def servers(config: Json) -> dict[str, tuple[str, str, Json]]:
      return {
        name: (kind, program, settings)
        for name, block in config.items()
        if isinstance(block, dict)
        for kind in KINDS
        for program, settings in (block.get(kind) or {}).items()
        if isinstance(settings, dict) and "entrypoint" in settings
      }
    def references(value: object, key: str = "") -> Iterator[tuple[str, Json]]:
      if isinstance(value, dict) and value.get("type") in KINDS and "name" in value:
        yield key, value
      elif isinstance(value, dict):
        for name, item in value.items():
          yield from references(item, str(name))
      elif isinstance(value, list):
        for item in value:
          yield from references(item, key)
    def second_models(config: Json) -> Iterator[tuple[str, Json]]:
      for _, _, settings in servers(config).values():
        for key, reference in references(settings):
          unused = "judge" in key and settings.get("should_use_judge") is False
          grades = any(word in key for word in ("judge", "genrm", "scorer", "user", "simulat"))
          if reference["type"] == MODELS and not unused and (grades or not reference["name"].startswith("policy")):
            yield "user" if "user" in key or "simulat" in key else "judge", reference
    def runs_code(config: Json) -> bool:
      return any(_RUN_CODE.fullmatch(program) for _, program, _ in servers(config).values())
  gym_job/servers.py: |
    """Starts a benchmark's Gym servers as forks of this process, which has imported Gym already."""
    import functools
    import importlib
    import multiprocessing
    import os
    import runpy
    import shlex
    import socket
    import sys
    import time
    from collections.abc import Callable, Iterator
    from contextlib import ExitStack, contextmanager, suppress
    from importlib.metadata import PackageNotFoundError, version
    from multiprocessing.process import BaseProcess
    from pathlib import Path
    from typing import Any
    import nemo_gym.base_responses_api_agent
    import nemo_gym.responses_converter  # noqa: F401 - imported once, for all the forks
    import psutil
    import yaml
    from nemo_gym import server_utils
    from nemo_gym.cli.setup_command import get_venv_path, setup_env_command
    from packaging.requirements import InvalidRequirement, Requirement
    from gym_job import JobError, roles
    from gym_job.wiring import find
    from job_manifest import Json
    _START_SECONDS = 1800
    @contextmanager
    def forked(name: str, function: Callable[..., None], *arguments: object) -> Iterator[BaseProcess]:
      process = multiprocessing.get_context("fork").Process(target=function, args=arguments, name=name)
      process.start()
      try:
        yield process
      finally:
        with suppress(psutil.NoSuchProcess):
          for child in psutil.Process(process.pid).children(recursive=True) if process.is_alive() else []:
            with suppress(psutil.NoSuchProcess):
              child.kill()
        process.kill()
        process.join()
    @contextmanager
    def running(config: Json, logs: Path) -> Iterator[list[BaseProcess]]:
      logs.mkdir(exist_ok=True)
      servers = roles.servers(config)
      relays = [servers.pop(name)[2] for name, (_, program, _) in list(servers.items()) if program == "legacy_agent"]
      with ExitStack() as stack:
        for _, _, settings in servers.values():
          reserved = stack.enter_context(socket.socket())
          reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
          reserved.bind(("127.0.0.1", 0))
          settings["host"], settings["port"] = reserved.getsockname()
        for relay in relays:
          relay |= {key: servers[relay["agent_server"]["name"]][2][key] for key in ("host", "port")}
        os.environ["NEMO_GYM_CONFIG_DICT"] = yaml.safe_dump(config)
        processes = [stack.enter_context(forked(name, _serve, name, config, logs)) for name in servers]
        deadline = time.monotonic() + _START_SECONDS
        for name, (_, _, settings) in servers.items():
          while not answers(settings["host"], settings["port"]):
            require_alive(processes, logs)
            if time.monotonic() > deadline:
              raise JobError(f"the server {name} did not start in time; see {logs / name}.log")
            time.sleep(0.05)
        yield processes
    def answers(host: str, port: int) -> bool:
      with suppress(OSError), socket.create_connection((host, port), timeout=10):
        return True
      return False
    def require_alive(processes: list[BaseProcess], logs: Path) -> None:
      for process in processes:
        if not process.is_alive():
          tail = (logs / f"{process.name}.log").read_text(errors="replace").splitlines()[-20:]
          raise JobError("\n".join([f"Process `{process.name}` finished unexpectedly! Its log ends:", *tail]))
    def _serve(name: str, config: Json, logs: Path) -> None:
      log = os.open(logs / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
      os.dup2(log, 1)
      os.dup2(log, 2)
      kind, program, settings = roles.servers(config)[name]
      entrypoint = find(f"{kind}/{program}/{settings['entrypoint']}")
      folder = find(f"{kind}/{program}")
      if entrypoint is None or folder is None:
        sys.exit(f"Gym has no server {kind}/{program}")
      os.chdir(folder)
      os.environ |= {"NEMO_GYM_CONFIG_PATH": name, "PYTHONPATH": f"{folder}:{os.environ['PYTHONPATH']}"}
      if kind == roles.MODELS or _has_its_packages(folder):
        sys.path.insert(0, str(folder))
        server_utils._get_ray = _ray_without_dashboard
        runpy.run_path(str(entrypoint), run_name="__main__")
      else:
        start = shlex.join([str(get_venv_path(folder, config) / "bin" / "python"), str(entrypoint)])
        os.execvp("bash", ["bash", "-c", f"{setup_env_command(folder, config, name)} && exec {start}"])
    def _ray_without_dashboard() -> Any:
      ray: Any = importlib.import_module("ray")
      ray.init = functools.partial(ray.init, include_dashboard=False)
      return ray
    def _has_its_packages(folder: Path) -> bool:
      try:
        lines = [line.partition(" #")[0].strip() for line in (folder / "requirements.txt").read_text().splitlines()]
        wanted = [Requirement(line) for line in lines if line and not line.startswith(("#", "-e nemo-gym", "datasets"))]
        return all(not needed.url and version(needed.name) in needed.specifier for needed in wanted)
      except (FileNotFoundError, InvalidRequirement, PackageNotFoundError):
        return False
  gym_job/wiring.py: |
    """Builds Gym's config for one benchmark: the model under test, the judge or user, and no server that is not needed."""
    import os
    from dataclasses import dataclass
    from pathlib import Path
    from typing import Any
    from nemo_gym import component_search_roots
    from nemo_gym.global_config import GlobalConfigDictParser, GlobalConfigDictParserConfig, resolve_dataset_agent
    from nemo_gym.package_info import __version__
    from omegaconf import DictConfig, OmegaConf
    from gym_job import JobError, roles
    from job_manifest import ENDPOINT, REQUEST_FIELDS, Json
    CACHE = Path(os.environ["JOB_CACHE"])
    DATA = CACHE / f"gym-{__version__}-data"
    @dataclass
    class Benchmark:
      name: str
      entry: Json
      config: Json
      agent: str
      data_set: Json | None
      second: dict[str, Json]
    def find(*paths: str) -> Path | None:
      candidates = (root / path for path in paths for root in component_search_roots())
      return next((candidate for candidate in candidates if candidate.exists()), None)
    def from_environment(variable: str) -> str:
      return "$" + "{oc.env:" + variable + ",unused}"
    class _Parser(GlobalConfigDictParser):
      def raise_on_missing_values(self, config: DictConfig) -> None:
        plain = _plain(config)
        for name in {reference["name"] for _, reference in roles.second_models(plain)}:
          if not name.startswith("policy"):
            extra_body = roles.servers(plain).get(name, ("", "", {}))[2].get("extra_body")
            config[name] = {roles.MODELS: {"openai_model": {"entrypoint": "app.py", "extra_body": extra_body}}}
        super().raise_on_missing_values(config)
    def _plain(config: DictConfig) -> Any:
      return OmegaConf.to_container(config)
    def wire(entry: Json, section: Json, url: str) -> Benchmark:
      name, server = entry["name"], entry.get("server")
      if server:
        folder, _, variant = server.partition("/")
        path = find(f"resources_servers/{folder}/configs/{variant or folder}.yaml")
      else:
        path = find(f"benchmarks/{entry['config']}.yaml", f"benchmarks/{entry['config']}/config.yaml")
      if path is None:
        raise JobError(
          f"Gym {__version__} has no {'resources server' if server else 'benchmark'} {server or entry['config']}"
        )
      ours = {
        "config_paths": [str(path), "responses_api_models/vllm_model/configs/vllm_model.yaml"],
        "policy_base_url": url.removesuffix("/chat/completions"),
        "policy_model_name": ENDPOINT["model_id"],
        "policy_api_key": from_environment(ENDPOINT.get("api_key_name") or "POLICY_API_KEY"),
        "policy_model": {roles.MODELS: {"vllm_model": {"extra_body": REQUEST_FIELDS or None}}},
        "cache_dir": str(DATA / "cache"),
        "uv_venv_dir": os.environ["GYM_ENV"] + "-servers",
        "skip_venv_if_present": True,
      }
      parsed = _Parser().parse(
        GlobalConfigDictParserConfig(
          initial_global_config_dict=OmegaConf.merge(ours, entry.get("overrides") or {}),
          skip_load_from_cli=True,
          skip_load_from_dotenv=True,
          offline=True,
        )
      )
      config = _plain(parsed)
      agent, data_set = _agent_and_data(parsed, config, own_tasks=bool(server))
      _drop_unused(config, agent)
      for kind, _, settings in roles.servers(config).values():
        if settings.get("max_steps", 0) is None:
          del settings["max_steps"]
        settings.update(entry.get("verifier") or {} if kind == roles.RESOURCES else {})
      second = _redirect_second_models(config, section, name)
      _drop_unused(config, agent)
      if roles.runs_code(config) and not section["run_model_code"]:
        raise JobError(f"{name} runs the model's code without a sandbox; to accept that, set gym.run_model_code: true")
      return Benchmark(name, entry, config, agent, data_set, second)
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
    def _redirect_second_models(config: Json, section: Json, benchmark: str) -> dict[str, Json]:
      second, servers = {}, roles.servers(config)
      for role, reference in list(roles.second_models(config)):
        url, model = section.get(f"{role}_url"), section.get(f"{role}_model")
        if not url or not model:
          raise JobError(f"{benchmark} needs a {role}; set gym.{role}_url and gym.{role}_model")
        if (url.rstrip("/"), model) == (config["policy_base_url"], ENDPOINT["model_id"]):
          raise JobError(f"the model under test cannot be its own {role}; change gym.{role}_model")
        original = reference["name"]
        settings = {
          "entrypoint": "app.py",
          "host": "127.0.0.1",
          "base_url": url,
          "model": model,
          "api_key": from_environment(f"{role.upper()}_API_KEY"),
          "extra_body": {} if original.startswith("policy") else servers[original][2].get("extra_body") or {},
        }
        reference["name"] = f"{role}_model"
        config[reference["name"]] = {roles.MODELS: {"inference_provider": settings}}
        second[role] = {"url": url, "models": [model]}
      return second
  resources_servers/exact_answer/app.py: |
    """The Gym verifier for a user's own tasks."""
    from statistics import fmean
    from nemo_gym.base_resources_server import (
      AggregateMetrics,
      AggregateMetricsRequest,
      BaseResourcesServerConfig,
      BaseVerifyRequest,
      BaseVerifyResponse,
      SimpleResourcesServer,
    )
    from resources_servers.exact_answer.grading import grade
    class Settings(BaseResourcesServerConfig):
      case_sensitive: bool = False
    class Attempt(BaseVerifyRequest):
      task_id: str | None = None
      expected_answer: str
      also_accepted: tuple[str, ...] = ()
    class Graded(Attempt, BaseVerifyResponse):
      extracted_answer: str | None
    class ExactAnswer(SimpleResourcesServer):
      ray_enabled = False
      config: Settings
      async def verify(self, body: Attempt) -> Graded:
        accepted = [body.expected_answer, *body.also_accepted]
        right, answer = grade(body.response.output_text, accepted, case_sensitive=self.config.case_sensitive)
        return Graded(**dict(body), reward=float(right), extracted_answer=answer)
      async def aggregate_metrics(self, body: AggregateMetricsRequest) -> AggregateMetrics:
        figures = {"mean/reward": fmean(row["reward"] for row in body.verify_responses)}
        return AggregateMetrics(agent_metrics=figures, key_metrics=figures)
    if __name__ == "__main__":
      ExactAnswer.run_webserver()
  resources_servers/exact_answer/configs/exact_answer.yaml: |
    exact_answer:
      resources_servers:
        exact_answer: {entrypoint: app.py, domain: knowledge}
    exact_answer_agent:
      responses_api_agents:
        simple_agent:
          entrypoint: app.py
          max_steps: 1
          resources_server: {type: resources_servers, name: exact_answer}
          model_server: {type: responses_api_models, name: policy_model}
    exact_answer_environment:
      environment_servers:
        legacy_agent:
          entrypoint: app.py
          agent_server: {type: responses_api_agents, name: exact_answer_agent}
  resources_servers/exact_answer/grading.py: |
    """A reply is right when it, or its marked final answer, equals the answer. A nearby number is wrong."""
    import re
    import unicodedata
    _MARK = re.compile(
      r"(\\boxed\s*\{)|(<answer>)|^####(?!\s*(?:final\s+)?answer\b)"
      r"|\banswer(?:\*\*|__)?\s*(?::|\uff1a|is\b:?)|^[#* ]*(?:final )?answer[* ]*$",
      re.IGNORECASE | re.MULTILINE,
    )
    _WRAPPED = re.compile(
      r"\*\*(.+)\*\*|\*\*(.+)|(.+)\*\*|\*(.+)\*|`(.+)`|\$(.+)\$|\\\((.+)\\\)|\\text(?:bf)?\{(.+)\}|\"(.+)\"|(.+)\."
    )
    _LONGEST_UNWRAPPING = 8
    def grade(reply: str, accepted: list[str], *, case_sensitive: bool) -> tuple[bool, str | None]:
      def normal(text: str) -> str:
        text = unicodedata.normalize("NFC", text.strip().replace("\xa0", " "))
        return text if case_sensitive else text.casefold()
      reply = reply.rpartition("</think>")[2].partition("<think>")[0].strip()
      readings = [reply, *_marked(reply)]
      wanted = set(map(normal, accepted))
      right = next((reading for reading in readings if normal(reading) in wanted), None)
      return right is not None, right or readings[-1] or None
    def _marked(reply: str) -> list[str]:
      marks = list(_MARK.finditer(reply))
      if not marks:
        return []
      is_box, is_tag = marks[-1].groups()
      rest = reply[marks[-1].end() :]
      if is_box:
        answer = _up_to_closing_brace(rest)
      elif is_tag:
        answer = re.split("(?i)</answer>", rest)[0]
      else:
        answer = next((line for line in rest.splitlines() if line.strip("* \t")), "")
      readings = [answer.strip()]
      while len(readings) < _LONGEST_UNWRAPPING and (wrapped := _WRAPPED.fullmatch(readings[-1])):
        readings.append(wrapped[wrapped.lastindex or 0].strip())
      return readings
    def _up_to_closing_brace(text: str) -> str:
      depth = 1
      for index, char in enumerate(text):
        depth += (char == "{") - (char == "}")
        if depth == 0:
          return text[:index]
      return ""
  resources_servers/exact_answer/requirements.txt: |
    -e nemo-gym[dev] @ ../../
# What `nelcraft new` read from the checkpoint, so that lint can check your edits:
# {"format": 1, "model": "/shared/models/acme-30b-fp8", "family": "qwen3", "context": 262144, "vision": false, "shape": {"heads": 32, "experts": 128, "bits": 8.0}}
