"""The figures of an Inspect log, and a score's value as a number."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.readers.figures import as_number

_SPREADS = ("stderr", "bootstrap_stderr", "bootstrap_std", "std", "var")
_GRADES = {"C": 1.0, "P": 0.5}


@dataclass(frozen=True)
class ScorerFigure:
    scorer: str
    # For a scorer whose value is a dictionary.
    key: str | None = None
    # The rest is None for a score that the header does not summarise.
    metric: str | None = None
    reducer: str | None = None
    value: float | None = None
    standard_error: float | None = None
    tasks: int | None = None

    @property
    def name(self) -> str:
        reducer = None if self.averages_epochs else self.reducer
        return "/".join(filter(None, (self.scorer, self.key, self.metric, reducer)))

    @property
    def averages_epochs(self) -> bool:
        return self.reducer in (None, "mean")

    @property
    def is_mean(self) -> bool:
        return self.metric in (None, "accuracy", "mean")

    def score_in(self, value: Any) -> float | None:
        if self.key is not None:
            value = value.get(self.key) if isinstance(value, dict) else None
        return _as_score(value)


def stated_figures(results: Fields | None) -> list[ScorerFigure]:
    """With the log's headline first."""
    entries = field_at(results, "scores") or []
    figures = [figure for entry in entries if isinstance(entry, dict) for figure in _figures_of(entry)]
    headline = mapping_at(results, "headline")

    def is_headline(figure: ScorerFigure) -> bool:
        own = figure.scorer, figure.key or figure.scorer, figure.metric, figure.reducer
        named = (headline.get(part) for part in ("scorer", "score", "metric", "reducer"))
        return all(theirs in (None, ours) for ours, theirs in zip(own, named, strict=True))

    return sorted(figures, key=lambda figure: not is_headline(figure))


def unstated_figures(scores: Iterable[dict[str, Any]], stated: list[ScorerFigure]) -> list[ScorerFigure]:
    """Scores that the samples have, but no mean in the header does, as in a log that did not finish."""
    found = dict.fromkeys(
        (scorer, key)
        for values in scores
        for scorer, value in values.items()
        for key, part in (value.items() if isinstance(value, dict) else [(None, value)])
        if _as_score(part) is not None
    )
    covered = {(figure.scorer, figure.key) for figure in stated if figure.is_mean}
    return [ScorerFigure(*source) for source in found if source not in covered]


def _figures_of(entry: Fields) -> Iterable[ScorerFigure]:
    name = str(entry.get("name"))
    scorer = str(entry.get("scorer") or name)
    metrics = mapping_at(entry, "metrics")
    values = {key.rpartition("/")[2]: as_number(field_at(metric, "value")) for key, metric in metrics.items()}
    key = None if name == scorer else name
    for metric, value in values.items():
        if not metric.endswith(tuple(f"_{spread}" for spread in _SPREADS)) and metric not in _SPREADS:
            error = values.get(f"{metric.removesuffix('_acc')}_stderr")
            if metric in ("accuracy", "mean"):
                error = next((values[name] for name in _SPREADS[:3] if name in values), error)
            yield ScorerFigure(scorer, key, metric, entry.get("reducer"), value, error, entry.get("scored_samples"))


def _as_score(value: Any) -> float | None:
    """As Inspect converts it, where any other text counts as 0."""
    if not isinstance(value, str):
        return as_number(value)
    with suppress(ValueError):
        return as_number(float(value)) or 0.0
    return _GRADES.get(value, float(value.lower() in ("yes", "true")))
