"""Writing a file so that a kill leaves all of it or none."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

DRAFT = ".draft"


@contextlib.contextmanager
def drafted(path: Path, publish: Callable[[Path, Path], None] = os.replace) -> Iterator[IO[bytes]]:
    """A file to write, which gets its name only once it is whole and on disk."""
    draft = path.with_name(f"{uuid.uuid4().hex}{DRAFT}")
    try:
        with open(draft, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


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
