"""Made-up lm-eval tasks of each request type, and a scripted server that both nelcraft and lm-eval itself can ask."""

import itertools
import json
import re
import zlib
from dataclasses import dataclass, field

from tests.support.logprob_servers import StandIn

DOCUMENTS = 40
_DATA = {"dataset_path": "json", "test_split": "test", "tag": "made_up", "metadata": {"version": 7}}
_ACCURACIES = [{"metric": name, "aggregation": "mean", "higher_is_better": True} for name in ("acc", "acc_norm")]
_WORDS = ("ash", "birch", "cedar", "élm", "fir", "gum", "holly")
TASKS = {
    "sums": {
        "output_type": "generate_until",
        "description": "Add the numbers.\n\n",
        "doc_to_text": "Q: {{a}} + {{b}}\nA:",
        "doc_to_target": "{{a + b}}",
        "num_fewshot": 2,
        "fewshot_split": "test",
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": 12},
        "filter_list": [
            {
                "name": "number",
                "filter": [{"function": "regex", "regex_pattern": r"(\d+)"}, {"function": "take_first"}],
            },
            {"name": "whole", "filter": [{"function": "take_first"}]},
        ],
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    },
    "trees": {
        "output_type": "multiple_choice",
        # The space at the end belongs to the choice's tokens.
        "doc_to_text": "Tree {{a}}: ",
        "doc_to_choice": "choices",
        "doc_to_target": "gold",
        "metric_list": _ACCURACIES,
    },
    "letters": {
        "output_type": "multiple_choice",
        "doc_to_text": "Letter {{choices[0]}}{{a}}",
        "target_delimiter": "",
        "doc_to_choice": ["A", "B", "C"],
        "doc_to_target": "gold",
        "metric_list": _ACCURACIES[:1],
    },
    "ends": {"output_type": "loglikelihood", "doc_to_text": "Word {{a}} is", "doc_to_target": " {{choices[0]}}"},
    "prose": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"},
}


def write_tasks(folder, documents=DOCUMENTS):
    """Their tag is `made_up`, and their data's path starts from the folder above. One document has 345 tokens."""
    folder.mkdir(exist_ok=True)
    rows = [
        {"a": n, "b": n % 7, "gold": n % 3, "choices": [_WORDS[(n + step) % 7] for step in (0, 2, 3)]}
        | {"text": f"Line {n} of some prose. " * (15 if n == documents - 1 else 2)}
        for n in range(documents)
    ]
    (folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"dataset_kwargs": {"data_files": {"test": f"{folder.name}/data.jsonl"}}}
    for name, task in TASKS.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name} | _DATA | data | task))
    return folder


@dataclass
class Writer(StandIn):
    """It also writes: the sum that a prompt ends with, which is wrong for about `loses` in 100, and then more text."""

    loses: int = 20
    adds_begin: bool = False
    # As a vLLM that does not know `logprob_token_ids`.
    lists_only_likeliest: bool = False
    written: list = field(default_factory=list)

    def answer(self, path, body):
        if path == "/tokenizer_info":
            return 200, {"bos_token": "\x02", "eos_token": "\x03"}
        if path == "/detokenize":
            return 200, {"prompt": bytes(body["tokens"]).decode(errors="replace")}
        if path == "/tokenize" and "messages" in body:
            return super().answer(path, {"prompt": _rendered(body), "add_special_tokens": False})
        if path == "/v1/chat/completions":
            text = self._written(_rendered(body), body)
            return 200, {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
        if path != "/v1/completions" or "prompt_logprobs" in body:
            return super().answer(path, body)
        # lm-eval sends a batch of one.
        prompt = body["prompt"][0] if isinstance(body["prompt"][0], list) else body["prompt"]
        if "logprobs" in body:
            return 200, {"choices": [{"index": 0, "text": "?", "logprobs": self._listed(prompt, body)}]}
        text = self._written(prompt if isinstance(prompt, str) else bytes(prompt).decode(), body)
        return 200, {"choices": [{"index": 0, "text": text, "finish_reason": "stop"}]}

    def _listed(self, prompt, body):
        if not body.get("echo"):
            ranked = self._ranked(prompt[-1])
            listed = [ranked[0], *(each for each in ranked if each[0] in body["logprob_token_ids"])]
            listed = ranked[: body["logprobs"]] if self.lists_only_likeliest else listed
            return {"top_logprobs": [{f"token_id:{token}": value for token, value in listed}]}
        self.prompts.append(prompt)
        steps = [(self._ranked(last), token) for last, token in itertools.pairwise([*prompt, 0])]
        return {
            "token_logprobs": [None, *(dict(ranked)[token] for ranked, token in steps)],
            "top_logprobs": [None, *({"best": ranked[0][1]} for ranked, _ in steps)],
        }

    def _written(self, prompt, body):
        if "stop" not in body or " + " not in prompt:
            return "OK"
        self.written.append((prompt, body["max_tokens"], body["temperature"]))
        a, b = map(int, re.findall(r"(\d+) \+ (\d+)", prompt)[-1])
        text = f" It is {a + b + (zlib.crc32(str(a).encode()) % 100 < self.loses)}\nQ: 1 + 1"
        return min((text.partition(stop)[0] for stop in body["stop"]), key=len)


def _rendered(body):
    turns = "".join(f"<{each['role']}>{each['content']}" for each in body["messages"])
    return turns if body.get("continue_final_message") else f"{turns}<assistant>\n"
