"""Finding notebooks, and reading from their cells what they take and define."""

import ast
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import jupytext
from nbformat import NotebookNode

from dgutils.batch.assignments import Values
from dgutils.data.results import ROOT
from dgutils.errors import UserError, unknown

__all__: list[str] = []

SHIPPED = ROOT / "notebooks"


def find_notebooks(pattern: str, folder: Path) -> list[Path]:
    """One file for each notebook that matches: the .ipynb of a pair, or else the script."""
    wanted = folder / Path(pattern).expanduser()
    if wanted.suffix in (".ipynb", ".py"):
        wanted = wanted.with_suffix("")
    # A bare name that is not beside the batch file may be one of ours.
    places = [wanted.parent, SHIPPED] if Path(pattern).name == pattern else [wanted.parent]
    names: list[str] = []
    for place in places:
        files = {p.stem: p for end in ("py", "ipynb") for p in place.glob(f"[!.]*.{end}")}
        stems = [s for s in sorted(files) if s == wanted.name or fnmatchcase(s, wanted.name)]
        if stems:
            return [files[stem].resolve() for stem in stems]
        names += sorted(files)
    if not names:
        raise UserError(f"There is no notebook in {wanted.parent.resolve()} for '{pattern}'.")
    raise unknown("notebook", pattern, names)


def declared(notebook: NotebookNode) -> Values:
    """What the cell tagged `parameters` assigns. A computed default is given as `...`."""
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    values: Values = {}
    for node in ast.parse(cells[0].source if cells else "").body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                values[name] = ...
                with suppress(ValueError):
                    values[name] = ast.literal_eval(value or "...")
    return values


def registered(notebook: NotebookNode) -> dict[str, list[str] | None]:
    """The methods that its code registers by name, each with its options if they are spelt out."""
    found: dict[str, list[str] | None] = {}
    for call in (node for cell in _cells(notebook) for node in ast.walk(cell)):
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "register":
            order = ("name", "loss", "policy", "revision", "options")
            given: dict[Any, Any] = dict(zip(order, call.args, strict=False))
            given |= {keyword.arg: keyword.value for keyword in call.keywords}
            match given.get("name"), given.get("options", given.get(None, ast.Dict([], []))):
                case ast.Constant(str(name)), ast.Dict(keys) if all(map(_is_text, keys)):
                    found[name] = [ast.literal_eval(key or "") for key in keys]
                case ast.Constant(str(name)), _:
                    found[name] = None
    return found


def _is_text(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def exports_model(notebook: NotebookNode) -> bool:
    """Into the report's folder, as `09_your_data` does, and the copies that users made of it."""
    code = "\n".join(map(ast.unparse, _cells(notebook)))
    return ".export(" in code and ("model_folder()" in code or "output_folder() / 'model'" in code)


def searches(notebook: NotebookNode) -> bool:
    """With its parameters, as `one_search` does, and the copies that users made of it."""
    call = ".search(trials, selection, search_seed)"
    return any(call in ast.unparse(cell) for cell in _cells(notebook))


def _cells(notebook: NotebookNode) -> Iterator[ast.Module]:
    """Its code as syntax trees, in which line breaks and comments make no difference."""
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        with suppress(SyntaxError):  # a cell in another language
            yield ast.parse(re.sub(r"(?m)^(\s*)[%!](?=[%\w]).*", r"\1pass", cell.source))


def read_notebook(path: Path) -> NotebookNode:
    """A notebook's cells. If it is one of a pair, the other must say the same."""
    twin = path.with_suffix(".py" if path.suffix == ".ipynb" else ".ipynb")
    notebook = _read(path)
    if twin.exists() and _content(_read(twin)) != _content(notebook):
        ipynb, script = (shlex.quote(str(path.with_suffix(end))) for end in (".ipynb", ".py"))
        raise UserError(
            f"{path.name} and {twin.name} differ. Say which one you edited:\n"
            f"  the script:    jupytext --to ipynb --update {script}\n"
            f"  the notebook:  jupytext --to py:percent {ipynb}"
        )
    return notebook


def _read(path: Path) -> NotebookNode:
    try:
        notebook = jupytext.reads(path.read_text(encoding="utf-8-sig"), path.suffix)
        declared(notebook)
    except Exception as error:  # jupytext passes on whatever its parsers raise
        raise UserError(f"Cannot read the notebook {path}: {error}") from None
    return notebook


def _content(notebook: NotebookNode) -> list[tuple[str, list[str], list[str]]]:
    """What a pair must agree on. jupytext does not keep the blank lines around a cell."""
    return [
        (cell.cell_type, lines, cell.metadata.get("tags", []))
        for cell in notebook.cells
        if (lines := [line.rstrip() for line in cell.source.strip().splitlines()])
    ]
