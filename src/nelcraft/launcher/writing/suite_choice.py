"""Which benchmarks a suite holds: those asked for, except any that the model cannot run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact
from nelcraft.catalog.benchmarks import BENCHMARKS, GDPVAL, SETS, Benchmark, benchmark_of
from nelcraft.config.inputs import Inputs
from nelcraft.config.spelling import did_you_mean
from nelcraft.serving.model import KnownModel


@dataclass(frozen=True)
class Choice:
    benchmarks: list[Benchmark]
    gdpval: bool
    # Those that the user named, rather than took as part of a set.
    named: list[str]

    @property
    def calls_tools(self) -> bool:
        return self.gdpval or any(benchmark.tools for benchmark in self.benchmarks)


def choose(wanted: str | Sequence[str], without: str | Sequence[str]) -> Choice:
    named = [_name(word) for word in listed_names(wanted)]
    dropped = members_of(map(_name, listed_names(without)))
    kept = [name for name in members_of(named) if name not in dropped]
    if not kept:
        raise NelcraftError("no benchmark is left to run; name a set or a benchmark, or use fewer --without options")
    return Choice([BENCHMARKS[name] for name in kept if name != GDPVAL], GDPVAL in kept, named)


def listed_names(given: str | Sequence[str]) -> list[str]:
    text = given if isinstance(given, str) else ",".join(given)
    return [word.strip() for word in text.split(",") if word.strip()]


def _name(word: str) -> str:
    """A benchmark may also go by its title or by the launcher's name."""
    if benchmark := benchmark_of(word):
        return benchmark.name
    known = [*SETS, *BENCHMARKS, GDPVAL]
    spellings = {_letters(name): name for name in known} | {_letters(b.title): b.name for b in BENCHMARKS.values()}
    if _letters(word) not in spellings:
        raise NelcraftError(
            f"there is no benchmark or set `{redact(word)}`{did_you_mean(word.lower(), known)}\n"
            f"  sets: {', '.join(SETS)}\n  benchmarks: {', '.join([*BENCHMARKS, GDPVAL])}"
        )
    return spellings[_letters(word)]


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))


def members_of(names: Iterable[str]) -> list[str]:
    """Each set is replaced by its members."""
    return list(dict.fromkeys(member for name in names for member in SETS.get(name, [name])))


def fitting(choice: Choice, model: KnownModel, inputs: Inputs) -> tuple[list[Benchmark], list[str]]:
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
