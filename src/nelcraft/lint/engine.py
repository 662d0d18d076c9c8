"""Running every rule over every config."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nelcraft.config.launcher import LauncherConfig
from nelcraft.config.text import Source
from nelcraft.config.yaml_file import YamlError, YamlFile, parse_yaml
from nelcraft.errors import NelcraftError
from nelcraft.files import read_text
from nelcraft.lint import discovery
from nelcraft.lint.findings import Finding, LintReport
from nelcraft.lint.literal_secrets import literal_secrets
from nelcraft.lint.rule import Hit, Rule
from nelcraft.lint.rules import RULES
from nelcraft.lint.subject import Subject
from nelcraft.lint.suppression import suppressions
from nelcraft.redaction import redact
from nelcraft.shell.state import without_marks


@dataclass(frozen=True)
class _FileResult:
    """Of one config, or one block of a page."""

    file: Path
    findings: list[Finding]
    includes: list[Path]
    refusal: NelcraftError | None = None


def lint(
    paths: str | Path | Iterable[str | Path],
    *,
    template: bool = False,
    strict: bool = False,
    only_configs: bool = False,
) -> LintReport:
    """Find mistakes in launcher configs, and in the YAML blocks of Markdown pages, without running anything.

    `template` allows unfilled holes, and `strict` makes warnings fail. `only_configs` passes over named files that
    are not for the launcher, as happens in a folder.
    """
    named = [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not named:
        raise NelcraftError("there is nothing to lint; name a config or a folder")
    files = dict.fromkeys(file for path in named for file in discovery.files_in(path))
    results = [
        result for file in files for result in _lint_file(file, template, is_certain=file in named and not only_configs)
    ]
    if not results and not only_configs:
        raise NelcraftError(f"there is no launcher config in {', '.join(map(str, named))}; check the path")
    if results and all(result.refusal for result in results):
        raise NelcraftError("\n".join(str(result.refusal) for result in results))
    # A file that another one includes has been checked there, with its surroundings.
    included = {path.resolve() for result in results for path in result.includes}
    findings = {each for result in results if result.file.resolve() not in included for each in result.findings}
    failing = ("error", "warning") if strict else ("error",)
    return LintReport(
        passed=not any(finding.severity in failing for finding in findings),
        files=tuple(dict.fromkeys(str(result.file) for result in results)),
        findings=tuple(sorted(findings, key=lambda it: (it.file, it.line, it.column, it.rule, it.message))),
    )


def _lint_file(file: Path, template: bool, *, is_certain: bool) -> Iterator[_FileResult]:
    is_page = file.suffix == ".md"
    try:
        whole = Source(str(file), read_text(file))
    except NelcraftError as error:
        if is_certain or discovery.starts_like_a_config(file):
            yield _refused(file, error)
        return
    for source in discovery.yaml_blocks(whole) if is_page else [whole]:
        is_recognised = discovery.is_for_the_launcher(source.text)
        if is_recognised or (is_certain and not is_page):
            try:
                subject = _subject(source, template, is_block=is_page)
                if is_recognised or subject.syntax_fault or discovery.has_launcher_section(subject.written):
                    yield _FileResult(file, _findings(subject), [Path(each.file) for each in subject.sources[1:]])
            except NelcraftError as error:
                yield _refused(file, error)


def _refused(file: Path, error: NelcraftError) -> _FileResult:
    finding = Finding(file=str(file), line=1, column=1, rule="unchecked", severity="error", message=redact(str(error)))
    return _FileResult(file, [finding], [], error)


def _subject(source: Source, template: bool, *, is_block: bool) -> Subject:
    fault = None
    try:
        file = parse_yaml(source)
    except YamlError as error:
        file, fault = YamlFile.empty(source), error.fault
    is_fragment = is_block or discovery.is_fragment(file)
    config = LauncherConfig.of(discovery.as_config(file) if is_fragment else file, partial=is_fragment)
    return Subject(config, template=template or is_block, fragment=is_fragment, syntax_fault=fault)


def _findings(subject: Subject) -> list[Finding]:
    ignored = [each for file in subject.config.composition.files for each in suppressions(file)]
    secrets = {value for source in subject.sources for _, value in literal_secrets(source.text)}
    found: dict[object, Finding] = {}
    for rule in RULES.values():
        for hit in rule.check(subject):
            if not any(suppression.covers(rule.id, hit.at) for suppression in ignored):
                # A block that is pasted twice, or shared by two tasks, is still one mistake.
                found.setdefault((rule.id, hit.at, hit.message), _finding(rule, hit, secrets))
    return list(found.values())


def _finding(rule: Rule, hit: Hit, secrets: set[str]) -> Finding:
    message, related, fix = (
        text and redact(without_marks(text), secrets) for text in (hit.message, hit.related, hit.fix)
    )
    severity = hit.severity or rule.severity
    return Finding(**hit.at._asdict(), rule=rule.id, severity=severity, message=message or "", related=related, fix=fix)
