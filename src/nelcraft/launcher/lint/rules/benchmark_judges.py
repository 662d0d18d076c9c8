"""The judges and user simulators of the suite's benchmarks."""

import re
from collections.abc import Iterator

from nelcraft.catalog.benchmarks import KEY_VARIABLES, ROLES, Benchmark, SecondModel
from nelcraft.checkpoints import limits
from nelcraft.config.launcher import JobConfig
from nelcraft.config.plain_values import CHAT_ROUTE
from nelcraft.launcher.lint.findings import Severity
from nelcraft.launcher.lint.rule import Hit, rule
from nelcraft.launcher.lint.subject import Subject


@rule("second-model", "error", "evaluation")
def second_model(subject: Subject) -> Iterator[Hit]:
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
    for benchmark, job in subject.benchmark_jobs:
        if role := benchmark.second_model:
            yield from _second_models_route(benchmark, job, role)
            if subject.is_complete and (hit := _second_models_gap(benchmark, job, role)):
                yield hit


def _second_models_gap(benchmark: Benchmark, job: JobConfig, role: SecondModel) -> Hit | None:
    model = job.params.get("extra", role)
    if lacking := [f"`{key}`" for key in ("url", "model_id") if model.get(key).value is None]:
        message = f"the {ROLES[role]} of {benchmark.title} has no {' and no '.join(lacking)} in this config"
        # NVIDIA's host does answer those who have a key for it.
        severity: Severity = "warning" if benchmark.has_default_model else "error"
        return Hit(job.place(), message, f"set {' and '.join(lacking)} under `params.extra.{role}`", None, severity)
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
def judge_sampling(subject: Subject) -> Iterator[Hit]:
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
    for benchmark, job in subject.benchmark_jobs:
        judge = job.params.get("extra", "judge")
        fields = benchmark.second_model_fields if subject.is_complete else {}
        fields = fields | {
            key: node.value for key, node in judge.entries.items() if isinstance(node.value, int | float)
        }
        problem = limits.judge_sampling_problem(
            judge.get("model_id").text, fields.get("temperature"), fields.get("top_p")
        )
        if problem and benchmark.harness == "nemo_skills" and benchmark.second_model:
            yield Hit(judge.key_at, problem, f"set the judge's `temperature: 0` and `top_p: {limits.SKILLS_TOP_P}`")
