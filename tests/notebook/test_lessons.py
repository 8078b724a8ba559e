"""What a reader does to a lesson: changing a constant, editing a loss, answering an exercise."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from samples import same_weights, small

from dgutils import Study, UserError, notebook
from dgutils.batch.notebook_files import SHIPPED
from dgutils.data import progress
from dgutils.data.results import OUT_VARIABLE


@pytest.mark.parametrize(
    ("name", "method", "constant", "in_the_loss"),
    [
        ("03_dascl", "dascl", ("temperature", 0.07, 0.5), (".sum() / len(labels)", ".mean()")),
        (
            "04_ddmn",
            "ddmn",
            ("pairwise_temperature", '"auto"', 0.1),
            ("its(logits,", "its(logits - 1,"),
        ),
        ("05_vae_nns", "gnndm", ("latent_size", 32, 8), ("s).square().sum(", "s).abs().sum(")),
    ],
)
@pytest.mark.slow
def test_a_changed_constant_and_loss_give_a_new_result_that_names_them(
    name, method, constant, in_the_loss, pictures, tmp_path, monkeypatch, capsys
):
    key, usual, value = constant
    edits = [(f"\n{key} = {usual}", f"\n{key} = {value}"), in_the_loss]
    edits += [
        ('data = "digits"', f"data = {str(pictures)!r}"),
        ('"auto"\nprofile = "laptop"', '"small-cnn"\nprofile = "smoke"'),
    ]
    text = (SHIPPED / f"{name}.py").read_text("utf-8").replace('targets = "all"', 'targets = "a"')
    for old, new in edits:
        assert text.count(old) == 1
        text = text.replace(old, new)
    (file := tmp_path / "edited.py").write_text(text, "utf-8")
    monkeypatch.setenv(OUT_VARIABLE, str(tmp_path))
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    monkeypatch.setattr(notebook, "control", lambda *_, **__: None)  # the tour draws these
    with plt.rc_context():
        exec(compile(text, file, "exec"), page := {"__name__": "__main__"})
    assert f"changed recipe: {key} = {value} and your own loss for" in capsys.readouterr().out
    library = Study(pictures, "small-cnn", "smoke")
    runs = page["study"].run(method, "a"), library.run(method, "a", **{key: value})
    assert getattr(runs[0].settings, key) == value
    assert not same_weights(*(run.network() for run in runs))


COPY = """
def pairwise_loss(features, labels, temperature):
    logits = cosine_matrix(features) / temperature  # a comment changes nothing
    same = (labels[:, None] == labels).to(logits.dtype)
    return F.binary_cross_entropy_with_logits(logits, same)

def mine(network, batch, settings):
    features = network.features(batch.images)
    return pairwise_loss(features, batch.labels, settings.pairwise_temperature)
"""


def test_only_the_librarys_own_code_shares_its_runs(pictures, tmp_path):
    page = {"__name__": "__main__"}

    def run_cell(text):
        (file := tmp_path / f"{len(list(tmp_path.iterdir()))}.py").write_text(text)
        exec(compile(text, file, "exec"), page)

    run_cell("import torch.nn.functional as F\nfrom dgutils.losses import cosine_matrix" + COPY)
    study, usual = (small(pictures, policy="none") for _ in range(2))
    study.use_loss(page["mine"], "ddmn")
    ids = [study.run("ddmn", "a").id]
    assert ids == [usual.run("ddmn", "a").id] and not study.edited()
    # What the loss calls is edited, and neither the loss's own cell nor `use_loss` is run again.
    for factor in (2, 3):
        run_cell(f"def cosine_matrix(f):\n    return {factor} * f @ f.T")
        [row] = study.compare(["ddmn"]).query("target == 'a'").to_dict("records")
        assert "loss=edited" in row["variant"] and study.edited() == ["ddmn"]
        ids.append(row["run_id"])
    assert len(set(ids)) == 3


def test_a_constant_counts_only_once_it_is_changed():
    assert notebook.with_constants("{lr: 0.5}", temperature=0.07) == {"lr": 0.5}
    assert notebook.with_constants({"temperature": 1}, temperature=0.07) == {"temperature": 1}
    assert notebook.with_constants({"temperature": 1}, temperature=1) == {"temperature": 1}
    with pytest.raises(UserError, match="temperature is 2, but 1 in settings"):
        notebook.with_constants({"temperature": 1}, temperature=2)


@pytest.mark.parametrize(
    ("answer", "expected", "note"),
    [
        (..., lambda _: 1 / 0, "Not tried"),
        (torch.tensor(1.0001, requires_grad=True), 1.0, "right"),
        ([1, 2], np.array([1, 2]), "right"),
        ([1.0, 1.0], 1.0, "Not yet. Hint"),
        (None, 1.0, "Not yet. Hint"),
        ("one", lambda answer: answer["hue"], "Not yet. Hint"),
    ],
)
def test_any_answer_gets_a_note_and_no_error(answer, expected, note, capsys):
    assert notebook.check(answer, expected, "Hint") is (note == "right")
    assert note in capsys.readouterr().out


def test_a_long_cell_counts_its_runs_and_stops_counting_after_an_error(pictures, new_home, capsys):
    new_home()
    small(pictures, steps=2).compare()
    assert "run 3 of 3: erm → c" in capsys.readouterr().err
    with pytest.raises(UserError):
        small(pictures).compare(["no such method"])
    assert progress.bar(desc="alone").desc == "alone"
