"""Sorting samples into groups by any field of their tasks, for --by."""

from collections.abc import Mapping, Sequence

from nelcraft.analysis.join import texts_of
from nelcraft.errors import NelcraftError
from nelcraft.model.fields import leaves
from nelcraft.model.run import Run
from nelcraft.model.sample import Sample
from nelcraft.wording import excerpt, some_of

# GDPVal's fields. A run that lacks one gets an empty breakdown, not an error.
DIMENSIONS = ("sector", "occupation", "reference", "judge", "stage")
# These describe the request and the response, not the task.
_NOT_OF_THE_TASK = ("_", "responses_create_params", "agent_ref", "mask_sample", "judge_response")


def group_names(runs: Sequence[Run], tasks: Sequence[Sequence[Sample]], by: str) -> list[str | None]:
    """Each task's value of a field, or None where it lacks the field. The tasks come from these pooled runs."""
    first = [task[0] for task in tasks]
    if any(sample.fields and by in sample.fields for sample in first):
        return [sample.fields.get(by) if sample.fields else None for sample in first]
    values = {id(sample): _value_of(text.fields, by) for sample, text in texts_of(runs, first)}
    names = {value: excerpt(value, 80) for value in set(values.values()) if value}
    return [names.get(values.get(id(sample), "")) for sample in first]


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
