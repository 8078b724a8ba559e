"""A figure as a picture and as a PDF. Its layout costs more than either, so they share one."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from dgutils.data.results import HIDE_VARIABLE, tell_batch

__all__: list[str] = []

LARGEST_PDF = 2_000_000  # bytes
MOST_MARKS = 5000  # of a scatter or mesh, beyond which a picture of it is smaller
# An image with this many pixels is not resampled, which is slow. With fewer, some viewers blur it.
PIXELS = range(24**2, 256**2 + 1)
BLOCKY = ("auto", "antialiased", "nearest")  # the ways that show a small image's pixels
_NUMBERS: WeakKeyDictionary[Figure, int] = WeakKeyDictionary()
_NEXT_NUMBER = count()


def laid_out(figure: Figure) -> Bbox:
    """Lay it out, and return the box that holds all of it, as Jupyter would crop it."""
    _mind_the_images(figure)
    if (engine := figure.get_layout_engine()) and figure.axes:
        engine.execute(figure)
    return figure.get_tightbbox().padded(0.1)


def _mind_the_images(figure: Figure) -> None:
    """Tell the batch that this shows images in colour, unlike a heat map, or else grey them out."""
    pictures = [im for ax in figure.axes for im in ax.images if np.ndim(im.get_array()) == 3]  # type: ignore[arg-type]
    for picture in pictures if os.environ.get(HIDE_VARIABLE) else ():
        picture.set_data(np.full((1, 1, 3), 0.9))
    if pictures:
        tell_batch({"images": len(pictures)})


def as_png(figure: Figure, box: Bbox) -> bytes:
    with _as_it_lies(figure):
        figure.savefig(file := io.BytesIO(), format="png", dpi="figure", bbox_inches=box)
    return file.getvalue()


def as_pdf(boxes: Mapping[Figure, Bbox]) -> bytes:
    """A page for each figure. The same figures give the same bytes."""
    from matplotlib.backends.backend_pdf import PdfPages

    for dpi, is_vector in ((200, True), (120, False), (72, False)):
        with PdfPages(file := io.BytesIO(), metadata={"CreationDate": None}) as pages:
            for figure, box in boxes.items():
                with _as_it_lies(figure) as undo:
                    _lighten(figure, is_vector, undo)
                    pages.savefig(figure, dpi=dpi, bbox_inches=box)
        if file.tell() <= LARGEST_PDF:
            break
    return file.getvalue()


def number_of(figure: Figure) -> int:
    """By which a page knows that a figure that was saved is one that it shows."""
    return _NUMBERS.setdefault(figure, next(_NEXT_NUMBER))


@contextmanager
def _as_it_lies(figure: Figure) -> Iterator[ExitStack]:
    """With any layout engine, even "none", saving would draw the figure twice."""
    with ExitStack() as undo:
        without: Any = {"figure.constrained_layout.use": False, "figure.autolayout": False}
        undo.enter_context(mpl.rc_context(without))
        undo.callback(figure.set_layout_engine, figure.get_layout_engine())
        figure.set_layout_engine(None)
        yield undo


def _lighten(figure: Figure, is_vector: bool, undo: ExitStack) -> None:
    """Dense marks become pixels. Unless it is to stay a vector drawing, all marks do."""
    for ax in figure.axes:
        for marks in (*ax.collections, *ax.lines):
            if _count(marks) > is_vector * MOST_MARKS and not marks.get_rasterized():
                undo.callback(marks.set_rasterized, False)
                marks.set_rasterized(True)
        for image in ax.images:
            height, width = image.get_size()
            if is_vector and height * width in PIXELS and image.get_interpolation() in BLOCKY:
                undo.callback(image.set_interpolation, image.get_interpolation())
                image.set_interpolation("none")


def _count(marks: Any) -> float:
    if hasattr(marks, "get_xydata"):
        return len(marks.get_xydata()) / 10  # a line's points are far cheaper
    values = marks.get_array()
    return max(len(marks.get_offsets()), 1 if values is None else values.size)
