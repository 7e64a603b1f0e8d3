"""A study's store: a folder with its settings and a file for each finished block. See docs/studies.md."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fastem.files import DRAFT, write_whole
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
        if (self._folder / _SETTINGS).is_file():
            self._check(settings)
        elif self._folder.is_file() or any(file.suffix != DRAFT for file in self._folder.glob("*")):
            raise ValueError(f"checkpoint {path} exists, and is not the store of a study")
        else:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_whole(
                self._folder / _SETTINGS,
                json.dumps({"format_version": FORMAT_VERSION, "settings": settings}, indent=1).encode(),
            )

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
        np.savez(buffer := io.BytesIO(), **arrays)
        write_whole(self._folder / self._name(key, block), buffer.getvalue())

    def load(self, key: tuple[int, ...], block: int, methods: list[str]) -> dict[str, Record] | None:
        """None if the block is not there, or is damaged: it is then simply made again."""
        try:
            with open(self._folder / self._name(key, block), "rb") as file, np.load(file, allow_pickle=False) as arrays:
                return {
                    name: Record(*(arrays[f"{i}.{field}"] for field in Record._fields))
                    for i, name in enumerate(methods)
                }
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
            return None
