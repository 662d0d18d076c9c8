"""Token-level drift in a study. It can raise an alarm, but never stops a run or gives a verdict."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nelcraft.analysis.compare.results import Comparison
from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.base.redaction import redact
from nelcraft.drift import scores
from nelcraft.drift.exact import exact_program
from nelcraft.drift.measure import ScoringTask, candidate_drift, read_words
from nelcraft.drift.on_server import connect
from nelcraft.drift.scores import NotANumber, TextScores
from nelcraft.launcher.local_job import OnLoaded
from nelcraft.model.drift import CandidateDrift
from nelcraft.model.problems import warning
from nelcraft.places.place import StudyJob
from nelcraft.serving.local_server import RunningServer
from nelcraft.serving.model import Model
from nelcraft.study.drafts import model_of
from nelcraft.study.file import ModelEntry, Study
from nelcraft.study.identity import digest
from nelcraft.study.readiness import LaunchOptions
from nelcraft.study.record import DriftRecord
from nelcraft.study.tracker import StudyTracker
from nelcraft.study.workspace import Workspace


def drift_candidates(study: Study) -> list[ModelEntry]:
    """The candidates that this machine can reach, if it can reach the baseline too."""

    def is_reachable(entry: ModelEntry) -> bool:
        return bool(entry.model) and (study.here or entry.is_endpoint)

    return list(filter(is_reachable, study.candidates)) if study.drift and is_reachable(study.baseline) else []


def recorded_drift(workspace: Workspace, entry: ModelEntry) -> DriftRecord | None:
    """Only if it is of the present two models."""
    found = workspace.record.drift.get(entry.name)
    return found if found and found.models == _pair(workspace, entry) else None


def with_drift(comparison: Comparison, workspace: Workspace, entry: ModelEntry) -> Comparison:
    if not (found := recorded_drift(workspace, entry)):
        return comparison
    alarms = [warning("drift-alarm", f"drift is {found.summary}")] * found.alarm
    return replace(comparison, drift=found.figures, problems=(*comparison.problems, *alarms))


class StudyDrift:
    """Measures each pair of models once. The caller of `begin` and `record_results` holds the study's lock."""

    def __init__(self, tracker: StudyTracker, options: LaunchOptions, progress: Progress) -> None:
        self._tracker, self._workspace, self._options, self._progress = tracker, tracker.workspace, options, progress
        self._baseline = self._workspace.study.baseline
        # The candidates that have no result yet, and the models that will be scored on their job's server.
        self._pending: list[ModelEntry] = []
        self._awaited: dict[str, ModelEntry] = {}
        # By model, in whatever order their servers are loaded. The jobs' threads add to it.
        self._scored: dict[str, TextScores | NelcraftError] = {}

    def begin(self) -> None:
        """Score what needs no server of a job: endpoints, GGUF files, and models whose jobs are over."""
        workspace = self._workspace
        self._pending = [
            entry
            for entry in drift_candidates(workspace.study)
            if not recorded_drift(workspace, entry)
            and not any(workspace.entry(job).failure for job in workspace.jobs_of(entry.name))
        ]
        for entry in [self._baseline, *self._pending] if self._pending else ():
            with self._noting_failure(entry):
                self._score_or_await(entry)

    def on_loaded(self, job: StudyJob) -> OnLoaded:
        def score(server: RunningServer, look: Callable[[], None]) -> None:
            entry = self._awaited.get(job.model)
            if entry and entry.name not in self._scored and not self._baseline_has_failed():
                with self._noting_failure(entry):
                    route = connect(server.url, server.key, self._model(entry).name)
                    self._keep(entry, self._scoring(entry).on_server(route, lambda _: look()))

        return score

    def record_results(self) -> None:
        baseline = self._scored.get(self._baseline.name)
        for entry in list(self._pending):
            own = self._scored.get(entry.name)
            result: CandidateDrift | NelcraftError
            if isinstance(own, NotANumber):
                result = CandidateDrift(name=entry.name, size="broken", alarm=True)
            elif isinstance(own, NelcraftError):
                result = own
            elif isinstance(baseline, NelcraftError):
                result = baseline
            elif not (baseline and own):
                continue
            else:
                try:
                    result = candidate_drift(baseline, own)
                except NelcraftError as error:
                    result = error
            self._record(entry, result)

    def _score_or_await(self, entry: ModelEntry) -> None:
        if self._baseline_has_failed():
            return
        model, scoring = self._model(entry), self._scoring(entry)
        is_baseline, jobs = entry == self._baseline, self._workspace.jobs_of(entry.name)
        is_exact = scoring.may_be_exact and exact_program(model, self._progress) is not None
        if is_baseline and self._saved.exists() and ((earlier := scores.load(self._saved)).logits or not is_exact):
            self._scored[entry.name] = earlier
        elif is_exact or entry.is_endpoint or not any(map(self._tracker.is_needed, jobs)):
            with scoring.of_model(model, self._options.environment, self._progress) as scored:
                self._keep(entry, scored)
                # Before its file of whole distributions is deleted.
                self.record_results()
        else:
            self._awaited[entry.name] = entry

    def _scoring(self, entry: ModelEntry) -> ScoringTask:
        baseline = self._scored.get(self._baseline.name)
        if isinstance(baseline, TextScores):
            return ScoringTask.like(baseline, entry.name)
        return ScoringTask(entry.name, read_words(), may_be_exact=entry == self._baseline)

    def _keep(self, entry: ModelEntry, scored: TextScores) -> None:
        if entry == self._baseline:
            # Those of an earlier baseline are large.
            for file in self._workspace.folder.glob("drift-baseline-*.logits"):
                file.unlink()
            scores.save(scored, self._saved)
            scored = scores.load(self._saved)
        self._scored[entry.name] = scored

    def _record(self, entry: ModelEntry, result: CandidateDrift | NelcraftError) -> None:
        pair = _pair(self._workspace, entry)
        if isinstance(result, NelcraftError):
            record = DriftRecord(models=pair, summary=redact(f"not measured: {result}"), alarm=False)
        else:
            record = DriftRecord(models=pair, summary=_summary(result), alarm=result.alarm, figures=result)
        self._pending.remove(entry)
        self._workspace.record.drift[entry.name] = record
        self._workspace.save()
        self._progress(f"{entry.name}: drift is {record.summary}")

    @contextmanager
    def _noting_failure(self, entry: ModelEntry) -> Iterator[None]:
        try:
            yield
        except NelcraftError as error:
            self._scored[entry.name] = error

    def _baseline_has_failed(self) -> bool:
        return isinstance(self._scored.get(self._baseline.name), NelcraftError)

    def _model(self, entry: ModelEntry) -> Model:
        return model_of(self._workspace.study, self._workspace.path, entry)

    @property
    def _saved(self) -> Path:
        return self._workspace.folder / f"drift-baseline-{digest(_keys(self._workspace, self._baseline))}.json"


def _keys(workspace: Workspace, entry: ModelEntry) -> list[str]:
    # Drift depends on the model alone, so more questions do not measure it again.
    return [job.job.identity if job.job else job.key for job in workspace.jobs_of(entry.name)[:1]]


def _pair(workspace: Workspace, entry: ModelEntry) -> str:
    return digest([_keys(workspace, workspace.study.baseline), _keys(workspace, entry)])


def _summary(found: CandidateDrift) -> str:
    figures = "its probabilities are not numbers"
    if found.kl.value is not None:
        bound = "" if found.exact else "at least "
        figures = f"KL divergence {bound}{found.kl.value:.2g}, same top token {found.top1_agreement or 0:.0%}"
    advice = "; the checkpoint may be broken, so look at its answers before you pay for more" * found.alarm
    return f"{found.size} ({figures}){advice}"
