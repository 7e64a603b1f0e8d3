"""Writing a file so that a kill leaves all of it or none, and reading one that may be damaged."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

DRAFT = ".draft"


@contextlib.contextmanager
def drafted(path: Path, publish: Callable[[Path, Path], None] = os.replace) -> Iterator[IO[bytes]]:
    """A file to write, which gets its name only once it is whole and on disk.

    A file that it replaces keeps its permissions, and a symbolic link stays one.
    """
    path = Path(os.path.realpath(path))
    draft = path.with_name(f"{uuid.uuid4().hex}{DRAFT}")
    try:
        with open(draft, "wb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            with contextlib.suppress(OSError, AttributeError):  # where the system allows it
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def replace_keeping_links(draft: Path, path: Path) -> None:
    """A file with hard links is overwritten, as renaming would break them. A kill can then leave it half written."""
    if path.exists() and path.stat().st_nlink > 1:
        shutil.copyfile(draft, path)
    else:
        os.replace(draft, path)


def read_arrays(file: IO[bytes]) -> dict[str, np.ndarray]:
    """The arrays of an .npz archive. A damaged one raises a ValueError."""
    try:
        with np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
            # We write no comments. One appears when a damaged length makes later entries read as a comment.
            if any(entry.comment for entry in stored.zip.infolist()):
                raise ValueError("its directory is cut short")
            return arrays
    except MemoryError:
        raise
    except Exception as error:  # zipfile, each decompressor and NumPy raise errors of their own types
        raise ValueError(str(error)) from error


def write_if_new(path: Path, content: bytes) -> None:
    """Of several processes that try at once, one writes the file."""
    with contextlib.suppress(FileExistsError), drafted(path, _link) as file:
        file.write(content)


def _link(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)
    except OSError:
        if not path.exists():  # the file system has no hard links
            os.replace(draft, path)
