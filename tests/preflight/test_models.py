"""PDF judges, Hugging Face, jobs from the Gym template, engines on this machine, and a baseline's files."""

import base64
import json

import pytest

from nelcraft.base.errors import NelcraftError
from nelcraft.launcher.preflight.gdpval import WORD
from nelcraft.launcher.preflight.run import preflight
from tests.support.checkpoints import folder, gguf
from tests.support.command import nelcraft
from tests.support.configs import SITE
from tests.support.endpoints import chat


def has_pdf(body):
    return "data:application/pdf;base64," in json.dumps(body)


def reads_pdfs(body):
    url = body["messages"][0]["content"][1]["image_url"]["url"]
    return 200, chat(content=base64.b64decode(url.partition(",")[2]).decode().split("(")[1].split(")")[0].title()), {}


def refuses_pdfs(body):
    return (400, {"error": "cannot identify image"}, {}) if has_pdf(body) else (200, chat(content="OK"), {})


def new(desk, recipe, *options):
    settings = {"paths.cache": desk.root / "cache", "paths.output": desk.root / "runs", "judge.url": desk.server.url}
    words = (f"--set={key}={value}" for key, value in settings.items())
    made = nelcraft("new", recipe, "--site", SITE, "-o", desk.config, "--force", *words, *options)
    assert made.exit_code == 0, made.output
    return desk


def endpoint(desk):
    return "--endpoint", f"{desk.server.url}/v1", "--name", "policy", "--context", 262144


def test_a_judge_is_sent_a_pdf_and_must_not_refuse_it(desk):
    desk.server.replies |= {"gpt": reads_pdfs, "gemini": refuses_pdfs}
    probes = preflight(desk.new().config, here=True).probes
    assert {probe.status for probe in probes if probe.name == "judge"} == {"passed"}
    gpt, gemini, claude = (probe for probe in probes if probe.name == "judge-pdf")
    assert (gpt.status, gemini.status, claude.status) == ("passed", "failed", "skipped")
    assert "images_and_text" in gemini.message
    assert WORD not in desk.server.asked("gpt")["body"]["messages"][0]["content"][0]["text"]


def test_a_judge_that_gets_page_images_is_sent_no_pdf(desk):
    desk.server.replies["solo"] = refuses_pdfs
    change = "judge_media: native_pdf", "judge_media: images_and_text"
    assert desk.new(models=["solo"]).edit(*change).probes("judge-pdf") == {}


def test_a_model_that_is_not_asked_to_think_need_not_reason(desk):
    desk.server.replies["policy"] = (200, chat(tool_calls=[{"id": "1"}]), {})
    assert desk.new("--reasoning-parser", "none").probe("policy").status == "passed"


def test_a_reply_that_is_all_reasoning_fails(desk):
    desk.server.replies["policy"] = (200, chat(content=None, reasoning="OK"), {})
    assert "without the reasoning parser" in desk.write().probe("policy").message
    desk.server.replies["policy"] = (200, chat("length", content=None, reasoning="Let me"), {})
    assert desk.probe("policy").status == "passed"


def test_a_gym_job_needs_its_judge_its_user_its_data_and_tool_calls(desk):
    desk.server.replies["/api/datasets/cais/hle/auth-check"] = (403, "", {"X-Error-Code": "GatedRepo"})
    desk.server.replies["policy"] = (200, chat(content="391"), {})
    new(desk, "gym", "hle", "gpqa", "tau2", *endpoint(desk), "--set=user_simulator.model=customer", "--here")
    found = {(probe.name, probe.target): probe.status for probe in preflight(desk.config, here=True).probes}
    assert found.items() >= {
        (("judge", "gpt-5.5"), "passed"),
        (("user", "customer"), "passed"),
        (("data", "Idavidrein/gpqa"), "passed"),
        (("data", "cais/hle"), "failed"),
        (("policy", "policy"), "failed"),
    }
    assert desk.server.asked("/api/datasets/cais/hle/auth-check")["key"] == "Bearer key-of-the-hub"
    assert desk.server.asked("customer")["key"] == "Bearer key-of-the-judge"


@pytest.mark.parametrize(
    ("reply", "status"),
    [((200, "", {}), "passed"), ((404, "", {"X-Error-Code": "RepoNotFound"}), "failed"), ((403, "", {}), "skipped")],
)
def test_only_a_clear_refusal_of_a_hugging_face_model_fails(desk, reply, status):
    desk.server.replies["/api/models/acme/big/auth-check"] = reply
    desk.write(deployment={"type": "vllm", "hf_model_handle": "acme/big"})
    assert desk.probe("model").status == status


def test_a_gguf_file_and_a_task_file_must_be_there(desk):
    (desk.root / "tasks.csv").write_text("question,answer\nOne and one?,2\n")
    model = gguf(desk.root / "small-00001-of-00002.gguf")
    new(desk, "gym", "--tasks", "tasks.csv", "--checkpoint", model, "--here")
    assert "small-00002-of-00002.gguf is missing" in desk.probe("checkpoint").message
    gguf(desk.root / "small-00002-of-00002.gguf")
    assert preflight(desk.config, here=True).passed
    next(desk.root.glob("gym-tasks/*.jsonl")).unlink()
    assert desk.probe("tasks").status == "failed"


def test_a_link_to_a_gguf_file_works_only_where_nothing_is_mounted(desk):
    (desk.root / "snapshot").mkdir()
    (desk.root / "snapshot" / "a.gguf").symlink_to(gguf(desk.root / "blob"))
    desk.write(deployment={"type": "generic", "checkpoint_path": str(desk.root / "snapshot"), "model_file": "a.gguf"})
    assert [desk.probe("checkpoint", here=here).status for here in (True, False)] == ["passed", "failed"]


def test_an_engine_that_is_not_installed_fails_on_this_machine(desk, monkeypatch):
    new(desk, "gym", "ifbench", "--checkpoint", folder(desk.root / "model"), "--engine", "trtllm", "--here")
    assert "`trtllm-serve` is not on PATH" in desk.probe("engine").message
    (desk.root / "trtllm-serve").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(desk.root), prepend=":")
    assert desk.probe("engine").status == "passed"


def test_the_baseline_beside_a_config_is_compared(desk):
    candidate, baseline = folder(desk.root / "int4"), folder(desk.root / "bf16")
    desk.config = desk.root / "suite.yaml"
    new(desk, "suite", "ifbench", "--checkpoint", candidate, "--baseline", baseline)
    assert desk.probe("baseline").status == "passed"
    (candidate / "chat_template.jinja").unlink()
    assert "only the baseline has a chat template" in desk.probe("baseline").message
    assert desk.probe("baseline", baseline="/elsewhere/model").status == "skipped"


def test_a_judge_gets_the_sampling_that_its_harness_sends(desk):
    new(desk, "suite", "aime", *endpoint(desk)).probe("endpoint")
    assert desk.server.asked("gpt-5.5")["body"]["top_p"] == 0.0001
    with pytest.raises(NelcraftError, match="format 99"):
        desk.edit("format: 1", "format: 99").probe("endpoint")
