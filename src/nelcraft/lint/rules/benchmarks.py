"""The entries of the benchmarks beside GDPVal."""

from collections.abc import Iterator

from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES, Benchmark, SecondModel
from nelcraft.config.launcher import RESULTS_DIR, JobConfig
from nelcraft.lint.benchmark_jobs import benchmark_jobs, own_params, place, whole_number
from nelcraft.lint.findings import Severity
from nelcraft.lint.rule import Hit, rule
from nelcraft.lint.subject import Subject

_CHAT_ROUTE = "/chat/completions"
_REPEATS_KEYS = ("num_repeats", "n_samples")
_IGNORED_BY_NEMO_SKILLS = ("request_timeout", "max_retries")


@rule("benchmark-variant", "warning", "evaluation")
def benchmark_variant(subject: Subject) -> Iterator[Hit]:
    """With another prompt or split, a benchmark still gives a score, but not the one that others quote under its name.
    `args` replaces the task's own, and with them AA-Omniscience's `++parse_reasoning=False`.

    Before:
        tasks:
          - name: ns_mmlu_pro
    After:
        tasks:
          - name: ns_mmlu_pro
            nemo_evaluator_config:
              config: {params: {extra: {args: ++prompt_config=eval/aai/mcq-10choices-boxed}}}
    """
    for benchmark, job in benchmark_jobs(subject):
        extra = job.params.get("extra")
        arguments, prompt, split = (extra.get(key) for key in ("args", "prompt_config", "dataset_split"))
        words = [*arguments.text.lower().split(), f"++prompt_config={prompt.text}"]
        is_settled = arguments.present or (subject.is_complete and not benchmark.argument_is_default)
        is_readable = all(setting.known or setting.value is None for setting in (arguments, prompt))
        if benchmark.argument and is_settled and is_readable and benchmark.argument.lower() not in words:
            message = f"{benchmark.title} runs without `{benchmark.argument}`, so its score is not the usual one"
            yield Hit(place(job, arguments), message, "add it to `params.extra.args`")
        if benchmark.split and split.present and (split.known or split.value is None) and split.text != benchmark.split:
            yield Hit(split.at, f"{benchmark.title} is usually scored on another split", f"write `{benchmark.split}`")


@rule("second-model", "error", "evaluation")
def second_model(subject: Subject) -> Iterator[Hit]:
    """HLE, AA-LCR, AA-Omniscience and AIME need a judge, and tau2 a user simulator. Left out, it is a host of NVIDIA's
    or none at all, which shows only after the GPUs have done their work. Its `api_key` names a declared variable.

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
    for benchmark, job in benchmark_jobs(subject):
        if role := benchmark.second_model:
            yield from _second_models_route(benchmark, job, role)
            if subject.is_complete and (hit := _second_models_gap(benchmark, job, role)):
                yield hit


def _second_models_gap(benchmark: Benchmark, job: JobConfig, role: SecondModel) -> Hit | None:
    model = job.params.get("extra", role)
    if lacking := [f"`{key}`" for key in ("url", "model_id") if model.get(key).value is None]:
        message = f"the {ROLES[role]} of {benchmark.title} has no {' and no '.join(lacking)} of yours"
        # NVIDIA's host does answer those who have a key for it.
        severity: Severity = "warning" if benchmark.has_default_model else "error"
        return Hit(place(job), message, f"set {' and '.join(lacking)} under `params.extra.{role}`", None, severity)
    is_default_key_set = benchmark.has_default_key and KEY_VARIABLES[role] in job.env_vars
    if model.get("api_key").value is None and not is_default_key_set:
        fix = f"set `api_key: {KEY_VARIABLES[role]}`, and declare that variable under `env_vars`"
        return Hit(model.key_at, f"the {ROLES[role]} of {benchmark.title} gets no key", fix, severity="warning")
    return None


def _second_models_route(benchmark: Benchmark, job: JobConfig, role: SecondModel) -> Iterator[Hit]:
    model = job.params.get("extra", role)
    url = model.get("url")
    if not url.known or not url.text.startswith("http"):
        return
    is_full = url.text.rstrip("/").endswith(_CHAT_ROUTE)
    if benchmark.harness == "simple_evals" and is_full != (model.get("backend").value == "generic"):
        message = "the `generic` backend takes the judge's full URL, and the default one takes it up to /v1"
        yield Hit(url.at, message, f"{'remove' if is_full else 'add'} {_CHAT_ROUTE}")
    elif benchmark.harness == "tau2_bench" and not is_full:
        message = "tau2 is documented to take the simulator's full URL, though release 26.03 takes this one too"
        yield Hit(url.at, message, f"add {_CHAT_ROUTE}", severity="note")


@rule("benchmark-key", "warning", "evaluation")
def benchmark_key(subject: Subject) -> Iterator[Hit]:
    """GPQA's data is gated, so its job needs `HF_TOKEN`. nemo-skills needs a key for the model under test, even when
    the server ignores keys.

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
    for benchmark, job in benchmark_jobs(subject) if subject.is_complete else ():
        if benchmark.gated and not job.env_vars.keys() & {"HF_TOKEN", "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"}:
            message = f"the data of {benchmark.title} is gated, and the job gets no HF_TOKEN"
            yield Hit(place(job), message, "add `HF_TOKEN: host:HF_TOKEN` under `env_vars`")
        has_key = job.endpoint.get("api_key_name").value is not None or "OPENAI_API_KEY" in job.env_vars
        if benchmark.harness == "nemo_skills" and not has_key:
            fix = "set `target.api_endpoint.api_key_name`, and declare that variable; `lit:dummy` does for a deployment"
            yield Hit(place(job), "nemo-skills needs a key for the model, even one that the server ignores", fix)


@rule("benchmark-repeats", "warning", "evaluation")
def benchmark_repeats(subject: Subject) -> Iterator[Hit]:
    """nemo-skills counts repeats in `num_repeats`, and the other harnesses in `n_samples`. Each ignores the other's
    key. Fewer repeats than usual, which is a note, leave a small loss hidden in noise.

    Before:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config: {config: {params: {extra: {n_samples: 5}}}}
    After:
        tasks:
          - name: ns_ifbench
            nemo_evaluator_config: {config: {params: {extra: {num_repeats: 5}}}}
    """
    for benchmark, job in benchmark_jobs(subject):
        key, usual = benchmark.repeats_key, benchmark.repeats
        repeats = job.params.get("extra", key)
        other = own_params(job).get("extra", next(name for name in _REPEATS_KEYS if name != key))
        is_too_few = (whole_number(repeats) or usual) < usual or (repeats.value is None and subject.is_complete)
        if other.present:
            yield Hit(other.key_at, f"{benchmark.title} ignores `{other.key}`", f"write `{key}`")
        elif is_too_few and usual > 1:
            message = f"{benchmark.title} is usually run with {usual} repeats, and is noisier with fewer"
            yield Hit(place(job, repeats), message, f"set `params.extra.{key}: {usual}`", severity="note")


@rule("benchmark-parallelism", "warning", "evaluation")
def benchmark_parallelism(subject: Subject) -> Iterator[Hit]:
    """AA-LCR's long prompts exhaust the server's cache above 32 requests at once, and SciCode is run at 8. nemo-skills
    divides `parallelism` among the repeats, but gives each at least one request.

    Before:
        tasks:
          - name: ns_scicode
            nemo_evaluator_config: {config: {params: {parallelism: 128}}}
    After:
        tasks:
          - name: ns_scicode
            nemo_evaluator_config: {config: {params: {parallelism: 8}}}
    """
    for benchmark, job in benchmark_jobs(subject):
        setting = job.params.get("parallelism")
        asked, repeats = whole_number(setting), whole_number(job.params.get("extra", "num_repeats"))
        if asked and benchmark.most_parallel and asked > benchmark.most_parallel:
            message = f"{benchmark.title} takes at most {benchmark.most_parallel} requests at once, not {asked}"
            fix = f"give this task `parallelism: {benchmark.most_parallel}`"
            yield Hit(place(job, own_params(job).get("parallelism")), message, fix)
        elif asked and repeats and benchmark.harness == "nemo_skills" and asked < repeats:
            message = f"each repeat of {benchmark.title} gets one request, so {repeats} run at once, not {asked}"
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
    for benchmark, job in benchmark_jobs(subject):
        for key, default in benchmark.short_defaults.items() if subject.is_complete else ():
            if not job.params.get(key).present:
                message = f"{benchmark.title} keeps its `{key}` of {default}, which is too short for reasoning"
                yield Hit(place(job), message, f"set `params.{key}`")
        for key in _IGNORED_BY_NEMO_SKILLS if benchmark.harness == "nemo_skills" else ():
            if own_params(job).get(key).present:
                yield Hit(own_params(job).get(key).key_at, f"nemo-skills ignores `{key}`", "delete it")


@rule("shared-cache", "warning", "evaluation")
def shared_cache(subject: Subject) -> Iterator[Hit]:
    """The adapter replays the responses in its cache. In a folder that outlives the job, a second run is no second
    sample, and a model of the same name gets the other's answers.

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
    for _, job in benchmark_jobs(subject):
        adapter = job.endpoint.get("adapter_config")
        folder = adapter.get("caching_dir")
        is_mounted = any(f"{folder.text}/".startswith(f"{mount.container.rstrip('/')}/") for mount in job.mounts)
        if folder.text and is_mounted and adapter.get("use_caching").value is not False:
            fix = f"delete it; the default is under {RESULTS_DIR}, which each job has to itself"
            yield Hit(folder.at, "later runs would replay the responses that are cached here", fix)
