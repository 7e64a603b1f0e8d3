"""How results are kept. The formats are in `fastem.storage`, which knows every model and so is imported late."""

import os
from pathlib import Path
from typing import Any, SupportsIndex


class Stored:
    """A result that can be saved, and whose pickles carry the same versioned format."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, without pickles, that `fastem.load` opens in this and every later version.

        Parameters
        ----------
        path : str or path
            The file, which is replaced if it exists.
        """
        from fastem.storage import archive

        archive.save(self, Path(path))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        from fastem.storage import archive

        if not archive.can_store(self):  # a model from outside the package
            return type(self), (vars(self)["_solutions"],)
        return archive._from_bytes, (archive.to_bytes(self),)
