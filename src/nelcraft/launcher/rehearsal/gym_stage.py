"""The tasks and folders of a rehearsal of Gym benchmarks, and whether Gym graded its replies as it should."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nelcraft.base.documents import Problem
from nelcraft.base.progress import Progress
from nelcraft.config.gym_section import TASKS_DIR, BenchmarkEntry, GymSection, parse_section
from nelcraft.launcher.nel import JobDescription
from nelcraft.launcher.rehearsal.gym_script import CUE, REPLY, answers_right
from nelcraft.launcher.rehearsal.stage import DATA, JUDGE_URL, Rehearsal, StandIns, empty_stand_in
from nelcraft.launcher.upload import local_files
from nelcraft.machine.container import BindMount
from nelcraft.machine.environments import python_environment, run_installer
from nelcraft.model.run import Run
from nelcraft.runner.grading import REGEX
from nelcraft.runner.job import EXACT_ANSWER, LM_EVAL

_TASKS = 10
# Writes SciCode's test_data.h5, with the one target that every made-up step has.
_SCICODE_TARGETS = "import h5py, sys; h5py.File(sys.argv[1], 'w').create_group('1.1/test1')['var1'] = 1"


def overrides(section: GymSection) -> list[str]:
    """For the launcher. A judge that the config lacks stays missing, so that the rehearsal fails as the run would."""
    limit = f"++evaluation.tasks.0.nemo_evaluator_config.config.params.limit_samples={_TASKS}"
    urls = {"judge": section.judge_url, "user": section.user_url}
    return [limit, *(f"++gym.{role}_url={JUDGE_URL}" for role, url in urls.items() if url)]


def offline_obstacles(section: GymSection) -> dict[str, str]:
    """Why a benchmark cannot be rehearsed, by its name."""
    on_gym = {entry.name: entry.known.gym for entry in section.benchmarks if entry.known}
    scored = {
        entry.name: "the scripted model cannot do lm-eval's tasks"
        for entry in section.benchmarks
        if entry.server == LM_EVAL
    }
    return scored | {name: gym.needs_network for name, gym in on_gym.items() if gym and gym.needs_network}


def stage(rehearsal: Rehearsal, progress: Progress) -> StandIns:
    section, data = parse_section(rehearsal.job.config["gym"]), rehearsal.scratch / "data"
    verdicts: dict[str, tuple[str, str]] = {}
    for entry in section.benchmarks:
        _write_made_up_tasks(entry, data / f"{entry.name}.jsonl")
        if gym := entry.known.gym if entry.known else None:
            verdicts |= {entry.name: gym.verdicts} if gym.verdicts else {}
            if gym.manual_file:
                _write_targets(rehearsal.cache / section.data_folder / gym.manual_file, rehearsal.python, progress)
    (data / "verdicts.json").write_text(json.dumps(verdicts))
    # The user's own tasks are used if they are on this machine.
    files = local_files(rehearsal.config, section)
    mounts = [
        BindMount(folder, mount.target)
        if mount.target == TASKS_DIR and (folder := files[0].parent if files else mount.source).is_dir()
        else empty_stand_in(mount, rehearsal)
        for mount in rehearsal.job.mounts
    ]
    skipped = offline_obstacles(section)
    return StandIns(
        mounts=mounts,
        variables={"JOB_EXAMPLES": DATA, "JOB_SKIP": " ".join(skipped)},
        server_python=rehearsal.python,
        server_options=[f"--verdicts={DATA}/verdicts.json"],
        skipped=skipped,
    )


def _write_made_up_tasks(entry: BenchmarkEntry, path: Path) -> None:
    """Without this file, the job takes the examples that come with Gym."""
    make: Callable[[int], dict[str, Any]]
    if entry.server == EXACT_ANSWER:
        make, count = _question, _TASKS
    elif entry.known and entry.known.name in _MADE_UP:
        make, count = _MADE_UP[entry.known.name]
    else:
        return
    path.write_text("".join(json.dumps(make(number)) + "\n" for number in range(count)))


def _write_targets(path: Path, python: Path, progress: Progress) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        h5py = python_environment("h5py", str(python), ["h5py"], progress)
        run_installer(h5py / "bin" / "python", "-c", _SCICODE_TARGETS, path)


def review(folder: Path, job: JobDescription, runs: Sequence[Run], level: float) -> list[Problem]:
    """The script knows how to answer only the catalog's benchmarks and the user's questions."""
    problems = []
    for entry in parse_section(job.config["gym"]).benchmarks:
        path = folder / "artifacts" / entry.name / "rollouts.jsonl"
        is_answerable = entry.grader and not entry.is_agreement and not entry.grader.startswith(REGEX)
        if path.exists() and (entry.known or is_answerable):
            rows = [json.loads(line) for line in path.read_bytes().splitlines()]
            wrong = [
                row for row in rows if math.isclose(row["reward"], 1) != answers_right(row["_ng_task_index"], level)
            ]
            if wrong:
                message = (
                    f"{entry.name}: {len(wrong)} of {len(rows)} scripted replies were graded wrongly; check its "
                    "`overrides` and `verifier` settings, and read those rows"
                )
                problems.append(Problem("wrong-score", message, str(path), rows.index(wrong[0]) + 1))
    return problems


def _question(number: int) -> dict[str, Any]:
    request = {"input": [{"role": "user", "content": f"What is {number} plus {number}?"}]}
    return {"responses_create_params": request, "expected_answer": str(2 * number)}


def _product(number: int) -> dict[str, Any]:
    """One of Gym's own examples takes seconds to grade, and on a busy machine its right answer times out as wrong."""
    question = f"What is {number} times 3?"
    request = {"input": [{"role": "user", "content": question}]}
    return {"responses_create_params": request, "question": question, "expected_answer": str(3 * number)}


def _long_document(number: int) -> dict[str, Any]:
    return {
        "responses_create_params": _question(number)["responses_create_params"],
        "question_id": number,
        "question": f"What is {number} plus {number}?",
        "answer": str(2 * number),
        **dict.fromkeys(("document_category", "document_set_id", "data_source_filenames", "data_source_urls"), "none"),
        "input_tokens": 10,
        "input_tokens_band": "<80k",
        # The server refuses rows of any other revision.
        "aa_lcr_version": "1.1",
        "aa_lcr_dataset_revision": "9a77ef56b717057ade24ceab4d273712a0b4f19e",
        "aa_lcr_judge_protocol": "official_v1_1",
    }


def _program(number: int) -> dict[str, Any]:
    return {
        "question_content": f"Read a number and print it plus {number}.",
        "starter_code": "",
        "formatting_message": "",
        "verifier_metadata": {"unit_tests": {"inputs": ["1\n"], "outputs": [f"{1 + number}\n"]}},
        REPLY: f"```python\nprint(int(input()) + {number})\n```",
    }


def _scientific_program(number: int) -> dict[str, Any]:
    """The tasks differ in their number of steps, so that the headline is not the mean reward."""
    cue = f"Return one, for task {number}."
    step = {
        "step_number": "1.1",
        "step_description_prompt": cue,
        "step_background": "",
        "function_header": "def one():",
        "return_line": "return result",
        "test_cases": ["assert one() == target"],
    }
    return {
        "responses_create_params": {"input": []},
        "problem_id": f"made-up-{number}",
        "required_dependencies": "",
        "sub_steps": [step] * (1 + number % 2),
        CUE: cue,
        REPLY: "```python\ndef one():\n    return 1\n```",
    }


# For the benchmarks whose examples in Gym's wheel are missing, out of date, or too hard to script.
# By the catalog's name: how to make a task, and how many. Programs take a second each to test.
_MADE_UP: dict[str, tuple[Callable[[int], dict[str, Any]], int]] = {
    "aa-lcr": (_long_document, _TASKS),
    "aime": (_product, 5),
    "livecodebench": (_program, 4),
    "scicode": (_scientific_program, 4),
}
