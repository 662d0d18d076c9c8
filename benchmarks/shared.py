"""What several benchmarks need: a start without a network, and a task for lm-evaluation-harness."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import chdir
from pathlib import Path
from typing import NoReturn

from tests.support.loopback import on_loopback

_INSIDE = "--inside"


def measure_on_loopback(measure: Callable[..., bool], install: Callable[[], Mapping[str, str]]) -> NoReturn:
    """Start this benchmark again where only loopback exists, and there call `measure` with its arguments.

    `install` runs first, so that no installation is timed, and gives the variables that the measurement needs.
    The measurement works in an empty folder, and says whether its targets were met.
    """
    if sys.argv[1:2] == [_INSIDE]:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            sys.exit(0 if measure(*sys.argv[2:]) else 1)
    environment = {**os.environ, **install()}
    again = on_loopback(sys.executable, "-m", sys.modules["__main__"].__spec__.name, _INSIDE, *sys.argv[1:])
    sys.exit(subprocess.run(again, env=environment).returncode)


def write_task(name: str, data: Path, metric: str, **settings: object) -> None:
    """The task file tasks/NAME.yaml, for the JSON lines in `data`."""
    task = {
        "task": name,
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data.absolute())}},
        "test_split": "test",
        "metric_list": [{"metric": metric, "aggregation": "mean", "higher_is_better": True}],
    }
    Path("tasks").mkdir()
    Path(f"tasks/{name}.yaml").write_text(json.dumps(task | settings))


def write_questions(name: str, documents: Iterable[Mapping[str, str]], **settings: object) -> None:
    """A task whose documents have a `question`, and an `answer` that the reply must equal."""
    data = Path(f"{name}.jsonl").absolute()
    data.write_text("".join(json.dumps(document) + "\n" for document in documents))
    asking = {"output_type": "generate_until", "doc_to_text": "{{question}}", "doc_to_target": "{{answer}}"}
    files = {"data_files": {"test": str(data)}, "cache_dir": "data"}
    write_task(name, data, "exact_match", dataset_kwargs=files, **asking, **settings)
