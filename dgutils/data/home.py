"""Where dgutils keeps decoded images and finished runs, and how it writes them."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile

from filelock import FileLock

from dgutils.errors import UserError

__all__: list[str] = []

DAMAGED = (OSError, ValueError, EOFError, BadZipFile)  # how JSON and NumPy fail on a cut file


def home() -> Path:
    """The folder that every notebook and command shares, wherever it is started."""
    return Path(os.environ.get("DGUTILS_HOME") or "~/.dgutils").expanduser().resolve()


@contextmanager
def atomic_folder(destination: Path) -> Iterator[Path]:
    """Yield a draft folder that becomes `destination` whole, or not at all."""
    draft = None
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=f".draft-{destination.name}-", dir=destination.parent))
        yield draft
        draft.chmod(destination.parent.stat().st_mode)
        draft.rename(destination)
    except OSError as error:
        # If another process got there first, its folder holds the same thing.
        if not destination.is_dir():
            raise _cannot_write(destination, error) from error
    finally:
        if draft is not None:
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Wait for any other process that holds this name. A killed one holds nothing."""
    path = home() / "locks" / name
    try:
        held = FileLock(path).acquire()
    except OSError as error:
        raise _cannot_write(path, error) from error
    with held:
        yield


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Replace a file whole, or leave it as it was."""
    draft = path.with_name(f".draft-{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _cannot_write(path: Path, error: OSError) -> UserError:
    # NumPy reports a full disk as a count of bytes, with no error number.
    reason = error.strerror or f"the disk may be full ({error})"
    return UserError(f"Cannot write {path}: {reason}. What was stored before is intact.")
