"""Sorting samples into groups by any field of their tasks, for --by."""

from collections.abc import Mapping, Sequence

import numpy as np

from nelcraft.analysis.join import texts_of
from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import excerpt, some_of
from nelcraft.model.columns import Samples
from nelcraft.model.fields import leaves
from nelcraft.model.run import Run
from nelcraft.stats.arrays import Array

# GDPVal's fields. A run that lacks one gets an empty breakdown, not an error.
DIMENSIONS = ("sector", "occupation", "reference", "judge", "stage")
# These describe the request and the response, not the task.
_NOT_OF_THE_TASK = ("_", "responses_create_params", "agent_ref", "mask_sample", "judge_response")


def group_names(runs: Sequence[Run], samples: Samples, by: str) -> list[str | None]:
    """Each sample's value of a field, or None where it lacks the field. The samples come from these pooled runs."""
    if any(own := usual_field(samples, by)):
        return own
    values = {place: _value_of(text.fields, by) for place, text in texts_of(runs, samples)}
    names = {value: excerpt(value, 80) for value in set(values.values()) if value}
    return [names.get(values.get(place, "")) for place in range(len(samples))]


def usual_field(samples: Samples, name: str) -> list[str | None]:
    """One of the few fields that samples hold themselves. Empty if they hold none."""
    return [(sample.fields or {}).get(name) for sample in samples] if samples.recorded("fields").any() else []


def places_by_name(names: Sequence[str | None]) -> dict[str, Array]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        if name is not None:
            places.setdefault(name, []).append(place)
    return {name: np.array(some) for name, some in places.items()}


def _value_of(fields: Mapping[str, object], by: str) -> str:
    """A nested field goes by its dotted path, or by the end of that."""
    value = fields.get(by)
    if value is None:
        nested = _filled(fields)
        value = nested[by] if by in nested else next((nested[path] for path in nested if path.endswith(f".{by}")), None)
    return "" if value is None else ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _filled(fields: Mapping[str, object]) -> dict[str, object]:
    return {path: value for path, value in leaves(fields) if value is not None}


def require_fields(wanted: Sequence[str], found: set[str], runs: Sequence[Run]) -> None:
    """`found` are the fields that gave groups. With several benchmarks, it is enough that one has a field."""
    if unknown := [by for by in wanted if by not in found and by not in DIMENSIONS]:
        texts = [text for run in runs for _, text in texts_of([run], run.scored[:1])]
        names = [path for text in texts for path in _filled(text.fields) if not path.startswith(_NOT_OF_THE_TASK)]
        choice = f"give --by one of: {some_of(names, 30)}" if names else "these runs record no fields of their tasks"
        raise NelcraftError(f"no scored task has the field {excerpt(unknown[0])}; {choice}")
