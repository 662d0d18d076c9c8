"""Text that something must fill in before the job runs: `${...}`, a template's placeholders, and Jinja."""

import re
from collections.abc import Iterator

from nelcraft.config.launcher import JOB_FILES, JobConfig
from nelcraft.config.resolve import SHELL_FORM, holes
from nelcraft.config.text import Text
from nelcraft.config.tree import MISSING, Node
from nelcraft.launcher.lint.containers import Container, argument_blocks
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.repairs import escape_for_shell
from nelcraft.launcher.lint.rule import GYM_BLOCK, Hit, faults_of_kind, rule
from nelcraft.launcher.lint.shell.syntax import parse

_SAMPLE_VALUE = re.compile(r"/path/to/|\b(?:CHANGE_?ME|REPLACE_?ME|FILL_?ME\w*|YOUR_[A-Z_]+)\b|^(?:lit:)?(?:TODO|TBD)$")
_SINGLE_BRACES = re.compile(r"(?<![{$])\{\s*(?:config\.(?:params|output_dir)|target\.api_endpoint)[\w.]*\s*\}")
_EVALUATOR_TAG = re.compile(r"\{[{%]-?\s*(?:if\s+)?(?:config|target|params)\.")
_NEVER_RENDERED = ("execution", "deployment", "auxiliary_deployments", "evaluation", "env_vars", "export")


@rule("interpolation", "error", "evaluation")
def interpolation(linted: LintedConfig) -> Iterator[Hit]:
    r"""On the submitting host, the launcher tries to resolve every `${` in every value, even in a shell comment, and
    stops if one fails. Write `\${` to pass `${` on to the shell.

    Before:
        pre_cmd: mkdir -p "${HF_HOME:-/cache}"
    After:
        pre_cmd: mkdir -p "\${HF_HOME:-/cache}"
    """
    for fault in (fault for fault in linted.faults if fault.kind == "interpolation"):
        repair = escape_for_shell(fault.written, linted.containers) if fault.written else ()
        fix = "write `\\${` to leave it to the shell" if repair else None
        if not repair and SHELL_FORM.match(fault.written or ""):
            fix = "write `\\${NAME}` for a variable of the job's shell, or `${oc.env:NAME}` for one of your own shell"
        yield Hit(fault.at, fault.message, fix, repair=repair)
    for written in (written for effects in linted.effects for written in effects.bad_substitutions):
        message = "bash receives this `${...}` and rejects it"
        yield Hit(written.at(), message, "put it in single quotes, so that Gym resolves it")


@rule("interpolated-key", "error", "execution.mounts.evaluation")
def interpolated_key(linted: LintedConfig) -> Iterator[Hit]:
    """The launcher resolves only values. In a key, such as the host side of a mount, `${...}` stays as it is.

    Before:
        /home/${oc.env:USER}/data: /data
    After:
        /home/ada/data: /data
    """
    for _, node in linted.written.walk():
        # A plain `${NAME}` in a mount is expanded by the job's shell.
        if node.key and (found := re.search(r"\$\{(?![A-Z_]+\})", node.key)):
            yield Hit(node.key.at(found.start()), "`${...}` is not resolved in a key", "write the value itself")


@rule("unfilled-hole", "error", "execution")
def unfilled_hole(linted: LintedConfig) -> Iterator[Hit]:
    """`???`, `<NAME>` and `$<NAME>` are placeholders that a template leaves for you to fill in. The launcher notices
    only a value that is exactly `???`, and passes the others to the job. Sample values such as `/path/to/` are
    warnings. `--template` turns this rule off.

    Before:
        account: <ACCOUNT>
    After:
        account: research
    """
    if linted.template:
        return
    for path, node in linted.written.walk():
        if path[:1] == (JOB_FILES,):
            continue
        if node.value == MISSING:
            if linted.is_complete or node.text.origin().verbatim:
                yield Hit(node.at, f"`{'.'.join(path)}` has no value yet", _how_to_fill(path[-1]))
            continue
        yield from _holes_in(node, path)


def _holes_in(node: Node, path: tuple[str, ...]) -> Iterator[Hit]:
    texts: list[Text] = [node.text, *filter(None, [node.key])]
    for text in texts:
        for hole in holes(path, text):
            fix = f"write `${hole[1]}` for the variable, or the value itself" if hole[0][0] == "$" else "fill it in"
            yield Hit(text.at(hole.start()), f"`{hole[0]}` is a placeholder that was never filled in", fix)
        if "\n" not in text and (sample := _SAMPLE_VALUE.search(text)):
            message = f"`{sample[0]}` looks like a sample value"
            yield Hit(text.at(sample.start()), message, "fill it in", severity="warning")


def _how_to_fill(key: str) -> str:
    return "set it, or set it to null and set `hf_model_handle`" if key == "checkpoint_path" else "set it"


@rule("jinja", "error", GYM_BLOCK)
def jinja(linted: LintedConfig) -> Iterator[Hit]:
    """The evaluator renders the task's command with Jinja inside the job, along with every block that the command
    pastes. An unknown name or a broken tag therefore fails only after the server has started. `{#`, as in bash's syntax
    for the length of an array, opens a Jinja comment. Single braces are not a tag.

    Before:
        overrides: ++num_samples_in_parallel={{config.params.paralelism}}
    After:
        overrides: ++num_samples_in_parallel={{config.params.parallelism}}
    """
    if linted.is_complete:
        yield from faults_of_kind(linted, "jinja")
    for text in (container.rendering.text for container in linted.containers if container.rendering):
        for match in _SINGLE_BRACES.finditer(text):
            yield Hit(text.at(match.start()), "single braces are not rendered", f"write `{{{match[0]}}}`")


@rule("rendered-none", "error", GYM_BLOCK)
def rendered_none(linted: LintedConfig) -> Iterator[Hit]:
    """Jinja prints a parameter that is not set as the word `None`, and the program takes that word as the value.

    Before:
        overrides: ++limit={{config.params.limit_samples}}
    After:
        overrides: >-
          {% if config.params.limit_samples is not none %}++limit={{config.params.limit_samples}}{% endif %}
    """
    for container in linted.containers if linted.is_complete else ():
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
def unrendered_jinja(linted: LintedConfig) -> Iterator[Hit]:
    """Only the task's command is rendered with Jinja. In `pre_cmd`, `post_cmd`, `env_vars` and the deployment, a Jinja
    tag stays as it is. `${...}` works everywhere.

    Before:
        extra_args: --max-num-seqs {{config.params.parallelism}}
    After:
        extra_args: --max-num-seqs ${evaluation.nemo_evaluator_config.config.params.parallelism}
    """
    for path, node in linted.root.walk():
        if "{" not in node.text or path[0] not in _NEVER_RENDERED or "nemo_evaluator_config" in path:
            continue
        for tag in _EVALUATOR_TAG.finditer(node.text):
            # A script may write a template for the evaluator.
            heredocs = (part for part in parse(node.text).find("heredoc_redirect") if "'" in part.parts[0].text)
            if not any(heredoc.start <= tag.start() < heredoc.end for heredoc in heredocs):
                yield Hit(node.text.at(tag.start()), "Jinja is not rendered here", "use `${...}`, or write the value")


@rule("unused-block", "warning", GYM_BLOCK)
def unused_block(linted: LintedConfig) -> Iterator[Hit]:
    """A block of arguments has an effect only if the task's command pastes it.

    Before:
        more_overrides: ++num_repeats=1
    After:
        overrides: ++num_repeats=1
    """
    for container in linted.containers:
        if isinstance(container.owner, JobConfig) and (rendering := container.owner.rendering) and not rendering.faults:
            pasted = rendering.text.scalars()
            for path, node in argument_blocks(container.owner):
                is_named = any(re.search(rf"\b{re.escape(step)}\b", container.templates) for step in path[1:] or path)
                if not is_named and not node.text.scalars() & pasted:
                    fix = f"paste it with `{{{{config.params.extra.{'.'.join(path)}}}}}`, or delete it"
                    yield Hit(node.key_at, f"the command never uses `{path[-1]}`", fix)
