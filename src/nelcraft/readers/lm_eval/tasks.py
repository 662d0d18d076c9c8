"""One of lm-eval's tasks as a run."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.problems import RunProblem
from nelcraft.model.run import Advice, Run
from nelcraft.model.sample import Sample
from nelcraft.readers.figures import (
    agree,
    chosen_figure,
    metric_named,
    scale_of,
    stated_count,
    weighted_score,
)
from nelcraft.readers.jsonl import RowFile
from nelcraft.readers.lm_eval.files import Evaluation
from nelcraft.readers.lm_eval.rows import (
    chance_in,
    filters_in,
    metrics_in,
    read_samples,
    text_of,
)
from nelcraft.readers.lm_eval.settings import entries_of, entry_of, with_settings
from nelcraft.runner.lm_eval.figures import ACCURACIES, LIKELIHOOD_FIGURES, NotAMean

_ADVICE = Advice(
    resume="run lm-eval again",
    get_samples="run lm-eval with --log_samples and --output_path, and keep its samples files beside the results",
)
_WITHOUT_RESULTS = replace(_ADVICE, get_plan="keep lm-eval's results file beside its samples")
_MEANS = ("mean", "nanmean")
# Figures that lm-eval computes over the whole data set at once, unless the task says otherwise, and their scales.
_WHOLE_SET: dict[str, tuple[int, int] | None] = {
    **dict.fromkeys(("ter", "brier_score")),
    **dict.fromkeys(("bleu", "chrf", "chrf++"), (0, 100)),
    "mcc": (-1, 1),
}
# The number of choices in well-known tasks, by the start of their names. The first that fits counts.
_CHOICES = {
    "mmlu_pro": 10,
    "commonsense_qa": 5,
    **dict.fromkeys(("mmlu", "arc_challenge", "arc_easy", "hellaswag", "gpqa", "openbookqa", "sciq", "belebele"), 4),
    **dict.fromkeys(("winogrande", "piqa", "boolq", "copa"), 2),
}


@dataclass
class TaskReader:
    evaluation: Evaluation
    task: str
    # The field of a document that --key names.
    key: str | None = None
    _runs: dict[str, Run] = field(default_factory=dict)

    @cached_property
    def rows(self) -> RowFile | None:
        return self.evaluation.rows_of(self.task)

    @property
    def config(self) -> Fields:
        return self.evaluation.results.configs.get(self.task, {})

    @cached_property
    def filters(self) -> list[str]:
        """In the order in which lm-eval applied them."""
        if self.rows and not self.evaluation.figures(self.task):
            return filters_in(self.rows)
        listed = [str(entry.get("name")) for entry in entries_of(self.config, "filter_list")]
        stated = [name.partition(",")[2] for name in self.evaluation.figures(self.task)]
        return list(dict.fromkeys(listed + stated))

    @cached_property
    def figures(self) -> list[str]:
        """The default comes first: the first figure in the task's config that can be paired."""
        names = list(self.evaluation.figures(self.task))
        if self.rows and not names:
            names = [f"{metric},{name}" for metric in metrics_in(self.rows.first()) for name in self.filters]
        listed = [entry.get("metric") for entry in entries_of(self.config, "metric_list")]

        def rank(figure: str) -> tuple[bool, bool, int, int]:
            metric, _, filter_name = figure.partition(",")
            place = listed.index(metric) if metric in listed else len(listed)
            return not self._is_mean(metric), metric.endswith("perplexity"), place, self.filters.index(filter_name)

        return sorted(names, key=rank)

    def run(self, wanted: str | None) -> Run:
        if not self.figures:
            raise NelcraftError(f"{self.evaluation.path} has no scored rows; check that lm-eval finished")
        figure = chosen_figure(self.figures, wanted) or self.figures[0]
        if figure not in self._runs:
            summary = with_settings(self._summary(figure), self.evaluation.results, figure)
            self._runs[figure] = self._with_samples(summary, figure)
        return self._runs[figure]

    def _aggregation(self, metric: str) -> Any:
        return entry_of(self.config, "metric_list", "metric", metric).get("aggregation")

    def _is_mean(self, metric: str) -> bool:
        """Whether the figure is known to be a mean over documents, before any row is read."""
        aggregation = self._aggregation(metric)
        if metric in LIKELIHOOD_FIGURES:
            return True
        return aggregation in _MEANS if aggregation else metric not in _WHOLE_SET

    def _summary(self, figure: str) -> Run:
        evaluation, results = self.evaluation, self.evaluation.results
        metric = figure.partition(",")[0]
        figures = {name: value for name, value in evaluation.figures(self.task).items() if value is not None}
        value = figures.get(figure)
        size, whole = (stated_count(results.sizes.get(self.task, {}).get(name)) for name in ("effective", "original"))
        higher = mapping_at(results.higher_is_better, self.task).get(metric)
        if higher is None:
            higher = entry_of(self.config, "metric_list", "metric", metric).get("higher_is_better")
        named = metric_named(metric, (0, 1), lower_is_better=None if higher is None else not higher)
        scale = named.scale and _stated_scale(metric, value, named.lower_is_better)
        limit = results.config.get("limit")
        how = f"--limit {limit:g}" if isinstance(limit, int | float) else None
        is_nan = evaluation.figures(self.task).get(figure, 0) is None
        not_a_number = f"its {figure} is NaN or infinite; check the export's scales and the data type"
        return Run(
            benchmark=self.task,
            harness="lm-eval",
            path=evaluation.path,
            started=evaluation.started,
            metric=replace(
                named,
                name=figure,
                scale=scale,
                from_samples=self._is_mean(metric),
                is_exponential=metric.endswith("perplexity") and metric in LIKELIHOOD_FIGURES,
                chance=self._chance() if metric in ACCURACIES and scale == (0, 1) else None,
            ),
            metrics=tuple(self.figures),
            key="document",
            limit=(how or "--samples" if size < whole else None) if size and whole else how,
            tasks_left_out=max(whole - size, 0) if size and whole and (limit or size < whole) else None,
            stated=evaluation.stated(self.task, figure, size),
            figures={name: other for name, other in figures.items() if name != figure},
            responses=evaluation.responses(self.task, figure),
            token_limit=stated_count(field_at(self.config, "generation_kwargs.max_gen_toks")),
            fingerprint=f"{results.date} {value}" if results.date else None,
            problems=[RunProblem("not-a-number", not_a_number, str(evaluation.path))] * is_nan,
            advice=_ADVICE if results.results else _WITHOUT_RESULTS,
            has_evidence=False,
        )

    def _chance(self) -> float | None:
        """As far as it shows without the rows."""
        listed = self.config.get("doc_to_choice")
        known = (count for start, count in _CHOICES.items() if self.task.removeprefix("leaderboard_").startswith(start))
        choices = len(listed) if isinstance(listed, list) else next(known, 0)
        return 1 / choices if choices else None

    def _with_samples(self, summary: Run, figure: str) -> Run:
        assert summary.metric
        name, _, filter_name = figure.partition(",")
        if not self.rows or (name in _WHOLE_SET and not self._is_mean(name)):
            return summary
        unpaired = replace(summary, metric=replace(summary.metric, from_samples=False))
        skips_nan = self._aggregation(name) not in ("mean", None)
        try:
            samples = read_samples(
                self.rows, figure, self.filters.index(filter_name), skips_nan=skips_nan, key=self.key
            )
        except NotAMean:
            return unpaired
        scale = (
            None if name in LIKELIHOOD_FIGURES else metric_named(name, scale_of([each.score for each in samples])).scale
        )
        # Before the rows are read again, which forgets them.
        problems = self.rows.problems()
        chance = (chance_in(self.rows) if name in ACCURACIES and scale else None) or summary.metric.chance
        if not self._is_mean(name):
            # The task has its own function. It is taken for a mean only if the rows reproduce its figure.
            mean, stated = weighted_score(samples), summary.stated.value if summary.stated else None
            if mean and scale and agree(100 * mean, stated):
                scale = (0, 100)
            elif not agree(mean, stated):
                return unpaired
        return replace(
            summary,
            path=self.rows.path,
            metric=replace(
                summary.metric, scale=scale, from_samples=True, chance=chance and chance * (scale or (0, 1))[1]
            ),
            samples=samples,
            responses=None,
            key=self._key_in(self.rows.first()),
            planned=self._planned(summary, samples),
            problems=problems,
            read_texts=partial(self.rows.texts, text_of=partial(text_of, self.task, name)),
        )

    def _key_in(self, row: Fields) -> str:
        if self.key and (self.key == "doc_id" or field_at(row.get("doc"), self.key.removeprefix("doc.")) is not None):
            return self.key
        return "document" if row.keys() & {"doc", "doc_hash", "prompt_hash"} else "doc_id"

    def _planned(self, summary: Run, samples: list[Sample]) -> int | None:
        if not self.evaluation.results.results:
            return None
        size = stated_count(self.evaluation.results.sizes.get(self.task, {}).get("effective")) or 0
        # A figure may cover only some of the documents. Rows that reproduce it are all that there were.
        is_whole = summary.stated and agree(weighted_score(samples), summary.stated.value)
        if is_whole and self.rows and len(samples) < size <= self._documents_in(self.rows):
            return len(samples)
        # Before 0.4.3 the size was not recorded, but the documents are numbered from 0.
        return max(size or (samples[-1].label + 1 if samples else 0), len(samples))

    @staticmethod
    def _documents_in(rows: RowFile) -> int:
        return len({row.get("doc_id") for _, row, _ in rows.rows(Fields)})


def _stated_scale(metric: str, value: float | None, lower_is_better: bool) -> tuple[int, int] | None:
    if metric in _WHOLE_SET:
        return _WHOLE_SET[metric]
    if value is None or 0 <= value <= 1:
        return (0, 1)
    return (0, 100) if 1 < value <= 100 and not lower_is_better else None
