"""Made-up runs, in the files and fields that Gym writes."""

import json
from pathlib import Path

from tests.support.command import nelcraft_json

STEM = "evaluator_rollouts"
PANEL = ("gpt-5.5", "gemini-3.1-pro", "claude-opus-4.8")


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def edit_lines(path, change):
    """`change` edits a row in place."""
    rows = read_lines(path)
    for row in rows:
        change(row)
    write_lines(path, rows)


def file_of(job, ending=".jsonl"):
    return Path(job, "artifacts", STEM + ending)


def said(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def called(tool):
    return {"type": "function_call", "name": tool, "arguments": "{}"}


def rubric(score, judge=PANEL[0], **more):
    reply = {"overall_score": score, "overall_rationale": f"Worth {score}.", "judge_name": judge}
    reward = min(max(score, 0), 1)
    return {"reward": reward, "verify_mode": "rubric", "mask_sample": False, "judge_response": reply} | more


def votes(reply=None, **references):
    """A comparison's row. Each reference is (anchor, wins, losses, ties)."""
    fields = ("reference_elo", "wins", "losses", "ties")
    per_reference = {name: dict(zip(fields, counts, strict=True)) for name, counts in references.items()}
    lead = sum(counts["wins"] - counts["losses"] for counts in per_reference.values())
    return {
        "reward": 0.5 if lead == 0 else float(lead > 0),
        "verify_mode": "comparison",
        "mask_sample": False,
        "per_reference": per_reference,
        "judge_response": {"total_invalid": 0} | (reply or {}),
    }


def write_run(job, tasks, *, data_set=None, agent="solver"):
    """A job folder. `tasks` gives each task's repeats: a reward, a row's fields, or None for one that never arrived.

    A list stands for tasks t0, t1 and so on; a repeat that is not in a list is a task's only one.
    `data_set` is the number of tasks that the plan was drawn from.
    """
    if not isinstance(tasks, dict):
        tasks = {f"t{number}": repeats for number, repeats in enumerate(tasks)}
    plan, rows = [], []
    for index, (task, repeats) in enumerate(tasks.items()):
        for repeat, outcome in enumerate(repeats if isinstance(repeats, list) else [repeats]):
            planned = {
                "task_id": task,
                "responses_create_params": {"input": [{"role": "user", "content": f"Work on {task}"}]},
                "agent_ref": {"name": agent},
                "_ng_task_index": index,
                "_ng_rollout_index": repeat,
            }
            plan.append(planned)
            if outcome is not None:
                response = {"output": [said(f"<think>Hm.</think>{job.name} on {task}, try {repeat}")]}
                rows.append(
                    planned | {"response": response} | (outcome if isinstance(outcome, dict) else {"reward": outcome})
                )
    write_lines(file_of(job), rows)
    write_lines(file_of(job, "_materialized_inputs.jsonl"), plan)
    if data_set:
        write_lines(file_of(job, "/preprocessed_datasets/benchmark.jsonl"), ({"task_id": n} for n in range(data_set)))
    return job


def write_stages(job, stages, *, final=None):
    """A multistage job. Each stage maps its tasks to a row's fields, or to None."""
    rows, journal = [], []
    for stage, tasks in enumerate(stages):
        journal.append({"stage_index": stage, "status": "planned", "task_ids": list(tasks)})
        journal.append({"stage_index": stage, "status": "complete"})
        place = {
            "stage_index": stage,
            "expected_final_stage_index": len(stages) - 1 if final is None else final,
            "expected_stage_row_count": len(tasks),
            "_ng_rollout_index": 0,
        }
        rows += [row | place | {"task_id": task, "_ng_task_index": ord(task)} for task, row in tasks.items() if row]
    write_lines(file_of(job), rows)
    write_lines(file_of(job, "_multistage_state.jsonl"), journal)
    return job


def write_json(job, name, value):
    """A file among the artifacts. JSON is YAML too."""
    path = Path(job, "artifacts", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return job


def write_aggregate(job, metrics, agent="solver"):
    return write_json(job, f"{STEM}_aggregate_metrics.json", [{"agent_ref": {"name": agent}, "agent_metrics": metrics}])


def write_results(job, metrics, agent="solver"):
    scores = {f"{agent}/{name}": {"scores": {name: {"value": value}}} for name, value in metrics.items()}
    return write_json(job, "results.yml", {"results": {"groups": {"nemo_gym": {"metrics": scores}}}})


def compared(*words):
    """Exit status of `compare`, and its first candidate."""
    status, result = nelcraft_json("compare", *words)
    return status, result["candidates"][0]


def codes(result, severity=None):
    return {problem["code"] for problem in result["problems"] if severity in (None, problem["severity"])}


def message(result, code):
    return " ".join(problem["message"] for problem in result["problems"] if problem["code"] == code)
