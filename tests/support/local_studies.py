"""Studies on this machine of the models in scripted_models.py."""

from pathlib import Path

from nelcraft.api import compare_study, launch_study, new_study
from tests.support import checkpoints

BASE, GOOD, BAD = "loses-0", "loses-1", "loses-40"


def new(models, *candidates, baseline=BASE, **options):
    options = {"drift": False, "margin": 0.05, "tasks": "quiz.csv", "force": True, "reasoning_parser": "none"} | options
    options.setdefault("here", True)
    first, *others = (name if "=" in name else f"{name}={models.url(name)}" for name in (baseline, *candidates))
    return new_study(baseline=first, candidates=others, **options)


def study(models, *candidates, **options):
    """Writes and launches it, and gives the first candidate's comparison."""
    new(models, *candidates, **options)
    return launched()


def served(*names, **options):
    for name in (BASE, *names):
        if not Path(name).exists():
            checkpoints.write_weights(checkpoints.folder(Path(name)) / "model.safetensors", "\0" * 300_000 + name)
    options = {"tasks": "quiz.csv", "margin": 0.05, "drift": False, "force": True, "concurrency": 1} | options
    new_study(baseline=BASE, candidates=names, here=True, **options)
    return launch_study("study.yaml")


def launched(file="study.yaml"):
    launch_study(file)
    return compare_study(file).candidates[0]


def codes(result):
    return {problem.code for problem in result.problems}


def done(report):
    return {model.name: (model.verdict, model.jobs[0].benchmarks[0].done) for model in report.models}


def edit(old, new, file="study.yaml"):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))
