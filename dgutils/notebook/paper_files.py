"""Tables and figures as files for a paper, in the notebook's output folder."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure

from dgutils.analysis.paper_tables import write_tables
from dgutils.analysis.score_tables import comparisons
from dgutils.analysis.table_files import ENDING_VARIABLE, SAVED, file_stem, write_table
from dgutils.data.home import write_atomically
from dgutils.data.results import MODEL_VARIABLE, OUT_VARIABLE, write_csv
from dgutils.notebook.figure_files import as_pdf, laid_out, number_of

__all__ = ["save_figure", "save_table"]


def output_folder() -> Path:
    """Where a notebook leaves files: the batch's folder, or else `out` beside the notebook."""
    return Path(os.environ.get(OUT_VARIABLE, "out"))


def model_folder() -> Path:
    """Where a notebook exports its model: `model`, unless another page of the batch has that."""
    return output_folder() / (os.environ.get(MODEL_VARIABLE) or "model")


def save_list(frame: pd.DataFrame, name: str, root: str | Path = "") -> Path:
    """Write NAME.csv into the output folder. Like the model's, its name is the page's own.

    Reports are shared, so a column of paths starts from `root`, which is the data's folder or its
    manifest. Paths that lie elsewhere start from the folder that they have in common.
    """
    columns = [column for column in frame if str(column).endswith("path")]
    if paths := [
        p for column in columns for p in map(Path, map(str, frame[column])) if p.is_absolute()
    ]:
        root = Path(root).expanduser().absolute() if root else Path()
        root = root.parent if root.is_file() else root
        if not all(path.is_relative_to(root) for path in paths):
            root = Path(os.path.commonpath([path.parent for path in paths]))
        frame = frame.assign(
            **{c: frame[c].astype(str).str.removeprefix(f"{root}{os.sep}") for c in columns}
        )
    ending = model_folder().name.removeprefix("model")
    file = output_folder() / f"{file_stem(name) + ending if ending else _own(name)}.csv"
    write_csv(_with_gaps(frame).to_dict("records"), file, list(frame.columns))
    _announce([file])
    return file


def save_table(frame: pd.DataFrame, name: str, decimals: int = 1) -> None:
    """Write tables/NAME as .csv, .md and .tex, without the index. LaTeX needs booktabs."""
    rows = _with_gaps(frame.round(decimals)).to_numpy().tolist()
    _announce_table(write_table([list(frame.columns), *rows], output_folder(), _own(name)))


def save_comparison(results: pd.DataFrame, name: str = "methods-compared") -> pd.DataFrame:
    """Write tables/NAME and NAME-against-erm, as a batch does. Returns the leads over ERM.

    `results` is from `Study.compare`, `Study.search` or `read_results`.
    """
    from dgutils.methods import SECOND_STAGES  # a page that trains nothing does not wait for torch

    groups = comparisons(_with_gaps(results).to_dict("records"), [])
    written = write_tables(groups, output_folder(), SECOND_STAGES, _own(name))
    for file in (file for each in written for file in each.files):
        _announce_table(file)
    leads = [pd.DataFrame(each.leads[1:], columns=each.leads[0]) for each in written if each.leads]
    return pd.concat(leads, ignore_index=True) if leads else pd.DataFrame()


def save_figure(figure: Figure, name: str) -> None:
    """Write figures/NAME.pdf."""
    file = output_folder() / "figures" / f"{_own(name)}.pdf"
    write_atomically(file, as_pdf({figure: laid_out(figure)}))
    _announce([file], figure=number_of(figure))


def _own(name: str) -> str:
    """Of a notebook's several pages in a batch, all but the last add an ending to their files."""
    ending = os.environ.get(ENDING_VARIABLE, "")
    return file_stem(name)[: 100 - len(ending)] + ending


def _announce_table(latex: Path) -> None:
    _announce(latex.with_suffix(ending) for ending in (".csv", ".tex", ".md"))


def _announce(files: Iterable[Path], **more: int) -> None:
    """Have the batch's page link to these files, from this place."""
    if OUT_VARIABLE in os.environ and get_ipython():
        names = [file.relative_to(output_folder()).as_posix() for file in files]
        display({SAVED: {"files": names, **more}}, raw=True)


def _with_gaps(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(object).where(frame.notna(), None)
