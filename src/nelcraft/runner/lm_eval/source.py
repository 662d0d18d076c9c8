"""A benchmark whose prompts lm-eval has written, and whose replies it grades."""

import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base import pins
from nelcraft.runner.attempts import Attempt, End, Graded, Store
from nelcraft.runner.endpoint import Endpoint, Request, chat_fields
from nelcraft.runner.job import LM_EVAL, REQUEST, Job, JobBenchmark, JobError, Json, digest
from nelcraft.runner.lm_eval.figures import LIKELIHOOD_FIGURES, NO_ANSWER, metric_of, read_header, score_of
from nelcraft.runner.lm_eval.likelihoods import Scorer, as_chat
from nelcraft.runner.lm_eval.process import LmEvalError, LmEvalProcess
from nelcraft.runner.source import (
    ENDED,
    SECONDS,
    Ask,
    Outcome,
    PlannedSample,
    SamplePlan,
    Solve,
    as_response,
    failure,
    read_tasks,
)

_SECONDS_TO_GRADE = 300
_VALUES = "_ng_values"


class LmEvalSource:
    def __init__(
        self,
        job: Job,
        benchmark: JobBenchmark,
        tasks: Path,
        replies: Store[Attempt],
        grades: Store[Graded],
        lm_eval: LmEvalProcess,
    ) -> None:
        rows = read_tasks(tasks)
        self._header = header = read_header(next(rows), tasks)
        if header.runs_code and not job.run_model_code:
            raise JobError(f"{benchmark.name} runs the model's code with no sandbox; --run-model-code allows that")
        described = benchmark.verifier | msgspec.to_builtins(header.about)
        own = msgspec.structs.replace(benchmark, verifier=described, temperature=header.temperature, top_p=header.top_p)
        if header.about.subjects:
            rows = (row | {"subject": row["lm_eval_task"]} for row in rows)
        self.plan = SamplePlan(job, own, rows, f"{LM_EVAL}_agent", benchmark.repeats or 1, {})
        self.versions = {"lm-eval": pins.LM_EVAL}
        self._file, self._replies, self._grades, self._lm_eval = str(tasks.absolute()), replies, grades, lm_eval
        self._grader, self._fields = digest(header.grader, pins.LM_EVAL), chat_fields(self.plan.sampling)
        template_fields = {name: value for name, value in self._fields.items() if name == "chat_template_kwargs"}
        self._scorer = Scorer(job.context_tokens, template_fields)

    def stored(self, sample: PlannedSample) -> Outcome | None:
        row, attempts = self.plan.row(sample), []
        for key in self._requests(sample, row):
            if (attempt := self._replies.get(key)) is None:
                return None
            if not attempt.end.is_the_models:
                return failure(row, attempt.end, attempt.cause)
            attempts.append(attempt)
        graded = self._grades.get(digest(self._grader, _to_grade(row, attempts)))
        return self._outcome(row, attempts, graded.row) if graded else None

    def started(self, folder: Path) -> AbstractContextManager[Callable[[], None]]:
        self._lm_eval.start()
        return nullcontext(lambda: None)

    @asynccontextmanager
    async def solver(self, ask: Ask, endpoints: dict[str, Endpoint]) -> AsyncIterator[Solve]:
        async def solve(sample: PlannedSample) -> Outcome:
            row, attempts = self.plan.row(sample), []
            for key, request in self._requests(sample, row).items():
                attempts.append(await ask(key, request))
                if not attempts[-1].end.is_the_models:
                    return failure(row, attempts[-1].end, attempts[-1].cause)
            asked = _to_grade(row, attempts)
            try:
                graded = await self._lm_eval.ask_in_turn("grade", _SECONDS_TO_GRADE, file=self._file, **asked)
            except LmEvalError as error:
                return failure(row, End.GRADER_FAILED, f"lm-eval's grader failed: {error}")
            self._grades.add(Graded(digest(self._grader, asked), End.ANSWERED, graded))
            return self._outcome(row, attempts, graded)

        yield solve

    def figures(self, rollouts: Path) -> Json:
        values = defaultdict(list)
        for row in read_tasks(rollouts):
            values[row["lm_eval_task"]].append(row[_VALUES])
        found = {}
        with suppress(LmEvalError):
            found = self._lm_eval.ask("aggregate", None, file=self._file, name=self._header.name, values=values)
        return {"agent_ref": {"name": self.plan.benchmark.name}, "agent_metrics": found, "key_metrics": found}

    def _requests(self, sample: PlannedSample, row: Json) -> dict[str, Request]:
        """By the key of each one's reply. All the texts that are to be scored make one, which comes first."""
        every = [{"prompt": row[REQUEST]["input"]} | each for each in row[REQUEST]["metadata"]["requests"]]
        found: dict[str, Request] = {}
        if scored := [each for each in every if "fields" not in each]:
            is_rolling = any("continuation" not in each for each in scored)
            key = digest(sample.key, is_rolling and self._scorer.window)
            found[key] = functools.partial(self._scorer.attempt, key, scored)
        written = (each for each in every if "fields" in each for _ in range(each["repeats"]))
        for number, each in enumerate(written):
            prompt = as_chat(each["prompt"]) if isinstance(each["prompt"], list) else {"prompt": each["prompt"]}
            # The study's limit on tokens goes before the task's.
            limit = {name: value for name, value in self._fields.items() if name == "max_tokens"}
            seed = self.plan.seed_field(sample._replace(seed=abs(sample.seed - number)))
            found[digest(sample.key, "written", number)] = self._fields | each["fields"] | limit | prompt | seed
        return found

    def _outcome(self, row: Json, attempts: list[Attempt], graded: Json) -> Outcome:
        scoring, values = self._header.about, graded["values"]
        is_parsed = all(each.end is End.ANSWERED for each in attempts)
        scored = next((each for each in attempts if each.likelihoods), None)
        if scored and scored.end is End.UNPARSABLE:
            # lm-eval would still pick a choice, and so give a broken model the score of guessing.
            worst = float(scoring.higher_is_better is False)
            values = values | {name: worst for name in scoring.figures if metric_of(name) not in LIKELIHOOD_FIGURES}
        scores = {name: score_of(values.get(name), metric_of(name)) for name in scoring.figures}
        (reward, weight), end = scores.pop(scoring.figure), End.ANSWERED if is_parsed else End.UNPARSABLE
        ours = {"reward": reward, ENDED: end, SECONDS: sum(each.seconds for each in attempts), _VALUES: values}
        ours |= {"_ng_weight": weight} if weight != 1 else {}
        # For --metric.
        ours["_ng_others"] = {
            name: {"sum": score and score * size, "size": size} for name, (score, size) in scores.items()
        }
        ours |= {"_ng_stratum": row["lm_eval_task"]} if scoring.subjects == "equal" else {}
        if scored:
            ours |= _as_chosen(row, scored, metric_of(scoring.figure))
        if written := [each for each in attempts if not each.likelihoods]:
            ours |= _as_written(written, graded["answers"][scoring.figure.partition(",")[2]])
        return Outcome(end, row | ours)


def _to_grade(row: Json, attempts: list[Attempt]) -> Json:
    likelihoods = (each for attempt in attempts for each in attempt.likelihoods)
    texts = (attempt.text for attempt in attempts if not attempt.likelihoods)
    replies: list[list[Any]] = []
    for request in row[REQUEST]["metadata"]["requests"]:
        if "fields" in request:
            replies.append([next(texts) for _ in range(request["repeats"])])
        else:
            replies.append([next(likelihoods) if "continuation" in request else next(likelihoods)[0]])
    return {"task": row["lm_eval_task"], "document": row["verifier_metadata"], "replies": replies}


def _as_chosen(row: Json, attempt: Attempt, metric: str) -> Json:
    """The row's fields for texts that were scored."""
    likelihoods = [value for value, _ in attempt.likelihoods]
    response = {"id": attempt.key, "usage": {"input_tokens": attempt.input_tokens}}
    fields: Json = {"response": response, "_ng_likelihoods": likelihoods}
    if attempt.opening is not None:
        # Among the request's settings, so that two sides that began with different tokens are not compared.
        fields[REQUEST] = row[REQUEST] | {"first_input_id": attempt.opening}
    if (options := row.get("options")) and metric in ("acc", "acc_norm") and attempt.end is End.ANSWERED:
        sizes = [len(option) or 1 if metric == "acc_norm" else 1 for option in options]
        fields["extracted_answer"] = options[max(range(len(options)), key=lambda at: likelihoods[at] / sizes[at])]
    return fields


def _as_written(attempts: list[Attempt], answer: object) -> Json:
    """The row's fields for generated text. Its limit is part of the task, so only a reply with no answer is cut off."""
    while isinstance(answer, list) and answer:
        answer = answer[0]
    first, tokens = attempts[0], sum(each.output_tokens or 0 for each in attempts)
    reason = first.finish_reason if str(answer).strip() in NO_ANSWER else "stop"
    response = as_response(msgspec.structs.replace(first, finish_reason=reason, output_tokens=tokens or None))
    return {"response": response, "extracted_answer": str(answer)}
