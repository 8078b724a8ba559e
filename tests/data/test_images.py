"""Each kind of image file decodes as a viewer shows it."""

import io
import struct
import zipfile
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms
from pydicom import Dataset, dcmread, uid

from dgutils.data.images import decode, is_image
from dgutils.errors import UserError

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
COLOUR = np.dstack([GREY, GREY.T, 255 - GREY])


def saved(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def error(content, expected):
    return np.abs(decode(content, 16).astype(int) - np.atleast_3d(expected)).max()


def png(width, height, depth, kind, body):
    header = struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(body), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def dicom(values, kind="MONOCHROME2", **tags):
    header = Dataset()
    header.SOPClassUID = uid.SecondaryCaptureImageStorage
    header.set_pixel_data(values, kind, 8 * values.itemsize)
    header.update(tags)
    header.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "BMP", "GIF", "JPEG", "JPEG2000"])
def test_formats(kind):
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}
    content = saved(COLOUR, kind, **options.get(kind, {}))
    assert error(content, COLOUR) <= (4 if kind == "JPEG" else 0)


def test_grey_palette_and_cmyk():
    assert error(saved(GREY), GREY) == 0
    assert error(saved(GREY > 99), 255 * (GREY > 99)) == 0
    assert error(saved(Image.fromarray(COLOUR).quantize()), COLOUR) == 0
    assert error(saved(Image.fromarray(COLOUR).convert("CMYK"), "JPEG", quality=100), COLOUR) <= 4


def test_transparency_goes_over_white():
    black = np.zeros_like(GREY)
    assert error(saved(np.dstack([black] * 3 + [GREY])), 255 - GREY) == 0
    assert error(saved(np.dstack([black, GREY])), 255 - GREY) == 0
    assert error(saved(Image.new("P", (3, 3)), transparency=0), 255) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_exif_rotation(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {"quality": 100} if kind == "JPEG" else {}
    assert error(saved(np.rot90(GREY), kind, exif=exif, **options), GREY) <= 2


def test_any_shape_is_squashed_with_antialiasing():
    stripes = np.tile(np.uint8([0, 255]), (5, 200))
    assert error(saved(stripes), 128) <= 4


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (4, 0), (16, 30000), (257, 0)])
def test_sixteen_bits_keep_their_contrast(kind, gain, offset):
    assert error(saved(GREY.astype(np.uint16) * gain + offset, kind), GREY) == 0


def test_other_deep_images():
    deep = COLOUR.astype(np.uint16) * 16
    body = b"".join(b"\0" + row.astype(">u2").tobytes() for row in deep)
    assert error(png(16, 16, 16, 2, body), COLOUR) == 0
    assert error(saved(deep[..., 0].astype(">u2"), "TIFF"), GREY) == 0
    assert error(saved(GREY.astype(np.int32) - 1000, "TIFF"), GREY) == 0
    assert (
        error(
            saved(np.where(GREY == 9, np.nan, GREY / 255).astype("f"), "TIFF"), GREY * (GREY != 9)
        )
        == 0
    )
    assert error(saved(np.full((4, 4), 65535, np.uint16)), 255) == 0


def tiff(values, photometric="minisblack", nodata=None, **options):
    tags = [(42113, "s", 0, nodata)] if nodata else []
    options.setdefault("planarconfig", "contig" if values.ndim == 3 else None)
    options["extratags"] = tags + options.get("extratags", [])
    tifffile.imwrite(buffer := io.BytesIO(), values, photometric=photometric, **options)
    return buffer.getvalue()


def notes(content):
    from dgutils.data.deep_images import Changes

    decode(content, 16, changes := Changes())
    return "; ".join(changes.notes)


DEEP = COLOUR.astype(np.uint16) * 16


@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
@pytest.mark.parametrize("compression", [None, "lzw", "zstd"])
@pytest.mark.parametrize("values", [COLOUR, DEEP, COLOUR / np.float32(255)], ids=["8", "16", "f"])
def test_three_bands_are_colour_however_they_are_stored(values, photometric, compression):
    assert error(tiff(values, photometric, compression=compression), COLOUR) == 0
    planes = np.moveaxis(values, 2, 0)
    content = tiff(planes, photometric, planarconfig="separate", compression=compression)
    assert error(content, COLOUR) == 0


@pytest.mark.parametrize(("bands", "photometric"), [(13, "minisblack"), (4, "rgb"), (5, "rgb")])
def test_further_bands_are_left_out_and_named(bands, photometric, capfd):
    values = np.dstack([DEEP, np.full((16, 16, bands - 3), 60000, np.uint16)])
    extra = [0] * (bands - (3 if photometric == "rgb" else 1))
    assert error(content := tiff(values, photometric, extrasamples=extra), COLOUR) == 0
    assert f"of {bands} bands, only the first 3" in notes(content)
    assert capfd.readouterr().err == ""


def test_deep_images_are_turned_inverted_and_drawn_over_white():
    assert error(tiff(np.rot90(DEEP), "rgb", extratags=[(274, "H", 1, 6)]), COLOUR) == 0
    assert error(tiff(DEEP[..., 0], "miniswhite"), 255 - GREY) == 0
    opaque = np.where(GREY < 128, 65535, 0).astype(np.uint16)
    for content in (
        tiff(np.dstack([DEEP[..., 0], opaque]), extrasamples=[2]),
        imagecodecs.png_encode(np.dstack([DEEP[..., 0], opaque])),
    ):
        assert error(content, np.where(GREY < 128, GREY, 255)) == 0


@pytest.mark.parametrize(
    ("kind", "nodata"), [("f", "-9999"), ("f", "-3.4028235e+38"), ("f", "nan"), ("h", "-32768")]
)
def test_no_data_stays_out_of_the_stretch(kind, nodata):
    edge = (GREY % 16 == 3) | (GREY % 16 == 4)
    content = tiff(np.where(edge, float(nodata), GREY).astype(kind), nodata=nodata)
    assert error(content, GREY * ~edge) == 0
    assert "hold no data" in notes(content)


def test_dicom_padding_stays_out_of_the_stretch():
    edge = GREY % 16 == 3
    content = dicom(np.where(edge, 60000, GREY.astype(np.uint16)), PixelPaddingValue=60000)
    assert error(content, GREY * ~edge) == 0


def test_whatever_is_thrown_away_is_said():
    frames = [Image.fromarray(GREY.T)]
    lab = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for content, expected in [
        (tiff(np.where(GREY < 32, -1e6, GREY).astype("f")), "almost no contrast"),
        (tiff(np.dstack([COLOUR, GREY // 8 + 9]), "rgb", extrasamples=[2]), "nearly transparent"),
        (saved(np.dstack([COLOUR, np.uint8(255) * (GREY > 200)])), "transparent parts"),
        (saved(GREY, "GIF", save_all=True, append_images=frames), "first of several frames"),
        (saved(GREY, "TIFF", save_all=True, append_images=frames), "first of several frames"),
        (dicom(np.stack([GREY, GREY])), "first of several frames"),
        (dicom(GREY, WindowCenter=50, WindowWidth=20), "window"),
        (saved(DEEP[..., 0]), "stretched"),
        (saved(COLOUR, "JPEG", icc_profile=lab), "colour profile"),
    ]:
        assert expected in notes(content)
    opaque = np.dstack([COLOUR, np.full_like(GREY, 255)])
    for content in (saved(opaque), saved(COLOUR, "JPEG", icc_profile=srgb), tiff(COLOUR, "rgb")):
        assert notes(content) == ""


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_every_pixel_but_not_its_end_marker(progressive):
    for seed in range(10):
        noise = np.random.default_rng(seed).integers(256, size=(48, 64, 3), dtype=np.uint8)
        content = saved(noise, "JPEG", progressive=progressive)
        assert error(content[:-2], decode(content, 16)) == 0
        with pytest.raises(UserError, match="truncated"):
            decode(content[:-12], 16)


def test_a_format_that_is_not_read_is_named(tmp_path):
    for name, content, message in [
        ("a.HEIC", b"\0\0\0\x18ftypheic" + bytes(200), "HEIC is not read; convert it to JPEG"),
        ("a.nef", saved(COLOUR, "TIFF"), "camera raw is not read"),  # not its thumbnail
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UserError, match=message):
            decode(tmp_path / name, 16)
    (tmp_path / "renamed.heic").write_bytes(saved(COLOUR))
    assert error(tmp_path / "renamed.heic", COLOUR) == 0


@pytest.mark.parametrize("implicit", [True, False])
def test_dicom_needs_no_preamble(tmp_path, implicit):
    header = dcmread(io.BytesIO(dicom(DEEP[..., 0])))
    header.preamble = None
    del header.file_meta
    header.save_as(tmp_path / "IM0001", implicit_vr=implicit, little_endian=True)
    assert is_image(tmp_path / "IM0001") and error(tmp_path / "IM0001", GREY) == 0


def test_a_file_with_no_extension_is_an_image_if_a_reader_knows_it(tmp_path):
    others = [b"", b"MIT License\n" * 99, bytes(100_000), np.random.default_rng(0).bytes(9999)]
    for content in [*others, *(saved(COLOUR, kind) for kind in ("TIFF", "WEBP", "BMP"))]:
        (tmp_path / "0001").write_bytes(content)
        assert is_image(tmp_path / "0001") == (content not in others)


def test_a_hot_pixel_does_not_flatten_the_rest():
    values = np.tile(GREY.astype(np.uint16) * 4, (4, 4))
    values[5, 5] = 65535
    assert np.array_equal(decode(saved(values), 64)[-16:, -16:, 0], GREY)


def test_dicom():
    deep = GREY.astype(np.uint16) * 10
    assert error(dicom(deep), GREY) == 0
    assert error(dicom(deep, "MONOCHROME1"), 255 - GREY) == 0
    assert error(dicom(COLOUR, "RGB"), COLOUR) == 0
    assert error(dicom(np.stack([deep, deep.T])), GREY) == 0
    # A window twice as wide as the values leaves them in the darker half.
    tags = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": [1550, 0]}
    assert error(dicom(deep, WindowWidth=[5100, 9], **tags), GREY // 2) <= 1


def test_dicom_needs_no_extension(tmp_path):
    for name in ("IM0001", "1.2.840.7", "DICOMDIR"):
        (tmp_path / name).write_bytes(dicom(GREY))
        assert is_image(tmp_path / name) == (name != "DICOMDIR")


def test_a_real_radiograph():
    archive = Path(__file__).parents[3] / "shared/data/radiograph-dicom.zip"
    if not archive.exists():
        pytest.skip("the radiograph is not here")
    image = decode(zipfile.ZipFile(archive).read("radiograph/RG1_J2KI.dcm"), 32)
    spine, lung = image[16:24, 15:18].mean(), image[10:16, 7:11].mean()
    assert spine > lung + 60


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    for content in (png(side, side, 8, 0, b""), dicom(GREY, Rows=side, Columns=side)):
        with pytest.raises(UserError, match="limit of 120,000,000 pixels"):
            decode(content, 8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "DICOM"])
def test_a_cut_file_is_refused_or_whole(kind):
    content = dicom(GREY) if kind == "DICOM" else saved(COLOUR, kind)
    whole, refused = decode(content, 16), 0
    for length in np.random.default_rng(0).integers(len(content), size=25):
        try:
            assert error(content[:length], whole) == 0
        except UserError:
            refused += 1
    assert refused > 15
