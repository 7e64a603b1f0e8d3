"""Writing a result: a NumPy .npz archive of plain arrays, one of which is a JSON manifest. See docs/storage.md."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from fastem.files import drafted, replace_keeping_links
from fastem.problem.model import Model
from fastem.problem.solution import Solution
from fastem.results.manifest import to_json

FORMAT_VERSION = 3
ASCENT_FIELDS = ("theta", "loglik", "objective", "status", "n_iter", "n_passes")
OPTIONS = ("tol", "max_iter", "trace", "n_starts", "n_threads", "weight_type", "has_weights", "survey", "cautions")

Arrays = dict[str, np.ndarray]


class Contents(NamedTuple):
    manifest: dict[str, object]
    arrays: Arrays


class Stored(ABC):
    """A result that can be saved. `fastem.storage` opens it, and has its pickles carry the same format."""

    @abstractmethod
    def _contents(self) -> Contents: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, without pickles, that `fastem.load` opens in this and every later version.

        Parameters
        ----------
        path : str or path
            The file, which is replaced if it exists.
        """
        path = Path(path)
        if not path.parent.is_dir():
            raise FileNotFoundError(f"cannot save {path}: there is no folder {path.parent}")
        with drafted(path, replace_keeping_links) as file:
            self._write(file)

    def _write(self, file: IO[bytes]) -> None:
        manifest, arrays = self._contents()
        text = to_json({"format_version": FORMAT_VERSION, "kind": type(self).__name__, **manifest})
        np.savez(file, manifest=np.frombuffer(text.encode(), np.uint8), **arrays)  # type: ignore[arg-type]


def is_built_in(model: Model) -> bool:
    """Whether `load` will know it by its name."""
    return type(model).__module__.startswith("fastem.")


def contents_of_fits(solutions: Sequence[Solution]) -> Contents:
    problem, options = solutions[0].problem, solutions[0].options
    if not is_built_in(problem.model):
        raise TypeError(f"only fits of fastem's own models can be saved, not those of a {type(problem.model).__name__}")
    manifest: dict[str, object] = {
        "model": {"name": type(problem.model).__name__, **problem.model._settings()},
        "shape": problem.storage.shape(),
        "options": {"method": options.method_name, **{name: getattr(options, name) for name in OPTIONS}},
        "checked": [bool(solution.checked) for solution in solutions],
    }
    parts = enumerate(map(_arrays_of, solutions))
    return Contents(manifest, {f"{part}.{name}": array for part, own in parts for name, array in own.items()})


def _arrays_of(solution: Solution) -> Arrays:
    arrays = {name: getattr(solution.best, name) for name in ASCENT_FIELDS} | solution.agreement._asdict()
    arrays |= {"start_sets": solution.start_sets, "start_logliks": solution.start_logliks}
    arrays |= {"mirror_sets": solution.mirrors.sets, "mirrors": solution.mirrors.theta}
    if solution.covariances is not None:
        arrays["covariances"] = solution.covariances
    if (paths := solution.best.paths) is not None:
        arrays |= {"paths": np.concatenate(list(paths)), "path_lengths": np.array([len(path) for path in paths])}
    data = solution.problem.storage.to_arrays(solution.data)
    return arrays | {f"data.{name}": array for name, array in data.items()}
