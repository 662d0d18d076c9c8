"""Where a job writes: what it cannot write to, and what other runs would share."""

import re
from collections.abc import Iterator

from nelcraft.config.launcher import RESULTS_DIR, JobConfig
from nelcraft.config.text import Position, Text, is_known
from nelcraft.launcher.lint.containers import IMAGE_FOLDERS, Container, inside_name, is_under, mount_of
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import Hit, rule

_WRITTEN_VARIABLE = re.compile(r"HF_HOME|JOB_(?:CACHE|RESULTS)|\w*CACHE_(?:DIR|HOME)|PERSIST_DELIVERABLES_DIR")
_CACHE_KEYS = ("caching_dir", "cache_dir", "output_dir")


@rule("unwritable-path", "error")
def unwritable_path(linted: LintedConfig) -> Iterator[Hit]:
    """A job fails when it writes to a read-only mount. In a config from `nelcraft new`, the cache must also be on a
    mount, or the job cannot install into it. For a cache that the job may only read, this is a warning.

    Before:
        execution: {mounts: {evaluation: {/shared/cache: "/cache:ro"}}}
        evaluation: {pre_cmd: mkdir -p /cache/work}
    After:
        execution: {mounts: {evaluation: {/shared/cache: /cache}}}
        evaluation: {pre_cmd: mkdir -p /cache/work}
    """
    for container in linted.containers if linted.executor == "slurm" else ():
        mounts = container.owner.mounts if container.owner else []
        reported: set[object] = set()
        for path, is_certain in _written_paths(container):
            mount, folder = mount_of(path, mounts), "/".join(path.split("/")[:2])
            if mount and mount.read_only and mount not in reported:
                reported.add(mount)
                message = f"the job writes to {path}, but {mount.container} is mounted read-only"
                yield Hit(mount.at or path.at(), message, "remove `:ro`, or write elsewhere").as_warning_if(
                    not is_certain
                )
            is_lost = linted.is_unmounted(path, mounts) and not (IMAGE_FOLDERS.match(path) or inside_name(path, mounts))
            if linted.template_name and container.owner and is_lost and folder not in reported:
                reported.add(folder)
                message = f"the job writes to {path}, but nothing is mounted at {folder}"
                yield Hit(path.at(), message, "mount a folder there").as_warning_if(not is_certain)


def _written_paths(container: Container) -> Iterator[tuple[Text, bool]]:
    """Each path, and whether the job certainly writes to it."""
    yield from ((sink.path, True) for sink in container.effects.files.values() if sink.path)
    for call in container.effects.calls:
        targets = call.words[-1:] if call.program in ("cp", "mv", "ln") else []
        yield from ((word, True) for word in (call.words[1:] if call.program in ("mkdir", "touch") else targets))
    if "HF_HUB_OFFLINE" not in container.env_vars:
        literals = ((name, it.value) for name, it in container.env_vars.items() if it.prefix == "lit")
        yield from ((value, False) for name, value in literals if _WRITTEN_VARIABLE.fullmatch(name))


@rule("shared-cache", "warning", "evaluation")
def shared_cache(linted: LintedConfig) -> Iterator[Hit]:
    """Harnesses reuse the responses, deliverables and results that they find in their folders. If such a folder
    outlives the job, a second run is not a second sample, and the next model gets this model's answers. Only /results
    belongs to one job.

    Before:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config:
              target: {api_endpoint: {adapter_config: {use_caching: true, caching_dir: /cache/responses}}}
    After:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config:
              target: {api_endpoint: {adapter_config: {use_caching: true}}}
    """
    for job in linted.config.jobs:
        for what, path, at in _state_folders(linted, job):
            mount = mount_of(path, job.mounts)
            # A part that only the job knows, such as its id, makes the folder its own.
            if mount and not mount.read_only and is_known(path) and "$" not in path:
                message = f"{path} outlives the job, so the next run or model would reuse {what} in it"
                yield Hit(at, message, f"use a folder under {RESULTS_DIR}, which each job has to itself")
        for mount in (mount for mount in job.mounts if is_under(mount.container, RESULTS_DIR) and not mount.read_only):
            message = f"this mount replaces {mount.container}, so all runs share that folder"
            yield Hit(mount.at or job.node.at, message, "mount it elsewhere")


def _state_folders(linted: LintedConfig, job: JobConfig) -> Iterator[tuple[str, str, Position]]:
    adapter, extra = job.endpoint.get("adapter_config"), job.params.get("extra")
    for path, node in adapter.walk() if adapter.get("use_caching").value is not False else ():
        if path[-1:] and path[-1] in _CACHE_KEYS and node.text:
            yield "the cached responses", node.text, node.at
    if (cache := extra.get("cache", "cache_dir")).text and extra.get("cache", "enabled").value is not False:
        yield "the cached responses", cache.text, cache.at
    results = [job.evaluator_config.get("config", "output_dir").text]
    results += [variable.value for name, variable in job.env_vars.items() if name == "JOB_RESULTS"]
    yield from (("the results", folder, folder.at()) for folder in results)
    for run in (run for run in linted.gym_calls if run.job is job and run.collects and run.generates):
        for kind, _, setting in run.outputs:
            yield f"the {kind}", str(setting.value), setting.value_at
