"""The rules, one module for each family. To add a family, write its module and list it here."""

from nelcraft.config.spelling import did_you_mean
from nelcraft.errors import NelcraftError
from nelcraft.lint.rule import Rule
from nelcraft.lint.rules import (
    benchmark_serving,
    benchmarks,
    deployment,
    environment,
    export,
    files,
    folding,
    gdpval,
    gym,
    interpolation,
    jinja,
    keys,
    secrets,
    shell,
)

FAMILIES = {
    title: [member for member in vars(module).values() if isinstance(member, Rule)]
    for title, module in {
        "Files": files,
        "Folded scalars": folding,
        "Interpolation and holes": interpolation,
        "Secrets": secrets,
        "Keys and types": keys,
        "Environment": environment,
        "Jinja": jinja,
        "Shell": shell,
        "Deployment": deployment,
        "Gym": gym,
        "GDPVal": gdpval,
        "Benchmarks": benchmarks,
        "Serving the benchmarks": benchmark_serving,
        "Export": export,
    }.items()
}
RULES = {rule.id: rule for family in FAMILIES.values() for rule in family}


def find_rule(id: str) -> Rule:
    if id not in RULES:
        raise NelcraftError(
            f"there is no rule `{id}`{did_you_mean(id, RULES) or '; the rules are ' + ', '.join(RULES)}"
        )
    return RULES[id]
