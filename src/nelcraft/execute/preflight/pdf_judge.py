"""Asking a GDPVal judge to read a PDF, which is how Gym shows it the model's office files."""

import base64
from dataclasses import dataclass, replace

from nelcraft.execute.preflight import replies
from nelcraft.execute.preflight.calls import Call
from nelcraft.execute.preflight.http import StatusError, post
from nelcraft.execute.preflight.probe import Probe, Subject
from nelcraft.lint.gym_keys import RESOURCES

WORD = "marmalade"
_QUESTION = "Which one word is written in the attached document? Reply with that word."
# These would be the answer to any request.
_NOT_ABOUT_THE_CONTENT = (401, 403, 404, 429)
_FIX = (
    "choose a judge that reads PDFs, or send it page images: set gdpval.judge_media to images_and_text, or in a "
    f"config without that setting, add ++{RESOURCES}.judge_media_mode=images_and_text"
)


@dataclass(frozen=True)
class PdfJudgeCall(Call):
    """`request` is the request with text alone. It is sent only if the judge refuses the one with the PDF."""

    def probe(self, timeout: float) -> list[Probe]:
        pdf = Subject("judge-pdf", self.subject.target)
        attachment = {"url": f"data:application/pdf;base64,{base64.b64encode(one_page_pdf(WORD)).decode()}"}
        content = [{"type": "text", "text": _QUESTION}, {"type": "image_url", "image_url": attachment}]
        body = (self.request.body or {}) | {"messages": [{"role": "user", "content": content}]}
        try:
            reply = post(replace(self.request, body=body), timeout)
        except StatusError as refusal:
            if refusal.status in _NOT_ABOUT_THE_CONTENT:
                raise
            answered = self.subject.passed(replies.answers_with_text(post(self.request, timeout)))
            return [answered, pdf.failed(f"answers text but refuses a PDF: {refusal.cause}; {_FIX}")]
        answered = self.subject.passed(replies.answers_with_text(reply))
        if WORD in replies.text_of(reply).lower():
            return [answered, pdf.passed("reads a PDF")]
        return [answered, pdf.skipped(f"took a PDF but did not repeat the word in it; if it cannot read one, {_FIX}")]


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
