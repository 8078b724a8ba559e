"""Publish what the PACS report needs of one seed's features, so that it builds without runs."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from pacs_queue import TARGETS

from dgutils import cli
from dgutils.data.results import PUBLISHED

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="pacs", help="a copy of PACS (default: download it)")
    data = parser.parse_args().data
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
