"""What the evaluator's adapter counted of the model's responses."""

from pathlib import Path

import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.harnesses.jsonl import read_json
from nelcraft.model.run import Responses

COUNTS = "eval_factory_metrics.json"
# These end a response that has the status 200, but is no answer.
_FAILED = ("content_filter", "abort", "error")


class _Counts(msgspec.Struct, frozen=True):
    """Responses that came from the adapter's cache are not among them."""

    successful_count: int = 0
    finish_reason: dict[str, int] = {}
    status_codes: dict[str, int] = {}
    # These two only make the fingerprint.
    avg_completion_tokens: float | None = None
    last_request_time: float | None = None


class _Metrics(msgspec.Struct):
    response_stats: _Counts | None = None


def read_responses(artifacts: Path) -> tuple[Responses | None, str | None]:
    """The counts, and the job's fingerprint: two runs can tie on the score, but not on their last response's time."""
    path = artifacts / COUNTS
    try:
        counts = read_json(path, _Metrics).response_stats if path.is_file() else None
    except NelcraftError:
        # A running job may be just writing the file.
        counts = None
    if counts is None:
        return None, None
    failed = {reason: counts.finish_reason.get(reason, 0) for reason in _FAILED}
    statuses = counts.status_codes | failed
    responses = Responses(
        answered=max((counts.successful_count or sum(counts.finish_reason.values())) - sum(failed.values()), 0),
        cut_off=counts.finish_reason.get("length", 0) if counts.finish_reason else None,
        refused={status: times for status, times in statuses.items() if status != "200" and times > 0},
    )
    return responses, repr(counts) if counts.last_request_time else None
