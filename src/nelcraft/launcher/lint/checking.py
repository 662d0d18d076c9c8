"""Running every rule over one file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact
from nelcraft.config.compose import Reader
from nelcraft.config.launcher import LauncherConfig
from nelcraft.config.text import Source
from nelcraft.config.yaml_file import YamlError, YamlFile, parse_yaml
from nelcraft.launcher.lint import discovery
from nelcraft.launcher.lint.findings import Finding
from nelcraft.launcher.lint.literal_secrets import literal_secrets
from nelcraft.launcher.lint.repairs.edits import Repair
from nelcraft.launcher.lint.rule import Hit, Rule
from nelcraft.launcher.lint.rules import RULES
from nelcraft.launcher.lint.shell.state import without_marks
from nelcraft.launcher.lint.subject import Subject
from nelcraft.launcher.lint.suppression import suppressions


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
        whole = Source(str(file), read(file))
    except NelcraftError as error:
        if is_named or discovery.starts_like_a_config(file):
            _refuse(result, file, error)
        return result
    is_page = file.suffix == ".md"
    for source in discovery.yaml_blocks(whole) if is_page else [whole]:
        is_recognized = discovery.is_for_the_launcher(source.text)
        if is_recognized or (is_named and not is_page):
            try:
                subject = _subject(source, read, template, is_block=is_page)
                if is_recognized or subject.syntax_fault or discovery.has_launcher_section(subject.written):
                    _check(result, subject)
            except NelcraftError as error:
                _refuse(result, file, error)
    return result


def _refuse(result: FileResult, file: Path, error: NelcraftError) -> None:
    finding = Finding(file=str(file), line=1, column=1, rule="unchecked", severity="error", message=redact(str(error)))
    result.findings[finding] = ()
    result.refusals.append(error)


def _subject(source: Source, read: Reader, template: bool, *, is_block: bool) -> Subject:
    fault = None
    try:
        file = parse_yaml(source)
    except YamlError as error:
        file, fault = YamlFile.empty(source), error.fault
    is_fragment = is_block or discovery.is_fragment(file)
    config = LauncherConfig.of(discovery.as_config(file) if is_fragment else file, partial=is_fragment, read=read)
    return Subject(config, template=template or is_block, fragment=is_fragment, syntax_fault=fault)


def _check(result: FileResult, subject: Subject) -> None:
    secrets = {value for source in subject.sources for _, value in literal_secrets(source.text)}
    result.findings |= {_finding(rule, hit, secrets): hit.repair for rule, hit in _hits(subject)}
    result.includes |= {Path(source.file).resolve() for source in subject.sources[1:]}
    commands = (without_marks("\0".join(call.words)) for effects in subject.effects for call in effects.calls)
    result.commands = hash((result.commands, *commands))
    result.checked_configs += 1


def _hits(subject: Subject) -> Iterator[tuple[Rule, Hit]]:
    ignored = [each for file in subject.config.composition.files for each in suppressions(file)]
    seen = set()
    # The rules do not know what a later format means.
    is_later = any(fault.kind == "config-format" for fault in subject.config.faults)
    for rule in [RULES["config-format"], RULES["literal-secret"]] if is_later else RULES.values():
        for hit in rule.check(subject):
            # A block that is pasted twice, or shared by two jobs, is still one mistake.
            identity = (rule.id, hit.at, hit.message)
            if identity not in seen and not any(suppression.covers(rule.id, hit.at) for suppression in ignored):
                seen.add(identity)
                yield rule, hit


def _finding(rule: Rule, hit: Hit, secrets: set[str]) -> Finding:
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
