"""The settings of the suite's benchmarks."""

import json
from collections.abc import Iterator

from nelcraft.config.tree import Node
from nelcraft.launcher.lint.rule import Hit, rule
from nelcraft.launcher.lint.subject import Subject

_REPEATS_KEYS = ("num_repeats", "n_samples")
_IGNORED_BY_NEMO_SKILLS = ("request_timeout", "max_retries")


@rule("benchmark-variant", "warning", "evaluation")
def benchmark_variant(subject: Subject) -> Iterator[Hit]:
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
    for benchmark, job in subject.benchmark_jobs:
        extra = job.params.get("extra")
        arguments, prompt, split = (extra.get(key) for key in ("args", "prompt_config", "dataset_split"))
        words = [*arguments.text.lower().split(), f"++prompt_config={prompt.text}"]
        is_settled = arguments.present or (subject.is_complete and not benchmark.argument_is_default)
        is_readable = all(setting.known or setting.value is None for setting in (arguments, prompt))
        if benchmark.argument and is_settled and is_readable and benchmark.argument.lower() not in words:
            message = f"{benchmark.title} runs without `{benchmark.argument}`, so its score is not the usual one"
            yield Hit(job.place(arguments), message, "add it to `params.extra.args`")
        if benchmark.split and split.present and (split.known or split.value is None) and split.text != benchmark.split:
            yield Hit(
                split.at, f"{benchmark.title} is usually scored on a different split", f"write `{benchmark.split}`"
            )


@rule("benchmark-key", "warning", "evaluation")
def benchmark_key(subject: Subject) -> Iterator[Hit]:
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
    for benchmark, job in subject.benchmark_jobs if subject.is_complete else ():
        if benchmark.gated and not job.env_vars.keys() & {"HF_TOKEN", "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"}:
            message = f"the data of {benchmark.title} is gated, and the job gets no HF_TOKEN"
            yield Hit(job.place(), message, "add `HF_TOKEN: host:HF_TOKEN` under `env_vars`")
        has_key = job.endpoint.get("api_key_name").value is not None or "OPENAI_API_KEY" in job.env_vars
        if benchmark.harness == "nemo_skills" and not has_key:
            fix = "set `target.api_endpoint.api_key_name`, and declare that variable; for a deployment, use `lit:dummy`"
            yield Hit(job.place(), "nemo-skills needs a key for the model, even if the server ignores it", fix)


@rule("benchmark-repeats", "warning", "evaluation")
def benchmark_repeats(subject: Subject) -> Iterator[Hit]:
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
    for benchmark, job in subject.benchmark_jobs:
        key, usual = benchmark.repeats_key, benchmark.repeats
        repeats = job.params.get("extra", key)
        other = job.own_params.get("extra", next(name for name in _REPEATS_KEYS if name != key))
        is_too_few = (repeats.whole_number or usual) < usual or (repeats.value is None and subject.is_complete)
        if repeats.known and not str(repeats.value).lstrip("-").isdecimal():
            yield Hit(repeats.at, f"`{key}` must be a whole number", severity="error")
        elif other.present:
            yield Hit(other.key_at, f"{benchmark.title} ignores `{other.key}`", f"write `{key}`")
        elif is_too_few and usual > 1:
            message = f"{benchmark.title} is usually run with {usual} repeats, and is noisier with fewer"
            yield Hit(job.place(repeats), message, f"set `params.extra.{key}: {usual}`", severity="note")


@rule("benchmark-parallelism", "warning", "evaluation")
def benchmark_parallelism(subject: Subject) -> Iterator[Hit]:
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
    for benchmark, job in subject.benchmark_jobs:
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
def benchmark_limits(subject: Subject) -> Iterator[Hit]:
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
    for benchmark, job in subject.benchmark_jobs:
        for key, default in benchmark.short_defaults.items() if subject.is_complete else ():
            if not job.params.get(key).present:
                message = f"{benchmark.title} keeps its default `{key}` of {default}, which is too low for reasoning"
                yield Hit(job.place(), message, f"set `params.{key}`")
        for key in _IGNORED_BY_NEMO_SKILLS if benchmark.harness == "nemo_skills" else ():
            if job.own_params.get(key).present:
                yield Hit(job.own_params.get(key).key_at, f"nemo-skills ignores `{key}`", "delete it")


@rule("fragile-benchmark", "warning", "evaluation")
def fragile_benchmark(subject: Subject) -> Iterator[Hit]:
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
    for benchmark, job in subject.benchmark_jobs if subject.is_complete else ():
        for path, wanted in Node.of(benchmark.extra, job.node.written).walk():
            given = job.params.get("extra", *path)
            is_relative = wanted.text.startswith("/") and given.known and not given.text.startswith("/")
            if path and not wanted.children and (not given.value or is_relative):
                key = ".".join(path)
                message = f"{benchmark.title} can lose its work without `{key}: {json.dumps(wanted.plain())}`"
                yield Hit(job.place(given), message, "set it under `params.extra`")


@rule("repeated-seed", "warning", "evaluation")
def repeated_seed(subject: Subject) -> Iterator[Hit]:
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
    for benchmark, job in subject.benchmark_jobs:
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
