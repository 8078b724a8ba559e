"""Names in scripts that matplotlib's own font lacks."""

import warnings
from functools import cache

import matplotlib.pyplot as plt
from IPython.core.getipython import get_ipython
from matplotlib import font_manager

__all__: list[str] = []

# Chinese, Japanese and Korean, as Linux, macOS and Windows supply them.
FALLBACKS = (
    "Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Droid Sans Fallback",
    "Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic",
)  # fmt: skip


def families() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["sans-serif", *(name for name in FALLBACKS if name in installed)]


def make_legible(text: str) -> None:
    """If no font here can draw it, figures become SVG, whose text the reader's browser draws."""
    if text.isascii() or not get_ipython():
        return
    fonts = [_characters(family) for family in plt.rcParams["font.family"]]
    if not all(any(ord(letter) in font for font in fonts) for letter in text.replace("\n", "")):
        from matplotlib_inline.backend_inline import set_matplotlib_formats

        set_matplotlib_formats("svg")
        plt.rcParams["svg.fonttype"] = "none"
        warnings.filterwarnings("ignore", "Glyph .* missing|.*does not support .* natively")


@cache
def _characters(family: str) -> set[int]:
    file = font_manager.findfont(font_manager.FontProperties([family]))
    return set(font_manager.get_font(file).get_charmap())
