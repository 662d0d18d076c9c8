"""How a GDPVal run was graded, and the figure that follows from it."""

from collections.abc import Sequence

from nelcraft.catalog.gdpval import BASELINE_ID
from nelcraft.errors import NelcraftError
from nelcraft.model.manifest import PlannedBenchmark
from nelcraft.model.run import Metric, Mode, Run
from nelcraft.model.sample import Sample, anchors_of

ELO = Metric("elo", None, kind="elo")
WIN_RATE = Metric("win_rate", kind="win_rate")
_MODES: dict[str, Mode] = {"rubric": "rubric", "comparison": "comparison"}


def mode_of(samples: Sequence[Sample], planned: PlannedBenchmark) -> Mode:
    modes = {sample.judgement.mode for sample in samples if sample.judgement}
    if len(modes) > 1:
        raise NelcraftError("the rollouts mix rubric and comparison rows; give each mode an output folder of its own")
    if modes:
        return modes.pop()
    # Before anything is judged, only its tasks show that a run is GDPVal, whose default is the rubric.
    has_occupations = bool(samples) and "occupation" in (samples[0].fields or ())
    is_unjudged = has_occupations and all(sample.status != "scored" for sample in samples)
    return _MODES.get(str(planned.settings.get("mode")), "rubric" if is_unjudged else "reward")


def rating_metric(run: Run, planned: PlannedBenchmark) -> Metric:
    """Against a single baseline the anchor is arbitrary, so the score is the win rate."""
    head_to_head = planned.settings.get("head_to_head")
    if head_to_head is None:
        head_to_head = set(anchors_of(run.scored)) == {BASELINE_ID}
    return WIN_RATE if head_to_head else ELO
