"""Opening whatever fastem has stored."""

import os
from pathlib import Path
from typing import Any

from fastem.storage import archive
from fastem.storage.pickles import read_pickle
from fastem.studies.checkpoint import existing_stores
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
    stores = existing_stores(folder)
    if not stores:
        raise ValueError(f"checkpoint {folder} has no finished blocks")
    settings, cells = stores[0].settings, [(store, tuple(key)) for store in stores for key in store.extent["n"]]
    methods, finished, counts = settings["methods"] or [settings["method"]], {}, [0] * len(cells)
    for c, (store, key) in enumerate(cells):
        for number in store.blocks_of(key):
            if (block := store.load(key, number, methods)) is not None:
                finished[c, number] = block
                counts[c] += len(block.replicates)
    if not finished:
        raise ValueError(f"checkpoint {folder} has no finished blocks")
    n_replicates = max(store.extent["n_replicates"] for store in stores)
    models = [store.settings["model"] and archive.model_of(store.settings["model"]) for store in stores]
    versions = [version for store in stores for version in store.versions]
    heading = heading_of(
        models, n_replicates if set(counts) == {n_replicates} else None, settings.get("interval", "wald"), versions
    )
    factors = {tuple(store.extent["factors"]) for store in stores}
    names = [(archive.as_tuples(store.settings.get("condition")), key) for store, key in cells]
    return tabulate(names, finished, methods, heading, factors.pop() if len(factors) == 1 else ())
