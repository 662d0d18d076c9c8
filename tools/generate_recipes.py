"""Write the skill's pages on the benchmarks from benchmarks.toml. A test checks that they are current."""

import re
import textwrap
from pathlib import Path

from nelcraft.base.locations import SKILL
from nelcraft.base.wording import counted
from nelcraft.catalog.benchmarks import BENCHMARKS, CATALOG, DEFAULT_SET, GDPVAL, ROLES, SETS, Benchmark, OnGym
from nelcraft.config.yaml_file import dump_yaml

TEMPLATE = SKILL / "recipes" / "examples" / "suite.yaml"
GUIDE = SKILL / "references" / "quantization-benchmarks.md"

RECIPE = """\
# {benchmark.title}

It measures {benchmark.measures}. Its sensitivity to quantization is {benchmark.sensitivity}.

```bash
nelcraft new study {benchmark.name} --baseline MODEL --candidate MODEL --margin 0.03{opt_in}
```

{facts}
"""
SUITE_SECTION = """
## On NVIDIA's own harness

{why}

```bash
nelcraft new suite {benchmark.name} --checkpoint DIR --baseline DIR
```

- Score: `{benchmark.metric}`, from {benchmark.scale[0]} to {benchmark.scale[1]}, over {amount}.
- Needs: {needs}.
- {benchmark.trap}

To write it by hand, add this to `evaluation.tasks` of [suite.yaml](../examples/suite.yaml){times}:

```yaml
{entry}```
"""
# GDPVal's page is a procedure, and is written by hand.
DESCRIBED = {name: benchmark for name, benchmark in CATALOG.items() if name != GDPVAL}


def needs(benchmark: Benchmark, gym: OnGym | None) -> list[str]:
    """On Gym if `gym` is given, and otherwise on the suite's harness."""
    role = gym.second_model if gym else benchmark.second_model
    found = [
        role and f"a {ROLES[role]}",
        benchmark.context and f"{benchmark.context:,} tokens of context",
        benchmark.vision and "a vision model",
        benchmark.tools and "tool calls",
        benchmark.gated and "gated data",
        gym and gym.runs_code and "`--run-model-code`",
        gym and gym.manual_file and "a manual download",
    ]
    return [need for need in found if need]


def facts(benchmark: Benchmark) -> list[str]:
    if not (gym := benchmark.gym):
        return ["Gym does not have it, so a study runs it on NVIDIA's harness, on a cluster only."]
    headline = gym.headline
    found = [
        f"Size: {counted(gym.tasks, 'task')}, {counted(gym.repeats, 'repeat')}, on Gym's `{gym.name}`.",
        f"Score: `{headline.name}`, from {headline.scale[0]} to {headline.scale[1]}.",
        f"Needs: {', '.join(needs(benchmark, gym)) or 'only the model'}.",
        benchmark.gated and f"The account of `HF_TOKEN` must have been granted access to `{benchmark.gated}`.",
        gym.trap,
        not benchmark.task and benchmark.trap,
    ]
    return [fact for fact in found if fact]


def suite_section(benchmark: Benchmark) -> str:
    return SUITE_SECTION.format(
        benchmark=benchmark,
        why="Use this when the score must match a model card's." if benchmark.gym else "The same without a study:",
        needs=", ".join(needs(benchmark, None)) or "only the model",
        amount=counted(benchmark.runs, "run") if benchmark.runs > 1 else counted(benchmark.repeats, "repeat"),
        times=f", {benchmark.runs} times" if benchmark.runs > 1 else "",
        entry=dump_yaml([benchmark.entry()]),
    )


def recipe(benchmark: Benchmark) -> str:
    page = RECIPE.format(
        benchmark=benchmark,
        opt_in=" --run-model-code" if benchmark.gym and benchmark.gym.runs_code else "",
        facts="\n".join(f"- {fact}" for fact in facts(benchmark)),
    )
    return page + suite_section(benchmark) if benchmark.task else page


def guide_tables() -> str:
    rows = [
        f"| [{name}](../recipes/tasks/{name}.md) | {benchmark.measures} | {benchmark.sensitivity} "
        f"| {', '.join(needs(benchmark, benchmark.gym))} |"
        for name, benchmark in CATALOG.items()
    ]
    sets = [f"| `{name}` | {', '.join(members)} |" for name, members in SETS.items()]
    head = ["| Benchmark | Measures | Sensitivity | Needs |", "| --- | --- | --- | --- |"]
    return "\n".join([*head, *rows, "", "| Set | Benchmarks |", "| --- | --- |", *sets, ""])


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
    return {SKILL / "recipes" / "tasks" / f"{name}.md": recipe(known) for name, known in DESCRIBED.items()} | {
        TEMPLATE: with_part(TEMPLATE, "  tasks:", "\nexport:", template_tasks()),
        GUIDE: with_part(GUIDE, "<!-- generated", "<!-- end", guide_tables()),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
