"""Any table with a row for each question: JSON Lines, a JSON array, or CSV."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nelcraft.errors import NelcraftError
from nelcraft.harnesses import ReadOptions
from nelcraft.harnesses.figures import scale_of, sounds_lower_is_better
from nelcraft.harnesses.identity import content_id, text_hash
from nelcraft.harnesses.response_flags import note_response
from nelcraft.harnesses.row_file import RowFile, first_bytes
from nelcraft.harnesses.table.cells import as_count, as_score, as_text
from nelcraft.harnesses.table.columns import KEYS, SCORES, Columns, choose_columns, flattened, how_to_name, wanted_keys
from nelcraft.model.fields import Fields
from nelcraft.model.problems import RunProblem, warning
from nelcraft.model.run import Advice, Metric, Run
from nelcraft.model.sample import Sample, SampleText
from nelcraft.model.settings import Kind, recorded
from nelcraft.spreadsheet import WORKBOOKS, Column, MissingColumns, field_name, read_spreadsheet
from nelcraft.wording import excerpt, some_of

FORMAT = "a table with a row for each question (JSONL or CSV, with --key and --metric)"
ONLY_BY_NAME = True

_SPREADSHEETS = (".csv", ".tsv", *WORKBOOKS)
_JSON_LINES = (".jsonl", ".ndjson", ".jsonl.gz")
# The first row may be one that failed, and lack some columns.
_ROWS_FOR_COLUMNS = 100
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average", "overall")
_CUT_OFF = ("length", "max_tokens", "max_output_tokens")
# These columns are settings if they have one value throughout.
_SETTINGS: dict[str, Kind] = {
    **dict.fromkeys(("temperature", "top_p", "top_k", "max_tokens", "max_new_tokens"), "sampling"),
    **dict.fromkeys(("system_prompt", "num_fewshot"), "prompt"),
    **dict.fromkeys(("judge", "judge_model"), "judge"),
    **dict.fromkeys(("quantization", "method", "dtype", "precision", "engine"), "server"),
}


def recognises(path: Path) -> bool:
    name = path.name.lower()
    is_array = name.endswith(".json") and first_bytes(path, 64).startswith(b"[")
    return is_array or (name.endswith(_SPREADSHEETS + _JSON_LINES) and path.is_file())


def read(path: Path, options: ReadOptions) -> list[Run]:
    file = RowFile(path)
    rows = _rows(file, options)
    first = list(islice(rows, _ROWS_FOR_COLUMNS))
    if not first:
        raise NelcraftError(f"{path} has no rows; check that it is the file you meant")
    columns = choose_columns(path, dict.fromkeys(name for _, row in first for name in row), options)
    table = _Table(path, columns, [name for name in _SETTINGS if name in first[0][1]], options.pairing)
    for line, row in chain(first, rows):
        table.add(line, row)
    settings = {name: next(iter(values)) for name, values in table.settings.items() if len(values) == 1}
    name = options.metric or columns.score
    scale = scale_of(sample.score for sample in table.samples)
    run = Run(
        benchmark=path.name.partition(".")[0],
        named=False,
        harness="table",
        path=path,
        metric=Metric(name, scale, sounds_lower_is_better(columns.score)),
        metrics=(name, *columns.scores),
        samples=table.samples,
        key=options.key or columns.keys[0],
        model=table.model(),
        settings={"columns": recorded(settings, kinds=_SETTINGS)} if settings else {},
        temperature=0.0 if settings.get("temperature") == "0" else None,
        fingerprint=None if table.checksum is None else str(table.checksum),
        problems=[*file.problems(), *table.problems],
        advice=Advice(tell_apart="give each table a `model` column with its model's name"),
        read_texts=partial(_texts, file, options, columns),
        has_evidence=False,
    )
    return [run]


def _rows(file: RowFile, options: ReadOptions) -> Iterator[tuple[int, Fields]]:
    if file.path.suffix.lower() not in _SPREADSHEETS:
        yield from ((line, flattened(row)) for line, row, _ in file.rows(dict[str, Any]))
        return
    score = field_name(options.metric) if options.metric else SCORES
    keys: Sequence[Column] = wanted_keys(options)
    try:
        yield from read_spreadsheet(file.path, [*(keys or [KEYS]), score])
    except MissingColumns as error:
        if options.key and options.metric:
            raise
        raise NelcraftError(f"{error}\n  {how_to_name(options)}") from None


class _Table:
    """Rows with the same key are repeats of one task."""

    def __init__(self, path: Path, columns: Columns, settings: list[str], with_checksum: bool) -> None:
        self.path, self.columns = path, columns
        # Of every cell, so that any column tells two runs apart. A sum, so that the order of rows does not matter.
        self.checksum = 0 if with_checksum else None
        self.samples: list[Sample] = []
        self.problems: list[RunProblem] = []
        self.settings: dict[str, set[str]] = {name: set() for name in settings}
        self._models: dict[str, None] = {}
        self._repeats: Counter[str] = Counter()
        self._benchmarks: dict[str, str] = {}

    def add(self, line: int, row: Fields) -> None:
        parts = [as_text(row.get(name)) for name in self.columns.keys]
        if self._is_no_question(line, row, parts):
            message = f"line {line} looks like a total or a note, so it is not counted as a question"
            self.problems.append(warning("skipped-row", message, str(self.path), line))
            return
        key = " / ".join(parts)
        self._check_one_question(line, key, self._cell(row, "benchmark"))
        sample = Sample(key, self._repeats[key], label=key, at=line)
        self._repeats[key] += 1
        self._score(sample, row.get(self.columns.score))
        self._describe(sample, row)
        self.samples.append(sample)
        if self.checksum is not None:
            self.checksum += self._hash(sample, row)
        self._models[self._cell(row, "model")] = None
        for name, values in self.settings.items():
            values.add(as_text(row.get(name)))

    def model(self) -> str | None:
        if len(models := list(filter(None, self._models))) > 1:
            raise NelcraftError(
                f"{self.path} has rows of several models ({some_of(models)}); save each model's rows as its own file"
            )
        return next(iter(models), None)

    def _hash(self, sample: Sample, row: Fields) -> int:
        """The same whether the row was saved as CSV or as JSON."""
        cells = {name: as_text(cell) for name, cell in row.items()} | {self.columns.score: str(sample.score)}
        return int(content_id(*sorted((name, text) for name, text in cells.items() if text)), 16)

    def _cell(self, row: Fields, role: str) -> str:
        return as_text(row.get(self.columns.others[role])) if role in self.columns.others else ""

    def _is_no_question(self, line: int, row: Fields, key: list[str]) -> bool:
        """A question may well be called "sum", but a row of totals has no response."""
        if any(key) and key[0].lower().rstrip(":") not in _TOTALS and key[0] != "```":
            return False
        has_response = bool(self._cell(row, "response") and as_text(row.get(self.columns.score)))
        if has_response and not any(key):
            raise NelcraftError(
                f"{self.path}:{line}: the row has no `{self.columns.keys[0]}`; fill it in, or choose another column "
                "with --key"
            )
        return not has_response

    def _check_one_question(self, line: int, key: str, benchmark: str) -> None:
        if self._benchmarks.setdefault(key, benchmark) != benchmark:
            both = f"{self.columns.others['benchmark']},{','.join(self.columns.keys)}"
            raise NelcraftError(
                f"{self.path}:{line}: `{excerpt(key, 60)}` names a question in both {excerpt(benchmark, 40)} and "
                f"{excerpt(self._benchmarks[key], 40)}; tell them apart with --key {both}"
            )

    def _score(self, sample: Sample, cell: object) -> None:
        try:
            score = as_score(cell)
        except ValueError:
            raise NelcraftError(
                f"{self.path}:{sample.at}: `{excerpt(cell, 40)}` in the column `{self.columns.score}` is not a score; "
                "write a number such as 0.75, or true or false"
            ) from None
        if score is None:
            sample.status, sample.cause = "failed", f"its `{self.columns.score}` is empty"
        else:
            sample.score = score

    def _describe(self, sample: Sample, row: Fields) -> None:
        # Ids may be positions, so the question is compared as well.
        sample.prompt_hash = text_hash(prompt) if (prompt := self._cell(row, "prompt")) else None
        sample.output_tokens = as_count(self._cell(row, "tokens"))
        sample.cut_off = ending.lower() in _CUT_OFF if (ending := self._cell(row, "ending")) else None
        if "answer" in self.columns.others:
            sample.answer_hash = text_hash(self._cell(row, "answer"))
        if (response := row.get(self.columns.others.get("response", ""))) is not None:
            note_response(sample, str(response))


def _texts(
    file: RowFile, options: ReadOptions, columns: Columns, samples: Sequence[Sample]
) -> Iterator[tuple[Sample, SampleText]]:
    wanted = {sample.at: sample for sample in samples}
    for line, row in _rows(file, options) if wanted else ():
        if line in wanted:
            cells = (row.get(columns.others.get(role, "")) for role in ("question", "expected", "response", "answer"))
            question, expected, response, answer = (None if cell is None else str(cell) for cell in cells)
            yield (
                wanted[line],
                SampleText(question=question, expected=expected, response=response, answer=answer, fields=row),
            )
