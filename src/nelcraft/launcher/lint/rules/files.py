"""The file as a whole, and its includes."""

from collections.abc import Iterator

from nelcraft.config.spelling import did_you_mean
from nelcraft.config.yaml_file import dumped_size
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import GYM_BLOCK, RULE_IDS, Hit, faults_of_kind, rule, suppressions
from nelcraft.launcher.lint.rules.gdpval import unchecked_in_gdpval

# Linux's limit on one argument, minus the launcher's own text around the config.
MAX_ARGUMENT_BYTES = 128 * 1024 - 1024
_ESTIMATE_MARGIN = 1.15


@rule("yaml-syntax", "error", "execution")
def yaml_syntax(linted: LintedConfig) -> Iterator[Hit]:
    """The launcher cannot read the file. Until the file parses, lint can only look for secrets that are written out in
    it.

    Before:
        sbatch_comment: nightly: fp8
    After:
        sbatch_comment: "nightly: fp8"
    """
    return faults_of_kind(linted, "yaml-syntax")


@rule("duplicate-key", "error", "execution")
def duplicate_key(linted: LintedConfig) -> Iterator[Hit]:
    """The launcher refuses a map that has the same key twice.

    Before:
        partition: batch
        partition: interactive
    After:
        partition: interactive
    """
    return faults_of_kind(linted, "duplicate-key")


@rule("missing-include", "error")
def missing_include(linted: LintedConfig) -> Iterator[Hit]:
    """Each entry of `defaults` must be one of the launcher's groups, or a `.yaml` file under the config's folder.

    Before:
        defaults:
          - execution: slurm
    After:
        defaults:
          - execution: slurm/default
    """
    return iter(()) if linted.fragment else faults_of_kind(linted, "missing-include")


@rule("self-order", "error")
def self_order(linted: LintedConfig) -> Iterator[Hit]:
    """Later entries of `defaults` win, so a group that comes after `_self_` silently replaces the file's own values.

    Before:
        defaults: [_self_, execution: slurm/default]
        execution: {partition: gpu}
    After:
        defaults: [execution: slurm/default, _self_]
        execution: {partition: gpu}
    """
    return faults_of_kind(linted, "self-order", "move `_self_` to the end of `defaults`")


@rule("config-format", "error")
def config_format(linted: LintedConfig) -> Iterator[Hit]:
    """A config from `nelcraft new` records the version of its layout. A later version may mean things that this
    release does not know, so the rest of the config is not checked.

    Before:
        gdpval: {format: 99}
    After:
        gdpval: {format: 1}
    """
    return faults_of_kind(linted, "config-format")


@rule("config-size", "error", GYM_BLOCK)
def config_size(linted: LintedConfig) -> Iterator[Hit]:
    """The launcher passes the config to the container as base64 in one argument, which may be at most 128 KiB. That
    argument holds the file as written, with its comments, and two resolved copies. If it is too long, the job ends with
    "Argument list too long".

    Before:
        page: &page [&a a sentence that stands for a long prompt, *a, *a, *a, *a, *a, *a, *a, *a, *a]
        chapter: &chapter [*page, *page, *page, *page, *page, *page, *page, *page, *page, *page]
        book: [*chapter, *chapter, *chapter, *chapter, *chapter, *chapter, *chapter, *chapter]
    After:
        book_file: /cache/book.txt
    """
    written = len(linted.sources[0].text.encode())
    # Writing the YAML out is slow, so it is done only for a config that might come near the limit.
    if written + len(str(linted.root.plain())) < MAX_ARGUMENT_BYTES / 8:
        return
    for job in linted.config.jobs:
        scripts = str(job.pre_cmd + job.post_cmd)
        sent = job.evaluator_config.plain() | {"metadata": {"config": linted.root.plain(), "scripts": scripts}}
        fixed = written + len(scripts.encode())
        if (fixed + dumped_size(sent, exact=False) * _ESTIMATE_MARGIN) * 4 / 3 < MAX_ARGUMENT_BYTES:
            continue
        size = (fixed + dumped_size(sent, exact=True)) * 4 // 3
        if size > MAX_ARGUMENT_BYTES:
            message = f"the config takes about {size // 1024} KiB in the job's command line, and the limit is 128 KiB"
            yield Hit(linted.sources[0].at(0), message, "delete comments, and move long texts to a file on a mount")
            return


@rule("unknown-suppression", "warning", "execution")
def unknown_suppression(linted: LintedConfig) -> Iterator[Hit]:
    """An `ignore` comment that does not name a real rule has no effect.

    Before:
        gres: gpu:8  # nelcraft: ignore[gpu-cuont]
    After:
        gres: gpu:8  # nelcraft: ignore[gpu-count]
    """
    for file in linted.config.composition.files:
        for name, at, _ in suppressions(file):
            if name not in RULE_IDS:
                yield Hit(at, f"there is no rule `{name}`{did_you_mean(name, RULE_IDS)}")


@rule("unchecked", "note", "evaluation")
def unchecked(linted: LintedConfig) -> Iterator[Hit]:
    """Lint could not check this part, so it may hold a mistake that was not reported. This is an error when a whole
    file was refused, because it is over 1 MB, nests more than 100 levels deep, or expands without end.

    Before:
        pre_cmd: eval "$(cat /cache/setup.txt)"
    After:
        pre_cmd: export OMP_NUM_THREADS=1
    """
    yield from faults_of_kind(linted, "unchecked")
    if linted.syntax_fault:
        yield Hit(linted.syntax_fault.at, "the file does not parse, so lint only searched it for secrets")
    for effects in linted.effects:
        yield from (Hit(at, f"{why}, so a mistake or leak here may be missed") for at, why in effects.unchecked)
    yield from unchecked_in_gdpval(linted)
