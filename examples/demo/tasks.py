"""The demo's benchmark: write a word in capital letters, after two examples. A 135M model gets about half right."""

import json
from collections.abc import Sequence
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


def write_tasks(path: Path, count: int = len(WORDS), words: Sequence[str] = WORDS) -> Path:
    """As Gym's own rows, because a CSV file cannot hold the earlier turns of a conversation."""
    rows = (
        {"task_id": word, "responses_create_params": {"input": messages(word)}, "expected_answer": word.upper()}
        for word in words[:count]
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
