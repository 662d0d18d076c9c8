"""A study's plan, its progress, and its dry runs, as text."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

from nelcraft.analysis.compare.results import CompareResult
from nelcraft.base.wording import counted, duration, some_of
from nelcraft.config.variables import listed_variables
from nelcraft.model.problems import has_error
from nelcraft.report import launch
from nelcraft.report.comparison import terminal
from nelcraft.report.figures import problem_lines, table
from nelcraft.report.lint import finding_as_text
from nelcraft.runner.meter import Tokens
from nelcraft.stats.power import WANTED_CHANCE
from nelcraft.study.costs import Cost, Costs
from nelcraft.study.new import NewStudyReport
from nelcraft.study.plan import Plan, Remedy
from nelcraft.study.readiness import JobReadiness, StudyReadiness
from nelcraft.study.status import BUDGET_SPENT, ModelStatus, StudyReport
from nelcraft.study.tracker import SHORT_BASELINE

_MOST_NOTES = 12
# Below this, a good model is more likely to miss a PASS than to get one.
_LEAST_USEFUL_CHANCE = 0.5


def plan_as_text(report: NewStudyReport) -> str:
    plan = report.plan
    configs = [Path(each.file) for each in report.configs if each.file.endswith(".yaml")]
    rows = [["for each model", "tasks", "repeats", "rollouts", "judge calls", "expected interval"]]
    for each in plan.benchmarks:
        width = "unknown" if each.half_width is None else f"±{_points(each.half_width, 1)}"
        rows.append([each.name, *map(_count, (each.tasks, each.repeats, each.rollouts, each.judge_calls)), width])
    user_calls = plan.models * sum(each.user_calls for each in plan.benchmarks)
    example = next((each.summary["example"] for each in report.configs if "example" in each.summary), "")
    gpus = f", {counted(plan.gpus, 'GPU')} if all run at once" if plan.gpus else ""
    lines = [
        f"wrote {report.study}"
        + (f", and {counted(len(configs), 'config')} in {configs[0].parent}" if configs else ""),
        *table(rows),
        f"cost:   at most {_count(plan.rollouts)} rollouts and {_count(plan.judge_calls)} judge calls "
        f"for {counted(plan.models, 'model')}, in {counted(plan.jobs, 'job')}{gpus}",
        *[f"        and about {user_calls:,} calls to the simulated user"] * bool(user_calls),
        f"rule:   {_rule(plan)}",
        *_chance(plan),
        *[f"keys:   {listed_variables(report.variables)}"] * bool(report.variables),
        *[f"prompt: {indent(example, ' ' * 8).lstrip()}"] * bool(example),
        *(f"note: {note}" for note in report.notes[:_MOST_NOTES]),
        *[f"and {len(report.notes) - _MOST_NOTES} more notes; --format json lists all"]
        * (len(report.notes) > _MOST_NOTES),
        *map(finding_as_text, report.findings),
        *launch.missing_variables_warning([name for name, is_set in report.variables.items() if not is_set]),
        *problem_lines(report.problems),
    ]
    return "\n".join([*lines, f"next: {_after_plan(report)}"])


def _after_plan(report: NewStudyReport) -> str:
    if has_error(report.problems):
        return "repair the model or take it out of the study, because `launch` refuses it; `nelcraft diff` shows more"
    chance = report.plan.pass_chance
    if chance is not None and chance < _LEAST_USEFUL_CHANCE:
        return (
            "change the plan before you launch, because even a lossless model is unlikely to pass. "
            "Run this command again with --force and a change from the warning above"
        )
    # GPUs and a judge are paid for, and only a canary can say how much.
    canary = "" if report.configs[0].here else " --canary --wait"
    has_warnings = bool(report.problems or report.plan.remedy) or not all(report.variables.values())
    return _launch_step(report.study, has_warnings=has_warnings) + canary


def _launch_step(study: str, *, has_warnings: bool) -> str:
    first = f"deal with the warnings above (you can edit {study}), then: " if has_warnings else ""
    return f"{first}nelcraft launch {shlex.quote(study)}"


def _count(number: int | None) -> str:
    return "unknown" if number is None else f"{number:,}"


def _points(share: float, digits: int | None = None) -> str:
    figure = f"{share * 100:.3g}" if digits is None else f"{share * 100:.{digits}f}"
    return f"{figure} point{'s' * (figure != '1')}"


def _option(share: float) -> str:
    return f"{share * 100:g}%"


def _rule(plan: Plan) -> str:
    if len(plan.benchmarks) == 1:
        return f"PASS if the loss is shown to be under {_points(plan.margin)}"
    if plan.cap is None:
        return f"PASS if the loss on every benchmark is shown to be under {_points(plan.margin)}"
    return f"PASS if the mean loss is shown to be under {_points(plan.margin)}, and each under {_points(plan.cap)}"


def _percent(chance: float) -> str:
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _chance(plan: Plan) -> Iterator[str]:
    if plan.pass_chance is None:
        yield "chance: unknown, because the size of a benchmark outside nelcraft's catalog is not known"
        return
    yield f"chance: a lossless model passes {_percent(plan.pass_chance)} of the time"
    yield f"        assuming that {', and that '.join(plan.assumptions)}"
    if plan.remedy:
        changes = list(_changes(plan.remedy))
        choice = "any one of these changes" if len(changes) > 1 else "this change"
        yield f"warning: that chance is under {WANTED_CHANCE:.0%}. It reaches that with {choice}:"
        yield from (f"         {change}" for change in changes)
        yield from (f"         {hint}" for hint in _hints(plan, plan.remedy, plan.pass_chance))


def _changes(remedy: Remedy) -> Iterator[str]:
    if remedy.repeats:
        repeats = " ".join(f"--repeats {name}={count}" for name, count in remedy.repeats.items())
        yield f"- more repeats: {repeats} ({_count(remedy.rollouts)} rollouts)"
    if remedy.own_tasks:
        yield f"- more tasks: about {remedy.own_tasks:,} in your --tasks file"
    cap = f" --cap {_option(remedy.cap)}" if remedy.cap else ""
    yield f"- accepting a larger loss: --margin {_option(remedy.margin)}{cap}"


def _hints(plan: Plan, remedy: Remedy, chance: float) -> Iterator[str]:
    if not remedy.repeats:
        yield "More repeats alone would not be enough, but benchmarks with more tasks could keep your margin."
    for name, floor in remedy.too_few_tasks.items():
        yield f"{name} has too few tasks to rule out rare failures, which could cost up to {_points(floor, 1)}."
    if remedy.suggested_cap and remedy.chance_with_cap and remedy.chance_with_cap > chance + 0.1:
        yield (
            f"With --cap {_option(remedy.suggested_cap)}, your margin would apply to the mean of the "
            f"{len(plan.benchmarks)} benchmarks, and the chance would be {_percent(remedy.chance_with_cap)}."
        )


def status_as_text(report: StudyReport) -> str:
    names = list(dict.fromkeys(row.name for model in report.models for job in model.jobs for row in job.benchmarks))
    rows = [["", *(model.name for model in report.models)]]
    rows += [[name, *(_cell(model, name) for model in report.models)] for name in names]
    rows.append(
        ["state", *("/".join(dict.fromkeys(job.state for job in model.jobs)) or "given" for model in report.models)]
    )
    rows.append(["verdict", *map(_verdict, report.models)])
    heading = "FINISHED" if report.finished else "IN PROGRESS" if report.active else "NOT RUNNING"
    lines = [f"{heading}: {report.study}", *table(rows), *_cost_lines(report.cost)]
    for drift in dict.fromkeys(model.drift for model in report.models if model.drift):
        lines.append(f"drift of {', '.join(model.name for model in report.models if model.drift == drift)}: {drift}")
    lines += problem_lines(problem for problem in report.problems if problem.code != "drift-alarm")
    return "\n".join([*lines, f"next: {_next(report)}"])


def _cost_lines(costs: Costs) -> Iterator[str]:
    totals = {"spent": costs.spent, "likely total": costs.likely, "with every task": costs.most}
    shown = {label: _cost_cells(cost) for label, cost in totals.items() if cost}
    if not any(costs.spent.model_tokens.input or cells["time"] != duration(0) for cells in shown.values()):
        return
    columns = [name for name in shown["spent"] if any(cells[name] for cells in shown.values())]
    yield from table(
        [["cost", *columns], *([label, *(cells[name] or "0" for name in columns)] for label, cells in shown.items())]
    )
    if costs.over_budget:
        yield f"note: the likely total is over the budget of {costs.budget}, so the study may stop without a verdict"
    if costs.missing_prices:
        yield f"note: to see the cost in money, add {', '.join(costs.missing_prices)} to `prices`"
    if costs.rough:
        yield "note: the time is rough, because too few samples have run at the full concurrency"
    if costs.not_timed:
        yield f"note: the totals leave out {some_of(costs.not_timed)}, whose pace is not known yet"
    if costs.tokens_not_counted:
        yield f"note: the tokens of {some_of(costs.tokens_not_counted)} are not counted"


def _cost_cells(cost: Cost) -> dict[str, str]:
    """Empty for nothing."""

    def tokens(count: Tokens) -> str:
        return f"{_short(count.input)} in, {_short(count.output)} out" if count.input or count.output else ""

    return {
        "time": duration(cost.hours * 3600),
        "GPU hours": f"{cost.gpu_hours:,.{1 if cost.gpu_hours >= 1 else 3}f}" if cost.gpu_hours else "",
        "model tokens": tokens(cost.model_tokens),
        "judge tokens": tokens(cost.judge_tokens),
        "money": "" if cost.money is None else f"${cost.money:,.2f}",
    }


def _short(count: int) -> str:
    size, unit = next((each for each in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if count >= 0.9995 * each[0]), (1, ""))
    return f"{count / size:.3g}{unit}"


def outcome_as_text(report: StudyReport, result: CompareResult) -> str:
    """What `launch` ends with once every candidate has its verdict."""
    errors = problem_lines(problem for problem in report.problems if problem.severity == "error")
    return "\n".join(
        [f"FINISHED: {report.study}", *errors, *_cost_lines(report.cost), terminal.as_text(result, in_detail=False)]
    )


def _cell(model: ModelStatus, benchmark: str) -> str:
    for job in model.jobs:
        for row in job.benchmarks:
            if row.name == benchmark:
                return f"{row.done:,}/{row.planned:,}" if row.planned else "done" if job.state == "finished" else "-"
    return "-"


def _verdict(model: ModelStatus) -> str:
    return model.role if model.role == "baseline" else (model.verdict or "-") + " (early)" * model.stopped_early


def _next(report: StudyReport) -> str:
    study = shlex.quote(report.study)
    if report.finished:
        return f"nelcraft compare {study}"
    if not report.passed:
        return f"fix the errors above, then: nelcraft launch {study}"
    codes = {problem.code for problem in report.problems} if not report.active else set()
    if BUDGET_SPENT in codes:
        return f"to go on, raise `budget` in {study}, then: nelcraft launch {study}" + " --wait" * (not report.here)
    if SHORT_BASELINE in codes:
        return f"get more of the baseline, then: nelcraft launch {study}"
    if report.here and report.active:
        return f"nelcraft check {study}"
    return f"nelcraft launch {study}" + " --wait" * (not report.here)


def readiness_as_text(report: StudyReadiness) -> str:
    lines = [f"{'passed' if each.passed else 'FAILED'}  {each.config}" for each in report.configs]
    # The configs are alike, so they mostly fail alike.
    details = dict.fromkeys(_details(each) for each in report.configs if not each.passed)
    lines += [indent(text, "  ") for text in details]
    listed = (each.dry_run.summary.get("variables", "none") for each in report.configs if each.dry_run)
    if variables := sorted({name for text in listed for name in text.split(", ")} - {"none"}):
        lines.append(f"variables: {', '.join(variables)}")
    missing = sorted({name for each in report.configs if each.dry_run for name in each.dry_run.missing_variables})
    lines += launch.missing_variables_warning(missing)
    lines += [*(f"note: {note}" for note in report.notes), *problem_lines(report.problems)]
    step = f"next: {_launch_step(report.study, has_warnings=bool(report.problems or missing))}"
    return "\n".join([*lines, *[step] * report.passed])


def _details(job: JobReadiness) -> str:
    if job.preflight:
        return launch.preflight_as_text(job.preflight)
    if job.rehearsal:
        return launch.rehearsal_as_text(job.rehearsal)
    return launch.launch_as_text(job.dry_run) if job.dry_run else ""
