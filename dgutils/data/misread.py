"""Refusing domains and classes that are really something else: splits, patients, lists."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from dgutils.data.entries import ImageEntry, fold, some
from dgutils.data.folders import SPLIT_WORDS, UNLABELLED, is_split_like
from dgutils.errors import UserError

SPLIT = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?=set|[^a-z]|$)")
NEVER_A_CLASS = {"images", "imgs", "val", "validation", "crossval", *UNLABELLED}
NO_LABEL = {"n/a", "#n/a", "<na>", "nan", "null", "?", "-", "--", "unknown", "tbd", *UNLABELLED}
PATIENT = re.compile(r"(patient|pat|case|slide|study|mrn)[ _-]?(id)?[ _-]?\d+")
DECIMAL = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
MOST_GRADES = 20  # more different fractions than this are a measurement
FEWEST_SHARED = 0.2  # of the images, whose class must also occur in another domain


def check_meaning(rows: Sequence[ImageEntry]) -> None:
    """Raise a `UserError` if the domains are not domains, or the classes are not classes."""
    names = sorted({row.domain for row in rows})
    if splits := names if all(map(is_split_like, names)) else _splits(set(names)):
        raise UserError(
            f"The domains {some(splits)} are splits of one data set, so leaving one out would test "
            "no shift. A domain is a place or a device that images come from. Lay them out as "
            "domain/class/image, or list them in a manifest. If they are domains, rename them."
        )
    classes = {row.label for row in rows}
    if rows[0].origin:
        check_cells(rows)
    if odd := _splits(classes) or sorted(c for c in classes if fold(c) in NEVER_A_CLASS):
        raise UserError(
            f"The images in {some(odd)} have no class folder: those names are not classes. Sort "
            "them into domain/class/, move them out, or give their labels in a manifest with the "
            "columns path, label and domain."
        )
    counts = Counter((row.label, row.domain) for row in rows)
    domains = Counter(label for label, _ in {(fold(c), fold(d)) for c, d in counts})
    shared = sum(count for (label, _), count in counts.items() if domains[fold(label)] > 1)
    if shared < FEWEST_SHARED * len(rows) or all(map(PATIENT.fullmatch, domains)):
        sign = "They are named like patients" if shared >= FEWEST_SHARED * len(rows) else None
        sign = sign or f"{'Hardly any' if shared else 'No'} class occurs in two domains"
        raise UserError(
            f"{sign}, so these are not classes: {some(sorted(classes), 5)}. If they are patients "
            "or objects, list the images in a manifest with the columns path, label, domain and "
            "group. If they are classes, give each the same name in every domain."
        )


def check_cells(rows: Sequence[ImageEntry]) -> None:
    """Each of a manifest's labels must be one class."""
    origins = {row.label: row.origin for row in reversed(rows)}
    known = set(map(fold, origins))
    numbers = {c: float(c.replace(",", ".")) for c in origins if DECIMAL.fullmatch(c.lower())}
    fractions = [cell for cell, value in numbers.items() if not value.is_integer()]
    is_numeric = len(numbers) == len(origins)
    is_measured = len(fractions) > MOST_GRADES or all(0 <= v <= 1 for v in numbers.values())
    others_are_lower = all(cell[:1].islower() for cell in origins if cell != "None")
    for cell, origin in reversed(origins.items()):
        is_mark = fold(cell) in NO_LABEL or cell in ("NA", "na")
        is_mark |= cell == "None" and others_are_lower
        is_mark |= is_numeric and numbers[cell] == -1 == sum(v for v in numbers.values() if v < 0)
        if is_mark and (len(origins) > 2 or cell not in numbers):
            fault = "usually means that there is no label. Remove such rows"
        elif _holds_several(cell, known):
            fault = "holds several labels, where each image has one. Keep one"
        elif is_numeric and is_measured and cell in fractions:
            fault = "is a probability or a measurement. Turn it into a class by a threshold"
        elif cell.endswith(".0") and cell.removesuffix(".0") in numbers:
            fault = f"is also written as {cell.removesuffix('.0')}. Write it in one way"
        else:
            continue
        raise UserError(
            f"{origin}the label '{cell[:80]}' {fault}. If it is a class of its own, give it a "
            "plain name."
        )


def _holds_several(cell: str, known: set[str]) -> bool:
    def parts(separators: str) -> list[str]:
        return [fold(part) for part in re.split(separators, cell) if part.strip()]

    if len(parts("[|;]")) > 1 or re.fullmatch(r"[\[({].+,.+[])}]", cell) and "'" in cell:
        return True
    lists = (parts(separators) for separators in (r"[][(){}\",]", "[+/&]| and ", " "))
    return not DECIMAL.fullmatch(cell) and any(len(p) > 1 and known >= set(p) for p in lists)


def _splits(names: set[str]) -> list[str]:
    """Names that differ only in a word such as `train` or `test`."""
    by_rest = defaultdict(set)
    for name in names:
        if SPLIT.search(fold(name)):
            by_rest[re.sub(r"[\W_]|set", "", SPLIT.sub("", fold(name)))].add(fold(name))
    splits = {name for alike in by_rest.values() if len(alike) > 1 for name in alike}
    return sorted(name for name in names if fold(name) in splits)
