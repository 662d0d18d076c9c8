"""`drift` against stand-ins for vLLM and SGLang, whose true divergence is known."""

import json
import math
from contextlib import ExitStack
from statistics import fmean, median, quantiles

import pytest

from tests.support.command import nelcraft, nelcraft_json
from tests.support.logprob_servers import BEGIN, StandIn, log_probabilities, serving
from tests.support.released import RELEASED

FEW = ("--positions", 128)
KEY = "made-up-key-0123456789"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield lambda stand_in: stack.enter_context(serving(stand_in))


def refusal(*words):
    result = nelcraft("drift", *words)
    assert result.exit_code == 2, result.output
    return result.stderr


@pytest.mark.parametrize("owners", [("vllm", "vllm"), ("sglang", "sglang"), ("vllm", "sglang")])
def test_the_figures_are_those_of_the_scored_positions(serve, owners):
    candidate = StandIn(owners[1], noise=0.4)
    status, result = nelcraft_json("drift", serve(StandIn(owners[0])), f"fp8={serve(candidate)}", *FEW)

    assert all(prompt[0] == BEGIN and BEGIN not in prompt[1:] for prompt in candidate.prompts)
    previous = [token for prompt in candidate.prompts for token in prompt[-65:-1]]
    pairs = [(log_probabilities(token, 0.0), log_probabilities(token, 0.4)) for token in previous]
    each_kl = [sum(math.exp(p[token]) * (p[token] - q[token]) for token in p) for p, q in pairs]
    true_kl, true_p99 = fmean(each_kl), quantiles(each_kl, n=100, method="inclusive")[-1]
    [found] = result["candidates"]
    assert (status, found["name"], found["positions"], found["size"]) == (0, "fp8", 128, "moderate")
    assert 0.9 * true_kl < found["kl"]["value"] <= true_kl
    assert found["kl"]["ci95"][0] < found["kl"]["value"] < found["kl"]["ci95"][1]
    assert found["top1_agreement"] == pytest.approx(fmean(next(iter(p)) == next(iter(q)) for p, q in pairs))
    assert result["noise_floor"]["kl"]["value"] == pytest.approx(0, abs=1e-9)
    assert 0.85 * median(each_kl) < found["kl_median"] <= median(each_kl)
    assert 0.9 * true_p99 < found["kl_p99"] <= true_p99
    assert (found["exact"], 0.9 < found["mass_covered"] < 1) == (False, True)

    # The stand-in's text is random to it, so most of its tokens are in no list of likely ones.
    actual = [token for prompt in candidate.prompts for token in prompt[-64:]]
    before, after = (
        math.exp(-fmean(pair[side][token] for pair, token in zip(pairs, actual, strict=True))) for side in (0, 1)
    )
    ours = result["baseline_perplexity"], found["perplexity"], found["perplexity_ratio"]["value"]
    assert ours == pytest.approx((before, after, after / before))


def test_the_text_says_how_much_of_the_distribution_was_seen(serve):
    models = serve(StandIn()), serve(StandIn(noise=0.4))
    [found] = nelcraft_json("drift", *models, *FEW)[1]["candidates"]
    assert f" {found['mass_covered']:.0%}  moderate" in nelcraft("drift", *models, *FEW).stdout


@pytest.mark.parametrize("shift", [12, 0.2, -40])
def test_logits_are_refused_on_either_side(serve, shift):
    logits, sound = serve(StandIn(shift=shift)), serve(StandIn())
    assert "--logprobs-mode raw_logprobs" in refusal(logits, sound, *FEW)
    assert "--logprobs-mode raw_logprobs" in refusal(sound, logits, *FEW)


def test_a_baseline_that_was_saved_from_logits_is_refused(serve, tmp_path):
    stored = json.loads((RELEASED / "drift-baseline-1.json").read_text())
    for passage in stored["passages"]:
        passage["predictions"] = [dict.fromkeys(top, 0.0) for top in passage["predictions"]]
    (tmp_path / "saved.json").write_text(json.dumps(stored))
    assert "holds logits" in refusal("saved.json", serve(StandIn()))


def test_a_broken_candidate_raises_an_alarm_and_a_good_one_gets_no_pass(serve):
    models = [f"{name}={serve(StandIn(**how))}" for name, how in {"a": {}, "b": {}, "c": {"noise": 9}}.items()]
    not_numbers = [f"{owner}={serve(StandIn(owner, gives_nan=True))}" for owner in ("vllm", "sglang")]
    result = nelcraft("drift", *models, *not_numbers, *FEW)
    assert result.exit_code == 1
    assert result.stdout.startswith("ALARM: c, vllm, sglang ")
    assert result.stdout.count("[not-a-number]") == 2
    assert "PASS" not in result.stdout


@pytest.mark.parametrize(
    ("how", "options", "is_suspect"),
    [
        ({}, [], False),
        ({"noise": 9}, [], True),
        ({"noise": 9}, ["--alarm-above", "999"], True),
        ({"gives_nan": True}, [], True),
    ],
)
def test_diff_is_the_next_step_for_a_broken_candidate(serve, how, options, is_suspect):
    result = nelcraft("drift", serve(StandIn("vllm")), serve(StandIn("vllm", **how)), *options, *FEW)
    assert ("next: `nelcraft diff" in result.stdout) == is_suspect


@pytest.mark.parametrize("owner", ["vllm", "sglang", "a gateway"])
def test_a_server_that_ignores_the_request_is_noticed(serve, owner):
    assert "ignored" in refusal(serve(StandIn(owner, ignores_request=True)), "--save", "saved.json")


def test_different_tokenizers_are_refused(serve):
    candidate = StandIn(adds_begin=False)
    assert "different tokens" in refusal(serve(StandIn()), serve(candidate), *FEW)
    assert not candidate.prompts


def test_a_saved_baseline_gives_the_same_result_with_its_server_gone(serve, tmp_path):
    candidate = serve(StandIn(noise=0.2))
    with serving(StandIn()) as baseline:
        _, direct = nelcraft_json("drift", baseline, candidate, "--save", "saved.json", *FEW)
    assert nelcraft_json("drift", "saved.json", candidate)[1] == direct | {"saved": None}

    (tmp_path / "other.txt").write_text("Another text. " * 100)
    assert "its own text" in refusal("saved.json", candidate, "--text", "other.txt")
    assert "would replace other.txt" in refusal("saved.json", "--save", "other.txt")
    (tmp_path / "mine.logits").touch()
    assert "would replace mine.logits" in refusal("saved.json", "--save", "mine")
    stored = (tmp_path / "saved.json").read_text()
    (tmp_path / "saved.json").write_text(json.dumps(json.loads(stored) | {"format": 99, "passages": "changed"}))
    assert "format 99" in refusal("saved.json", candidate)
    (tmp_path / "saved.json").write_text(stored[:1000])
    assert "complete saved baseline" in refusal("saved.json", candidate)


def test_a_text_saved_on_windows_gives_the_same_tokens(serve, tmp_path):
    text = "Ein längerer Absatz über nichts.\n" * 10
    (tmp_path / "clean.txt").write_text(text)
    (tmp_path / "windows.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    clean, windows = StandIn(), StandIn()
    nelcraft("drift", serve(clean), "--text", "clean.txt", "--save", "a.json")
    nelcraft("drift", serve(windows), "--text", "windows.txt", "--save", "b.json")
    assert clean.prompts == windows.prompts != []


def test_the_key_comes_from_the_env_file_and_reaches_no_output(serve, tmp_path):
    url = serve(StandIn(key=KEY))
    assert "POLICY_API_KEY" in refusal(url, "--save", "saved.json", *FEW)
    (tmp_path / ".env").write_text(f"POLICY_API_KEY={KEY}\n")
    result = nelcraft("drift", f"{url}/chat/completions", "--save", "saved.json", *FEW)
    assert result.exit_code == 0
    assert KEY not in result.output + (tmp_path / "saved.json").read_text()


def test_mistakes_are_refused_before_anything_is_scored(serve, tmp_path):
    baseline = StandIn(models=("a", "b"))
    url = serve(baseline)
    (tmp_path / "short.txt").write_text("Too short.")
    assert "at least one candidate" in refusal(url)
    assert "missing.gguf does not exist" in refusal(f"a={url}", "missing.gguf")
    assert "serves a, b" in refusal(url, url)
    assert "needs at least 256" in refusal(f"a={url}", f"b={url}", "--text", "short.txt")
    assert "--positions" in refusal(url, url, "--positions", 0)
    assert not baseline.prompts
