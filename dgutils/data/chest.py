"""DASCL's cardiomegaly benchmark: a manifest from NIH ChestX-ray14, CheXpert and PadChest."""

import ast
import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from dgutils.data.entries import fold
from dgutils.data.folders import walk
from dgutils.data.home import write_atomically
from dgutils.data.manifests import read_table
from dgutils.errors import UserError, unknown

__all__ = ["write_manifest"]

PREVALENCE = 0.1
UNCERTAIN = {"skip": None, "positive": True, "negative": False}
LABELS = {True: "cardiomegaly", False: "no cardiomegaly"}
SILENT_LABELS = {"", "unchanged", "suboptimal study"}  # PadChest's, which rule nothing out


class Film(NamedTuple):
    """A frontal radiograph."""

    name: str  # the end of its path, which is unique in its hospital
    patient: str
    view: str
    positive: bool | None  # None where the report was uncertain


def read_nih(file: Path) -> Iterator[Film]:
    wanted = ("image index", "finding labels", "patient id", "view position")
    for origin, row in read_table(file, wanted):
        name, findings, patient, view = _filled(origin, row)
        if (view := fold(view).upper()) in ("PA", "AP"):
            positive = "cardiomegaly" in map(fold, findings.split("|"))
            # One edition pads the number with zeros.
            yield Film(name, patient.lstrip("0"), view, positive)


def read_chexpert(file: Path) -> Iterator[Film]:
    """A blank means that the report did not mention it, which counts as negative."""
    meanings = {"1": True, "0": False, "": False, "-1": None}
    for origin, row in read_table(file, ("path", "frontal/lateral", "ap/pa", "cardiomegaly")):
        parts = PurePosixPath(row["path"].replace("\\", "/")).parts[-3:]
        if len(parts) < 3 or not parts[0].startswith("patient"):
            raise UserError(f"{origin}expected …/patient/study/image, not '{row['path']}'.")
        if (value := re.sub(r"[.,]0+$", "", row["cardiomegaly"])) not in meanings:
            raise UserError(f"{origin}Cardiomegaly is 1, 0, -1 or blank, not '{value}'.")
        view = row["ap/pa"].upper()
        if fold(row["frontal/lateral"]) == "frontal" and view in ("PA", "AP"):
            yield Film("/".join(parts), parts[0], view, meanings[value])


def read_padchest(file: Path) -> Iterator[Film]:
    """Rows labelled `exclude`, or with no label that describes the chest, are left out."""
    views = {"pa": "PA", "ap": "AP", "ap_horizontal": "AP"}
    for origin, row in read_table(file, ("imageid", "patientid", "projection", "labels")):
        if fold(row["projection"]) not in views or fold(row["labels"]) in ("", "nan"):
            continue
        name, patient, projection, text = _filled(origin, row)
        try:
            labels = [fold(label) for label in ast.literal_eval(text) + []]
        except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
            raise UserError(
                f"{origin}Labels is a list such as ['normal'], not {text[:80]!r}."
            ) from None
        if "exclude" not in labels and set(labels) - SILENT_LABELS:
            yield Film(name, patient, views[fold(projection)], "cardiomegaly" in labels)


READERS = {"nih": read_nih, "chexpert": read_chexpert, "padchest": read_padchest}


def write_manifest(
    manifest: str | Path,
    label_files: Mapping[str, str | Path],
    images: int = 4000,
    seed: int = 0,
    uncertain: str = "skip",
    by_view: bool = False,
) -> dict[str, tuple[int, int]]:
    """Sample `images` from each hospital, a tenth of them positive, as far as it has them.

    `label_files` maps `nih`, `chexpert` or `padchest` to its label file, whose images may lie
    anywhere below that file's folder. With `by_view`, PA and AP are separate domains. It returns
    the number of images and of positives in each domain.
    """
    manifest = Path(manifest).expanduser().absolute()
    if uncertain not in UNCERTAIN:
        raise unknown("rule for uncertain labels", uncertain, UNCERTAIN)
    if images < 10 or seed < 0:
        raise UserError("Ask for at least 10 images, and a seed of 0 or more.")
    if len(label_files) < (1 if by_view else 2):
        raise UserError("Give two hospitals' label files, or one and --by-view.")
    pools = defaultdict(list)
    for hospital, file in label_files.items():
        if hospital not in READERS:
            raise unknown("hospital", hospital, READERS)
        views: dict[str, str] = {}
        for film, path in _present(hospital, Path(file).expanduser().absolute()):
            positive = UNCERTAIN[uncertain] if film.positive is None else film.positive
            # A patient in two domains would be in both training and testing.
            elsewhere = by_view and views.setdefault(film.patient, film.view) != film.view
            if positive is not None and not elsewhere:
                domain = f"{hospital}-{film.view}" if by_view else hospital
                listed = _from(manifest.parent.resolve(), path)
                pools[domain].append(
                    (listed, LABELS[positive], domain, f"{hospital}-{film.patient}")
                )
    writer, counts = csv.writer(text := io.StringIO(), lineterminator="\n"), {}
    writer.writerow(["path", "label", "domain", "group"])
    for domain, pool in sorted(pools.items()):
        shuffled = [pool[index] for index in np.random.default_rng(seed).permutation(len(pool))]
        positives = [row for row in shuffled if row[1] == LABELS[True]][
            : round(PREVALENCE * images)
        ]
        negatives = [row for row in shuffled if row[1] == LABELS[False]][: images - len(positives)]
        writer.writerows(sorted(positives + negatives))
        counts[domain] = len(positives) + len(negatives), len(positives)
    if manifest.exists() and manifest.read_bytes() != text.getvalue().encode():
        raise UserError(f"{manifest} exists, and holds something else. Choose another name.")
    write_atomically(manifest, text.getvalue().encode())
    return counts


def _from(folder: Path, path: Path) -> str:
    try:
        return f"./{Path(os.path.relpath(path, folder)).as_posix()}"
    except ValueError:  # on Windows, they lie on different drives
        return path.as_posix()


def _present(hospital: str, file: Path) -> list[tuple[Film, Path]]:
    """The films whose images are on disk, in an order that the label file's does not affect."""
    if not file.is_file() or file.suffix.lower() in (".gz", ".zip"):
        raise UserError(f"{file} is not a label file. Give {hospital}'s CSV, unpacked.")
    films = {film.name: film for film in READERS[hospital](file)}
    depth = 3 if hospital == "chexpert" else 1
    paths = {"/".join(path.parts[-depth:]): path for path in walk(file.parent.resolve())}
    if not (names := sorted(films.keys() & paths.keys())):
        raise UserError(f"None of the {len(films):,} frontal images of {file} is below its folder.")
    return [(films[name], paths[name]) for name in names]


def _filled(origin: str, row: dict[str, str]) -> list[str]:
    for column, value in row.items():
        if not value:
            raise UserError(f"{origin}'{column}' is empty.")
        if "patient" in column and re.fullmatch(r"\d[.,]?\d*[eE]\+\d+", value):
            raise UserError(
                f"{origin}a spreadsheet rounded the patient to {value}. Use the original."
            )
    return list(row.values())
