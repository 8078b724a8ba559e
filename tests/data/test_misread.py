"""Data that is not what it seems is read rightly, or refused by name."""

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from PIL import Image
from samples import draw, scene

from dgutils import UserError, load_domains
from dgutils.data.audit import audit


def listed(root, labels=("rust", "scab"), **columns):
    """Twenty-four images of each label at two sites. Each column is a function of the row."""
    random, lines = np.random.default_rng(0), [",".join(["path,label,domain", *columns])]
    for row in range(24 * len(labels)):
        scene(random).save(root / f"{row}.png")
        cells = [f"{row}.png", f'"{labels[row // 24]}"', "ns"[row % 24 // 12]]
        lines.append(",".join([*cells, *(str(cell(row)) for cell in columns.values())]))
    (root / "list.csv").write_text("\n".join(lines))
    return root / "list.csv"


def by_threes(row):
    return row // 3


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, by_threes) for name in ("patient_id", "Patient ID", "MRN", "CowID", "tile")),
        ("mouse", lambda row: f"m{row % 24 // 2}"),  # each has both labels, at one site
        ("scaffold_id", lambda row: row % 24 // 2),
        *((name, lambda row: row % 5) for name in ("slide", "PatientGUID", "anon_patient")),
        ("patient_id", int),
    ],
)
def test_a_column_that_says_what_images_share_is_the_group(tmp_path, name, cell):
    others = {"patient_age": lambda row: row % 11, "sex": lambda row: "mf"[row % 2]}
    others |= {"image_id": int, "camera_id": lambda row: row % 3, "fold": lambda row: row // 4}
    others |= {"slice_number": lambda row: row % 8, "iso": lambda row: f"ISO{row % 9}"}
    others |= {"study": lambda row: row % 24 // 12, "breed": lambda row: row // 2}
    file = listed(tmp_path, **{name: cell}, **others)
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(file), tmp_path / "list.parquet")
    found = [load_domains(source, 16) for source in (file, tmp_path / "list.parquet")]
    expected = load_domains(listed(tmp_path, group=cell, **others), 16)
    assert [(data.group_column, data.fingerprint) for data in found] == [
        (name, expected.fingerprint)
    ] * 2
    assert f"Images with the same {name} are kept together." in audit(found[0]).accounts()
    assert load_domains(listed(tmp_path, **others), 16).groups is None


def test_where_several_columns_could_be_the_group_the_user_is_asked(tmp_path):
    with pytest.raises(UserError, match="'patient', 'study_id' could each.*'group'"):
        load_domains(listed(tmp_path, patient=lambda row: row // 6, study_id=by_threes), 16)
    same = listed(tmp_path, patient=by_threes, patient_name=lambda row: f"n{99 - row // 3}")
    assert load_domains(same, 16).group_column == "patient"


def test_images_of_unknown_patients_are_not_one_patient(tmp_path):
    file = listed(tmp_path, patient=lambda row: ("", "NA", "p1", "p2")[row % 4])
    assert sorted(np.bincount(load_domains(file, 16).groups)) == [1] * 24 + [12, 12]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        *((("rust", "scab", cell), "several labels") for cell in ("rust|scab", "mould;scab")),
        *((("rust", "scab", cell), "several labels") for cell in ("scab, rust", "rust scab")),
        (("['rust']", "['rust', 'scab']"), "several labels"),
        *((("rust", "scab", cell), "no label") for cell in ("NA", "?", "nan", "None", "#N/A")),
        (("0", "1", "-1"), "no label"),
        (("0.0", "0.333", "1.0"), "probability"),
        (("0", "1", "1.0"), "also written as 1"),
    ],
)
def test_a_cell_that_is_not_one_class_is_refused(tmp_path, labels, message):
    with pytest.raises(UserError, match=rf"list.csv, line \d+: the label .*{message}"):
        load_domains(listed(tmp_path, labels), 16)


@pytest.mark.parametrize(
    "labels",
    [("-1", "1"), ("0.0", "1.0"), ("0", "0.5", "2"), ("None", "Mild"), ("dog", "hot dog")],
)
def test_classes_that_only_look_odd_are_read(tmp_path, labels):
    assert set(load_domains(listed(tmp_path, labels), 16).class_names) == set(labels)


@pytest.mark.parametrize(
    ("domains", "classes", "message"),
    [
        (["train", "valid", "test"], "xy", "test, train, valid are splits"),
        (["seg_train", "Test Set"], "xy", "are splits"),
        (["north_train", "north_test", "south"], "xy", "north_test, north_train are splits"),
        ("ab", ["train", "valid", "test"], "test, train, valid have no class folder"),
        ("ab", ["dog", "unlabeled"], "unlabeled have no class folder"),
        ("ab", ["patient_1", "patient_2"], "named like patients"),
    ],
)
def test_folders_that_are_not_domains_or_classes_are_refused(tmp_path, domains, classes, message):
    with pytest.raises(UserError, match=message):
        load_domains(draw(tmp_path, domains, classes, each=1), 16)


def test_folders_that_no_two_domains_share_are_not_classes(tmp_path):
    with pytest.raises(UserError, match="No class occurs in two domains"):
        load_domains(draw(draw(tmp_path, "a", "uv", each=1), "b", "xy", each=1), 16)


@pytest.mark.parametrize(
    "name",
    [
        "{d}/{c}/{n}_mask.jpg",
        "{d}/{c}/mask_{n}.png",
        "{d}/{c}/{n}Mask.png",
        "{d}/{c}/{n}.bmp",
        "{d}/{c}/masks/{n}.png",
        "{d}/{c}_gt/{n}.png",
    ],
)
def test_masks_are_left_out_and_accounted_for(tmp_path, name):
    expected = load_domains(draw(tmp_path, "ab", each=2), 16)
    for file in list(tmp_path.glob("*/*/*.png")):
        mask = tmp_path / name.format(d=file.parts[-3], c=file.parts[-2], n=file.stem)
        mask.parent.mkdir(exist_ok=True)
        Image.fromarray(np.tile(np.arange(32) < 16, (32, 1))).save(mask)
    found = load_domains(tmp_path, 16)
    assert found.fingerprint == expected.fingerprint and len(audit(found).ignored) in (6, 12)


def test_a_manifest_that_lists_masks_is_refused_and_a_class_may_be_called_mask(tmp_path):
    assert len(load_domains(draw(tmp_path / "faces", "ab", ["face", "face_mask"], 2)).paths) == 8
    file = listed(tmp_path)
    file.write_text(file.read_text() + "\n0_mask.png,rust,n")
    scene(np.random.default_rng(1)).save(tmp_path / "0_mask.png")  # a photograph, of a mask
    assert len(load_domains(file, 16).paths) == 49
    Image.new("1", (8, 8)).save(tmp_path / "0_mask.png")
    with pytest.raises(UserError, match="masks as images, such as 0_mask.png"):
        load_domains(file, 16)


def test_drawings_are_no_masks_whatever_the_datas_folder_is_called(tmp_path):
    root = draw(tmp_path / "my_labels", "ab", each=2)
    for file in root.glob("b/*/*"):
        Image.open(file).convert("1").save(file)
    assert len(load_domains(root, 16).paths) == 12


def test_split_lists_may_hold_absolute_paths(tmp_path):
    root = draw(tmp_path / "deep" / "er", ["north", "south"], "xy", each=2)
    (root / "lists").mkdir()
    for site in ("north", "south"):
        lines = (f"{f} {'xy'.index(f.parent.name)}" for f in sorted(root.glob(f"{site}/*/*.png")))
        (root / "lists" / f"{site}.txt").write_text("\n".join(lines))
    assert load_domains(root / "lists", 16).fingerprint == load_domains(root, 16).fingerprint
