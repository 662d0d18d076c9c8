"""What the evaluator's adapter counted of the model's responses."""

from pathlib import Path

import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.runs.job import read_json


class Responses(msgspec.Struct, frozen=True):
    """Responses that came from the adapter's cache are not among them."""

    count: int = 0
    successful_count: int = 0
    finish_reason: dict[str, int] = {}
    status_codes: dict[str, int] = {}
    avg_completion_tokens: float | None = None
    last_request_time: float | None = None

    @property
    def answered(self) -> int:
        return self.successful_count or sum(self.finish_reason.values())

    @property
    def cut_off(self) -> int:
        return self.finish_reason.get("length", 0)

    @property
    def refused(self) -> dict[str, int]:
        return {status: times for status, times in self.status_codes.items() if status != "200" and times > 0}


class _Metrics(msgspec.Struct):
    response_stats: Responses | None = None


def read_responses(artifacts: Path) -> Responses | None:
    """None when they were not counted, or a running job is just writing the file."""
    path = artifacts / "eval_factory_metrics.json"
    try:
        return read_json(path, _Metrics).response_stats if path.is_file() else None
    except NelcraftError:
        return None
