"""Write the skill's pages on the benchmarks from benchmarks.toml. A test holds the files to this."""

import re
import textwrap
from pathlib import Path

from nelcraft.catalog.benchmarks import BENCHMARKS, DEFAULT_SET, KEY_VARIABLES, ROLES, SETS, Benchmark
from nelcraft.config.yaml_file import dump_yaml
from nelcraft.locations import SKILL

TEMPLATE = SKILL / "recipes" / "examples" / "suite.yaml"
GUIDE = SKILL / "references" / "quantization-benchmarks.md"

RECIPE = """\
# {benchmark.title}

Measures {benchmark.measures}. Sensitivity to quantization: {benchmark.sensitivity}.

```bash
nelcraft new suite {benchmark.name} --checkpoint DIR --baseline DIR
```

- Needs: {needs}.
- Score: `{benchmark.metric}`, from {benchmark.scale[0]} to {benchmark.scale[1]}, over {amount}.
- {benchmark.trap}

By hand, add this to `evaluation.tasks` of [suite.yaml](../examples/suite.yaml){times}:

```yaml
{entry}```
"""


def needs(benchmark: Benchmark, *, briefly: bool = False) -> list[str]:
    role = benchmark.second_model
    shared = " (`new` takes the judge's, unless the site profile gives it an address)" if role == "user" else ""
    found = [
        role and (ROLES[role] if briefly else f"a {ROLES[role]}, with its key in `{KEY_VARIABLES[role]}`{shared}"),
        benchmark.context and f"{benchmark.context:,} tokens of context",
        benchmark.vision and "a vision model",
        benchmark.tools and "tool calls",
        benchmark.gated and ("gated data" if briefly else "an `HF_TOKEN` that was granted the gated data set"),
    ]
    return [need for need in found if need]


def amount(benchmark: Benchmark) -> str:
    if benchmark.runs > 1:
        return f"{benchmark.runs} runs"
    return f"{benchmark.repeats} repeats" if benchmark.repeats > 1 else "1 run"


def recipe(benchmark: Benchmark) -> str:
    return RECIPE.format(
        benchmark=benchmark,
        needs="; ".join(needs(benchmark)) or "only the model",
        amount=amount(benchmark),
        times=f", {benchmark.runs} times" if benchmark.runs > 1 else "",
        entry=dump_yaml([benchmark.entry()]),
    )


def guide_tables() -> str:
    rows = [
        f"| [{name}](../recipes/tasks/{name}.md) | {benchmark.measures} | {benchmark.sensitivity} "
        f"| {', '.join(needs(benchmark, briefly=True))} |"
        for name, benchmark in BENCHMARKS.items()
    ]
    sets = [f"| `{name}` | {', '.join(members)} |" for name, members in SETS.items() if name != "all"]
    head = ["| Benchmark | Measures | Sensitivity | Needs |", "| --- | --- | --- | --- |"]
    return "\n".join(
        [*head, *rows, "", "| Set | Benchmarks |", "| --- | --- |", *sets, "| `all` | all, with gdpval |\n"]
    )


def template_tasks() -> str:
    """Those of the default set that suit any text model and take one job."""
    chosen = [BENCHMARKS[name] for name in SETS[DEFAULT_SET] if name in BENCHMARKS]
    entries = [benchmark.entry() for benchmark in chosen if not benchmark.vision and benchmark.runs == 1]
    return textwrap.indent(dump_yaml(entries), "    ")


def with_part(path: Path, start: str, end: str, part: str) -> str:
    """The file, with `part` between the line that begins with `start` and `end`."""
    between = re.compile(f"({start}[^\n]*\n).*?(?={end})", re.DOTALL)
    return between.sub(lambda found: found[1] + part, path.read_text(encoding="utf-8"), count=1)


def generated_files() -> dict[Path, str]:
    return {SKILL / "recipes" / "tasks" / f"{name}.md": recipe(known) for name, known in BENCHMARKS.items()} | {
        TEMPLATE: with_part(TEMPLATE, "  tasks:", "\nexport:", template_tasks()),
        GUIDE: with_part(GUIDE, "<!-- generated", "<!-- end", guide_tables()),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
