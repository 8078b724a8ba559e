"""`dgutils check`: nothing is dropped, changed or misnamed in silence."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import draw

from dgutils import load_domains
from dgutils.cli import main
from dgutils.data.audit import audit


def audited(source):
    return audit(load_domains(source, 8, skip_unreadable=True))


def concerns(source):
    return "\n".join(audited(source).concerns())


def listed(root, header="path,label,domain", more=""):
    files = sorted(root.glob("*/*/*.png"))
    rows = [f"{f.relative_to(root)},{f.parent.name},{f.parts[-3]}{more}" for f in files]
    (root / "list.csv").write_text("\n".join([header, *rows]))
    return root / "list.csv"


@pytest.mark.slow
def test_check_finds_each_kind_of_trouble(tmp_path, capsys):
    root = draw(tmp_path / "images", "ab", each=4)
    shutil.rmtree(root / "b" / "dots")
    shutil.copy(root / "a/across/0.png", root / "b/across/copy.png")
    Image.open(root / "a/down/0.png").save(root / "a/dots/resaved.bmp")
    (root / "a/down/empty.jpg").touch()
    assert main(["check", str(root), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["counts"]["b"] == {"across": 5, "dots": 0, "down": 4}
    assert found["missing_classes"] == {"b": ["dots"]}
    assert found["label_shift"][0]["shift"] == pytest.approx(5 / 13)
    assert list(found["unreadable"]) == [str(root / "a/down/empty.jpg")]
    for kind, names in {
        "domains": ["a/across/0.png", "b/across/copy.png"],
        "labels": ["a/dots/resaved.bmp", "a/down/0.png"],
    }.items():
        assert found[f"duplicates_across_{kind}"] == [[str(root / name) for name in names]]
    assert found["deploy_seconds"] > 0


def test_check_also_audits_data_that_is_too_small_to_train_on(tmp_path, capsys):
    assert main(["check", str(draw(tmp_path, "ab", each=1))]) == 0
    assert "6 images" in capsys.readouterr().out


def test_the_audit_finds_a_group_in_two_domains(tmp_path):
    files = sorted(draw(tmp_path, "ab", each=1).glob("*/*/*.png"))
    groups = ["007", "7", "NA", "007", "x", "y"]
    rows = [f"{f},{f.parent.name},{f.parts[-3]},{g}" for f, g in zip(files, groups, strict=True)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,domain,group", *rows]))
    found = audit(load_domains(tmp_path / "list.csv", 8))
    assert found.groups_across_domains == [[str(files[0]), str(files[3])]]


def test_clean_data_is_of_no_concern(tmp_path):
    root = draw(tmp_path, "ab", each=25)
    for name in ("README.md", "a/.DS_Store", "a/dots/Thumbs.db", "a/dots/0.json"):
        (root / name).write_text("{}")
    assert concerns(root) == concerns(listed(root)) == ""


def test_everything_under_the_root_is_accounted_for(tmp_path, capsys):
    root = draw(tmp_path / "photos", "ab", each=2)
    for name in ["top.png", "a/dots/.hidden.png", ".git/x/y.png", "a/dots/train/0.png"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / "a/dots/0.png", root / name)
    for name in ["a/down/scan.nii.gz", "a/down/cut.jpg", "a/pdf/1.pdf", "c/dots/1.npy", "NOTES"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("other")
    (root / "d.zip").write_text("PK")
    (root / "b/empty").mkdir()
    (root / "b/loop").symlink_to(root)
    (root / "unmounted").symlink_to(tmp_path / "gone")
    listed(root)
    data = load_domains(root, 8, skip_unreadable=True)
    found = audit(data)
    named = [Path(path) for path in (*data.paths, *found.unreadable, *found.ignored)]
    for path in root.rglob("*"):
        if path.is_symlink() or not path.is_dir() or not any(path.iterdir()):
            assert sum(path.is_relative_to(name) for name in named) == 1, path
    said = "\n".join(found.concerns())
    for name in [
        "top.png",
        "scan.nii.gz",
        "cut.jpg",
        "c/, a/pdf/",
        "unmounted",
        "list.csv",
        "d.zip",
    ]:
        assert name in said
    assert str(tmp_path) not in said and "NOTES" not in said
    assert main(["check", str(root)]) == 0
    assert (
        "Used: 12 images. Unreadable: 1. Ignored files and folders: 13" in capsys.readouterr().out
    )


def test_images_that_a_manifest_leaves_out_are_named(tmp_path):
    file = listed(draw(tmp_path, "ab", each=2))
    shutil.copy(tmp_path / "a/dots/0.png", tmp_path / "a/dots/late.png")
    assert "the manifest does not list (1): a/dots/late.png." in concerns(file)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("A", "a", "count as one name: 'A' and 'a'"),
        ("healthy", "helthy", "different names: 'healthy' and 'helthy'"),
        ("sea lion", "sea_lion", "different names"),
        ("grade1", "grade2", None),
        ("-1", "1", None),
    ],
)
def test_labels_as_people_type_them_get_a_concern(tmp_path, first, second, expected):
    file = listed(draw(tmp_path, "ab", each=2))
    file.write_text(
        file.read_text().replace(",dots", f",{second}", 1).replace(",dots", f",{first}")
    )
    assert expected in concerns(file) if expected else "name" not in concerns(file)


def test_ruined_pixels_are_named_for_what_they_are(tmp_path):
    root = draw(tmp_path, "ab", each=1)
    for folder in root.glob("*/*"):
        Image.new("L", (9, 9), 250).save(folder / "white.png")
    Image.fromarray(np.arange(81, dtype=np.uint16).reshape(9, 9)).save(root / "a/dots/deep.png")
    for _ in ("decoded", "cached"):
        assert (
            "blank, or nearly (6)" in concerns(root)
            and "white.png and" not in concerns(root).partition("Copies")[2]
        )
        assert "absolute level (1): a/dots/deep.png" in concerns(root)


def test_a_long_list_of_copies_ends_well(tmp_path):
    for folder in draw(tmp_path, "ab", each=1).glob("*/*"):
        shutil.copy(tmp_path / "a/dots/0.png", folder / "copy.png")
    assert ".png and 4 more." in concerns(tmp_path)
