"""The llama.cpp that nelcraft installs, with the kernels that it compiled for this processor."""

import re
import subprocess
from pathlib import Path

import pytest

from nelcraft.base.locations import PACKAGE
from nelcraft.base.progress import Notice
from nelcraft.catalog.engines import ENGINES
from nelcraft.machine import toolchain
from nelcraft.runner.client import send
from nelcraft.serving.local_server import serving_model
from tests.live.score_texts import EXPECTED, scored
from tests.support.real_models import HEAVY, LIGHT, ONE_THREAD, ORIGINAL, gguf_file, messages

pytestmark = pytest.mark.live


def perplexity_and_log(folder, model):
    text = ["--file", PACKAGE / "drift/default_text.txt", "--ctx-size", "64", "--batch-size", "64", "--chunks", "2"]
    # Larger batches would go through BLAS, and not through the kernels.
    options = [*ONE_THREAD, "--ubatch-size", "16", "--no-warmup"]
    done = subprocess.run(
        [folder / "llama-perplexity", "--model", model, *text, *options], capture_output=True, text=True
    )
    log = done.stdout + done.stderr
    assert done.returncode == 0, log
    return float(re.search(r"PPL = ([\d.]+)", log)[1]), log


@pytest.mark.parametrize(("precision", "tolerance"), [(ORIGINAL, 0.005), (LIGHT, 0.03), (HEAVY, 0.03)])
def test_the_kernels_use_the_processor_and_agree_with_the_generic_ones(precision, tolerance):
    said = []
    native, log = perplexity_and_log(toolchain.llama_cpp(said.append), gguf_file(precision))
    generic, generic_log = perplexity_and_log(toolchain.generic_llama_cpp() / "bin", gguf_file(precision))

    assert not [message for message in said if isinstance(message, Notice)]
    assert native == pytest.approx(generic, rel=tolerance)
    assert ("AVX2 = 1" in log) == ("avx2" in Path("/proc/cpuinfo").read_text().split())
    assert "AVX2 = 1" not in generic_log, "conda-forge now has such kernels, so nelcraft need not build them"


def test_the_server_answers_only_with_its_key(tmp_path):
    flags = [*ONE_THREAD, "--ctx-size", "512", "--offline"]
    request = {"messages": messages("house"), "max_tokens": 1}
    with serving_model(ENGINES["llama.cpp"], str(gguf_file(HEAVY)), tmp_path / "server.log", flags) as server:
        url = f"{server.url}/v1/chat/completions"
        assert [send(url, request, key, 60).status for key in (None, "wrong", server.key)] == [401, 401, 200]


def test_its_log_likelihoods_are_those_of_transformers(tmp_path):
    flags = [*ONE_THREAD, "--ctx-size", "512", "--offline", "--jinja"]
    with serving_model(ENGINES["llama.cpp"], str(gguf_file(ORIGINAL)), tmp_path / "server.log", flags) as server:
        likelihoods, written = scored(server.url, "model", server.key)
    assert likelihoods == {kind: pytest.approx(values, abs=0.1) for kind, values in EXPECTED.items()}
    assert all(text.startswith(" three") and "five" not in text for text in written), written
