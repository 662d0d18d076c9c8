"""Folded scalars, interpolation, holes and Jinja: mistakes in many places, and correct forms that resemble them."""

import pytest

from tests.support.lint_cases import RUN_LINE, case, check

FOLDING = [
    case(""),
    case("folded-comment", overrides="▸# why\n++num_repeats=1"),
    case("folded-comment", overrides="++num_repeats=1 ▸#once"),
    case("folded-comment", overrides="▸# it's one\n# and two\n++num_repeats=1"),
    case("folded-comment unknown-gym-key?", overrides="▸# hides the next mistake\n++num_repeat=1"),
    case("folded-comment", serve="--seed 1  ▸# fixed"),
    case("folded-comment", swap={"{{target.api_endpoint.url}}": "{{target.api_endpoint.url}} ▸# the adapter"}),
    case("folded-comment", task="pre_cmd: >\n  mkdir /tmp/a; ▸# scratch\n  mkdir /tmp/b"),
    case("folded-comment", evaluation='post_cmd: "sync ▸# flush\n  && date"'),
    case("folded-comment", deployment="pre_cmd: >-\n  pip install a\n  ▸# b is broken\n  c"),
    case("folded-comment", overrides="▸# why", swap={"nemo_gym.first}}": "nemo_gym.first | trim}}"}),
    case("folded-comment", top="flags: >-\n  --seed 1\n  ▸# fixed", serve="${flags}"),
    case(
        "folded-comment", params="extra:\n  args: >-\n    ++a=1\n    ▸# b\n    ++c=1", swap={"command: |": "script: |"}
    ),
    case("folded-comment", swap={RUN_LINE: f"cat >/tmp/r.sh <<'E'\n{RUN_LINE}\nE\nbash /tmp/r.sh"}, overrides="▸# a"),
    case("folded-backslash", overrides="++num_repeats=1 ▸\\"),
    case("folded-backslash", serve="--seed 1▸\\"),
    case("split-command", overrides="++limit=1\n  ▸++num_repeats=1", swap={"++policy_base": "  ++policy_base"}),
    case("split-command", serve="--seed 1\n\n▸--dtype auto"),
    case("split-command", serve="--seed\n\n▸1"),
    case(
        "split-command", swap={"first: >-": "first: >+", "{{target.api_endpoint.url}}": "{{target.api_endpoint.url}}▸"}
    ),
    case("split-command", swap={"first: >-": "first: |-", "++policy_base": "▸++policy_base"}),
    case("split-command", swap={RUN_LINE: RUN_LINE + " \\\n  ++limit=1\n  ▸++num_repeats=1"}),
    case("split-command", swap={RUN_LINE: RUN_LINE + " \\\n  # one\n  ▸++num_repeats=1"}),
    case("split-command shellcheck?", serve="--hf-overrides\n\n'▸{\"a\": 1}'"),
    case("", swap={"last: >-": "last: >"}),
    case("", swap={RUN_LINE: RUN_LINE + " \\\n  ++num_repeats=1  # once"}),
    case("", script="# {{config.params.extra.nemo_gym.first}} comes later"),
    case("", serve="--chat-template '/checkpoint/a # b' --tokenizer /checkpoint/my\\ files"),
    case("", evaluation="pre_cmd: >-\n  mkdir /tmp/a\n\n  mkdir /tmp/b"),
    case("", overrides="{# only Jinja sees this #}"),
    case("", mlflow="description: >-\n  run # 2\n\n  --of three"),
    case("", script='echo "$#" "\\${HOME#/}" a#b'),
]
INTERPOLATION = [
    case("interpolation", evaluation='post_cmd: ls "▸${HOME}"'),
    case("interpolation", deployment="pre_cmd: export A=▸${A:=1}"),
    case("interpolation", script='f=a.b; echo "▸${f%.b}"'),
    case("interpolation", script='a=(1); echo "▸${a[@]}"'),
    case("interpolation", script="echo '▸${1}'"),
    case("interpolation", serve="--port ▸${deployment.prot}"),
    case("interpolation", env="A: lit:▸${env:HOME}"),
    case("interpolation", env="A: lit:▸${oc.env:HOME"),
    case("interpolation", env="A: lit:▸${oc.env:A,b,c}"),
    case("interpolation", overrides="++limit=▸${config.params.limit_samples}"),
    case("interpolation", top="a: ${b}\nb: ▸${a}"),
    case("interpolated-key", swap={"/lustre/store:": "▸${execution.output_dir}/store:"}),
    case("export-interpolation", mlflow="tags: {model: '▸${deployment.served_model_name}'}"),
    case("export-interpolation", top="site: {team: a}", mlflow="run_name: ▸${oc.select:site.team,b}"),
    case("", mlflow="experiment_name: ${oc.env:USER}/x\nrun_name: ${export.mlflow.experiment_name}-${.tracking_uri}"),
    case("", top="n: {gpus: [2]}", swap={"gpu:2": "gpu:${n.gpus[0]}"}),
    case(
        "",
        top="key: b\nn: {b: 1}",
        serve="--seed ${n.${key}} --api-key ${oc.env:A,'}'} --block-size ${oc.decode:${oc.env:B,3}}",
    ),
    case("", script="echo '$'{A} $HOME \\${HOME:-/} \"\\${HOME/a/b}\"", swap={"'$'{A}": "'$''{A}'"}),
    case("", execution="subproject: ${now:%Y}"),
]
HOLES = [
    case("unfilled-hole", execution="partition: ▸???"),
    case("unfilled-hole", swap={"parallel_size: 2": "parallel_size: ▸<TP>"}),
    case("unfilled-hole", swap={"account: evals": 'account: "▸<your-account>"'}),
    case("unfilled-hole", swap={"/lustre/store:": "▸<STORE_DIR>/x:"}),
    case("unfilled-hole", swap={"box.sif": "▸<image name>.sif"}),
    case("unfilled-hole", swap={"  hostname: head.example.org\n": "", "slurm/default": "▸slurm/default"}),
    case("unfilled-hole", overrides="++num_repeats=▸???"),
    case("unfilled-hole", script='echo "▸$<HOME>"'),
    case("unfilled-hole", task="pre_cmd: cd ▸<WORK_DIR> && ls"),
    case("unfilled-hole", mlflow="tags: {owner: ▸<me>}"),
    case("unfilled-hole", script='echo "run ▸<RUN_NAME>" >/tmp/name'),
    case("unfilled-hole", swap={"/lustre/gym.sqsh": "/lustre/gym-0.▸???"}),
    case("unfilled-hole?", swap={"/lustre/models/tern": "▸/path/to/model"}),
    case("", adapter="start_reasoning_token: <THINK>\ncustom_system_prompt: Answer in <ANSWER> tags. Why???"),
    case("", script='# usage: run <NAME>\necho "usage: x <dir>"\nsort </etc/hosts >/tmp/h\nls /tmp/a.???'),
    case("", script="cat <<EOF >/tmp/a.xml\n<ROW>1</ROW>\nEOF\ndiff <(date) <(date)"),
]
JINJA = [
    case("jinja", overrides="++limit={{▸params.limit_samples}}"),
    case("jinja", script="echo {{config.params.extra.▸nemogym.first}}"),
    case("jinja", script="{% if config.params.▸limit %}date{% endif %}"),
    case("jinja", overrides="++num_repeats=▸{{config.params.temperature}"),
    case("jinja", overrides="▸{% if config.params.top_p %}++num_repeats=1"),
    case("jinja", overrides="++cache_dir=▸{{config.output_dir | basename}}"),
    case("jinja", script="docker ps --format '▸{{.Names}}'"),
    case("jinja", script='x=a; echo "\\$▸{#x}"'),
    case("jinja", overrides="++cache_dir=▸{config.output_dir}/c"),
    case("jinja unknown-gym-key?", script="echo {{▸nope}}", overrides="++num_repeat=1"),
    case("rendered-none", overrides="++responses_create_params.max_output_tokens=▸{{config.params.max_new_tokens}}"),
    case("rendered-none", script="export SAMPLES=▸{{config.params.limit_samples}}"),
    case("rendered-none", overrides="++limit=▸{{config.params.limit_samples | default(5)}}"),
    case("unrendered-jinja", task="pre_cmd: mkdir ▸{{config.output_dir}}/a"),
    case("unrendered-jinja", env="OUT: lit:▸{{config.output_dir}}"),
    case("unused-block?", gym="▸more: ++num_repeats=2"),
    case("jinja", script='{% raw %}a=(1); echo "\\$▸{#a[@]}"{% endraw %}'),
    case("", script='n={{config.params.limit_samples}}\nif [ "$n" != None ]; then head -n "$n" /etc/hosts; fi'),
    case("", overrides="++num_repeats={{config.params.extra.repeats | default(1)}}"),
    case("", overrides="{% if config.params.extra.x is defined %}++x={{config.params.extra.x}}{% endif %}"),
    case("", overrides="++limit={{config.params.limit_samples or 'null'}}"),
    case("", evaluation="pre_cmd: |\n  docker ps --format '{{.Names}}'\n  a=(1); echo \"\\${#a[@]}\""),
]


@pytest.mark.parametrize(("expected", "text"), FOLDING + INTERPOLATION + HOLES + JINJA)
def test_findings(tmp_path, expected, text):
    check(tmp_path, expected, text)


@pytest.mark.parametrize(("expected", "text"), HOLES)
def test_a_template_may_have_holes(tmp_path, expected, text):
    check(tmp_path, "", text.replace("▸", ""), template=True)
