"""What the library does on CUDA and MPS, as far as a pretend GPU can tell."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pretend_gpu import pretending
from samples import same_weights, small

from dgutils import augment, bad_data, load_model, methods
from dgutils.methods import BUILT_IN
from dgutils.methods.method import cross_entropy
from dgutils.model import adapt, assess, try_adapting
from dgutils.network import Network
from dgutils.settings import Settings
from dgutils.sources import images
from dgutils.training import checkpoint, feeding, fit

pytestmark = pytest.mark.filterwarnings("ignore:.*look unlike every source domain")

KINDS = ["cuda", "mps"]
EVERY_OPERATION = {name: (each.magnitudes[0], 0.5) for name, each in augment.OPERATIONS.items()}
# Within one epoch, so that no step has a reason to wait.
BRIEF = {"steps": 4, "evaluations": 1, "projection_steps": 4, "policy": EVERY_OPERATION}


@pytest.fixture(autouse=True)
def empty_store(pictures, trained_weights, new_store):
    """A run's id leaves out the device, so a stored one would stand in."""


def on_gpu(pictures, **settings):
    return small(pictures, device="auto", precision="auto", **settings)


@pytest.mark.parametrize("frozen", [False, True], ids=["fine-tuned", "frozen"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", BUILT_IN)
@pytest.mark.slow
def test_a_method_trains_exports_and_predicts(
    pictures, trained_weights, tmp_path, method, kind, frozen
):
    settings = {"weights": trained_weights, "frozen": frozen, "views": 1, "start_size": 20}
    with pretending(kind) as gpu:
        study = on_gpu(pictures, **BRIEF, **settings)
        if obstacle := study.obstacle(method):
            pytest.skip(obstacle)
        run = study.run(method, "c")
        folder = study.export(method, tmp_path / "model", "c")
        there = load_model(folder).predict(pictures / "c")
    assert run.record["device"] == {"cuda": "pretend (bfloat16)", "mps": "mps (float32)"}[kind]
    assert len(gpu.steps) >= 1 and (kind == "mps" or not gpu.waits_between_steps())
    here = load_model(folder, "cpu").predict(pictures / "c")
    assert np.median(abs(here.filter(like="p_") - there.filter(like="p_"))) < 1e-3


@pytest.mark.parametrize("frozen", [False, True], ids=["fine-tuned", "frozen"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_the_realism_test_finds_what_it_does_on_a_cpu(
    pictures, trained_weights, new_home, kind, frozen
):
    settings = {"weights": trained_weights, "frozen": frozen, "views": 1}
    with pretending(kind):
        there = on_gpu(pictures, **settings).derivation("c")
    new_home()
    here = small(pictures, **settings).derivation("c")
    assert there.policies.keys() == here.policies.keys()
    assert abs(there.sweeps["drop"] - here.sweeps["drop"]).mean() < 2


@pytest.mark.parametrize(("method", "frozen"), [("gnndm", False), ("erm", True)])
@pytest.mark.slow
def test_a_model_is_calibrated_assessed_and_adapted(
    pictures, trained_weights, tmp_path, method, frozen
):
    with pretending("cuda"):
        study = on_gpu(pictures, **BRIEF, weights=trained_weights, frozen=frozen, views=1)
        study.methods = (method,)
        rehearsal = study.rehearse(most_folds=2)
        assert len(bad_data.suspects(study, rehearsal, method).labels) < 180
        folder = study.export(method, tmp_path / "model", rehearsal=rehearsal)
        site = assess(load_model(folder), pictures / "c")
        assert len(try_adapting(site)) == 4 and len(site.nearest(0)) == 4
        there = adapt(site, tmp_path / "new").predict(pictures / "c")
    here = load_model(tmp_path / "new", "cpu").predict(pictures / "c")
    assert np.median(abs(here.filter(like="p_") - there.filter(like="p_"))) < 1e-3


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "lars"])
def test_an_old_card_with_little_memory_does_not_wait_either(pictures, optimizer):
    with pretending("cuda", bfloat16=False, free_bytes=0) as gpu:
        run = on_gpu(pictures, **BRIEF, optimizer=optimizer).run("erm", "c")
    assert run.record["device"] == "pretend (float16)"
    assert [len(steps) for steps in gpu.steps.values()] == [4]
    assert not gpu.waits_between_steps()


def test_a_tensor_left_on_the_cpu_is_caught(pictures, monkeypatch):
    monkeypatch.setattr(augment.transforms, "sent", lambda values, *_: values)
    with pretending("cuda"), pytest.raises(RuntimeError, match="same device"):
        on_gpu(pictures, **BRIEF).run("erm", "c")


def test_a_wait_at_each_step_is_caught(pictures):
    def weighted(network, batch, settings):
        weights = torch.ones(3).to(network.device)
        return F.cross_entropy(network(batch.images), batch.labels, weights)

    methods.register("weighted", weighted)
    with pretending("cuda") as gpu:
        on_gpu(pictures, **BRIEF).run("weighted", "c")
    assert gpu.waits_between_steps() == {f"{__name__}:{weighted.__code__.co_firstlineno + 1}"}


def test_what_mps_gets_wrong_is_caught(pictures, monkeypatch):
    monkeypatch.setattr(feeding, "sent", lambda values, to: values.to(to, non_blocking=True))
    with pretending("mps"):
        with pytest.raises(RuntimeError, match="non-blocking"):
            on_gpu(pictures, **BRIEF).run("erm", "c")
        maps = torch.ones(2, 3, 5, 5, device="mps")
        with pytest.raises(RuntimeError, match="channels last"):
            maps.contiguous(memory_format=torch.channels_last).relu()
        with pytest.raises(RuntimeError, match="divide"):
            F.adaptive_avg_pool2d(maps, 4)
        with pytest.raises(TypeError, match="float64"):
            maps.double()


@pytest.mark.parametrize(
    ("backbone", "size"),
    [("small-cnn", 20), ("small-cnn", 48), pytest.param("alexnet", 160, marks=pytest.mark.slow)],
)
@torch.no_grad()
def test_mps_pools_any_size_as_a_cpu_does(backbone, size):
    network = Network(Settings(backbone=backbone, size=size), 2).eval()
    expected = network.features(batch := torch.rand(2, 3, size, size))
    with pretending("mps") as gpu:
        found = network.place(gpu.device).features(batch.to(gpu.device)).cpu()
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_images_go_to_cuda_in_pieces(pictures, monkeypatch):
    train, piece = small(pictures).sources("c").train, 7 * 32 * 32 * 3
    monkeypatch.setattr(images, "BYTES_AT_ONCE", piece)
    with pretending("cuda") as gpu:
        resident = train.resident_on(gpu.device)
        assert max(gpu.uploads) == piece and sum(gpu.uploads) == len(train) * piece / 7
        assert torch.equal(resident.batch(device=gpu.device).cpu(), train.batch())


def flags():
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    owners = torch.backends, cudnn, cudnn.conv, matmul
    return cudnn.benchmark, cudnn.deterministic, *(owner.fp32_precision for owner in owners)


@pytest.mark.parametrize("tuned_by_the_user", [False, True])
def test_cuda_keeps_to_float32_and_leaves_the_flags_as_they_were(
    pictures, tmp_path, monkeypatch, tuned_by_the_user
):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", tuned_by_the_user)
    if tuned_by_the_user:
        monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    before = flags()
    with pretending("cuda") as gpu:
        study = small(pictures, device="cuda", **BRIEF)
        gpu.convolutions.clear()  # of trying the device
        load_model(study.export("erm", tmp_path / "model")).predict(pictures / "c")
    assert gpu.convolutions == {("float32", True)}
    assert flags() == before


def test_only_altered_images_get_half_precision(pictures):
    with pretending("cuda") as gpu:
        study = on_gpu(pictures)
        for alter, kind in ((None, "float32"), (torch.clone, "half")):
            gpu.convolutions.clear()
            study.untrained().embed(study.images("c"), alter)
            assert gpu.convolutions == {(kind, True)}


def trained_on(machine, pictures, optimizer, file, stop=None):
    """The network, its history and how many steps were taken. "float16" is an old CUDA card."""
    taken = []

    def loss(network, batch, settings):
        if len(taken) == stop:
            raise KeyboardInterrupt
        taken.append(batch.progress)
        return cross_entropy(network, batch, settings)

    def train(device):
        precision = "float32" if device == "cpu" else "auto"
        study = small(pictures, device=device, precision=precision, optimizer=optimizer, steps=8)
        network = study.untrained()
        history = fit(network, study.sources("c"), loss, {}, study.settings, checkpoint=file)
        return network.cpu(), history, len(taken)

    if machine == "cpu":
        return train("cpu")
    with pretending("mps" if machine == "mps" else "cuda", bfloat16=machine != "float16"):
        return train("auto")


@pytest.mark.parametrize(
    ("first", "second", "optimizer"),
    [
        ("cpu", "float16", "lars"),
        ("bfloat16", "float16", "sgd"),
        ("float16", "cpu", "lars"),
        ("float16", "float16", "adamw"),
        ("float16", "mps", "sgd"),
        ("cpu", "mps", "adamw"),
        ("mps", "bfloat16", "adamw"),
        ("mps", "cpu", "sgd"),
        ("mps", "mps", "sgd"),
    ],
)
@pytest.mark.slow
def test_a_run_resumes_on_any_machine(pictures, tmp_path, monkeypatch, first, second, optimizer):
    monkeypatch.setattr(checkpoint, "SHARE_OF_TIME", 1e9)
    with pytest.raises(KeyboardInterrupt):
        trained_on(first, pictures, optimizer, tmp_path / "checkpoint.pt", stop=6)
    network, history, taken = trained_on(second, pictures, optimizer, tmp_path / "checkpoint.pt")
    whole, expected, _ = trained_on(second, pictures, optimizer, None)
    assert taken == 3  # an epoch is five steps
    assert history.losses == pytest.approx(expected.losses, rel=0.02)
    assert first != second or same_weights(network, whole)
