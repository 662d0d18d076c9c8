"""`drift`: a quick alarm for a broken checkpoint. It is no verdict."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from nelcraft.base.documents import Document, Problem
from nelcraft.base.errors import NelcraftError
from nelcraft.base.files import read_text
from nelcraft.base.progress import Progress, silent
from nelcraft.base.redaction import redact
from nelcraft.config.variables import submit_environment
from nelcraft.drift import scores
from nelcraft.drift.divergence import divergence, noise_floor, perplexity
from nelcraft.drift.exact import exact_program, score_exactly
from nelcraft.drift.on_server import reached, score_alone, score_like, source_of
from nelcraft.drift.scores import LEAST_PASSAGES, SCORED_TOKENS, NotANumber, TextScores
from nelcraft.model.drift import CandidateDrift, Divergence, Size
from nelcraft.runner.routes import Route
from nelcraft.serving.model import Model, parse_model

DEFAULT_POSITIONS = 512
LEAST_POSITIONS, MOST_POSITIONS = LEAST_PASSAGES * SCORED_TOKENS, 100_000
# Above the 0.45 that llama.cpp publishes for Llama 3 8B at 2 bits.
DEFAULT_ALARM = 0.5
_DEFAULT_TEXT = Path(__file__).with_name("default_text.txt")

# The KL divergence below which each size ends.
_SIZES: tuple[tuple[float, Size], ...] = ((0.01, "small"), (0.1, "moderate"), (DEFAULT_ALARM, "large"))
# What BF16 differs from FP16 by is a quarter of this.
_ROUNDING = 1e-4


@dataclass(frozen=True, kw_only=True)
class DriftResult(Document):
    """`alarm` is true if any candidate raised one. No alarm does not mean that a candidate is as good."""

    alarm: bool
    alarm_above: float
    baseline: str
    # Null for a baseline that was saved in format 1.
    baseline_perplexity: float | None
    passages: int
    positions: int
    # The baseline against a second scoring by the same server. llama-perplexity scores it only once.
    noise_floor: Divergence
    candidates: tuple[CandidateDrift, ...]
    saved: str | None = None
    # The file beside it, with which GGUF candidates get exact figures.
    saved_logits: str | None = None
    problems: tuple[Problem, ...] = ()


def drift(
    baseline: str | Path | Model,
    candidates: Sequence[str | Path | Model] = (),
    *,
    text: str | Path | None = None,
    positions: int | None = None,
    save: str | Path | None = None,
    alarm_above: float = DEFAULT_ALARM,
    engine: str | None = None,
    engine_args: str = "",
    env_file: str | Path | None = None,
    progress: Progress = silent,
) -> DriftResult:
    """Measure how far each candidate's next-token probabilities are from the baseline's, on the same tokens.

    A model is a Model, or `[NAME=]` and a folder, a Hugging Face id, a GGUF file or a URL. Those that are not URLs
    are loaded here, one at a time. The baseline may also be a file that `save` wrote. `text` names a text file.
    """
    _check_usage(candidates, positions, save, alarm_above)
    like = Model(engine=engine, engine_args=engine_args)
    first, *others = (
        given if isinstance(given, Model) else parse_model(str(given), like) for given in (baseline, *candidates)
    )
    names = [_name(model, progress) for model in others]
    environment = submit_environment(env_file)
    results, problems = [], []
    with ExitStack() as stack:
        reference = _saved_baseline(first, text, positions)
        if reference is None:
            task = ScoringTask(_name(first, progress), read_words(text), positions or DEFAULT_POSITIONS)
            reference = stack.enter_context(task.of_model(first, environment, progress))
        if save:
            scores.save(reference, Path(save))
        for model, name in zip(others, names, strict=True):
            try:
                with ScoringTask.like(reference, name).of_model(model, environment, progress) as scored:
                    results.append(candidate_drift(reference, scored, alarm_above))
            except NotANumber as error:
                problems.append(Problem("not-a-number", str(error)))
                results.append(CandidateDrift(name=name, size="broken", alarm=True))
    return DriftResult(
        alarm=any(result.alarm for result in results),
        alarm_above=alarm_above,
        baseline=reference.name,
        baseline_perplexity=perplexity(reference.passages),
        passages=len(reference.passages),
        positions=sum(len(passage.predictions) for passage in reference.passages),
        noise_floor=noise_floor(reference),
        candidates=tuple(results),
        saved=str(save) if save else None,
        saved_logits=str(scores.logits_beside(Path(save))) if save and reference.logits else None,
        problems=tuple(problems),
    )


@dataclass(frozen=True)
class ScoringTask:
    """What one model is to score: a text, or else the very passages that the baseline has scored."""

    name: str
    text: str
    positions: int = DEFAULT_POSITIONS
    baseline: TextScores | None = None
    # llama-perplexity chooses its own passages, so a candidate can use it only if the baseline did.
    may_be_exact: bool = True

    @classmethod
    def like(cls, baseline: TextScores, name: str) -> "ScoringTask":
        return cls(name, baseline.text, len(baseline.passages) * SCORED_TOKENS, baseline, bool(baseline.logits))

    def on_server(self, route: Route, progress: Progress) -> TextScores:
        if self.baseline:
            return score_like(route, self.name, self.baseline, progress)
        return score_alone(route, self.name, self.text, self.positions, progress)

    @contextmanager
    def of_model(self, model: Model, environment: Mapping[str, str], progress: Progress) -> Iterator[TextScores]:
        """Exactly if it can be done. The file of whole distributions lasts as long as the block."""
        source_of(model, progress)
        if self.may_be_exact and (program := exact_program(model, progress)):
            count = math.ceil(self.positions / SCORED_TOKENS)
            with tempfile.TemporaryDirectory(prefix="nelcraft-drift-") as folder:
                yield score_exactly(program, model, self.name, self.text, count, Path(folder), environment, progress)
            return
        with reached(model, environment, progress) as route:
            scored = self.on_server(route, progress)
        yield scored


def candidate_drift(baseline: TextScores, candidate: TextScores, alarm_above: float = DEFAULT_ALARM) -> CandidateDrift:
    found = divergence(baseline, candidate)
    kl = found.kl.value or 0
    size: Size = next((size for limit, size in _SIZES if kl < limit), "broken")
    if kl <= max(2 * (noise_floor(baseline).kl.value or 0), _ROUNDING):
        size = "noise"
    return CandidateDrift(**vars(found), name=candidate.name, size=size, alarm=kl > alarm_above)


def read_words(text: str | Path | None = None) -> str:
    words = redact(read_text(Path(text or _DEFAULT_TEXT)))
    if not words.strip():
        raise NelcraftError(f"{text} is empty; give a file with a few pages of text")
    return words


def _check_usage(candidates: Sequence[object], positions: int | None, save: str | Path | None, alarm: float) -> None:
    if isinstance(candidates, str):
        raise NelcraftError("candidates must be a list of models, even if there is only one")
    if not candidates and not save:
        raise NelcraftError("name at least one candidate, or save the baseline's side with --save FILE")
    if positions is not None and not LEAST_POSITIONS <= positions <= MOST_POSITIONS:
        raise NelcraftError(f"--positions must be between {LEAST_POSITIONS} and {MOST_POSITIONS:,}")
    if not 0 < alarm < float("inf"):
        raise NelcraftError(f"--alarm-above must be a KL divergence above 0, such as {DEFAULT_ALARM}")
    if save and (taken := next(filter(Path.exists, [Path(save), scores.logits_beside(Path(save))]), None)):
        try:
            scores.load(Path(save))
        except NelcraftError:
            raise NelcraftError(
                f"--save would replace {taken}, which is not a saved baseline; pick a new name"
            ) from None


def _name(model: Model, progress: Progress) -> str:
    source = source_of(model, progress)
    return redact(model.name or source.name or source.location)


def _saved_baseline(model: Model, text: str | Path | None, positions: int | None) -> TextScores | None:
    path = Path(model.checkpoint or "")
    if not path.is_file() or path.suffix.lower() == ".gguf":
        return None
    loaded = scores.load(path)
    if (text and read_words(text) != loaded.text) or positions:
        raise NelcraftError(f"{path} has its own text and positions; leave out --text and --positions")
    return loaded
