"""One image file to one square of 8-bit RGB, as a viewer shows it."""

import io
from pathlib import Path

import numpy as np
from PIL import Image


def decode(content: Path | bytes, size: int) -> np.ndarray:
    image = Image.open(io.BytesIO(content) if isinstance(content, bytes) else content).convert(
        "RGB"
    )
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
