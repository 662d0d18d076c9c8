"""The request that Gym would send to each of GDPVal's judges."""

import base64
import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from nelcraft.config.text import is_known
from nelcraft.launcher.lint.gym import GymCall, Judge
from nelcraft.launcher.lint.gym_keys import DEFAULT_MODELS, PANEL, PROXY, RESOURCES
from nelcraft.launcher.preflight.calls import Call, JsonCall, Request, StatusError, post
from nelcraft.launcher.preflight.probe import Probe, Setting, Subject
from nelcraft.launcher.preflight.replies import answers_with_text, text_of
from nelcraft.runner.endpoint import GREETING

Fields = dict[str, Any]

_GPT, _GEMINI, _CLAUDE = PANEL
_THINKING = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
# Two tables from Gym's config, against which a test checks them.
PROXY_FIELDS: dict[str, Fields] = {
    _GEMINI: {"reasoning_effort": "high"},
    _CLAUDE: _THINKING | {"timeout": 900, "request_timeout": 900},
}
MEMBER_FIELDS: dict[str, Fields] = {
    _GPT: {"reasoning_effort": "medium"},
    _GEMINI: {"extra_body": {"reasoning_effort": "high"}},
    _CLAUDE: {"temperature": None, "extra_body": _THINKING},
}
_MAX_TOKENS = 65535
_DEFAULT_KEY = "dummy"
WORD = "marmalade"
_PDF_QUESTION = "Which one word is written in the attached document? Reply with that word."
# These would be the answer to any request.
_NOT_ABOUT_THE_CONTENT = (401, 403, 404, 429)
_PDF_FIX = (
    "choose a judge that reads PDFs, or send it page images: set gdpval.judge_media to images_and_text, or in a "
    f"config without that setting, add ++{RESOURCES}.judge_media_mode=images_and_text"
)


def plan_judges(setting: Setting, gdpval: GymCall) -> Iterator[Probe | Call]:
    for judge in gdpval.judges:
        model = str(judge.model or DEFAULT_MODELS.get(judge.server, judge.server))
        subject = Subject("judge", model if is_known(model) else judge.server)
        if not (judge.url and is_known(judge.url) and is_known(model)):
            yield subject.skipped("the config leaves it at Gym's default host, or sets it as the job runs")
            continue
        body = {"messages": GREETING, **_fields(gdpval, judge.server), "model": model}
        request = Request(f"{judge.url}/chat/completions", body, _key(setting, gdpval, judge))
        # Otherwise Gym turns PDFs into page images for it.
        gets_pdfs = _media_mode(gdpval, judge.server) != "images_and_text"
        call = PdfJudgeCall(subject, request) if gets_pdfs else JsonCall(subject, request, answers_with_text)
        yield call.if_sendable()


def _key(setting: Setting, gym: GymCall, judge: Judge) -> str:
    """Empty when only the job knows it."""
    if judge.key_variable:
        return setting.variable(gym.job, judge.key_variable) or ""
    written = gym.value(f"{judge.server}.{PROXY}.openai_api_key", _DEFAULT_KEY)
    return str(written) if is_known(written) else ""


def _fields(gym: GymCall, server: str) -> Fields:
    """The grader's defaults, changed by the panel member, on top of what its proxy adds."""
    own: Fields = {"temperature": 1.0 if gym.mode == "comparison" else 0.1, "max_tokens": _MAX_TOKENS}
    own |= _member(gym, server)
    extra = own.pop("extra_body", None) or {}
    asked = {name: value for name, value in own.items() if value is not None and name not in ("model", "api_key")}
    return _overridden(gym, f"{server}.{PROXY}.extra_body", PROXY_FIELDS.get(server, {})) | asked | extra


def _listed_member(gym: GymCall, server: str) -> Fields | None:
    """Its entry in a panel that the config spells out. A member that names no server uses the single judge's."""
    panel = gym.value(f"{RESOURCES}.judge_panel", None)
    members = [member for member in panel if isinstance(member, dict)] if isinstance(panel, list) else []
    seated = [member for member in members if server in str(member.get("model_server", server))]
    return next(iter(seated or members), None)


def _media_mode(gym: GymCall, server: str) -> object:
    own = (_listed_member(gym, server) or {}).get("media_mode") if gym.mode == "comparison" else None
    return own or gym.value(f"{RESOURCES}.judge_media_mode", None)


def _member(gym: GymCall, server: str) -> Fields:
    if gym.get(f"{RESOURCES}.judge_panel") is None:
        return MEMBER_FIELDS.get(server, {})
    member = _listed_member(gym, server)
    if member is None:
        return _overridden(gym, f"{RESOURCES}.judge_responses_create_params_overrides", {})
    overrides = member.get("create_params_overrides")
    return overrides if isinstance(overrides, dict) else {}


def _overridden(gym: GymCall, key: str, default: Fields) -> Fields:
    """A map of Gym's config once the job's settings are merged into it."""
    merged = copy.deepcopy(default)
    for name, setting in gym.settings.items():
        if name.startswith(f"{key}.") and setting.known:
            *parents, leaf = name.removeprefix(f"{key}.").split(".")
            holder = merged
            for parent in parents:
                if not isinstance(holder.get(parent), dict):
                    holder[parent] = {}
                holder = holder[parent]
            holder[leaf] = setting.value
    return merged


@dataclass(frozen=True)
class PdfJudgeCall(Call):
    """Asks a judge to read a PDF, which is how Gym shows it the model's office files.

    `request` is the request with text alone. It is sent only if the judge refuses the one with the PDF.
    """

    def probe(self, timeout: float) -> list[Probe]:
        pdf = Subject("judge-pdf", self.subject.target)
        attachment = {"url": f"data:application/pdf;base64,{base64.b64encode(one_page_pdf(WORD)).decode()}"}
        content = [{"type": "text", "text": _PDF_QUESTION}, {"type": "image_url", "image_url": attachment}]
        body = (self.request.body or {}) | {"messages": [{"role": "user", "content": content}]}
        try:
            reply = post(replace(self.request, body=body), timeout)
        except StatusError as refusal:
            if refusal.status in _NOT_ABOUT_THE_CONTENT:
                raise
            answered = self.subject.passed(answers_with_text(post(self.request, timeout)))
            return [answered, pdf.failed(f"answers text but refuses a PDF: {refusal.cause}; {_PDF_FIX}")]
        answered = self.subject.passed(answers_with_text(reply))
        if WORD in text_of(reply).lower():
            return [answered, pdf.passed("reads a PDF")]
        return [
            answered,
            pdf.skipped(f"took a PDF but did not repeat the word in it; if it cannot read one, {_PDF_FIX}"),
        ]


def one_page_pdf(word: str) -> bytes:
    drawing = f"BT /F1 36 Tf 40 90 Td ({word}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 300 200] /Contents 4 0 R /Resources <</Font <</F1 5 0 R>> >> >>",
        f"<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    text, index = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        index += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{content}\nendobj\n"
    size = len(objects) + 1
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n"
    return f"{text}xref\n0 {size}\n{index}{trailer}".encode()
