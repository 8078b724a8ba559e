"""A run's id follows whatever a user's loss reads."""

import runpy

import pytest
import scipy.stats
import torch.nn.functional as F
from samples import small
from tqdm import tqdm

from dgutils import Study, methods
from dgutils.methods.method import cross_entropy

SCRIPT = """
import functools, sys, threading, types
import numpy as np, torch, torch.nn.functional as F
lock = threading.Lock()
{}
def loss(network, batch, settings{}):
    with lock:
        return F.cross_entropy(network(batch.images), batch.labels) * {}
"""
READINGS = {
    "a global": ("w = VALUE", "", "w"),
    "a default": ("", ", w=VALUE", "w"),
    "a keyword": ("", ", *, w=VALUE", "w"),
    "a comprehension": ("w = VALUE", "", "sum(w for _ in range(2))"),
    "a mapping": ("c = {'w': [VALUE], 'names': {'a', 'b'}}", "", "c['w'][0]"),
    "an object": ("c = types.SimpleNamespace(w=VALUE, lock=lock)", "", "c.w"),
    "a class": ("class C:\n    w = VALUE", "", "C.w"),
    "a method": ("class C:\n    def w(self): return VALUE\nc = C()", "", "c.w()"),
    "a tensor": ("w = torch.tensor([VALUE]).bfloat16()", "", "w"),
    "an array": ("w = np.full(3, VALUE)", "", "w[0]"),
    "a layer": ("f = torch.nn.Dropout(VALUE / 4)", "", "f(torch.ones(()))"),
    "a helper's global": ("w = VALUE\ndef f(n): return f(n - 1) if n else w", "", "f(1)"),
    "a helper's code": ("def f(): return VALUE", "", "f()"),
    "a helper's closure": ("f = (lambda w: lambda: w)(VALUE)", "", "f()"),
    "a cached helper": (
        "def g():\n  @functools.cache\n  def f(): return VALUE\n  return f\nf = g()",
        "",
        "f()",
    ),
    "a function's attribute": ("def f(): pass\nf.w = VALUE", "", "f.w"),
    "a read-only mapping": ("c = types.MappingProxyType({'w': VALUE})", "", "c['w']"),
    "a sparse tensor": ("w = torch.tensor([0, VALUE]).to_sparse()", "", "w.sum()"),
    "a mapped file": (
        "np.save(__file__, [VALUE]); w = np.load(__file__ + '.npy', 'r')",
        "",
        "w[0]",
    ),
    "an import inside": (
        "m = sys.modules['mine'] = types.ModuleType('mine'); m.w = VALUE\n"
        "def f():\n  import mine\n  return mine.w",
        "",
        "f()",
    ),
    "a module": ("m = types.ModuleType('mine'); m.w = VALUE", "", "m.w"),
    "a library's function": ("f = [torch.sin, torch.cos][VALUE - 1]", "", "f(torch.ones(()))"),
}


def run_id(study, name="mine"):
    return study._spec(name, "c", 0).folder.name


@pytest.mark.parametrize("reading", READINGS)
def test_the_id_changes_with_the_value_and_only_with_it(pictures, tmp_path, reading):
    before, argument, factor = READINGS[reading]
    study, ids = small(pictures), []
    for index, value in enumerate([1, 2, 1]):
        text = SCRIPT.format(before, argument.replace("VALUE", "value"), factor)
        (file := tmp_path / f"{index}.py").write_text(text.replace("VALUE", str(value)))
        methods.register("mine", runpy.run_path(str(file), {"value": value})["loss"])
        ids.append(run_id(study))
    assert ids[0] == ids[2] != ids[1]


def test_a_value_that_changes_after_registering_trains_again_and_shows_in_the_table(pictures):
    def loss(network, batch, settings):
        return F.cross_entropy(network(batch.images), batch.labels, label_smoothing=share)

    methods.register("mine", loss)
    study, rows = Study(pictures, "small-cnn", "smoke", "mine", "c"), []
    for share in (0.0, 0.5):  # noqa: B007
        rows.append(study.compare().iloc[0])
    assert [row["variant"] for row in rows] == ["share=0.0", "share=0.5"]
    assert rows[0]["run_id"] != rows[1]["run_id"]


def test_what_a_loss_logs_does_not_train_it_again(pictures):
    log, calls = [], 0

    def loss(network, batch, settings):
        nonlocal calls
        calls += 1
        log.append(batch.labels)
        return F.cross_entropy(network(batch.images), batch.labels)

    methods.register("mine", loss)
    study = small(pictures)
    expected = run_id(study)
    assert "calls" not in study._spec("mine", "c", 0).variant
    study.compare(["mine"])
    assert study.run("mine", "c").id == expected and calls == len(log) == 3 * 14


def test_two_losses_may_log_to_one_list(pictures):
    study, log = small(pictures), []

    def loss(network, batch, settings):
        log.append(batch.progress)
        return F.cross_entropy(network(batch.images), batch.labels)

    def other(network, batch, settings):
        log.append(None)
        return F.cross_entropy(network(batch.images), batch.labels)

    methods.register("first", loss)
    methods.register("second", other)
    ids = [study.run(name, "c").id for name in ("first", "second") * 2]
    assert ids[:2] == ids[2:] and len(log) == 2 * 14


def test_chance_and_progress_bars_stay_out_of_the_id(pictures):
    draw, bar, study = scipy.stats.beta(0.2, 0.2), tqdm(disable=True), small(pictures)
    methods.register("mine", lambda *_: (draw.rvs(), bar.update(), study.data.class_names))
    before = run_id(study)
    bar.n = draw.rvs()
    assert run_id(study) == before


def test_a_loss_that_reads_only_libraries_is_known_by_its_source_alone(pictures):
    methods.register("mine", cross_entropy)
    assert "loss_inputs" not in small(pictures).run("mine", "c").record["identity"]
