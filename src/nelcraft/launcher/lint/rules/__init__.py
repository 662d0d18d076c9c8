"""The rules, one module for each family. To add a family, write its module and list it here."""

from importlib import import_module

from nelcraft.base.errors import NelcraftError
from nelcraft.config.spelling import did_you_mean
from nelcraft.launcher.lint.rule import LintRule

_MODULES = {
    "Files": "files",
    "Folded scalars": "folding",
    "Interpolation, placeholders and Jinja": "substitution",
    "Secrets": "secrets",
    "Keys and types": "keys",
    "Values": "values",
    "Tasks": "launcher_tasks",
    "Sections of nelcraft's templates": "own_sections",
    "Environment": "environment",
    "Shell": "shell",
    "Deployment": "deployment",
    "Server flags": "server_flags",
    "Thinking": "thinking",
    "Storage": "storage",
    "Gym": "gym",
    "GDPVal": "gdpval",
    "Benchmarks": "benchmarks",
    "Export": "export",
}
FAMILIES = {
    title: [member for member in vars(import_module(f"{__name__}.{name}")).values() if isinstance(member, LintRule)]
    for title, name in _MODULES.items()
}
RULES = {rule.id: rule for family in FAMILIES.values() for rule in family}


def find_rule(id: str) -> LintRule:
    if id not in RULES:
        raise NelcraftError(
            f"there is no rule `{id}`{did_you_mean(id, RULES) or '; the rules are ' + ', '.join(RULES)}"
        )
    return RULES[id]
