"""Scoring a GGUF file with llama-perplexity, which saves the whole distribution at each position."""

import re
import struct
import subprocess
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nelcraft.base.errors import NelcraftError
from nelcraft.base.progress import Progress
from nelcraft.base.redaction import redact
from nelcraft.checkpoints.model_files import parse_source
from nelcraft.drift.scores import (
    LEAST_PASSAGES,
    PASSAGE_TOKENS,
    TOP_TOKENS,
    NotANumber,
    Passage,
    TextScores,
    token_digest,
)
from nelcraft.machine.processes import Command, started
from nelcraft.serving.local_server import program_folder, server_environment
from nelcraft.serving.model import Model, choose_engine
from nelcraft.serving.server_args import Arguments
from nelcraft.stats.arrays import Array

_PROGRAM = "llama-perplexity"
# The file has a mark, the passages' length, the vocabulary's size and the number of passages; then the tokens; then,
# for each scored position, a step and an offset that turn its 16-bit codes into log-probabilities.
_HEADER = struct.Struct("=8s3i")
_MARK = b"_logits_"
_SCORED_TOKENS = PASSAGE_TOKENS - 1 - PASSAGE_TOKENS // 2
# The codes reach only this far below the top token, so llama-perplexity leaves less likely tokens out of its KL too.
_LEAST_LOG_PROBABILITY = -16
# They come after the user's flags, so they win. A batch must hold a whole number of passages.
_FLAGS = ("--ctx-size", str(PASSAGE_TOKENS), "--batch-size", "2048", "--no-warmup")
# The perplexity so far, which it prints after each passage.
_RUNNING_PERPLEXITY = re.compile(r"\[\d+\](\d+\.\d+|-?nan|inf),")


def exact_program(model: Model, progress: Progress) -> Path | None:
    """For a GGUF file on this machine: the llama-perplexity beside the server that would serve it, if there is one."""
    source = parse_source(model.endpoint or model.checkpoint or "")
    engine = choose_engine(model, source, here=True)
    if source.kind != "gguf" or engine.weights != "gguf":
        return None
    server = program_folder(engine, progress) / engine.program
    return next((path for each in (server, server.resolve()) if (path := each.with_name(_PROGRAM)).is_file()), None)


def score_exactly(
    program: Path,
    model: Model,
    name: str,
    text: str,
    count: int,
    folder: Path,
    environment: Mapping[str, str],
    progress: Progress,
) -> TextScores:
    """The first `count` passages. The scores refer to a file in `folder`."""
    progress(f"{_PROGRAM} is scoring {name}")
    text_file, logits, log = folder / "text.txt", folder / "logits", folder / "log"
    text_file.write_text(text, encoding="utf-8")
    variables = server_environment(program.parent, environment)
    arguments = [str(program), *_own_flags(program, model, variables), *_FLAGS, "--chunks", str(count)]
    arguments += ["--model", parse_source(model.checkpoint or "").location]
    arguments += ["--file", str(text_file), "--save-all-logits", str(logits)]
    with started(Command(arguments, variables), log) as process:
        status = process.wait()
    printed = log.read_text(errors="replace")
    running = np.array(_RUNNING_PERPLEXITY.findall(printed), float)
    if not status and logits.exists() and 0 < logits.stat().st_size < _HEADER.size:
        raise NelcraftError(f"drift needs at least {LEAST_PASSAGES * PASSAGE_TOKENS} tokens; use a longer text")
    if status or not running.size:
        lines = [line[:300] for line in redact(printed).strip().splitlines()]
        shown = [line for line in lines if "error" in line.lower()][:3] or lines[-6:]
        raise NelcraftError("\n  ".join([f"{_PROGRAM} could not score {name} (exit status {status}):", *shown]))
    if not np.isfinite(running).all():
        raise NotANumber(name)
    tokens, rows = _read(logits)
    # The file's codes would overrate a very unlikely token, so the losses come from what was printed.
    losses = np.diff(np.log(running) * np.arange(1, len(running) + 1), prepend=0)
    passages = [
        Passage(own.tolist(), list(map(_most_likely, rows[index])), float(loss))
        for index, (own, loss) in enumerate(zip(tokens, losses, strict=True))
    ]
    # It drops the text's last line break, which can change the last token.
    digested = tokens.ravel()[:-1].tolist()
    return TextScores(
        name=name,
        text=text,
        tokenizer_digest=token_digest(digested),
        digested_tokens=len(digested),
        passages=passages,
        logits=str(logits),
    )


def exact_figures(baseline: Path, candidate: Path) -> list[list[tuple[float, float]]]:
    """By passage and position: the KL divergence, and the baseline's probability of the tokens in its sum."""

    def figures(ours: Array, theirs: Array) -> tuple[float, float]:
        # One of the two vocabularies may be padded.
        log_p = _log_probabilities(ours, slice(len(theirs["codes"])))
        likely = np.flatnonzero(log_p > _LEAST_LOG_PROBABILITY)
        p = np.exp(log_p := log_p[likely])
        return float((p * (log_p - _log_probabilities(theirs, likely))).sum()), float(p.sum())

    return [list(map(figures, *pair)) for pair in zip(_read(baseline)[1], _read(candidate)[1], strict=True)]


def _own_flags(program: Path, model: Model, variables: Mapping[str, str]) -> list[str]:
    """Without those that only the server has. One that neither program has stays, so that it is reported."""
    engine = choose_engine(model, parse_source(model.checkpoint or ""), here=True)

    def flags_of(path: Path) -> set[str]:
        usage = subprocess.run([path, "--help"], env=variables, capture_output=True, text=True, errors="replace").stdout
        return {word for line in usage.splitlines() if line[:1] == "-" for word in re.findall(r"-[\w-]+", line)}

    groups = Arguments.parse(engine, model.engine_args).without(("context", "sequences")).groups
    names = [group[0].replace("_", "-") for group in groups]
    left_out = set(names) - flags_of(program) if names else set()
    if left_out:
        left_out &= flags_of(program_folder(engine) / engine.program)
    return [word for name, group in zip(names, groups, strict=True) if name not in left_out for word in group]


def _read(path: Path) -> tuple[Array, Array]:
    """The tokens and the scored positions, both by passage."""
    with path.open("rb") as file:
        mark, length, vocabulary, count = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        fields = [("step", "f4"), ("offset", "f4"), ("codes", "u2", (vocabulary,))]
        row = np.dtype(fields, align=True) if mark == _MARK else None
        start = _HEADER.size + 4 * count * length
        if row is None or path.stat().st_size != start + count * _SCORED_TOKENS * row.itemsize:
            raise NelcraftError(
                f"{_PROGRAM} left an incomplete file, or one of an unknown form, in {path.parent.parent}; "
                "if that disk is full, set TMPDIR to another or lower --positions"
            )
        tokens = np.fromfile(file, "i4", count * length).reshape(count, length)
    return tokens, np.memmap(path, row, "r", start, (count, _SCORED_TOKENS))


def _log_probabilities(row: Array, tokens: Array | slice) -> Array:
    return np.asarray(row["codes"][tokens] * row["step"] + row["offset"])


def _most_likely(row: Array) -> dict[int, float]:
    every = _log_probabilities(row, slice(None))
    tokens = np.argpartition(-every, min(TOP_TOKENS, len(every) - 1))[:TOP_TOKENS]
    return dict(zip(tokens.tolist(), every[tokens].clip(max=0).tolist(), strict=True))
