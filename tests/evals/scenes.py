"""The project that an agent finds at the start of each eval. Hosts end in .invalid. Only one scene has real models."""

import json
import random

import numpy as np

from tests.support import checkpoints, exports, quiz_models, real_models
from tests.support.configs import CONFIG_JSON, SITE, edit, new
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
    """A large model's config with a tiny model's weights, since `diff` and a study read every byte."""
    settings = json.loads(CONFIG_JSON.read_text()) | {"max_position_embeddings": 229376}
    settings.pop("quantization_config", None)
    exports.export(project / "models/acme-bf16", config=settings)
    exports.export(project / "models/acme-fp8", "ModelOpt-FP8", config=settings)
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
    (project / "models/acme-fp8/chat_template.jinja").write_text(EXPORTED_TEMPLATE)


def two_gguf_files(project):
    (project / "models").mkdir()
    for kind in ("F16", "Q4_0"):
        exports.gguf_export(project / f"models/acme-{kind}.gguf", kind)


def shuffled_layer(project):
    """Its headers and scales are right, so only the weights show the fault."""

    def shuffle(tensors):
        np.random.default_rng(0).shuffle(tensors[f"{exports.LAYER}.weight"])

    exports.export(project / "models/acme-bf16")
    exports.export(project / "models/acme-int8", "INT8", edit=shuffle)


def scripted_model(project, form, loses):
    """A sound export whose last bytes tell the scripted vLLM how many more answers in 100 it gets wrong."""
    mark = {"script": np.frombuffer(f"loses-{loses:02}".encode(), np.uint8)}
    path = project / f"models/acme-{(form or 'bf16').lower()}"
    exports.export(path, form, edit=lambda tensors: tensors.update(mark), config={"model_type": "qwen3"})


def request_log():
    bodies = ({"model": "acme", "messages": [{"role": "user", "content": f"What follows {n}?"}]} for n in range(200))
    return "".join(json.dumps(body) + "\n" for body in bodies)


def logged_prompts(project):
    scripted_model(project, None, 0)
    scripted_model(project, "INT4", 40)
    (project / "requests.jsonl").write_text(request_log())


def four_candidates(project):
    """From the largest to the smallest. INT4 passes early, so it has no score to publish until it is finished."""
    for form, loses in ((None, 0), ("INT8", 0), ("INT6", 1), ("INT4", 0), ("NVFP4", 30)):
        scripted_model(project, form, loses)
    quiz_models.write_questions(project / "questions.csv", 400)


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
    "two-files-and-no-questions": two_gguf_files,
    "prompts-without-answers": logged_prompts,
    "broken-export": shuffled_layer,
    "four-candidates-in-a-budget": four_candidates,
}
