"""Writing a file so that a kill leaves all of it or none."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

DRAFT = ".draft"


@contextlib.contextmanager
def drafted(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which gets its name only once it is whole and on disk."""
    draft = path.with_name(f"{uuid.uuid4().hex}{DRAFT}")
    try:
        with open(draft, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with drafted(path) as file:
        file.write(content)
