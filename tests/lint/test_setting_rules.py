"""Keys, scripts, the server and Gym: mistakes in many places, and correct forms that resemble them."""

import pytest

from tests.support.lint_cases import AGENT, PROXY, RESOURCES, RUN_LINE, case, check

BLOCKS = RUN_LINE.removeprefix("gym eval run --benchmark gdpval ")
COMPARISON = f"++{RESOURCES}.reward_mode=comparison\n"
SERVE = "command: vllm serve /checkpoint --served-model-name tern -tp 2 ${deployment.extra_args}"
NO_JUDGE = {"    JUDGE_BASE_URL: lit:https://grader.example.org/v1\n": ""}

KEYS = [
    case("unknown-key", execution="▸partiton: gpu"),
    case("unknown-key", execution="▸time: '01:00:00'"),
    case("unknown-key", execution="▸env_vars: {}"),
    case("unknown-key", execution="▸mount_home: false"),
    case("unknown-key", swap={"mount_home": "▸mounthome"}),
    case("unknown-key", deployment="▸data_paralel_size: 1"),
    case("unknown-key", deployment="▸post_cmd: date"),
    case("unknown-key", task="▸precmd: date"),
    case("unknown-key", params="▸max_tokens: 1"),
    case("unknown-key", params="▸top_k: 20"),
    case("unknown-key", adapter="▸use_cache: false"),
    case("unknown-key", endpoint="▸api_key: HF_TOKEN"),
    case("unknown-key", mlflow="▸experiment: a"),
    case("unknown-key", swap={"    config:\n      params:": "    ▸params: {top_p: 1}\n    config:\n      params:"}),
    case("unknown-key?", deployment="▸max_model_len: 4096"),
    case("unread-section", top="▸env_var: {A: 'lit:1'}"),
    case("unread-section?", top="▸notes: nightly"),
    case("wrong-value", params="parallelism: ▸many"),
    case("wrong-value", params="max_new_tokens: ▸32k"),
    case("wrong-value", execution="num_nodes: ▸1.5"),
    case("wrong-value", adapter="use_caching: ▸flase"),
    case("wrong-value", task="▸pre_cmd: [date]"),
    case("wrong-value", task="endpoint_type: ▸chats"),
    case("wrong-value export-not-run?", swap={"[mlflow]": "[▸mlfow]"}),
    case(
        "wrong-value",
        swap={
            "  auto_export:\n    destinations:": "  ▸auto_export:",
            "export:\n  mlflow:\n    tracking_uri: https://runs.example.org": "",
        },
    ),
    case("wrong-value", adapter="interceptors: [endpoint]", swap={"params_to_add": "▸params_to_add"}),
    case("walltime", execution="walltime: ▸12:30:00"),
    case("walltime", execution="max_walltime: ▸120:00:00"),
    case("walltime", execution="walltime: ▸4h"),
    case("duplicate-key", top="export: {}", swap={"export:\n  mlflow": "▸export:\n  mlflow"}),
    case("missing-include", swap={"- _self_": "- ▸site\n- _self_"}),
    case("self-order", swap={"- deployment: vllm\n  - _self_": "- ▸_self_\n- deployment: vllm"}),
    case("relative-path", swap={"/lustre/models/tern": "▸org/tern"}),
    case("relative-path", swap={"/lustre/store: /store": "/lustre/store: /store\n/lustre/b: ▸b"}),
    case("tag-type?", mlflow="tags:\n  ▸quantized: yes"),
    case("export-not-run?", swap={"[mlflow]": "[mlflow, ▸wandb]"}),
    case("stale-tag?", mlflow="tags: {temperature: '▸1'}"),
    case("stale-tag?", params="max_new_tokens: 100", mlflow="tags: {max_new_tokens: '▸200'}"),
    case("", mlflow="tags: {temperature: '0.70', top_p: '0.95', mode: nightly}\nextra_metadata: {a: 1}"),
    case("", execution="walltime: 1-00:00:00\nsbatch_extra_flags: {qos: high, switches: 1}\ngpus_per_node: 2"),
    case("", deployment="seed: 3", serve="--seed ${deployment.seed}"),
    case("", top="shared: &shared {top_p: 0.95}", params="<<: *shared\nparallelism: '8'\nextra: {any: {thing: 1}}"),
    case("", swap={"  - _self_\n": ""}),
]
SHELL = [
    case("shellcheck", task="pre_cmd: for i in 1 2; ▸do date"),
    case("shellcheck", script='echo "never closed'),
    case("shellcheck", script="cat <<E\nx\n  E"),
    case("shellcheck", script="A ▸= 1"),
    case("shellcheck", deployment="pre_cmd: if [ -d /a]; then date; fi"),
    case("shellcheck", script="cat >/tmp/a.sh <<'E'\n▸if true; then date\nE\nbash /tmp/a.sh"),
    case("interpolation", overrides="++hf_token=\\▸${oc.env:HF_TOKEN}"),
    case("shellcheck?", script='d=$(cat /a)\nrm -rf ▸"$d/"*'),
    case("unquoted-data", overrides="▸++multistage.stages=[{num_tasks:5,num_models:2}]"),
    case("unquoted-data", serve='--hf-overrides ▸{"a":1,"b":2}'),
    case("unquoted-data", serve='--hf-overrides ▸{"a":1}'),
    case("kill-by-name?", task="post_cmd: ▸killall python"),
    case("kill-by-name?", script="trap '▸ray stop --force' EXIT"),
    case("kill-by-name?", script="kill -9 $(▸pgrep -f raylet)"),
    case("kill-by-name?", script="▸ps aux | grep ray | awk '{print $2}' | xargs kill"),
    case("kill-by-name?", script="sleep 1 &\necho ▸$! >/tmp/gym.pid"),
    case("one-architecture?", task="pre_cmd: wget https://example.org/a_1_▸amd64.deb && dpkg -i a_1_amd64.deb"),
    case("one-architecture?", script='u=https://example.org/uv-▸aarch64.tgz\ncurl -O "$u"'),
    case("", script='sleep 1 &\npid=$!\nkill -- "-$pid"\npkill -g "$pid"\npgrep -f ray || true'),
    case("", script='case $(uname -m) in x86_64) a=amd64;; *) a=arm64;; esac\nwget "https://example.org/$a.deb"'),
    case(
        "", script="mkdir -p /tmp/{a,b}\ncd /tmp/a\nexport A=$(date)\nls $A", serve='--hf-overrides \'{"a":1,"b":2}\''
    ),
]
SERVER = [
    case("gpu-count", swap={"parallel_size: 2": "parallel_size: ▸4"}),
    case("gpu-count", deployment="data_parallel_size: ▸2"),
    case("gpu-count", serve="--pipeline_parallel_size=▸2"),
    case("gpu-count", execution="num_nodes: 3\nnum_instances: ▸2"),
    case("gpu-count?", swap={"gpu:2": "gpu:h100:8"}),
    case("served-name", deployment=SERVE.replace("--served-model-name tern ", "").replace("vllm", "▸vllm")),
    case("served-name", deployment=SERVE + " --port ▸9000"),
    case("served-name", overrides="++policy_model_name=▸tern-v2"),
    case("ignored-setting?", deployment=SERVE + "\n▸gpu_memory_utilization: 0.8"),
    case("host-path", deployment=SERVE.replace("/checkpoint", "▸/lustre/models/tern")),
    case("host-path?", env="HF_HOME: lit:▸/lustre/store/hf"),
    case("no-tool-calling", swap={"    --enable-auto-tool-choice\n": ""}),
    case("no-tool-calling", swap={"--tool-call-parser": "--tool-parser"}),
    case("short-context?", serve="--max-model-len=▸128K"),
    case("short-context?", serve="--max_model_len 65536", overrides=f"++{AGENT}.context_window_tokens=▸131072"),
    case("thinking-off?", swap={"enable_thinking: true": "▸thinking: 'False'"}),
    case("thinking-off?", swap={"enable_thinking: true": "enable_thinkng: true"}),
    case("thinking-off?", serve="--default-chat-template-kwargs '▸{\"enable_thinking\": false}'"),
    case(
        "thinking-off?", overrides="▸++policy_model.responses_api_models.vllm_model.chat_template_kwargs.thinking=false"
    ),
    case("", execution="num_nodes: 2", deployment="pipeline_parallel_size: 2", swap={": vllm": ": vllm_ray"}),
    case("", execution="num_nodes: 2\nnum_instances: 2", deployment=SERVE.replace("tern", "other tern")),
    case("", swap={": vllm": ": sglang", "--enable-auto-tool-choice": "--context-length 262144"}),
    case("", swap={"chat_template_kwargs: {enable_thinking: true}": "reasoning_effort: high"}),
    case("", env="JUDGE_ONLY: lit:true", swap={"--enable-auto-tool-choice": "--max-model-len 8192"}),
]
GYM = [
    case("bad-override", overrides="▸++wandb_name=a,b"),
    case("bad-override", overrides="++wandb_name=my ▸run"),
    case("bad-override", overrides="▸++num_repeats = 1"),
    case("bad-override", overrides="▸num_repeats=1"),
    case("bad-override", overrides="▸++wandb_name=a=b"),
    case("bad-override", overrides="▸++multistage.stages=[{num_tasks: 5}]"),
    case("bad-override", overrides="▸--num-repeat-s 1"),
    case("bad-override", script="x='[a, b]'", overrides="▸++health_check_ignored_checks=$x"),
    case("duplicate-override?", overrides="--limit 2 ▸++limit=3"),
    case("duplicate-override", overrides="▸+split=train"),
    case("unknown-gym-key?", overrides="▸++require_completed=true"),
    case("unknown-gym-key?", overrides="▸++reward_mode=comparison"),
    case("unknown-gym-key?", overrides=f"▸++{RESOURCES}.agent_max_turns=5"),
    case("unknown-gym-key?", overrides=f"'▸++{AGENT}={{max_turns:5}}'"),
    case("unknown-gym-key?", overrides="▸++responses_create_params.topp=0.9"),
    case("unknown-gym-key?", overrides="▸++multistage.enable=true"),
    case("unknown-gym-key", overrides="▸++gdpval_resource_server.resources_servers.gdpval.reward_mode=rubric"),
    case("unknown-gym-key", overrides="▸++gdpval_stirrup_agent.responses_api_agent.stirrup_agent.concurrency=1"),
    case("unknown-gym-key", overrides="▸++gdpval_stirrup_agent.concurrency=1"),
    case("gym-value", top="mode: ▸Rubric", overrides=f"++{RESOURCES}.reward_mode=${{mode}}"),
    case("gym-value", overrides=f"++{RESOURCES}.judge_panel=▸None"),
    case("gym-value", overrides=f"++{AGENT}.agent_max_turns=▸25O"),
    case("gym-value", env="RERUN_INCOMPLETE: lit:▸ture"),
    case("gym-value", swap={"--benchmark gdpval": "--benchmark ▸gpdval"}),
    case("lost-parameter", params="▸limit_samples: 3", script="echo {{config.params.limit_samples}}"),
    case("lost-parameter", params="▸limit_samples: 3", overrides="++limit=30"),
    case("lost-parameter?", params="▸top_p: 0.8"),
    case("second-task", swap={"    - name: nemo_gym": "    - name: ▸ifeval\n    - name: nemo_gym"}),
    case(
        "missing-references", overrides=COMPARISON.replace("=", "=▸") + f"++{RESOURCES}.reference_deliverables_dir=null"
    ),
    case("missing-references", overrides=COMPARISON + f"▸++{RESOURCES}.reference_models.a.elo=1000"),
    case("missing-references staged-limit?", overrides="▸++multistage.enabled=true ++limit=2"),
    case("unmounted-path", overrides=COMPARISON + f"++{RESOURCES}.reference_deliverables_dir=▸/lustre/refs"),
    case("unmounted-path", swap={"lit:/store/box": "lit:▸/stores/box"}),
    case("unmounted-path", swap={"    GDPVAL_CONTAINER_PATH: lit:/store/box.sif\n": ""}),
    case("unmounted-path", env="PERSIST_DELIVERABLES_DIR: lit:▸out/files"),
    case("unmounted-path", script="export PERSIST_DELIVERABLES_DIR=▸/tmp/files"),
    case("unmounted-path", overrides="--output ▸/tmp/rollouts.jsonl"),
    case("default-judge?", swap=NO_JUDGE, overrides=f"▸++gdpval_judge_model.{PROXY}.openai_base_url=https://a/v1"),
    case("default-judge?", swap={"JUDGE_BASE_URL": "▸JUDGE_URL"}),
    case("default-judge?", swap={"lit:https://grader.example.org/v1": "lit:▸https://a/v1/chat/completions"}),
    case("default-judge?", swap={"JUDGE_API_KEY": "▸JUDGE_KEY"}),
    case("thinking-off?", swap={" --reasoning-parser qwen3": ""}),
    case("idle-pin?", script="▸pip install nemo-gym==0.7.0 || true"),
    case("idle-pin?", script="[ -d /opt/Gym/.git ] && ▸git -C /opt/Gym checkout abc1234"),
    case("unknown-key", swap={"command: |": "▸comand: |"}),
    case("unquoted-data", swap={RUN_LINE: RUN_LINE + " ++wandb_name=a▸;b"}),
    case("gym-value", overrides="--config ▸benchmarks/gdpval/confg.yaml"),
    case("thinking-off?", swap={"chat_template_kwargs:": "template_kwargs:"}),
    case("zero-temperature?", swap={"temperature: 0.7": "temperature: 0"}),
    case("idle-pin?", gym="install_on_the_fly: {▸commit: abc1234}"),
    case("idle-pin?", script="if [ -d .git ]; then\n  ▸git checkout abc1234\nfi"),
    case("", script="if [ -d .git ]; then git checkout abc1234; else exit 1; fi"),
    case(
        "", params="limit_samples: 3", overrides="--limit {{config.params.limit_samples}} --resume -o /results/r.jsonl"
    ),
    case("", overrides=COMPARISON + f"'++{RESOURCES}.reference_models={{a:{{deliverables_dir:/store/a,elo:1}}}}'"),
    case(
        "",
        swap=NO_JUDGE,
        overrides=f"++{RESOURCES}.judge_panel=null ++gdpval_judge_model.{PROXY}.openai_base_url=http://a",
    ),
    case("", swap=NO_JUDGE, evaluation="pre_cmd: export JUDGE_BASE_URL=https://a/v1"),
    case("", swap=NO_JUDGE, overrides="--config /store/site.yaml"),
    case("", swap={"lit:/store/box": "lit:/tmp/box"}, script="cp /store/box.sif /tmp/"),
    case("", overrides="++my_setting=1 ~old ++policy_model.responses_api_models.openai_model.extra_body.a=1"),
    case("", script="if [ -e /a ]; then set -- ++limit=1; else set -- ++limit=2; fi", overrides='"$@"'),
]
WRONG_MODE = f"++{RESOURCES}.reward_mode=▸rubrik"
WAYS_TO_RUN_GYM = [
    case("gym-value", swap={RUN_LINE: form.replace("ARGS", f"{BLOCKS} {WRONG_MODE}")})
    for form in (
        "ng_e2e_collect_rollouts '+config_paths=[benchmarks/gdpval/config.yaml]' ARGS",
        "timeout -k 5 3h uv run --no-sync gym eval run --benchmark=gdpval \\\n  ARGS 2>&1 | tee /results/log",
        'v=$(mktemp -d)\nexec env A=1 "$v/bin/gym" eval run --benchmark gdpval ARGS',
        'set -- ARGS\nset -- --benchmark gdpval "$@"\ngym eval run "$@"',
        'a=(--benchmark gdpval)\na+=(ARGS)\ngym eval run "\\${a[@]}"',
        'a="ARGS"\ngym eval run --benchmark gdpval $a',
        'go() { gym eval run --benchmark gdpval "$@"; }\ngo ARGS',
        'f=$(mktemp)\ncat >"$f" <<E\ngym eval run --benchmark gdpval ARGS\nE\nsetsid bash "$f" &\nwait',
        "bash -s <<'E'\ngym eval run --benchmark gdpval ARGS\nE",
        "cat <<'E' >/tmp/go\ngym eval run --benchmark gdpval ARGS\nE\nsupervise /tmp/go",
        "bash -lc 'gym eval run --benchmark gdpval ARGS'",
        "until gym eval run --benchmark gdpval ARGS; do sleep 1; done",
    )
]


@pytest.mark.parametrize(("expected", "text"), KEYS + SHELL + SERVER + GYM + WAYS_TO_RUN_GYM)
def test_findings(tmp_path, expected, text):
    check(tmp_path, expected, text)
