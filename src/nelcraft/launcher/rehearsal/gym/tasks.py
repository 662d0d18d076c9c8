"""Made-up tasks for the benchmarks whose examples in Gym's wheel are missing, out of date, or too hard to script."""

from collections.abc import Callable
from typing import Any

from nelcraft.launcher.rehearsal.gym.script import CUE, REPLY

TASKS = 10
# Writes SciCode's test_data.h5, with the one target that every made-up step has.
SCICODE_TARGETS = "import h5py, sys; h5py.File(sys.argv[1], 'w').create_group('1.1/test1')['var1'] = 1"


def question(number: int) -> dict[str, Any]:
    request = {"input": [{"role": "user", "content": f"What is {number} plus {number}?"}]}
    return {"responses_create_params": request, "expected_answer": str(2 * number)}


def _long_document(number: int) -> dict[str, Any]:
    return {
        "responses_create_params": question(number)["responses_create_params"],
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


# By the catalog's name: how to make a task, and how many. Programs take a second each to test.
MADE_UP: dict[str, tuple[Callable[[int], dict[str, Any]], int]] = {
    "aa-lcr": (_long_document, TASKS),
    "livecodebench": (_program, 4),
    "scicode": (_scientific_program, 4),
}
