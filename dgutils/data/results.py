"""The rows of results.csv, and how they get from a notebook's kernel to the batch."""

import base64
import csv
import io
import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dgutils.data.home import write_atomically
from dgutils.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["COLUMNS", "PUBLISHED", "read_results"]

COLUMNS = (
    "data", "backbone", "profile", "method", "variant", "target", "seed", "val_score",
    "accuracy", "balanced_accuracy", "auc", "n_target", "seconds", "device", "run_id",
)  # fmt: skip
# details.csv: which target images each run got right, the gain of selecting on the target, the
# search that chose its settings, the ERM to compare it with, and the metric that chose its
# checkpoint. Then, for each target image, what intervals need: its label, its group if any are
# shared, and its contribution to the AUC if there are two classes or that is the metric.
BY_IMAGE = {"labels": "<i4", "groups": "<i4", "auc_by_image": "<f4"}
DETAILS = ("run_id", "correct", "hindsight", "search", "control", "metric", *BY_IMAGE)
TRIALS = ("method", "target", "trial", "variant", "val_score", "chosen")
_AMOUNTS = ("val_score", "accuracy", "balanced_accuracy", "auc", "seconds", "hindsight")
# A signed number, or a signed word such as -ve. Neither can call anything in a spreadsheet.
_HARMLESS = re.compile(r"[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[a-zA-Z]+)", re.ASCII)
LOG_VARIABLE = "DGUTILS_RUN_LOG"
OUT_VARIABLE = "DGUTILS_OUT"
MODEL_VARIABLE = "DGUTILS_MODEL"
HIDE_VARIABLE = "DGUTILS_NO_IMAGES"
SHARE_VARIABLE = "DGUTILS_TRIALS"  # "2/5": this kernel is only to train trials 2, 7, 12 and so on

# The notebooks and published results lie inside an installed package, and beside it in a checkout.
_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent
PUBLISHED = ROOT / "reports" / "results"

ResultRow = dict[str, Any]  # the columns, and `trained`


def record(row: Mapping[str, Any], trained: bool) -> None:
    tell_batch({column: row.get(column) for column in (*COLUMNS, *DETAILS)} | {"trained": trained})


def tell_batch(line: ResultRow) -> None:
    """Tell the batch that is running this notebook, if any, about a run, a trial or a figure."""
    if log := os.environ.get(LOG_VARIABLE):
        with Path(log).open("a", encoding="utf-8") as file:
            print(json.dumps(line, default=lambda scalar: scalar.item()), file=file)


def read_log(log: Path) -> list[ResultRow]:
    return once_each(row for row in _logged(log) if "run_id" in row)


def read_trials(log: Path) -> list[ResultRow]:
    return [row for row in _logged(log) if "trial" in row]


def showed_images(log: Path) -> bool:
    return any("images" in row for row in _logged(log))


def _logged(log: Path) -> list[ResultRow]:
    # A killed kernel can leave half a line after the last newline.
    lines = log.read_text(encoding="utf-8").split("\n")[:-1]
    return [json.loads(line, parse_constant=lambda _: None) for line in lines]


def once_each(rows: Iterable[ResultRow]) -> list[ResultRow]:
    """One row for each run, in the order first asked for. `trained` if it ever was."""
    runs: dict[tuple[str, str], ResultRow] = {}
    for row in rows:
        runs.setdefault((row["run_id"], row["method"]), dict(row))["trained"] |= row["trained"]
    return list(runs.values())


def write_csv(rows: Iterable[ResultRow], path: Path, columns: Sequence[str] = COLUMNS) -> None:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([csv_cell(row.get(column)) for column in columns] for row in rows)
    write_atomically(path, text.getvalue().encode())


def read_results(path: Path) -> "pd.DataFrame":
    """A results file, with `hindsight` and the array `correct` from the details beside it."""
    import pandas as pd

    from dgutils.data.manifests import read_table

    if not path.is_file():
        raise UserError(f"There are no results at {path}.")
    details = {}
    if details_file(path).is_file():
        lines = read_table(details_file(path), DETAILS[:3], DETAILS[3:])
        details = {row["run_id"]: row for _, row in lines}
    rows = []
    for origin, cells in read_table(path, COLUMNS):
        row: ResultRow = {key: re.sub("^'(?=[-=+@])", "", value) for key, value in cells.items()}
        row = dict.fromkeys(DETAILS, "") | details.get(row["run_id"], {}) | row
        try:
            row |= {key: int(row[key]) for key in ("seed", "n_target")}
            row |= {key: float(row[key].replace(",", ".") or "nan") for key in _AMOUNTS}
            row["correct"] = unpack(row["correct"], row["n_target"]) if row["correct"] else None
        except ValueError as error:
            raise UserError(f"{origin}{error}.") from None
        rows.append(row)
    if not rows:
        raise UserError(f"{path} holds no results.")
    return pd.DataFrame(rows)


def details_file(results: Path) -> Path:
    """results.csv has details.csv beside it, and pacs.csv has pacs.details.csv."""
    return results.with_name(f"{results.stem}.details.csv".removeprefix("results."))


def pack(correct: np.ndarray) -> str:
    """One bit for each image. The letter in front keeps a spreadsheet from reading a number."""
    return "x" + np.packbits(correct).tobytes().hex()


def unpack(text: str, count: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(bytes.fromhex(text[1:]), np.uint8), count=count) > 0


def pack_numbers(column: str, values: np.ndarray) -> str:
    """A cell for one of the columns `BY_IMAGE`."""
    return "z" + base64.b64encode(zlib.compress(values.astype(BY_IMAGE[column]).data)).decode()


def by_image(row: Mapping[str, Any], column: str) -> np.ndarray | None:
    """`correct` or a column `BY_IMAGE`, as an array. None if the row lacks it."""
    if not (isinstance(cell := row.get(column), str) and cell):
        return cell if isinstance(cell, np.ndarray) else None
    if column == "correct":
        return unpack(cell, row["n_target"])
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(cell[1:])), BY_IMAGE[column])
    except (ValueError, zlib.error):
        raise UserError(f"The details of run {row['run_id']} are damaged in '{column}'.") from None


def csv_cell(value: Any, decimals: int = 4) -> Any:
    if isinstance(value, float):
        return round(value, decimals)
    # A spreadsheet would run this text as a formula.
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula and not _HARMLESS.fullmatch(value) else value
