"""Opening whatever fastem has stored."""

import os
from pathlib import Path
from typing import Any

from fastem.storage import archive
from fastem.storage.pickles import read_pickle
from fastem.studies.checkpoint import Checkpoint
from fastem.studies.table import Study, heading_of, tabulate

_ZIP_MAGIC = b"PK"


def load(path: str | os.PathLike[str]) -> Any:
    """Open a stored result. Nothing in the file is run.

    Parameters
    ----------
    path : str or path
        A file from `save`, a pickle of a result from any version of fastem, or a study's checkpoint folder.

    Returns
    -------
    Fit, Fits or Study
        Whichever was stored. A checkpoint gives the `Study` of its finished blocks.

    Examples
    --------
    >>> fastem.BinomialMixture(1).fit([3, 5], tosses=10).save("coin.fit")
    >>> fastem.load("coin.fit").params["probs"]
    array([0.4])
    """
    if Path(path).is_dir():
        return _from_checkpoint(Path(path))
    with open(path, "rb") as file:
        is_archive = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
        file.seek(0)
        return archive.read(file, str(path)) if is_archive else read_pickle(file, str(path))


def _from_checkpoint(folder: Path) -> Study:
    store, settings = Checkpoint.existing(folder)
    keys, methods = [tuple(key) for key in settings["n"]], settings["methods"] or [settings["method"]]
    blocks = {
        (c, block): store.load(key, block, methods)
        for c, (key, size) in enumerate(zip(keys, settings["block_sizes"], strict=True))
        for block in range(-(-settings["n_replicates"] // size))
    }
    finished = {place: records for place, records in blocks.items() if records is not None}
    if not finished:
        raise ValueError(f"checkpoint {folder} has no finished blocks")
    model, n_replicates = (
        archive.model_of(settings["model"]),
        settings["n_replicates"] if len(finished) == len(blocks) else None,
    )
    return tabulate(
        keys, finished, methods, heading_of(model, n_replicates, settings.get("interval", "wald"), store.versions)
    )
