"""NeMo Gym: a rollouts file with its plan and summaries, or a job whose manifest lists several."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from nelcraft.catalog.benchmarks import GDPVAL, Benchmark, Headline, on_gym
from nelcraft.model.fields import Fields, field_at
from nelcraft.model.manifest import MANIFEST, Manifest, PlannedBenchmark
from nelcraft.model.run import AGREEMENT, MEAN_REWARD, Advice, Metric, Run
from nelcraft.readers import ReadOptions
from nelcraft.readers.figures import chosen_figure, metric_named
from nelcraft.readers.gym.accounting import with_rollouts
from nelcraft.readers.gym.facts import is_figure, look_again
from nelcraft.readers.gym.files import RunFiles, files_of, has_rows, is_gyms, sole_stem, stem_of
from nelcraft.readers.gym.gdpval import ELO, OLD_JOB_RECORD, WIN_RATE, distortions, mode_of, rating_metric
from nelcraft.readers.gym.manifest import is_rehearsal, read_manifest, with_manifest
from nelcraft.readers.gym.rollouts import is_mean_reward
from nelcraft.readers.gym.summaries import Summary, is_gyms_results, read_summaries, stated_in, summary_metric
from nelcraft.readers.gym.texts import read_texts
from nelcraft.readers.job_folder import job_around
from nelcraft.readers.jsonl import read_rows
from nelcraft.runner.job import LM_EVAL
from nelcraft.runner.lm_eval.figures import ACCURACIES, LIKELIHOOD_FIGURES, Scoring, metric_of

FORMAT = "NeMo Gym (rollouts.jsonl)"

_ADVICE = Advice(
    get_samples="name the job folder with its rollouts",
    get_plan="copy the run's plan (*_materialized_inputs.jsonl or *_multistage_state.jsonl) next to the rollouts",
)


def recognises(path: Path) -> bool:
    if path.is_dir():
        has_record = any((path / name).is_file() for name in (MANIFEST, OLD_JOB_RECORD))
        return has_record or any(map(is_gyms, path.iterdir())) or is_gyms_results(path / "results.yml")
    if path.suffix in (".yml", ".yaml"):
        return is_gyms_results(path) or (path.name == "results.yml" and recognises(path.parent))
    return is_gyms(path) or path.name == MANIFEST or (path.suffix in ("", ".txt", ".ndjson") and has_rows(path))


def read(path: Path, options: ReadOptions) -> Iterator[Run]:
    folder = path if path.is_dir() else path.parent
    artifacts = folder.parent if (folder.parent / MANIFEST).is_file() and not (folder / MANIFEST).exists() else folder
    manifest = read_manifest(artifacts)
    named = None if path.is_dir() or path.name == MANIFEST else path
    listed = {artifacts / benchmark.rollouts: benchmark for benchmark in manifest.benchmarks}
    here = {stem_of(rollouts): benchmark for rollouts, benchmark in listed.items() if rollouts.parent == folder}
    names_rows = named is not None and named.suffix not in (".yml", ".yaml")
    if folder == artifacts and not names_rows and (len(listed) > 1 or len(listed) > len(here)):
        for rollouts, benchmark in listed.items():
            yield _read_run(files_of(artifacts, rollouts.parent, stem_of(rollouts)), manifest, benchmark, options)
        return
    stem = stem_of(path) if names_rows else sole_stem(folder)
    # A copy of the rollouts under another name is still that job's.
    planned = here.get(stem or "") or next(iter(here.values()), PlannedBenchmark(name="", rollouts=""))
    yield _read_run(files_of(artifacts, folder, stem, named), manifest, planned, options)


def _read_run(files: RunFiles, manifest: Manifest, planned: PlannedBenchmark, options: ReadOptions) -> Run:
    first = next((row for _, row, _ in read_rows(files.rollouts, Fields)), {}) if files.rollouts else {}
    agent = options.agent or field_at(first, "agent_ref.name")
    known = None if planned.own_tasks else on_gym(planned.name or str(agent))
    scoring = _scoring_of(planned)
    headline = (
        _headline(known, first, options.metric) if scoring is None else _lm_eval_headline(scoring, options.metric)
    )
    run = Run(
        benchmark=planned.name or (known.name if known else str(agent or "gym")),
        named=bool(planned.name) and not planned.own_tasks,
        harness="gym",
        path=files.rollouts or files.aggregate or files.results or files.artifacts / (planned.rollouts or "rollouts"),
        folder=files.artifacts,
        metric=None,
        agent=options.agent,
        mode=mode_of([], planned),
        rehearsal=is_rehearsal(files.artifacts),
        judged_again=bool(planned.settings.get("judge_only")),
        task_files=[path for path in (files.data_set, files.plan, files.rollouts) if path],
        advice=replace(_ADVICE, resume=job_around(files.artifacts).how_to_resume),
    )
    if scoring:
        run = replace(run, metrics=scoring.figures, named=True)
    elif options.metric and headline.field != options.metric:
        figures = (name for name, value in first.items() if isinstance(value, int | float) and is_figure(name))
        run = replace(run, metrics=("reward", *figures))
    if files.has_rows:
        run = with_rollouts(run, files, planned.tasks, options, headline)
        run = replace(_with_mode_and_limit(run, manifest, planned), read_texts=partial(read_texts, files, options))
        run = replace(run, metric=_metric(run, planned, headline, _chance(known, first), options.metric))
        run = _as_lm_eval_scores(run, planned, scoring, headline, first) if scoring else run
        run = replace(run, problems=[*run.problems, *distortions(run, files, planned)])
        if options.pairing:
            run = look_again(run, files, options)
    summaries, unreadable = read_summaries(files, run.agent)
    if not files.has_rows:
        run = _from_summaries(run, summaries, planned, headline)
    others = summaries[0].other_figures() if summaries else {}
    stated = stated_in(summaries, run.metric, headline) if run.metric else []
    run = replace(
        run,
        stated=next(iter(stated), None),
        restated=stated[1:],
        figures={name: value for name, value in others.items() if name != headline.stated or not scoring},
        problems=[*run.problems, *unreadable],
    )
    if run.metric and run.metric.name == MEAN_REWARD and field_at(planned.settings, "verifier.agreement"):
        run = replace(run, metric=replace(run.metric, name=AGREEMENT))
    return with_manifest(run, manifest, planned)


def _headline(known: Benchmark | None, first: Fields, wanted: str | None) -> Headline:
    """Any number in the rows can be chosen with --metric."""
    if wanted in ("reward", MEAN_REWARD):
        return Headline()
    usual = known.gym.headline if known and known.gym else Headline()
    if wanted and wanted != usual.name and isinstance(field_at(first, wanted), int | float):
        return Headline(name=wanted, field=wanted, stated=f"mean/{wanted}")
    # Another benchmark may use the same agent.
    lacks_field = "reward" in first and any(
        name and name.split(".")[0] not in first for name in (usual.field, usual.stratum)
    )
    return Headline() if lacks_field else usual


def _scoring_of(planned: PlannedBenchmark) -> Scoring | None:
    """For a benchmark that the runner took from lm-eval."""
    return msgspec.convert(planned.settings["verifier"], Scoring) if planned.settings.get("server") == LM_EVAL else None


def _lm_eval_headline(scoring: Scoring, wanted: str | None) -> Headline:
    figure = chosen_figure(scoring.figures, wanted) or scoring.figure
    headline = Headline(name=figure, stated=figure, stated_factor=scoring.factor)
    if figure == scoring.figure:
        return headline
    other, stratum = f"_ng_others.{figure}", "_ng_stratum" if scoring.subjects == "equal" else None
    return msgspec.structs.replace(headline, field=f"{other}.sum", total=f"{other}.size", stratum=stratum)


def _as_lm_eval_scores(run: Run, planned: PlannedBenchmark, scoring: Scoring, headline: Headline, first: Fields) -> Run:
    name, higher = metric_of(headline.name), scoring.higher_is_better if headline.field == "reward" else None
    scale = run.metric.scale if run.metric else None
    metric = metric_named(headline.name, scale, lower_is_better=None if higher is None else not higher)
    chance = _chance(None, first) if name in ACCURACIES and metric.scale else None
    limit = planned.settings["verifier"].get("limit")
    return replace(
        run,
        metric=replace(
            metric, chance=chance, is_exponential=name.endswith("perplexity") and name in LIKELIHOOD_FIGURES
        ),
        limit=run.limit or (limit and f"--limit {limit}"),
        tasks_left_out=run.tasks_left_out if run.limit or not limit else None,
    )


def _with_mode_and_limit(run: Run, manifest: Manifest, planned: PlannedBenchmark) -> Run:
    mode = "comparison" if run.stage is not None else mode_of(run.samples, planned)
    limit, left_out = manifest.limit, run.tasks_left_out
    is_cut = limit is not None and (limit <= len(run.samples) if left_out is None else left_out > 0)
    name = run.benchmark if run.benchmark != "gym" else run.agent or "gym"
    return replace(
        run,
        benchmark=name if mode == "reward" else planned.name or GDPVAL,
        named=run.named or mode != "reward",
        limit=f"a limit of {limit} tasks" if is_cut else None,
        mode=mode,
    )


def _metric(
    run: Run, planned: PlannedBenchmark, headline: Headline, chance: float | None, wanted: str | None
) -> Metric:
    if run.mode == "comparison":
        return rating_metric(run, planned)
    low, top = headline.scale
    scores = {sample.score for sample in run.scored}
    is_bounded = low / top <= min(scores, default=0) and max(scores, default=0) <= 1
    name = MEAN_REWARD if is_mean_reward(headline) else headline.name
    scale = headline.scale if is_bounded else None
    # The catalog knows its own headlines, but --metric may choose any number in the rows.
    if headline.stated == f"mean/{wanted}" and not is_mean_reward(headline):
        return metric_named(name, scale)
    return Metric(name, scale, chance=chance if name == MEAN_REWARD else None)


def _chance(known: Benchmark | None, first: Fields) -> float | None:
    options = first.get("options")
    return (known and known.chance) or (1 / len(options) if isinstance(options, list) and len(options) > 1 else None)


def _from_summaries(run: Run, summaries: list[Summary], planned: PlannedBenchmark, headline: Headline) -> Run:
    if not summaries:
        return replace(run, unfinished=f"{run.folder} has no rollouts and no summary yet")
    summary, metric = summary_metric(summaries, headline, head_to_head=bool(planned.settings.get("head_to_head")))
    is_gdpval = metric in (ELO, WIN_RATE) or any("gdpval" in (each.agent or "") for each in summaries)
    name = GDPVAL if is_gdpval and not run.named else summary.agent if run.benchmark == "gym" else None
    return replace(run, benchmark=name or run.benchmark, path=summary.path, metric=metric)
