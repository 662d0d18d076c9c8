import pytest

from tests.support.exports import export


@pytest.fixture(scope="session")
def baseline(tmp_path_factory):
    return export(tmp_path_factory.mktemp("models") / "bf16")
