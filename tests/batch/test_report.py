import re
import sysconfig
import warnings
from base64 import b64encode
from pathlib import Path

import pandas as pd
import pytest
from IPython.display import Code
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from dgutils.batch import printed, report
from dgutils.batch.exports import Exports
from dgutils.batch.files import PageBatch, read_batch
from dgutils.batch.jobs import Job
from dgutils.batch.page import Page
from dgutils.data.results import COLUMNS
from dgutils.errors import UserError
from dgutils.methods import BUILT_IN
from dgutils.settings.run_plan import read_plan


def render(*cells, folder=Path()):
    page = Page(folder, {"02_realism": "02_realism.html"})
    for cell in cells:
        page.add(new_markdown_cell(cell) if isinstance(cell, str) else cell)
    return "".join(page.blocks)


def showing(data, **metadata):
    return new_code_cell("x", outputs=[new_output("display_data", data)], metadata=metadata)


def run(method, target, seed, accuracy, **changes):
    row = dict.fromkeys(COLUMNS) | {"data": "digits", "backbone": "small-cnn", "profile": "laptop"}
    row |= {"method": method, "variant": "", "target": target, "seed": seed, "trained": True}
    return row | {"accuracy": accuracy, "balanced_accuracy": accuracy} | changes


@pytest.fixture
def index(tmp_path):
    """The words of an index, without its markup."""

    def words(rows, waiting=(), finished=()):
        cell = new_code_cell("methods = []", metadata={"tags": ["parameters"]})
        jobs = [Job("a.html", "", Path("a.py"), new_notebook(cells=[cell]), {}, p) for p in waiting]
        done = [report.Outcome(job, job.notebook, "", 1) for job in finished]
        report.write_index(tmp_path, PageBatch("b", "B", [*jobs, *finished], []), done, rows)
        body = (tmp_path / "index.html").read_text(encoding="utf-8").partition("<body>")[2]
        return " ".join(re.sub("<.*?>", " ", body).split())

    return words


@pytest.mark.parametrize(
    "text",
    [
        "$a_i * b_i * c$",
        "Then\n$$\na_i <\n- b\n$$\nholds.",
        "$$\na_i\n= b \\tag{5}\n$$",
        "- $$a_i$$",
        "\\begin{align}a_i &= b\\end{align}",
        "| a |\n|---|\n| $a_i$ |",
    ],
)
def test_maths_becomes_mathml(text):
    html = render(text)
    assert "<msub><mi>a</mi><mi>i</mi></msub>" in html
    assert "$" not in html


def test_bad_tex_is_marked_and_code_is_not_maths():
    assert '<code class="tex-error"' in render(r"$\nosuchcommand$")
    assert "<math" not in render(r"`$x$` costs \$5 or \$6")


def test_code_is_folded_unless_tagged_show():
    shown = new_code_cell("shown", metadata={"tags": ["show"]})
    html = render(new_code_cell("first"), new_code_cell("second"), shown)
    assert re.fullmatch("<details.*first.*second.*</details><pre.*shown.*", html, re.DOTALL)
    assert html.count("<details") == 1


def test_displayed_source_is_highlighted_in_the_pages_own_style():
    code = Code("def f(): pass", language="python")
    data = {"text/plain": repr(code), "text/html": code._repr_html_()}
    html = render(showing(data | {"text/latex": code._repr_latex_()}))
    assert '</details><pre class="code"><span class="k">def</span>' in html
    assert "<style" not in html


def test_progress_bars_are_left_out_and_printed_text_stays_text():
    parts = [
        "\rerm:   0%|   | 0/4 [00:00<?, ?step/s]",
        "\rerm:  50%|█  | 2/4 [00:04<00:04,  2.10s/step, loss=1]",
        "\r      \r",
        "\x1b[31m<b>$x$\x1b[0m\r\n",
        "\rDecoding: 100%|██| 9/9 [00:04<00:00, 2.25 images/s]\n",
    ]
    outputs = [new_output("stream", name="stderr", text=text) for text in parts]
    html = render(new_code_cell("x", outputs=outputs))
    assert html.endswith('</details><pre class="stderr">&lt;b&gt;$x$</pre>')


def test_an_output_that_needs_a_script_falls_back_to_its_picture():
    data = {"text/html": "<script src='plot.js'></script>", "image/png": "AAAA"}
    html = render("## Shift", showing(data), showing(data, alt='A "nine"'))
    assert "<script" not in html
    assert re.findall('alt="(.*?)"', html) == ["Figure 1: Shift", "A &quot;nine&quot;"]


@pytest.mark.parametrize(
    "data",
    [
        {"application/vnd.plotly.v1+json": {"data": []}},
        {"text/html": "<script>draw()</script>", "text/plain": "alt.Chart(...)"},
        {"application/vnd.jupyter.widget-view+json": {}, "text/plain": "IntSlider(value=0)"},
    ],
)
def test_an_output_that_cannot_be_shown_leaves_a_note(data):
    assert f"was left out ({next(iter(data))})" in render(showing(data))


def test_warnings_and_errors_tell_nothing_of_the_machine():
    file = f"{sysconfig.get_path('purelib')}/tqdm/auto.py"
    text = warnings.formatwarning("IProgress not found.", UserWarning, file, 21, "import x")
    text += warnings.formatwarning(
        f"Mind {Path.home()}/a.png", UserWarning, "kernel/1.py", 3, "f()"
    )
    outputs = [new_output("stream", name="stderr", text=text)]
    outputs += [new_output("error", ename="E", evalue="", traceback=[f"File \x1b[32m{file}:3"])]
    assert render(new_code_cell("x", outputs=outputs)).endswith(
        '<pre class="stderr">UserWarning: Mind …/a.png</pre>'
        '<pre class="error">File …/tqdm/auto.py:3</pre>'
    )


def test_links_lead_to_pages_of_the_batch_or_say_how_to_get_there():
    html = render(
        "[a](02_realism.ipynb#Idea), [b](03_dascl.ipynb), [c](https://example.org), [d](#e)"
    )
    assert html == (
        '<p><a href="02_realism.html#Idea">a</a>, '
        'b <small class="absent">(<code>dgutils run 03_dascl</code> writes that page)</small>, '
        '<a href="https://example.org">c</a>, <a href="#e">d</a></p>\n'
    )
    assert "<code>b.md</code>, which is not in this report" in render("[a](../docs/b.md)")
    assert render("End.\n\nNext: [on](03_dascl.ipynb)") == "<p>End.</p>\n"
    assert "Next:" in render("Next: [on](02_realism.ipynb)")


def test_an_exercise_is_shown_and_its_check_and_solution_are_folded():
    kinds = ("exercise", "check")
    cells = [new_code_cell(f"the_{kind}", metadata={"tags": [kind]}) for kind in kinds]
    text = "<details><summary>Solution</summary>\n\n```python\nreturn 1\n```\n\n</details>"
    html = render(*cells, new_markdown_cell(text, metadata={"tags": ["solution"]}))
    order = '<pre class="code exercise">.*<details.*the_check.*"solution"><details>.*class="k">'
    assert re.match(order, html, re.DOTALL)


def test_any_table_becomes_a_file_with_one_row_for_its_head(tmp_path):
    frame = pd.DataFrame({"a": ["x", "x"], "b": ["y", "<z>"], "Average": [1.5, None], "n": [1, 2]})
    page = Page(Path(), {}, exports := Exports(tmp_path, "p.html"))
    page.add(showing({"text/html": frame.set_index(["a", "b"]).to_html(na_rep="–")}))
    assert exports.contents["files/p-table-1.csv"] == b"a,b,Average,n\nx,y,1.5,1\nx,<z>,,2\n"
    assert 'class="table pin-2"' in page.blocks[-1]


def test_only_the_last_page_of_a_notebook_saves_under_the_plain_names(tmp_path):
    (tmp_path / "b.yaml").write_text(
        "notebooks: [one_search, {notebook: one_run, grid: {lr: [1, 2]}}]"
    )
    endings = [job.ending for job in read_batch(str(tmp_path / "b.yaml"), {}).jobs]
    assert endings == ["", "-page-2", ""]


def test_a_runs_page_explains_its_method(tmp_path):
    batch = read_batch("compare", {"targets": "mnist", "methods": "coral"})
    [job] = batch.jobs
    report.write_page(tmp_path, batch, report.Outcome(job, new_notebook(), "", 1), batch.jobs)
    assert "<b>coral</b>: matches the mean" in (tmp_path / job.page).read_text("utf-8")


@pytest.mark.parametrize(
    "given",
    [
        "parameters: {temperature: VALUE}",
        "parameters: {settings: {temperature: VALUE}}",
        "grid: {temperature: [VALUE]}",
    ],
)
def test_a_parameter_with_a_settings_name_is_that_setting(tmp_path, given):
    (tmp_path / "own.py").write_text('# %% tags=["parameters"]\ntemperature = 0.07\nsettings = {}')

    def jobs(value):
        entries = (f"{{notebook: {name}, {given}}}" for name in ("own", "one_run"))
        (tmp_path / "b.yaml").write_text(
            f"notebooks: [{', '.join(entries)}]".replace("VALUE", value)
        )
        return [job.parameters for job in read_batch(str(tmp_path / "b.yaml"), {}).jobs]

    inside = {"settings": {"temperature": 0.2}}
    assert jobs("0.2") == [inside | {"temperature": 0.2}, inside]
    with pytest.raises(UserError, match="temperature cannot be -1"):
        jobs("-1")


def test_a_picture_beside_the_notebook_is_embedded(tmp_path):
    (tmp_path / "my plot.png").write_bytes(b"picture")
    html = render("![a plot](my%20plot.png)", folder=tmp_path)
    assert f'src="data:image/png;base64,{b64encode(b"picture").decode()}" alt="a plot"' in html


def test_the_index_averages_over_seeds_and_targets(index):
    scores = {("a", 0): 60, ("a", 1): 70, ("b", 0): 80, ("b", 1): 82}
    words = index([run("erm", *place, score) for place, score in scores.items()])
    assert "Method a b Average of 2 Seeds erm 65.0 ± 7.1 81.0 ± 1.4 73.0 ± 4.2 2" in words
    assert "reduced protocol" in words
    assert "domains are generated" in words
    assert "Balanced" not in words


def test_missing_runs_are_named_and_not_averaged_away(index):
    rows = [run("erm", "a", 0, 60), run("erm", "b", 0, 80), run("dascl", "a", 0, 90)]
    words = index(rows, waiting=[read_plan(known_methods=BUILT_IN, methods="ddmn", targets="a")])
    assert "erm 60.0 80.0 70.0 1 dascl 90.0 – – 1 ddmn – – – 1" in words
    assert "Missing for dascl: b (seed 0)." in words
    assert "±" not in words


def test_a_target_that_no_method_reached_still_counts_as_missing(index):
    words = index(
        [run("erm", "a", 0, 60)],
        waiting=[read_plan(known_methods=BUILT_IN, methods="erm", targets="b")],
    )
    assert "erm 60.0 – – 1" in words


def test_what_cannot_be_compared_is_kept_apart(index):
    words = index(
        [
            run("erm", "a", 0, 60),
            run("erm", "a", 0, 61, variant="lr=0.1"),
            run("erm", "a", 0, 62, run_id="twin"),
            run("erm", "a", 0, 90, data="pacs", profile="paper"),
        ]
    )
    digits, pacs = words.split("Results on pacs")
    assert "erm 60.0 1 erm (run twin) 62.0 1 erm lr=0.1 61.0 1" in digits
    assert "erm 90.0 1" in pacs
    assert "reduced" not in pacs
    assert "generated" not in pacs


def test_a_grid_over_settings_leads_with_validation_and_folds_the_target(index, tmp_path):
    (tmp_path / "grid.yaml").write_text("notebooks: [{notebook: one_run, grid: {lr: [1, 2]}}]")
    jobs = read_batch(str(tmp_path / "grid.yaml"), {}).jobs
    rows = [run("erm", "a", 0, 70 - n, variant=f"lr={n}", val_score=90 + n) for n in (1, 2)]
    words = index(rows, finished=jobs)
    assert re.search("source validation.*lr=1 91.0.*lr=2 92.0.*seen the target.*lr=1 69.0", words)
    assert re.search(
        "(?s)<details>.*69.0.*</details>", (tmp_path / "index.html").read_text("utf-8")
    )
    assert "91.0" not in index(rows)


def test_other_metrics_appear_when_accuracy_flatters(index):
    words = index([run("erm", "<i>", 0, 97, balanced_accuracy=50, auc=55)])
    assert re.search("Accuracy.*97.0.*Balanced accuracy.*50.0.*AUC.*55.0", words)
    assert "Method &lt;i&gt; Seeds" in words


def test_a_warning_does_not_say_where_any_file_lies():
    text = "Cannot read /mnt/clinic/dog/x.jpg: see https://example.org/a/b/c, and a/b/c/d."
    assert printed.shown(text, "stderr") == text.replace("/mnt/clinic", "…")
