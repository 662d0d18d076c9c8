"""`${...}`, and the placeholders of a template."""

import re
from collections.abc import Iterator

from nelcraft.config.holes import holes
from nelcraft.config.launcher import JOB_FILES
from nelcraft.config.resolve import SHELL_FORM
from nelcraft.config.text import Text
from nelcraft.config.tree import MISSING, Node
from nelcraft.launcher.lint.repairs.quoting import escape_for_shell
from nelcraft.launcher.lint.rule import Hit, rule
from nelcraft.launcher.lint.subject import Subject

_SAMPLE_VALUE = re.compile(r"/path/to/|\b(?:CHANGE_?ME|REPLACE_?ME|FILL_?ME\w*|YOUR_[A-Z_]+)\b|^(?:lit:)?(?:TODO|TBD)$")


@rule("interpolation", "error", "evaluation")
def interpolation(subject: Subject) -> Iterator[Hit]:
    r"""On the submitting host, the launcher tries to resolve every `${` in every value, even in a shell comment, and
    stops if one fails. Write `\${` to pass `${` on to the shell.

    Before:
        pre_cmd: mkdir -p "${HF_HOME:-/cache}"
    After:
        pre_cmd: mkdir -p "\${HF_HOME:-/cache}"
    """
    for fault in (fault for fault in subject.faults if fault.kind == "interpolation"):
        repair = escape_for_shell(fault.written, subject.containers) if fault.written else ()
        fix = "write `\\${` to leave it to the shell" if repair else None
        if not repair and SHELL_FORM.match(fault.written or ""):
            fix = "write `\\${NAME}` for a variable of the job's shell, or `${oc.env:NAME}` for one of your own shell"
        yield Hit(fault.at, fault.message, fix, repair=repair)
    for written in (written for container in subject.containers for written in container.effects.bad_substitutions):
        yield Hit(
            written.at(),
            "bash receives this `${...}` and rejects it",
            "put it in single quotes, so that Gym resolves it",
        )


@rule("interpolated-key", "error", "execution.mounts.evaluation")
def interpolated_key(subject: Subject) -> Iterator[Hit]:
    """The launcher resolves only values. In a key, such as the host side of a mount, `${...}` stays as it is.

    Before:
        /home/${oc.env:USER}/data: /data
    After:
        /home/ada/data: /data
    """
    for _, node in subject.written.walk():
        # A plain `${NAME}` in a mount is expanded by the job's shell.
        if node.key and (found := re.search(r"\$\{(?![A-Z_]+\})", node.key)):
            yield Hit(node.key.at(found.start()), "`${...}` is not resolved in a key", "write the value itself")


@rule("unfilled-hole", "error", "execution")
def unfilled_hole(subject: Subject) -> Iterator[Hit]:
    """`???`, `<NAME>` and `$<NAME>` are placeholders that a template leaves for you to fill in. The launcher notices
    only a value that is exactly `???`, and passes the others to the job. Sample values such as `/path/to/` are
    warnings. `--template` turns this rule off.

    Before:
        account: <ACCOUNT>
    After:
        account: research
    """
    if subject.template:
        return
    for path, node in subject.written.walk():
        if path[:1] == (JOB_FILES,):
            continue
        if node.value == MISSING:
            if subject.is_complete or node.text.origin().verbatim:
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
            yield Hit(
                text.at(sample.start()), f"`{sample[0]}` looks like a sample value", "fill it in", None, "warning"
            )


def _how_to_fill(key: str) -> str:
    return "set it, or set it to null and set `hf_model_handle`" if key == "checkpoint_path" else "set it"
