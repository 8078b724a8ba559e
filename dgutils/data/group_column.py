"""Finding the manifest's column that says which images belong together, whatever it is called."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from dgutils.data.entries import ImageEntry, fold, number, some
from dgutils.errors import UserError

SUBJECTS = re.compile(
    r"(patient|subject|participant|person|donor|case|slide|wsi|study|series|exam|lesion|specimen"
    r"|video|group)s?(id|uid|instanceuid|no|nr|num|number|name|code)?|pid|mrn"
)
IDENTIFIER = re.compile(r".*(\b|_|[a-z](?=I))(?i:u?id|no|nr|number|serial)\W*")  # cow_id, CowID
NEVER_A_GROUP = re.compile(r".*(split|fold|label|class|categor).*")
SERIAL = re.compile(r"[^\W\d]+[ _-]?\d+")  # p12, cow-7
UNKNOWN = {"", "na", "n/a", "nan", "none", "null", "unknown", "?", "-"}
FEWEST_GROUPS = 8  # fewer values describe a kind of image, such as its camera, not its subject


def with_groups(rows: list[ImageEntry]) -> tuple[list[ImageEntry], str]:
    """The rows with their `group` filled in, and the name of its column. Both may be empty."""
    if any(row.group for row in rows):
        return rows, "group"
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row.others):
        cells = [row.others.get(name, "") for row in rows]
        blanks = {cell for cell in set(cells) if cell.casefold() in UNKNOWN}
        # An image whose subject is not known is a group by itself.
        values = [row.path if c in blanks else c for row, c in zip(rows, cells, strict=True)]
        if len(set(values)) < len({row.path for row in rows}):
            columns[name] = values
    named = [name for name in columns if SUBJECTS.fullmatch(re.sub(r"[\W\d_]", "", fold(name)))]
    found = [name for name in named if len(set(columns[name])) > 1]
    found += [
        n for n in columns if n not in named and _identifies(n, columns[n], rows, bool(found))
    ]
    if not found:
        return rows, ""
    if len({_partition(columns[name]) for name in found}) > 1:
        raise UserError(
            f"The columns {some(map(repr, found))} could each say which images belong together. "
            "Rename one of them to 'group', so that no score has a group on both sides. If one "
            "holds the others, as a patient has several studies, choose that one."
        )
    groups = zip(rows, columns[found[0]], strict=True)
    return [row._replace(group=group) for row, group in groups], found[0]


def _identifies(name: str, values: list[str], rows: Sequence[ImageEntry], by_name: bool) -> bool:
    """With `by_name`, only its name counts, since a column such as age follows the patient."""
    labels: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for value, row in zip(values, rows, strict=True):
        labels[value][row.label] += 1
    shared = {value: counts for value, counts in labels.items() if counts.total() > 1}
    cells = {(row.domain, row.label): value for row, value in zip(rows, values, strict=True)}
    restates = all(cells[r.domain, r.label] == v for r, v in zip(rows, values, strict=True))
    if len(labels) < FEWEST_GROUPS or restates or NEVER_A_GROUP.fullmatch(fold(name)):
        return False
    if IDENTIFIER.fullmatch(name):
        return True
    if by_name or 2 * sum(counts.total() for counts in shared.values()) < len(rows):
        return False
    # Images of one object nearly always have one label, far more often than random ones do.
    totals = Counter(row.label for row in rows)
    by_chance = sum((count / len(rows)) ** 2 for count in totals.values())
    pairs = sum(counts.total() * (counts.total() - 1) for counts in shared.values())
    agreeing = sum(n * (n - 1) for counts in shared.values() for n in counts.values())
    return all(map(SERIAL.fullmatch, shared)) or 1 - agreeing / pairs < 0.1 * (1 - by_chance)


def _partition(values: list[str]) -> tuple[int, ...]:
    first: dict[int, int] = {}
    return tuple(first.setdefault(group, row) for row, group in enumerate(number(values)[1]))
