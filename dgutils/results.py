"""The rows of results.csv, and how they get from a notebook's kernel to the batch."""

import csv
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

__all__ = ["COLUMNS"]

COLUMNS = (
    "data", "backbone", "profile", "method", "variant", "target", "seed", "val_score",
    "accuracy", "balanced_accuracy", "auc", "n_target", "seconds", "device", "run_id",
)  # fmt: skip
LOG_VARIABLE = "DGUTILS_RUN_LOG"

Row = dict[str, Any]  # the columns, and `trained`


def record(row: Mapping[str, Any], trained: bool) -> None:
    """Tell the batch that is running this notebook, if there is one, about a run."""
    if log := os.environ.get(LOG_VARIABLE):
        line = {column: row[column] for column in COLUMNS} | {"trained": trained}
        with Path(log).open("a", encoding="utf-8") as file:
            print(json.dumps(line, default=lambda scalar: scalar.item()), file=file)


def read_log(log: Path) -> list[Row]:
    """One row for each run, in the order first asked for. `trained` if it ever was."""
    rows: dict[str, Row] = {}
    # A killed kernel can leave half a line after the last newline.
    for line in log.read_text(encoding="utf-8").split("\n")[:-1]:
        row = json.loads(line, parse_constant=lambda _: None)
        rows.setdefault(row["run_id"], row)["trained"] |= row["trained"]
    return list(rows.values())


def write_csv(rows: Iterable[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        writer.writerows([_cell(row[column]) for column in COLUMNS] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 4)
    # A spreadsheet would run this text as a formula.
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
