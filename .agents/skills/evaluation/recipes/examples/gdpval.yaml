# GDPVal on NeMo Gym, for Slurm and vLLM. Fill every ???, then: nel run --config FILE
defaults:
  - execution: slurm/default
  - deployment: vllm
  - _self_

gdpval:
  format: 1
  mode: rubric  # rubric, or comparison with references
  judge_url: ???  # OpenAI-compatible, up to and including /v1
  judge_models: ???  # [GPT, Gemini, Claude] in this order, or [one] for a single judge
  judge_media: native_pdf  # images_and_text for a judge that cannot read PDFs
  context_tokens: ???
  max_turns: 250
  seed: null  # a number shuffles the order of the tasks
  concurrency: 32  # needs as many CPUs on the first node
  sandbox_image: gdpval-0.7.0.sif  # a file in the folder mounted at /sandbox
  references: {}  # id: anchor Elo, with that model's deliverables mounted at /references/id
  two_stages: false
  judge_only: false  # true grades the deliverables mounted at /graded
  packages: >-
    nemo-gym==0.7.0 nemo-evaluator==0.2.8 stirrup==0.1.12 python-docx==1.2.0 python-pptx==1.0.2
    openpyxl==3.1.5 pdfminer.six==20260107 trafilatura==2.4.0 pymupdf==2.2

env_vars:
  NEMO_EVALUATOR_TELEMETRY_LEVEL: lit:0
  ENROOT_REMAP_ROOT: lit:y  # these two let apt-get install LibreOffice in the container
  ENROOT_ROOTFS_WRITABLE: lit:y

execution:
  hostname: ???
  username: ${oc.env:USER}
  account: ???
  partition: ???
  gres: gpu:${deployment.tensor_parallel_size}
  walltime: "04:00:00"  # keep the quotes; a task may take 3.5 hours
  output_dir: ???
  sbatch_extra_flags:
    mincpus: ${gdpval.concurrency}
  mounts:
    mount_home: false
    evaluation:
      ???/cache: /cache
      ???/sandbox: /sandbox:ro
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
    --max-model-len ${gdpval.context_tokens} --max-num-seqs ${gdpval.concurrency}
    --enable-auto-tool-choice --tool-call-parser ??? --reasoning-parser ???

evaluation:
  env_vars:
    HF_TOKEN: host:HF_TOKEN
    JUDGE_API_KEY: host:JUDGE_API_KEY
    TAVILY_API_KEY: host:TAVILY_API_KEY
    POLICY_API_KEY: lit:dummy
    JUDGE_BASE_URL: lit:${gdpval.judge_url}
    JUDGE_MODEL_NAME: lit:${gdpval.judge_models.0}
    JUDGE_GPT_MODEL: lit:${gdpval.judge_models.0}
    JUDGE_GEMINI_MODEL: lit:${oc.select:gdpval.judge_models.1,unused}
    JUDGE_CLAUDE_MODEL: lit:${oc.select:gdpval.judge_models.2,unused}
    JUDGE_SAMPLING_SEED: lit:42  # runs that are compared must share it
    JUDGE_ONLY: lit:${gdpval.judge_only}
    GDPVAL_CONTAINER_PATH: lit:/sandbox/${gdpval.sandbox_image}
    GDPVAL_TASKS_FILE: "lit:"  # empty for the published 220 tasks
    PERSIST_DELIVERABLES_DIR: lit:/results/gdpval/deliverables_cache  # export skips folders named *cache*
    RERUN_INCOMPLETE: lit:true  # without it, a resume generates finished deliverables again
    NEMO_GYM_MAX_ROLLOUT_ATTEMPTS: lit:10
    HF_HOME: lit:/cache/huggingface
    JOB_RESULTS: lit:/results
    JOB_CACHE: lit:/cache
    JOB_PACKAGES: lit:${gdpval.packages}
  nemo_evaluator_config:
    config:
      params:
        temperature: 1.0  # Gym replaces 0 by its default; keep the MLflow tags equal to these two
        top_p: 0.95
        limit_samples: null
    target:
      api_endpoint:
        api_key_name: POLICY_API_KEY
        adapter_config:
          use_caching: false  # a cached reply would replay a failed episode
          generate_html_report: false
          params_to_add:  # Gym drops its own thinking flag
            chat_template_kwargs:
              enable_thinking: true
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
    # GDPVal's agent works in Apptainer, and LibreOffice turns its files into PDFs for the judge.
    install_apptainer() { from_conda "$1" apptainer=1.4.5; }
    if ! command -v apptainer >/dev/null; then
      tools=$JOB_CACHE/apptainer-1.4.5-$(uname -m)
      install_once "$tools" install_apptainer
      export PATH="$PATH:$tools/bin"
    fi
    if ! { command -v libreoffice && command -v java && command -v ps; } >/dev/null; then
      { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends procps \
        libreoffice-{writer,calc,impress,java-common} default-jre-headless fonts-liberation >/dev/null; } ||
        fail "LibreOffice is missing and apt-get could not install it; run the container as root"
    fi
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
  tasks:
    - name: nemo_gym
      container: condaforge/miniforge3:25.3.1-0
      nemo_evaluator_config:
        config:
          params:
            extra:
              gdpval: ${gdpval}
              nemo_gym:
                command: |
                  {% set job = config.params.extra.gdpval -%}
                  set -eu
                  work=$(mktemp -d) && cd "$work"
                  session=
                  # Ray's workers outlive Gym and would hold the job open; they share the session that it starts.
                  end_session() { [ -z "$session" ] || ps -o pid= -s "$session" | xargs -r kill -9 2>/dev/null || true; }
                  trap 'end_session; rm -rf "$work" /results/gdpval/references_cache' EXIT
                  export POLICY_MODEL='{{target.api_endpoint.model_id}}' HF_DATASETS_CACHE="$work/datasets"
                  bash "$JOB_FILES/gdpval_job/prepare.sh"
                  mkdir -p "$PERSIST_DELIVERABLES_DIR" /results/gdpval/references_cache
                  {% if job.judge_only -%}
                  # Without the verdicts stored there, which Gym would replay.
                  tar -C /graded --exclude='*_verify_response*.json' -c . | tar -C "$PERSIST_DELIVERABLES_DIR" -x --no-same-owner
                  {% endif -%}
                  {% for id in job.references -%}
                  # Links, because Gym writes its PDFs beside a reference's files.
                  cp -RsfH --no-preserve=mode /references/{{id}} /results/gdpval/references_cache/
                  {% endfor -%}
                  port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
                  setsid gym eval run --benchmark gdpval --model-type vllm_model {{config.params.extra.nemo_gym.overrides}} &
                  session=$!
                  wait "$session"
                overrides: >-
                  {% set job = config.params.extra.gdpval %}{% set limit = config.params.limit_samples -%}
                  ++split=benchmark ++num_repeats=1 ++resume_from_cache=true ++require_complete=true
                  ++output_jsonl_fpath=/results/evaluator_rollouts.jsonl ++nemo_gym_log_dir=/results/nemo_gym_logs
                  ++skip_venv_if_present=true "++uv_venv_dir=$work/venvs" "++head_server.port=$port"
                  ++policy_base_url={{target.api_endpoint.url}}
                  ++policy_model_name='$''{oc.env:POLICY_MODEL}' ++policy_api_key='$''{oc.env:POLICY_API_KEY}'
                  ++responses_create_params.temperature={{config.params.temperature}}
                  ++responses_create_params.top_p={{config.params.top_p}}
                  ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.agent_max_turns={{job.max_turns}}
                  ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.concurrency={{job.concurrency}}
                  ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.context_window_tokens={{job.context_tokens}}
                  ++gdpval_resources_server.resources_servers.gdpval.reward_mode={{job.mode}}
                  ++gdpval_resources_server.resources_servers.gdpval.strict_comparison_trials=true
                  ++gdpval_resources_server.resources_servers.gdpval.judge_media_mode={{job.judge_media}}
                  {% if job.judge_models | length == 1 %}++gdpval_resources_server.resources_servers.gdpval.judge_panel=null{% endif %}
                  {% for id, elo in job.references.items() %}
                  ++gdpval_resources_server.resources_servers.gdpval.reference_models.{{id}}.elo={{elo}}
                  ++gdpval_resources_server.resources_servers.gdpval.reference_models.{{id}}.deliverables_dir=/results/gdpval/references_cache/{{id}}
                  {% endfor %}
                  {% if job.two_stages %}++multistage.enabled=true ++multistage.seed=42 ++multistage.retry_inprocess=true
                  {% if limit is none %}'++multistage.stages=[{num_tasks:45},{num_models:4}]'
                  {% else %}++multistage.nested_tasks=true '++multistage.stages=[{num_tasks:{{limit}} },{num_tasks:{{limit}},num_models:4}]'{% endif %}
                  {% elif limit is not none %}++limit={{limit}}{% endif %}
                  {% if limit is not none %}{% for seat in ["", "gpt55_", "gemini31_", "claude48_"] %}
                  ++gdpval_{{seat}}judge_model.responses_api_models.openai_model.max_http_attempts=5
                  {% endfor %}{% endif %}

export:
  mlflow:
    tracking_uri: ???
    experiment_name: ???
    copy_logs: false  # the logs quote the deliverables
    tags:
      model: ???
      mode: rubric
      temperature: "1.0"
      top_p: "0.95"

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
  gdpval_job/prepare.sh: |
    # Checks GDPVal's tools, and prepares its tasks and Gym's servers in the working folder.
    set -eu
    fail() { echo "Job setup failed: $*" >&2; exit 1; }
    python -m gdpval_job.record
    uv pip freeze -q --python "$GYM_ENV" >"$JOB_RESULTS/packages.txt"

    python -c 'import docx, openpyxl, pptx
    docx.Document().save("a.docx"); openpyxl.Workbook().save("b.xlsx"); pptx.Presentation().save("c.pptx")'
    libreoffice --version
    libreoffice "-env:UserInstallation=file://$PWD/office" --headless --convert-to pdf a.docx b.xlsx c.pptx >/dev/null || true
    for pdf in a b c; do
      [ -s "$pdf.pdf" ] || fail "LibreOffice cannot convert Office files, so the judge would not see them"
    done

    if [ "\${JUDGE_ONLY,,}" != true ]; then
      image=\${GDPVAL_CONTAINER_PATH:-}
      apptainer --version
      apptainer -q exec --writable-tmpfs --cleanenv --pid --no-mount home,tmp,bind-paths --home /root \
        "$image" bash -c 'touch /root/probe && rm /root/probe' </dev/null ||
        fail "Apptainer cannot run the sandbox image $image; build or check it with gdpval-sif.sh"
      built_for=$(apptainer -q inspect "$image" | sed -n 's/^nelcraft.gym: //p')
      [ -n "$built_for" ] || echo "warning: the sandbox image does not say which Gym it was built for"
      [ -z "$built_for" ] || grep -qx "nemo-gym==$built_for" "$JOB_RESULTS/packages.txt" ||
        fail "the sandbox image was built for Gym $built_for; build a new one with gdpval-sif.sh"
    fi

    for server in responses_api_models/{vllm_model,openai_model} resources_servers/gdpval \
      responses_api_agents/stirrup_agent environment_servers/legacy_agent; do
      mkdir -p "venvs/$server" && ln -s "$GYM_ENV" "venvs/$server/.venv"
    done
    mkdir -p benchmarks && cp -R "$GYM_ENV"/lib/python3.13/site-packages/benchmarks/gdpval benchmarks/
    [ -z "$GDPVAL_TASKS_FILE" ] || install -D "$GDPVAL_TASKS_FILE" openai/gdpval/train.jsonl
    gym eval prepare --benchmark gdpval
    python -m gdpval_job.record benchmarks/gdpval/data/gdpval_benchmark.jsonl
  gdpval_job/record.py: |
    """Writes GDPVal's manifest. Given the prepared tasks, it also counts them, and shuffles them if there is a seed."""
    import os
    import sys
    from pathlib import Path
    import job_manifest
    from job_manifest import CONFIG, PARAMS, Json
    def main(tasks_file: str | None = None) -> None:
      section, limit = CONFIG["gdpval"], PARAMS.get("limit_samples")
      if len(section["judge_models"]) not in (1, 3):
        sys.exit("Job setup failed: judge_models takes one name or three")
      if limit is not None and limit < 1:
        sys.exit("Job setup failed: limit_samples is a number of tasks, 1 or more")
      judge = {"url": os.environ["JUDGE_BASE_URL"], "models": section["judge_models"]}
      own_tasks = bool(os.environ.get("GDPVAL_TASKS_FILE"))
      settings = {key: section[key] for key in ("mode", "judge_only", "references", "judge_media", "max_turns")}
      settings["head_to_head"] = list(section["references"]) == ["baseline"]
      benchmark: Json = {"name": "gdpval", "rollouts": "evaluator_rollouts.jsonl", "repeats": 1, "own_tasks": own_tasks}
      if tasks_file:
        tasks = Path(tasks_file).read_bytes().splitlines(keepends=True)
        benchmark |= job_manifest.ordered(tasks, section["seed"])
        Path(tasks_file).write_bytes(b"".join(tasks[task] for task in benchmark["order"]))
      manifest = job_manifest.describe(section, [benchmark | {"judge": judge, "settings": settings}])
      job_manifest.write(manifest | ({"sampling": {}, "context_tokens": None} if section["judge_only"] else {}))
    if __name__ == "__main__":
      main(*sys.argv[1:])
