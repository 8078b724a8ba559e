"""Finding the manifest's column that says which images belong together, whatever it is called."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from dgutils.data.entries import ImageEntry, fold, number, some
from dgutils.errors import UserError

SUBJECT = (
    r"(patient|subject|participant|person|donor|case|slide|wsi|study|series|exam|accession|lesion"
    r"|specimen|video|group|pid|mrn)s?"
)
KEY = r"(g?u?u?id|identifier|no|nr|num|number|serial|key|hash|ref|code)"
NAMES_A_SUBJECT = re.compile(rf"(anon\w*?)?{SUBJECT}({KEY}|instance|name|file|path)*")
NAMES_A_KIND = re.compile(
    r"split|k?fold|(sub)?(class|type|category)|labell?(er)?|breed|species|variety|diagnosis"
    r"|annotator|rater|reader|camera|scanner|device|slice|frame|page|channel|view"
)
LOOKS_LIKE_A_KEY = re.compile(r"[^\W\d]+[ _-]?\d+|(?=.*\d)(?=.*[a-f])[\da-f-]{8,}", re.I)
UNKNOWN = {"", "na", "n/a", "nan", "none", "null", "unknown", "?", "-"}
FEWEST_GROUPS = 8  # fewer values describe a kind of image, such as its camera, not its subject


def with_groups(rows: list[ImageEntry], usual: str = "") -> tuple[list[ImageEntry], str]:
    """The rows with their `group` filled in, and the name of its column. Both may be empty.

    `usual` names the column that gave a model's training images their groups.
    """
    if any(row.group for row in rows):
        return rows, "group"
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row.others):
        cells = [row.others.get(name, "") for row in rows]
        blanks = {cell for cell in set(cells) if cell.casefold() in UNKNOWN}
        # An image whose subject is not known is a group by itself.
        columns[name] = [r.path if c in blanks else c for r, c in zip(rows, cells, strict=True)]
    found = [name for name in columns if _words(name) == _words(usual)] if usual else []
    if not (found := found or _candidates(columns, rows)):
        return rows, ""
    if len({_partition(columns[name]) for name in found}) > 1:
        raise UserError(
            f"The columns {some(map(repr, found))} could each say which images belong together. "
            "Rename one of them to 'group', so that no score has a group on both sides. If one "
            "holds the others, as a patient has several studies, choose that one."
        )
    groups = zip(rows, columns[found[0]], strict=True)
    return [row._replace(group=group) for row, group in groups], found[0]


def _candidates(columns: dict[str, list[str]], rows: Sequence[ImageEntry]) -> list[str]:
    domains, labels = [row.domain for row in rows], [row.label for row in rows]
    names = [n for n, v in columns.items() if not (_follows(v, domains) or _follows(v, labels))]
    named = [name for name in names if NAMES_A_SUBJECT.fullmatch("".join(_words(name)))]
    count = len({row.path for row in rows})
    found = [name for name in named if len(set(columns[name])) < count]
    # Beside a named subject, a column such as age follows the subject, and is no rival.
    found += [
        name
        for name in names
        if name not in named and FEWEST_GROUPS <= len(set(columns[name])) < count
        if _identifies(name, columns[name], rows, by_name_alone=bool(found))
    ]
    # With one image of each patient, a model must still know them again when it is assessed.
    return found or named[:1]


def _identifies(
    name: str, values: list[str], rows: Sequence[ImageEntry], by_name_alone: bool
) -> bool:
    words, cells = _words(name), [f"{row.domain}/{row.label}" for row in rows]
    if any(map(NAMES_A_KIND.fullmatch, words)) or _follows(values, cells):
        return False
    # One object's images share a label, and one patient's a site. An annotator's share neither.
    has_one_label = _is_pure(values, [row.label for row in rows])
    is_local = has_one_label or _is_pure(values, [row.domain for row in rows])
    if words and re.fullmatch(KEY, words[-1]):
        return is_local
    shared = [value for value, count in Counter(values).items() if count > 1]
    if by_name_alone or 2 * (len(set(values)) - len(shared)) > len(rows):
        return False
    return has_one_label or (is_local and all(map(LOOKS_LIKE_A_KEY.fullmatch, shared)))


def _is_pure(values: list[str], kinds: list[str]) -> bool:
    """Whether two images with one value are of one kind, far more often than any two are."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for value, kind in zip(values, kinds, strict=True):
        counts[value][kind] += 1
    by_chance = sum((count / len(kinds)) ** 2 for count in Counter(kinds).values())
    pairs = sum(each.total() * (each.total() - 1) for each in counts.values())
    agreeing = sum(n * (n - 1) for each in counts.values() for n in each.values())
    return pairs - agreeing < 0.1 * (1 - by_chance) * pairs


def _follows(values: list[str], others: list[str]) -> bool:
    """Whether the column says no more than the other one does."""
    return len(set(zip(others, values, strict=True))) == len(set(others))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def _partition(values: list[str]) -> tuple[int, ...]:
    first: dict[int, int] = {}
    return tuple(first.setdefault(group, row) for row, group in enumerate(number(values)[1]))
