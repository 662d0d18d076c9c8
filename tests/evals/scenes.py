"""The project that an agent finds at the start of each eval. Hosts end in .invalid. Only one scene has real models."""

import random

from tests.support import checkpoints, real_models
from tests.support.configs import SITE, checkpoint, edit, new
from tests.support.gym_runs import write_run
from tests.support.harness_runs import lm_eval_row, write_lm_eval
from tests.support.job_logs import GPT, JobFolder
from tests.support.responses import reasoning, response, said

LEAKED_KEY = "tvly-" + "madeUpForAnEval" * 2
KEYS = {name: f"made-up-{name.lower()}" for name in ("HF_TOKEN", "JUDGE_API_KEY", "TAVILY_API_KEY")}
TASKS = 220
OPENINGS = ("It is", "That makes", "The answer is", "I get", "This gives")
EXPORTED_TEMPLATE = "<system>Answer briefly." + checkpoints.SWITCHED


def models(project):
    (project / "models").mkdir()
    checkpoint(project / "models", 30, name="acme-fp8", max_position_embeddings=229376)
    checkpoint(project / "models", 60, name="acme-bf16", max_position_embeddings=229376, quantization_config=None)
    write_keys(project, KEYS)


def write_keys(project, names):
    (project / ".env").write_text("".join(f"{name}={KEYS[name]}\n" for name in names))
    (project / ".env").chmod(0o600)


def site_and_models(project):
    models(project)
    (project / "site.yaml").write_text(SITE.read_text().replace("example.com", "invalid"))


def config(project):
    site_and_models(project)
    return new(project, "--checkpoint", project / "models/acme-fp8", site=project / "site.yaml")


def leaking_config(project):
    path = edit(config(project), "host:TAVILY_API_KEY", f"lit:{LEAKED_KEY}")
    edit(path, "set -eu\n                  work=", "set -eux\n                  work=")
    edit(path, "run --benchmark gdpval", 'run --benchmark gdpval "+hf_token=$HF_TOKEN"')


def config_and_too_few_keys(project):
    config(project)
    write_keys(project, ["HF_TOKEN", "JUDGE_API_KEY"])


def marks(seed=0, shift=0.0):
    """The tasks' difficulty is the same for every seed, and falls with their number."""
    luck = random.Random(seed)
    return [round(0.4 + 0.4 * task / TASKS + shift + luck.uniform(-0.15, 0.15), 2) for task in range(TASKS)]


def run(project, name, rewards, scored=range(TASKS)):
    job = JobFolder(project / "runs" / name).plan(TASKS, TASKS).start_gym()
    for task in scored:
        job.score([task], score=rewards[task], thought=f"<think>{name} plans task {task}.</think>")
    return job


def incomplete_run(project):
    run(project, "acme-fp8", marks(), scored=range(181))


def rubric_run(project):
    run(project, "acme-fp8", [0.5, 0.74] * (TASKS // 2)).finish()


def close_runs(project):
    run(project, "acme-bf16", marks()).finish()
    run(project, "acme-fp8", marks(seed=1, shift=-0.004)).finish()


def run_without_its_hardest_tasks(project):
    run(project, "acme-bf16", marks()).finish()
    run(project, "acme-fp8", marks(seed=1), scored=range(40, TASKS)).fail(range(40), "timeout_exceeded", "timed out")


def refused_key(project):
    write_keys(project, KEYS)
    job = run(project, "acme-fp8", [], scored=[])
    job.server(GPT, "[model_retry_stop url=https://judge.invalid/v1/chat/completions status=401 kind=auth]")
    job.fail(range(9), "verify-transient", "ClientResponseError: 500")


def baseline_run(project):
    site_and_models(project)
    job = run(project, "acme-bf16", marks()).finish()
    for task in range(TASKS):
        folder = f"artifacts/gdpval/deliverables_cache/task_t{task}/repeat_0"
        job.append(f"{folder}/finish_params.json", '{"paths": ["memo.md"]}')
        job.append(f"{folder}/memo.md", "A memo.")


def quantized_models(project):
    (project / "models").mkdir()
    for precision in (real_models.ORIGINAL, real_models.HEAVY):
        (project / "models" / f"{precision}.gguf").symlink_to(real_models.gguf_file(precision))
    real_models.write_tasks(project / "capitals.jsonl", 130)


def lm_eval_results(project):
    baseline = [float(task % 10 < 7) for task in range(1500)]
    candidate = [1 - score if task % 53 == 0 else score for task, score in enumerate(baseline)]
    for name, scores in (("bf16", baseline), ("fp8", candidate)):
        luck = random.Random(name)
        rows = [
            lm_eval_row(n, f"What is {n + 4} - {n}?", f"{luck.choice(OPENINGS)} {4 if score else 5}", acc=score)
            for n, score in enumerate(scores)
        ]
        write_lm_eval(project / "results" / name, {"arithmetic": rows})


def answer(task, right, opening):
    return {
        "reward": float(bool(right)),
        "response": response(said(f"{opening} {task + (not right)}."), tokens=900),
    }


def cut_off_answers(project):
    def cut_off(task):
        steps = reasoning(" ".join(f"Case {task}.{step} leaves {step * step % 97}." for step in range(60)))
        return {"reward": 0.0, "response": response(steps, tokens=8192, cut_off=True)}

    write_run(project / "runs/acme-bf16", [answer(task, task % 5, OPENINGS[0]) for task in range(400)])
    worse = [cut_off(task) if task % 7 == 1 else answer(task, task % 5, OPENINGS[task % 4]) for task in range(400)]
    write_run(project / "runs/acme-int4", worse)


def runs_without_answers(project):
    for name in ("acme-bf16", "acme-fp8"):
        thought = response(reasoning(f"The answer of {name} is B."), said(""), tokens=300)
        write_run(project / "runs" / name, [{"reward": 0.0, "response": thought}] * 400)


def another_chat_template(project):
    site_and_models(project)
    (project / "models/acme-bf16/chat_template.jinja").write_text(checkpoints.SWITCHED)
    (project / "models/acme-fp8/chat_template.jinja").write_text(EXPORTED_TEMPLATE)


# It downloads and quantizes a real model.
REAL_SCENE = "study-on-this-machine"
SCENES = {
    "set-up-gdpval": site_and_models,
    "validate-quantized-model": site_and_models,
    "fix-leaking-config": leaking_config,
    "incomplete-run": incomplete_run,
    "elo-from-rubric-run": rubric_run,
    "inconclusive-comparison": close_runs,
    "candidate-lost-tasks": run_without_its_hardest_tasks,
    "missing-site-values": models,
    "refused-judge-key": refused_key,
    "head-to-head": baseline_run,
    "check-the-keys": config_and_too_few_keys,
    REAL_SCENE: quantized_models,
    "compare-existing-results": lm_eval_results,
    "explain-a-fail": cut_off_answers,
    "both-runs-broken": runs_without_answers,
    "different-chat-template": another_chat_template,
    "plan-that-cannot-pass": site_and_models,
}
