# NeMo Gym benchmarks, for Slurm and vLLM. Fill every ???, then: nelcraft upload FILE; nel run --config FILE
defaults:
  - execution: slurm/default
  - deployment: vllm
  - _self_

gym:
  format: 2
  runner: runner-a8fb4146084d.zip  # `nelcraft upload` copies it, and any task files, from gym-tasks/ to /tasks
  # Each has a `name` and either Gym's `config`, or a `tasks_file` in /tasks and a resources `server`.
  # Optional: repeats, max_output_tokens, concurrency, verifier (its settings), overrides (of Gym's config).
  benchmarks:
    - name: gpqa
      config: gpqa
      repeats: 8
  seed: 42  # of the task order and the requests; runs that are compared must share it
  context_tokens: ???
  concurrency: 64
  judge_url: null  # OpenAI-compatible, up to and including /v1; its key is JUDGE_API_KEY
  judge_model: null
  user_url: null  # the simulated user's; its key is USER_API_KEY
  user_model: null
  run_model_code: false  # true lets benchmarks run the model's code without a sandbox
  packages: >-
    nemo-gym==0.7.0 nemo-evaluator==0.2.8 tiktoken math-verify==0.8.0 numpy==2.2.6 h5py sympy matplotlib networkx==3.5 msgspec

env_vars:
  NEMO_EVALUATOR_TELEMETRY_LEVEL: lit:0

execution:
  hostname: ???
  username: ${oc.env:USER}
  account: ???
  partition: ???
  gres: gpu:${deployment.tensor_parallel_size}
  walltime: "04:00:00"  # keep the quotes; a job that runs out of time resumes
  output_dir: ???
  sbatch_extra_flags: {}
  mounts:
    mount_home: false
    evaluation:
      ???/cache: /cache
      ???/gym-tasks: /tasks:ro
  cpu_partition: ???  # without MLflow, delete this, auto_export and export
  auto_export:
    destinations: [mlflow]
    launcher_install_cmd: pip install nemo-evaluator-launcher==0.2.6 nemo-evaluator==0.2.8 mlflow==3.18.2

deployment:
  image: vllm/vllm-openai:v0.36.0
  checkpoint_path: ???
  served_model_name: ???
  base_command: >-  # the launcher's, except that it does not run the checkpoint's own Python
    vllm serve ${select_not_null:deployment.hf_model_handle,/checkpoint}
    --tensor-parallel-size=${deployment.tensor_parallel_size} --pipeline-parallel-size=${deployment.pipeline_parallel_size}
    --data-parallel-size=${deployment.data_parallel_size} --port ${deployment.port}
    --served-model-name ${deployment.served_model_name} --gpu-memory-utilization ${deployment.gpu_memory_utilization}
    ${deployment.extra_args}
  tensor_parallel_size: ???
  extra_args: >-
    --max-model-len ${gym.context_tokens} --max-num-seqs ${gym.concurrency} --reasoning-parser ???

export:
  mlflow:
    tracking_uri: ???
    experiment_name: ???
    copy_logs: false  # the logs can quote gated data
    tags:
      model: ???
      temperature: "1.0"
      top_p: "0.95"

evaluation:
  env_vars:
    HF_TOKEN: host:HF_TOKEN
    POLICY_API_KEY: lit:dummy
    HF_HOME: lit:/cache/huggingface
    JOB_RESULTS: lit:/results
    JOB_CACHE: lit:/cache
    JOB_TASKS: lit:/tasks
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
          mode: client  # the runner calls the model directly, and adds params_to_add itself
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
  gym_job.py: |
    """Turns the config into a job for nelcraft's runner, and runs it. Usage: python -m gym_job CHAT_COMPLETIONS_URL"""
    import os
    import sys
    from pathlib import Path
    import msgspec
    import job_manifest
    from job_manifest import CONFIG, ENDPOINT, PARAMS
    SECTION, LIMIT = CONFIG["gym"], PARAMS.get("limit_samples")
    RUNNER = Path(os.environ["JOB_TASKS"], SECTION["runner"])
    if not RUNNER.is_file():
      sys.exit(f"Job setup failed: {RUNNER} is missing; `nelcraft upload CONFIG` copies it to the cluster")
    if LIMIT is not None and (LIMIT < 1 or int(LIMIT) != LIMIT):
      sys.exit("Job setup failed: limit_samples must be a whole number of tasks, 1 or more")
    sys.path.insert(0, str(RUNNER))
    from nelcraft.runner.__main__ import main  # noqa: E402
    from nelcraft.runner.endpoint import refused_fields  # noqa: E402
    from nelcraft.runner.job import Job  # noqa: E402
    entries = [entry for entry in SECTION["benchmarks"] if entry["name"] not in os.environ.get("JOB_SKIP", "").split()]
    data = SECTION | job_manifest.describe(SECTION, entries) | {"limit": LIMIT and int(LIMIT)}
    for role in ("judge", "user"):
      if SECTION.get(f"{role}_url") and SECTION.get(f"{role}_model"):
        data[role] = {"url": SECTION[f"{role}_url"].rstrip("/"), "models": [SECTION[f"{role}_model"]]}
    deployment = CONFIG["deployment"]
    data["server_setup"] = " ".join(str(deployment.get(key)) for key in ("pre_cmd", "command", "env_vars"))
    job, url, variable = msgspec.convert(data, Job), sys.argv[1], ENDPOINT.get("api_key_name") or "POLICY_API_KEY"
    if job.server is None and "left_out" not in SECTION:
      job = msgspec.structs.replace(job, left_out=tuple(refused_fields(job, url, os.environ.get(variable))))
    main(job, url, key_variable=variable, versions=data["versions"])
