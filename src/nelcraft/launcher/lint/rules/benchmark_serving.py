"""What the benchmarks other than GDPVal need from the model server."""

import re
from collections.abc import Iterator

from nelcraft.catalog.benchmarks import benchmark_of
from nelcraft.config.text import Position
from nelcraft.launcher.lint.mounts import is_under
from nelcraft.launcher.lint.rule import Hit, rule
from nelcraft.launcher.lint.server_command import vllm_minor_version
from nelcraft.launcher.lint.subject import Subject, served_benchmarks

_NO_IMAGES = re.compile(r"""image["']?\s*[:=]\s*0\b""")
_FIRST_WITH_CUDA_13 = 20


@rule("benchmark-context", "error")
def benchmark_context(subject: Subject) -> Iterator[Hit]:
    """AA-LCR needs 196,608 tokens of context, and SciCode needs 65,536. The server also refuses any request whose
    prompt and `max_new_tokens` together exceed its context.

    Before:
        deployment: {extra_args: --max-model-len 32768}
        evaluation: {tasks: [name: ns_scicode]}
    After:
        deployment: {extra_args: --max-model-len 131072}
        evaluation: {tasks: [name: ns_scicode]}
    """
    for served, at in _contexts(subject):
        for benchmark, _ in subject.benchmark_jobs:
            if benchmark.context and served < benchmark.context:
                message = f"{benchmark.title} needs {benchmark.context:,} tokens of context, but gets {served:,}"
                yield Hit(at, message, "serve a longer context, or leave the benchmark out")
        limits = [
            job.params.get("max_new_tokens")
            for job in subject.config.jobs
            if subject.template_name or benchmark_of(job.name)
        ]
        limits += [entry.get("max_output_tokens") for entry in subject.root.get("gym", "benchmarks").items]
        for limit in (limit for limit in limits if (limit.whole_number or 0) >= served):
            message = f"`{limit.key}` leaves no room for a prompt in {served:,} tokens of context"
            yield Hit(limit.at, message, "lower it, or serve a longer context")


def _contexts(subject: Subject) -> Iterator[tuple[int, Position]]:
    for command in subject.policy_commands:
        if command.context and (written := command.text("context")):
            yield command.context, written.at()
    stated = subject.own_section.get("context_tokens")
    if not subject.config.servers and (stated.whole_number or 0) > 0:
        yield stated.value, stated.at


@rule("benchmark-server", "error")
def benchmark_server(subject: Subject) -> Iterator[Hit]:
    """Benchmarks such as tau2 need a server that parses tool calls, and MMMU-Pro needs one that accepts images.

    Before:
        deployment: {extra_args: --reasoning-parser qwen3}
        evaluation: {tasks: [name: tau2_bench_telecom]}
    After:
        deployment: {extra_args: --reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser hermes}
        evaluation: {tasks: [name: tau2_bench_telecom]}
    """
    for command in subject.policy_commands:
        limits = " ".join(command.flags.get("limit-mm-per-prompt", ()))
        for benchmark in served_benchmarks(subject):
            if benchmark.tools and command.missing_tool_flags and subject.is_complete:
                message = f"the server does not parse tool calls, which {benchmark.title} needs"
                yield Hit(command.at, message, f"add {' and '.join(command.missing_tool_flags)}")
            is_text_only = "language-model-only" in command.flags or subject.model.facts.vision is False
            if benchmark.vision and (is_text_only or _NO_IMAGES.search(limits)):
                message = f"the server does not accept images, which {benchmark.title} needs"
                yield Hit(command.at, message, "serve a vision model with images enabled, or leave the benchmark out")


@rule("fragile-deployment", "warning")
def fragile_deployment(subject: Subject) -> Iterator[Hit]:
    """On Slurm, each benchmark is a job with its own server. With `hf_model_handle` and no shared cache, each job
    downloads the model while it holds its GPUs. With the home folder mounted, which is the default, each job fails if
    `~/.cache` is a link.

    Before:
        execution: {mounts: {mount_home: true}}
        evaluation: {tasks: [name: ns_ifbench]}
    After:
        execution: {mounts: {mount_home: false}}
        evaluation: {tasks: [name: ns_ifbench]}
    """
    if subject.executor != "slurm" or not subject.config.servers or not subject.benchmark_jobs:
        return
    home, handle = (
        subject.root.get("execution", "mounts", "mount_home"),
        subject.root.get("deployment", "hf_model_handle"),
    )
    if home.value is True and subject.is_complete:
        message = "the home folder is mounted, so the server fails if ~/.cache is a link to elsewhere"
        yield Hit(home.at, message, "set `execution.mounts.mount_home: false`")
    server = subject.config.servers[0]
    cache = server.env_vars.get("HF_HOME")
    if handle.text and not (cache and any(is_under(cache.value, mount.container) for mount in server.mounts)):
        yield Hit(
            handle.key_at,
            "each job may download the model while it holds its GPUs",
            "use `checkpoint_path`, or put HF_HOME on a mount",
        )


@rule("cuda-version", "error")
def cuda_version(subject: Subject) -> Iterator[Hit]:
    """NVFP4 on B300 or GB300 needs CUDA 13. Up to vLLM 0.19 that is in the `-cu130` images, and from 0.20 in the plain
    ones. Lint takes the format from the model's name, and the GPU from the partition, `gres` and the sbatch flags.

    Before:
        execution: {partition: gb300}
        deployment: {image: "vllm/vllm-openai:v0.19.1", checkpoint_path: /models/acme-nvfp4}
    After:
        execution: {partition: gb300}
        deployment: {image: "vllm/vllm-openai:v0.19.1-cu130", checkpoint_path: /models/acme-nvfp4}
    """
    execution = subject.root.get("execution")
    hardware = str([execution.get(key).plain() for key in ("partition", "gres", "sbatch_extra_flags")])
    for server in subject.config.servers if "b300" in hardware.lower() else ():
        model = " ".join(
            server.node.get(key).text for key in ("checkpoint_path", "hf_model_handle", "served_model_name")
        )
        image = server.node.get("image")
        version = vllm_minor_version(image.text)
        if "fp4" in model.lower() and version and version < _FIRST_WITH_CUDA_13 and "cu13" not in image.text:
            message = "this image is built for CUDA 12, which has no NVFP4 kernels for B300 or GB300"
            yield Hit(image.at, message, "use its `-cu130` tag, or vLLM 0.20 or later")
