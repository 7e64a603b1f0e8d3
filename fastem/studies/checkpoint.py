"""A study's store: a folder with its settings and a file for each finished block. See docs/studies.md.

With conditions, the folder has such a store for each.
"""

import hashlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from fastem.files import DRAFT, drafted, read_arrays, write_if_new
from fastem.studies.blocks import Block
from fastem.studies.cells import name_digest
from fastem.studies.records import Record

FORMAT_VERSION = 3
_SETTINGS, _EXTENT = "study.json", "extent.json"
_GROWING = ("n", "block_sizes", "n_replicates")  # the settings that may change


class _Header(NamedTuple):
    """What a folder's study.json says, and what it has grown to."""

    version: int
    settings: dict[str, Any]
    extent: dict[str, Any]  # the _GROWING settings, its `position` among a study's conditions, and any `factors`


def _read_header(folder: Path) -> _Header:
    try:
        stored = json.loads((folder / _SETTINGS).read_bytes())
        version, settings = stored["format_version"], dict(stored["settings"])
        extent: dict[str, Any] = {"position": stored.get("position", 0), "factors": []}
        extent |= {key: settings.get(key) for key in _GROWING}
        if (folder / _EXTENT).exists():
            extent |= json.loads((folder / _EXTENT).read_bytes())
    except FileNotFoundError, ValueError, KeyError, TypeError:
        raise ValueError(f"checkpoint {folder} has no {_SETTINGS} that is a study's") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"checkpoint {folder} has format version {version}, which needs a newer fastem")
    return _Header(version, settings, extent)


def open_stores(
    path: str | os.PathLike, shared: dict[str, object], conditions: list[dict[str, object]]
) -> list[Checkpoint]:
    """A store for each condition. All existing ones are checked to be this study's before any is created."""
    if "condition" not in conditions[0]:
        return [Checkpoint(Path(path), {**conditions[0], **shared}).create()]
    Checkpoint(Path(path), {"conditions": True, **shared}).create()
    stores = [
        Checkpoint(Path(path, f"condition-{name_digest(own['condition'])}"), {**own, **shared}) for own in conditions
    ]
    return [store.create() for store in stores]


def existing_stores(folder: Path) -> list[Checkpoint]:
    """The stores in a folder, with the settings that they were written with, in the order of their conditions."""
    folders = [folder]
    if "conditions" in _read_header(folder).settings:
        folders = [file.parent for file in folder.glob(f"*/{_SETTINGS}")]
    folders.sort(key=lambda own: (_read_header(own).extent["position"], own.name))
    return [Checkpoint(own, _read_header(own).settings).create() for own in folders]


class Checkpoint:
    """A file gets its name only once it is whole and on disk, so a kill leaves at worst an ignored draft."""

    def __init__(self, folder: Path, settings: dict[str, object]) -> None:
        self._folder = folder
        self.settings = json.loads(json.dumps(settings))  # as they will read from the file
        self.versions: set[str] = set()  # that made the blocks which have been loaded or saved
        names = {file.name for file in folder.glob("*") if file.suffix != DRAFT}
        if folder.is_file() or (names and _SETTINGS not in names):
            raise ValueError(f"checkpoint {folder} exists, and is not the store of a study")
        if names:
            self._open()

    def create(self) -> Self:
        """Make the folder and write its settings, unless they exist."""
        if not (self._folder / _SETTINGS).exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            text = json.dumps({"format_version": FORMAT_VERSION, "settings": self.settings}, indent=1)
            write_if_new(self._folder / _SETTINGS, text.encode())
        self._open()  # another study may have got there first
        return self

    def _open(self) -> None:
        ours, (version, theirs, self.extent) = self.settings, _read_header(self._folder)
        changed = [key for key in {**ours, **theirs} if json.dumps(ours.get(key)) != json.dumps(theirs.get(key))]
        changed = [key for key in changed if key not in _GROWING]
        stored = _block_sizes(self.extent)
        if any(stored.get(key, size) != size for key, size in _block_sizes(ours).items()):
            changed.append("block_sizes")
        if changed:
            raise ValueError(
                f"checkpoint {self._folder} belongs to another study, which differs in {', '.join(changed)}"
            )
        self._digest = hashlib.sha256(json.dumps(theirs, sort_keys=True).encode()).hexdigest()
        self.has_pieces = version >= 3

    def grow(self, position: int, factors: Sequence[str]) -> None:
        """Record what the store is now to hold."""
        ours, stored = _block_sizes(self.settings), _block_sizes(self.extent)
        sizes = stored if ours.keys() <= stored.keys() else ours | stored
        extent = {"n": list(map(list, sizes)), "block_sizes": list(sizes.values()), "position": position}
        extent |= {
            "n_replicates": max(self.settings["n_replicates"], self.extent["n_replicates"]),
            "factors": list(factors),
        }
        if extent != self.extent:
            with drafted(self._folder / _EXTENT) as file:
                file.write(json.dumps(extent).encode())
            self.extent = extent

    @staticmethod
    def _prefix(key: tuple[int, ...]) -> str:
        return f"n{'_'.join(map(str, key))}-block"

    def blocks_of(self, key: tuple[int, ...]) -> list[int]:
        """The numbers of those that have a file."""
        names = (file.stem.removeprefix(self._prefix(key)) for file in self._folder.glob(f"{self._prefix(key)}*.npz"))
        return sorted(int(name) for name in names if name.isdecimal())

    def save(self, key: tuple[int, ...], block: int, content: Block) -> None:
        arrays: dict[str, Any] = {"first": content.first, "settings": self._digest, "versions": current_versions()}
        for i, record in enumerate(content.records.values()):
            arrays |= record.to_arrays(f"{i}.")
        if content.data_digest is not None:
            arrays["data"] = content.data_digest
        with drafted(self._folder / f"{self._prefix(key)}{block}.npz") as file:
            np.savez(file, **arrays)
        self.versions.add(current_versions())

    def load(self, key: tuple[int, ...], block: int, methods: list[str]) -> Block | None:
        """None if the block is not there, is damaged or is another study's: it is then simply made again."""
        try:
            with open(self._folder / f"{self._prefix(key)}{block}.npz", "rb") as file:
                arrays = read_arrays(file)
            records = {name: Record.from_arrays(arrays, f"{i}.") for i, name in enumerate(methods)}
            first = int(arrays["first"]) if "first" in arrays else block * _block_sizes(self.extent)[key]
        except FileNotFoundError, KeyError, ValueError:
            return None
        if arrays.get("settings", self._digest) != self._digest:
            return None
        self.versions.add(str(arrays.get("versions", "fastem 0.1.0")))
        return Block(first, records, int(arrays["data"]) if "data" in arrays else None)

    def refuse_changed(self, what: str, difference: str) -> NoReturn:
        raise ValueError(
            f"checkpoint {self._folder} was written by another version of {what}: {difference}. "
            "Start a new checkpoint; fastem.load still opens this one"
        )


def _block_sizes(settings: Mapping[str, Any]) -> dict[tuple[int, ...], int]:
    """By n."""
    return dict(zip(map(tuple, settings.get("n") or ()), settings.get("block_sizes") or (), strict=True))


def current_versions() -> str:
    return f"fastem {sys.modules['fastem'].__version__} with NumPy {np.__version__}"
