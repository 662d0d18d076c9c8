"""Any table with a row for each question: JSON Lines, a JSON array, or CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import msgspec

from nelcraft.base.errors import NelcraftError
from nelcraft.base.spreadsheet import (
    ROWS_IN_A_BLOCK,
    WORKBOOKS,
    Block,
    MissingColumns,
    read_spreadsheet,
    rows_at,
    table_bytes,
)
from nelcraft.model.fields import Fields
from nelcraft.model.run import Advice, Run
from nelcraft.model.sample import Sample, SampleText
from nelcraft.model.settings import TOKEN_LIMITS, recorded
from nelcraft.readers import ReadOptions
from nelcraft.readers.figures import metric_named, scale_of
from nelcraft.readers.jsonl import RowFile, decode, first_bytes
from nelcraft.readers.table.columns import (
    SETTINGS,
    ResultColumns,
    as_score,
    choose_columns,
    flattened,
    how_to_name,
    needed_columns,
)
from nelcraft.readers.table.rows import Table

FORMAT = "a table with a row for each question (JSONL or CSV, with --key and --metric)"

_SPREADSHEETS = (".csv", ".tsv", *WORKBOOKS)
_JSON_LINES = (".jsonl", ".ndjson", ".jsonl.gz")
_TEXTS = ("question", "expected", "response", "answer")


def recognises(path: Path) -> bool:
    name = path.name.lower()
    is_array = name.endswith(".json") and first_bytes(path, 64).startswith(b"[")
    return is_array or (name.endswith(_SPREADSHEETS + _JSON_LINES) and path.is_file())


def read(path: Path, options: ReadOptions) -> Iterator[Run]:
    file = RowFile(path)
    blocks = _blocks(file, options)
    if (first := next(blocks, None)) is None:
        raise NelcraftError(f"{path} has no rows; check that it is the file you meant")
    columns = choose_columns(path, first.cells, options)
    name = options.metric or columns.score
    table = Table(path, columns, is_likelihood=metric_named(name, None).is_likelihood)
    for block in chain([first], blocks):
        table.add(block)
    samples = table.samples()
    settings = {
        "max_tokens" if column in TOKEN_LIMITS else column: next(iter(values))
        for column, values in table.values.items()
        if len(values) == 1 and column in SETTINGS
    }
    yield Run(
        benchmark=path.name.partition(".")[0],
        named=False,
        harness="table",
        path=path,
        metric=replace(metric_named(name, scale_of(samples.column("score"))), chance=table.chance()),
        metrics=(name, *columns.scores),
        samples=samples,
        key=options.key or columns.keys[0],
        model=table.model(),
        # A column that only one table has says nothing about the other's run.
        settings={
            column: found for column in settings if (found := recorded({column: settings[column]}, kinds=SETTINGS))
        },
        temperature=_temperature(settings.get("temperature")),
        fingerprint=str(table.checksum),
        problems=[*file.problems(), *table.problems],
        advice=Advice(tell_apart="give each table a `model` column with its model's name"),
        read_texts=partial(_texts, file, options, columns),
        has_evidence=False,
    )


def _temperature(cell: str | None) -> float | None:
    try:
        return as_score(cell)
    except ValueError:
        return None


def _blocks(file: RowFile, options: ReadOptions) -> Iterator[Block]:
    if file.path.suffix.lower() not in _SPREADSHEETS:
        yield from _json_blocks(file)
        return
    try:
        yield from read_spreadsheet(file.path, needed_columns(options), table_bytes(file.path))
    except MissingColumns as error:
        if options.key and options.metric:
            raise
        raise NelcraftError(f"{error}\n  {how_to_name(options)}") from None


def _json_blocks(file: RowFile) -> Iterator[Block]:
    # A row that failed may have other fields than the rest.
    kinds = {tuple(row): text for _, row, text in file.rows(dict[str, msgspec.Raw])}
    first = (row for _, row, _ in islice(file.rows(Fields), ROWS_IN_A_BLOCK))
    others = (decode(text, Fields) for text in kinds.values())
    names = dict.fromkeys(name for row in chain(first, others) for name in flattened(row))
    rows = ((line, flattened(row)) for line, row, _ in file.rows(Fields))
    while some := list(islice(rows, ROWS_IN_A_BLOCK)):
        yield Block([line for line, _ in some], {name: [row.get(name) for _, row in some] for name in names})


def _texts(
    file: RowFile, options: ReadOptions, columns: ResultColumns, samples: Sequence[Sample]
) -> Iterator[tuple[Sample, SampleText]]:
    def text_of(row: Fields) -> SampleText:
        cells = (row.get(columns.others.get(role, "")) for role in _TEXTS)
        question, expected, response, answer = (None if cell is None else str(cell) for cell in cells)
        return SampleText(question=question, expected=expected, response=response, answer=answer, fields=row)

    if file.path.suffix.lower() not in _SPREADSHEETS:
        return file.texts(samples, lambda row: text_of(flattened(row)))
    wanted = {sample.at: sample for sample in samples}
    rows = rows_at(file.path, needed_columns(options), wanted)
    return ((wanted[line], text_of(row)) for line, row in rows)
