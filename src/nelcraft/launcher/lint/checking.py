"""Checking one file: finding the launcher config in it, or those in a page's YAML blocks, and running every rule."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact
from nelcraft.config.compose import Reader
from nelcraft.config.launcher import LauncherConfig
from nelcraft.config.text import SourceFile
from nelcraft.config.tree import Node
from nelcraft.config.yaml_file import YamlError, YamlFile, parse_yaml
from nelcraft.launcher.lint.findings import Finding
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.literal_secrets import literal_secrets
from nelcraft.launcher.lint.repairs import Repair
from nelcraft.launcher.lint.rule import Hit, LintRule, suppressions
from nelcraft.launcher.lint.rules import RULES
from nelcraft.launcher.lint.shell.state import without_marks

_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})[ \t]*(\w*)")
# By text and not by parsing, so that a config with broken YAML is still recognised.
_LAUNCHER_GROUP = re.compile(
    r"""(?m)(?:^[ \t]*-[ \t]+|[\[,{][ \t]*)["']?/?execution["']?:[ \t]+["']?\S*(?:slurm|local|lepton)"""
)
_EVALUATION = re.compile(r"""(?m)^[ \t]*["']?evaluation["']?:""")
_TASKS = re.compile(r"""\btasks["']?:\s*(?:#.*\s*)*[-\[][\s{]*(?:&\w+\s+)?["']?(?:name|container)\b""")
_LAUNCHER_WORD = re.compile(r"\b(?:nemo_evaluator_config|served_model_name|auto_export|auxiliary_deployments)\b[\"']?:")
_TASK_KEYS = {"container", "nemo_evaluator_config"}


@dataclass
class FileResult:
    findings: dict[Finding, Repair] = field(default_factory=dict)
    # The files that its `defaults` include, resolved.
    includes: set[Path] = field(default_factory=set)
    # A digest of the commands that its scripts run, as their author meant them. No repair may change it.
    commands: int = 0
    checked_configs: int = 0
    refusals: list[NelcraftError] = field(default_factory=list)

    @property
    def is_config(self) -> bool:
        return bool(self.checked_configs or self.refusals)


def check_file(file: Path, read: Reader, *, template: bool, is_named: bool) -> FileResult:
    """A file that the user named is checked even when it does not look like a launcher config."""
    result = FileResult()
    try:
        whole = SourceFile(str(file), read(file))
    except NelcraftError as error:
        if is_named or _starts_like_a_config(file):
            _refuse(result, file, error)
        return result
    is_page = file.suffix == ".md"
    for source in _yaml_blocks(whole) if is_page else [whole]:
        is_recognized = _is_for_the_launcher(source.text)
        if is_recognized or (is_named and not is_page):
            try:
                linted = _linted_config(source, read, template, is_block=is_page)
                if is_recognized or linted.syntax_fault or _has_launcher_section(linted.written):
                    _check(result, linted)
            except NelcraftError as error:
                _refuse(result, file, error)
    return result


def _refuse(result: FileResult, file: Path, error: NelcraftError) -> None:
    finding = Finding(file=str(file), line=1, column=1, rule="unchecked", severity="error", message=redact(str(error)))
    result.findings[finding] = ()
    result.refusals.append(error)


def _linted_config(source: SourceFile, read: Reader, template: bool, *, is_block: bool) -> LintedConfig:
    fault = None
    try:
        file = parse_yaml(source)
    except YamlError as error:
        file, fault = YamlFile.empty(source), error.fault
    sections = file.root.entries.keys()
    is_fragment = is_block or ("defaults" not in sections and not {"execution", "evaluation"} <= sections)
    config = LauncherConfig.of(_as_config(file) if is_fragment else file, partial=is_fragment, read=read)
    return LintedConfig(config, template=template or is_block, fragment=is_fragment, syntax_fault=fault)


def _check(result: FileResult, linted: LintedConfig) -> None:
    secrets = {value for source in linted.sources for _, value in literal_secrets(source.text)}
    result.findings |= {_finding(rule, hit, secrets): hit.repair for rule, hit in _hits(linted)}
    result.includes |= {Path(source.file).resolve() for source in linted.sources[1:]}
    commands = (without_marks("\0".join(call.words)) for effects in linted.effects for call in effects.calls)
    result.commands = hash((result.commands, *commands))
    result.checked_configs += 1


def _hits(linted: LintedConfig) -> Iterator[tuple[LintRule, Hit]]:
    ignored = [each for file in linted.config.composition.files for each in suppressions(file)]
    seen = set()
    # The rules do not know what a later format means.
    is_later = any(fault.kind == "config-format" for fault in linted.config.faults)
    for rule in [RULES["config-format"], RULES["literal-secret"]] if is_later else RULES.values():
        for hit in rule.check(linted):
            # A block that is pasted twice, or shared by two jobs, is still one mistake.
            identity = (rule.id, hit.at, hit.message)
            if identity not in seen and not any(suppression.covers(rule.id, hit.at) for suppression in ignored):
                seen.add(identity)
                yield rule, hit


def _finding(rule: LintRule, hit: Hit, secrets: set[str]) -> Finding:
    texts = (hit.message, hit.related, hit.fix)
    message, related, fix = (text and redact(without_marks(text), secrets) for text in texts)
    return Finding(
        **hit.at._asdict(),
        rule=rule.id,
        severity=hit.severity or rule.severity,
        message=message or "",
        related=related,
        fix=fix,
        fixable=bool(hit.repair),
    )


def _is_for_the_launcher(text: str) -> bool:
    has_tasks = _EVALUATION.search(text) and _TASKS.search(text)
    return bool(has_tasks or _LAUNCHER_GROUP.search(text) or _LAUNCHER_WORD.search(text))


def _yaml_blocks(page: SourceFile) -> Iterator[SourceFile]:
    """Each block, after as many empty lines as come before it, so that its positions are the page's."""
    lines = page.text.split("\n")
    opening, start = None, 0
    for number, line in enumerate(lines):
        fence = _FENCE.match(line)
        if fence and opening is None:
            opening, start = fence, number + 1
        elif fence and opening and fence[1].startswith(opening[1]) and not fence[2]:
            if opening[2] in ("yaml", "yml"):
                yield SourceFile(page.file, "\n" * start + "\n".join([*lines[start:number], ""]))
            opening = None


def _as_config(file: YamlFile) -> YamlFile:
    """A recipe often shows a task, or a part of `evaluation`, without the sections around it."""
    root = file.root
    if "name" in root.entries and _TASK_KEYS & root.entries.keys():
        root = Node([root], root.written)
    if root.items:
        root = root.nested("tasks")
    if "evaluation" not in root.entries and {"tasks", "nemo_evaluator_config"} & root.entries.keys():
        root = root.nested("evaluation")
    return replace(file, root=root)


def _has_launcher_section(root: Node) -> bool:
    return bool({"execution", "deployment", "evaluation", "target", "export", "env_vars"} & root.entries.keys())


def _starts_like_a_config(file: Path) -> bool:
    """For a file in a folder that cannot be read whole: a large YAML file is refused only if it is a config."""
    with file.open(errors="replace") as stream:
        return _is_for_the_launcher(stream.read(100_000).replace("\0", ""))
