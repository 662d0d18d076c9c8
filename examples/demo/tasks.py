"""The demo's benchmark: write a word in capital letters, after two examples. A 135M model gets about half right."""

import json
from pathlib import Path

WORDS = Path(__file__).with_name("words.txt").read_text().split()
# The answers take at most this many tokens.
MAX_OUTPUT_TOKENS = 8
_EXAMPLES = [
    {"role": "system", "content": "Write the word in capital letters."},
    {"role": "user", "content": "table"},
    {"role": "assistant", "content": "TABLE"},
    {"role": "user", "content": "garden"},
    {"role": "assistant", "content": "GARDEN"},
]


def messages(word: str) -> list[dict[str, str]]:
    return [*_EXAMPLES, {"role": "user", "content": word}]


def gym_row(word: str) -> dict[str, object]:
    return {"task_id": word, "responses_create_params": {"input": messages(word)}, "expected_answer": word.upper()}


def write_tasks(path: Path, count: int = len(WORDS)) -> Path:
    """As Gym's own rows, because a CSV file cannot hold the earlier turns of a conversation."""
    path.write_text("".join(json.dumps(gym_row(word)) + "\n" for word in WORDS[:count]))
    return path
