"""A study's store: a folder with its settings and a file for each finished block. See docs/studies.md."""

import hashlib
import json
import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from fastem.files import DRAFT, drafted, write_if_new
from fastem.studies.blocks import Record

FORMAT_VERSION = 1
_SETTINGS = "study.json"


def _stored_settings(folder: Path) -> dict[str, Any]:
    try:
        stored = json.loads((folder / _SETTINGS).read_bytes())
        version, settings = stored["format_version"], dict(stored["settings"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise ValueError(f"checkpoint {folder} has no {_SETTINGS} that is a study's") from None
    if version != FORMAT_VERSION:
        raise ValueError(f"checkpoint {folder} has format version {version}, which needs a newer fastem")
    return settings


class Checkpoint:
    """A file gets its name only once it is whole and on disk, so a kill leaves at worst an ignored draft."""

    def __init__(self, path: str | os.PathLike, settings: dict[str, Any]) -> None:
        self._folder = Path(path)
        settings = json.loads(json.dumps(settings))
        self._digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        self.versions: set[str] = set()  # that made the blocks which have been loaded or saved
        names = {file.name for file in self._folder.glob("*") if file.suffix != DRAFT}
        if self._folder.is_file() or (names and _SETTINGS not in names):
            raise ValueError(f"checkpoint {path} exists, and is not the store of a study")
        if not names:
            self._folder.mkdir(parents=True, exist_ok=True)
            text = json.dumps({"format_version": FORMAT_VERSION, "settings": settings}, indent=1)
            write_if_new(self._folder / _SETTINGS, text.encode())
        self._check(settings)  # another study may have got there first

    @classmethod
    def existing(cls, folder: Path) -> tuple["Checkpoint", dict[str, Any]]:
        """A store as it is, and its settings."""
        settings = _stored_settings(folder)
        return cls(folder, settings), settings

    def _check(self, settings: dict[str, Any]) -> None:
        theirs = _stored_settings(self._folder)
        if changed := [
            key for key in {**settings, **theirs} if json.dumps(settings.get(key)) != json.dumps(theirs.get(key))
        ]:
            raise ValueError(
                f"checkpoint {self._folder} belongs to another study, which differs in {', '.join(changed)}"
            )

    @staticmethod
    def _name(key: tuple[int, ...], block: int) -> str:
        return f"n{'_'.join(map(str, key))}-block{block}.npz"

    def save(self, key: tuple[int, ...], block: int, records: dict[str, Record]) -> None:
        arrays: dict[str, Any] = {
            f"{i}.{field}": value
            for i, record in enumerate(records.values())
            for field, value in record._asdict().items()
        }
        with drafted(self._folder / self._name(key, block)) as file:
            np.savez(file, **arrays, settings=self._digest, versions=current_versions())
        self.versions.add(current_versions())

    def load(self, key: tuple[int, ...], block: int, methods: list[str]) -> dict[str, Record] | None:
        """None if the block is not there, is damaged or is another study's: it is then simply made again."""
        try:
            with open(self._folder / self._name(key, block), "rb") as file, np.load(file, allow_pickle=False) as stored:
                arrays = dict(stored)
            records = {name: _record(arrays, i) for i, name in enumerate(methods)}
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
            return None
        if arrays.get("settings", self._digest) != self._digest:
            return None
        self.versions.add(str(arrays.get("versions", "fastem 0.1.0")))
        return records

    def refuse_changed(self, method: str, parameter: str, difference: str) -> NoReturn:
        raise ValueError(
            f"checkpoint {self._folder} was written by another version of method {method!r}: {parameter} {difference}. "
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
