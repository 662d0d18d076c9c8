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
  context_tokens: ???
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
  image: vllm/vllm-openai:v0.26.0
  checkpoint_path: ???
  served_model_name: ???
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
    RAY_USAGE_STATS_ENABLED: lit:0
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
    # The launcher sources this where `set -e` has no effect, so each step checks itself.
    fail() { echo "GDPVal setup failed: $*" >&2; exit 1; }
    install_once() {
      ( flock 9 && { [ -e "$1/.ready" ] || { rm -rf "$1" && "$2" "$1" && touch "$1/.ready"; }; } ) 9>"$1.lock" ||
        fail "could not install into $1; the job needs the package indexes and a writable cache"
    }
    python_range='>=3.13.14,<3.14'
    export UV_CACHE_DIR=/cache/uv CONDA_PKGS_DIRS=/cache/conda NO_COLOR=1
    install_tools() { conda create -qy -p "$1" --override-channels -c conda-forge "python$python_range" apptainer=1.4.5 uv; }
    install_gym() { uv venv -q --python "$python" "$1" && uv pip install -q --python "$1" -r - <<<"$requirements"; }
    if ! { command -v apptainer && uv python find --system "$python_range"; } >/dev/null 2>&1; then
      tools=/cache/tools-apptainer-1.4.5-$(uname -m)
      install_once "$tools" install_tools
      export PATH="$PATH:$tools/bin"
    fi
    if ! { command -v libreoffice && command -v java && command -v ps; } >/dev/null; then
      { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends procps \
        libreoffice-{writer,calc,impress,java-common} default-jre-headless fonts-liberation >/dev/null; } ||
        fail "LibreOffice is missing and apt-get could not install it; run the container as root"
    fi
    python=$(uv python find --system "$python_range") || fail "no Python $python_range"
    requirements=$(tr ' ' '\n' <<<'${gdpval.packages}')
    GYM_ENV=/cache/gym-$(uname -m)-$(sha256sum <<<"$python $requirements" | cut -c1-12)
    install_once "$GYM_ENV" install_gym
    harness=$(mktemp -d)
    export GYM_ENV PATH="$GYM_ENV/bin:$PATH" PYTHONPATH="$harness"
    mkdir -p "$harness/core_evals/nemo_gym" && touch "$harness/core_evals/nemo_gym/__init__.py"
    cat >"$harness/core_evals/nemo_gym/framework.yml" <<'YAML'
    framework: {name: nemo_gym, pkg_name: nemo_gym}
    defaults: {command: "{{config.params.extra.nemo_gym.command}}", config: {params: {}}, target: {api_endpoint: {}}}
    evaluations: [{name: nemo_gym, defaults: {config: {type: nemo_gym, supported_endpoint_types: [chat]}}}]
    YAML
    cat >"$harness/core_evals/nemo_gym/output.py" <<'PYTHON'
    import json, pathlib
    from nemo_evaluator.api.api_dataclasses import EvaluationResult
    def parse_output(folder):
        metrics = {}
        # Against a baseline the anchor is arbitrary, and an exported Elo would pass for a leaderboard's.
        head_to_head = json.loads(pathlib.Path(folder, "gdpval_job.json").read_text())["head_to_head"]
        for agent in json.loads(pathlib.Path(folder, "evaluator_rollouts_aggregate_metrics.json").read_text()):
            for key, value in (agent["agent_metrics"] | agent["key_metrics"]).items():
                if isinstance(value, (int, float)) and not (head_to_head and key.endswith("_elo")):
                    name = agent["agent_ref"]["name"] + "/" + key
                    metrics[name] = dict(scores={name: dict(value=value, stats={})})
        section = dict(nemo_gym=dict(metrics=metrics))
        return EvaluationResult(groups=section, tasks=section)
    PYTHON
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
                  {% set job = config.params.extra.gdpval %}{% set limit = config.params.limit_samples -%}
                  set -eu
                  fail() { echo "GDPVal setup failed: $*" >&2; exit 1; }
                  work=$(mktemp -d) && cd "$work"
                  session=
                  # Ray's workers outlive Gym and would hold the job open; they share the session that it starts.
                  end_session() { [ -z "$session" ] || ps -o pid= -s "$session" | xargs -r kill -9 2>/dev/null || true; }
                  trap 'end_session; rm -rf "$work" /results/gdpval/references_cache' EXIT
                  {% if job.judge_models | length not in (1, 3) %}fail "judge_models takes one name or three"{% endif %}
                  {% if limit is not none and limit < 1 %}fail "limit_samples is a number of tasks, 1 or more"{% endif %}
                  python - <<'PYTHON'
                  import importlib.metadata as installed, json, os, platform
                  job = json.loads(r"""{{job | tojson}}""")
                  judge = dict(url=os.environ["JUDGE_BASE_URL"], models=job["judge_models"])
                  record = dict(format=1, gym=installed.version("nemo-gym"), evaluator=installed.version("nemo-evaluator"),
                      python=platform.python_version(), mode=job["mode"], judge=judge, judge_only=job["judge_only"],
                      head_to_head=list(job["references"]) == ["baseline"], limit=json.loads("{{limit | tojson}}"),
                      own_tasks=bool(os.environ.get("GDPVAL_TASKS_FILE")))
                  json.dump(record, open("/results/gdpval_job.json", "w"))
                  print("Versions: nemo-gym {gym}, nemo-evaluator {evaluator}, Python {python}".format(**record))
                  import docx, openpyxl, pptx
                  docx.Document().save("a.docx"); openpyxl.Workbook().save("b.xlsx"); pptx.Presentation().save("c.pptx")
                  PYTHON
                  uv pip freeze -q --python "$GYM_ENV" >/results/packages.txt
                  libreoffice --version
                  libreoffice "-env:UserInstallation=file://$work/office" --headless --convert-to pdf a.docx b.xlsx c.pptx >/dev/null || true
                  for pdf in a b c; do [ -s "$pdf.pdf" ] || fail "LibreOffice cannot convert Office files, so the judge would not see them"; done
                  mkdir -p "$PERSIST_DELIVERABLES_DIR" /results/gdpval/references_cache benchmarks
                  {% if job.judge_only -%}
                  # Without the verdicts stored there, which Gym would replay.
                  tar -C /graded --exclude='*_verify_response*.json' -c . | tar -C "$PERSIST_DELIVERABLES_DIR" -x --no-same-owner
                  {% else -%}
                  apptainer --version
                  apptainer -q exec --writable-tmpfs --cleanenv --pid --no-mount home,tmp,bind-paths --home /root \
                    "$GDPVAL_CONTAINER_PATH" bash -c 'touch /root/probe && rm /root/probe' </dev/null ||
                    fail "Apptainer cannot run the sandbox image $GDPVAL_CONTAINER_PATH; build or check it with gdpval-sif.sh"
                  built_for=$(apptainer -q inspect "$GDPVAL_CONTAINER_PATH" | sed -n 's/^nelcraft.gym: //p')
                  [ -n "$built_for" ] || echo "warning: the sandbox image does not say which Gym it was built for"
                  [ -z "$built_for" ] || grep -qx "nemo-gym==$built_for" /results/packages.txt ||
                    fail "the sandbox image was built for Gym $built_for; build a new one with gdpval-sif.sh"
                  {% endif -%}
                  {% for id in job.references -%}
                  # Links, because Gym writes its PDFs beside a reference's files.
                  cp -rsfH --no-preserve=mode /references/{{id}} /results/gdpval/references_cache/
                  {% endfor -%}
                  cp -r "$GYM_ENV"/lib/python3.13/site-packages/benchmarks/gdpval benchmarks/
                  [ -z "$GDPVAL_TASKS_FILE" ] || install -D "$GDPVAL_TASKS_FILE" openai/gdpval/train.jsonl
                  for server in responses_api_models/{vllm_model,openai_model} resources_servers/gdpval \
                    responses_api_agents/stirrup_agent environment_servers/legacy_agent; do
                    mkdir -p "venvs/$server" && ln -s "$GYM_ENV" "venvs/$server/.venv"
                  done
                  export POLICY_MODEL='{{target.api_endpoint.model_id}}' HF_DATASETS_CACHE="$work/datasets"
                  port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
                  gym eval prepare --benchmark gdpval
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
                  ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.agent_max_turns=250
                  ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.concurrency={{job.concurrency}}
                  ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.context_window_tokens={{job.context_tokens}}
                  ++gdpval_resources_server.resources_servers.gdpval.reward_mode={{job.mode}}
                  ++gdpval_resources_server.resources_servers.gdpval.strict_comparison_trials=true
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
