"""What a launch will ask for, in a few lines and with no secret."""

from collections import Counter
from collections.abc import Mapping

from nelcraft.catalog.engines import engine_of, served_model
from nelcraft.config.launcher import LauncherConfig
from nelcraft.redaction import redact


def host_variables(config: LauncherConfig) -> list[str]:
    """The variables that the launcher takes from the submitting shell."""
    groups = [task.env_vars for task in config.jobs] + [server.env_vars for server in config.servers]
    names = {str(setting.value) for group in groups for setting in group.values() if setting.prefix == "host"}
    exported = config.root.get("export", "env_vars").plain() or {}
    names |= {value.removeprefix("host:") for value in map(str, exported.values()) if value.startswith("host:")}
    return sorted(names)


def which_are_set(config: LauncherConfig, environment: Mapping[str, str]) -> dict[str, bool]:
    return {name: bool(environment.get(name)) for name in host_variables(config)}


def listed_variables(variables: Mapping[str, bool]) -> str:
    return ", ".join(f"{name} ({'set' if is_set else 'NOT SET'})" for name, is_set in variables.items())


def summarize(config: LauncherConfig, environment: Mapping[str, str], canary: int | None, here: bool) -> dict[str, str]:
    root = config.root.plain()
    execution, deployment = root["execution"], root["deployment"]
    if deployment["type"] == "none":
        endpoint = config.jobs[0].endpoint.plain()
        model = f"{endpoint.get('model_id')} at {endpoint.get('url')}"
    else:
        source = served_model(deployment) or "its image"
        engine = engine_of(str(deployment.get("command")))
        server = f"{engine.title} on this machine" if here and engine else deployment.get("image")
        model = f"{deployment.get('served_model_name')} from {source}, served by {server}"
    limit = f" (canary: the first {canary})" if canary else ""
    names = Counter(task.name for task in config.jobs)
    tasks = ", ".join(name + f" ({times} times)" * (times > 1) for name, times in names.items())
    summary = {"tasks": tasks + limit, "model": model}
    if benchmarks := [str(entry.get("name").text) for entry in config.root.get("gym", "benchmarks").items]:
        summary["benchmarks"] = ", ".join(benchmarks)
    if execution["type"] == "slurm" and not here:
        summary["cluster"] = "{username}@{hostname}, account {account}, partition {partition}".format_map(execution)
        gpus = f"with {execution['gres']} each" if execution.get("gres") else "without GPUs"
        summary["allocation"] = (
            f"{len(config.jobs)} job(s) of {execution['num_nodes']} node(s) {gpus}, "
            f"{execution['walltime']} at a time, resumed until done"
        )
    summary["output"] = str(execution.get("output_dir"))
    exports = config.root.get("execution", "auto_export", "destinations").plain()
    summary["export"] = ", ".join(exports) if exports and not canary and not here else "none"
    summary["variables"] = listed_variables(which_are_set(config, environment)) or "none"
    return {topic: redact(text) for topic, text in summary.items()}
