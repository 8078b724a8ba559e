"""Add finished reports' PACS rows to the published file: publish_results.py REPORT..."""

import csv
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from dgutils.data.home import locked, write_atomically
from dgutils.data.results import COLUMNS, DETAILS, PUBLISHED, ResultRow, details_file, write_csv

if TYPE_CHECKING:
    from dgutils import Study

KEY = ("backbone", "profile", "method", "variant", "target", "seed")
FILE = PUBLISHED / "pacs.csv"


def key(row: ResultRow) -> tuple[str, ...]:
    return tuple(str(row[column]) for column in KEY)


def rows(file: Path) -> list[ResultRow]:
    """Each row as text, with its details, so that merging alters none of them."""
    results, details = (
        list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
        for path in (file, details_file(file))
    )
    by_id = {row["run_id"]: row for row in details}
    return [row | by_id[row["run_id"]] for row in results]


def publish(new: Iterable[ResultRow], file: Path = FILE) -> int:
    """A new row replaces one of the same method, target and seed. Returns how many there are."""
    wanted = (row for row in new if row["data"] == "pacs" and row["profile"] != "smoke")
    merged = {key(row): row for row in (*rows(file), *wanted)}
    ordered = [merged[name] for name in sorted(merged)]
    write_csv(ordered, details_file(file), DETAILS)
    write_csv(ordered, file, COLUMNS)
    return len(ordered)


def publish_policies(study: "Study", method: str, target: str, profile: str, folder: Path) -> None:
    """The realism test behind a run, which later runs on any machine then share."""
    from dgutils.experiment.reference import FOLDER, derivation_file, read_derivation

    if not (identity := study._spec(method, target, 0).identity.get("derivation")):
        return
    study.derivation(target)
    stored, file = derivation_file(identity), folder / "pacs-policies.json"
    with locked("pacs-results"):
        write_atomically(folder / FOLDER / stored.name, stored.read_bytes())
        policies = json.loads(file.read_bytes()) if file.exists() else {}
        policies.setdefault(profile, {})[target] = read_derivation(stored).policies
        text = re.sub(r"\[\s+(\S+,)\s+(\S+)\s+]", r"[\1 \2]", json.dumps(policies, indent=1))
        write_atomically(file, f"{text}\n".encode())


if __name__ == "__main__":
    count = publish(row for report in sys.argv[1:] for row in rows(Path(report, "results.csv")))
    print(f"{FILE} has {count} rows. `make publish` brings the reports up to date.")
