"""Publish what the PACS report needs of one seed's features, so that it builds without runs."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
import torch
from pacs_queue import SEARCHING, TARGETS

from dgutils import Study, cli, stats
from dgutils.data.results import PUBLISHED
from dgutils.methods.gnndm import class_means

PICTURED = ("photo", "sketch")  # the target in DASCL's figures, and the farthest one
SEED = 2


def tables(notebook: str, data: str, targets: str, *names: str) -> list[pd.DataFrame]:
    """Execute one notebook, and read its results and the tables that it exported."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        arguments = [f"--data={data}", f"--out={out}", f"--set=targets={targets}"]
        arguments.append(f"--set=seeds={SEED}")
        if status := cli.main(["run", notebook, *arguments]):
            raise SystemExit(status)
        files = [out / "results.csv", *(out / "tables" / f"{name}.csv" for name in names)]
        return [pd.read_csv(file) for file in files]


def long_ablation(data: str) -> pd.DataFrame:
    """Uses of the 30-epoch features. 05_vae_nns would train a second network, as its control."""
    study = Study(data, "resnet18", "paper", SEARCHING, ["sketch"], [0])
    alone, searched = (study.run(method, "sketch", 0).arrays for method in SEARCHING)
    known, unseen = (torch.as_tensor(searched[f"{part}_features"]) for part in ("train", "target"))
    labels, n_classes = study.sources("sketch").train.labels, len(study.data.class_names)
    means = class_means(known, labels, n_classes)
    guesses = {
        "Classifier alone (ddmn)": alone["target_probabilities"].argmax(axis=1),
        "Exact nearest neighbour": labels[(unseen @ known.T).argmax(dim=1).numpy()],
        "Nearest class mean": (unseen @ means.T).argmax(dim=1).numpy(),
        "Search (gnndm)": searched["target_probabilities"].argmax(axis=1),
    }
    right = pd.DataFrame(guesses).eq(searched["target_labels"], axis=0).astype(int)
    rows = []
    for name, change in right.sub(right.iloc[:, 0], axis=0).items():
        counts = (change > 0).sum(), (change < 0).sum()
        gain = stats.paired_bootstrap([100.0 * change.to_numpy()])
        rows.append([name, 100 * right[name].mean(), *counts, *gain])
    columns = ["Variant", "sketch", "Fixed", "Broken", "Gain", "Low", "High"]
    return pd.DataFrame(rows, columns=columns).round(3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="pacs", help="a copy of PACS (default: download it)")
    parser.add_argument("--long", action="store_true", help="only the ablation at 30 epochs")
    options = parser.parse_args()
    data = options.data
    if options.long:
        long_ablation(data).to_csv(PUBLISHED / "pacs-search-ablation-long.csv", index=False)
        return
    distances, points = [], []
    for target in TARGETS:
        runs, apart, flat = tables("06_distances", data, target, "a-distances", "t-sne")
        distances.append(runs[["target", "method", "run_id"]].merge(apart))
        if target in PICTURED:
            points.append(runs[["target", "method"]].merge(flat))
    _, ablation = tables("05_vae_nns", data, ",".join(TARGETS), "search-ablation")
    pd.concat(distances).to_csv(PUBLISHED / "pacs-a-distances.csv", index=False)
    pd.concat(points).to_csv(PUBLISHED / "pacs-t-sne.csv", index=False)
    ablation.to_csv(PUBLISHED / "pacs-search-ablation.csv", index=False)


if __name__ == "__main__":
    main()
