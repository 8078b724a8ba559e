"""Add the PACS rows of finished reports to the published ones: publish_results.py REPORT..."""

import csv
import sys
from pathlib import Path

from dgutils.results import COLUMNS, DETAILS, PUBLISHED, details_file, write_csv

KEY = ("backbone", "profile", "method", "variant", "target", "seed")


def rows(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))


def main(reports: list[str]) -> None:
    published, merged = PUBLISHED / "pacs.csv", {}
    files = [published] * published.exists() + [Path(report, "results.csv") for report in reports]
    for file in files:
        details = {row["run_id"]: row for row in rows(details_file(file))}
        for row in rows(file):
            if row["data"] == "pacs" and row["profile"] != "smoke":
                merged[tuple(row[key] for key in KEY)] = row | details[row["run_id"]]
    ordered = [merged[key] for key in sorted(merged)]
    write_csv(ordered, published, COLUMNS)
    write_csv(ordered, details_file(published), DETAILS)
    print(f"{published} has {len(ordered)} rows.")


if __name__ == "__main__":
    main(sys.argv[1:])
