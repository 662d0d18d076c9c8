"""What GDPVal needs in order to give a score that means something."""

import re
from collections.abc import Iterator

from nelcraft.config.spelling import nearest
from nelcraft.config.text import Position, Text, is_known
from nelcraft.lint import gym_keys
from nelcraft.lint.gym import GymCall
from nelcraft.lint.gym_keys import AGENT, PROXY, RESOURCES
from nelcraft.lint.mounts import inside_name, is_under, is_unmounted, mount_advice
from nelcraft.lint.rule import GYM_BLOCK, Hit, line_of, rule
from nelcraft.lint.subject import Subject

_COPIERS = ("cp", "mv", "ln", "rsync", "install")
_FETCHERS = ("tar", "unzip", "curl", "wget", "hf", "aws", "git")
_IMAGE_FOLDERS = re.compile(r"/(?:bin|dev|etc|lib\w*|opt|proc|root|run|sbin|srv|sys|tmp|usr|var|workspace|app)(?:/|$)")
_THINKING_KEY = re.compile(r"(?:enable_)?(?:thinking|reasoning)(?:_mode|_effort|_enabled)?")
_OFF = ("false", "0", "no", "off", "none", "disabled")


def _fully_known_runs(subject: Subject) -> list[GymCall]:
    """The runs of which we know every setting."""
    return [run for run in subject.gdpval_runs if subject.is_complete and not run.hidden]


@rule("second-task", "error", "evaluation")
def second_task(subject: Subject) -> Iterator[Hit]:
    """The tasks of a config share its server flags, sampling, adapter, `pre_cmd` and walltime. GDPVal's suit no other
    benchmark, and a resubmission for another task's sake pays the judge again.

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
    """Comparison mode judges against other models' deliverables, each with an anchor Elo, and stages exist only in
    that mode. Without references, Gym stops when its servers start.

    Before:
        overrides: ++gdpval_resources_server.resources_servers.gdpval.reward_mode=comparison
    After:
        overrides: >-
          ++gdpval_resources_server.resources_servers.gdpval.reward_mode=comparison
          ++gdpval_resources_server.resources_servers.gdpval.reference_deliverables_dir=/cache/baseline
    """
    for run in _fully_known_runs(subject):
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
                message = f"the reference `{name}` has no `elo`, so Gym's default anchors the score"
                yield Hit(setting.at, message, "add it", severity="warning")
        if stages and stages.known and run.is_on(stages.key) and run.mode == "rubric":
            yield Hit(stages.at, "stages need comparison mode", "set `reward_mode=comparison`, or turn them off")


@rule("staged-limit", "warning", GYM_BLOCK)
def staged_limit(subject: Subject) -> Iterator[Hit]:
    """A run in stages draws its tasks from the whole data set, so `limit` does not cut it safely.

    Before:
        overrides: ++multistage.enabled=true ++limit=2
    After:
        overrides: ++multistage.enabled=true ++multistage.stages='[{num_tasks:2}]'
    """
    for run in subject.gdpval_runs:
        if (limit := run.get("limit")) and limit.value is not None and run.value("multistage.enabled") is True:
            yield Hit(limit.at, "`limit` is unsafe in a run with stages", "give each stage a `num_tasks`")


@rule("unmounted-path", "error", "evaluation.env_vars")
def unmounted_path(subject: Subject) -> Iterator[Hit]:
    """The sandbox image and the references must be on a mount, by their path inside the container. Rollouts and
    deliverables written anywhere else vanish with the container, and a resume starts from nothing.

    Before:
        GDPVAL_CONTAINER_PATH: lit:/shared/cache/gdpval.sif
    After:
        GDPVAL_CONTAINER_PATH: lit:/cache/gdpval.sif
    """
    for run in subject.gdpval_runs:
        mounts = run.job.mounts if subject.executor == "slurm" else []
        if subject.executor == "local" and subject.root.get("execution", "extra_docker_args").text:
            continue
        for what, setting in run.paths.items():
            path, is_input = str(setting.value), what.startswith(("the sandbox", "the reference"))
            if what == "the deliverables folder" and setting.known and not path.startswith("/"):
                yield Hit(setting.value_at, f"{what} must be an absolute path", "put it under /results")
            elif is_unmounted(subject, path, mounts) and not (is_input and _is_made_in_job(run, path)):
                may_do = (is_input and path.startswith("/opt/")) or (
                    what == "the input folder" and _is_one_node(subject)
                )
                hit = Hit(setting.value_at, f"{what}, {path}, is under no mount", mount_advice(path, mounts))
                yield hit.as_warning_if(may_do and not inside_name(path, mounts))
        yield from _unmounted_sources(subject, run)
    for run in _fully_known_runs(subject):
        if run.generates and "the sandbox image" not in run.paths:
            yield Hit(run.at, "GDPVal has no sandbox image", "set GDPVAL_CONTAINER_PATH to the image's path on a mount")


def _is_one_node(subject: Subject) -> bool:
    return subject.root.get("execution", "num_nodes").value in (1, None)


def _is_made_in_job(run: GymCall, path: str) -> bool:
    targets: list[Text] = []
    for call in run.container.effects.calls:
        if call.program in _COPIERS:
            targets += call.words[-1:]
        elif call.program in _FETCHERS or {"build", "pull"} & set(call.words):
            targets += call.words[1:]
    return any(target.startswith("/") and target != "/" and is_under(path, target) for target in targets)


def _unmounted_sources(subject: Subject, run: GymCall) -> Iterator[Hit]:
    """What the job copies its inputs from."""
    calls = run.container.effects.calls
    made = [word for call in calls if call.program in ("mkdir", "git") for word in call.words if word.startswith("/")]
    for call in calls:
        sources = (
            call.words[1:-1]
            if call.program in ("cp", "rsync") or (call.program == "tar" and "-c" in call.words)
            else []
        )
        for path in sources:
            is_elsewhere = _IMAGE_FOLDERS.match(path) or any(is_under(path, folder) for folder in made)
            if not is_elsewhere and is_unmounted(subject, path, run.job.mounts):
                message = f"{path} is copied from, but is under no mount"
                yield Hit(path.at(), message, mount_advice(path, run.job.mounts), severity="warning")


@rule("default-judge", "warning", GYM_BLOCK)
def default_judge(subject: Subject) -> Iterator[Hit]:
    """Each of the three panel members has a proxy of its own, which calls NVIDIA's host, with a dummy key, unless
    `JUDGE_BASE_URL` and `JUDGE_API_KEY` are set. The deliverables and your key would go there. Overriding
    `gdpval_judge_model` moves none of the three.

    Before:
        command: |
          unset JUDGE_BASE_URL
          gym eval run --benchmark gdpval
    After:
        command: |
          export JUDGE_BASE_URL=https://judge.example.com/v1
          gym eval run --benchmark gdpval
    """
    for run in _fully_known_runs(subject):
        single = run.settings.get(f"{gym_keys.SINGLE_JUDGE}.{PROXY}.openai_base_url")
        ours = [judge for judge in run.judges if judge.server in (gym_keys.SINGLE_JUDGE, *gym_keys.PANEL)]
        if left := [judge.server for judge in ours if judge.url is None]:
            fix = "set JUDGE_BASE_URL under `env_vars`" + (", or `judge_panel=null` for one judge" if single else "")
            message = f"the deliverables would go to {gym_keys.DEFAULT_JUDGE_HOST}, Gym's default for {', '.join(left)}"
            yield Hit(single.at if single else _likely_misspelling(run, "JUDGE_BASE_URL"), message, fix)
        keyless = [judge for judge in ours if run.value(f"{judge.server}.{PROXY}.openai_api_key") is None]
        if any(str(judge.url).startswith("https:") for judge in keyless):
            fix = "declare `JUDGE_API_KEY: host:JUDGE_API_KEY` under `env_vars`"
            yield Hit(_likely_misspelling(run, "JUDGE_API_KEY"), "the judge gets no key, so Gym sends it `dummy`", fix)
        for url in filter(None, (run.get(f"{judge.server}.{PROXY}.openai_base_url") for judge in ours)):
            if url.known and not re.fullmatch(r"https?://\S+(?<!/chat/completions)", str(url.value)):
                yield Hit(url.value_at, "Gym takes the judge's base URL", "write it from `https://` up to `/v1`")


def _likely_misspelling(run: GymCall, name: str) -> Position:
    """A variable that is probably a misspelling of this one, or else the command."""
    meant = nearest(name, [other for other in run.job.env_vars if other[-3:] == name[-3:]], 0.7)
    return run.job.env_vars[meant].node.key_at if meant else run.at


@rule("no-tool-calling", "error", "deployment")
def no_tool_calling(subject: Subject) -> Iterator[Hit]:
    """The agent does all its work through tool calls. A server that does not parse them refuses every request, or
    returns them as text.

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


@rule("thinking-off", "warning", "evaluation.nemo_evaluator_config.target.api_endpoint.adapter_config")
def thinking_off(subject: Subject) -> Iterator[Hit]:
    """A model that does not think loses most GDPVal comparisons, so the score says little about it. Gym drops the
    agent's own thinking flag; the adapter, Gym's policy proxy or the server must set it.

    Before:
        params_to_add:
          chat_template_kwargs: {enable_thinking: false}
    After:
        params_to_add:
          chat_template_kwargs: {enable_thinking: true}
    """
    for run in (run for run in subject.gdpval_runs if run.generates):
        toggles = list(_thinking_toggles(subject, run))
        for at, value in toggles:
            if value.lower() in _OFF:
                yield Hit(at, "thinking is off, which costs a model most of its GDPVal score", "turn it on")
        unparsed = [command for command in subject.policy_commands if command.lacks_reasoning_parser]
        if unparsed and any(value.lower() == "true" for _, value in toggles):
            message = "thinking is on, but the server does not tell it apart from answers and tool calls"
            yield Hit(unparsed[0].at, message, "add `--reasoning-parser`")
        # A server with no such parser is taken to serve a model that does not think.
        if not toggles and not unparsed and subject.is_complete and not run.hidden:
            dropped = run.get(f"{AGENT}.enable_thinking")
            at = dropped.at if dropped else run.job.endpoint.get("adapter_config", "params_to_add").key_at
            fix = "set the model's toggle, such as `enable_thinking`, in the adapter's `chat_template_kwargs`"
            yield Hit(at, "nothing turns thinking on", fix)


def _thinking_toggles(subject: Subject, run: GymCall) -> Iterator[tuple[Position, str]]:
    for path, node in run.job.endpoint.get("adapter_config").walk():
        is_toggle = "params_to_add" in path and (any(map(_THINKING_KEY.fullmatch, path)) or not is_known(node.value))
        # vLLM and SGLang look for this flag only among the chat template's arguments.
        is_misplaced = path[-1:] == ("enable_thinking",) and "chat_template_kwargs" not in path and node.value is True
        if is_toggle and not node.children and not (is_misplaced and subject.policy_commands):
            yield node.key_at, str(node.value)
        elif prompt := re.search(r"/(no_)?think|thinking (?:on|(off))", node.text):
            yield node.at, "off" if any(prompt.groups()) else "on"
    for key, setting in run.settings.items():
        is_dropped = key.startswith(AGENT) and run.is_on(key)
        if _THINKING_KEY.fullmatch(key.rpartition(".")[2]) and "judge" not in key and not is_dropped:
            yield setting.at, str(setting.value)
    for command in subject.policy_commands:
        for flag, words in command.flags.items():
            given = f"{flag} {' '.join(words)}"
            if "chat-template-kwargs" in flag and (toggle := re.search(rf"{_THINKING_KEY.pattern}\W+(\w+)", given)):
                yield words[0].at(), toggle[1]


@rule("short-context", "warning", "deployment")
def short_context(subject: Subject) -> Iterator[Hit]:
    """The agent compacts its history by the context that it assumes: 262,144 tokens, unless `context_window_tokens`
    says otherwise. With a shorter one served, the long tasks fail.

    Before:
        extra_args: --max-model-len 131072
    After:
        extra_args: --max-model-len 262144
    """
    for run in (run for run in subject.gdpval_runs if run.generates):
        told = run.get(f"{AGENT}.context_window_tokens")
        assumed = str(told.value if told else gym_keys.DEFAULT_CONTEXT)
        for command in subject.policy_commands if assumed.isdecimal() and (told or not run.hidden) else ():
            served, written = command.number("max-model-len"), command.text("max-model-len")
            if served and written and served < int(assumed):
                at = told.value_at if told else written.at()
                message = f"the server has {served:,} tokens of context, but the agent assumes {int(assumed):,}"
                related = f"the server's is set at {line_of(written.at(), at)}" if told else None
                yield Hit(at, message, f"pass `++{AGENT}.context_window_tokens={served}`", related)


@rule("zero-temperature", "warning", GYM_BLOCK)
def zero_temperature(subject: Subject) -> Iterator[Hit]:
    """The agent takes a request's temperature of 0 for none, and samples with its own default.

    Before:
        overrides: ++responses_create_params.temperature=0
    After:
        overrides: ++gdpval_stirrup_agent.responses_api_agents.stirrup_agent.temperature=0
    """
    for run in subject.gdpval_runs:
        asked = run.get("responses_create_params.temperature")
        if asked and asked.value == 0 and run.sampling("temperature"):
            message = f"Gym replaces a temperature of 0 by {run.sampling('temperature')}"
            yield Hit(asked.value_at, message, f"also pass `++{AGENT}.temperature=0`")
