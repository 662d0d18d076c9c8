"""Jinja in the task command, and where it is not rendered."""

import re
from collections.abc import Iterator

from nelcraft.config.launcher import JobConfig
from nelcraft.launcher.lint.rule import GYM_BLOCK, Hit, faults_of_kind, rule
from nelcraft.launcher.lint.scripts import Container, argument_blocks
from nelcraft.launcher.lint.shell.syntax import parse
from nelcraft.launcher.lint.subject import Subject

_SINGLE_BRACES = re.compile(r"(?<![{$])\{\s*(?:config\.(?:params|output_dir)|target\.api_endpoint)[\w.]*\s*\}")
_EVALUATOR_TAG = re.compile(r"\{[{%]-?\s*(?:if\s+)?(?:config|target|params)\.")
_NEVER_RENDERED = ("execution", "deployment", "auxiliary_deployments", "evaluation", "env_vars", "export")


@rule("jinja", "error", GYM_BLOCK)
def jinja(subject: Subject) -> Iterator[Hit]:
    """The evaluator renders the task's command with Jinja inside the job, along with every block that the command
    pastes. An unknown name or a broken tag therefore fails only after the server has started. `{#`, as in bash's syntax
    for the length of an array, opens a Jinja comment. Single braces are not a tag.

    Before:
        overrides: ++num_samples_in_parallel={{config.params.paralelism}}
    After:
        overrides: ++num_samples_in_parallel={{config.params.parallelism}}
    """
    if subject.is_complete:
        yield from faults_of_kind(subject, "jinja")
    for text in (container.rendering.text for container in subject.containers if container.rendering):
        for match in _SINGLE_BRACES.finditer(text):
            yield Hit(text.at(match.start()), "single braces are not rendered", f"write `{{{match[0]}}}`")


@rule("rendered-none", "error", GYM_BLOCK)
def rendered_none(subject: Subject) -> Iterator[Hit]:
    """Jinja prints a parameter that is not set as the word `None`, and the program takes that word as the value.

    Before:
        overrides: ++limit={{config.params.limit_samples}}
    After:
        overrides: >-
          {% if config.params.limit_samples is not none %}++limit={{config.params.limit_samples}}{% endif %}
    """
    for container in subject.containers if subject.is_complete else ():
        for tag in container.rendering.nones if container.rendering else ():
            if tag.at() in _places_of_none(container):
                fix = "set the parameter, or guard this with `{% if ... is not none %}`"
                yield Hit(tag.at(), f"`{tag}` is not set, so it is passed on as `None`", fix)


def _places_of_none(container: Container) -> set[object]:
    """Only where a program gets it: a script may well print the word, or test for it."""
    calls = [call for call in container.effects.calls if not call.is_builtin]
    texts = [text for call in calls for text in (*call.words, *call.environment.values())]
    texts += [part for sink in container.effects.files.values() for part in sink.parts if "\n" in part.strip()]
    return {text.at(match.start()) for text in texts for match in re.finditer("None", text)}


@rule("unrendered-jinja", "error", "deployment")
def unrendered_jinja(subject: Subject) -> Iterator[Hit]:
    """Only the task's command is rendered with Jinja. In `pre_cmd`, `post_cmd`, `env_vars` and the deployment, a Jinja
    tag stays as it is. `${...}` works everywhere.

    Before:
        extra_args: --max-num-seqs {{config.params.parallelism}}
    After:
        extra_args: --max-num-seqs ${evaluation.nemo_evaluator_config.config.params.parallelism}
    """
    for path, node in subject.root.walk():
        if "{" not in node.text or path[0] not in _NEVER_RENDERED or "nemo_evaluator_config" in path:
            continue
        for tag in _EVALUATOR_TAG.finditer(node.text):
            # A script may write a template for the evaluator.
            heredocs = (part for part in parse(node.text).find("heredoc_redirect") if "'" in part.parts[0].text)
            if not any(heredoc.start <= tag.start() < heredoc.end for heredoc in heredocs):
                yield Hit(node.text.at(tag.start()), "Jinja is not rendered here", "use `${...}`, or write the value")


@rule("unused-block", "warning", GYM_BLOCK)
def unused_block(subject: Subject) -> Iterator[Hit]:
    """A block of arguments has an effect only if the task's command pastes it.

    Before:
        more_overrides: ++num_repeats=1
    After:
        overrides: ++num_repeats=1
    """
    for container in subject.containers:
        if isinstance(container.owner, JobConfig) and (rendering := container.owner.rendering) and not rendering.faults:
            pasted = rendering.text.scalars()
            for path, node in argument_blocks(container.owner):
                is_named = any(re.search(rf"\b{re.escape(step)}\b", container.templates) for step in path[1:] or path)
                if not is_named and not node.text.scalars() & pasted:
                    fix = f"paste it with `{{{{config.params.extra.{'.'.join(path)}}}}}`, or delete it"
                    yield Hit(node.key_at, f"the command never uses `{path[-1]}`", fix)
