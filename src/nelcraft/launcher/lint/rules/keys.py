"""Keys that nothing reads, and values of the wrong type."""

import re
from collections.abc import Iterator

from nelcraft.config.launcher import JOB_FILES
from nelcraft.config.spelling import did_you_mean, misspelling_of, nearest
from nelcraft.config.tree import KeyPath
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.repairs import quote
from nelcraft.launcher.lint.rule import PARAMS_BLOCK, Hit, rule
from nelcraft.launcher.lint.schema import UnknownKey, WrongValue, launcher_schema, parents_by_key

# What other tools call the same thing.
_SYNONYMS = {
    "args": "extra_args",
    "cmd": "command",
    "container": "image",
    "env": "env_vars",
    "environment": "env_vars",
    "gpus": "gres",
    "host": "hostname",
    "image": "container",
    "limit": "limit_samples",
    "max_tokens": "max_new_tokens",
    "model": "model_id",
    "nodes": "num_nodes",
    "num_gpus": "gres",
    "queue": "partition",
    "time": "walltime",
    "time_limit": "walltime",
    "user": "username",
    "api_key": "api_key_name",
}
# In the wrong place, these lose no setting that the job depends on. Another rule finds a variable that is missing.
_DESCRIPTIVE = ("name", "description", "type", "tags", "metadata", "format", "stream", "endpoint_type", "env_vars")
_REMOVED = {
    ("execution", "env_vars"): "move them to `env_vars` at the top, in `deployment` or in `evaluation`",
    ("deployment", "multiple_instances"): "use `execution.num_instances`",
}
_WALLTIME = re.compile(r"(?:\d+-)?\d+:\d+:\d+")
_SLURM_TIME = re.compile(r"(?:\d+-)?\d+(?::\d+){0,2}")


@rule("unknown-key", "error", "execution")
def unknown_key(linted: LintedConfig) -> Iterator[Hit]:
    """The launcher ignores most keys that it does not know, so the default applies. Under `params` and `adapter_config`
    they fail the job after it has waited in the queue, and under `export` they make the export fail. A key that is
    ignored harmlessly is a warning. A near miss of a real key is an error, and so is a real setting in the wrong place.
    A key of your own that `${...}` reads is fine.

    Before:
        wall_time: "04:00:00"
    After:
        walltime: "04:00:00"
    """
    for unknown in linted.violations:
        if isinstance(unknown, UnknownKey) and (unknown.is_refused or not _is_in_use(linted, unknown.path)):
            yield _describe(linted, unknown)
    for job in (job for job in linted.config.jobs if job.command is None):
        for key, node in job.params.get("extra", "nemo_gym").entries.items():
            if node.text and nearest(key, ["command"], 0.8):
                yield Hit(node.key_at, f"nothing runs `{key}`; did you mean `command`?")


def _is_in_use(linted: LintedConfig, path: KeyPath) -> bool:
    template = linted.root.get(*path[:-1], "command_template").text
    return linted.is_read(path) or f"{{{path[-1]}}}" in template


def _describe(linted: LintedConfig, unknown: UnknownKey) -> Hit:
    *parent, key = unknown.path
    node = linted.root.get(*unknown.path)
    if unknown.path in _REMOVED:
        return Hit(node.key_at, f"the launcher refuses `{'.'.join(unknown.path)}`", _REMOVED[unknown.path])
    # The evaluator validates the adapter's other keys only when there is no list of interceptors.
    is_refused = unknown.is_refused and not linted.root.get(*parent, "interceptors").items
    message = f"`{'.'.join(parent)}` has no key `{key}`, so it is {'refused' if is_refused else 'ignored'}"
    if key in parents_by_key():
        home = max(parents_by_key()[key], key=lambda path: len(set(path) & set(parent)))
        if parent[:2] == ["evaluation", "tasks"] and home[:2] == ("evaluation", "nemo_evaluator_config"):
            home = (*parent[:3], *home[1:])
        fix = f"move it to `{'.'.join(home)}`" if home else "move it to the top level"
        in_effect = linted.root.get(*home, key).plain()
        is_harmless = key in _DESCRIPTIVE or node.plain() == in_effect or not (node.value or in_effect)
        return Hit(node.key_at, message, fix).as_warning_if(is_harmless and not is_refused)
    shortened = [known for known in unknown.known if known.startswith(f"{key}_") and "_" in key]
    synonym = _SYNONYMS[key] if _SYNONYMS.get(key) in unknown.known else None
    if meant := synonym or misspelling_of(key, unknown.known) or next(iter(shortened), None) or _reworded(unknown):
        return Hit(node.key_at, f"{message}; did you mean `{meant}`?")
    fix = "move it under `extra`, if the harness reads it" if parent[-1] == "params" else "delete it"
    return Hit(node.key_at, message + did_you_mean(key, unknown.known), fix).as_warning_if(not is_refused)


def _reworded(unknown: UnknownKey) -> str | None:
    """A close name that starts alike. `expert_parallel_size` and `data_parallel_size_local` are other settings."""
    key = unknown.path[-1]
    meant = nearest(key, unknown.known)
    return meant if meant and meant[:3] == key[:3] and not (key.startswith(f"{meant}_") and len(meant) > 10) else None


@rule("unread-section", "warning")
def unread_section(linted: LintedConfig) -> Iterator[Hit]:
    """A top-level section that the launcher does not know has an effect only through `${...}` or a YAML alias. It is an
    error if it is a misspelling of a real section, or belongs inside one.

    Before:
        cluster:
          sbatch_comment: nightly
    After:
        execution:
          sbatch_comment: nightly
    """
    known = launcher_schema()["properties"]
    for name, node in linted.written.entries.items():
        is_for_the_job = name == linted.template_name or (name == JOB_FILES and linted.template_name)
        if name in known or is_for_the_job or linted.is_read((name,)) or not linted.is_complete:
            continue
        message = f"nothing reads `{name}`"
        if meant := nearest(name, known, 0.8):
            yield Hit(node.key_at, f"{message}; did you mean `{meant}`?", severity="error")
        elif name in ("tasks", "mounts", "auto_export", "nemo_evaluator_config", "pre_cmd", "post_cmd", "mlflow"):
            yield Hit(node.key_at, message, f"move it to `{'.'.join(parents_by_key()[name][-1])}`", severity="error")
        else:
            yield Hit(node.key_at, message, "move its settings to where the launcher reads them, or delete it")


@rule("missing-section", "error")
def missing_section(linted: LintedConfig) -> Iterator[Hit]:
    """The launcher needs an executor, a deployment and at least one task. Without a deployment, it needs the address of
    the endpoint.

    Before:
        deployment: {type: none}
    After:
        deployment: {type: none}
        target:
          api_endpoint: {url: "https://llm.example.com/v1/chat/completions", model_id: acme}
    """
    needed = ["execution.type", "deployment.type", "evaluation.tasks"]
    if any(f'"{JOB_FILES}"' in job.pre_cmd for job in linted.config.jobs):
        needed.append(JOB_FILES)
    if linted.root.get("deployment", "type").value == "none":
        needed += ["target.api_endpoint.url", "target.api_endpoint.model_id"]
    for key in needed if linted.is_complete else ():
        node = linted.root.get(*key.split("."))
        if not node.value:
            fix = (
                f"choose a group for `{key.partition('.')[0]}` under `defaults`" if key.endswith(".type") else "add it"
            )
            yield Hit(node.key_at, f"the config has no `{key}`", fix, severity="note" if linted.template else None)


@rule("wrong-value", "error", PARAMS_BLOCK)
def wrong_value(linted: LintedConfig) -> Iterator[Hit]:
    """A value that has the wrong type, or is not one of the allowed choices, usually fails only inside the job.

    Before:
        request_timeout: 10h
    After:
        request_timeout: 36000
    """
    for wrong in linted.violations:
        # Walltimes and MLflow tags have rules of their own.
        if isinstance(wrong, WrongValue) and wrong.path[-1:] not in (("walltime",), ("max_walltime",)):
            node = linted.root.get(*wrong.path)
            is_a_tag = wrong.path[:-1] == ("export", "mlflow", "tags")
            is_the_launchers = node.key is not None and not node.key.origin().verbatim
            if not is_a_tag and not is_the_launchers:
                at = node.key_at if node.children else node.at
                message = f"`{'.'.join(wrong.path)}` must be {wrong.wanted}{did_you_mean(node.text, wrong.choices)}"
                yield Hit(at, message)
    for job in linted.config.jobs:
        adapter = job.endpoint.get("adapter_config")
        modern = ("interceptors", "post_eval_hooks", "discovery", "mode", "endpoint_type", "log_failed_requests")
        for key, node in adapter.entries.items() if adapter.get("interceptors").items else ():
            if key not in modern and key in parents_by_key():
                message = f"the evaluator refuses `{key}` together with `interceptors`"
                yield Hit(node.key_at, message, "use only one of the two forms")


@rule("relative-path", "error", "execution")
def relative_path(linted: LintedConfig) -> Iterator[Hit]:
    """On Slurm, the output folder, the checkpoint and both sides of a mount become container mounts. The output
    folder and a path inside the container must be absolute. A relative mount source is a warning: `nel run` looks for
    it in your home folder on the cluster, but `nel resume` in the job's folder. A model's Hugging Face id belongs in
    `hf_model_handle`.

    Before:
        output_dir: runs
    After:
        output_dir: /shared/runs
    """
    if linted.executor != "slurm":
        return
    execution = linted.root.get("execution")
    mounts = [node for _, node in execution.get("mounts").walk() if node.text and node.key != "mount_home"]
    checkpoints = [server.node.get("checkpoint_path").text for server in linted.config.servers]
    # Without a leading dot, a checkpoint is far more likely a Hugging Face id than a folder.
    sources = [*(mount.key for mount in mounts if mount.key), *(path for path in checkpoints if path.startswith("."))]
    others = [execution.get("output_dir").text, *(mount.text for mount in mounts if mount.key)]
    others += [path for path in checkpoints if not path.startswith(".")]
    fix = "write the full path, as the cluster sees it"
    for path, is_source in [*((path, True) for path in sources), *((path, False) for path in others)]:
        if not re.match(r"[A-Za-z0-9~.]", path):
            continue
        if is_source and not path.startswith("~"):
            message = f"`nel run` takes `{path}` from your home folder on the cluster, and `nel resume` from the job's"
            yield Hit(path.at(), message, fix, severity="warning")
        else:
            # The shell expands `~` in some of the places where the launcher pastes it.
            yield Hit(path.at(), f"`{path}` is not an absolute path", fix).as_warning_if(path.startswith("~"))


@rule("walltime", "error", "execution")
def walltime(linted: LintedConfig) -> Iterator[Hit]:
    """YAML reads an unquoted `4:00:00` as the base-60 number 14400. Slurm takes that for minutes, which is ten days.

    Before:
        walltime: 4:00:00
    After:
        walltime: "4:00:00"
    """
    execution = linted.root.get("execution")
    # The launcher itself parses the walltime only to derive this timeout.
    is_parsed = linted.config.servers and execution.get("endpoint_readiness_timeout").value is None
    for key in (("walltime",), ("max_walltime",), ("sbatch_extra_flags", "time"), ("sbatch_extra_flags", "time-min")):
        node = execution.get(*key)
        form = _WALLTIME if key == ("max_walltime",) or (is_parsed and key == ("walltime",)) else _SLURM_TIME
        if isinstance(node.value, int) and ":" in node.written:
            message = f"YAML reads {node.written} as the number {node.value}"
            yield Hit(node.at, message, f'write "{node.written}"', repair=quote(node))
        elif node.known and not form.fullmatch(str(node.value)):
            message = f"`{key[-1]}` is not a time that the launcher can read"
            yield Hit(node.at, message, 'write "HH:MM:SS" or "D-HH:MM:SS"')
