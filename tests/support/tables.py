"""Made-up tables of results."""

import csv


def write_table(path, **columns):
    """Each argument is a column. The rows are numbered, and the model is named after the file."""
    size = len(next(iter(columns.values())))
    columns = {"id": range(size), "model": [path.stem] * size} | columns
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path
