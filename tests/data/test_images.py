"""Each kind of image file decodes as a viewer shows it."""

import io
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid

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


def test_planar_sixteen_bit_colour_is_refused():
    content = saved(COLOUR, "TIFF", tiffinfo={284: 2}).replace(b"\x08\0" * 3, b"\x10\0" * 3)
    with pytest.raises(UserError, match="separate planes"):
        decode(content, 16)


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
