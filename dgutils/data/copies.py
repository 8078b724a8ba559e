"""Finding copies of an image, even if they were resized, saved again, mirrored or exposed anew."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
from PIL import Image

SIDE, FREQUENCIES = 32, 12
HALF = 32  # numbers in each half of a signature. Mirroring an image negates the second half
LEAST_CONTRAST = 4  # grey levels: a flatter image is a copy of nothing
# Aligned images, such as radiographs, are all alike. So a copy must be much nearer than an image's
# twentieth neighbour is. Distances are 1 less the cosine.
NEIGHBOUR, NEARER, ALWAYS, NEVER = 20, 0.3, 0.003, 0.15
ROUNDING = 1e-6  # in place of ALWAYS for features, in which a whole class can be that near
LARGEST_PART, PARTITIONS = 4096, 4  # past that many images, only like ones are compared


def signatures(images: Iterable[np.ndarray]) -> np.ndarray:
    """For each RGB image, 64 bytes that describe its shapes, and not its brightness or colour."""
    small = [
        Image.fromarray(each).convert("L").resize((SIDE, SIDE), Image.Resampling.BOX)
        for each in images
    ]
    grey = np.array(small, np.float32).reshape(-1, SIDE, SIDE)
    cosines, projection = _bases()
    spectra = cosines @ grey @ cosines.T
    spectra[:, 0, 0] = 0
    # The root keeps a few strong edges from drowning the detail.
    roots = np.sign(spectra) * np.sqrt(np.abs(spectra))
    found = np.hstack([roots[:, :, odd::2].reshape(len(grey), -1) @ projection for odd in (0, 1)])
    found[np.ptp(grey, axis=(1, 2)) < LEAST_CONTRAST] = 0
    return (127 * found / np.abs(found).max(axis=1, keepdims=True).clip(1e-9)).round().astype("i1")


@cache
def _bases() -> tuple[np.ndarray, np.ndarray]:
    """Models store signatures, so these must never change. RandomState's stream is frozen."""
    angles = np.outer(np.arange(FREQUENCIES), np.arange(SIDE) + 0.5) * np.pi / SIDE
    left, _, right = np.linalg.svd(np.random.RandomState(0).randn(FREQUENCIES**2 // 2, HALF), False)
    return np.cos(angles) / np.linalg.norm(np.cos(angles), axis=1, keepdims=True), left @ right


def near_pairs(vectors: np.ndarray, nearer: float = NEARER) -> np.ndarray:
    """Pairs of rows, 2 × count, which join each signature or feature to its near-copies."""
    units, found = _units(vectors), [np.zeros((2, 0), int)]
    for part in _parts(units[:, : _even(vectors)]):
        near = _is_near(units[part], units[part], nearer, _even(vectors))
        near &= near.T
        # A copy of a thousand others needs only a few of those pairs to stay joined to them.
        near &= near.cumsum(axis=1, dtype=np.int16) <= NEIGHBOUR
        found.append(np.sort(part[np.stack(np.nonzero(np.tril(near, -1)))], axis=0))
    return np.unique(np.hstack(found), axis=1)


def has_copy(vectors: np.ndarray, known: np.ndarray, nearer: float) -> np.ndarray:
    """For each vector, whether it is a near-copy of one of the `known`."""
    if not len(known):
        return np.zeros(len(vectors), bool)
    units, known = _units(vectors), _units(known)
    blocks = np.array_split(units, 1 + len(units) * len(known) // LARGEST_PART**2)
    return np.concatenate([_is_near(b, known, nearer, _even(vectors)).any(axis=1) for b in blocks])


def joined(count: int, pairs: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """A group for each of `count` rows, which holds all that the pairs or `groups` link it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if groups is not None:
        _, first, which = np.unique(groups, return_index=True, return_inverse=True)
        pairs = np.hstack([pairs, [np.arange(count), first[which]]])
    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)


def _even(vectors: np.ndarray) -> int:
    """How many of the columns stay as they are in a mirror. Only signatures are bytes."""
    return HALF if vectors.dtype == np.int8 else vectors.shape[1]


def _units(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def _is_near(units: np.ndarray, known: np.ndarray, nearer: float, even: int) -> np.ndarray:
    distances, rank = 1 - units[:, :even] @ known[:, :even].T, min(NEIGHBOUR, len(known) // 3)
    if even < units.shape[1]:
        distances -= np.abs(units[:, even:] @ known[:, even:].T)
    usual = np.partition(distances, rank, axis=1)[:, rank, None]
    # Among a few images, that neighbour is of another class, and says less.
    furthest = NEVER * max(rank / NEIGHBOUR, 1 / 3)
    return distances <= (nearer * usual).clip(ALWAYS if even == HALF else ROUNDING, furthest)


def _parts(units: np.ndarray) -> Iterator[np.ndarray]:
    """Sets of rows, halved along random directions until each is small. Copies seldom part."""
    random = np.random.default_rng(0)
    left = [np.arange(len(units))] * (PARTITIONS if len(units) > LARGEST_PART else 1)
    while left:
        if len(rows := left.pop()) <= LARGEST_PART:
            yield rows
        else:
            along = units[rows] @ random.standard_normal(units.shape[1], np.float32)
            left += np.array_split(rows[np.argsort(along, kind="stable")], 2)
