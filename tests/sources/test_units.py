"""No group and no set of near-copies is on both sides of a score."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from samples import draw, scene, small, unzip

from dgutils import Study, load_domains
from dgutils.data import copies

CHANGES = {
    "same": lambda image: image,
    "darker": lambda image: image.point(lambda value: 0.5 * value),
    "gamma": lambda image: image.point(lambda value: 255 * (value / 255) ** 1.6),
    "smaller": lambda image: image.resize((30, 30)),
    "mirrored": ImageOps.mirror,
    "trimmed": lambda image: image.crop((1, 0, 48, 47)),
}


def put(image, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file, quality=80)


def patients(root, shared):
    """Forty patients with two unlike images at each site that they visit."""
    random, lines = np.random.default_rng(0), ["path,label,domain,patient_id"]
    for patient in range(40):
        for site in "aabb" if patient < shared else "ab"[patient // 2 % 2] * 2:
            put(scene(random), root / (name := f"{len(lines)}.png"))
            lines.append(f"{name},{'xy'[patient % 2]},{site},p{patient}")
    (root / "list.csv").write_text("\n".join(lines))
    return root / "list.csv"


def assert_apart(study, target, units):
    sources, scored = study.sources(target), study.run("erm", target).arrays["target_rows"]
    parts = [set(units[rows]) for rows in (sources.train.rows, sources.validation.rows, scored)]
    assert all(parts) and sum(map(len, parts)) == len(set().union(*parts))
    return len(scored)


def test_near_copies_are_one_unit_and_other_images_are_not(tmp_path):
    random = np.random.default_rng(0)
    for number in range(40):
        image = scene(random)
        for name, change in CHANGES.items():
            domain = "b" if number < 5 and name == "gamma" else "ab"[number // 20]
            put(change(image), tmp_path / domain / "xy"[number % 2] / f"{name}-{number}.jpg")
    study = small(tmp_path, image_limit=None)
    originals = np.array([int(path[:-4].rpartition("-")[2]) for path in study.data.paths])
    assert len(set(zip(study.data.units, originals, strict=True))) == len(set(study.data.units))
    assert len(set(study.data.units)) == 40
    assert assert_apart(study, "b", study.data.units) == 125


@pytest.mark.parametrize(("shared", "scored"), [(6, 44), (40, 40)])
def test_a_patient_at_two_sites_is_on_one_side(tmp_path, shared, scored):
    study = small(patients(tmp_path, shared))
    assert assert_apart(study, "a", study.data.groups) == scored


def test_a_run_that_hides_images_has_an_id_of_its_own(tmp_path, pictures):
    assert "split" in small(patients(tmp_path, 6))._spec("erm", "a", 0).identity
    for data in (patients(tmp_path, 0), pictures):
        assert "split" not in small(data)._spec("erm", "a", 0).identity


def test_drawn_classes_and_blank_images_are_no_copies(tmp_path):
    for file in draw(tmp_path / "drawn", each=3).glob("*/*/*.png"):
        put(Image.open(tmp_path / "drawn" / "a" / file.parent.name / "0.png").copy(), file)
    assert not load_domains(tmp_path / "drawn", 32).near_copies.size
    blank = copies.signatures(np.full((3, 32, 32, 3), 9, np.uint8))
    assert not copies.near_pairs(blank).size


def test_copies_are_found_among_more_images_than_are_compared_at_once(monkeypatch):
    monkeypatch.setattr(copies, "LARGEST_PART", 200)
    random = np.random.default_rng(0)
    vectors = np.tile(random.normal(size=(800, 64)), (2, 1)) + 0.1 * random.normal(size=(1600, 64))
    first, second = copies.near_pairs(vectors)
    assert set(second - first) == {800} and len(first) > 0.97 * 800


def test_a_limit_on_images_keeps_the_classes_shares(tmp_path):
    draw(draw(tmp_path, "ab", ["common"], each=90), "ab", ["common", "rare"], each=10)
    study = small(tmp_path, image_limit=50)
    assert np.bincount(study.images("a").labels).tolist() == [45, 5]
    assert study.run("erm", "a").record["identity"]["split"]


def test_a_benchmark_keeps_its_protocol_under_any_name(tmp_path):
    unzip("office31.zip", tmp_path)
    study = Study((tmp_path / "Office-31").rename(tmp_path / "mine"), "small-cnn")
    assert copies.near_pairs(study.data.signatures).size and not study.data.near_copies.size
    assert "split" not in study._spec("erm", "dslr", 0).identity
