"""tau2: one JSON file holds the settings, the tasks and every dialogue."""

import re
import stat
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import msgspec

from nelcraft.base.redaction import MASK, MIN_SECRET_LENGTH
from nelcraft.catalog.benchmarks import BENCHMARKS
from nelcraft.model.fields import Fields, field_at, mapping_at
from nelcraft.model.problems import RunProblem, warning
from nelcraft.model.run import Advice, Metric, Run, Stated
from nelcraft.model.sample import Sample, SampleText
from nelcraft.model.settings import Kind, recorded
from nelcraft.readers import ReadOptions
from nelcraft.readers.content import content_id, note_response, text_hash
from nelcraft.readers.figures import as_number
from nelcraft.readers.jsonl import RowFile, fields_in, first_bytes, read_json
from nelcraft.readers.loops import repeats_calls
from nelcraft.readers.tool_calls import Tools

FORMAT = "tau2 (the JSON file of its simulations)"

_START = re.compile(rb'\{\s*(?:"timestamp"\s*:\s*"[^"]*"\s*,\s*)?"info"\s*:\s*\{[^{]*"num_trials"')
_SUMMARY = "_results.json"
_KINDS: dict[str, Kind] = {
    "agent_info.llm_args.*": "sampling",
    "user_info.*": "judge",
    "judge_info.*": "judge",
    "environment_info.policy": "prompt",
    "environment_info.*": "tasks",
    "git_commit": "version",
}
_HARMLESS = ("agent_info.llm", "num_trials", "seed", "*.base_url", "*.api_base", "*.timeout", "*.num_retries")
# What tau2 stores when the variable for a key is not set.
_NO_KEY = "dummy_key"


class _File(msgspec.Struct):
    info: Fields
    tasks: list[Fields] = []
    simulations: list[msgspec.Raw] = []
    timestamp: str = "0"


class _Dialogue(msgspec.Struct):
    task_id: str | int
    trial: int | None = 0
    reward_info: Fields | None = None
    termination_reason: str | None = None
    skipped: bool = False
    messages: list[Fields] | None = None


def recognises(path: Path) -> bool:
    return path.suffix == ".json" and (_has_dialogues(path) or _dialogues_of(path) is not None)


def read(path: Path, options: ReadOptions) -> Iterator[Run]:
    path = _dialogues_of(path) or path
    file = read_json(path, _File)
    info, agent = file.info, mapping_at(file.info, "agent_info")
    tasks = {str(task.get("id")): task for task in file.tasks}
    places = {name: place for place, name in enumerate(tasks)}
    tools = Tools(list(mapping_at(info, "environment_info.tool_defs").values()))
    dialogues = RowFile(path, file.simulations).rows(_Dialogue)
    # A resumed run may hold a trial twice.
    latest = {(str(each.task_id), each.trial): _sample(each, number, tasks, tools) for number, each, _ in dialogues}
    samples = sorted(latest.values(), key=lambda sample: (places.get(sample.label, len(places)), sample.repeat))
    domain = field_at(info, "environment_info.domain_name")
    known = next((each for each in BENCHMARKS.values() if each.data_set == domain), None)
    planned = max(len(tasks) * int(as_number(info.get("num_trials")) or 1), len(samples))
    yield Run(
        benchmark=known.name if known else f"tau2-{domain}",
        harness="tau2",
        path=path,
        started=file.timestamp,
        metric=Metric("pass@1"),
        metrics=("pass@1",),
        samples=samples,
        key="task_id",
        planned=planned,
        stated=_stated(path.with_name(path.stem.removesuffix(".keyless") + _SUMMARY)),
        model=str(agent["llm"]).removeprefix("openai/") if agent.get("llm") else None,
        settings={"simulations": recorded(info, kinds=_KINDS, ignored=_HARMLESS)},
        temperature=as_number(field_at(agent, "llm_args.temperature")),
        token_limit=field_at(agent, "llm_args.max_completion_tokens") or field_at(agent, "llm_args.max_tokens"),
        fingerprint=content_id(file.timestamp, *(sample.response_hash for sample in samples)),
        problems=list(_readable_keys(path, info)),
        advice=Advice(resume="run tau2 again (with a lower `parallelism` if it hit a rate limit)"),
        read_texts=partial(_texts, path),
    )


def _has_dialogues(path: Path) -> bool:
    return bool(_START.match(first_bytes(path, 1024)))


def _dialogues_of(summary: Path) -> Path | None:
    if not summary.name.endswith(_SUMMARY):
        return None
    stem = summary.name.removesuffix(_SUMMARY)
    return next(filter(_has_dialogues, (summary.with_name(stem + end) for end in (".json", ".keyless.json"))), None)


def _stated(path: Path) -> Stated | None:
    summary = fields_in(path)
    value = as_number(field_at(summary, "metrics.pass_at_k.1"))
    error = as_number(field_at(summary, "metrics.pass_at_1_stats.stderr"))
    return None if value is None else Stated(value, error, summary.get("num_tasks"), summary.get("num_trials"), path)


def _sample(dialogue: _Dialogue, number: int, tasks: dict[str, Fields], tools: Tools) -> Sample:
    name = str(dialogue.task_id)
    reward = as_number(field_at(dialogue.reward_info, "reward"))
    sample = Sample(content_id(name), dialogue.trial or 0, label=name, at=number)
    # Some domains number their tasks, so the scenario is compared as well.
    sample.prompt_hash = text_hash(_scenario(tasks[name])) if name in tasks else None
    if dialogue.skipped:
        sample.cause = f"tau2 skipped the dialogue after an error ({dialogue.termination_reason or 'no reason given'})"
    elif reward is None:
        sample.status, sample.cause = "failed", "the dialogue has no reward"
    else:
        sample.score = float(abs(reward - 1) <= 1e-6)
    messages = dialogue.messages or []
    # The first message is tau2's own greeting.
    replies = [each for each in messages[1:] if each.get("role") == "assistant"]
    if not replies:
        return sample
    counts = [count for reply in replies if isinstance(count := field_at(reply, "usage.completion_tokens"), int)]
    reasons = [reason for reply in replies if (reason := field_at(reply, "raw_data.finish_reason"))]
    sample.output_tokens = sum(counts) if counts else None
    sample.cut_off = "length" in reasons if reasons else None
    *earlier, last = (
        str(field_at(reply, part) or "")
        for reply in replies
        for part in ("raw_data.message.reasoning_content", "content")
    )
    note_response(sample, last, *earlier)
    # The last message is often a stock phrase.
    said = "".join([*earlier, last])
    sample.response_hash, sample.response_length = text_hash(said), len(said)
    results = {each.get("id"): each.get("content") for each in messages if each.get("role") == "tool"}
    calls = [call for reply in replies for call in reply.get("tool_calls") or ()]
    sample.empty = sample.empty and not replies[-1].get("tool_calls")
    exchanges = [(call.get("name"), call.get("arguments"), results.get(call.get("id"))) for call in calls]
    sample.loop = sample.loop or repeats_calls(exchanges)
    sample.invalid_tool_call = tools.has_invalid_call([exchange[:2] for exchange in exchanges], last)
    return sample


def _readable_keys(path: Path, info: Fields) -> Iterator[RunProblem]:
    keys = [str(field_at(part, "llm_args.api_key") or "") for part in info.values()]
    has_key = any(len(key) >= MIN_SECRET_LENGTH and key not in (MASK, _NO_KEY) for key in keys)
    can_enter = all(folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for folder in path.resolve().parents)
    if has_key and can_enter and path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
        message = "tau2 wrote its API keys into this file, and other users can read it; run `chmod 600` on it"
        yield warning("keys-readable", message, str(path))


def _scenario(task: Fields) -> str:
    instructions = field_at(task, "user_scenario.instructions")
    parts = instructions.values() if isinstance(instructions, dict) else [instructions]
    return "\n".join(str(part) for part in parts if part)


def _texts(path: Path, samples: Sequence[Sample]) -> Iterator[tuple[Sample, SampleText]]:
    file = read_json(path, _File)
    tasks = {str(task.get("id")): task for task in file.tasks}
    return RowFile(path, file.simulations).texts(samples, partial(_text_of, tasks))


def _text_of(tasks: dict[str, Fields], dialogue: Fields) -> SampleText:
    task = tasks.get(str(dialogue.get("task_id")), {})
    criteria = mapping_at(task, "evaluation_criteria")
    expected = [*(criteria.get("actions") or ()), *(criteria.get("env_assertions") or ())]
    turns = [
        f"{message.get('role')}: {message.get('content') or ', '.join(map(_as_call, message.get('tool_calls') or ()))}"
        for message in dialogue.get("messages") or ()
    ]
    return SampleText(
        question=_scenario(task),
        expected="\n".join(map(_as_call, expected)) or None,
        response="\n".join(turns),
        fields=task,
        evidence=f"ended by {dialogue.get('termination_reason') or 'an unknown cause'}",
        evidence_source="tau2",
    )


def _as_call(call: Fields) -> str:
    return f"{call.get('name') or call.get('func_name')}({msgspec.json.encode(call.get('arguments')).decode()})"
