"""The subcommands that take an exported model. Each returns the exit status."""

import csv
import json
import sys
import warnings
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dgutils import model as models
from dgutils.data.entries import some
from dgutils.data.results import csv_cell
from dgutils.errors import UserError
from dgutils.model.adaptation import with_labels
from dgutils.model.assessment import NO_LABEL, listed
from dgutils.model.export import check_replaceable
from dgutils.model.prediction import columns, model_in, needed

__all__: list[str] = []


def predict(options: Namespace) -> int:
    model = models.load_model(options.model, options.device)
    rows, names = model.stream(options.paths, options.abstain), columns(model, options.abstain)
    writer, status = csv.writer(sys.stdout, lineterminator="\n"), 0
    writer.writerow(names)
    for row in rows:
        writer.writerow(csv_cell(row.get(column), 6) for column in names)
        status |= "label" not in row
    return status


def assess(options: Namespace) -> int:
    model = models.load_model(options.model)
    needed(model.calibration, "assess")
    if options.out:
        with warnings.catch_warnings(action="ignore"):  # the page gives them
            listed(model.class_names, options.path)  # refuse before a kernel starts
        if not (summary := _reported(options)):
            return 1
    else:
        summary = (site := models.assess(model, options.path)).summary()
    if options.json:
        print(json.dumps(summary, indent=1))
    elif not options.out:
        print(*site.findings(), sep="\n")
        if summary["labelled"] < summary["images"]:
            paths = site.paths
            print(
                "Most worth labelling:", *(paths[r] for r in site.worth_labelling(10)), sep="\n  "
            )
        print("With --out DIR, a report shows more, with pictures.")
    return int(summary["unreadable"] > 0)


def _reported(options: Namespace) -> dict[str, Any] | None:
    from dgutils.batch.files import read_batch
    from dgutils.batch.notebook_files import SHIPPED
    from dgutils.batch.runner import run_batch

    paths = (
        Path(path).expanduser().resolve() for path in (options.model, options.path, options.out)
    )
    model, images, out = paths
    if (out / "model").exists() or out == model:
        raise UserError(f"{out} holds a model, whose own report this would replace. Change --out.")
    batch = read_batch(
        str(SHIPPED / "12_new_site.py"), {"model": str(model), "images": str(images)}
    )
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        succeeded = run_batch(replace(batch, title="Assessment"), out)
    return json.loads((out / "assessment.json").read_bytes()) if succeeded else None


def adapt(options: Namespace) -> int:
    old, new = model_in(options.model).resolve(), Path(options.out).expanduser().resolve()
    if new.is_relative_to(old):
        raise UserError(f"The model in {old} is kept as it is. Give --out a folder outside it.")
    check_replaceable(new)
    if (card := new / "model.json").exists() and b'"adapted_with":' not in card.read_bytes():
        raise UserError(f"{new} holds a model that adapt did not make. Move it, or change --out.")
    site = models.assess(model := models.load_model(old), options.path)
    lacking = [name for at, name in enumerate(model.class_names) if at not in site.labels]
    if len(lacking) == len(model.class_names) - 1:
        raise UserError("From one class, it would learn that the site is that class. Label others.")
    if site.unreadable:
        raise UserError("Nothing was adapted. Replace or remove the images that cannot be read.")
    models.adapt(site, new)
    if lacking:
        message = f"No labels of {some(lacking, 5)}: check that the new model still finds those."
        warnings.warn(message, stacklevel=1)
    rows = np.flatnonzero(site.labels != NO_LABEL)
    print(f"Wrote {new}, adapted with {len(rows):,} labelled images.")
    if len(rows) >= 10:
        guesses = site.probabilities.argmax(axis=1)
        before = (guesses == site.labels)[rows].mean()
        for hidden in (rows[first::5] for first in range(5)):
            guesses[hidden] = with_labels(site, np.setdiff1d(rows, hidden))[hidden]
        after = (guesses == site.labels)[rows].mean()
        print(f"Right on those: {before:.0%} before, and {after:.0%} after, by cross-validation.")
    return 0


def export(options: Namespace) -> int:
    file = models.export_onnx(models.load_model(options.model, "cpu"), options.file, options.int8)
    print(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")
    return 0
