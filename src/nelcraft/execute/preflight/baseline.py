"""Whether a checkpoint differs from its baseline in more than the weights, wherever the two are."""

import base64
import gzip
import tempfile
from pathlib import Path, PurePosixPath

from nelcraft.catalog.engines import served_model
from nelcraft.checkpoints.differences import FILES, FileDifference, compare_checkpoints
from nelcraft.checkpoints.source import ModelSource, parse_source
from nelcraft.config.launcher import LauncherConfig, load_config
from nelcraft.execute.preflight.probe import Host, Probe, Setting, Step, Subject
from nelcraft.execute.ssh import run_script

# The metadata at the start of a GGUF file, like the largest tokenizer, fits in this.
_MOST_BYTES = 40_000_000
_FETCH = f"""
for file; do
    [[ -f $file ]] && head -c {_MOST_BYTES} "$file" | gzip -1 | base64 | tr -d '\\n'
    echo
done
"""


def find_baseline(config: Path) -> Path | None:
    """The twin that `new suite --baseline` wrote: NAME-baseline.yaml, or NAME-baseline-gdpval.yaml."""
    stem = config.stem.removesuffix("-gdpval")
    twin = config.with_name(f"{stem}-baseline{config.stem.removeprefix(stem)}{config.suffix}")
    return twin if twin.is_file() else None


def plan_baseline(setting: Setting, baseline: str | Path) -> Probe | Step:
    """`baseline` is a config, or a model as `new` takes one."""
    subject = Subject("baseline", str(baseline))
    is_config = str(baseline).endswith((".yaml", ".yml"))
    before = _model_of(load_config(Path(baseline), setting.environment)) if is_config else parse_source(baseline)
    return compare_with_baseline(subject, before, _model_of(setting.config), setting)


def compare_with_baseline(
    subject: Subject, before: ModelSource | None, after: ModelSource | None, setting: Host
) -> Probe | Step:
    if before is None or after is None or before.kind == "endpoint":
        return subject.skipped("the files of a model behind an endpoint cannot be compared")
    hosts = ("Hugging Face",) if "hub" in (before.kind, after.kind) else ()
    return Step([subject], lambda: [_probe(subject, before, after, setting)], hosts)


def _model_of(config: LauncherConfig) -> ModelSource | None:
    deployment = config.root.get("deployment")
    location = served_model(deployment.plain()) if deployment.entries else None
    return parse_source(location) if location else None


def _probe(subject: Subject, baseline: ModelSource, candidate: ModelSource, setting: Host) -> Probe:
    with tempfile.TemporaryDirectory(prefix="nelcraft-checkpoints-") as scratch:
        sides = (
            _fetch(baseline, Path(scratch, "baseline"), setting),
            _fetch(candidate, Path(scratch, "candidate"), setting),
        )
        comparison = compare_checkpoints(*sides)
    if comparison.differences:
        return subject.failed(_explain(comparison.differences))
    if not comparison.checked:
        return subject.skipped("one of the checkpoints could not be read")
    rest = f"; not compared: {', '.join(comparison.unchecked)}" if comparison.unchecked else ""
    return subject.passed(f"has the same {', '.join(comparison.checked)}{rest}")


def _explain(differences: tuple[FileDifference, ...]) -> str:
    parts = " and ".join(dict.fromkeys(difference.part for difference in differences))
    found = "\n".join(difference.message for difference in differences)
    return (
        f"the models differ in more than their weights, so a change in score may not come from quantization:\n{found}\n"
        f"give the candidate the baseline's {parts}, or launch with --skip-preflight to test it as it is"
    )


def _fetch(source: ModelSource, folder: Path, setting: Host) -> ModelSource:
    """A copy on this machine of the files that the comparison reads."""
    if setting.login is None or source.kind == "hub":
        return source
    location = PurePosixPath(source.location)
    paths = [location] if source.kind == "gguf" else [location / name for name in FILES]
    done = run_script(setting.login, _FETCH, *map(str, paths), timeout=setting.timeout)
    folder.mkdir()
    for path, line in zip(paths, done.stdout.splitlines(), strict=False):
        if line:
            (folder / path.name).write_bytes(gzip.decompress(base64.b64decode(line)))
    return ModelSource(source.kind, str(folder / location.name if source.kind == "gguf" else folder))
