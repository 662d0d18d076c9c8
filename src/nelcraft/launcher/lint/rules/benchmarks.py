"""The suite's benchmarks: their settings, their judges and user simulators, and what they need from the server."""

import json
import re
from collections.abc import Iterator

from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES, Benchmark, SecondModel, benchmark_of
from nelcraft.checkpoints import limits
from nelcraft.config.inputs import CHAT_ROUTE
from nelcraft.config.launcher import JobConfig
from nelcraft.config.text import Position
from nelcraft.config.tree import Node
from nelcraft.launcher.lint.containers import is_under
from nelcraft.launcher.lint.findings import Severity
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.rule import Hit, rule
from nelcraft.launcher.lint.server_command import vllm_minor_version

_REPEATS_KEYS = ("num_repeats", "n_samples")
_IGNORED_BY_NEMO_SKILLS = ("request_timeout", "max_retries")
_NO_IMAGES = re.compile(r"""image["']?\s*[:=]\s*0\b""")
_FIRST_WITH_CUDA_13 = 20


@rule("benchmark-variant", "warning", "evaluation")
def benchmark_variant(linted: LintedConfig) -> Iterator[Hit]:
    """With another prompt or split, a benchmark still gives a score, but not the one that others quote under its name.
    Setting `args` replaces the entry's default arguments, which for AA-Omniscience include `++parse_reasoning=False`.

    Before:
        tasks:
          - name: ns_mmlu_pro
    After:
        tasks:
          - name: ns_mmlu_pro
            nemo_evaluator_config:
              config: {params: {extra: {args: ++prompt_config=eval/aai/mcq-10choices-boxed}}}
    """
    for benchmark, job in linted.benchmark_jobs:
        extra = job.params.get("extra")
        arguments, prompt, split = (extra.get(key) for key in ("args", "prompt_config", "dataset_split"))
        words = [*arguments.text.lower().split(), f"++prompt_config={prompt.text}"]
        is_settled = arguments.present or (linted.is_complete and not benchmark.argument_is_default)
        is_readable = all(setting.known or setting.value is None for setting in (arguments, prompt))
        if benchmark.argument and is_settled and is_readable and benchmark.argument.lower() not in words:
            message = f"{benchmark.title} runs without `{benchmark.argument}`, so its score is not the usual one"
            yield Hit(job.place(arguments), message, "add it to `params.extra.args`")
        if benchmark.split and split.present and (split.known or split.value is None) and split.text != benchmark.split:
            message = f"{benchmark.title} is usually scored on a different split"
            yield Hit(split.at, message, f"write `{benchmark.split}`")


@rule("benchmark-key", "warning", "evaluation")
def benchmark_key(linted: LintedConfig) -> Iterator[Hit]:
    """Some data sets, such as GPQA's, are gated, so the job needs `HF_TOKEN`. nemo-skills also needs a key for the
    model under test, even when the server ignores keys.

    Before:
        env_vars: {POLICY_API_KEY: "lit:dummy"}
        nemo_evaluator_config: {target: {api_endpoint: {api_key_name: null}}}
        tasks:
          - name: ns_mmmu_pro
    After:
        env_vars: {POLICY_API_KEY: "lit:dummy"}
        nemo_evaluator_config: {target: {api_endpoint: {api_key_name: POLICY_API_KEY}}}
        tasks:
          - name: ns_mmmu_pro
    """
    for benchmark, job in linted.benchmark_jobs if linted.is_complete else ():
        if benchmark.gated and not job.env_vars.keys() & {"HF_TOKEN", "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"}:
            message = f"the data of {benchmark.title} is gated, and the job gets no HF_TOKEN"
            yield Hit(job.place(), message, "add `HF_TOKEN: host:HF_TOKEN` under `env_vars`")
        has_key = job.endpoint.get("api_key_name").value is not None or "OPENAI_API_KEY" in job.env_vars
        if benchmark.harness == "nemo_skills" and not has_key:
            fix = "set `target.api_endpoint.api_key_name`, and declare that variable; for a deployment, use `lit:dummy`"
            yield Hit(job.place(), "nemo-skills needs a key for the model, even if the server ignores it", fix)


@rule("benchmark-repeats", "warning", "evaluation")
def benchmark_repeats(linted: LintedConfig) -> Iterator[Hit]:
    """nemo-skills takes the number of repeats from `num_repeats`, and the other harnesses take it from `n_samples`.
    Each ignores the other key. Using fewer repeats than usual is a note, because noise can then hide a small loss.

    Before:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config: {config: {params: {extra: {n_samples: 5}}}}
    After:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config: {config: {params: {extra: {num_repeats: 5}}}}
    """
    for benchmark, job in linted.benchmark_jobs:
        key, usual = benchmark.repeats_key, benchmark.repeats
        repeats = job.params.get("extra", key)
        other = job.own_params.get("extra", next(name for name in _REPEATS_KEYS if name != key))
        is_too_few = (repeats.whole_number or usual) < usual or (repeats.value is None and linted.is_complete)
        if repeats.known and not str(repeats.value).lstrip("-").isdecimal():
            yield Hit(repeats.at, f"`{key}` must be a whole number", severity="error")
        elif other.present:
            yield Hit(other.key_at, f"{benchmark.title} ignores `{other.key}`", f"write `{key}`")
        elif is_too_few and usual > 1:
            message = f"{benchmark.title} is usually run with {usual} repeats, and is noisier with fewer"
            yield Hit(job.place(repeats), message, f"set `params.extra.{key}: {usual}`", severity="note")


@rule("benchmark-parallelism", "warning", "evaluation")
def benchmark_parallelism(linted: LintedConfig) -> Iterator[Hit]:
    """AA-LCR's long prompts exhaust the server's cache above 32 requests at once, and SciCode is normally run with 8.
    nemo-skills divides `parallelism` among the repeats, but gives each repeat at least one request.

    Before:
        tasks:
          - name: ns_scicode
            nemo_evaluator_config: {config: {params: {parallelism: 128}}}
    After:
        tasks:
          - name: ns_scicode
            nemo_evaluator_config: {config: {params: {parallelism: 8}}}
    """
    for benchmark, job in linted.benchmark_jobs:
        setting = job.params.get("parallelism")
        asked, repeats = setting.whole_number, job.params.get("extra", "num_repeats").whole_number
        if asked and benchmark.most_parallel and asked > benchmark.most_parallel:
            message = f"{benchmark.title} allows at most {benchmark.most_parallel} requests at once, not {asked}"
            fix = f"give this entry `parallelism: {benchmark.most_parallel}`"
            yield Hit(job.place(job.own_params.get("parallelism")), message, fix)
        elif asked and repeats and benchmark.harness == "nemo_skills" and asked < repeats:
            message = f"each repeat gets one request, so {repeats} run at once, not {asked}"
            yield Hit(setting.at, message, "raise `parallelism` to a multiple of `num_repeats`")


@rule("benchmark-limits", "warning", "evaluation")
def benchmark_limits(linted: LintedConfig) -> Iterator[Hit]:
    """By default AIME allows 16,384 tokens and 60 seconds, so a reasoning model's answers are cut off and count as
    wrong. nemo-skills ignores `request_timeout` and `max_retries`.

    Before:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config: {config: {params: {parallelism: 20, request_timeout: 600}}}
    After:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config: {config: {params: {parallelism: 20}}}
    """
    for benchmark, job in linted.benchmark_jobs:
        for key, default in benchmark.short_defaults.items() if linted.is_complete else ():
            if not job.params.get(key).present:
                message = f"{benchmark.title} keeps its default `{key}` of {default}, which is too low for reasoning"
                yield Hit(job.place(), message, f"set `params.{key}`")
        for key in _IGNORED_BY_NEMO_SKILLS if benchmark.harness == "nemo_skills" else ():
            if job.own_params.get(key).present:
                yield Hit(job.own_params.get(key).key_at, f"nemo-skills ignores `{key}`", "delete it")


@rule("fragile-benchmark", "warning", "evaluation")
def fragile_benchmark(linted: LintedConfig) -> Iterator[Hit]:
    """By default, one empty answer ends a tau2 job with no result. Its cache is also inside the container, so a resumed
    job starts again from nothing.

    Before:
        tasks:
          - name: tau2_bench_telecom
    After:
        tasks:
          - name: tau2_bench_telecom
            nemo_evaluator_config:
              config: {params: {extra: {skip_failed_samples: true, cache: {cache_dir: /results/native_cache}}}}
    """
    for benchmark, job in linted.benchmark_jobs if linted.is_complete else ():
        for path, wanted in Node.of(benchmark.extra, job.node.written).walk():
            given = job.params.get("extra", *path)
            is_relative = wanted.text.startswith("/") and given.known and not given.text.startswith("/")
            if path and not wanted.children and (not given.value or is_relative):
                key = ".".join(path)
                message = f"{benchmark.title} can lose its work without `{key}: {json.dumps(wanted.plain())}`"
                yield Hit(job.place(given), message, "set it under `params.extra`")


@rule("repeated-seed", "warning", "evaluation")
def repeated_seed(linted: LintedConfig) -> Iterator[Hit]:
    """With one repeat, nemo-skills sends seed 0 with every request. If the server honors it, several entries of one
    benchmark give the same answers, and look more precise than they are.

    Before:
        tasks:
          - name: ns_scicode
          - name: ns_scicode
    After:
        tasks:
          - name: ns_scicode
          - name: ns_scicode
            nemo_evaluator_config: {config: {params: {extra: {args: ++inference.random_seed=1}}}}
    """
    seen: list[object] = []
    for benchmark, job in linted.benchmark_jobs:
        adapter, settings = job.endpoint.get("adapter_config"), job.evaluator_config.plain()
        drops_seed = "seed" in (
            *adapter.get("params_to_rename").entries,
            *(it.text for it in adapter.get("params_to_remove").items),
        )
        if (
            settings in seen
            and benchmark.harness == "nemo_skills"
            and job.params.get("temperature").value != 0
            and not drops_seed
        ):
            message = f"this run of {benchmark.title} sends the same seeds as an earlier one"
            yield Hit(job.place(), message, "give each run its own `++inference.random_seed=N` in `params.extra.args`")
        seen.append(settings)


@rule("second-model", "error", "evaluation")
def second_model(linted: LintedConfig) -> Iterator[Hit]:
    """HLE, AA-LCR, AA-Omniscience and AIME need a judge, and tau2 needs a user simulator. If you leave it out, the job
    uses a host of NVIDIA's or none at all, and you find out only after the GPUs have done their work. Its `api_key` is
    the name of a declared variable.

    Before:
        tasks:
          - name: ns_hle_aa
    After:
        tasks:
          - name: ns_hle_aa
            env_vars: {JUDGE_API_KEY: "host:JUDGE_API_KEY"}
            nemo_evaluator_config:
              config:
                params:
                  extra:
                    judge: {url: "https://judge.example.com/v1", model_id: gpt-5.5, api_key: JUDGE_API_KEY}
    """
    for benchmark, job in linted.benchmark_jobs:
        if role := benchmark.second_model:
            yield from _second_models_route(benchmark, job, role)
            if linted.is_complete and (hit := _second_models_gap(benchmark, job, role)):
                yield hit


def _second_models_gap(benchmark: Benchmark, job: JobConfig, role: SecondModel) -> Hit | None:
    model = job.params.get("extra", role)
    if lacking := [f"`{key}`" for key in ("url", "model_id") if model.get(key).value is None]:
        message = f"the {ROLES[role]} of {benchmark.title} has no {' and no '.join(lacking)} in this config"
        # NVIDIA's host does answer those who have a key for it.
        severity: Severity = "warning" if benchmark.has_default_model else "error"
        return Hit(job.place(), message, f"set {' and '.join(lacking)} under `params.extra.{role}`", severity=severity)
    is_default_key_set = benchmark.has_default_key and KEY_VARIABLES[role] in job.env_vars
    if model.get("api_key").value is None and not is_default_key_set:
        fix = f"set `api_key: {KEY_VARIABLES[role]}`, and declare that variable under `env_vars`"
        return Hit(model.key_at, f"the {ROLES[role]} of {benchmark.title} gets no key", fix, severity="warning")
    return None


def _second_models_route(benchmark: Benchmark, job: JobConfig, role: SecondModel) -> Iterator[Hit]:
    model = job.params.get("extra", role)
    url = model.get("url")
    if not url.known:
        return
    if not url.text.startswith("http"):
        # It may be a variable that holds the address of an auxiliary deployment.
        if not re.match(r"\W*[A-Z_]{2}", url.text):
            yield Hit(url.at, f"the URL of the {ROLES[role]} must start with http:// or https://")
        return
    is_full = url.text.rstrip("/").endswith(CHAT_ROUTE)
    if benchmark.harness == "simple_evals" and is_full != (model.get("backend").value == "generic"):
        message = "the `generic` backend needs the judge's full URL, and the default backend needs it only up to /v1"
        yield Hit(url.at, message, f"{'remove' if is_full else 'add'} {CHAT_ROUTE}")
    elif benchmark.harness == "tau2_bench" and not is_full:
        message = "tau2's documentation asks for the simulator's full URL, although release 26.03 accepts this one"
        yield Hit(url.at, message, f"add {CHAT_ROUTE}", severity="note")


@rule("judge-sampling", "error", "evaluation")
def judge_sampling(linted: LintedConfig) -> Iterator[Hit]:
    """nemo-skills calls a GPT-5 or o-series judge only with temperature 0 and `top_p` 0.95. With anything else it fails
    after all the answers have been generated. AA-LCR's default `top_p` for its judge is 1.0.

    Before:
        tasks:
          - name: ns_aa_lcr
            nemo_evaluator_config: {config: {params: {extra: {judge: {model_id: gpt-5.5}}}}}
    After:
        tasks:
          - name: ns_aa_lcr
            nemo_evaluator_config: {config: {params: {extra: {judge: {model_id: gpt-5.5, top_p: 0.95}}}}}
    """
    for benchmark, job in linted.benchmark_jobs:
        judge = job.params.get("extra", "judge")
        fields = benchmark.second_model_fields if linted.is_complete else {}
        fields = fields | {
            key: node.value for key, node in judge.entries.items() if isinstance(node.value, int | float)
        }
        problem = limits.judge_sampling_problem(
            judge.get("model_id").text, fields.get("temperature"), fields.get("top_p")
        )
        if problem and benchmark.harness == "nemo_skills" and benchmark.second_model:
            yield Hit(judge.key_at, problem, f"set the judge's `temperature: 0` and `top_p: {limits.SKILLS_TOP_P}`")


@rule("benchmark-context", "error")
def benchmark_context(linted: LintedConfig) -> Iterator[Hit]:
    """AA-LCR needs 196,608 tokens of context, and SciCode needs 65,536. The server also refuses any request whose
    prompt and `max_new_tokens` together exceed its context.

    Before:
        deployment: {extra_args: --max-model-len 32768}
        evaluation: {tasks: [name: ns_scicode]}
    After:
        deployment: {extra_args: --max-model-len 131072}
        evaluation: {tasks: [name: ns_scicode]}
    """
    for served, at in _contexts(linted):
        for benchmark, _ in linted.benchmark_jobs:
            if benchmark.context and served < benchmark.context:
                message = f"{benchmark.title} needs {benchmark.context:,} tokens of context, but gets {served:,}"
                yield Hit(at, message, "serve a longer context, or leave the benchmark out")
        token_limits = [
            job.params.get("max_new_tokens")
            for job in linted.config.jobs
            if linted.template_name or benchmark_of(job.name)
        ]
        token_limits += [entry.get("max_output_tokens") for entry in linted.root.get("gym", "benchmarks").items]
        for limit in (limit for limit in token_limits if (limit.whole_number or 0) >= served):
            message = f"`{limit.key}` leaves no room for a prompt in {served:,} tokens of context"
            yield Hit(limit.at, message, "lower it, or serve a longer context")


def _contexts(linted: LintedConfig) -> Iterator[tuple[int, Position]]:
    for command in linted.policy_commands:
        if command.context and (written := command.text("context")):
            yield command.context, written.at()
    stated = linted.own_section.get("context_tokens")
    if not linted.config.servers and (stated.whole_number or 0) > 0:
        yield stated.value, stated.at


@rule("benchmark-server", "error")
def benchmark_server(linted: LintedConfig) -> Iterator[Hit]:
    """Benchmarks such as tau2 need a server that parses tool calls, and MMMU-Pro needs one that accepts images.

    Before:
        deployment: {extra_args: --reasoning-parser qwen3}
        evaluation: {tasks: [name: tau2_bench_telecom]}
    After:
        deployment: {extra_args: --reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser hermes}
        evaluation: {tasks: [name: tau2_bench_telecom]}
    """
    for command in linted.policy_commands:
        media_limits = " ".join(command.flags.get("limit-mm-per-prompt", ()))
        for benchmark in linted.served_benchmarks:
            if benchmark.tools and command.missing_tool_flags and linted.is_complete:
                message = f"the server does not parse tool calls, which {benchmark.title} needs"
                yield Hit(command.at, message, f"add {' and '.join(command.missing_tool_flags)}")
            is_text_only = "language-model-only" in command.flags or linted.model.facts.vision is False
            if benchmark.vision and (is_text_only or _NO_IMAGES.search(media_limits)):
                message = f"the server does not accept images, which {benchmark.title} needs"
                yield Hit(command.at, message, "serve a vision model with images enabled, or leave the benchmark out")


@rule("fragile-deployment", "warning")
def fragile_deployment(linted: LintedConfig) -> Iterator[Hit]:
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
    if linted.executor != "slurm" or not linted.config.servers or not linted.benchmark_jobs:
        return
    home, handle = (
        linted.root.get("execution", "mounts", "mount_home"),
        linted.root.get("deployment", "hf_model_handle"),
    )
    if home.value is True and linted.is_complete:
        message = "the home folder is mounted, so the server fails if ~/.cache is a link to elsewhere"
        yield Hit(home.at, message, "set `execution.mounts.mount_home: false`")
    server = linted.config.servers[0]
    cache = server.env_vars.get("HF_HOME")
    if handle.text and not (cache and any(is_under(cache.value, mount.container) for mount in server.mounts)):
        message = "each job may download the model while it holds its GPUs"
        yield Hit(handle.key_at, message, "use `checkpoint_path`, or put HF_HOME on a mount")


@rule("cuda-version", "error")
def cuda_version(linted: LintedConfig) -> Iterator[Hit]:
    """NVFP4 on B300 or GB300 needs CUDA 13. Up to vLLM 0.19 that is in the `-cu130` images, and from 0.20 in the plain
    ones. Lint takes the format from the model's name, and the GPU from the partition, `gres` and the sbatch flags.

    Before:
        execution: {partition: gb300}
        deployment: {image: "vllm/vllm-openai:v0.19.1", checkpoint_path: /models/acme-nvfp4}
    After:
        execution: {partition: gb300}
        deployment: {image: "vllm/vllm-openai:v0.19.1-cu130", checkpoint_path: /models/acme-nvfp4}
    """
    execution = linted.root.get("execution")
    hardware = str([execution.get(key).plain() for key in ("partition", "gres", "sbatch_extra_flags")])
    for server in linted.config.servers if "b300" in hardware.lower() else ():
        model = " ".join(
            server.node.get(key).text for key in ("checkpoint_path", "hf_model_handle", "served_model_name")
        )
        image = server.node.get("image")
        version = vllm_minor_version(image.text)
        if "fp4" in model.lower() and version and version < _FIRST_WITH_CUDA_13 and "cu13" not in image.text:
            message = "this image is built for CUDA 12, which has no NVFP4 kernels for B300 or GB300"
            yield Hit(image.at, message, "use its `-cu130` tag, or vLLM 0.20 or later")
