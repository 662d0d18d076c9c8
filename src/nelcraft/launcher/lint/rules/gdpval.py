"""What GDPVal needs to give a meaningful score: its references, judges, server and files."""

import re
from collections.abc import Iterable, Iterator

from nelcraft.catalog.benchmarks import BASELINE_ID
from nelcraft.catalog.engines import flag_number
from nelcraft.config.spelling import nearest
from nelcraft.config.text import UNKNOWN, Position, Text, is_known
from nelcraft.launcher.lint import gym_keys
from nelcraft.launcher.lint.containers import IMAGE_FOLDERS, inside_name, is_under, mount_advice
from nelcraft.launcher.lint.gym import GymCall
from nelcraft.launcher.lint.gym_keys import AGENT, PROXY, RESOURCES
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import GYM_BLOCK, Hit, line_of, rule

_UNFORWARDED = {
    "max_new_tokens": (gym_keys.TOKEN_LIMITS, "override the agent's `max_completion_tokens_cap` instead"),
    "parallelism": ((), "set `gdpval.concurrency` instead"),
}
_COPIERS = ("cp", "mv", "ln", "rsync", "install")
_FETCHERS = ("tar", "unzip", "curl", "wget", "hf", "aws", "git")


@rule("second-task", "error", "evaluation")
def second_task(linted: LintedConfig) -> Iterator[Hit]:
    """All entries of `tasks` share the server flags, sampling, adapter, `pre_cmd` and walltime. GDPVal's settings suit
    no other benchmark, and submitting the config again for another entry pays for GDPVal's judge again.

    Before:
        tasks:
          - name: nemo_gym
          - name: ns_gpqa
    After:
        tasks:
          - name: nemo_gym
    """
    for run in linted.gdpval_runs[:1]:
        for job in linted.config.jobs:
            if job is not run.job:
                message = f"`{job.name}` shares its config with GDPVal"
                yield Hit(job.node.get("name").at, message, "move it to a config of its own")


@rule("missing-references", "error", GYM_BLOCK)
def missing_references(linted: LintedConfig) -> Iterator[Hit]:
    """Comparison mode judges the deliverables against those of other models, each of which needs an anchor Elo. Stages
    exist only in that mode. Without references, Gym stops when its servers start. In rubric mode, references have no
    effect.

    Before:
        overrides: ++gdpval_resources_server.resources_servers.gdpval.reward_mode=comparison
    After:
        overrides: >-
          ++gdpval_resources_server.resources_servers.gdpval.reward_mode=comparison
          ++gdpval_resources_server.resources_servers.gdpval.reference_deliverables_dir=/cache/baseline
    """
    for run in linted.fully_known_gdpval_runs:
        models = f"{RESOURCES}.reference_models"
        mode, stages = run.get(f"{RESOURCES}.reward_mode"), run.get("multistage.enabled")
        given = {
            key[len(models) + 1 :].rpartition(".")[0]: it
            for key, it in run.settings.items()
            if key.startswith(f"{models}.")
        }
        if mode and mode.value == "comparison" and not (run.references or given or not is_known(run.value(models))):
            fix = "give each reference a `deliverables_dir` and an `elo` under `reference_models`, or use rubric mode"
            yield Hit(mode.value_at, "comparison mode has no references", fix)
        for name, setting in given.items():
            if name and name not in run.references:
                yield Hit(setting.at, f"the reference `{name}` has no `deliverables_dir`", "add it")
            elif name and not run.get(f"{models}.{name}.elo"):
                message = f"the reference `{name}` has no `elo`, so the score is anchored to Gym's default"
                yield Hit(setting.at, message, "add it", severity="warning")
        if mode and mode.value == "rubric" and run.references:
            message = "rubric mode ignores the references"
            yield Hit(mode.value_at, message, "use comparison mode, or delete them", severity="warning")
        if BASELINE_ID in run.references and len(run.references) > 1:
            message = (
                f"`{BASELINE_ID}` marks a head-to-head run and has no real Elo, so it cannot join other references"
            )
            yield Hit(run.references[BASELINE_ID].at, message, "compare with either the baseline or the references")
        if stages and stages.known and run.is_on(stages.key) and run.mode == "rubric":
            yield Hit(stages.at, "stages need comparison mode", "set `reward_mode=comparison`, or turn them off")


@rule("staged-limit", "warning", GYM_BLOCK)
def staged_limit(linted: LintedConfig) -> Iterator[Hit]:
    """A run with stages draws its tasks from the whole data set, so `limit` does not shorten it safely.

    Before:
        overrides: ++multistage.enabled=true ++limit=2
    After:
        overrides: ++multistage.enabled=true ++multistage.stages='[{num_tasks:2}]'
    """
    for run in linted.gdpval_runs:
        if (limit := run.get("limit")) and limit.value is not None and run.value("multistage.enabled") is True:
            yield Hit(limit.at, "`limit` does not safely shorten a run with stages", "give each stage a `num_tasks`")


@rule("default-judge", "warning", GYM_BLOCK)
def default_judge(linted: LintedConfig) -> Iterator[Hit]:
    """Each of the three judges on the panel has its own proxy. Unless `JUDGE_BASE_URL` and `JUDGE_API_KEY` are set, the
    proxies send the deliverables to NVIDIA's host with a dummy key. Overriding `gdpval_judge_model` changes none of the
    three.

    Before:
        command: |
          unset JUDGE_BASE_URL
          gym eval run --benchmark gdpval
    After:
        command: |
          export JUDGE_BASE_URL=https://judge.example.com/v1
          gym eval run --benchmark gdpval
    """
    for run in linted.fully_known_gdpval_runs:
        single = run.settings.get(f"{gym_keys.SINGLE_JUDGE}.{PROXY}.openai_base_url")
        ours = [judge for judge in run.judges if judge.server in (gym_keys.SINGLE_JUDGE, *gym_keys.PANEL)]
        if left := [judge.server for judge in ours if judge.url is None]:
            fix = "set JUDGE_BASE_URL under `env_vars`" + (", or `judge_panel=null` for one judge" if single else "")
            message = f"the deliverables would go to {gym_keys.DEFAULT_JUDGE_HOST}, Gym's default for {', '.join(left)}"
            yield Hit(single.at if single else _likely_misspelling(run, "JUDGE_BASE_URL"), message, fix)
        if linted.template_name and (unnamed := [judge.server for judge in ours if judge.model is None]):
            message = "Gym would ask for its default judge model, and not for the one in `judge_models`"
            yield Hit(run.at, message, f"set {_model_variables(unnamed)} under `env_vars`")
        keyless = [judge for judge in ours if run.value(f"{judge.server}.{PROXY}.openai_api_key") is None]
        if any(linted.template_name or str(judge.url).startswith("https:") for judge in keyless):
            fix = "declare `JUDGE_API_KEY: host:JUDGE_API_KEY` under `env_vars`"
            yield Hit(_likely_misspelling(run, "JUDGE_API_KEY"), "the judge gets no key, so Gym sends it `dummy`", fix)
        for url in filter(None, (run.get(f"{judge.server}.{PROXY}.openai_base_url") for judge in ours)):
            if url.known and not re.fullmatch(r"https?://\S+(?<!/chat/completions)", str(url.value)):
                message = "Gym needs the judge's base URL"
                yield Hit(url.value_at, message, "start it with `https://` and end it with `/v1`")


def _likely_misspelling(run: GymCall, name: str) -> Position:
    """A variable that is probably a misspelling of this one, or else the command."""
    meant = nearest(name, [other for other in run.job.env_vars if other[-3:] == name[-3:]], 0.7)
    return run.job.env_vars[meant].node.key_at if meant else run.at


@rule("ignored-judge", "warning", GYM_BLOCK)
def ignored_judge(linted: LintedConfig) -> Iterator[Hit]:
    """Only the proxy of a judge on the panel decides which model grades. Gym's default panel does not use
    `gdpval_judge_model` or `JUDGE_MODEL_NAME`, and a single judge uses nothing else. A proxy also replaces any `model`
    that a panel member or `judge_responses_create_params_overrides` names.

    Before:
        overrides: ++gdpval_judge_model.responses_api_models.openai_model.openai_model=acme-judge
    After:
        overrides: >-
          ++gdpval_judge_model.responses_api_models.openai_model.openai_model=acme-judge
          ++gdpval_resources_server.resources_servers.gdpval.judge_panel=null
    """
    for run in linted.fully_known_gdpval_runs:
        grading = {
            judge.server: str(judge.model or gym_keys.DEFAULT_MODELS.get(judge.server, UNKNOWN)) for judge in run.judges
        }
        panel = run.get(f"{RESOURCES}.judge_panel")
        if grading and all(map(is_known, grading.values())) and not (panel and not panel.known):
            yield from _models_of_idle_proxies(run, grading)
            yield from _models_that_a_proxy_replaces(run, grading)


def _models_of_idle_proxies(run: GymCall, grading: dict[str, str]) -> Iterator[Hit]:
    has_default = any(judge.model is None for judge in run.judges)
    for server in (server for server in gym_keys.DEFAULT_MODELS if server not in grading):
        key = _model_key(server)
        named = run.get(key)
        # A config may set every variable, so that it works with either kind of panel.
        is_meant = named and (key in run.settings or (has_default and named.value not in grading.values()))
        if named and is_meant and set(grading.values()) != {named.value}:
            fix = f"set {_model_variables(grading)} instead"
            if server == gym_keys.SINGLE_JUDGE:
                fix += f", or pass `++{RESOURCES}.judge_panel=null` to make it the only judge"
            message = f"`{server}` is not on the panel, so the grades come from {', '.join(grading.values())}"
            yield Hit(run.settings.get(key, named).at, message, fix)


def _models_that_a_proxy_replaces(run: GymCall, grading: dict[str, str]) -> Iterator[Hit]:
    named = run.get(f"{RESOURCES}.judge_responses_create_params_overrides.model")
    if named and named.known and named.value and set(grading.values()) != {named.value}:
        message = f"Gym replaces this model, so the grades come from {', '.join(grading.values())}"
        yield Hit(named.at, message, f"set {_model_variables(grading)} instead")
    for server, member in run.panel:
        overrides = member.get("create_params_overrides")
        model = member.get("model") or (overrides.get("model") if isinstance(overrides, dict) else None)
        if model and model != grading[server]:
            message = f"the proxy `{server}` replaces the panel's model `{model}` with {grading[server]}"
            fix = f"give each model a `model_server` of its own, and set {_model_variables([server])}"
            yield Hit(run.settings[f"{RESOURCES}.judge_panel"].at, message, fix)


def _model_key(server: str) -> str:
    return f"{server}.{PROXY}.openai_model"


def _model_variables(servers: Iterable[str]) -> str:
    keys = map(_model_key, servers)
    return ", ".join(gym_keys.VARIABLES.get(key, (f"`{key}`",))[0] for key in keys)


@rule("no-tool-calling", "error", "deployment")
def no_tool_calling(linted: LintedConfig) -> Iterator[Hit]:
    """The agent does all its work through tool calls. A server that does not parse them either refuses every request or
    returns them as plain text.

    Before:
        extra_args: --reasoning-parser qwen3
    After:
        extra_args: --reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser hermes
    """
    for command in linted.policy_commands if linted.generating_gdpval_runs else ():
        if (missing := command.missing_tool_flags) and linted.is_complete:
            message = "the server does not parse tool calls, which GDPVal needs"
            yield Hit(command.at, message, f"add {' and '.join(missing)}")


@rule("short-context", "warning", "deployment")
def short_context(linted: LintedConfig) -> Iterator[Hit]:
    """The agent shortens its history according to the context that it assumes, which is 262,144 tokens unless you set
    `context_window_tokens`. If the server has less, the long tasks fail.

    Before:
        extra_args: --max-model-len 131072
    After:
        extra_args: --max-model-len 262144
    """
    for run in linted.generating_gdpval_runs:
        told = run.get(f"{AGENT}.context_window_tokens")
        assumed = str(told.value if told else gym_keys.DEFAULT_CONTEXT)
        for command in linted.policy_commands if assumed.isdecimal() and (told or not run.hidden) else ():
            served, written = command.context, command.text("context")
            if served and written and served < int(assumed):
                at = told.value_at if told else written.at()
                message = f"the server has {served:,} tokens of context, but the agent assumes {int(assumed):,}"
                related = f"the server's context is set at {line_of(written.at(), at)}" if told else None
                yield Hit(at, message, f"pass `++{AGENT}.context_window_tokens={served}`", related)


@rule("zero-temperature", "warning", GYM_BLOCK)
def zero_temperature(linted: LintedConfig) -> Iterator[Hit]:
    """The agent treats a request's temperature of 0 as not set, and samples with its own default.

    Before:
        overrides: ++responses_create_params.temperature=0
    After:
        overrides: ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.temperature=0
    """
    for run in linted.gdpval_runs:
        asked = run.get("responses_create_params.temperature")
        if asked and asked.value == 0 and run.sampling("temperature"):
            message = f"Gym replaces a temperature of 0 with {run.sampling('temperature')}"
            yield Hit(asked.value_at, message, f"also pass `++{AGENT}.temperature=0`")


@rule("unmounted-path", "error", "evaluation.env_vars")
def unmounted_path(linted: LintedConfig) -> Iterator[Hit]:
    """The sandbox image and the references must be on a mount, and named by their path inside the container. Rollouts
    and deliverables that are not written to a mount are lost with the container, so a resumed job starts from nothing.

    Before:
        GDPVAL_CONTAINER_PATH: lit:/shared/cache/gdpval.sif
    After:
        GDPVAL_CONTAINER_PATH: lit:/cache/gdpval.sif
    """
    for run in linted.gdpval_runs:
        mounts = run.job.mounts if linted.executor == "slurm" else []
        if linted.executor == "local" and linted.root.get("execution", "extra_docker_args").text:
            continue
        for kind, what, setting in run.paths:
            path, is_input = str(setting.value), kind in ("sandbox", "reference")
            if kind == "deliverables" and setting.known and not path.startswith("/"):
                yield Hit(setting.value_at, f"{what} must be an absolute path", "put it under /results")
            elif kind == "sandbox" and ("//" in path or path.endswith("/")) and path.startswith("/"):
                fix = "give only the name of the image file, which must be in the mounted folder"
                yield Hit(setting.written.at(len(setting.written) - 1), f"{path} cannot be the sandbox image", fix)
            elif linted.is_unmounted(path, mounts) and not (is_input and _is_made_in_job(run, path)):
                may_do = (is_input and path.startswith("/opt/")) or (kind == "inputs" and _is_one_node(linted))
                hit = Hit(setting.value_at, f"{what}, {path}, is not on a mount", mount_advice(path, mounts))
                yield hit.as_warning_if(may_do and not inside_name(path, mounts))
        yield from _unmounted_sources(linted, run)
    for run in linted.fully_known_gdpval_runs:
        if run.generates and not any(path.kind == "sandbox" for path in run.paths):
            yield Hit(run.at, "GDPVal has no sandbox image", "set GDPVAL_CONTAINER_PATH to the image's path on a mount")


def _is_one_node(linted: LintedConfig) -> bool:
    return linted.root.get("execution", "num_nodes").value in (1, None)


def _is_made_in_job(run: GymCall, path: str) -> bool:
    targets: list[Text] = []
    for call in run.container.effects.calls:
        if call.program in _COPIERS:
            targets += call.words[-1:]
        elif call.program in _FETCHERS or {"build", "pull"} & set(call.words):
            targets += call.words[1:]
    return any(target.startswith("/") and target != "/" and is_under(path, target) for target in targets)


def _unmounted_sources(linted: LintedConfig, run: GymCall) -> Iterator[Hit]:
    """What the job copies its inputs from."""
    calls = run.container.effects.calls
    made = [word for call in calls if call.program in ("mkdir", "git") for word in call.words if word.startswith("/")]
    for call in calls:
        sources = (
            call.words[1:-1]
            if call.program in ("cp", "rsync", "install") or (call.program == "tar" and "-c" in call.words)
            else []
        )
        for path in sources:
            is_elsewhere = IMAGE_FOLDERS.match(path) or any(is_under(path, folder) for folder in made)
            if not is_elsewhere and linted.is_unmounted(path, run.job.mounts):
                message = f"{path} is copied from, but is not on a mount"
                yield Hit(path.at(), message, mount_advice(path, run.job.mounts), severity="warning")


# GDPVal's parts of rules that apply to any config.


def unused_by_gdpval(linted: LintedConfig, run: GymCall) -> Iterator[Hit]:
    templates = run.container.templates
    for name, (keys, advice) in _UNFORWARDED.items():
        # A config that is written by hand may state a parameter for the record, and give Gym its own override.
        is_recorded = not linted.template_name and (not keys or any(map(run.get, keys)))
        if (stated := run.job.params.get(name)).known and f"params.{name}" not in templates and not is_recorded:
            yield Hit(stated.key_at, f"`{name}` never reaches Gym, so it has no effect", advice, severity="warning")
    for name in gym_keys.DEFAULT_SAMPLING:
        own, used = run.settings.get(f"{gym_keys.AGENT}.{name}"), run.sampling(name)
        if own and isinstance(own.value, int | float) and used not in (None, own.value):
            message = f"this has no effect, because each request sets `{name}` to {used}"
            yield Hit(own.at, message, f"change `params.{name}` instead", severity="warning")
        stated = run.job.params.get(name)
        if isinstance(stated.value, int | float) and used is not None and used != stated.value != 0:
            fix = f"pass `++responses_create_params.{name}={{{{config.params.{name}}}}}`"
            yield Hit(stated.key_at, f"`{name}` does not reach Gym, which samples with {used}", fix, severity="warning")


def too_few_cpus(linted: LintedConfig, on_node: int | None) -> Iterator[Hit]:
    flags = linted.root.get("execution", "sbatch_extra_flags")
    # A job that shares its node gets only the CPUs that it asks for.
    asked = [flags.get("cpus-per-task").value, flags.get("exclusive").value is False and flags.get("mincpus").value]
    cpus = min((count for count in (on_node, *asked) if type(count) is int), default=None)
    for run in linted.generating_gdpval_runs:
        setting = run.get(f"{AGENT}.concurrency")
        wanted = flag_number(str(setting.value if setting else gym_keys.DEFAULT_CONCURRENCY))
        if cpus and wanted and wanted > cpus:
            own = linted.root.get("gdpval", "concurrency")
            at = own.at if own.present else setting.value_at if setting else flags.key_at
            message = f"the job has {cpus} CPUs, so Gym runs only that many tasks at once, not {wanted}"
            yield Hit(at, message, "lower the concurrency, or ask for more CPUs")


def unchecked_in_gdpval(linted: LintedConfig) -> Iterator[Hit]:
    for run in linted.gdpval_runs:
        if run.hidden:
            message = "Gym gets settings here that lint cannot see, so missing settings are not reported"
            yield Hit(run.hidden.at(), message)
    if linted.gdpval_runs and linted.config.servers and linted.is_complete:
        deployment = linted.root.get("deployment")
        if deployment.get("command").text and not any(command.sees_all for command in linted.policy_commands):
            yield Hit(deployment.key_at, "lint cannot see all of the server's flags, so it did not check tool calling")
