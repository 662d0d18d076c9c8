"""Made-up job folders of the suite's benchmarks. tests/suite/test_harnesses.py checks them against real ones."""

import itertools
import json

import yaml

from nelcraft.catalog.benchmarks import BENCHMARKS

_clock = itertools.count(1_800_000_000)


def scores(**values):
    return {"scores": {name: value if isinstance(value, dict) else figure(value) for name, value in values.items()}}


def figure(value, **stats):
    return {"value": value, "stats": stats}


def groups_of(name, value, questions, stats):
    """With the figures that a careless reader would take for the headline."""
    known = BENCHMARKS[name]
    headline = figure(value, **stats)
    if known.harness == "tau2_bench":
        metrics = {"avg_reward": scores(avg_reward=0.111), "pass@2": scores(**{"pass@2": 0.222})}
        return {known.task: {"metrics": metrics | {"pass@1": scores(**{"pass@1": headline})}}}
    if known.harness == "simple_evals":
        return {known.data_set: {"metrics": {"score": scores(**{f"micro_avg_of_{known.repeats}": headline})}}}
    counted = {"num_entries": questions} if questions else {}
    mean = "pass@1" if known.repeats == 1 else f"pass@1[avg-of-{known.repeats}]"
    metrics = {key: scores(**{known.metric: 11.1}) for key in ("majority@4", "pass@1", "pass@16", "pass@1[avg-of-2]")}
    if known.repeats == 1:
        del metrics["pass@1[avg-of-2]"]
    metrics[mean] = scores(average_score=22.2, **counted, **{known.metric: headline})
    subset = {"metrics": {mean: scores(num_entries=3, **{known.metric: 33.3})}}
    return {f"{known.data_set}-Art": subset, known.data_set: {"metrics": metrics}}


def write_job(invocation, name, value, *, questions=200, params=None, model="acme", responses=None, **stats):
    known = BENCHMARKS[name]
    own = known.entry()["nemo_evaluator_config"]["config"]["params"]
    groups = groups_of(name, value, questions, stats)
    return write_task(invocation, known.task, groups, own | (params or {}), model, responses)


def write_task(invocation, task, groups, params=None, model="acme", responses=None):
    job = waiting_job(invocation, task)
    document = {
        "config": {"type": task, "params": {"temperature": 1.0} | (params or {})},
        "target": {"api_endpoint": {"model_id": model}},
        "results": {"groups": groups, "tasks": groups},
    }
    (job / "artifacts" / "results.yml").write_text(yaml.safe_dump(document))
    write_responses(job, **(responses or {}))
    return job


def write_responses(job, stop=1000, length=0, refused=None):
    stats = {
        "count": stop + length + sum((refused or {}).values()),
        "successful_count": stop + length,
        "finish_reason": {"stop": stop, "length": length},
        "status_codes": {"200": stop + length} | (refused or {}),
        "last_request_time": next(_clock),
    }
    (job / "artifacts" / "eval_factory_metrics.json").write_text(json.dumps({"response_stats": stats}))


def waiting_job(invocation, task):
    """As the launcher leaves it at submit."""
    job = invocation / f"{task}.{len(list(invocation.glob('*/')))}"
    for folder in ("artifacts", "logs"):
        (job / folder).mkdir(parents=True)
    (job / "run.sub").touch()
    return job
