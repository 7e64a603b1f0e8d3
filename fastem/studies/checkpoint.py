"""A study's store: a folder with its settings and a file for each finished block. See docs/studies.md.

With conditions, the folder has such a store for each.
"""

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn, Self

import numpy as np

from fastem.files import DRAFT, drafted, read_arrays, write_if_new
from fastem.studies.blocks import Block
from fastem.studies.cells import name_digest
from fastem.studies.records import Record

BLOCKS, CONDITIONS = 1, 2  # the format versions of a folder that holds those
_SETTINGS = "study.json"


class _Header(NamedTuple):
    """What a folder's study.json says."""

    version: int
    settings: dict[str, object]
    position: int  # among a study's conditions


def _read_header(folder: Path) -> _Header:
    try:
        stored = json.loads((folder / _SETTINGS).read_bytes())
        version, settings = stored["format_version"], dict(stored["settings"])
    except FileNotFoundError, ValueError, KeyError, TypeError:
        raise ValueError(f"checkpoint {folder} has no {_SETTINGS} that is a study's") from None
    if version not in (BLOCKS, CONDITIONS):
        raise ValueError(f"checkpoint {folder} has format version {version}, which needs a newer fastem")
    return _Header(version, settings, stored.get("position", 0))


def open_stores(
    path: str | os.PathLike, shared: dict[str, object], conditions: list[dict[str, object]]
) -> list[Checkpoint]:
    """A store for each condition. All existing ones are checked to be this study's before any is created."""
    if "condition" not in conditions[0]:
        return [Checkpoint(Path(path), {**conditions[0], **shared}).create()]
    Checkpoint(Path(path), {"conditions": True, **shared}).create(CONDITIONS)
    stores = [
        Checkpoint(Path(path, f"condition-{name_digest(own['condition'])}"), {**own, **shared}) for own in conditions
    ]
    return [store.create(position=position) for position, store in enumerate(stores)]


def existing_stores(folder: Path) -> list[Checkpoint]:
    """The stores in a folder, with the settings that they were written with, in the order of their conditions."""
    if _read_header(folder).version == BLOCKS:
        folders = [folder]
    else:
        folders = [file.parent for file in folder.glob(f"*/{_SETTINGS}")]
    folders.sort(key=lambda own: (_read_header(own).position, own.name))
    return [Checkpoint(own, _read_header(own).settings) for own in folders]


class Checkpoint:
    """A file gets its name only once it is whole and on disk, so a kill leaves at worst an ignored draft."""

    def __init__(self, folder: Path, settings: dict[str, object]) -> None:
        self._folder = folder
        self.settings = json.loads(json.dumps(settings))  # as they will read from the file
        self._digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()
        self.versions: set[str] = set()  # that made the blocks which have been loaded or saved
        names = {file.name for file in folder.glob("*") if file.suffix != DRAFT}
        if folder.is_file() or (names and _SETTINGS not in names):
            raise ValueError(f"checkpoint {folder} exists, and is not the store of a study")
        if names:
            self._check()

    def create(self, version: int = BLOCKS, **more: int) -> Self:
        """Make the folder and write its settings, unless they exist."""
        if not (self._folder / _SETTINGS).exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            text = json.dumps({"format_version": version, **more, "settings": self.settings}, indent=1)
            write_if_new(self._folder / _SETTINGS, text.encode())
        self._check()  # another study may have got there first
        return self

    def _check(self) -> None:
        ours = self.settings
        theirs = _read_header(self._folder).settings
        changed = [key for key in {**ours, **theirs} if json.dumps(ours.get(key)) != json.dumps(theirs.get(key))]
        if changed:
            raise ValueError(
                f"checkpoint {self._folder} belongs to another study, which differs in {', '.join(changed)}"
            )

    @staticmethod
    def _name(key: tuple[int, ...], block: int) -> str:
        return f"n{'_'.join(map(str, key))}-block{block}.npz"

    def save(self, key: tuple[int, ...], block: int, content: Block) -> None:
        arrays = {
            f"{i}.{field}": value
            for i, record in enumerate(content.records.values())
            for field, value in record._asdict().items()
        }
        if content.data_digest is not None:
            arrays["data"] = content.data_digest
        with drafted(self._folder / self._name(key, block)) as file:
            np.savez(file, **arrays, settings=self._digest, versions=current_versions())
        self.versions.add(current_versions())

    def load(self, key: tuple[int, ...], block: int, methods: list[str]) -> Block | None:
        """None if the block is not there, is damaged or is another study's: it is then simply made again."""
        try:
            with open(self._folder / self._name(key, block), "rb") as file:
                arrays = read_arrays(file)
            records = {name: _record(arrays, i) for i, name in enumerate(methods)}
        except FileNotFoundError, KeyError, ValueError:
            return None
        if arrays.get("settings", self._digest) != self._digest:
            return None
        self.versions.add(str(arrays.get("versions", "fastem 0.1.0")))
        return Block(records, int(arrays["data"]) if "data" in arrays else None)

    def refuse_changed(self, what: str, difference: str) -> NoReturn:
        raise ValueError(
            f"checkpoint {self._folder} was written by another version of {what}: {difference}. "
            "Start a new checkpoint; fastem.load still opens this one"
        )


def _record(arrays: Mapping[str, np.ndarray], i: int) -> Record:
    no_ends = np.empty((0, arrays[f"{i}.estimates"].shape[1]))  # blocks with Wald intervals need not have them
    return Record(
        *(arrays[f"{i}.{field}"] for field in Record._fields[:-2]),
        *(arrays.get(f"{i}.{end}", no_ends) for end in ("low", "high")),
    )


def current_versions() -> str:
    return f"fastem {sys.modules['fastem'].__version__} with NumPy {np.__version__}"
