"""A run's id follows whatever a user's loss reads."""

import runpy

import pytest
import torch.nn.functional as F
from samples import small

from dgutils import Study, methods
from dgutils.methods.method import cross_entropy

SCRIPT = """
import threading, types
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
        methods.register("mine", runpy.run_path(file, {"value": value})["loss"])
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
    study.compare(["mine"])
    assert study.run("mine", "c").id == expected and calls == len(log) == 3 * 14


def test_a_loss_that_reads_only_libraries_is_known_by_its_source_alone(pictures):
    methods.register("mine", cross_entropy)
    assert "loss_inputs" not in small(pictures).run("mine", "c").record["identity"]
