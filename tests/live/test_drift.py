"""`drift` on real quantized models, against llama.cpp's own measure of the same thing."""

import json
import re
import subprocess

import pytest

from nelcraft.drift.scoring import PASSAGE_TOKENS
from nelcraft.execute import toolchain
from nelcraft.locations import PACKAGE
from tests.support.command import PROGRAM
from tests.support.loopback import on_loopback
from tests.support.real_models import HEAVY, LIGHT, ONE_THREAD, ORIGINAL, gguf_file

pytestmark = pytest.mark.live
# Batches of 32 tokens or more go through BLAS. Smaller ones also round the activations to 8 bits, which matters when
# the weights have no fewer, so for Q8_0 both programs must take the same path.
SMALL_BATCHES = ("--ubatch-size", "16")


def output_of(*command):
    done = subprocess.run(on_loopback(*command), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def drift(*words, flags=()):
    engine_args = " ".join([*ONE_THREAD, *flags])
    return json.loads(output_of(PROGRAM, "drift", *words, "--engine-args", engine_args, "--format", "json"))


def perplexity(model, logits, *words):
    program = toolchain.llama_cpp() / "llama-perplexity"
    options = [*ONE_THREAD, "--no-warmup", "--ctx-size", PASSAGE_TOKENS, "--kl-divergence-base", logits]
    return output_of(program, "--model", model, *options, *words)


def their_figures(model, logits, *words):
    printed = perplexity(model, logits, "--kl-divergence", *words)
    kl, agreement = (float(re.search(rf"{label}:\s+([\d.]+)", printed)[1]) for label in ("Mean +KLD", "Same top p"))
    return {"kl": pytest.approx(kl, rel=0.3), "agreement": pytest.approx(agreement / 100, abs=0.1)}


def our_figures(candidate):
    return {"kl": candidate["kl"]["value"], "agreement": candidate["top1_agreement"]}


def test_kl_is_near_llama_perplexitys_and_zero_for_the_baseline_itself(tmp_path):
    original, light, heavy = map(gguf_file, (ORIGINAL, LIGHT, HEAVY))
    text, logits, saved = tmp_path / "text.txt", tmp_path / "logits", tmp_path / "baseline.json"
    text.write_text("\n\n".join((PACKAGE / "drift/default_text.txt").read_text().split("\n\n")[:2]))
    perplexity(original, logits, "--file", text)

    first = drift(original, heavy, "--text", text, "--save", saved)
    # The saved baseline meets a second server with its own weights, and the light quantization.
    itself, slight = drift(saved, original, light, flags=SMALL_BATCHES)["candidates"]

    [large] = first["candidates"]
    assert our_figures(large) == their_figures(heavy, logits)
    assert our_figures(slight) == their_figures(light, logits, *SMALL_BATCHES)
    assert our_figures(itself) == {"kl": pytest.approx(0, abs=1e-4), "agreement": pytest.approx(1, abs=0.02)}
    assert first["noise_floor"]["kl"]["value"] < 1e-4
    assert [itself["size"], slight["size"], large["size"]] == ["noise", "small", "large"]
