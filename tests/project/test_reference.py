"""The generated pages are current, and no problem code lacks its meaning."""

import ast
import re

import pytest

from nelcraft.base.locations import PACKAGE
from nelcraft.launcher.lint.rules import FAMILIES
from nelcraft.readers.job_folder.logs import SIGNATURES, LoggedFault
from tools.generate_reference import DOCS, PAGES, problem_groups

# Codes are handed around in constants, tuples and tables, so any string of their form counts unless it is listed here.
NOT_CODES = set(
    """
    aa-lcr answer-any-of answer-as-written auto-round baseline-tasks compressed-tensors conda-forge cut-offs dry-run
    engine-flags eval-results exec-db gpus-per-node gym-tasks head-to-head job-name job-packages judge-pdf
    llama-cpp-python llama-perplexity llama-quantize llama-server lm-eval log-likelihood made-up max-age mmlu-pro
    mmmu-pro n-samples nelcraft-drift-baseline nelcraft-grader nemo-evaluator nemo-evaluator-launcher nemo-gym
    nemo-skills ntasks-per-node other-hardware pre-tokenizer reference-manifest sandbox-image scripted-models
    sif-script simple-evals site-profile tmp-eval-results tool-calls x-error-code
    """.split()  # noqa: SIM905 - a list would take a line for each
)
# `check` replaces these with `model-server-died` and `export-lost`.
NEVER_SHOWN = {"model-server-error", "export-error"}
MAKE_A_PROBLEM = {"Problem", "RunProblem", "Doubt", "warning"}


def codes_in(source):
    """Each string with hyphens between its words, and each word from which a problem is made."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Constant(str(text)) if re.fullmatch(r"[a-z]+(-[a-z]+)+", text):
                yield text
            case ast.Call(ast.Name(name), [ast.Constant(str(text)), *_]) if name in MAKE_A_PROBLEM:
                yield text


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (DOCS / name).read_text(encoding="utf-8") == PAGES[name](), "run tools/generate_reference.py"


def test_a_new_code_would_be_noticed():
    source = 'LOST = "all-lost"\nfound = [warning("odd", "it is odd"), Problem(LOST, "no-one is left")]'
    assert set(codes_in(source)) == {"all-lost", "odd"}


def test_every_code_in_the_source_has_its_meaning():
    # Lint's findings are rules, which have their own page.
    files = [path for path in PACKAGE.rglob("*.py") if "lint" not in path.relative_to(PACKAGE).parts]
    found = {code for path in files for code in codes_in(path.read_text())}
    found |= {each.meaning.code for each in SIGNATURES if isinstance(each.meaning, LoggedFault)}
    rules = {rule.id for family in FAMILIES.values() for rule in family}
    explained = {code for group in problem_groups() for code in group["codes"]}
    assert found - explained - rules - NOT_CODES - NEVER_SHOWN == set(), "add it to tools/problem_codes.toml"
