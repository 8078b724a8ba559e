"""Finding notebooks, and reading from their cells what they take and define."""

import ast
import re
import shlex
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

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


def registered(notebook: NotebookNode) -> list[str]:
    """The methods that a notebook's code registers by name."""
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    return re.findall(r"""\bregister\(\s*(?:name\s*=\s*)?["']([^"'{]+)["']""", code)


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
