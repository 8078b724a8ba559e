"""Tables and figures as files for a paper, in the notebook's output folder."""

import io
import os
import re
import string
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from dgutils.data.home import write_atomically
from dgutils.data.results import MODEL_VARIABLE, OUT_VARIABLE, csv_cell

__all__ = ["save_figure", "save_table"]

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # or it would be read as an option of the line break before it
    "*": "{*}",
    "±": r"$\pm$",
    "–": "--",
}
_MARKDOWN = {character: f"\\{character}" for character in set(string.punctuation) - set(".,-+()%:")}


def output_folder() -> Path:
    """Where a notebook leaves files: the batch's folder, or else `out` beside the notebook."""
    return Path(os.environ.get(OUT_VARIABLE, "out"))


def model_folder() -> Path:
    """Where a notebook exports its model: `model`, unless another page of the batch has that."""
    return output_folder() / (os.environ.get(MODEL_VARIABLE) or "model")


def save_table(frame: pd.DataFrame, name: str, decimals: int = 1) -> None:
    """Write tables/NAME as .csv, .md and .tex, without the index. LaTeX needs booktabs."""
    frame, stem = frame.round(decimals), _file_name(name)
    rows = [list(frame.columns), *frame.astype(object).fillna("–").to_numpy().tolist()]

    def lines(escapes: dict[str, str], separator: str) -> list[str]:
        table = str.maketrans(escapes)
        return [separator.join(" ".join(str(c).split()).translate(table) for c in r) for r in rows]

    head, *body = lines(_MARKDOWN, " | ")
    markdown = [f"| {line} |" for line in (head, " | ".join(["---"] * frame.shape[1]), *body)]
    head, *body = (rf"{line} \\" for line in lines(_LATEX, " & "))
    columns = "l" + "r" * (frame.shape[1] - 1)
    latex = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body]
    texts = {
        "csv": frame.map(csv_cell).rename(columns=csv_cell).to_csv(index=False).rstrip(),
        "md": "\n".join(markdown),
        "tex": "\n".join([*latex, r"\bottomrule", r"\end{tabular}"]),
    }
    for ending, text in texts.items():
        write_atomically(output_folder() / "tables" / f"{stem}.{ending}", f"{text}\n".encode())


def save_figure(figure: Figure, name: str) -> None:
    """Write figures/NAME.pdf."""
    figure.savefig(buffer := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    write_atomically(output_folder() / "figures" / f"{_file_name(name)}.pdf", buffer.getbuffer())


def _file_name(name: str) -> str:
    return re.sub(r"[^\w+-]+", "-", name).strip("-")[:100]
