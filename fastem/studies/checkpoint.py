"""A study's store: a folder with its settings and a file for each finished block. See docs/studies.md."""

import io
import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fastem.studies.blocks import Record

FORMAT_VERSION = 1
_SETTINGS, _DRAFT = "study.json", ".draft"


class Checkpoint:
    """A file gets its name only once it is whole and on disk, so a kill leaves at worst an ignored draft."""

    def __init__(self, path: str | os.PathLike, settings: dict[str, Any]) -> None:
        self._folder = Path(path)
        settings = json.loads(json.dumps(settings))
        if (self._folder / _SETTINGS).is_file():
            self._check(settings)
        elif self._folder.is_file() or any(file.suffix != _DRAFT for file in self._folder.glob("*")):
            raise ValueError(f"checkpoint {path} exists, and is not the store of a study")
        else:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._write(
                _SETTINGS, json.dumps({"format_version": FORMAT_VERSION, "settings": settings}, indent=1).encode()
            )

    def _check(self, settings: dict[str, Any]) -> None:
        try:
            stored = json.loads((self._folder / _SETTINGS).read_bytes())
            version, theirs = stored["format_version"], dict(stored["settings"])
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"checkpoint {self._folder} has a {_SETTINGS} that is not a study's") from None
        if version != FORMAT_VERSION:
            raise ValueError(f"checkpoint {self._folder} has format version {version}, which needs a newer fastem")
        if changed := [
            key for key in {**settings, **theirs} if json.dumps(settings.get(key)) != json.dumps(theirs.get(key))
        ]:
            raise ValueError(
                f"checkpoint {self._folder} belongs to another study, which differs in {', '.join(changed)}"
            )

    def _write(self, name: str, content: bytes) -> None:
        draft = self._folder / f"{uuid.uuid4().hex}{_DRAFT}"
        with open(draft, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, self._folder / name)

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
        self._write(self._name(key, block), buffer.getvalue())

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
