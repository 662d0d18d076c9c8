"""The export job, which ends with status 0 whether or not it exported anything."""

from collections.abc import Iterator

from nelcraft.config.text import is_known
from nelcraft.config.tree import Node
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.repairs import quote
from nelcraft.launcher.lint.rule import Hit, rule

_SAMPLING_TAGS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_new_tokens": "max_new_tokens",
    "max_tokens": "max_new_tokens",
}


def _destinations(linted: LintedConfig) -> Node:
    return linted.root.get("execution", "auto_export", "destinations")


@rule("export-not-run", "warning")
def export_not_run(linted: LintedConfig) -> Iterator[Hit]:
    """An `export` section does nothing unless `auto_export` lists it. On Slurm, the export is a second job without
    GPUs, which many GPU partitions refuse.

    Before:
        export:
          mlflow: {tracking_uri: "https://mlflow.example.com"}
    After:
        execution:
          cpu_partition: cpu
          auto_export: {destinations: [mlflow]}
        export:
          mlflow: {tracking_uri: "https://mlflow.example.com"}
    """
    destinations, export = _destinations(linted), linted.root.get("export")
    named = {str(item.value): item for item in destinations.items}
    if not linted.is_complete or destinations.text or not all(map(is_known, named)):
        return
    for name in {"mlflow", "wandb", "gsheets", "local"}:
        if export.get(name).present and name not in named:
            fix = f"list `{name}` under `execution.auto_export.destinations`"
            yield Hit(export.get(name).key_at, f"nothing starts the export to {name}", fix)
        elif name in named and not export.get(name).present and name != "local":
            yield Hit(named[name].at, f"the export to {name} has no settings", f"add `export.{name}`")
    execution = linted.root.get("execution")
    partition = execution.get("partition").text
    may_be_for_cpus = execution.get("cpu_partition").value or "cpu" in partition or not is_known(partition)
    if named and linted.executor == "slurm" and not may_be_for_cpus:
        message = "the export job asks for no GPU on the GPU partition, which many clusters refuse"
        yield Hit(destinations.key_at, message, "set `execution.cpu_partition`")


@rule("export-interpolation", "error")
def export_interpolation(linted: LintedConfig) -> Iterator[Hit]:
    """For the export job, the launcher resolves `export` separately from the rest of the config, so it cannot refer to
    other sections.

    Before:
        execution: {auto_export: {destinations: [mlflow]}}
        export:
          mlflow:
            experiment_name: ${deployment.served_model_name}
    After:
        execution: {auto_export: {destinations: [mlflow]}}
        export:
          mlflow:
            experiment_name: acme-30b-fp8
    """
    if linted.executor != "slurm" or not _destinations(linted).value:
        return
    for path, target, at in linted.config.resolution.references:
        if path[0] == "export" and target[:1] != ("export",) and linted.root.get(*target).present:
            message = f"`export` is resolved on its own, where `{'.'.join(target)}` does not exist"
            yield Hit(at, message, "write the value out, or share it through a YAML anchor")


@rule("tag-type", "warning", "export.mlflow.tags")
def tag_type(linted: LintedConfig) -> Iterator[Hit]:
    """The MLflow exporter accepts only text as the value of a tag. A number, a boolean or null makes the whole export
    fail.

    Before:
        seed: 42
    After:
        seed: "42"
    """
    for name, tag in linted.root.get("export", "mlflow", "tags").entries.items():
        if not isinstance(tag.value, str):
            message = f"the tag `{name}` is not text, so the export fails"
            yield Hit(tag.key_at, message, "put it in quotes", repair=quote(tag))


@rule("stale-tag", "warning", "export.mlflow.tags")
def stale_tag(linted: LintedConfig) -> Iterator[Hit]:
    """Tags are typed by hand, because `export` cannot refer to the settings. A tag that disagrees with the run misleads
    anyone who compares runs later.

    Before:
        temperature: "0.6"
    After:
        temperature: "1.0"
    """
    for name, tag in linted.root.get("export", "mlflow", "tags").entries.items():
        used = _values_in_use(linted, name)
        if tag.known and used and all(map(is_known, used)) and not any(_same(tag.value, value) for value in used):
            yield Hit(tag.at, f"the tag `{name}` says {tag.value}, but the run uses {used[0]}", "make the two agree")


def _values_in_use(linted: LintedConfig, tag: str) -> list[object]:
    runs = linted.gdpval_runs
    if tag in ("mode", "reward_mode"):
        is_a_mode = linted.root.get("export", "mlflow", "tags", tag).value in ("rubric", "comparison")
        return [run.mode for run in runs if is_a_mode and not run.hidden]
    if tag not in _SAMPLING_TAGS:
        return []
    used: list[object] = [run.sampling(tag) for run in runs if tag in ("temperature", "top_p") and not run.hidden]
    stated = [job.params.get(_SAMPLING_TAGS[tag]).value for job in linted.config.jobs]
    return [value for value in used or stated if value is not None]


def _same(one: object, other: object) -> bool:
    try:
        return float(str(one)) == float(str(other))
    except ValueError:
        return str(one) == str(other)
