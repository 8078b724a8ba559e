"""What a deployed model does at a site that it never saw: new_site_table.py DATA...

Each domain in turn is the site. The model is chosen and calibrated as deploy does, on the others.
"""

import sys
import tempfile
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from dgutils import Study, load_model, notebook
from dgutils.data.results import PUBLISHED
from dgutils.model import Assessment, try_adapting
from dgutils.model.calibration import Calibration


def at_site(study: Study, target: str) -> dict[str, object]:
    rehearsal = study.rehearse(target=target) if len(study.targets) > 2 else None
    method = notebook.contenders(study, rehearsal)[0] if rehearsal else study.methods[0]
    with tempfile.TemporaryDirectory() as folder:
        model = load_model(study.export(method, folder, target, rehearsal))
    arrays = (run := study.run(method, target)).arrays
    if not rehearsal:  # a lone source has only its own validation to go by
        parts = (arrays[f"val_{part}"] for part in ("probabilities", "labels", "domains"))
        model = replace(model, calibration=Calibration.fitted(*parts))
    assert model.calibration

    # The run has kept the site's features, which spares a second pass through the backbone.
    features, labels = torch.as_tensor(arrays["target_features"]), arrays["target_labels"]
    probabilities = model._probabilities(features)
    site = Assessment(model, labels, probabilities, 0 * labels, 0, [None] * len(labels), features)
    summary, confidence = site.summary(), probabilities.max(axis=1)
    accepted = confidence >= model.calibration.least_confidence(0.99)
    passed = model.calibration.passes(confidence).sum(axis=0)
    lopsided = site.take(np.flatnonzero(np.isin(labels, np.unique(labels)[::3])))
    return {
        "data": study.data.name,
        "backbone": study.settings.backbone,
        "target": target,
        "method": method,
        "run_id": run.id,
        "accuracy": summary["accuracy"],
        "estimate": summary["estimated_accuracy"],
        **dict(zip(("low", "high"), summary["estimated_range"], strict=True)),
        "warned": bool(model.calibration.warning(passed, len(labels))),
        "coverage": 100 * accepted.mean(),
        "accepted_accuracy": 100 * pd.Series(probabilities.argmax(1) == labels)[accepted].mean(),
        **try_adapting(site),
        **{f"{way}, lopsided": score for way, score in try_adapting(lopsided).items()},
    }


if __name__ == "__main__":
    rows = []
    for data in sys.argv[1:]:
        study = Study(data, "dinov2-small", methods="quick")
        rows += [at_site(study, target) for target in study.targets]
    pd.DataFrame(rows).round(2).to_csv(PUBLISHED / "new-sites.csv", index=False)
