"""Publish what the PACS report needs of one seed's features, so that it builds without runs."""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import pandas as pd
import torch
from pacs_queue import SEARCHING, TARGETS

from dgutils import Study, cli, stats
from dgutils.data.results import PUBLISHED
from dgutils.methods.gnndm import class_means

PICTURED = ("photo", "sketch")  # the target in DASCL's figures, and the farthest one
COMPARED = ("erm", "dascl", "ddmn")
SEED = 2


def distance_tables(data: str, method: str, target: str) -> list[pd.DataFrame]:
    """Execute 06_distances, and read its results, its A-distances and its t-SNE points."""
    with tempfile.TemporaryDirectory() as scratch:
        chosen = {"methods": method, "targets": target, "seeds": SEED}
        arguments = [f"--set={name}={value}" for name, value in chosen.items()]
        arguments += [f"--data={data}", f"--out={scratch}"]
        if status := cli.main(["run", "06_distances", *arguments]):
            raise SystemExit(status)
        files = "results.csv", "tables/a-distances.csv", "tables/t-sne.csv"
        return [pd.read_csv(Path(scratch, file)) for file in files]


def replace_rows(name: str, parts: list[pd.DataFrame]) -> None:
    """In a published file, replace the rows of these methods, and keep the others."""
    new, old = pd.concat(parts), pd.read_csv(PUBLISHED / name)
    rows = pd.concat([old[~old["method"].isin(new["method"])], new])
    rows = rows.sort_values("method", key=lambda names: names.map(COMPARED.index), kind="stable")
    rows.to_csv(PUBLISHED / name, index=False)


def right_answers(study: Study, target: str) -> pd.DataFrame:
    """For each target image, and each way to classify its DDMN features: 1 if right, or 0."""
    alone, searched = (study.run(method, target, SEED).arrays for method in SEARCHING)
    known, unseen = (torch.as_tensor(searched[f"{part}_features"]) for part in ("train", "target"))
    labels = study.sources(target).train.labels
    means = class_means(known, labels, len(study.data.class_names))
    guesses = {
        "Classifier alone (ddmn)": alone["target_probabilities"].argmax(axis=1),
        "Exact nearest neighbour": labels[(unseen @ known.T).argmax(dim=1).numpy()],
        "Nearest class mean": (unseen @ means.T).argmax(dim=1).numpy(),
        "Search (gnndm)": searched["target_probabilities"].argmax(axis=1),
    }
    return pd.DataFrame(guesses).eq(searched["target_labels"], axis=0).astype(int)


def search_ablation(data: str) -> pd.DataFrame:
    study = Study(data, "resnet18", "laptop", SEARCHING, TARGETS, [SEED])
    targets = [right_answers(study, target) for target in TARGETS]
    rows = []
    for variant in targets[0]:
        accuracies = [100 * right[variant].mean() for right in targets]
        changes = [right[variant] - right.iloc[:, 0] for right in targets]
        counts = [sum((change == sign).sum() for change in changes) for sign in (1, -1)]
        gain = stats.paired_bootstrap([100.0 * change.to_numpy() for change in changes])
        rows.append([variant, *accuracies, sum(accuracies) / len(TARGETS), *counts, *gain])
    columns = ["Variant", *TARGETS, "Average", "Fixed", "Broken", "Gain", "Low", "High"]
    return pd.DataFrame(rows, columns=columns).round(3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="pacs", help="a copy of PACS (default: download it)")
    parser.add_argument(
        "--methods", nargs="+", choices=COMPARED, default=COMPARED, help="only these methods' rows"
    )
    options = parser.parse_args()
    distances, points = [], []
    for method, target in product(options.methods, TARGETS):
        runs, apart, flat = distance_tables(options.data, method, target)
        distances.append(runs[["target", "method", "run_id"]].merge(apart))
        if target in PICTURED:
            points.append(runs[["target", "method"]].merge(flat))
    replace_rows("pacs-a-distances.csv", distances)
    replace_rows("pacs-t-sne.csv", points)
    if "ddmn" in options.methods:
        search_ablation(options.data).to_csv(PUBLISHED / "pacs-search-ablation.csv", index=False)


if __name__ == "__main__":
    main()
