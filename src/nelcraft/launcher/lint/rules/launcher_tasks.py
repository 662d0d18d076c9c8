"""The names under `evaluation.tasks`, and the settings that their harnesses read."""

import re
from collections.abc import Iterator

from nelcraft.catalog.benchmarks import BENCHMARKS, benchmark_of
from nelcraft.config.launcher import PARAMS, JobConfig
from nelcraft.config.pinned_launcher import harnesses_of, launcher_harnesses
from nelcraft.config.spelling import misspelling_of, nearest
from nelcraft.config.text import is_known
from nelcraft.config.tree import KeyPath, Node
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import Hit, rule
from nelcraft.launcher.lint.rules.thinking import PUT_IT_IN_PLACE, TEMPLATE_ARGUMENTS, TEMPLATE_SWITCHES

_GYM_TASK = "nemo_gym"
_OWN_COMMAND = ("command", _GYM_TASK)
# Other rules say more about these.
_REPORTED_ELSEWHERE = {"num_repeats", "n_samples", TEMPLATE_ARGUMENTS, *TEMPLATE_SWITCHES}
# The overrides that the evaluator gives nemo-skills, by the parameter that sets each.
_SKILLS_PARAMS = {
    "temperature": "inference.temperature",
    "top_p": "inference.top_p",
    "max_new_tokens": "inference.tokens_to_generate",
    "parallelism": "max_concurrent_requests",
    "limit_samples": "max_samples",
}
_SKILLS_KEYS = (
    *_SKILLS_PARAMS.values(),
    "inference.top_k",
    "inference.min_p",
    "inference.random_seed",
    "parse_reasoning",
    "prompt_config",
    "system_message",
)


@rule("unknown-task", "error", "evaluation")
def unknown_task(linted: LintedConfig) -> Iterator[Hit]:
    """The launcher refuses a name that it does not know, or that several harnesses share. With a `container` or a
    harness in front, it submits any name, and a wrong one fails inside the job. A name that is not close to a known one
    is at most a warning, because another image or launcher package may define it.

    Before:
        tasks:
          - name: ns_gpqa_diamond
    After:
        tasks:
          - name: ns_gpqa
    """
    for job in linted.config.jobs:
        name, has_container = job.node.get("name"), job.node.get("container").value is not None
        harnesses = harnesses_of(job.name)
        if len(harnesses) > 1 and not has_container:
            fix = f"write {' or '.join(f'`{harness}.{job.name}`' for harness in harnesses)}"
            yield Hit(name.at, f"several harnesses have a task `{job.name}`", fix)
        elif job.name == _GYM_TASK and not has_container and linted.is_complete:
            hit = Hit(name.at, f"the launcher has no image for `{_GYM_TASK}`", "set `container`")
            yield hit.as_warning_if(not linted.template_name)
        elif name.text and is_known(job.name) and not harnesses and job.name.rpartition(".")[2] != _GYM_TASK:
            hits = _unknown_name(job, may_be_unlisted=has_container or "." in job.name)
            # A `defaults` group that is not here comes from a package that may add tasks.
            yield from (hit.as_warning_if(not linted.config.composition.complete) for hit in hits)


def _unknown_name(job: JobConfig, *, may_be_unlisted: bool) -> Iterator[Hit]:
    pairs = [(harness, task) for harness, known in launcher_harnesses().items() for task in known.tasks]
    names = [f"{harness}.{task}" if "." in job.name else task for harness, task in pairs] + [_GYM_TASK]
    own = BENCHMARKS.get(job.name.lower())
    certain = own.task if own else misspelling_of(job.name, names)
    extended = [it.task for it in BENCHMARKS.values() if job.name.startswith(f"{it.task}_")]
    # Only that task reads these settings.
    extended += [_GYM_TASK] * job.own_params.get("extra", _GYM_TASK).present
    meant = certain or next(iter(extended), None) or nearest(job.name, sorted(names), 0.8)
    message = f"the launcher has no task `{job.name}`" + (f"; did you mean `{meant}`?" if meant else "")
    # An unlisted name that differs only in a number is probably a later edition.
    is_edition = certain and re.sub(r"\d", "", certain) == re.sub(r"\d", "", job.name)
    if not may_be_unlisted:
        yield Hit(job.node.get("name").at, message, None if meant else "see `nel ls tasks`").as_warning_if(not meant)
    elif (certain and not is_edition) or extended:
        yield Hit(job.node.get("name").at, message).as_warning_if(not certain or "." in job.name)


@rule("unread-extra", "warning", "evaluation")
def unread_extra(linted: LintedConfig) -> Iterator[Hit]:
    """A harness ignores the keys under `params.extra` that it does not know. A misspelling of a real key is an error.
    For a task outside nelcraft's suite, only misspellings are reported.

    Before:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config: {config: {params: {extra: {num_repeat: 5}}}}
    After:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config: {config: {params: {extra: {num_repeats: 5}}}}
    """
    unread = [(job, dict(_unread_keys(job))) for job in linted.config.jobs]
    for job, keys in unread:
        for path, node in keys.items():
            # A key that all jobs share may be meant for another one.
            sharing = (its for other, its in unread if other.params.get("extra", *path).key_at == node.key_at)
            if not all(path in its for its in sharing):
                continue
            key, (harness, *_) = ".".join(path), harnesses_of(job.name)
            if meant := misspelling_of(key, launcher_harnesses()[harness].extra):
                yield Hit(node.key_at, f"{harness} ignores `{key}`; did you mean `{meant}`?", severity="error")
            elif benchmark_of(job.name):
                fix = "move it up to `params`" if key in PARAMS else "delete it"
                yield Hit(node.key_at, f"{harness} ignores `extra.{key}`", fix)


@rule("skills-override", "warning", "evaluation")
def skills_override(linted: LintedConfig) -> Iterator[Hit]:
    """nemo-skills gets `extra.args` after the overrides that come from `params`. An override there replaces the
    parameter, although the run still records the parameter's value. A misspelled or misplaced key sets nothing.

    Before:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config: {config: {params: {temperature: 1.0, extra: {args: ++inference.temperature=0.6}}}}
    After:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config: {config: {params: {temperature: 0.6}}}
    """
    for job in (job for job in linted.config.jobs if harnesses_of(job.name) == ["nemo_skills"]):
        arguments = job.params.get("extra", "args").text
        for override in re.finditer(r"\+\+([\w.]+)=(\S*)", arguments):
            key, at = override[1], arguments.at(override.start())
            name, meant = key.removeprefix("inference."), misspelling_of(key, _SKILLS_KEYS)
            stated = next((job.params.get(param) for param, its in _SKILLS_PARAMS.items() if its == key), None)
            if stated and stated.known and is_known(override[2]) and override[2] != str(stated.value):
                message = f"this replaces `params.{stated.key}`, but the run records {stated.value}"
                yield Hit(at, message, f"set `params.{stated.key}` instead")
            elif name in TEMPLATE_SWITCHES:
                yield Hit(at, f"nemo-skills does not send `{key}` to the model", PUT_IT_IN_PLACE)
            elif name in _SKILLS_PARAMS and key not in _SKILLS_KEYS:
                yield Hit(at, f"nemo-skills has no key `{key}`", f"set `params.{name}` instead")
            elif meant not in (None, key):
                yield Hit(at, f"nemo-skills has no key `{key}`; did you mean `{meant}`?")


def _unread_keys(job: JobConfig) -> Iterator[tuple[KeyPath, Node]]:
    harnesses = harnesses_of(job.name)
    if len(harnesses) != 1:
        return
    known = launcher_harnesses()[harnesses[0]].extra
    for key, node in job.params.get("extra").entries.items():
        if key not in known | _REPORTED_ELSEWHERE and key not in _OWN_COMMAND:
            yield (key,), node
        elif any(name.startswith(f"{key}.") for name in known):
            yield from (((key, inner), it) for inner, it in node.entries.items() if f"{key}.{inner}" not in known)
