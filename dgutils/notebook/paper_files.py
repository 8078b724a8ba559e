"""Tables and figures as files for a paper, in the notebook's output folder."""

import io
import os
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from dgutils.analysis.paper_tables import write_tables
from dgutils.analysis.score_tables import comparisons
from dgutils.analysis.table_files import file_stem, write_table
from dgutils.data.home import write_atomically
from dgutils.data.results import MODEL_VARIABLE, OUT_VARIABLE, write_csv

__all__ = ["save_figure", "save_table"]


def output_folder() -> Path:
    """Where a notebook leaves files: the batch's folder, or else `out` beside the notebook."""
    return Path(os.environ.get(OUT_VARIABLE, "out"))


def model_folder() -> Path:
    """Where a notebook exports its model: `model`, unless another page of the batch has that."""
    return output_folder() / (os.environ.get(MODEL_VARIABLE) or "model")


def save_list(frame: pd.DataFrame, name: str) -> Path:
    """Write NAME.csv into the output folder. Like the model's, its name is the page's own."""
    ending = model_folder().name.removeprefix("model")
    file = output_folder() / f"{file_stem(name)}{ending}.csv"
    write_csv(_with_gaps(frame).to_dict("records"), file, list(frame.columns))
    return file


def save_table(frame: pd.DataFrame, name: str, decimals: int = 1) -> None:
    """Write tables/NAME as .csv, .md and .tex, without the index. LaTeX needs booktabs."""
    rows = _with_gaps(frame.round(decimals)).to_numpy().tolist()
    write_table([list(frame.columns), *rows], output_folder(), name)


def save_comparison(results: pd.DataFrame, name: str = "methods-compared") -> pd.DataFrame:
    """Write tables/NAME and NAME-against-erm, as a batch does. Returns the leads over ERM.

    `results` is from `Study.compare`, `Study.search` or `read_results`.
    """
    from dgutils.methods import SECOND_STAGES  # a page that trains nothing does not wait for torch

    groups = comparisons(_with_gaps(results).to_dict("records"), [])
    written = write_tables(groups, output_folder(), SECOND_STAGES, name)
    leads = [pd.DataFrame(each.leads[1:], columns=each.leads[0]) for each in written if each.leads]
    return pd.concat(leads, ignore_index=True) if leads else pd.DataFrame()


def save_figure(figure: Figure, name: str) -> None:
    """Write figures/NAME.pdf."""
    figure.savefig(buffer := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    write_atomically(output_folder() / "figures" / f"{file_stem(name)}.pdf", buffer.getbuffer())


def _with_gaps(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(object).where(frame.notna(), None)
