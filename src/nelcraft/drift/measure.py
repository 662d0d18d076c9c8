"""`drift`: a quick alarm for a broken checkpoint. It is no verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

from nelcraft.assemble.model import Model, parse_model
from nelcraft.documents import Document, Problem
from nelcraft.drift import baseline as saved
from nelcraft.drift.baseline import Baseline, Passage
from nelcraft.drift.divergence import kl_lower_bound, same_top_token, shared_mass
from nelcraft.drift.scoring import LEAST_PASSAGES, SCORED_TOKENS, NotANumber, score_baseline, score_candidate
from nelcraft.drift.serving import reached, source_of
from nelcraft.errors import NelcraftError
from nelcraft.execute.variables import submit_environment
from nelcraft.files import read_text
from nelcraft.progress import Progress, silent
from nelcraft.redaction import redact
from nelcraft.stats.estimate import Estimate, mean_of

DEFAULT_POSITIONS = 512
LEAST_POSITIONS, MOST_POSITIONS = LEAST_PASSAGES * SCORED_TOKENS, 100_000
# Above the 0.45 that llama.cpp publishes for Llama 3 8B at 2 bits.
DEFAULT_ALARM = 0.5
_DEFAULT_TEXT = Path(__file__).with_name("default_text.txt")

Size = Literal["noise", "small", "moderate", "large", "broken"]
# The KL divergence below which each size ends.
_SIZES: tuple[tuple[float, Size], ...] = ((0.01, "small"), (0.1, "moderate"), (DEFAULT_ALARM, "large"))
# What BF16 differs from FP16 by is a quarter of this.
_ROUNDING = 1e-4


@dataclass(frozen=True, kw_only=True)
class Divergence:
    # In nats for each token, and a lower bound. The intervals treat each passage as one observation.
    kl: Estimate
    top1_agreement: float | None = None
    top1_ci95: tuple[float, float] | None = None
    positions: int = 0
    # The baseline's probability of the tokens that both servers listed. The nearer to 1, the tighter the bound.
    mass_covered: float | None = None


@dataclass(frozen=True, kw_only=True)
class CandidateDrift(Divergence):
    name: str
    size: Size
    alarm: bool


@dataclass(frozen=True, kw_only=True)
class DriftResult(Document):
    """`alarm` is true if any candidate raised one. No alarm does not mean that a candidate is as good."""

    alarm: bool
    alarm_above: float
    baseline: str
    passages: int
    positions: int
    # The baseline against a second scoring of itself.
    noise_floor: Divergence
    candidates: tuple[CandidateDrift, ...]
    saved: str | None = None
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
    are served here, one at a time. The baseline may also be a file that `save` wrote. `text` names a text file.
    """
    _check_usage(candidates, positions, save, alarm_above)
    like = Model(engine=engine, engine_args=engine_args)
    first, *others = (
        given if isinstance(given, Model) else parse_model(str(given), like) for given in (baseline, *candidates)
    )
    names = [_name(model, progress) for model in others]
    environment = submit_environment(env_file)
    reference = _baseline(first, text, positions, environment, progress)
    if save:
        saved.save(reference, Path(save))
    floor = _divergence(reference.passages, reference.repeated)

    results, problems = [], []
    for model, name in zip(others, names, strict=True):
        try:
            with reached(model, environment, progress) as route:
                found = _divergence(reference.passages, score_candidate(route, name, reference, progress))
        except NotANumber as error:
            problems.append(Problem("not-a-number", str(error)))
            results.append(CandidateDrift(name=name, kl=Estimate(), size="broken", alarm=True))
            continue
        kl = found.kl.value or 0
        results.append(CandidateDrift(**vars(found), name=name, size=_size(kl, floor), alarm=kl > alarm_above))
    return DriftResult(
        alarm=any(result.alarm for result in results),
        alarm_above=alarm_above,
        baseline=reference.name,
        passages=len(reference.passages),
        positions=sum(len(passage.predictions) for passage in reference.passages),
        noise_floor=floor,
        candidates=tuple(results),
        saved=str(save) if save else None,
        problems=tuple(problems),
    )


def _check_usage(candidates: Sequence[object], positions: int | None, save: str | Path | None, alarm: float) -> None:
    if isinstance(candidates, str):
        raise NelcraftError("candidates must be a list of models, even if there is only one")
    if not candidates and not save:
        raise NelcraftError("name at least one candidate, or save the baseline's side with --save FILE")
    if positions is not None and not LEAST_POSITIONS <= positions <= MOST_POSITIONS:
        raise NelcraftError(f"--positions must be between {LEAST_POSITIONS} and {MOST_POSITIONS:,}")
    if not 0 < alarm < float("inf"):
        raise NelcraftError(f"--alarm-above must be a KL divergence above 0, such as {DEFAULT_ALARM}")
    if save and Path(save).exists():
        try:
            saved.load(Path(save))
        except NelcraftError:
            raise NelcraftError(
                f"--save would replace {save}, which is not a saved baseline; pick a new name"
            ) from None


def _name(model: Model, progress: Progress) -> str:
    source = source_of(model, progress)
    return redact(model.name or source.name or source.location)


def _baseline(
    model: Model, text: str | Path | None, positions: int | None, environment: Mapping[str, str], progress: Progress
) -> Baseline:
    path = Path(model.checkpoint or "")
    words = redact(read_text(Path(text or _DEFAULT_TEXT)))
    if path.is_file() and path.suffix.lower() != ".gguf":
        loaded = saved.load(path)
        if (text and words != loaded.text) or positions:
            raise NelcraftError(f"{path} has its own text and positions; leave out --text and --positions")
        return loaded
    if not words.strip():
        raise NelcraftError(f"{text} is empty; give a file with a few pages of text")
    name = _name(model, progress)
    with reached(model, environment, progress) as route:
        return score_baseline(route, name, words, positions or DEFAULT_POSITIONS, progress)


def _divergence(baseline: Sequence[Passage], candidate: Sequence[Passage]) -> Divergence:
    """Over the passages that both have."""
    passages = [
        list(zip(ours.predictions, theirs.predictions, strict=False))
        for ours, theirs in zip(baseline, candidate, strict=False)
    ]
    kl = mean_of([fmean(kl_lower_bound(*pair) for pair in pairs) for pairs in passages])
    agreement = mean_of([fmean(same_top_token(*pair) for pair in pairs) for pairs in passages])
    return Divergence(
        kl=kl.mapped(lambda value: max(value, 0.0)),
        top1_agreement=agreement.value,
        top1_ci95=agreement.mapped(lambda value: min(max(value, 0.0), 1.0)).ci95,
        positions=sum(map(len, passages)),
        mass_covered=fmean(shared_mass(*pair) for pairs in passages for pair in pairs),
    )


def _size(kl: float, floor: Divergence) -> Size:
    if kl <= max(2 * (floor.kl.value or 0), _ROUNDING):
        return "noise"
    return next((size for limit, size in _SIZES if kl < limit), "broken")
