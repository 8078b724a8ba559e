"""Tables as files for a paper."""

import numpy as np
import pandas as pd

from dgutils import notebook
from dgutils.data import results


def test_names_stay_text_in_exported_tables(tmp_path, monkeypatch):
    monkeypatch.setenv(results.OUT_VARIABLE, str(tmp_path))
    frame = pd.DataFrame({"=a_b": ["=1+1", r"<b>$x$|\input"], "Score": [1.26, np.nan]})
    notebook.save_table(frame, "../my table")
    csv, markdown, latex = (
        (tmp_path / "tables" / f"my-table.{end}").read_text("utf-8") for end in ("csv", "md", "tex")
    )
    assert csv.splitlines()[:2] == ["'=a_b,Score", "'=1+1,1.3"]
    assert markdown.splitlines()[-1] == r"| \<b\>\$x\$\|\\input | – |"
    assert r"\textless{}b\textgreater{}\$x\$\textbar{}\textbackslash{}input & -- \\" in latex
