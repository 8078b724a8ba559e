"""What a deployed model does at a site that it never saw: new_site_table.py DATA...

Each domain in turn is the site. The model is chosen and calibrated as deploy does, on the others.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from dgutils import Study, load_model, notebook
from dgutils.data.results import PUBLISHED
from dgutils.model import Assessment, Model, building, certify, try_adapting
from dgutils.model.site import Site
from dgutils.sources import Images

BACKBONES = "dinov2-small", "resnet18"  # both frozen. The first is the default
RESAMPLINGS, LABELLED, FOREIGN = 200, 300, 300


def assessed(model: Model, images: Images) -> Assessment:
    """As `assess` would give it, but from the cached features. Each image stands by itself."""
    looks, each = model._looks(*building.described(model._network, images)), np.arange(len(images))
    unseen, names = np.zeros(len(images), bool), [None] * len(images)
    return Assessment(model, images.labels, unseen, each, 0, each[:, None], names, looks)  # type: ignore[arg-type]


def accepted(site: Assessment, accuracy: float, as_a_site: bool = True) -> np.ndarray:
    """What `--abstain` accepts. Without `as_a_site`, each image is judged alone, as in ONNX."""
    rule = site.model.threshold(
        accuracy, site.model._add(Site(), site._looks) if as_a_site else None
    )
    is_near = (site._looks.distances <= rule.limits).all(axis=1)
    return is_near & (site.probabilities.max(axis=1) >= rule.confidence)


def certificates(site: Assessment, accuracy: float = 0.95) -> dict[str, float]:
    """How often a threshold from a random sample holds on the whole site, and what it accepts."""
    random, right = np.random.default_rng(0), site.probabilities.argmax(axis=1) == site.labels
    held, coverage = [], []
    for _ in range(RESAMPLINGS):
        sample = site.take(random.integers(len(right), size=LABELLED))
        sample.units[:] = np.arange(LABELLED)  # an image that is drawn twice is two draws
        found = certify(sample).calibrations[0]
        taken = site.probabilities.max(axis=1) >= found.least_confidence(accuracy)
        taken &= (site._looks.distances <= found.limits).all(axis=1)
        held.append(not taken.any() or right[taken].mean() >= accuracy)
        coverage.append(taken.mean())
    return {"certified_held": 100 * np.mean(held), "certified_coverage": 100 * np.mean(coverage)}


def adapting(site: Assessment) -> dict[str, float]:
    lopsided = try_adapting(site.take(np.isin(site.labels, np.unique(site.labels)[::3])))
    return try_adapting(site) | {f"{way}, lopsided": score for way, score in lopsided.items()}


def at_site(study: Study, target: str, others: list[Images]) -> dict[str, object]:
    rehearsal = study.rehearse(target=target) if len(study.targets) > 2 else None
    method = notebook.contenders(study, rehearsal)[0] if rehearsal else study.methods[0]
    with tempfile.TemporaryDirectory() as folder:
        model = load_model(study.export(method, Path(folder, "model"), target, rehearsal))
    site, foreign = assessed(model, study.images(target)), [assessed(model, o) for o in others]
    summary, taken = site.summary(), accepted(site, 0.99)
    right = pd.Series(site.probabilities.argmax(axis=1) == site.labels)
    return {
        "data": study.data.name,
        "backbone": study.settings.backbone,
        "target": target,
        "method": method,
        "run_id": model.card["run_id"],
        "accuracy": summary["accuracy"],
        "estimate": summary["estimated_accuracy"],
        **dict(zip(("low", "high"), summary["estimated_range"] or (None, None), strict=True)),
        "coverage": 100 * taken.mean(),
        "accepted_accuracy": 100 * right[taken].mean(),
        "foreign": max(100 * accepted(each, 0.95).mean() for each in foreign),
        "foreign_alone": max(100 * accepted(each, 0.99, False).mean() for each in foreign),
        **certificates(site),
        **(adapting(site) if study.settings.backbone == BACKBONES[0] else {}),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = []
    for backbone in BACKBONES:
        frozen = {"backbone": backbone, "methods": "quick", "settings": {"frozen": True}}
        studies = [Study(data, **frozen) for data in sys.argv[1:]]  # type: ignore[arg-type]
        for study in studies:
            others = [s.images(n).sample(FOREIGN) for s in studies if s != study for n in s.targets]
            rows += [at_site(study, target, others) for target in study.targets]
    pd.DataFrame(rows).round(2).to_csv(PUBLISHED / "new-sites.csv", index=False)
