"""Folders, manifests, Parquet, the cache and the built-in data sets."""

import csv
import hashlib
import json
import os
import shutil
import subprocess
import sys
import unicodedata
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFont
from samples import unzip

from dgutils import data
from dgutils.data import cache, digits, domain_names, hub, load_domains, resolve
from dgutils.errors import UserError

ROWS = [(f"{d}/{c}/{i}.png", c, d) for d in ("art", "photo") for c in ("cat", "dog") for i in "01"]
TABLE = "path,label,domain\n" + "".join(",".join(row) + "\n" for row in ROWS)


def put(path, shade=7):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (6, 5), (shade,) * 3).save(path, "PNG")


def tree(root, layout="{d}/{c}/{i}.png"):
    for shade, (path, label, domain) in enumerate(ROWS):
        put(root / layout.format(d=domain, c=label, i=Path(path).stem), shade)
    return root


def load(source, **options):
    return load_domains(source, 4, **options)


def manifest(root, text, name="list.csv"):
    (root / name).write_bytes(text.encode())
    return root / name


def assert_clean(found):
    assert (found.domain_names, found.class_names) == (["art", "photo"], ["cat", "dog"])
    assert found.images[:, 0, 0, 0].tolist() == list(range(8))
    assert found.labels.tolist() == [0, 0, 1, 1] * 2
    assert found.domains.tolist() == [0] * 4 + [1] * 4


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DGUTILS_HOME", str(tmp_path / "home"))
    return tree(tmp_path / "pets")


# Folders


def test_a_clean_folder(root):
    found = load(root)
    assert_clean(found)
    assert found.images.shape == (8, 4, 4, 3) and found.images.dtype == np.uint8
    assert not found.images.flags.writeable
    assert found.labels.dtype == found.domains.dtype == np.int64
    assert found.paths == [str(root / row[0]) for row in ROWS]
    assert (found.name, found.groups, found.generated, found.skipped) == ("pets", None, [], [])
    assert load_domains(root.rename(root.with_name("PACS"))).images.shape[1] == 224
    assert load(root.with_name("PACS")).name == "pacs"


def test_class_indices_are_global_when_a_domain_lacks_a_class(root):
    shutil.rmtree(root / "art/cat")
    assert load(root).labels.tolist() == [1, 1, 0, 0, 1, 1]


def test_case_and_accents_make_one_class(root):
    (root / "art/dog").rename(root / "art/Dog")
    (root / "art/cat").rename(root / "art/café")
    (root / "photo/cat").rename(root / "photo" / unicodedata.normalize("NFD", "café "))
    assert load(root).class_names == ["café", "dog"]
    assert load(root).labels.tolist() == [0, 0, 1, 1] * 2


def test_clutter_is_ignored(root):
    for name in ["art/.ipynb_checkpoints/a.png", "__MACOSX/art/cat/a.png", "figure.png"]:
        put(root / name)
    put(root / "art/cat/@eaDir/0.png/thumb.jpg")
    for name in ["art/cat/._0.jpg", "art/.DS_Store", "art/cat/Thumbs.db", "art/README", "a.md"]:
        (root / name).write_text("not an image")
    (root / "empty").mkdir()
    (root / "art/bird").mkdir()
    (root / "art/loop").symlink_to(root)
    assert_clean(load(root))


@pytest.mark.parametrize(
    "layout",
    [
        "{d}/images/{c}/{i}.png",
        "{d}/RGB/{c}/{i}.png",
        "{d}/{d}/{c}/{i}.png",
        "{d}/{c}/images/{i}.png",
        "archive/kfold/{d}/{c}/{i}.png",
        "train/{d}/{c}/{i}.png",
        "{d}/{c}/写真 {i} é.JPG",
        "{d}/{c}/{i}.jpeg",
        "{d}/{c}/IM000{i}",
    ],
)
def test_other_layouts_give_the_same_data(root, layout):
    found = load(tree(root.with_name("другой набор"), layout))
    assert_clean(found)
    assert found.fingerprint == load(root).fingerprint


@pytest.mark.parametrize("full_names", ["{split}_{i}", "other_{split}_{i}"])
def test_vlcs_has_no_image_twice(root, full_names):
    root, shade = root.with_name("VLCS"), 0
    for domain in ("CALTECH", "SUN"):
        for split in ("train", "crossval", "test"):
            for label in "01":
                put(root / domain / split / label / f"{split}_1.jpg", shade := shade + 1)
                if split != "test":
                    name = full_names.format(split=split, i=1)
                    put(root / domain / "full" / label / f"{name}.jpg", shade)
    found = load(root)
    assert sorted(found.images[:, 0, 0, 0]) == list(range(1, 13))
    assert (found.domain_names, found.class_names) == (["CALTECH", "SUN"], ["0", "1"])


def test_a_domain_or_class_may_be_called_train(root):
    other = root.with_name("other")
    for shade, folder in enumerate(["test/car", "test/images/train", "b/car", "b/train/train"]):
        put(other / folder / "a.png", shade)
    assert load(other).domain_names == ["b", "test"]
    assert load(other).class_names == ["car", "train"]


def test_a_class_called_train_may_lie_in_the_split_called_train(root):
    other = root.with_name("other")
    for shade, parts in enumerate(product("ab", ["train", "test"], ["car", "train"])):
        put(other.joinpath(*parts, "0.png"), shade)
    assert (load(other).class_names, len(load(other).paths)) == (["car", "train"], 8)


def test_linked_domains_are_followed(root):
    (root / "art").rename(root.with_name("elsewhere"))
    (root / "art").symlink_to(root.with_name("elsewhere"))
    assert_clean(load(root))


@pytest.mark.parametrize(
    ("name", "cause"), [("art/stray.png", "no class"), ("art/cat/tabby/a.png", "too deep")]
)
def test_an_image_out_of_place_is_named(root, name, cause):
    put(root / name)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        domain_names(root)


def test_duplicates_are_kept(root):
    shutil.copy(root / "art/cat/0.png", root / "photo/dog/2.png")
    shutil.copy(root / "art/cat/0.png", root / "art/cat/2.png")
    assert len(load(root).paths) == 10


@pytest.mark.parametrize("read", [load, domain_names])
def test_too_little_is_refused_with_what_was_found(root, read):
    with pytest.raises(UserError, match="cat, dog"):
        read(root / "art")
    with pytest.raises(UserError, match="no domain and no class"):
        read(root / "art/cat")
    (root / "nothing").mkdir()
    with pytest.raises(UserError, match="no images"):
        read(root / "nothing")
    with pytest.raises(UserError, match="Domains found: art. Classes found: cat, dog"):
        read(manifest(root, TABLE.replace(",photo", ",art")))
    with pytest.raises(UserError, match="Domains found: art, photo. Classes found: cat\\."):
        read(manifest(root, TABLE.replace(",dog", ",cat")))


def test_unreadable_files_are_all_named_and_skipped_only_on_request(root, tmp_path):
    Image.effect_noise((64, 64), 50).save(root / "whole.jpg")
    bad = {
        "art/cat/cut.jpg": (root / "whole.jpg").read_bytes()[:900],
        "art/dog/empty.png": b"",
        "photo/cat/page.jpg": b"<html>Not found</html>",
        "photo/dog/phone.HEIC": b"\0\0\0\x18ftypheic",
    }
    for name, content in bad.items():
        (root / name).write_bytes(content)
    with pytest.raises(UserError, match="(?s)4 of 12.*" + ".*".join(bad)):
        load(root)
    assert not list((tmp_path / "home").rglob("*.u8"))
    for _ in ("decoded", "cached"):
        found = load(root, skip_unreadable=True)
        assert_clean(found)
        assert found.skipped == [str(root / name) for name in bad]
    with pytest.raises(UserError, match="4 of 12"):
        load(root)


def test_limits(root, monkeypatch):
    for size in (0, 5000, 3.5, "32", True):
        with pytest.raises(UserError, match="image size"):
            load_domains(root, size)
    put(root / "art/bird/0.png")
    monkeypatch.setattr(data, "MAX_CLASSES", 2)
    with pytest.raises(UserError, match="to 2 classes"):
        load(root)
    monkeypatch.setattr("dgutils.data.entries.MAX_ROWS", 7)
    for source in (root, manifest(root, TABLE), write_parquet(root)):
        with pytest.raises(UserError, match="more than 7 images"):
            domain_names(source)


def test_resolve(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    (root.parent / "pacs").mkdir()
    assert [resolve(name) for name in ("pacs", "Digits")] == ["pacs", "digits"]
    assert resolve("./pacs") == str(root.parent / "pacs")
    assert resolve("pets/") == resolve(Path("pets/art/..")) == str(root)
    for typed, meant in [("digts", "digits"), (root / "phto", root / "photo")]:
        with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
            resolve(typed)
    for typed in ("", "x" * 5000, "~nobody-at-all/x"):
        with pytest.raises(UserError, match="Cannot find"):
            resolve(typed)
    with pytest.raises(UserError, match="Unpack"):
        load(manifest(root, "PK", "pets.zip"))


def test_names_come_without_heavy_imports_or_a_cache(root, tmp_path):
    script = (
        "import sys; from dgutils.data import domain_names\n"
        "sources = 'digits', 'pacs', 'office-home', 'camelyon17', sys.argv[1]\n"
        "print([domain_names(source)[-1] for source in sources])\n"
        "print({'torch', 'sklearn', 'pandas', 'pyarrow', 'matplotlib', 'huggingface_hub'}"
        " & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, root], text=True)
    assert output == "['printed', 'sketch', 'Real World', '4', 'photo']\nset()\n"
    assert domain_names(write_parquet(root)) == ["art", "photo"]
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("bare", ["test", "test/images", "test1"])
def test_an_unlabelled_split_is_no_class(root, bare):
    other = tree(
        tree(root.with_name("other"), "{d}/train/{c}/{i}.png"), f"{{d}}/{bare}/{{c}}{{i}}.png"
    )
    with pytest.raises(UserError, match="art/test.*photo/test.* have no class"):
        load(other)


def test_an_unlabelled_split_is_no_domain(root):
    other = tree(tree(root.with_name("other"), "train/{d}/{c}/{i}.png"), "test/{d}/{c}{i}.png")
    with pytest.raises(UserError, match="test/art, test/photo .* have no class"):
        load(other)


@pytest.mark.parametrize(
    ("file", "kind"), [("art/Cat/0.png", "classes"), ("Art/cat/0.png", "domains")]
)
def test_folders_side_by_side_are_not_merged(root, file, kind):
    if (root / file).exists():
        pytest.skip("this file system ignores case")
    put(root / file)
    domain, label, _ = file.split("/")
    for source in (root, manifest(root, f"{TABLE}{file},{label},{domain}")):
        with pytest.raises(UserError, match=f"holds both '[CA].t' and '[ca].t'.*different {kind}"):
            load(source)


def test_deep_folders_and_tangled_links_are_refused(root, tmp_path):
    (deep := tmp_path / "deep").joinpath(*"d" * 40).mkdir(parents=True)
    (tangle := tmp_path / "0").mkdir()
    for level in range(1, 30):  # a billion ways down
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level - 1) / name).symlink_to(tmp_path / str(level))
    for link in range(300):
        (root / f"link{link}").symlink_to(f"link{link + 1}" if link < 299 else "art")
    for source, limit in [(deep, "32 folders deep"), (tangle, "100 ways"), (root, "more links")]:
        with pytest.raises(UserError, match=limit):
            load(source)


# The cache


def test_images_are_decoded_once_wherever_they_lie(root, monkeypatch):
    fingerprint = load_domains(root, 9).fingerprint
    assert load(root).fingerprint == fingerprint
    monkeypatch.setattr(cache, "decode", None)
    copy = shutil.copytree(root, root.with_name("copy"), copy_function=shutil.copy)
    assert load(copy).fingerprint == fingerprint


@pytest.mark.parametrize("settled", [0, cache.SETTLED_NS])
def test_a_change_that_keeps_size_and_time_is_seen(root, monkeypatch, settled):
    monkeypatch.setattr(cache, "SETTLED_NS", settled)
    file = root / "art/cat/0.png"
    Image.new("L", (4, 4), 1).save(file, "BMP")
    load_domains(root, 5)
    before, stat = load(root), file.stat()
    Image.new("L", (4, 4), 99).save(file, "BMP")
    while file.stat().st_ctime_ns == stat.st_ctime_ns:
        file.touch()
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load(root).images[0, 0, 0, 0] == 99
    assert load(root).fingerprint != before.fingerprint


def test_labels_domains_and_groups_change_the_fingerprint(root):
    grouped = TABLE.replace("\n", ",a\n").replace("domain,a", "domain,group")
    texts = [TABLE, TABLE.replace("1.png,cat,art", "1.png,dog,art"), TABLE.replace(",art", ",b")]
    texts += [grouped, grouped.replace("photo,a", "photo,b")]
    assert len({load(manifest(root, text)).fingerprint for text in texts}) == 5


@pytest.mark.parametrize("share", [0, 0.5])
def test_any_cut_file_of_the_cache_is_rebuilt(root, tmp_path, monkeypatch, share):
    monkeypatch.setattr(cache, "SETTLED_NS", 0)
    drawn = [(np.full((32, 32, 3), n, np.uint8), n % 2, "ab"[n // 2]) for n in range(4)]
    monkeypatch.setattr(digits, "_build", lambda: drawn)
    sources = "digits", write_parquet(root)
    expected = [np.array(load(source).images) for source in sources]
    for file in [file for file in (tmp_path / "home/cache").rglob("*") if file.is_file()]:
        if file.exists():
            os.truncate(file, int(share * file.stat().st_size))
            assert all(map(np.array_equal, (load(source).images for source in sources), expected))


def test_runs_on_pixels_that_an_earlier_release_misread_are_not_reused(root):
    values, file = np.float32([[-9999, 0], [1, 2]]), root / "art/cat/z.tif"
    for tags, is_same in [({}, True), ({42113: "-9999"}, False)]:
        Image.fromarray(values).save(file, tiffinfo=tags)
        assert (hashlib.sha256(file.read_bytes()).hexdigest() in load(root).digests) == is_same


def test_a_skipped_file_comes_back_once_it_can_be_read(root, monkeypatch):
    Image.new("L", (20, 20)).save(root / "art/cat/large.png")
    with monkeypatch.context() as patch:
        patch.setattr("dgutils.data.deep_images.MAX_PIXELS", 100)
        assert len(load(root, skip_unreadable=True).skipped) == 1
    assert len(load(root).images) == 9


# Manifests

FORMS = {
    "clean": TABLE,
    "tabs": TABLE.replace(",", "\t"),
    "semicolons": "sep=;\n" + TABLE.replace(",", ";"),
    "mark and CRLF": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "CR": TABLE.replace("\n", "\r"),
    "header": TABLE.replace("path,label,domain", ' Path , "LABEL",Domain\xa0'),
    "padding": TABLE.replace(",", " , "),
    "blank rows": TABLE.replace("\n", "\n\n,,\n"),
    "title": 'Pets; by label, "2024\n\n' + TABLE,
    "extra columns": "".join(f'{i},{x},"a,\nb",\n' for i, x in enumerate(TABLE.split()[1:])).join(
        [",path,label,domain,note,\n", ""]
    ),
    "backslashes": TABLE.replace("/", "\\"),
    "dots": TABLE.replace("art/", "./art/"),
    "joined twice": TABLE + "\ufeff" + TABLE,
    "invisible": TABLE.replace("cat,art", "cat\0,\u200bart").replace("dog,art", "\x1b[1mdog,art"),
    "typed": TABLE.replace("cat,art", "cat.,ａｒｔ"),
    "reversed": "\n".join(TABLE.split()[:1] + TABLE.split()[:0:-1]),
    "Hugging Face": TABLE.replace("path", "file_name") * 2,
    "Keras": TABLE.replace("path,label", "filename,class"),
    "other case": TABLE.replace("art/cat", "Art/CAT").replace(".png", ".PNG"),
    "no extension": TABLE.replace(".png", ""),
    "leading slash": TABLE.replace("art/", "/art/"),
    "single quotes": TABLE.replace("art/cat/0.png", "'art/cat/0.png'"),
    "empty groups": TABLE.replace("domain", "domain,group"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["list.csv", "list.txt"])
def test_manifest_forms_equal_the_folder(root, form, name):
    found = load(manifest(root, FORMS[form], name))
    assert_clean(found)
    assert (found.fingerprint, found.name) == (load(root).fingerprint, "list")


def test_manifest_paths_may_be_absolute_or_accented_otherwise(root):
    (root / "art").rename(root / unicodedata.normalize("NFD", "é"))
    assert_clean(load(manifest(root, TABLE.replace("art/", f"{root}/é/"))))


def test_manifest_paths_may_start_at_home_or_be_file_addresses(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root.parent))
    (root / "art").rename(root / "a b")
    text = TABLE.replace("art/", f"{(root / 'a b').as_uri()}/").replace("photo/", "~/pets/photo/")
    assert_clean(load(manifest(root, text)))


def test_a_path_that_fits_two_files_is_not_guessed(root):
    put(root / "art/cat/0.jpg")
    with pytest.raises(UserError, match="line 2: .*art/cat/0: no such file"):
        load(manifest(root, TABLE.replace(".png", "")))


@pytest.mark.parametrize("layout", ["{d}_{c}_{i}.png", "images/{d}_{c}_{i}.png"])
def test_a_folder_that_names_no_classes_is_read_by_its_manifest(root, layout):
    other = tree(root.with_name("other"), layout)
    with pytest.raises(UserError, match="no domain"):
        load(other)
    lines = [f"{layout.format(d=d, c=c, i=path[-5])},{c},{d}" for path, c, d in ROWS]
    manifest(other, text := "\n".join(["file_name,label,domain", *lines]), "metadata.csv")
    assert_clean(load(other))
    manifest(other, text, "older.csv")
    with pytest.raises(UserError, match="several manifests.*metadata.csv.*older.csv"):
        load(other)


def test_each_split_folder_may_have_its_own_metadata(root):
    for split, index in [("train", "0"), ("test", "1")]:
        lines = [f"{root / path},{c},{d}" for path, c, d in ROWS if path[-5] == index]
        (folder := root.with_name("hub") / split).mkdir(parents=True)
        manifest(folder, "\n".join(["file_name,label,domain", *lines]), "metadata.csv")
    assert_clean(load(folder.parent))


def test_a_file_of_another_kind_is_named_as_such(root):
    (root / "list.xlsx").write_bytes(b"PK\3\4\xff\0" * 99)
    for file, message in [
        (manifest(root, '{"art": {"cat": []}}', "list.json"), "JSON is not read.*CSV, TSV or"),
        (root / "list.xlsx", "XLSX is not read"),
        (root / "art/cat/0.png", "a single image"),
    ]:
        with pytest.raises(UserError, match=message):
            load(file)
    assert_clean(load(manifest(root, TABLE.replace(",", "\t"), "really-text.xls")))


def test_skipping_is_not_advised_where_nothing_would_be_left(root):
    with pytest.raises(UserError, match="8 of 8.*paths start from its own folder") as refusal:
        load(manifest(root.parent, TABLE))
    assert "skip_unreadable" not in str(refusal.value)


def test_labels_and_groups_stay_text(root):
    names = ["007", "7", "Na", "None"] * 2
    lines = [f"{path},{name},{d},{name}" for (path, _, d), name in zip(ROWS, names, strict=True)]
    found = load(manifest(root, "\n".join(["path,label,domain,group", *lines])))
    assert found.class_names == names[:4]
    assert found.groups.tolist() == [0, 1, 2, 3] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no columns called 'path'"),
        ("path,label,domain\n", "no images"),
        (TABLE.replace("label", "kind"), "no columns called 'label'.*'kind'"),
        (TABLE.replace("domain", "domain,Label"), "2 columns called 'label'"),
        (TABLE.replace("1.png,cat,art", "1.png,,art"), "list.csv, line 3: the label is empty"),
        (TABLE.replace("1.png,cat,art", "1.png,cat"), "line 3: the domain is empty"),
        (TABLE.replace("art/cat/1.png", ""), "line 3: the path is empty"),
        (TABLE.replace("1.png,cat,art", "1.png,cat,big,art"), "line 3: more cells"),
        (TABLE.replace("1.png,cat,art", '1.png,cat,"art'), "line 3: a quotation mark"),
        (TABLE.replace("art/cat/1.png", "https://example.org/1.png"), "line 3: .*Download"),
        (TABLE.replace("art/cat/1.png", "gone.png"), "line 3: .*gone.png: no such file"),
        (TABLE.replace("domain", "domain,group").replace("art\n", "art,p\n"), "line 6: the group"),
    ],
)
def test_a_faulty_manifest_is_explained(root, text, message):
    with pytest.raises(UserError, match=message):
        load(manifest(root, text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused(root, encoding):
    (root / "list.csv").write_text(TABLE.replace(",cat", ",café"), encoding)
    with pytest.raises(UserError, match="not UTF-8"):
        load(root / "list.csv")


def test_any_names_survive_any_delimiter(root):
    name = st.text("ab07é猫,;\t|\"'<=$\\ ", min_size=1, max_size=6).map(
        lambda s: " ".join(s.split())
    )

    @settings(derandomize=True, max_examples=40, deadline=None, database=None)
    @given(
        st.lists(
            name.filter(lambda text: text and not {";", "|"} & set(text)),
            min_size=2,
            max_size=2,
            unique=True,
        ),
        st.sampled_from(",;\t"),
        st.permutations(range(3)),
    )
    def check(names, delimiter, order):
        rows = [(path, names[label == "dog"], domain) for path, label, domain in ROWS]
        with (root / "list.csv").open("w", encoding="utf-8", newline="") as file:
            for row in [("path", "label", "domain"), *rows]:
                csv.writer(file, delimiter=delimiter).writerow(row[i] for i in order)
        found = load(root / "list.csv")
        labels = dict(zip(found.images[:, 0, 0, 0], found.labels, strict=True))
        assert [found.class_names[labels[i]] for i in range(8)] == [row[1] for row in rows]

    check()


def split_list(rows, first=1):
    return "".join(f"{path} {first + (label == 'dog')}\r\n" for path, label, _ in rows)


@pytest.mark.parametrize("first", [0, 1])
def test_a_split_list(root, first):
    assert_clean(load(manifest(root, split_list(ROWS, first), "all.txt")))


@pytest.mark.parametrize("place", ["splits", "pets/splits"])
def test_a_folder_of_overlapping_split_lists(root, place):
    (folder := root.parent / place).mkdir()
    for name, rows in {"train": ROWS[::2], "crossval": ROWS[1::2], "test": ROWS}.items():
        manifest(folder, split_list(rows), f"{name}.txt")
    manifest(folder, "Version 2", "README.txt")
    assert_clean(load(folder))
    manifest(folder, split_list(ROWS, 0), "test.txt")
    with pytest.raises(UserError, match="two ways"):
        load(folder)


def test_split_list_numbers_win_over_folders_that_disagree(root):
    text = "".join(f"{path} {index % 2}\n" for index, (path, _, _) in enumerate(ROWS))
    assert load(manifest(root, text, "all.txt")).class_names == ["0", "1"]
    with pytest.raises(UserError, match="all.txt, line 9: expected"):
        load(manifest(root, text + "art/cat/0.png\n", "all.txt"))


# Parquet


def write_parquet(root, names=("cat", "dog"), **changes):
    rows = ROWS[::-1]
    columns = {
        "image": [{"bytes": (root / p).read_bytes(), "path": Path(p).name} for p, _, _ in rows],
        "domain": [domain for _, _, domain in rows],
        "label": [int(label == "dog") for _, label, _ in rows],
    }
    notes = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    table = pa.table(columns | changes, metadata=notes if names else None)
    pq.write_table(table, root.with_suffix(".parquet"), row_group_size=3)
    return root.with_suffix(".parquet")


def test_parquet_equals_the_folder(root):
    found = load(write_parquet(root))
    assert_clean(found)
    assert (found.fingerprint, found.paths) == (load(root).fingerprint, [row[0] for row in ROWS])
    assert load(write_parquet(root, names=None)).class_names == ["0", "1"]
    linked = [{"bytes": None, "path": f"pets/{row[0]}"} for row in ROWS[::-1]]
    assert_clean(load(write_parquet(root, image=linked)))
    assert load(write_parquet(root, group=[9] * 4 + [10] * 4)).groups.tolist() == [1] * 4 + [0] * 4


def test_a_folder_of_parquet_shards(root):
    table = pq.read_table(write_parquet(root))
    (folder := root.with_name("shards") / "data").mkdir(parents=True)
    pq.write_table(table[:4], folder / "train-0.parquet")
    pq.write_table(table[4:], folder / "train-1.parquet")
    assert_clean(load(folder.parent))


def test_faulty_parquet_is_explained(root):
    with pytest.raises(UserError, match="row 2: the label is empty"):
        load(write_parquet(root, label=[0, -1] * 4))
    with pytest.raises(UserError, match="cannot be read as Parquet"):
        load(manifest(root, "PAR1", "cut.parquet"))


def test_pacs_is_downloaded_once_checked_and_never_half_kept(root, tmp_path, monkeypatch):
    content = write_parquet(root, names=None).read_bytes()
    answers = [ConnectionError("no route"), b"<html>Log in</html>", content]

    def download(repository, name, *, repo_type, revision, local_dir):
        assert (repository, repo_type, revision[:8]) == ("flwrlabs/pacs", "dataset", "39411307")
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        (local_dir / name).parent.mkdir()
        (local_dir / name).write_bytes(answer)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    shard = "data/train-00000-of-00001.parquet"
    monkeypatch.setitem(hub.SETS["pacs"].shards, shard, hashlib.sha256(content).hexdigest())
    for cause in ("no route", "wrong SHA-256"):
        with pytest.raises(UserError, match=f"Cannot download PACS.*{cause}"):
            load("pacs")
        assert not list((tmp_path / "home").glob("cache/*/*"))
    for _ in ("downloaded", "cached"):
        assert (load("pacs").name, load("pacs").class_names) == ("pacs", ["dog", "elephant"])
    os.truncate(cache.place("pacs", "394113073258ead631f617d2e13bb377c0715c4b") / shard, 99)
    answers.append(content)
    assert len(load("pacs").images) == 8


# Real data


@pytest.mark.slow
def test_digits():
    found = load_domains()
    assert found.images.shape == (8797, 32, 32, 3)
    assert found.domain_names == domain_names("digits")
    assert np.bincount(found.domains).tolist() == [2500, 2500, 1797, 2000]
    assert (found.class_names, found.generated) == (list("0123456789"), ["blended", "printed"])
    assert np.bincount(found.domains * 10 + found.labels).min() > 170
    assert len({image.tobytes() for image in found.images}) == 8797
    assert np.array_equal(
        np.sort(found.images.sum((1, 2, 3))), np.sort([row[0].sum() for row in digits._build()])
    )


def test_every_font_draws_digits():
    from matplotlib import get_data_path

    def drawn(name):
        font = ImageFont.truetype(Path(get_data_path(), "fonts/ttf", f"{name}.ttf"), 64)
        masks = [Image.Image()._new(font.getmask(str(digit))) for digit in range(10)]
        return [np.asarray(mask.crop(mask.getbbox()).resize((8, 12))).ravel() for mask in masks]

    fonts = np.array([drawn(name) for name in digits.FONTS])
    for name, glyphs in zip(digits.FONTS, fonts, strict=True):
        likeness = np.corrcoef(glyphs, fonts.mean(0))[:10, 10:]
        assert (likeness.argmax(1) == range(10)).sum() >= 9, name


def test_the_vlcs_sample(tmp_path):
    unzip("vlcs-sample.zip", tmp_path)
    found = load(tmp_path)
    assert (len(found.images), found.domain_names) == (187, ["caltech", "labelme", "sun"])
    assert found.class_names == ["bird", "car", "chair", "dog", "person"]
    assert set(found.labels[found.domains == 1]) == {0, 1, 2, 3}


def test_the_official_pacs_lists(tmp_path):
    unzip("pacs-splits.zip", tmp_path)
    for domain in domain_names("pacs"):
        (tmp_path / "PACS" / domain).mkdir(parents=True)
    rows, _ = data._rows(str(tmp_path / "PACS-splits"))
    counts = [sum(row.domain == domain for row in rows) for domain in domain_names("pacs")]
    assert counts == [2048, 2344, 1670, 3929]
    assert sorted({row.label for row in rows}) == hub.SETS["pacs"].layout.classes
