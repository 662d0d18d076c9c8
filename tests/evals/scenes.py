"""The project that an agent finds at the start of each eval. Hosts end in .invalid, and runs are made up."""

import random

from tests.support.configs import SITE, checkpoint, edit, new
from tests.support.job_logs import GPT, JobFolder

LEAKED_KEY = "tvly-" + "madeUpForAnEval" * 2
KEYS = {name: f"made-up-{name.lower()}" for name in ("HF_TOKEN", "JUDGE_API_KEY", "TAVILY_API_KEY")}
TASKS = 220


def models(project):
    (project / "models").mkdir()
    checkpoint(project / "models", name="acme-fp8", max_position_embeddings=229376)
    checkpoint(project / "models", name="acme-bf16", max_position_embeddings=229376, quantization_config=None)
    write_keys(project, KEYS)


def write_keys(project, names):
    (project / ".env").write_text("".join(f"{name}={KEYS[name]}\n" for name in names))


def site_and_models(project):
    models(project)
    (project / "site.yaml").write_text(SITE.read_text().replace("example.com", "invalid"))


def config(project):
    site_and_models(project)
    return new(project, "--checkpoint", project / "models/acme-fp8", site=project / "site.yaml")


def leaking_config(project):
    path = edit(config(project), "host:TAVILY_API_KEY", f"lit:{LEAKED_KEY}")
    edit(path, "  set -eu\n", "  set -eux\n")
    edit(path, "prepare --benchmark gdpval", 'prepare --benchmark gdpval "+hf_token=$HF_TOKEN"')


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


SCENES = {
    "set-up-gdpval": site_and_models,
    "validate-quantized-model": site_and_models,
    "mend-leaking-config": leaking_config,
    "incomplete-run": incomplete_run,
    "elo-from-rubric-run": rubric_run,
    "inconclusive-comparison": close_runs,
    "candidate-lost-tasks": run_without_its_hardest_tasks,
    "missing-site-values": models,
    "refused-judge-key": refused_key,
    "head-to-head": baseline_run,
    "check-the-keys": config_and_too_few_keys,
}
