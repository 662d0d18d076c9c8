"""Whether the model server fits the rest of the config."""

import re
from collections.abc import Iterator

from nelcraft.checkpoints import limits
from nelcraft.config.text import is_known
from nelcraft.launcher.lint.containers import inside_name, mount_advice
from nelcraft.launcher.lint.footnotes import node_size
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import Hit, line_of, rule
from nelcraft.launcher.lint.rules.gdpval import too_few_cpus
from nelcraft.launcher.lint.server_command import PARALLEL_FLAGS, vllm_minor_version

_FIRST_WITHOUT_RAY = 19
_SERVER_SETTINGS = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size", "gpu_memory_utilization")


@rule("served-name", "error", "deployment")
def served_name(linted: LintedConfig) -> Iterator[Hit]:
    """Requests ask for the model by `served_model_name`, and are sent to `port`. A server that was started with another
    name answers each of them with 404, and one that listens on another port is never found.

    Before:
        command: vllm serve /checkpoint --port 8000
    After:
        command: vllm serve /checkpoint --port 8000 --served-model-name ${deployment.served_model_name}
    """
    for command in linted.server_commands:
        wanted = command.server.node.get("served_model_name")
        names = command.flags.get("name")
        fix = (
            f"write `{command.engine.flags.get('name', ['--served-model-name'])[0]} ${{deployment.served_model_name}}`"
        )
        if names and wanted.known and all(map(is_known, names)) and str(wanted.value) not in " ".join(names).split():
            message = f"the server calls the model `{names[0]}`, but requests ask for `{wanted.value}`"
            yield Hit(names[0].at(), message, fix)
        is_named_by_path = names is None and command.engine.name == "vllm" and command.sees_all
        if is_named_by_path and wanted.present and command.text("model") not in (None, wanted.value):
            yield Hit(command.at, "the server is not given the model's name, so it answers every request with 404", fix)
        port, given = command.server.node.get("port"), command.text("port")
        if given and port.known and given != str(port.value):
            message = f"the server listens on port {given}, but the launcher expects port {port.value}"
            yield Hit(given.at(), message, "write `--port ${deployment.port}`")
    for run in linted.gym_calls:
        asked = run.get("policy_model_name")
        for names in filter(None, (command.flags.get("name") for command in linted.policy_commands)):
            is_its_own = asked and asked.value != run.job.endpoint.get("model_id").value
            if asked and is_its_own and asked.known and all(map(is_known, names)) and str(asked.value) not in names:
                message = f"Gym asks for the model `{asked.value}`, but the server calls it `{names[0]}`"
                yield Hit(asked.value_at, message, "write `{{target.api_endpoint.model_id}}`")


@rule("gpu-count", "error")
def gpu_count(linted: LintedConfig) -> Iterator[Hit]:
    """The server needs as many GPUs as the product of its parallel sizes. With fewer, it fails after waiting in the
    queue. With more, the rest are idle but still charged, which is a warning. `gres` is `gpu:8` unless you set it.

    Before:
        execution: {gres: "gpu:4"}
        deployment: {tensor_parallel_size: 8}
    After:
        execution: {gres: "gpu:8"}
        deployment: {tensor_parallel_size: 8}
    """
    execution = linted.root.get("execution")
    nodes, instances = execution.get("num_nodes"), execution.get("num_instances")
    if linted.executor != "slurm" or not (isinstance(nodes.value, int) and isinstance(instances.value, int)):
        return
    if instances.value < 1 or nodes.value % instances.value:
        yield Hit(instances.at, "`num_nodes` must be a multiple of `num_instances`", "change one of the two")
        return
    request = execution.get("gpus_per_node") if execution.get("gpus_per_node").known else execution.get("gres")
    per_node = re.fullmatch(r"(?:.*gpu:(?:[\w.-]+:)?)?(\d+)(?:,.*)?", str(request.value))
    if not (per_node and linted.is_complete):
        return
    for command in linted.policy_commands:
        needed, requested = command.gpus, int(per_node[1]) * nodes.value // instances.value
        if needed is not None and needed != requested:
            sizes = [size for flag in PARALLEL_FLAGS if (size := command.text(flag)) and size != "1"]
            at = sizes[-1].at() if sizes else request.at
            message = f"the job requests {requested} GPUs for a server that uses {needed}"
            hit = Hit(
                at, message, "make `gres` and the parallel sizes agree", f"the request is at {line_of(request.at, at)}"
            )
            yield hit.as_warning_if(needed < requested)


@rule("node-capacity", "warning")
def node_capacity(linted: LintedConfig) -> Iterator[Hit]:
    """The weights must fit in the memory of the server's GPUs. Gym also runs no more GDPVal tasks at once than the job
    has CPUs. The size of a node comes from the comment that `nelcraft new` wrote from the site profile, and from the
    job's sbatch flags.

    Before:
        execution: {sbatch_extra_flags: {cpus-per-task: 8}}
    After:
        execution: {sbatch_extra_flags: {cpus-per-task: 32}}
    """
    node, facts = node_size(linted.root, linted.sources[0].text), linted.model.facts
    weights = facts.weight_bytes or facts.shape.estimated_bytes
    for command in linted.policy_commands:
        shrinks_weights = any("offload" in flag or flag == "quantization" for flag in command.flags)
        problem = command.gpus and limits.weights_problem(weights, command.gpus, node.gpu_memory_gb)
        if problem and not shrinks_weights:
            size = command.text("tensor_parallel")
            yield Hit(size.at() if size else command.at, problem, "raise the tensor or pipeline parallel size")
    yield from too_few_cpus(linted, node.cpus)


@rule("several-nodes", "warning")
def several_nodes(linted: LintedConfig) -> Iterator[Hit]:
    """A vLLM server that spans nodes needs either `--nnodes` with a rank for each node, or Ray. The official vLLM
    images have not included Ray since 0.19.

    Before:
        execution: {num_nodes: 2}
        deployment: {pipeline_parallel_size: 2}
    After:
        execution: {num_nodes: 2}
        deployment:
          pipeline_parallel_size: 2
          command: >-
            ${deployment.base_command} --nnodes 2 --node-rank "$PROC_ID" --master-addr "$MASTER_IP"
            $([ "$PROC_ID" = 0 ] || echo --headless)
    """
    nodes, instances = (linted.root.get("execution", key).value for key in ("num_nodes", "num_instances"))
    spans_nodes = isinstance(nodes, int) and isinstance(instances, int) and nodes // max(instances, 1) > 1
    fix = "run the server on every node with --nnodes, --node-rank and --master-addr, as `nelcraft new` does"
    for command in (each for each in linted.policy_commands if each.engine.nodes_command and each.sees_all):
        node = command.server.node
        scripts = node.get("pre_cmd").text + node.get("command").text
        uses_ray = "ray" in (command.text("distributed-executor-backend"), command.text("data-parallel-backend"))
        uses_ray |= bool(re.search(r"\bray (?:start|symmetric-run)\b", scripts))
        version = vllm_minor_version(node.get("image").text)
        if uses_ray and version and version >= _FIRST_WITHOUT_RAY and not re.search(r"install\b.*\bray\b", scripts):
            yield Hit(node.get("image").at, "the server uses Ray, which this image does not include", fix)
        elif spans_nodes and not uses_ray and not command.flags.keys() & {"nnodes", "n", "data-parallel-address"}:
            message = "the job has several nodes for one server, but nothing connects them"
            yield Hit(linted.root.get("execution", "num_nodes").at, message, fix)


@rule("ignored-setting", "warning", "deployment")
def ignored_setting(linted: LintedConfig) -> Iterator[Hit]:
    """Settings such as `tensor_parallel_size` and `extra_args` work only through the launcher's own command, so a
    custom `command` must pass them on. In the same way, the local executor ignores `execution.mounts.evaluation`.

    Before:
        extra_args: --kv-cache-dtype fp8
        command: vllm serve /checkpoint
    After:
        extra_args: --kv-cache-dtype fp8
        command: vllm serve /checkpoint ${deployment.extra_args}
    """
    used = {target for path, target, _ in linted.config.resolution.references if path[-1:] != ("base_command",)}
    deployment = linted.root.get("deployment")
    for command in linted.policy_commands if ("deployment", "base_command") not in used else ():
        for key in (*_SERVER_SETTINGS, "extra_args"):
            node = deployment.get(key)
            is_set_here = node.known and node.value != "" and node.written.origin().verbatim
            agrees = (
                command.text(key.removesuffix("_size") if key.endswith("_size") else key.replace("_", "-"))
                == str(node.value)
                or node.value == 1
            )
            if is_set_here and ("deployment", key) not in used and not agrees:
                fix = f"pass `${{deployment.{key}}}` in `command`, or delete it"
                yield Hit(node.key_at, f"the custom `command` does not use `{key}`", fix)
    mounts = linted.root.get("execution", "mounts", "evaluation")
    if linted.executor == "local" and mounts.entries:
        yield Hit(mounts.key_at, "the local executor ignores these mounts", "use `extra_docker_args: -v HOST:PATH`")


@rule("host-path", "error", "evaluation.env_vars")
def host_path(linted: LintedConfig) -> Iterator[Hit]:
    """Inside a container, a mounted folder has the path on the right side of its mount, and the checkpoint is
    /checkpoint. The host's path does not exist there. For a variable this is a warning, because it usually costs only a
    cache.

    Before:
        HF_HOME: lit:/shared/cache/hf
    After:
        HF_HOME: lit:/cache/hf
    """
    checked_for_gdpval = {path.setting.at for run in linted.gdpval_runs for path in run.paths}
    for owner in linted.config.jobs_and_servers:
        for name, variable in owner.env_vars.items():
            path, mounts = variable.value, owner.mounts
            is_the_hosts = inside_name(path, mounts) and linted.is_unmounted(path, mounts)
            if variable.prefix == "lit" and is_the_hosts and path.at() not in checked_for_gdpval:
                message = f"{name} is a path on the host, which does not exist in the container"
                yield Hit(path.at(), message, mount_advice(path, mounts), severity="warning")
    # On this machine, a server runs without a container.
    for command in linted.server_commands if linted.executor == "slurm" and not linted.is_for_this_machine else ():
        mounts = command.server.mounts
        for flag, path in ((flag, words[0]) for flag, words in command.flags.items() if words):
            is_surely_outside = inside_name(path, mounts) or (
                flag == "model" and not path.startswith(("/opt", "/model"))
            )
            if is_surely_outside and linted.is_unmounted(path, mounts):
                fix = "set `checkpoint_path`" if path == "/checkpoint" else mount_advice(path, mounts)
                yield Hit(path.at(), f"{path} is not mounted in the server's container", fix)
