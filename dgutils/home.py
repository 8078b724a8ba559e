"""Where dgutils keeps decoded images and finished runs, and how it writes them."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dgutils.errors import UserError

__all__: list[str] = []


def home() -> Path:
    """The folder that every notebook and command shares, wherever it is started."""
    return Path(os.environ.get("DGUTILS_HOME") or "~/.dgutils").expanduser().resolve()


@contextmanager
def atomic_folder(destination: Path) -> Iterator[Path]:
    """Yield a draft folder that becomes `destination` whole, or not at all."""
    draft = None
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=destination.parent))
        yield draft
        draft.chmod(destination.parent.stat().st_mode)
        draft.rename(destination)
    except OSError as error:
        # If another process got there first, its folder holds the same thing.
        if not destination.is_dir():
            raise UserError(f"Cannot write {destination}: {error.strerror or error}.") from error
    finally:
        if draft is not None:
            shutil.rmtree(draft, ignore_errors=True)
