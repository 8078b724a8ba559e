"""One image file to one square of 8-bit RGB, as a viewer shows it."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from dgutils.data import deep_images
from dgutils.data.deep_images import FIRST_FRAME, Changes
from dgutils.errors import UserError

__all__: list[str] = []

PICTURES = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF"]
CAMERA_RAW = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")
# Known so as to be reported, not passed over.
NOT_READ = {".heic": "HEIC", ".heif": "HEIC", ".jxl": "JPEG XL"}
NOT_READ |= dict.fromkeys(CAMERA_RAW, "camera raw")
SUFFIXES = re.compile(
    r"\.(jpe?g|jpe|jfif|png|tiff?|webp|bmp|gif|p[bgpn]m|jp2|j2k|avif|dcm|dicom|svs|"
    + "|".join(suffix[1:] for suffix in NOT_READ)
    + ")$",
    re.IGNORECASE,
)
HEADER_BYTES = 1 << 16

for _reader in ("PIL", "tifffile"):  # with no handler at all, Python prints their bare remarks
    logging.getLogger(_reader).addHandler(logging.NullHandler())


@contextmanager
def quietly() -> Iterator[None]:
    """Without the readers' warnings, which name no file. Use it around threads, not in them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL|pydicom|tifffile")
        yield


def is_image(file: Path) -> bool:
    """By name, or by asking the readers where it has no extension, as is usual for DICOM."""
    if SUFFIXES.search(file.name):
        return True
    if file.suffix[1:2].isalpha() or file.name == "DICOMDIR" or not file.is_file():
        return False
    with file.open("rb") as stream, quietly():
        try:
            Image.open(stream, formats=[*PICTURES, "TIFF"])
        except UnidentifiedImageError:
            return _is_dicom(stream)
        except Exception:  # a reader knew the format, and decoding will name the fault
            pass
    return True


def decode(
    content: Path | bytes | Image.Image, size: int, changes: Changes | None = None
) -> np.ndarray:
    """The image squashed to size × size × 3. The format is told from the bytes, not the name.

    `changes` is told whatever is thrown away.
    """
    changes, suffix = changes or Changes(), getattr(content, "suffix", "").lower()
    try:
        if isinstance(content, Image.Image):
            return _squashed(_eight_bit(content.copy(), changes), size, changes)
        if isinstance(content, Path) and not content.is_file():
            raise UserError("a folder, not an image" if content.is_dir() else "no such file")
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
            if not stream.read(1):
                raise UserError("the file is empty")
            return _squashed(_opened(stream, suffix, changes), size, changes)
    except UnidentifiedImageError as error:
        if suffix in NOT_READ:
            raise UserError(f"{NOT_READ[suffix]} is not read; convert it to JPEG") from error
        raise UserError("damaged, or not in a known image format") from error
    except Image.DecompressionBombError as error:
        limit = f"{deep_images.MAX_PIXELS:,} pixels"
        raise UserError(f"over the limit of {limit}; shrink it, or cut it into tiles") from error
    except Exception as error:  # decoders raise errors of every kind on a damaged file
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UserError(cause or type(error).__name__) from error


def _squashed(image: Image.Image, size: int, changes: Changes) -> np.ndarray:
    _note_colour_profile(image, changes)
    ImageOps.exif_transpose(image, in_place=True)
    image = _over_white(image, changes) if image.has_transparency_data else image
    return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


def _opened(stream: IO[bytes], suffix: str, changes: Changes) -> Image.Image:
    """Each reader is asked in turn. DICOM comes before TIFF, since a file can be both."""
    with suppress(UnidentifiedImageError):
        return _picture(stream, PICTURES, changes)
    if suffix in CAMERA_RAW:  # as a TIFF, it would give its thumbnail
        raise UnidentifiedImageError
    from pydicom import dcmread
    from tifffile import TiffFile, TiffFileError

    if _is_dicom(stream):
        stream.seek(0)
        return deep_images.from_dicom(dcmread(stream, force=True), changes)
    try:
        tiff = TiffFile(stream, offset=0)
    except TiffFileError:
        raise UnidentifiedImageError from None
    if not tiff.pages:
        raise UnidentifiedImageError
    return deep_images.from_tiff(tiff, changes) or _picture(stream, ["TIFF"], changes)


def _is_dicom(stream: IO[bytes]) -> bool:
    from pydicom.filereader import read_partial, read_preamble

    stream.seek(0)
    start = stream.read(HEADER_BYTES)
    with suppress(Exception):  # forced to read other files, it fails in every way
        if read_preamble(io.BytesIO(start), force=True) is not None:
            return True
        header: Any = read_partial(io.BytesIO(start), lambda tag, *_: tag.group > 0x28, force=True)
        return "Rows" in header or "SOPClassUID" in header
    return False


def _picture(stream: IO[bytes], formats: list[str], changes: Changes) -> Image.Image:
    image: Any = Image.open(stream, formats=formats)
    deep_images.check_size(*image.size)
    # A phone's JPEG holds previews as further frames, and `from_tiff` knows pages from previews.
    if image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False):
        changes.notes.append(FIRST_FRAME)
    if image.format in ("JPEG", "MPO"):
        return _jpeg(image, stream)
    if image.format == "PNG" and re.search(r"(RGBA?|LA);16", str(image.tile[0][3])):
        from imagecodecs import png_decode  # Pillow would keep only the high bytes

        stream.seek(0)
        values = png_decode(stream.read())
        changes.revised |= (bands := values.shape[2]) == 2
        deep = deep_images.from_bands(values, changes, None if bands == 3 else bands - 1)
        deep.getexif().update(image.getexif())
        return deep
    return _eight_bit(image, changes)


def _eight_bit(image: Image.Image, changes: Changes) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return image
    deep = deep_images.from_bands(np.asarray(image)[..., None], changes)
    deep.getexif().update(image.getexif())
    return deep


def _jpeg(image: Image.Image, stream: IO[bytes]) -> Image.Image:
    def loaded(image: Image.Image) -> Image.Image:
        image.draft(None, (1024, 1024))  # a camera's JPEG decodes far faster at a half or a quarter
        image.load()
        return image

    try:
        return loaded(image)
    except OSError:
        # The decoder reads ahead. If no pixel depends on what follows, only the end marker is lost.
        stream.seek(0)
        content, end = stream.read(), b"\xff\xd9" * bool(image.info.get("progressive"))
        with suppress(OSError):
            first, second = (
                loaded(Image.open(io.BytesIO(content + filler * 16 + end), formats=["JPEG"]))
                for filler in (b"\x00", b"\xb6")
            )
            if first.tobytes() == second.tobytes():
                return first
        raise


def _note_colour_profile(image: Image.Image, changes: Changes) -> None:
    if profile := image.info.get("icc_profile"):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):
            if "sRGB" not in ImageCms.getProfileDescription(io.BytesIO(profile)):
                changes.notes.append("a colour profile other than sRGB is ignored")


def _over_white(image: Image.Image, changes: Changes) -> Image.Image:
    image = image.convert("RGBA")
    counts, area = image.getchannel("A").histogram(), image.width * image.height
    if 2 * sum(counts[1:230]) > area or counts[0] == area:
        changes.notes.append(
            "the whole image is partly or nearly transparent, and fades to white (if the band "
            "that is tagged as alpha is something else, such as infrared, remove it)"
        )
    elif counts[255] < area:
        changes.notes.append("transparent parts are drawn white")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
