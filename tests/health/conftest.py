import pytest

from tests.support.job_logs import JobFolder


@pytest.fixture
def job(tmp_path):
    """A job that has written nothing yet."""
    return JobFolder(tmp_path)


@pytest.fixture(params=["own", "client", "both"])
def running(request, tmp_path):
    """Gym at work on ten tasks, wherever its servers' lines go."""
    return JobFolder(tmp_path, request.param).plan().start_gym()
