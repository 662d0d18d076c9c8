"""One job of a benchmark: its headline, how it was made, and what stands against it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.model.fields import field_at
from nelcraft.model.problems import RunProblem, warning
from nelcraft.runs.job import read_json
from nelcraft.runs.settings import read_settings
from nelcraft.runs.suite.figures import Headline, count, headline_of
from nelcraft.runs.suite.jobs import Job
from nelcraft.runs.suite.responses import Responses, read_responses
from nelcraft.wording import counted, excerpt

# The evaluator leaves one of these when it is stopped, and removes them when it starts again.
_UNFINISHED = (".nemo_evaluator_interrupted", ".nemo_evaluator_server_error")
_LIMITS = ("limit_samples", "extra.downsampling_ratio")
# The parameters that two runs must share, by the reason that `compare` gives when they do not.
_SETUP = {
    "other-judge": ("extra.judge.model_id", "extra.user.model_id"),
    "other-tasks": ("extra.args", "extra.prompt_config", "extra.dataset_split", "extra.system_message"),
}


class _Endings(msgspec.Struct):
    """tau2's count of how its dialogues ended."""

    skipped_samples: int = 0


@dataclass(frozen=True)
class JobReading:
    job: Job

    @cached_property
    def headline(self) -> Headline | None:
        benchmark = self.job.benchmark
        found = benchmark and headline_of(benchmark, self.job.figures)
        if not benchmark or not found:
            return None
        return replace(
            found,
            questions=found.questions or (None if self.limit else benchmark.questions),
            repeats=found.repeats or count(self.job.param(f"extra.{benchmark.repeats_key}")),
        )

    @cached_property
    def responses(self) -> Responses | None:
        return read_responses(self.job.artifacts)

    @property
    def limit(self) -> str | None:
        given = ((key, self.job.param(key)) for key in _LIMITS)
        return next((f"{key} {excerpt(value, 20)}" for key, value in given if value is not None), None)

    @property
    def is_finished(self) -> bool:
        return bool(self.job.figures) and not any((self.job.artifacts / name).exists() for name in _UNFINISHED)

    @property
    def model(self) -> str | None:
        name = field_at(self.job.document, "target.api_endpoint.model_id")
        return excerpt(name) if name else None

    @cached_property
    def setup(self) -> dict[tuple[str, str], str]:
        """Each setting that the files tell, by its reason and its name."""
        sampling = read_settings(self.job.files, {}).sampling
        facts = {("other-sampling", name): value for name, value in sampling.items()}
        for reason, keys in _SETUP.items() if field_at(self.job.document, "config.params") else ():
            facts |= {(reason, key): str(self.job.param(key) or "unset") for key in keys}
        if self.headline and self.headline.questions:
            facts["other-tasks", "the number of questions"] = str(self.headline.questions)
        if build := field_at(self.job.document, "git_hash"):
            facts["other-tasks", "the harness's build"] = str(build)
        return facts

    def differences(self, other: "JobReading") -> dict[str, str]:
        """One for each reason, in words."""
        return {
            reason: f"{name} is {excerpt(ours, 60)} against {excerpt(other.setup[reason, name], 60)}"
            for (reason, name), ours in self.setup.items()
            if other.setup.get((reason, name), ours) != ours
        }

    def replays(self, other: "JobReading") -> bool:
        """Independent runs can tie on the score, but not also on when their last response came."""
        is_timed = bool(self.responses and self.responses.last_request_time)
        return self.job.results.resolve() == other.job.results.resolve() or (
            is_timed and self.responses == other.responses
        )

    def problems(self) -> Iterator[RunProblem]:
        """Of a job that has finished."""
        file, benchmark, headline = str(self.job.results), self.job.benchmark, self.headline
        if self.limit:
            message = f"this is a canary ({self.limit}), and its score is not to be quoted; launch the full run"
            yield RunProblem("partial-data-set", message, file)
        if skipped := self._skipped_dialogues():
            message = (
                f"{counted(skipped, 'dialogue')} failed, as on a 429, and scored 0; lower `parallelism` and run again"
            )
            yield RunProblem("failed-rollouts", message, file)
        if benchmark and headline and not benchmark.scale[0] <= headline.value <= benchmark.scale[1]:
            message = f"{benchmark.metric} is {headline.value:g}, which is off its scale; check the harness's version"
            yield RunProblem("off-scale", message, file)
        elif benchmark and headline and benchmark.point == 1 and 0 < headline.value <= 1 and not benchmark.scale[0]:
            message = f"{benchmark.metric} is {headline.value:g} of 100: the run is broken, or the file counts to 1"
            yield warning("off-scale", message, file)
        if self.responses and headline and self.responses.answered < (headline.questions or 0):
            message = (
                f"the model gave only {counted(self.responses.answered, 'response')}; if the rest came from a cache, "
                "this is an earlier run again"
            )
            yield warning("replayed-responses", message, file)

    def _skipped_dialogues(self) -> int:
        if not self.job.benchmark or self.job.benchmark.harness != "tau2_bench":
            return 0
        paths = self.job.artifacts.rglob("*_termination_summary.json")
        return sum(read_json(path, _Endings).skipped_samples for path in paths)

    def why_unfinished(self) -> str:
        if isinstance(self.job.document, NelcraftError):
            return excerpt(self.job.document, 240)
        if not self.job.folder.exists():
            return f"{self.job.folder.name} is missing from this copy of the invocation"
        if self.job.figures:
            return f"{self.job.folder.name} was interrupted"
        return f"{self.job.folder.name} has no {'number in its results.yml' if self.job.document else 'results'}"
