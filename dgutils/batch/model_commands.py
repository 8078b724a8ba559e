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

from dgutils import model as models
from dgutils.data.entries import some
from dgutils.data.results import csv_cell
from dgutils.errors import UserError
from dgutils.model.assessment import NO_LABEL, listed
from dgutils.model.calibration import labels_to_certify
from dgutils.model.files import check_replaceable, model_in
from dgutils.model.prediction import columns, needed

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
    needed(model._examples, "assess")
    if options.out:
        with warnings.catch_warnings(action="ignore"):  # the page gives them
            # Refuse before a kernel starts.
            listed(model.class_names, options.path, None, model.card.get("group_column", ""))
        if not (summary := _reported(options)):
            return 1
    else:
        summary = (site := models.assess(model, options.path)).summary()
    if options.json:
        print(json.dumps(summary, indent=1))
    elif not options.out:
        print(*site.findings(), sep="\n")
        if NO_LABEL in site.labels:
            paths = site.paths
            print(
                "Most worth labelling, to adapt with:",
                *(paths[r] for r in site.worth_labelling(10)),
                sep="\n  ",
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
        str(SHIPPED / "12_new_site.py"),
        {"model": str(model), "images": str(images)},
        not options.no_images,
    )
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        succeeded = run_batch(replace(batch, title="Assessment"), out)
    return json.loads((out / "assessment.json").read_bytes()) if succeeded else None


def _new_site(options: Namespace) -> tuple[models.Assessment, Path]:
    """The labelled images of a site, and the folder for the model that is made from them."""
    old, new = model_in(options.model).resolve(), Path(options.out).expanduser().resolve()
    if new.is_relative_to(old):
        raise UserError(f"The model in {old} is kept as it is. Give --out a folder outside it.")
    check_replaceable(new)
    card = (new / "model.json").read_bytes() if (new / "model.json").exists() else b""
    if card and b'"adapted_with":' not in card and b'"certified":' not in card:
        raise UserError(f"{new} holds a model that adapt did not make. Move it, or change --out.")
    site = models.assess(models.load_model(old), options.path)
    if site.unreadable:
        raise UserError("Nothing was written. Replace or remove the images that cannot be read.")
    return site, new


def adapt(options: Namespace) -> int:
    site, folder = _new_site(options)
    names = site.model.class_names
    lacking = [name for at, name in enumerate(names) if at not in site.labels]
    if len(lacking) == len(names) - 1:
        raise UserError("From one class, it would learn that the site is that class. Label others.")
    card = models.adapt(site, folder).card
    if lacking:
        message = f"No labels of {some(lacking, 5)}: check that the new model still finds those."
        warnings.warn(message, stacklevel=1)
    print(f"Wrote {folder}, adapted with {card['adapted_with'][-1]:,} labelled images.")
    print(f"{card['verdict_reason']} Its verdict is '{card['verdict']}'.")
    return 0


def certify(options: Namespace) -> int:
    site, folder = _new_site(options)
    sample = models.certify(site, folder).calibrations[0]
    print(f"Wrote {folder}, certified with {len(sample.right):,} labelled images.")
    for accuracy in (0.9, 0.95, 0.98, 0.99):
        coverage = (sample.confidence >= sample.least_confidence(accuracy)).mean()
        outcome = f"is certified, and accepts about {coverage:.0%} of the images"
        if not coverage:
            least = labels_to_certify(accuracy)
            cause = (
                f"that takes {least:.0f} labels"
                if least > len(sample.right)
                else "it errs too often"
            )
            outcome = f"is not certified: {cause}"
        print(f"--abstain {accuracy:g} {outcome}.")
    return 0


def export(options: Namespace) -> int:
    model = models.load_model(options.model, "cpu")
    file = models.export_onnx(model, options.file, options.int8, options.abstain)
    print(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")
    return 0
