"""Matching the tasks of several runs by what they are, not by where they stand."""

import math
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from nelcraft.errors import NelcraftError
from nelcraft.model.identity import (
    BY_CONTENT,
    ID_FIELDS,
    INPUTS,
    PLANNED_INPUTS,
    POSITION,
    WHOLE_PLAN_ROW,
    TaskFacts,
)
from nelcraft.model.run import Run
from nelcraft.model.sample import Sample, SampleText, Task


class Attempts(msgspec.Struct, gc=False):
    """One task on one side: its samples in all pooled runs."""

    samples: Sequence[Sample] = ()
    scored: Sequence[Sample] = ()
    scores: Sequence[float] = ()
    mean: float = 0.0
    facts: Sequence[TaskFacts] = ()

    @property
    def share_scored(self) -> float:
        return len(self.scored) / len(self.samples) if self.samples else 0


class Pair(msgspec.Struct, gc=False):
    # None where the samples' own name will do.
    label: str | None
    baseline: Attempts
    candidate: Attempts

    @property
    def name(self) -> str:
        return self.label or (self.baseline.samples or self.candidate.samples)[0].name

    @property
    def is_masked(self) -> bool:
        return any(sample.status == "masked" for sample in (*self.baseline.samples, *self.candidate.samples))

    @property
    def inputs_differ(self) -> bool:
        """By the plans where every run has one, since an agent may rewrite the prompt in its rows."""
        ours, theirs = self.baseline, self.candidate
        if not ours.facts:
            prompts = {sample.prompt_hash for side in (ours, theirs) for sample in side.samples}
            return len(prompts) > 1 and self._prompts_differ()
        for key in (PLANNED_INPUTS, INPUTS):
            if all(digests := {facts.identities.get(key) for facts in (*ours.facts, *theirs.facts)}):
                return len(digests) > 1
        return False

    def prompts_in_rows_differ(self, *, may_be_rewritten: bool) -> bool:
        """If an agent may rewrite the prompt at will, only a side that kept to its plan shows what it should be."""
        known = [facts.identities for side in (self.baseline, self.candidate) for facts in side.facts]
        digests = {identities.get(INPUTS) for identities in known}
        kept_to_plan = any(identities.get(INPUTS) == identities.get(PLANNED_INPUTS) for identities in known)
        return len(digests) > 1 and None not in digests and (kept_to_plan or not may_be_rewritten)

    def _prompts_differ(self) -> bool:
        """A harness may vary the prompt among repeats, as by shuffling the choices."""
        sides = self.baseline, self.candidate
        ours, theirs = ({sample.prompt_hash for sample in side.samples} - {None} for side in sides)
        return bool(ours and theirs) and not (ours <= theirs or theirs <= ours)


_ABSENT = Attempts()


def choose_key(runs: Sequence[Run], wanted: str | None) -> str | None:
    """The identity that tells every run's tasks apart, or None when there is no safe one."""
    if any(run.facts is None for run in runs):
        keys = {run.key if run.facts is None else None for run in runs if run.samples}
        return keys.pop() if len(keys) == 1 else None if keys else runs[0].key
    candidates = {None: (*ID_FIELDS, *BY_CONTENT), INPUTS: BY_CONTENT}.get(wanted) or (str(wanted),)
    for key in candidates:
        if all(_tells_apart(run, key) for run in runs):
            return key
    if wanted:
        lacking = next(run for run in runs if not _tells_apart(run, candidates[0]))
        raise NelcraftError(
            f"--key {wanted} does not identify the tasks of {lacking.given}: some lack it, or several share a value. "
            "Name another field of the rows (such as metadata.id), `inputs` or `position`"
        )
    return POSITION if _same_order(runs) else None


def _tells_apart(run: Run, key: str) -> bool:
    values = set()
    for task, samples in run.tasks.items():
        identities = run.facts[task].identities if run.facts else {}
        # A task that has no row and no plan needs no identity: it is missing either way.
        if key in identities or any(sample.status in ("scored", "masked") for sample in samples):
            if identities.get(key) is None or identities[key] in values:
                return False
            values.add(identities[key])
    return bool(values or not run.tasks)


def _same_order(runs: Sequence[Run]) -> bool:
    """Whether the inputs agree at every position, and vary enough for that to prove the order."""
    known = [[run.facts[task].identities for task in run.tasks] if run.facts else [] for run in runs]
    for key in (WHOLE_PLAN_ROW, INPUTS):
        first, *others = ({each[POSITION]: each.get(key) for each in tasks} for tasks in known)
        distinct = set(first.values())
        if all(distinct) and len(distinct) > len(first) / 2 and all(other == first for other in others):
            return True
    return False


def join(baseline: Sequence[Run], candidate: Sequence[Run], key: str) -> list[Pair]:
    """Every task of either side, in the baseline's order."""
    before, after = pool(baseline, key), pool(candidate, key)
    _share_strata(before, after)
    is_name = key not in (*BY_CONTENT, POSITION) and baseline[0].facts is not None
    return [
        Pair(task if is_name and type(task) is str else None, before.get(task, _ABSENT), after.get(task, _ABSENT))
        for task in before | after
    ]


def _share_strata(before: Mapping[object, Attempts], after: Mapping[object, Attempts]) -> None:
    """lm-eval shows that a group is a macro average only through its score, and not at all if its tasks tie."""
    if next((task.samples[0].stratum for task in after.values()), None) is not None:
        for identity in before.keys() & after.keys():
            for sample in before[identity].samples:
                sample.stratum = sample.stratum or after[identity].samples[0].stratum


def pool(runs: Sequence[Run], key: str) -> dict[object, Attempts]:
    """The attempts at each task, by its identity. Several runs count as more repeats."""
    tasks: dict[object, Attempts] = {}
    for run in runs:
        is_whole = len(run.scored) == len(run.samples)
        for task, samples in run.tasks.items():
            identity: object = task
            facts: Sequence[TaskFacts] = ()
            if run.facts:
                facts = (run.facts[task],)
                identity = facts[0].identities.get(key) or ("unknown", facts[0].identities[POSITION])
            if earlier := tasks.get(identity):
                samples, facts = [*earlier.samples, *samples], [*earlier.facts, *facts]
            scored = samples if is_whole and not earlier else [each for each in samples if each.status == "scored"]
            scores = [sample.score for sample in scored]
            tasks[identity] = Attempts(samples, scored, scores, math.fsum(scores) / (len(scores) or 1), facts)
    return tasks


def texts_of(runs: Sequence[Run], samples: Sequence[Sample]) -> Iterator[tuple[Sample, SampleText]]:
    """The text of samples that come from any of these pooled runs. A harness may have none."""
    for run in runs:
        own = samples if len(runs) == 1 else [sample for sample in samples if _is_among(sample, run.tasks)]
        yield from run.read_texts(own) if own else ()


def _is_among(sample: Sample, tasks: Mapping[Task, list[Sample]]) -> bool:
    return any(sample is other for other in tasks.get(sample.task, ()))
