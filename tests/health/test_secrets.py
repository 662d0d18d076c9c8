"""A key in a file that an export can upload is an error, and is never repeated."""

import pytest

from nelcraft.report.encoding import as_json
from tests.support.job_logs import AGENT, CLAUDE, WORKER, codes

SHAPED = "sk-" + "Ab1" * 9
PLAIN = "correct-horse-staple"


@pytest.fixture
def healthy(job):
    return job.plan().start_gym().score([0])


@pytest.mark.parametrize("name", ["logs/client-3.log", "artifacts/run_config.yml", "artifacts/outputs/.hydra/o.yaml"])
@pytest.mark.parametrize(
    ("text", "key"),
    [
        *(("uses {}", SHAPED), ("said {}", PLAIN), ("+ export HF_TOKEN={}", "a1" * 12), ("Bearer {}", "b2" * 12)),
        *((f"POST https://gateway.invalid/v1?{name}={{}}", "c3" * 12) for name in ("key", "api-key", "access_token")),
    ],
)
def test_a_key_is_found_by_shape_value_or_label(healthy, name, text, key):
    report = healthy.append(name, "first", text.format(key)).check(JUDGE_API_KEY=PLAIN)
    (problem,) = report.problems
    assert (problem.code, problem.file, problem.line) == ("secret-leaked", str(healthy.root / name), 2)
    assert key not in as_json(report)


def test_the_jobs_own_keys_are_looked_for(healthy):
    healthy.append(".secrets.env", f'export JUDGE_API_KEY_0a1f_NEMO_GYM_0="{PLAIN}"')
    assert healthy.check().verdict == "HEALTHY"
    assert "JUDGE_API_KEY" in healthy.client(PLAIN).check().problems[0].message


@pytest.mark.parametrize("name", ["run.sub", "artifacts/gdpval/deliverables_cache/a.txt", "artifacts/x.db"])
def test_files_that_stay_on_the_cluster_do_not_count(healthy, name):
    assert healthy.append(name, SHAPED).check().verdict == "HEALTHY"


def test_names_placeholders_and_the_policys_own_examples_are_no_keys(healthy):
    healthy.append("artifacts/config.yml", "api_key: JUDGE_API_KEY_FOR_TEAM_2026", "HF_TOKEN: host:HF_TOKEN", "dummy")
    healthy.server(AGENT, f"{WORKER}│ client = Client(api_key='{SHAPED}') │")
    assert healthy.check(POLICY_API_KEY="dummy").verdict == "HEALTHY"


def test_a_quoted_error_body_loses_its_key(healthy):
    healthy.server(CLAUDE, "🚨 [upstream_request_failed] server=S status=400", f"Response content: bad {PLAIN}")
    report = healthy.fail([1, 2]).check(JUDGE_API_KEY=PLAIN)
    assert codes(report.problems) == ["judge-error", "secret-leaked"]
    assert PLAIN not in as_json(report)
