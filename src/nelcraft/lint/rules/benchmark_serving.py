"""The model server, against what the benchmarks beside GDPVal need of it."""

import re
from collections.abc import Iterator

from nelcraft.lint.benchmark_jobs import benchmark_jobs, whole_number
from nelcraft.lint.rule import Hit, rule
from nelcraft.lint.subject import Subject

_NO_IMAGES = re.compile(r"""image["']?\s*[:=]\s*0\b""")
_VLLM_IMAGE = re.compile(r"vllm-openai[:+_-]v?0\.(\d+)")
_FIRST_WITH_CUDA_13 = 20


@rule("benchmark-context", "error")
def benchmark_context(subject: Subject) -> Iterator[Hit]:
    """AA-LCR needs 196,608 tokens of context and SciCode 65,536. The server refuses a request whose prompt and
    `max_new_tokens` do not fit.

    Before:
        deployment: {extra_args: --max-model-len 32768}
        evaluation: {tasks: [name: ns_scicode]}
    After:
        deployment: {extra_args: --max-model-len 131072}
        evaluation: {tasks: [name: ns_scicode]}
    """
    for command in subject.policy_commands:
        served, written = command.number("max-model-len"), command.text("max-model-len")
        if not served or not written:
            continue
        for benchmark, job in benchmark_jobs(subject):
            longest = job.params.get("max_new_tokens")
            if benchmark.context and served < benchmark.context:
                message = f"{benchmark.title} needs {benchmark.context:,} tokens of context, but gets {served:,}"
                yield Hit(written.at(), message, "serve more, or leave the benchmark out")
            elif (whole_number(longest) or 0) >= served:
                message = f"`max_new_tokens` leaves no room for a prompt in {served:,} tokens of context"
                yield Hit(longest.at, message, "lower it, or serve more context")


@rule("benchmark-server", "error")
def benchmark_server(subject: Subject) -> Iterator[Hit]:
    """tau2 needs a server that parses tool calls, and MMMU-Pro one that takes images.

    Before:
        deployment: {extra_args: --reasoning-parser qwen3}
        evaluation: {tasks: [name: tau2_bench_telecom]}
    After:
        deployment: {extra_args: --reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser hermes}
        evaluation: {tasks: [name: tau2_bench_telecom]}
    """
    for command in subject.policy_commands:
        limits = " ".join(command.flags.get("limit-mm-per-prompt", ()))
        for benchmark, _ in benchmark_jobs(subject):
            if benchmark.tools and command.missing_tool_flags and subject.is_complete:
                message = f"the server does not parse tool calls, which {benchmark.title} needs"
                yield Hit(command.at, message, f"add {' and '.join(command.missing_tool_flags)}")
            if benchmark.vision and ("language-model-only" in command.flags or _NO_IMAGES.search(limits)):
                message = f"the server takes no images, which {benchmark.title} needs"
                yield Hit(command.at, message, "serve a vision model in full, or leave the benchmark out")


@rule("fragile-deployment", "warning")
def fragile_deployment(subject: Subject) -> Iterator[Hit]:
    """On Slurm each benchmark is a job with its own server. With `hf_model_handle` each may download the model while
    it holds its GPUs. With the home folder mounted, which is the default, each fails if `~/.cache` is a link.

    Before:
        execution: {mounts: {mount_home: true}}
        evaluation: {tasks: [name: ns_ifbench]}
    After:
        execution: {mounts: {mount_home: false}}
        evaluation: {tasks: [name: ns_ifbench]}
    """
    if subject.executor != "slurm" or not subject.config.servers or not any(benchmark_jobs(subject)):
        return
    home, handle = (
        subject.root.get("execution", "mounts", "mount_home"),
        subject.root.get("deployment", "hf_model_handle"),
    )
    if home.value is True and subject.is_complete:
        message = "the home folder is mounted, so the server fails if ~/.cache is a link to elsewhere"
        yield Hit(home.at, message, "set `execution.mounts.mount_home: false`")
    if handle.text:
        yield Hit(handle.key_at, "each job may download the model on its GPUs' time", "give `checkpoint_path`")


@rule("cuda-version", "error")
def cuda_version(subject: Subject) -> Iterator[Hit]:
    """NVFP4 on B300 or GB300 needs CUDA 13: vLLM's `-cu130` images up to 0.19, and the plain ones from 0.20. The
    format is read from the model's name, and the GPU from the partition, `gres` and the flags for sbatch.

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
        version = _VLLM_IMAGE.search(image.text)
        if "fp4" in model.lower() and version and int(version[1]) < _FIRST_WITH_CUDA_13 and "cu13" not in image.text:
            message = "this image is built for CUDA 12, which has no NVFP4 kernels for B300 or GB300"
            yield Hit(image.at, message, "take its `-cu130` tag, or vLLM 0.20 or later")
