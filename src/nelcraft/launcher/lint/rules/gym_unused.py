"""Settings that look as if they applied to a Gym job, but never reach it."""

import re
from collections.abc import Iterator

from nelcraft.launcher.lint import gym_keys
from nelcraft.launcher.lint.gym import GymCall
from nelcraft.launcher.lint.rule import GYM_BLOCK, PARAMS_BLOCK, Hit, rule
from nelcraft.launcher.lint.subject import Subject

_PIN_KEY = re.compile(r"(?:\w+_)?(?:commit|rev|revision|ref|sha|branch|tag|version)")
_INSTALLS_PIN = re.compile(
    r"\b(?:git\b[^\n;&|]*\b(?:checkout|switch|reset --hard)\b|pip install\b[^\n;&|]*(?i:nemo.gym|/Gym))[^\n;]*"
)
_HAS_CHECKOUT = r"(?:(?:\[+|test)\s+-[de]\s+\S*\.git\b|git\b[^\n;]*rev-parse)"
_UNFORWARDED = {
    "max_new_tokens": (gym_keys.TOKEN_LIMITS, "override the agent's `max_completion_tokens_cap` instead"),
    "parallelism": ((), "set `gdpval.concurrency` instead"),
}
_CUTS_LINES = ("head", "sed", "shuf", "awk", "split")


@rule("lost-parameter", "error", PARAMS_BLOCK)
def lost_parameter(subject: Subject) -> Iterator[Hit]:
    """The evaluator passes nothing to Gym by itself. Unless the command forwards `limit_samples`, a trial run does all
    the tasks and pays the judge for them. Any other parameter that does not reach Gym, such as `temperature`, is a
    warning.

    Before:
        limit_samples: 2
    After:
        limit_samples: 2
        extra:
          nemo_gym:
            overrides: >-
              {% if config.params.limit_samples is not none %}++limit={{config.params.limit_samples}}{% endif %}
    """
    for run in subject.gym_calls:
        if not run.collects or run.hidden or run.job.command is None:
            continue
        limit = run.job.params.get("limit_samples")
        if limit.known and not _is_limited_to(run, limit.value):
            fix = "pass `++limit={{config.params.limit_samples}}`, guarded by `{% if ... is not none %}`"
            yield Hit(limit.key_at, "`limit_samples` never reaches Gym, so it limits nothing", fix)
        if run.is_gdpval:
            yield from _unused_by_gdpval(subject, run)


def _unused_by_gdpval(subject: Subject, run: GymCall) -> Iterator[Hit]:
    templates = run.container.templates
    for name, (keys, advice) in _UNFORWARDED.items():
        # A config that is written by hand may state a parameter for the record, and give Gym its own override.
        is_recorded = not subject.template_name and (not keys or any(map(run.get, keys)))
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
            yield Hit(stated.key_at, f"`{name}` does not reach Gym, which samples with {used}", fix, None, "warning")


def _is_limited_to(run: GymCall, limit: object) -> bool:
    given = run.get("limit")
    if given is not None:
        return not given.known or str(given.value) == str(limit)
    cutting = (call.words for call in run.container.effects.calls if call.program in _CUTS_LINES)
    texts = [str(run.value("multistage.stages")), *(" ".join(words) for words in cutting)]
    is_named = "limit_samples" in run.container.templates
    return is_named and any(re.search(rf"(?<![\d.]){re.escape(str(limit))}(?!\d)", text) for text in texts)


@rule("idle-pin", "warning", GYM_BLOCK)
def idle_pin(subject: Subject) -> Iterator[Hit]:
    """A pinned commit matters only if the job installs it. NVIDIA's `nemo-gym` image is not a git checkout. If the
    checkout step is skipped for that reason, or fails silently, the image's own Gym produces the score.

    Before:
        commit: 4f2a9c1
    After:
        commit: 4f2a9c1
        command: |
          set -e
          git -C /opt/Gym checkout {{config.params.extra.nemo_gym.commit}}
          gym eval run --benchmark gdpval
    """
    fix = "install that version in the job, and stop the job if that fails"
    for run in (run for run in subject.gym_calls if run.collects):
        calls = run.container.effects.calls
        words = [word for call in calls if not call.is_builtin for word in call.words]
        is_baked = "eval-factory/nemo-gym" in run.job.node.get("container").text
        for path, pin in run.job.params.get("extra", "nemo_gym").walk():
            if path and _PIN_KEY.fullmatch(path[-1]) and pin.known and not pin.children:
                is_used = not is_baked if run.job.command is None else any(str(pin.value) in word for word in words)
                if not is_used:
                    yield Hit(pin.key_at, f"nothing installs this `{path[-1]}`, so the image's own Gym runs", fix)
        has_no_checkout = is_baked and not any({"clone", "init"} & set(call.words) for call in calls)
        for script in run.container.effects.scripts:
            for step in _INSTALLS_PIN.finditer(script):
                if _may_be_skipped(step) or (has_no_checkout and step[0].startswith("git")):
                    yield Hit(
                        script.at(step.start()), "the image's own Gym runs whenever this step is skipped or fails", fix
                    )


def _may_be_skipped(step: re.Match[str]) -> bool:
    before, after = step.string[: step.start()], step.string[step.end() :]
    if re.search(r"\|\|\s*(?:true|:|echo\b)", step[0]) or re.search(rf"{_HAS_CHECKOUT}[^\n]*&&[^\n]*$", before):
        return True
    is_guarded = re.search(rf"\bif\s+{_HAS_CHECKOUT}", re.split(r"\bfi\b", before)[-1])
    otherwise = re.split(r"\bfi\b", after)[0].partition("else")[2]
    return bool(is_guarded) and not re.search(r"exit|clone|fail|die|install", otherwise)
