"""The three hospitals' label files, in the shapes in which they are distributed."""

import csv
import ntpath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from samples import unzip

from dgutils import UserError, load_domains
from dgutils.cli import main
from dgutils.data import chest

NIH = "Image Index,Finding Labels,Follow-up #,Patient ID,View Position,\n"
CHEXPERT = """Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Cardiomegaly
CheXpert-v1.0-small/train/patient00001/study1/view1_frontal.jpg,Female,68,Frontal,AP,,1.0
CheXpert-v1.0-small/train/patient00001/study1/view2_lateral.jpg,Female,68,Lateral,,,1.0
CheXpert-v1.0-small/train/patient00002/study1/view1_frontal.jpg,Male,41,Frontal,PA,1.0,
CheXpert-v1.0-small/train/patient00003/study1/view1_frontal.jpg,Male,20,Frontal,AP,,-1.0
CheXpert-v1.0-small/train/patient00004/study1/view1_frontal.jpg,Male,33,Frontal,LL,,0.0
CheXpert-v1.0-small/train/patient00005/study1/view1_frontal.jpg,Male,33,Frontal,PA,,0.0
"""
LONG = "3" * 39
PADCHEST = f""",ImageID,ImageDir,PatientID,Report,Projection,Labels
0,a.png,53.0,{LONG},"two,
lines",PA,"['infiltrates', ' cardiomegaly']"
1,b.png,53.0,{LONG}1,,AP_horizontal,['normal']
2,c.png,1.0,7,,L,['cardiomegaly']
3,d.png,1.0,8,,PA,
4,e.png,1.0,9,,UNK,['normal']
5,f.png,1.0,9,,PA,['']
6,g.png,1.0,9,,PA,"['', ' unchanged']"
7,h.png,1.0,9,,PA,['suboptimal study']
"""


def put(path, text=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4)).save(path) if text is None else path.write_bytes(text.encode())
    return path


@pytest.fixture
def hospitals(tmp_path):
    rows = [
        f"{n}.png,{'Mass|Cardiomegaly' if n % 4 == 0 else 'No Finding'},0,{n // 2 + 1:03},PA"
        for n in range(60)
    ]
    for n in range(60):
        put(tmp_path / "nih" / f"images_00{n % 3}" / "images" / f"{n}.png")
    for line in CHEXPERT.splitlines()[1:]:
        put(tmp_path / line.split(",")[0])
    for name in "abcde":
        put(tmp_path / "padchest" / "53" / f"{name}.png")
    return {
        "nih": put(tmp_path / "nih" / "labels.csv", NIH + "\n".join(rows)),
        "chexpert": put(tmp_path / "CheXpert-v1.0-small" / "train.csv", CHEXPERT),
        "padchest": put(tmp_path / "padchest" / "labels.csv", PADCHEST),
    }


def test_only_labelled_frontal_films_are_read(hospitals):
    assert [film[1:] for film in chest.read_chexpert(hospitals["chexpert"])] == [
        ("patient00001", "AP", True),
        ("patient00002", "PA", False),
        ("patient00003", "AP", None),
        ("patient00005", "PA", False),
    ]
    assert list(chest.read_padchest(hospitals["padchest"])) == [
        ("a.png", LONG, "PA", True),
        ("b.png", f"{LONG}1", "AP", False),
    ]


@pytest.mark.parametrize(
    ("rule", "chexpert"), [("skip", (3, 1)), ("positive", (4, 2)), ("negative", (4, 1))]
)
def test_a_manifest_has_a_tenth_positive_and_names_patients(hospitals, tmp_path, rule, chexpert):
    manifest = tmp_path / "lists" / "chest.csv"
    counts = chest.write_manifest(manifest, hospitals, 30, uncertain=rule)
    assert counts == {"chexpert": chexpert, "nih": (30, 3), "padchest": (2, 1)}
    data = load_domains(manifest, 4)
    assert data.class_names == ["cardiomegaly", "no cardiomegaly"]
    assert len(set(data.groups)) < len(data.labels) == 32 + chexpert[0]


def test_images_on_another_drive_are_listed_by_their_whole_path(hospitals, tmp_path, monkeypatch):
    monkeypatch.setattr("os.path.relpath", lambda *_: ntpath.relpath("D:/images", "C:/"))
    chest.write_manifest(tmp_path / "lists" / "chest.csv", hospitals, 30)
    assert len(load_domains(tmp_path / "lists" / "chest.csv", 4).paths) == 35


def test_the_sample_is_seeded_and_overwrites_nothing(hospitals, tmp_path, capsys):
    command = ["chest-manifest", str(tmp_path / "chest.csv"), "--images=20"]
    command += [f"--{name}={file}" for name, file in hospitals.items()]
    assert [main(command), main(command), main([*command, "--seed=1"])] == [0, 0, 2]
    assert "holds something else" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("hospital", "old", "new", "message"),
    [
        ("chexpert", "-1.0", "maybe", "line 5: Cardiomegaly is"),
        ("padchest", LONG, "3.33E+38", "line 2: a spreadsheet rounded"),
        ("padchest", "['normal']\n2", "normal\n2", "line 4: Labels is a list"),
        ("nih", "Patient ID", "Who", "no columns called 'patient id'"),
        ("nih", ".png", ".jpg", "None of the 60 frontal images"),
    ],
)
def test_a_faulty_label_file_is_explained(hospitals, tmp_path, hospital, old, new, message):
    put(hospitals[hospital], hospitals[hospital].read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        chest.write_manifest(tmp_path / "chest.csv", hospitals)


def test_any_way_of_saving_a_label_file_reads_the_same(hospitals, tmp_path):
    rows, saved = list(csv.reader(PADCHEST.splitlines(keepends=True))), tmp_path / "saved.csv"
    expected = list(chest.read_padchest(hospitals["padchest"]))

    @settings(derandomize=True, max_examples=40, deadline=None, database=None)
    @given(
        st.permutations(range(7)),
        st.sampled_from(",;\t"),
        st.sampled_from(["\n", "\r\n"]),
        st.sampled_from(["utf-8", "utf-8-sig"]),
    )
    def check(order, delimiter, newline, encoding):
        with saved.open("w", encoding=encoding, newline="") as file:
            writer = csv.writer(file, delimiter=delimiter, lineterminator=newline)
            writer.writerows([row[at] for at in order] for row in rows)
        assert list(chest.read_padchest(saved)) == expected

    check()


@pytest.mark.slow
def test_both_real_editions_of_the_nih_labels(tmp_path):
    unzip("nih-sample.zip", tmp_path)
    files = sorted(tmp_path.glob("*/*.csv"))
    old, new = (list(chest.read_nih(file)) for file in files)
    assert len(old) == len(new) == 112_120
    assert [sum(film.positive for film in films) for films in (old, new)] == [2772, 2776]
    assert {film.patient for film in old} == {film.patient for film in new}
    counts = chest.write_manifest(tmp_path / "nih.csv", {"nih": files[1]}, by_view=True)
    assert counts == {"nih-AP": (103, 9), "nih-PA": (518, 47)}
