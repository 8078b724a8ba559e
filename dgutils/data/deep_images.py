"""Images with more than eight bits or three bands, made into pictures: DICOM, TIFF and PNG."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

__all__: list[str] = []

MAX_PIXELS = 120_000_000
FEW_LEVELS = 16
FIRST_FRAME = "only the first of several frames is used"


@dataclass
class Changes:
    """What reading did to an image, each as a clause for the audit."""

    notes: list[str] = field(default_factory=list)
    revised: bool = False  # the first release made other pixels of it


def check_size(width: int, height: int, bands: int = 1) -> None:
    if width * height * max(bands, 4) > 4 * MAX_PIXELS:
        raise Image.DecompressionBombError


def from_dicom(header: Any, changes: Changes) -> Image.Image:
    from pydicom import pixels, uid

    check_size(header.get("Columns", 0), header.get("Rows", 0))
    if "TransferSyntaxUID" not in header.file_meta:  # a file with no preamble
        implicit, little = header.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    values = stored = pixels.pixel_array(header, index=0)
    changes.notes += [FIRST_FRAME] * (int(header.get("NumberOfFrames") or 1) > 1)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, header)
    if values.ndim == 2:
        values = pixels.apply_modality_lut(values, header)
    if values.ndim == 2 and header.get("WindowWidth"):
        changes.notes.append("values outside the first display window are clipped")
        ends = pixels.apply_windowing(np.array([-np.inf, np.inf]), header)
        values = _scaled(pixels.apply_windowing(values, header), *ends)
    else:
        values = pixels.apply_voi_lut(values, header) if header.get("VOILUTSequence") else values
        padding = [header.get(f"PixelPadding{end}") for end in ("Value", "RangeLimit")]
        padding = [end for end in padding if isinstance(end, int)]
        missing = (min(padding) <= stored) & (stored <= max(padding)) if padding else False
        values = stretched(values, changes, missing)
    inverted = header.PhotometricInterpretation == "MONOCHROME1"
    return Image.fromarray(255 - values if inverted else values)


def from_tiff(tiff: Any, changes: Changes) -> Image.Image | None:
    """None for an everyday picture, with its palettes and colour spaces, which Pillow reads."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT

    page = tiff.pages.first
    check_size(page.imagewidth, page.imagelength, page.samplesperpixel)
    if any(not (later.is_reduced or later.is_mask) for later in islice(tiff.pages, 1, 50)):
        changes.notes.append(FIRST_FRAME)
    colours = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    has_alpha = any(page.extrasamples[:1]) or (page.samplesperpixel, page.extrasamples) == (4, ())
    small = np.max(page.bitspersample) <= 8 and page.sampleformat == SAMPLEFORMAT.UINT
    if page.photometric > PHOTOMETRIC.RGB or (
        small and page.samplesperpixel == colours + has_alpha
    ):
        changes.notes += ["only the highest 8 bits are used"] * (not small)
        return None
    planes = page.asarray(squeeze=False)[:, 0]  # planes × height × width × bands; one end is 1
    values = np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)
    alpha = colours if has_alpha and values.dtype.kind == "u" else None
    missing: Any = False
    with suppress(ValueError), np.errstate(over="ignore"):
        missing = values == float(page.tags.valueof("GDAL_NODATA", ""))
    changes.revised |= colours == 1 < page.samplesperpixel
    inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples[:1]
    image = from_bands(values, changes, alpha, missing, inverted, premultiplied)
    image.getexif()[274] = int(page.tags.valueof("Orientation", 1))
    return image


def from_bands(
    values: np.ndarray,
    changes: Changes,
    alpha: int | None = None,
    missing: Any = False,
    inverted: bool = False,
    premultiplied: bool = False,
) -> Image.Image:
    """Height × width × bands. `alpha` is the band that follows the colours, if there is one."""
    total = values.shape[2]
    colours = alpha or (3 if total >= 3 else 1)
    if total > colours + bool(alpha):
        used = "3 (as red, green and blue)" if colours == 3 else "1"
        changes.notes.append(f"of {total} bands, only the first {used} can be used")
    missing = np.broadcast_to(missing, values.shape)[..., :colours]
    pixels = stretched(values[..., :colours], changes, missing)
    bands = [*np.moveaxis(255 - pixels if inverted else pixels, -1, 0)] * (3 // colours)
    if alpha:
        bands.append((values[..., alpha] >> 8 * (values.itemsize - 1)).astype(np.uint8))
    mode = "RGB" + ("a" if premultiplied else "A") * bool(alpha)
    return Image.merge(mode, [Image.fromarray(np.ascontiguousarray(band)) for band in bands])


def stretched(values: np.ndarray, changes: Changes, missing: Any = False) -> np.ndarray:
    """Eight bits over the range in use: a device seldom fills the sixteen that it writes."""
    if values.dtype == np.uint8:
        return values
    changes.notes.append("values are stretched to 8 bits, which loses their absolute level")
    changes.revised |= bool(np.any(missing))
    if not (known := np.isfinite(values) & ~np.asarray(missing)).all():
        changes.notes.append("pixels that hold no data are drawn black")
    if not (used := values[known].astype(np.float32)).size:
        return np.zeros(values.shape, np.uint8)
    low, near_low, near_high, high = np.quantile(used, [0, 0.001, 0.999, 1], method="nearest")
    if 0 < near_high - near_low < (high - low) / 4:  # a few hot pixels must not set the range
        low, high = near_low, near_high
        changes.notes.append("a few extreme values are clipped")
    pixels = _scaled(np.where(known, values, low), *((low, high) if low < high else (0, 65535)))
    sample = slice(None, None, 1 + used.size // 100_000)
    if len(np.unique(pixels[known][sample])) <= FEW_LEVELS < len(np.unique(used[sample])) / 2:
        changes.notes.append(
            "extreme values leave the rest almost no contrast (if they stand for missing data, "
            "declare them as the no-data value)"
        )
    return pixels


def _scaled(values: np.ndarray, low: float, high: float) -> np.ndarray:
    scaled = (values.astype(np.float32) - low) * (255 / (high - low))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
