"""The stored form of a result: a NumPy .npz archive of plain arrays, one of which is a JSON manifest."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastem.files import drafted, read_arrays, replace_keeping_links
from fastem.models.base import Model
from fastem.models.binomial import BinomialMixture
from fastem.models.latent_class import LatentClass
from fastem.models.multinomial import MultinomialMixture
from fastem.models.poisson import PoissonMixture
from fastem.models.split_multinomial import SplitMultinomial
from fastem.results.base import Result
from fastem.results.fit import Fit, Fits
from fastem.results.params import Params
from fastem.results.stored import Stored
from fastem.solver.options import METHODS, Options
from fastem.solver.problem import Problem
from fastem.solver.protocol import COUNTS
from fastem.solver.solution import Agreement, Ascents, Mirrors, Solution
from fastem.storage.manifest import from_json, to_json
from fastem.studies.table import Study

FORMAT_VERSION = 2
MODELS: dict[str, Any] = {
    model.__name__: model
    for model in (BinomialMixture, MultinomialMixture, PoissonMixture, LatentClass, SplitMultinomial)
}

Arrays = dict[str, np.ndarray]

_ASCENT_FIELDS = ("theta", "loglik", "objective", "status", "n_iter", "n_passes")
_OPTIONS = ("tol", "max_iter", "trace", "n_starts", "n_threads", "weight_type", "has_weights", "cautions")


def can_store(result: Stored) -> bool:
    return not isinstance(result, Result) or type(result.model) in MODELS.values()


def save(result: Stored, path: Path) -> None:
    if not can_store(result):
        raise TypeError(f"only fits of {', '.join(MODELS)} can be saved")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {path.parent}")
    with drafted(path, replace_keeping_links) as file:
        _write(result, file)


def to_bytes(result: Stored) -> bytes:
    _write(result, buffer := io.BytesIO())
    return buffer.getvalue()


def _from_bytes(content: bytes) -> Fit | Fits | Study:
    return read(io.BytesIO(content), "the pickle")


_from_bytes.__module__ = "fastem"


def _write(result: Any, file: IO[bytes]) -> None:
    manifest, arrays = _study_parts(result) if isinstance(result, Study) else _fit_parts(result)
    manifest = {"format_version": FORMAT_VERSION, "kind": type(result).__name__, **manifest}
    text = to_json(manifest).encode()
    contents: dict[str, Any] = {"manifest": np.frombuffer(text, np.uint8), **arrays}
    np.savez(file, **contents)


def read(file: IO[bytes], name: str) -> Fit | Fits | Study:
    try:
        arrays = read_arrays(file)
        manifest = from_json(arrays["manifest"].tobytes())
        if (version := manifest["format_version"]) in (1, FORMAT_VERSION):
            return restore(manifest, arrays)
    except (LookupError, ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is damaged, or was not saved by fastem ({error})") from error
    raise ValueError(f"{name} has format version {version}, which needs a newer fastem")


def restore(manifest: dict[str, Any], arrays: Arrays) -> Fit | Fits | Study:
    if manifest["kind"] == "Study":
        return _study_of(manifest, arrays)
    model = model_of(manifest["model"])
    problem = model._problem_of({key: as_tuples(value) for key, value in manifest["shape"].items()})
    settings = manifest["options"]
    options = Options(
        METHODS[settings["method"]], **{name: as_tuples(settings[name]) for name in _OPTIONS if name in settings}
    )
    parts: list[Arrays] = [{} for _ in manifest["checked"]]
    for key, array in arrays.items():
        if key != "manifest":
            part, _, name = key.partition(".")
            parts[int(part)][name] = array
    if manifest.get("format_version") == 1 and "groups" in manifest["shape"] and "data.statistics" in parts[0]:
        parts[0]["data.statistics"] = _without_pairs_of_groups(problem, parts[0]["data.statistics"])
    solutions = [_solution_of(problem, options, *each) for each in zip(parts, manifest["checked"], strict=True)]
    return Fit(solutions) if manifest["kind"] == "Fit" else Fits(solutions)


def _without_pairs_of_groups(problem: Any, statistics: np.ndarray) -> np.ndarray:
    """Format 1 kept the last pass of a fit without its rows with a zero covariance for each two groups."""
    n, first = problem.n_components, COUNTS + problem.space.size
    n_features, by_pair = problem.n_plain // n, statistics[first:].reshape(-1, n * (n + 1) // 2)
    covariances = np.zeros((problem.membership.n_pairs(n_features), by_pair.shape[1]))
    covariances[problem.membership.pair_places(*np.tril_indices(problem.space.size // n), n_features)] = by_pair
    return np.append(statistics[:first], covariances)


def model_of(settings: Mapping[str, Any]) -> Model:
    return MODELS[settings["name"]](**{key: value for key, value in settings.items() if key != "name"})


def as_tuples(value: Any) -> Any:
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value


def _fit_parts(result: Result) -> tuple[dict[str, Any], Arrays]:
    options = result._options
    manifest = {
        "model": {"name": type(result.model).__name__, **result.model._settings()},
        "shape": result._problem.shape(),
        "options": {"method": options.method_name, **{name: getattr(options, name) for name in _OPTIONS}},
        "checked": [bool(solution.checked) for solution in result._solutions],
    }
    parts = enumerate(map(_solution_arrays, result._solutions))
    return manifest, {f"{part}.{name}": array for part, own in parts for name, array in own.items()}


def _solution_arrays(solution: Solution) -> Arrays:
    arrays = {name: getattr(solution.best, name) for name in _ASCENT_FIELDS} | solution.agreement._asdict()
    arrays |= {"start_sets": solution.start_sets, "start_logliks": solution.start_logliks}
    arrays |= {"mirror_sets": solution.mirrors.sets, "mirrors": solution.mirrors.theta}
    if solution.covariances is not None:
        arrays["covariances"] = solution.covariances
    if (paths := solution.best.paths) is not None:
        arrays |= {"paths": np.concatenate(list(paths)), "path_lengths": np.array([len(path) for path in paths])}
    return arrays | {f"data.{name}": array for name, array in solution.problem.to_arrays(solution.data).items()}


def _solution_of(problem: Problem, options: Options, arrays: Arrays, checked: bool) -> Solution:
    data = problem.from_arrays(
        {key.removeprefix("data."): each for key, each in arrays.items() if key.startswith("data.")}
    )
    if arrays["theta"].shape != (data.n_sets, problem.space.size):
        raise ValueError("its estimates do not match its model")
    best = Ascents.empty(data.n_sets, problem.space, "paths" in arrays)._replace(objective=np.empty(data.n_sets))
    for name in _ASCENT_FIELDS:
        getattr(best, name)[...] = arrays[name]
    if best.paths is not None:
        for fit, path in enumerate(np.split(arrays["paths"], np.cumsum(arrays["path_lengths"])[:-1])):
            best.paths[fit] = path
    agreement = Agreement(*(arrays[name] for name in Agreement._fields))
    starts, mirrors = (arrays["start_sets"], arrays["start_logliks"]), Mirrors(arrays["mirror_sets"], arrays["mirrors"])
    return Solution(problem, options, data, best, *starts, agreement, checked, mirrors, arrays.get("covariances"))


def _study_parts(study: Study) -> tuple[dict[str, Any], Arrays]:
    estimates = [{"key": key, "names": list(own)} for key, own in study.estimates.items()]
    arrays = {f"table.{name}": column for name, column in study.table.items()}
    arrays |= {f"estimates.{i}": np.array(list(own.values())) for i, own in enumerate(study.estimates.values())}
    return {"heading": study.heading, "columns": list(study.table), "estimates": estimates}, arrays


def _study_of(manifest: dict[str, Any], arrays: Arrays) -> Study:
    estimates: dict[tuple, Params] = {}
    for i, own in enumerate(manifest["estimates"]):
        arrays[f"estimates.{i}"].setflags(write=False)
        estimates[as_tuples(own["key"])] = Params(zip(own["names"], arrays[f"estimates.{i}"], strict=True))
    return Study(
        {name: arrays[f"table.{name}"] for name in manifest["columns"]}, Params(estimates), manifest["heading"]
    )
