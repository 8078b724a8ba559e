"""Accuracy against speed for each frozen backbone and size: backbone_table.py OFFICE_31"""

import sys
import time

import numpy as np
import pandas as pd
import torch

from dgutils import Study
from dgutils.data.results import PUBLISHED

SIZES = {
    "resnet18": [224],
    "dinov2-small": [112, 168, 224],
    "dinov2-base": [112, 168, 224],
    "siglip-base": [112, 160, 224],
}
IMAGES = 310  # of each domain: ten of a class
ROUNDS = 3


def images_a_second(study: Study) -> float:
    """Of one thread's processor time."""
    network, seconds = study.untrained(), []
    images = study.images(study.targets[0]).sample(network.batch_count())
    for _ in range(1 + ROUNDS):
        started = time.process_time()
        network.over(images, network.backbone.extract, None, "timing")
        seconds.append(time.process_time() - started)
    return len(images) / float(np.median(seconds[1:]))


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = []
    for backbone, sizes in SIZES.items():
        for size in sizes:
            settings = {"frozen": True, "size": size, "image_limit": IMAGES}
            study = Study(sys.argv[1], backbone, methods=["erm"], settings=settings)
            rows = study.compare()[["backbone", "method", "target", "accuracy", "run_id"]]
            parts.append(rows.assign(size=size, images_a_second=images_a_second(study)))
    pd.concat(parts).round(2).to_csv(PUBLISHED / "backbones.csv", index=False)
