"""Whether a checkpoint is sound, and differs from its baseline only in the weights, wherever the two are."""

import base64
import gzip
import os
import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from nelcraft.catalog.engines import served_model
from nelcraft.checkpoints.export_check import Served, check_export
from nelcraft.checkpoints.file_differences import FILES, OTHER_FILES, OTHER_POSITIONS
from nelcraft.checkpoints.model_files import INDEX, QUANTIZATION_FILES, ModelSource, gguf_parts, parse_source
from nelcraft.config.launcher import LauncherConfig, load_config
from nelcraft.launcher.preflight.probe import ConfigOnHost, Host, Probe, Step, Subject
from nelcraft.launcher.ssh import run_script

# The metadata at the start of a GGUF file, like the largest tokenizer, fits in this.
_MOST_BYTES = 40_000_000
# For each file: its name, its size, and its start. A safetensors file begins with the length of its header.
_FETCH = f"""
cd -- "$1" 2>/dev/null || exit 0
shift
[[ $1 == config.json ]] && set -- "$@" *.safetensors
for file; do
    [[ -f $file && -r $file ]] || continue
    wanted={_MOST_BYTES}
    [[ $file == *.safetensors ]] && wanted=$(( 8 + $(od -An -tu4 -N4 -- "$file" | grep . || echo 0) ))
    printf '%s %s ' "$(printf %s "$file" | base64 | tr -d '\\n')" "$(wc -c <"$file")"
    head -c $(( wanted < {_MOST_BYTES} ? wanted : {_MOST_BYTES} )) -- "$file" | gzip -1 | base64 | tr -d '\\n'
    echo
done
"""
_NAMES_OF_THE_MODEL = ("checkpoint_path", "model_file", "hf_model_handle", "served_model_name")


def find_baseline(config: Path) -> Path | None:
    """The twin that `new suite --baseline` wrote: NAME-baseline.yaml, or NAME-baseline-gdpval.yaml."""
    stem = config.stem.removesuffix("-gdpval")
    twin = config.with_name(f"{stem}-baseline{config.stem.removeprefix(stem)}{config.suffix}")
    return twin if twin.is_file() else None


def plan_export(host: ConfigOnHost, baseline: str | Path | None, allow: Collection[str]) -> list[Probe | Step]:
    """`baseline` is a config, or a model as `new` takes one."""
    model = _served_by(host.config)
    if baseline is None:
        return probe_export(model, None, None, host, allow)
    is_config = str(baseline).endswith((".yaml", ".yml"))
    before = _served_by(load_config(Path(baseline), host.environment)) if is_config else Served(parse_source(baseline))
    return probe_export(model, before, str(baseline), host, allow)


def probe_export(
    model: Served | None, baseline: Served | None, baseline_name: str | None, host: Host, allow: Collection[str]
) -> list[Probe | Step]:
    """The probe is called `baseline` if there is one to compare with, and otherwise `weights`."""
    planned: list[Probe | Step] = []
    if baseline_name and (model is None or baseline is None or baseline.source.kind == "endpoint"):
        planned.append(
            Subject("baseline", baseline_name).skipped("the files of a model behind an endpoint cannot be compared")
        )
        baseline = None
    if model and (baseline or model.source.kind != "hub"):
        subject = Subject("baseline", baseline_name or "") if baseline else Subject("weights", model.source.location)
        hosts = ("Hugging Face",) if baseline and "hub" in (baseline.source.kind, model.source.kind) else ()
        planned.append(Step([subject], lambda: [_probe(subject, model, baseline, host, allow)], hosts))
    return planned


def _served_by(config: LauncherConfig) -> Served | None:
    deployment = config.root.get("deployment").plain() if config.root.get("deployment").entries else {}
    if not (location := served_model(deployment)):
        return None
    server = " ".join(str(value) for key, value in deployment.items() if key not in _NAMES_OF_THE_MODEL)
    for name in filter(None, map(deployment.get, _NAMES_OF_THE_MODEL[1:])):
        server = server.replace(f" {name} ", " ")
    return Served(parse_source(location), server)


def _probe(subject: Subject, model: Served, baseline: Served | None, host: Host, allow: Collection[str]) -> Probe:
    with tempfile.TemporaryDirectory(prefix="nelcraft-checkpoints-") as scratch:
        model = _fetched(model, Path(scratch, "model"), host)
        baseline = baseline and _fetched(baseline, Path(scratch, "baseline"), host)
        found = check_export(model.source.name, model, baseline, allow)
    if found.problems:
        is_setup = all(problem.code in (OTHER_FILES, OTHER_POSITIONS) for problem in found.problems)
        way_out = (
            "to test it as it is, launch with --skip-preflight" + ", or give a study `allow: [other-setup]`" * is_setup
        )
        return subject.failed("\n".join([*(problem.message for problem in found.problems), way_out]))
    if not (found.is_compared if baseline else found.checked):
        return subject.skipped("one of the checkpoints could not be read" if baseline else "it has no weights to read")
    return subject.passed("; ".join([f"no fault in its {', '.join(found.checked)}", *found.notes]))


def _fetched(model: Served, folder: Path, host: Host) -> Served:
    """With a copy of its small files and its headers, unless this machine has the same files."""
    if host.login is None or model.source.kind == "hub":
        return model
    place, is_gguf = Path(model.source.location), model.source.kind == "gguf"
    names = [part.name for part in gguf_parts(place)] if is_gguf else [*FILES, INDEX, *QUANTIZATION_FILES]
    home = place.parent if is_gguf else place
    lines = run_script(host.login, _FETCH, str(home), *names, timeout=host.timeout).stdout.splitlines()
    folder.mkdir()
    is_here = bool(lines)
    for encoded, size, packed in (words for line in lines if len(words := line.split()) == 3):
        name, start = Path(os.fsdecode(base64.b64decode(encoded))).name, gzip.decompress(base64.b64decode(packed))
        with (folder / name).open("wb") as file:
            file.write(start)
            file.truncate(int(size))  # the rest takes no room
        is_here = is_here and _begins_with(home / name, start, int(size))
    copy = ModelSource(model.source.kind, str(folder / place.name if is_gguf else folder))
    return model if is_here else replace(model, copy=copy)


def _begins_with(path: Path, start: bytes, size: int) -> bool:
    try:
        with path.open("rb") as file:
            return path.stat().st_size == size and file.read(len(start)) == start
    except OSError:
        return False
