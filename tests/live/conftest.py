import pytest

from tests.support.configs import CONFIG_JSON, new
from tests.support.pages import readme_options
from tests.support.rehearsals import rehearse


@pytest.fixture(scope="session")
def baseline(tmp_path_factory):
    """One healthy rubric rehearsal, which several tests read and none changes."""
    folder = tmp_path_factory.mktemp("baseline")
    model = ("--checkpoint", "/models/é", "--model-config", CONFIG_JSON, "--name", "acmé/30b#fp8", "--temperature", 0.6)
    return rehearse(new(folder, *model), *readme_options("rehearse", "gdpval.yaml")[0], "--level", 0.75)
