"""Add finished reports' PACS rows to the published file and tables: publish_results.py REPORT..."""

import csv
import re
import sys
from pathlib import Path

from dgutils.results import COLUMNS, DETAILS, PUBLISHED, ROOT, details_file, read_results, write_csv
from dgutils.settings import METHOD_NAMES

KEY = ("backbone", "profile", "method", "variant", "target", "seed")
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")


def rows(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))


def table() -> str:
    """The published accuracies in Markdown, as means over seeds."""
    runs = read_results(PUBLISHED / "pacs.csv")
    targets = sorted(runs["target"].unique())
    lines = [["Backbone", "Method", *targets, "Average", "Seeds"], ["---"] * (len(targets) + 4)]
    groups = runs[runs["profile"] == "laptop"].groupby(["backbone", "method", "variant"])
    order = {name: place for place, name in enumerate(METHOD_NAMES)}
    for backbone, method, variant in sorted(
        groups.groups, key=lambda key: (key[0] != "resnet18", key[0], order[key[1]], key[2])
    ):
        scores = groups.get_group((backbone, method, variant)).groupby("target")["accuracy"]
        means = scores.mean().reindex(targets)
        cells = [f"{mean:.1f}".replace("nan", "–") for mean in (*means, means.mean(skipna=False))]
        seeds = "–".join(str(count) for count in sorted({min(scores.size()), max(scores.size())}))
        lines.append([backbone, f"`{method}` {variant}".strip(), *cells, seeds])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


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
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        text = re.sub(r"(?m)^\| Backbone \| Method .*\n(\|.*\n)*", lambda _: table(), text)
        page.write_text(text, encoding="utf-8")
    print(f"{published} has {len(ordered)} rows.")


if __name__ == "__main__":
    main(sys.argv[1:])
