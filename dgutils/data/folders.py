"""Folders laid out as root/domain/class/image."""

from pathlib import Path

from dgutils.data.rows import Row


def read_folder(root: Path) -> list[Row]:
    return [
        Row(file.parts[-3], file.parts[-2], str(file), file)
        for file in root.glob("*/*/*")
        if file.suffix.lower() in {".jpg", ".jpeg", ".png"}
    ]
