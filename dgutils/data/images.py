"""One image file to one square of 8-bit RGB, as a viewer shows it."""

import io
import re
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from dgutils.errors import UserError

__all__: list[str] = []

MAX_PIXELS = 120_000_000
FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF"]
# The last few cannot be decoded. They are listed so as to be reported, not passed over.
SUFFIXES = re.compile(
    r"\.(jpe?g|jpe|jfif|png|tiff?|webp|bmp|gif|p[bgpn]m|jp2|j2k|avif|dcm|dicom"
    r"|hei[cf]|jxl|dng|cr[23]|nef|arw|svs)$",
    re.IGNORECASE,
)


def is_image(file: Path) -> bool:
    """By name, or by its first bytes where it has no extension, as is usual for DICOM."""
    if SUFFIXES.search(file.name):
        return True
    if file.suffix[1:2].isalpha() or file.name == "DICOMDIR" or not file.is_file():
        return False
    with file.open("rb") as stream:
        return _is_dicom(stream) or stream.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG"))


def decode(content: Path | bytes, size: int) -> np.ndarray:
    """The image squashed to size × size × 3. The format is told from the bytes, not the name."""
    try:
        if isinstance(content, Path) and not content.is_file():
            raise UserError("no such file")
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
            if not stream.read(1):
                raise UserError("the file is empty")
            image = _dicom(stream) if _is_dicom(stream) else _picture(stream)
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
    except UnidentifiedImageError as error:
        raise UserError("damaged, or not in a known image format") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise errors of every kind on a damaged file
        raise UserError(" ".join(str(error).split()) or type(error).__name__) from error


def _is_dicom(stream: IO[bytes]) -> bool:
    stream.seek(128)
    magic = stream.read(4)
    stream.seek(0)
    return magic == b"DICM"


def _picture(stream: IO[bytes]) -> Image.Image:
    image = Image.open(stream, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    image.draft(None, (1024, 1024))  # a camera's JPEG decodes far faster at a half or a quarter
    deep_colour = any(re.search(r"RGBA?;16", str(tile.args)) for tile in image.tile)
    tags = getattr(image, "tag_v2", {})
    white_is_zero = tags.get(Tag.PhotometricInterpretation) == 0
    if tags.get(Tag.PlanarConfiguration) == 2 and 16 in tags.get(Tag.BitsPerSample, ())[1:]:
        raise UserError("16-bit colour in separate planes would be misread; save it interleaved")
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        grey = _stretch(np.asarray(image))
        return Image.fromarray(255 - grey if white_is_zero else grey)
    if deep_colour:
        pixels = np.array(image)
        pixels[..., :3] = _stretch((pixels * np.uint16(256) + _low_bytes(stream))[..., :3])
        return Image.fromarray(pixels)
    return image


def _low_bytes(stream: IO[bytes]) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour; told the wrong byte order, it keeps the low."""

    def swap(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    image = Image.open(stream, formats=FORMATS)
    for index, tile in enumerate(image.tile):
        args: Any = tile.args
        args = swap(args) if isinstance(args, str) else (swap(args[0]), *args[1:])
        image.tile[index] = tile._replace(args=args)
    return np.asarray(ImageOps.exif_transpose(image))


def _dicom(stream: IO[bytes]) -> Image.Image:
    from pydicom import dcmread, pixels

    header = dcmread(stream)
    if header.get("Rows", 0) * header.get("Columns", 0) > MAX_PIXELS:
        raise Image.DecompressionBombError
    values = pixels.pixel_array(header, index=0)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, header)
    if values.ndim == 2:
        values = pixels.apply_modality_lut(values, header)
    if values.ndim == 2 and header.get("WindowWidth"):
        ends = pixels.apply_windowing(np.array([-np.inf, np.inf]), header)
        values = _scale(pixels.apply_windowing(values, header), *ends)
    else:
        values = pixels.apply_voi_lut(values, header) if header.get("VOILUTSequence") else values
        values = values if values.dtype == np.uint8 else _stretch(values)
    inverted = header.PhotometricInterpretation == "MONOCHROME1"
    return Image.fromarray(255 - values if inverted else values)


def _stretch(values: np.ndarray) -> np.ndarray:
    """Eight bits over the range in use: a device seldom fills the sixteen that it writes."""
    finite = values[np.isfinite(values)].astype(np.float32)
    low, near_low, near_high, high = np.quantile(finite, [0, 0.001, 0.999, 1], method="nearest")
    if 0 < near_high - near_low < (high - low) / 4:  # a few hot pixels must not set the range
        low, high = near_low, near_high
    return _scale(values, low, high) if low < high else _scale(values, 0, 65535)


def _scale(values: np.ndarray, low: float, high: float) -> np.ndarray:
    scaled = (values.astype(np.float32) - low) * (255 / (high - low))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
