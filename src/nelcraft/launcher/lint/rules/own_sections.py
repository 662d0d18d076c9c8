"""The `gdpval`, `suite` and `gym` sections that `nelcraft new` writes."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES, judge_count_problem
from nelcraft.config.gym_section import TASKS_DIR, GymSection, GymSectionError, is_own_judge, parse_section, problems
from nelcraft.config.launcher import JOB_FILES, JobConfig
from nelcraft.config.spelling import misspelling_of
from nelcraft.config.text import is_known
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import Hit, rule

_COMMON = {"format": int, "context_tokens": int, "concurrency": int, "judge_url": str}
# The type of each key. The `gym` section has a typed reader of its own.
SECTION_KEYS: dict[str, dict[str, type]] = {
    "gdpval": _COMMON
    | {"mode": str, "judge_models": list, "sandbox_image": str, "references": dict, "packages": str}
    | {"two_stages": bool, "judge_only": bool, "judge_media": str, "max_turns": int, "seed": int},
    "suite": _COMMON | {"judge_model": str, "user_url": str, "user_model": str},
}
# What users try to override in Gym, and the setting that does it in the Gym template.
_SET_BY_THE_JOB = {
    "num_repeats": "the benchmark's `repeats`",
    "num_samples_in_parallel": "the benchmark's `concurrency`",
    "max_output_tokens": "the benchmark's `max_output_tokens`",
    "limit": "`params.limit_samples`",
    "temperature": "`params.temperature`",
    "top_p": "`params.top_p`",
    "responses_create_params": "the sampling under `params`",
}
_TYPE_NAMES = {int: "a whole number, at least 1", str: "text", list: "a list", dict: "a map", bool: "true or false"}


@rule("section-setting", "error")
def section_setting(linted: LintedConfig) -> Iterator[Hit]:
    """The job reads its settings from the `gdpval`, `suite` or `gym` section, and needs each to have the right type. A
    key that you add there has no effect, which is a warning unless it is a misspelling of a real key.

    Before:
        suite: {format: 1, concurrency: 0}
    After:
        suite: {format: 1, concurrency: 64}
    """
    name = linted.template_name or ""
    types = SECTION_KEYS.get(name, {})
    read = {target for _, target, _ in linted.config.resolution.references}
    templates = " ".join(container.templates for container in linted.containers)
    for key, node in linted.root.get(name).entries.items() if types else ():
        if key in types:
            if node.known and (
                (type(node.value) is int and node.value < (key != "seed")) or not isinstance(node.value, types[key])
            ):
                yield Hit(node.at, f"`{name}.{key}` must be {_TYPE_NAMES[types[key]]}")
        elif meant := misspelling_of(key, types):
            yield Hit(node.key_at, f"the job does not read `{name}.{key}`; did you mean `{meant}`?")
        elif not any(target[:2] == (name, key) for target in read) and f"job.{key}" not in templates:
            yield Hit(node.key_at, f"the job does not read `{name}.{key}`", "delete it", severity="warning")
    judges = linted.root.get("gdpval", "judge_models")
    if isinstance(judges.value, list) and (problem := judge_count_problem(len(judges.items))):
        yield Hit(judges.at, f"`judge_models` has {len(judges.items)} names", problem)
    packages = linted.root.get(name, "packages")
    for part in ("gym", "evaluator") if packages.text and is_known(packages.text) else ():
        if part not in packages.text.lower():
            yield Hit(packages.at, f"these packages do not include nemo-{part}, which the job runs", "add it back")
    scripts = " ".join(node.text for node in linted.root.get(JOB_FILES).entries.values())
    for key in types:
        if f'section["{key}"]' in scripts and not linted.root.get(name, key).present:
            yield Hit(linted.root.get(name).key_at, f"the job reads `{name}.{key}`, which is missing", "add it back")


def _gym_section(linted: LintedConfig) -> GymSection | GymSectionError | None:
    """The error when the section is not valid, or still has placeholders."""
    if linted.template_name != "gym" or not linted.is_complete:
        return None
    # An unfilled context does not keep the rest from being checked.
    entries = linted.own_section.entries.items()
    try:
        return parse_section({key: node.plain() for key, node in entries if key != "context_tokens" or node.known})
    except GymSectionError as error:
        return error


def _problems(linted: LintedConfig, *codes: str) -> Iterator[Hit]:
    if isinstance(section := _gym_section(linted), GymSection):
        for problem in problems(section, *_model_under_test(linted)):
            if problem.code in codes or (not codes and problem.code not in ("own-judge", "model-code")):
                node = linted.root.get("gym", *problem.key)
                yield Hit(node.get("name").at if node.entries else node.at, problem.message)


def _model_under_test(linted: LintedConfig) -> tuple[str | None, str | None]:
    """Its name and, unless the job serves it, its URL."""
    endpoint = next((job.endpoint for job in linted.config.jobs), linted.root.get("target", "api_endpoint"))
    is_served = linted.root.get("deployment", "type").value != "none"
    return endpoint.get("model_id").text or None, None if is_served else endpoint.get("url").text


@rule("gym-section", "error")
def gym_section(linted: LintedConfig) -> Iterator[Hit]:
    """The `gym` section gets the checks that `nelcraft new gym` makes: valid keys and types, benchmarks that Gym has,
    enough context, and a judge or user simulator where one is needed. Your own task files must be on a mount. A key
    that the job needs but does not get is a warning, and so is an override that has no effect.

    Before:
        gym:
          {format: 1, seed: 1, concurrency: 8, run_model_code: false, packages: nemo-gym==0.7.0,
           benchmarks: [{name: hle, config: hle}]}
    After:
        gym:
          {format: 1, seed: 1, concurrency: 8, run_model_code: false, packages: nemo-gym==0.7.0,
           benchmarks: [{name: hle, config: hle}], judge_url: "https://judge.example.com/v1", judge_model: gpt-5.5}
    """
    node, section = linted.own_section, _gym_section(linted)
    if isinstance(section, GymSectionError) and all(is_known(each.value) for _, each in node.walk()):
        yield Hit(node.get(*section.key).key_at, str(section))
    if not isinstance(section, GymSection):
        return
    yield from _problems(linted)
    for entry in node.get("benchmarks").items:
        for key, override in entry.get("overrides").entries.items():
            if meant := misspelling_of(key, _SET_BY_THE_JOB):
                message = f"the job plans the rollouts itself, so overriding `{key}` has no effect"
                yield Hit(override.key_at, message, f"set {_SET_BY_THE_JOB[meant]} instead", severity="warning")
    for job in linted.config.jobs:
        yield from _unmet_by_job(linted, section, job)


def _unmet_by_job(linted: LintedConfig, section: GymSection, job: JobConfig) -> Iterator[Hit]:
    for entry, node in zip(section.benchmarks, linted.root.get("gym", "benchmarks").items, strict=True):
        at = node.get("name").at
        needed = {KEY_VARIABLES[role]: f"its {ROLES[role]}" for role in entry.second_models}
        needed |= {"HF_TOKEN": "its gated data"} if entry.known and entry.known.gated else {}
        for variable in (
            needed.keys() - job.env_vars.keys() - ({"HF_TOKEN"} if "HF_HUB_OFFLINE" in job.env_vars else set())
        ):
            fix = f"add `{variable}: host:{variable}` under `evaluation.env_vars`"
            yield Hit(at, f"{entry.name} needs {variable} for {needed[variable]}", fix, severity="warning")
        folder = job.env_vars["JOB_TASKS"].value if "JOB_TASKS" in job.env_vars else TASKS_DIR
        if entry.tasks_file and linted.is_unmounted(str(PurePosixPath(folder, entry.tasks_file)), job.mounts):
            fix = f"mount its folder at {folder} under `execution.mounts.evaluation`, and give only the file's name"
            yield Hit(node.get("tasks_file").at, "the job cannot see this file", fix)


@rule("own-judge", "error")
def own_judge(linted: LintedConfig) -> Iterator[Hit]:
    """A model that judges its own answers, or plays its own user, is degraded on both sides at once, so the score no
    longer measures the damage. The Gym job refuses to run that way. In other configs this is a warning.

    Before:
        suite: {format: 1, judge_url: "https://llm.example.com/v1", judge_model: acme}
    After:
        suite: {format: 1, judge_url: "https://llm.example.com/v1", judge_model: gpt-5.5}
    """
    yield from _problems(linted, "own-judge")
    section = linted.root.get(linted.template_name if linted.template_name in SECTION_KEYS else "")
    for role, title in ROLES.items():
        for name in [section.get(f"{role}_model"), *section.get(f"{role}_models").items]:
            if name.known and is_own_judge(name.text, section.get(f"{role}_url").text, *_model_under_test(linted)):
                yield Hit(
                    name.at, f"the model under test is its own {title}", "choose another model", severity="warning"
                )


@rule("model-code", "error")
def model_code(linted: LintedConfig) -> Iterator[Hit]:
    """Some Gym benchmarks run the code that the model writes, with no sandbox. That code can read and change whatever
    the job can, so the job refuses to start unless you opt in.

    Before:
        gym:
          {format: 1, seed: 1, concurrency: 8, run_model_code: false, packages: nemo-gym==0.7.0,
           benchmarks: [{name: scicode, config: scicode}]}
    After:
        gym:
          {format: 1, seed: 1, concurrency: 8, run_model_code: true, packages: nemo-gym==0.7.0,
           benchmarks: [{name: scicode, config: scicode}]}
    """
    return _problems(linted, "model-code")
