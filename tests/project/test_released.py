"""What was released keeps working."""

import re
import subprocess
import sys

from nelcraft import api
from tests.project.surface import RELEASED, released, surface
from tests.support.command import REPOSITORY
from tests.support.configs import SERVED, new, resolved


def test_nothing_released_has_gone():
    assert released() - surface() == set()


def test_nothing_becomes_public_unnoticed():
    assert surface() - released() == set(), "if it is meant, run `python -m tests.project.surface`"


def test_a_profile_and_a_manifest_of_format_1_open_whole(tmp_path):
    config = resolved(
        new(tmp_path, *SERVED, "--references", RELEASED / "references-1.yaml", site=RELEASED / "site-1.yaml")
    )
    assert config["gdpval"]["references"] == {"model_a": 1150.5}
    assert (config["execution"]["username"], config["execution"]["walltime"]) == ("someone", "08:00:00")
    assert config["export"]["mlflow"]["experiment_name"] == "quantization"


def test_generated_configs_of_format_1_lint_clean():
    assert api.lint([RELEASED / "gdpval-1.yaml", RELEASED / "suite-1.yaml"]).passed


def test_the_manuals_example_runs():
    [example] = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text(), re.DOTALL)
    printed = subprocess.run([sys.executable, "-c", example], cwd=REPOSITORY, capture_output=True, text=True).stdout
    assert [line.split()[0] for line in printed.splitlines()] == ["True", "FAIL"]
