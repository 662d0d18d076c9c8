"""Token-level drift as a study's first step. It can raise an alarm, but never stops a run or gives a verdict."""

from nelcraft.drift.measure import drift
from nelcraft.errors import NelcraftError
from nelcraft.progress import Progress
from nelcraft.redaction import redact
from nelcraft.study.drafts import model_of
from nelcraft.study.file import ModelEntry, Study
from nelcraft.study.identity import digest
from nelcraft.study.readiness import LaunchOptions
from nelcraft.study.record import DriftRecord
from nelcraft.study.workspace import Workspace


def drift_candidates(study: Study) -> list[ModelEntry]:
    """The candidates that this machine can reach, if it can reach the baseline too."""

    def is_reachable(entry: ModelEntry) -> bool:
        return bool(entry.model) and (study.here or entry.is_endpoint)

    return list(filter(is_reachable, study.candidates)) if study.drift and is_reachable(study.baseline) else []


def measure_drift(workspace: Workspace, options: LaunchOptions, progress: Progress) -> None:
    """Once for each pair of models that this machine can reach. The caller holds the study's lock."""
    study, record = workspace.study, workspace.record

    def keys(entry: ModelEntry) -> list[str]:
        # Drift depends on the model alone, so more questions do not measure it again.
        return [job.job.identity if job.job else job.key for job in workspace.jobs_of(entry.name)[:1]]

    if not (candidates := drift_candidates(study)):
        return
    saved = workspace.folder / f"drift-baseline-{digest(keys(study.baseline))}.json"
    baseline_error = None
    for entry in candidates:
        pair, earlier = digest([keys(study.baseline), keys(entry)]), record.drift.get(entry.name)
        has_failed = any(workspace.entry(job).failure for job in workspace.jobs_of(entry.name))
        if (earlier and earlier.models == pair) or has_failed:
            continue
        try:
            if baseline_error:
                raise baseline_error
            if not saved.exists():
                progress("measuring drift first; `drift: false` in the study skips it")
                model = model_of(study, workspace.path, study.baseline)
                drift(model, save=saved, env_file=options.env_file, progress=progress)
            model = model_of(study, workspace.path, entry)
            [found] = drift(saved, [model], env_file=options.env_file, progress=progress).candidates
        except NelcraftError as error:
            baseline_error = None if saved.exists() else error
            result = DriftRecord(models=pair, summary=redact(f"not measured: {error}"), alarm=False)
        else:
            figures = "its probabilities are not numbers"
            if found.kl.value is not None:
                figures = f"KL divergence {found.kl.value:.2g}, same top token {found.top1_agreement or 0:.0%}"
            advice = "; the checkpoint may be broken, so look at its answers before you pay for more" * found.alarm
            result = DriftRecord(models=pair, summary=f"{found.size} ({figures}){advice}", alarm=found.alarm)
        record.drift[entry.name] = result
        workspace.save()
        progress(f"{entry.name}: drift is {result.summary}")
