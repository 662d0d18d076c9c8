"""Choosing a suite's benchmarks and filling its template, with GDPVal's beside it and a baseline's twin of each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact
from nelcraft.catalog.benchmarks import (
    BENCHMARKS,
    DEFAULT_SET,
    GDPVAL,
    KEY_VARIABLES,
    ROLES,
    SETS,
    Benchmark,
    benchmark_of,
)
from nelcraft.checkpoints import limits
from nelcraft.checkpoints.model_files import parse_source
from nelcraft.config.inputs import Inputs
from nelcraft.config.site import Site, load_site, second_model
from nelcraft.config.spelling import did_you_mean, letters_of
from nelcraft.launcher.writing import sections
from nelcraft.launcher.writing.drafts import Draft, NewReport, lint_and_write
from nelcraft.launcher.writing.gdpval import draft_gdpval, plan_grading
from nelcraft.launcher.writing.template import Template
from nelcraft.serving.model import KnownModel, Model, complete, parse_model
from nelcraft.serving.pairing import align, as_baseline
from nelcraft.serving.sizing import usual_concurrency

_HEADING = "Benchmarks for a quantized model, written by `nelcraft new`. Run it with: nelcraft launch FILE"


@dataclass(frozen=True)
class SuiteChoice:
    """The benchmarks that were asked for. `fitting` leaves out any that the model cannot run."""

    benchmarks: list[Benchmark]
    gdpval: bool
    # Those that the user named, rather than took as part of a set.
    named: list[str]

    @property
    def calls_tools(self) -> bool:
        return self.gdpval or any(benchmark.tools for benchmark in self.benchmarks)


def choose(wanted: str | Sequence[str], without: str | Sequence[str]) -> SuiteChoice:
    named = [_name(word) for word in listed_names(wanted)]
    dropped = members_of(map(_name, listed_names(without)))
    kept = [name for name in members_of(named) if name not in dropped]
    if not kept:
        raise NelcraftError("no benchmark is left to run; name a set or a benchmark, or use fewer --without options")
    return SuiteChoice([BENCHMARKS[name] for name in kept if name != GDPVAL], GDPVAL in kept, named)


def listed_names(given: str | Sequence[str]) -> list[str]:
    text = given if isinstance(given, str) else ",".join(given)
    return [word.strip() for word in text.split(",") if word.strip()]


def _name(word: str) -> str:
    """A benchmark may also go by its title or by the launcher's name."""
    if benchmark := benchmark_of(word):
        return benchmark.name
    known = [*SETS, *BENCHMARKS, GDPVAL]
    spellings = {letters_of(name): name for name in known} | {letters_of(b.title): b.name for b in BENCHMARKS.values()}
    if letters_of(word) not in spellings:
        raise NelcraftError(
            f"there is no benchmark or set `{redact(word)}`{did_you_mean(word.lower(), known)}\n"
            f"  sets: {', '.join(SETS)}\n  benchmarks: {', '.join([*BENCHMARKS, GDPVAL])}"
        )
    return spellings[letters_of(word)]


def members_of(names: Iterable[str]) -> list[str]:
    """Each set is replaced by its members."""
    return list(dict.fromkeys(member for name in names for member in SETS.get(name, [name])))


def fitting(choice: SuiteChoice, model: KnownModel, inputs: Inputs) -> tuple[list[Benchmark], list[str]]:
    """The benchmarks to run, and a note on each that was left out. One that was named is refused instead."""
    kept, notes = [], []
    for benchmark in choice.benchmarks:
        named = benchmark.name in choice.named
        obstacle = _obstacle(benchmark, model, named=named)
        if obstacle is None:
            kept.append(benchmark)
        elif named:
            inputs.refuse(benchmark.name, obstacle)
        else:
            notes.append(f"{benchmark.name} is left out: {obstacle}")
    if not kept and not choice.gdpval and notes:
        inputs.refuse("the benchmarks", "; ".join(notes))
    return kept, notes


def _obstacle(benchmark: Benchmark, model: KnownModel, *, named: bool) -> str | None:
    if benchmark.vision and model.facts.vision is False:
        return "its questions have images, and config.json says that this model reads only text"
    if benchmark.vision and model.facts.vision is None and not named:
        return f"its questions have images; if this model reads them, add {benchmark.name} to the command"
    if benchmark.context and 0 < model.context < benchmark.context:
        return f"it needs {benchmark.context} tokens of context, and the model has {model.context}"
    return None


def new_suite(
    output: str | Path = "suite.yaml",
    *,
    benchmarks: str | Sequence[str] = DEFAULT_SET,
    without: str | Sequence[str] = (),
    model: Model = Model(),  # noqa: B008 - frozen
    baseline: str | Path | None = None,
    baseline_name: str | None = None,
    site: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    max_output_tokens: int | None = None,
    force: bool = False,
) -> NewReport:
    """Write the configs of a suite and lint them. `benchmarks` and `without` name sets or benchmarks.

    GDPVal goes into NAME-gdpval.yaml. `baseline` is a checkpoint, or an endpoint if `model` is one, and adds
    NAME-baseline.yaml and NAME-baseline-gdpval.yaml.
    """
    choice = choose(benchmarks, without)
    profile = load_site(site, settings or {})
    inputs = Inputs()
    origin = parse_source(baseline or "").name or baseline_name or ""
    sides = [
        complete(model, inputs, calls_tools=choice.calls_tools, allows_greedy=not choice.gdpval, derived_from=origin)
    ]
    if baseline:
        sides = _with_baseline(sides[0], baseline, baseline_name, choice, inputs)
    if baseline_name and not baseline:
        inputs.miss("--baseline (for --baseline-name)")
    chosen, notes = fitting(choice, sides[0], inputs)

    drafts: dict[str, Draft] = {}
    if chosen:
        drafts |= _twins("", [draft_suite(chosen, side, profile, inputs, max_output_tokens) for side in sides])
    notes += _cost_notes(chosen, len(sides))
    if max_output_tokens is not None and not chosen:
        inputs.refuse("--max-output-tokens", "it does not apply to GDPVal, the only benchmark chosen")
    if choice.gdpval:
        grading = plan_grading(profile, inputs)
        drafts |= _twins(f"-{GDPVAL}", [draft_gdpval(side, grading, profile, inputs) for side in sides])
        notes.append(
            f"GDPVal alone holds its GPUs for hours and makes {grading.judge_calls * len(sides)} paid judge calls; "
            f"--without {GDPVAL} leaves it out"
        )
    inputs.settle()
    path = Path(output)
    report = lint_and_write(
        {path.parent / f"{path.stem}{end}{path.suffix}": drafts[end] for end in drafts}, force=force
    )
    return replace(report, notes=(*notes, *report.notes))


def _cost_notes(benchmarks: list[Benchmark], models: int) -> list[str]:
    notes = []
    if judged := [benchmark for benchmark in benchmarks if benchmark.suite_judge_calls]:
        calls = models * sum(benchmark.suite_judge_calls for benchmark in judged)
        notes.append(f"{', '.join(benchmark.name for benchmark in judged)}: about {calls:,} paid judge calls in all")
    if uncounted := [each.name for each in benchmarks if each.second_model and not each.suite_judge_calls]:
        notes.append(f"{', '.join(uncounted)}: each question and repeat takes one or more paid calls, not counted here")
    if gated := [f"{each.gated} ({each.name})" for each in benchmarks if each.gated]:
        notes.append(f"HF_TOKEN needs access to the gated data of {', '.join(gated)}; accept the terms on Hugging Face")
    return notes


def _with_baseline(
    candidate: KnownModel, baseline: str | Path, name: str | None, choice: SuiteChoice, inputs: Inputs
) -> list[KnownModel]:
    """The candidate, then a baseline that takes from it whatever its own files do not say."""
    given = parse_model(str(baseline), candidate.given)
    if bool(given.endpoint) != bool(candidate.endpoint):
        inputs.refuse("--baseline", "the two models must both be checkpoints, or both be URLs")
        return [candidate]
    name = name or given.name
    if name or given.endpoint:
        name = inputs.name("--baseline-name", name) or "baseline"
    given = as_baseline(replace(given, name=name, config_json=None))
    known = complete(given, inputs, calls_tools=choice.calls_tools, label="--baseline", like=candidate)
    return align([known, candidate], inputs)[::-1]


def _twins(ending: str, drafts: list[Draft]) -> dict[str, Draft]:
    """The candidate's draft and the baseline's, by the end of their file's name. The second says only what differs."""
    candidate, *baselines = drafts
    return {ending: candidate} | {
        f"-baseline{ending}": replace(
            twin,
            summary={topic: text for topic, text in twin.summary.items() if text != candidate.summary.get(topic)}
            | {"otherwise": "the same"},
        )
        for twin in baselines
    }


def draft_suite(
    benchmarks: list[Benchmark], model: KnownModel, site: Site, inputs: Inputs, max_output_tokens: int | None
) -> Draft:
    template = Template("suite")
    sections.fill_execution(template, site, inputs, needs_gpus=not model.endpoint)
    sections.fill_requests(template, model)
    seed_notes = _fill_seeds(template, model)
    longest = _longest_response(max_output_tokens, template.get(f"{sections.PARAMS}.max_new_tokens"), model, inputs)
    template.set(f"{sections.PARAMS}.max_new_tokens", longest)
    template.set("suite.context_tokens", model.context)
    entries = [entry for benchmark in benchmarks for entry in _entries(benchmark, longest, site, inputs)]
    template.set("evaluation.tasks", entries)
    # nemo-skills sends at least one request for each repeat.
    repeats = [benchmark.repeats for benchmark in benchmarks if benchmark.harness == "nemo_skills"]
    concurrency = max([usual_concurrency(model, template.get("suite.concurrency")), *repeats])
    template.set("suite.concurrency", concurrency)
    server = sections.fill_server(template, model, site, inputs, section="suite", concurrency=concurrency)
    serving = f"no GPU, calling {model.endpoint}" if model.endpoint else server.description
    names = (benchmark.name + f" ({benchmark.runs} runs)" * (benchmark.runs > 1) for benchmark in benchmarks)
    summary = {
        "model": f"{model.name}, {model.context} tokens of context, {longest} for a response",
        "benchmarks": ", ".join(names),
        "serving": f"{len(entries)} job(s), each: {serving}",
    } | server.flags
    for role in ROLES:
        if any(benchmark.second_model == role for benchmark in benchmarks):
            url, name = second_model(role, site, inputs)
            template.set(f"suite.{role}_url", url)
            template.set(f"suite.{role}_model", name)
            summary[role] = f"{name} at {url}"
        else:
            template.delete(f"suite.{role}_url", f"suite.{role}_model")
    sections.fill_export(template, site, inputs, "suite", sections.model_tags(model))
    notes = (*model.notes, *server.notes, *seed_notes, *_own_limit_notes(benchmarks, max_output_tokens))
    return Draft(template.text(_HEADING), summary, notes)


def _own_limit_notes(benchmarks: list[Benchmark], asked: int | None) -> Iterator[str]:
    for benchmark in benchmarks:
        own = benchmark.entry()["nemo_evaluator_config"]["config"]["params"].get("max_new_tokens")
        if asked and own and own < asked:
            yield f"{benchmark.name} keeps its own limit of {own:,} tokens for a response, despite --max-output-tokens"


def _longest_response(asked: int | None, usual: int, model: KnownModel, inputs: Inputs) -> int:
    """The server refuses a request whose prompt and longest response exceed its context."""
    if asked is None:
        return min(usual, model.context // 2)
    if asked < 1 or 0 < model.context <= asked:
        inputs.refuse("--max-output-tokens", "must be 1 or more, and leave room in the context for the prompt")
    return asked


def _entries(benchmark: Benchmark, longest_response: int, site: Site, inputs: Inputs) -> Iterator[dict[str, Any]]:
    """One item of `evaluation.tasks` for each of the benchmark's runs."""
    for run in range(benchmark.runs):
        entry = benchmark.entry()
        params = entry["nemo_evaluator_config"]["config"]["params"]
        extra = params["extra"]
        if "max_new_tokens" in params:
            params["max_new_tokens"] = min(params["max_new_tokens"], longest_response)
        if benchmark.runs > 1:
            # Otherwise every run sends seed 0.
            extra["args"] = f"{extra.get('args', '')} ++inference.random_seed={run}".lstrip()
        if benchmark.harness == "nemo_skills" and benchmark.second_model:
            fields, (_, judge) = benchmark.second_model_fields, second_model("judge", site, inputs)
            if limits.judge_sampling_problem(judge, fields.get("temperature"), fields.get("top_p")):
                extra["judge"]["top_p"] = limits.SKILLS_TOP_P
        # A simulator at the judge's address takes the judge's key.
        if benchmark.second_model == "user" and not site.get("user_simulator.url"):
            entry["env_vars"][KEY_VARIABLES["user"]] = f"host:{KEY_VARIABLES['judge']}"
        if image := site.get(label := f"images.{benchmark.harness}"):
            entry = {"name": benchmark.task, "container": inputs.name(label, image)} | entry
        yield entry


def _fill_seeds(template: Template, model: KnownModel) -> list[str]:
    """The template renames the seed rather than removing it, since the adapter's cache tells repeats apart by it."""
    if model.engine and model.engine.ignores_unknown_fields:
        return []
    template.delete(f"{sections.ADAPTER}.params_to_rename")
    if not template.get(sections.ADAPTER):
        template.delete(sections.ADAPTER)
    note = (
        "the harnesses send fixed seeds; if this server honours them, a second launch repeats the first one's answers"
    )
    return [note] if model.given.temperature > 0 else []
