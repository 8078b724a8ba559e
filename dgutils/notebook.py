"""What a notebook calls to speak to its reader."""

import ast
import inspect
from collections.abc import Callable, Iterable
from html import escape
from typing import Any

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import Code, display

from dgutils import plots
from dgutils.errors import UserError, unknown
from dgutils.settings import Settings

__all__ = ["listing", "say", "setup", "show_source", "table"]


def setup() -> None:
    """Style the figures, and refuse a parameter that papermill would only warn about."""
    plots.use_style()
    shell = get_ipython()
    cells = shell.user_ns["In"] if shell else []
    for index, cell in enumerate(cells):
        if cell.startswith("# Parameters\n") and (declared := _assigned(cells[index - 1])):
            for name in _assigned(cell):
                if name in Settings.model_fields and name not in declared:
                    raise UserError(f"Pass {name} inside settings: -p settings '{{{name}: ...}}'.")
                if name not in declared:
                    raise unknown("parameter", name, declared)


def _assigned(cell: str) -> list[str]:
    statements = (node for node in ast.parse(cell).body if isinstance(node, ast.Assign))
    return [ast.unparse(statement.targets[0]) for statement in statements]


def _inert(html: str) -> str:
    # Jupyter typesets anything between dollar signs unless this class says not to.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def say(*sentences: str) -> None:
    """Show a finding that was computed from a result. It is plain text, never markup."""
    text = " ".join(sentence for sentence in sentences if sentence)
    html = _inert(f'<p class="finding">{escape(text)}</p>')
    display({"text/html": html, "text/plain": text}, raw=True)


def table(frame: pd.DataFrame, decimals: int = 1) -> None:
    """Show a table whole, with rounded numbers. An unnamed index of row numbers is left out."""
    numbered = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    with pd.option_context("display.max_colwidth", None):
        html = frame.to_html(
            index=not numbered, border=0, na_rep="–", float_format=f"{{:.{decimals}f}}".format
        )
    display({"text/html": _inert(html), "text/plain": frame.round(decimals).to_string()}, raw=True)


def show_source(*functions: Callable[..., Any]) -> None:
    """Show the tested code itself, so that the page cannot drift from it."""
    display(Code("\n\n".join(map(inspect.getsource, functions)), language="python"))


def listing(items: Iterable[object], empty: str = "none") -> str:
    """'a, b and c', for use inside a sentence."""
    *most, last = [str(item) for item in items] or [empty]
    return f"{', '.join(most)} and {last}" if most else last
