import pytest

from tests.support.configs import SERVED, SITE, new, resolved, try_new

CLEAN = SITE.read_text()


def profile(folder, text, encoding="utf-8"):
    path = folder / "site.yaml"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("format: 1\n", "---\n"),
        CLEAN.replace("/runs", "/runs/").replace("/v1", "/v1/chat/completions"),
        CLEAN.replace("account: research", 'account: " research "\n  username:') + "images:\n",
    ],
    ids=["windows", "no format", "longer path and url", "blanks"],
)
def test_a_profile_as_people_type_it_gives_the_same_config(tmp_path, text):
    typed = new(tmp_path, *SERVED, site=profile(tmp_path, text), name="typed.yaml")
    assert typed.read_text() == new(tmp_path, *SERVED).read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("account", "acount"), "cluster.acount: unknown key; did you mean `account`?"),
        (CLEAN.replace("account: research", "walltime: 4:00:00"), "in quotes"),
        (CLEAN.replace("account: research", "account: ???"), "missing values:\n  cluster.account"),
        (CLEAN.replace("format: 1", "format: 2"), "later nelcraft"),
        (CLEAN.replace("/shared/evals/runs", "~/runs"), "absolute path"),
        (CLEAN + "paths: {}\n", "paths"),
        ("- a list\n", "not a site profile"),
    ],
)
def test_a_faulty_profile_is_refused_with_the_cause(tmp_path, text, cause):
    result = try_new(tmp_path, *SERVED, site=profile(tmp_path, text))
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("judge:\n", "judge:\n  api_key: swordfish-swordfish\n"),
        CLEAN.replace("https://judge", "https://me:swordfish@judge"),
        CLEAN.replace("/v1", "/v1?key=swordfish"),
        CLEAN.replace("gpus_per_node: 4", "gpus_per_node: swordfish"),
    ],
)
def test_a_key_in_the_profile_is_refused_and_not_repeated(tmp_path, text):
    result = try_new(tmp_path, *SERVED, site=profile(tmp_path, text))
    assert result.exit_code == 2
    assert "swordfish" not in result.output


def test_settings_win_over_the_profile(tmp_path):
    settings = ("cluster.account=0123", "cluster.walltime=8:00:00", "web_search=false", "cluster.sbatch_flags.qos=high")
    config = resolved(new(tmp_path, *SERVED, *(f"--set={setting}" for setting in settings)))
    execution = config["execution"]
    assert (execution["account"], execution["walltime"]) == ("0123", "8:00:00")
    assert execution["sbatch_extra_flags"]["qos"] == "high"
    assert "TAVILY_API_KEY" not in config["evaluation"]["env_vars"]
