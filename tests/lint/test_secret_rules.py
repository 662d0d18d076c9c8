"""Secrets and variables: mistakes in many places, and correct forms that resemble them."""

import pytest

from tests.support.command import nelcraft
from tests.support.configs import SERVED, edit, new
from tests.support.lint_cases import AGENT, PROXY, RUN_LINE, case, check

JUDGE = "auxiliary_deployments:\n  judge:\n    type: vllm\n    image: a\n    port: 1\n    served_model_name: j\n"
JUDGE += "    endpoints: {chat: /c}\n    env_vars: {HF_TOKEN: 'host:HF_TOKEN'}\n"

TRACED = [
    case("traced-secret", script='set -o xtrace\nexport OPENAI_API_KEY="▸$JUDGE_API_KEY"'),
    case("traced-secret", script='set -euxo pipefail\n: "\\▸${HF_TOKEN:?}"'),
    case("traced-secret", script="set -x\n[[ -z ▸$HF_TOKEN ]] && exit 1"),
    case("traced-secret", script="set -x\nKEY=▸$HF_TOKEN python x.py"),
    case("traced-secret", script='set -x\nn=$(printf %s "▸$HF_TOKEN" | wc -c)'),
    case(
        "traced-secret secret-in-argument?",
        script='login() { hf auth login --token "▸$HF_TOKEN"; }\nf() { set -x; login; }\nf',
    ),
    case("traced-secret", script='if [ -e /debug ]; then set -x; fi\ntest "▸$HF_TOKEN"'),
    case("traced-secret", script='set -x\n[ -e /quiet ] && set +x\ntest "▸$HF_TOKEN"'),
    case("traced-secret", script='set -x\nset +x | cat\ntest "▸$HF_TOKEN"'),
    case("traced-secret", script='set -x\nfor v in HOME HF_TOKEN; do [ -n "\\▸${!v}" ]; done'),
    case("traced-secret", script="bash -xc 'test -n \"▸$HF_TOKEN\"'"),
    case("traced-secret", script="cat >/tmp/a.sh <<'E'\nset -x\ntest \"▸$HF_TOKEN\"\nE\nsetsid bash /tmp/a.sh"),
    case("traced-secret", script="cat >/tmp/a <<'E'\n#!/bin/bash -x\ntest \"▸$HF_TOKEN\"\nE\n/tmp/a"),
    case("traced-secret secret-in-argument?", script='a=(-H "$HF_TOKEN")\nset -x\ncurl "\\▸${a[@]}"'),
    case("traced-secret", script='read -r k <<<"$HF_TOKEN"\nset -x\ntest "▸$k"'),
    case("traced-secret", script="set -x\n▸GH_TOKEN=$(cat /store/token)"),
    case("traced-secret", script='set -x\ntest "▸$HF_TOKEN" 2>/dev/null'),
    case(
        "traced-secret secret-in-argument?",
        script="set -x",
        overrides="+hf_token=$HF_TOKEN",
        swap={"gdpval {{": "gdpval ▸{{"},
    ),
    case("traced-secret", evaluation="pre_cmd: set -x", task='post_cmd: test "▸$HF_TOKEN"'),
    case("traced-secret", evaluation='pre_cmd: export K="$HF_TOKEN"', script='set -x\ntest "▸$K"'),
    case("traced-secret", deployment="env_vars: {K: 'host:NGC_API_KEY'}\npre_cmd: set -x; test \"▸$K\""),
    case("traced-secret secret-in-argument?", top=JUDGE + "    command: serve --token ▸$HF_TOKEN"),
    case("", script='set -x\n{ set +x; } 2>/dev/null\ntest "$HF_TOKEN"'),
    case("", script='set -x\n(set +x; test "$HF_TOKEN")\n(set -x)\nset +o xtrace\ntest "$HF_TOKEN"'),
    case("", script='set -x\n{ test "$HF_TOKEN"; } 2>/dev/null'),
    case("", script='set -x\ncase "$HF_TOKEN" in "") exit 1;; esac\nexport HF_TOKEN'),
    case("", script="set -x\ncat >/tmp/netrc <<E\n  $HF_TOKEN\nE"),
    case("", script='f() { local -; set +x; test "$HF_TOKEN"; }\nset -x\nf'),
    case("", script="set -x\nbash -c 'test -n \"$HF_TOKEN\"'\necho '$HF_TOKEN' \\$HF_TOKEN"),
    case("", script='k=$HF_TOKEN\nk=none\nset -x\necho "$k" "$JUDGE_BASE_URL"'),
    case("", evaluation="pre_cmd: set -x", script='test "$HF_TOKEN"'),
    case("", evaluation='pre_cmd: set -x; test "$HF_TOKEN"', task="pre_cmd: date"),
    case(
        "",
        env="POLICY_API_KEY: lit:EMPTY\nMAX_TOKENS: host:MAX_TOKENS",
        script='set -x\necho "$POLICY_API_KEY $MAX_TOKENS"',
    ),
]
PRINTED = [
    case("printed-secret", script="printf 'key %s\\n' \"▸$HF_TOKEN\" >&2"),
    case("printed-secret", script='echo "\\▸${HF_TOKEN:0:8}"'),
    case("printed-secret", script='echo "\\▸${HF_TOKEN:-unset}"'),
    case("printed-secret", script="cat <<E\n  ▸$HF_TOKEN\nE"),
    case("printed-secret", script='echo "▸$HF_TOKEN" | tee /tmp/k'),
    case("printed-secret", script='echo "▸$HF_TOKEN" >{{config.output_dir}}/key'),
    case("printed-secret", script='echo "$HF_TOKEN" >/tmp/k\n▸cat /tmp/k'),
    case("printed-secret", task="pre_cmd: ▸printenv HF_TOKEN"),
    case("printed-secret", task="post_cmd: ▸env >/results/env.txt"),
    case("printed-secret", script="▸env | grep -i hf_"),
    case("printed-secret", script="▸export -p"),
    case("printed-secret", script="""python -c 'import os; ▸print(os.environ["HF_TOKEN"])'"""),
    case("", script="""python -c 'import os; print(len(os.environ["HF_TOKEN"]), "A" in os.environ)'"""),
    case("", script="env | grep ^SLURM\nenv | cut -d= -f1\nprintenv HOME\nenv | grep -c TOKEN"),
    case("", script='echo "$HF_TOKEN" | docker login --password-stdin\necho "$HF_TOKEN" >~/.token'),
    case("", script='echo "token: \\${HF_TOKEN:+yes}"\nprintenv HF_TOKEN >/dev/null'),
    case("secret-in-argument?", overrides=f"++{AGENT}.tavily_api_key=▸$HF_TOKEN"),
    case("secret-in-argument?", deployment="env_vars: {K: 'host:VLLM_API_KEY'}", serve="--api-key ▸$K"),
]
WRITTEN = [
    case("resolved-secret", env="OTHER: lit:▸${oc.env:OPENAI_API_KEY}"),
    case("resolved-secret", serve="--api-key ▸${oc.env:VLLM_API_KEY,none}"),
    case("resolved-secret", top="keys: {judge: '▸${oc.env:JUDGE_TOKEN}'}", env="J: lit:${keys.judge}"),
    case("literal-secret", env="DB_PASSWORD: lit:▸correct-horse"),
    case("literal-secret", overrides=f"++gdpval_judge_model.{PROXY}.openai_api_key=▸a81f03bc77d2e9"),
    case("literal-secret", script="export NGC_API_KEY=▸nvapi-" + "a1B2" * 8),
    case("literal-secret", script="curl -H 'Authorization: Bearer ▸9f8e7d6c5b4a3210' localhost"),
    case("literal-secret", serve="--api-key ▸s3cr3tv4lu3x9"),
    case("literal-secret", swap={"https://runs.": "https://ada:▸hunter22@runs."}),
    case("literal-secret", execution="# was ▸sk-proj-" + "Zq9_" * 8),
    case("literal-secret", top="site: {judge: ▸opensesame}", env="X_API_KEY: lit:${site.judge}"),
    case("literal-secret yaml-syntax", top="a: [\n# ▸hf_" + "Ab1" * 12),
    case("", env="A_API_KEY: lit:not-needed\nTOKENIZER: lit:org/model-v2-2025\nCACHE_KEY: lit:run20250101"),
    case("", top="# export HF_TOKEN=hf_xxxxxxxxxxxxxxxxxxxxxxxx, or https://user:$PASSWORD@host"),
    case("", params="extra: {max_tokens: 1234567890, key: gpqa_diamond_2025, api_key_file: /a/b1234567}"),
]
VARIABLES = [
    case("env-prefix", env="THREADS: ▸8"),
    case("env-prefix", env="A: ▸hots:A"),
    case("env-prefix", env="A: ▸${oc.env:A}"),
    case("env-prefix", env="A: ▸host:$A"),
    case("env-prefix", env='A: "▸host: A"'),
    case("env-prefix", env="A:\n  ▸host: A"),
    case("env-prefix", top="env_vars: {A: ▸$A}"),
    case("env-prefix", deployment="env_vars: {A: ▸true}"),
    case("env-prefix", task="env_vars: {X_TOKEN: '▸lit:$HF_TOKEN'}"),
    case("unset-variable?", overrides="++cache_dir=▸$SCRATCH/c"),
    case("unset-variable?", serve="--download-dir ▸$JUDGE_BASE_URL"),
    case("unset-variable?", evaluation="pre_cmd: work=/tmp/w", script='cd "▸$work"'),
    case("unset-variable?", script="w=1\ncat >/tmp/a.sh <<'E'\necho \"▸$w\"\nE\nbash /tmp/a.sh"),
    case("unset-variable?", overrides="++policy_api_key='\\${oc.env:▸POLICY_KEY}'"),
    case("unset-variable?", endpoint="api_key_name: ▸POLICY_KEY"),
    case("host-variable?", overrides="++cache_dir=/tmp/▸${oc.env:SLURM_JOB_ID,0}"),
    case("host-variable?", overrides="++x=▸${oc.env:JUDGE_BASE_URL}"),
    case("host-variable?", evaluation="pre_cmd: export TURNS=5", overrides="++x=▸${oc.env:TURNS,1}"),
    case("name-for-value", overrides=f"++gdpval_judge_model.{PROXY}.openai_api_key=▸JUDGE_API_KEY"),
    case("name-for-value", overrides="+hf_token='▸$HF_TOKEN'"),
    case("name-for-value", overrides="+hf_token=▸host:HF_TOKEN"),
    case("name-for-value", env="TAVILY_API_KEY: ▸lit:MY_SEARCH_KEY"),
    case("value-for-name", endpoint="api_key_name: ▸host:HF_TOKEN"),
    case("value-for-name", top="target: {api_endpoint: {api_key_name: ▸$HF_TOKEN}}"),
    case("", env="JOB: runtime:SLURM_JOB_ID\nN: lit:0\nE: 'lit:'\nT: lit:${oc.env:T,1}", script='echo "$JOB$N$E$T"'),
    case("", top="env_vars: {A: 'lit:1'}", serve="--seed $A", script='echo "$A $SLURM_JOB_ID $RANDOM"'),
    case("", evaluation="pre_cmd: export W=/tmp/w", script='for i in 1 2; do read -r a; echo "$W$i$a\\${B:-}"; done'),
    case("", script='source /store/site.sh\necho "$FROM_THERE"'),
    case("", top=JUDGE + "    command: serve", script='echo "$JUDGE_CHAT_URL"'),
    case("", swap={RUN_LINE: f"K=$HF_TOKEN {RUN_LINE} ++hf_token='\\${{oc.env:K}}'"}),
]


@pytest.mark.parametrize(("expected", "text"), TRACED + PRINTED + WRITTEN + VARIABLES)
def test_findings(tmp_path, expected, text):
    check(tmp_path, expected, text)


def test_a_written_key_can_be_replaced_without_reading_its_line(tmp_path):
    key = "tvly-" + "Zq9x" * 8
    printed = nelcraft("lint", edit(new(tmp_path, *SERVED), "host:TAVILY_API_KEY", f"lit:{key}")).output
    assert printed.count("[literal-secret]") == 1
    assert "`TAVILY_API_KEY: host:TAVILY_API_KEY`" in printed
    assert "Zq9x" not in printed
