"""What GDPVal needs to give a meaningful score."""

import re
from collections.abc import Iterable, Iterator

from nelcraft.catalog.gdpval import BASELINE_ID
from nelcraft.config.spelling import nearest
from nelcraft.config.text import UNKNOWN, Position, is_known
from nelcraft.launcher.lint import gym_keys
from nelcraft.launcher.lint.gym import GymCall
from nelcraft.launcher.lint.gym_keys import AGENT, PROXY, RESOURCES
from nelcraft.launcher.lint.rule import GYM_BLOCK, Hit, line_of, rule
from nelcraft.launcher.lint.subject import Subject


@rule("second-task", "error", "evaluation")
def second_task(subject: Subject) -> Iterator[Hit]:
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
    for run in subject.gdpval_runs[:1]:
        for job in subject.config.jobs:
            if job is not run.job:
                message = f"`{job.name}` shares its config with GDPVal"
                yield Hit(job.node.get("name").at, message, "move it to a config of its own")


@rule("missing-references", "error", GYM_BLOCK)
def missing_references(subject: Subject) -> Iterator[Hit]:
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
    for run in subject.fully_known_gdpval_runs:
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
def staged_limit(subject: Subject) -> Iterator[Hit]:
    """A run with stages draws its tasks from the whole data set, so `limit` does not shorten it safely.

    Before:
        overrides: ++multistage.enabled=true ++limit=2
    After:
        overrides: ++multistage.enabled=true ++multistage.stages='[{num_tasks:2}]'
    """
    for run in subject.gdpval_runs:
        if (limit := run.get("limit")) and limit.value is not None and run.value("multistage.enabled") is True:
            yield Hit(limit.at, "`limit` does not safely shorten a run with stages", "give each stage a `num_tasks`")


@rule("default-judge", "warning", GYM_BLOCK)
def default_judge(subject: Subject) -> Iterator[Hit]:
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
    for run in subject.fully_known_gdpval_runs:
        single = run.settings.get(f"{gym_keys.SINGLE_JUDGE}.{PROXY}.openai_base_url")
        ours = [judge for judge in run.judges if judge.server in (gym_keys.SINGLE_JUDGE, *gym_keys.PANEL)]
        if left := [judge.server for judge in ours if judge.url is None]:
            fix = "set JUDGE_BASE_URL under `env_vars`" + (", or `judge_panel=null` for one judge" if single else "")
            message = f"the deliverables would go to {gym_keys.DEFAULT_JUDGE_HOST}, Gym's default for {', '.join(left)}"
            yield Hit(single.at if single else _likely_misspelling(run, "JUDGE_BASE_URL"), message, fix)
        if subject.template_name and (unnamed := [judge.server for judge in ours if judge.model is None]):
            message = "Gym would ask for its default judge model, and not for the one in `judge_models`"
            yield Hit(run.at, message, f"set {_model_variables(unnamed)} under `env_vars`")
        keyless = [judge for judge in ours if run.value(f"{judge.server}.{PROXY}.openai_api_key") is None]
        if any(subject.template_name or str(judge.url).startswith("https:") for judge in keyless):
            fix = "declare `JUDGE_API_KEY: host:JUDGE_API_KEY` under `env_vars`"
            yield Hit(_likely_misspelling(run, "JUDGE_API_KEY"), "the judge gets no key, so Gym sends it `dummy`", fix)
        for url in filter(None, (run.get(f"{judge.server}.{PROXY}.openai_base_url") for judge in ours)):
            if url.known and not re.fullmatch(r"https?://\S+(?<!/chat/completions)", str(url.value)):
                yield Hit(
                    url.value_at, "Gym needs the judge's base URL", "start it with `https://` and end it with `/v1`"
                )


def _likely_misspelling(run: GymCall, name: str) -> Position:
    """A variable that is probably a misspelling of this one, or else the command."""
    meant = nearest(name, [other for other in run.job.env_vars if other[-3:] == name[-3:]], 0.7)
    return run.job.env_vars[meant].node.key_at if meant else run.at


@rule("ignored-judge", "warning", GYM_BLOCK)
def ignored_judge(subject: Subject) -> Iterator[Hit]:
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
    for run in subject.fully_known_gdpval_runs:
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
def no_tool_calling(subject: Subject) -> Iterator[Hit]:
    """The agent does all its work through tool calls. A server that does not parse them either refuses every request or
    returns them as plain text.

    Before:
        extra_args: --reasoning-parser qwen3
    After:
        extra_args: --reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser hermes
    """
    for command in subject.policy_commands if any(run.generates for run in subject.gdpval_runs) else ():
        if (missing := command.missing_tool_flags) and subject.is_complete:
            yield Hit(
                command.at, "the server does not parse tool calls, which GDPVal needs", f"add {' and '.join(missing)}"
            )


@rule("short-context", "warning", "deployment")
def short_context(subject: Subject) -> Iterator[Hit]:
    """The agent shortens its history according to the context that it assumes, which is 262,144 tokens unless you set
    `context_window_tokens`. If the server has less, the long tasks fail.

    Before:
        extra_args: --max-model-len 131072
    After:
        extra_args: --max-model-len 262144
    """
    for run in (run for run in subject.gdpval_runs if run.generates):
        told = run.get(f"{AGENT}.context_window_tokens")
        assumed = str(told.value if told else gym_keys.DEFAULT_CONTEXT)
        for command in subject.policy_commands if assumed.isdecimal() and (told or not run.hidden) else ():
            served, written = command.context, command.text("context")
            if served and written and served < int(assumed):
                at = told.value_at if told else written.at()
                message = f"the server has {served:,} tokens of context, but the agent assumes {int(assumed):,}"
                related = f"the server's context is set at {line_of(written.at(), at)}" if told else None
                yield Hit(at, message, f"pass `++{AGENT}.context_window_tokens={served}`", related)


@rule("zero-temperature", "warning", GYM_BLOCK)
def zero_temperature(subject: Subject) -> Iterator[Hit]:
    """The agent treats a request's temperature of 0 as not set, and samples with its own default.

    Before:
        overrides: ++responses_create_params.temperature=0
    After:
        overrides: ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.temperature=0
    """
    for run in subject.gdpval_runs:
        asked = run.get("responses_create_params.temperature")
        if asked and asked.value == 0 and run.sampling("temperature"):
            message = f"Gym replaces a temperature of 0 with {run.sampling('temperature')}"
            yield Hit(asked.value_at, message, f"also pass `++{AGENT}.temperature=0`")
