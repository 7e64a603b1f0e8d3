"""Opening what `Stored` wrote, and pickling results in that form."""

import copyreg
import io
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from fastem.files import read_arrays
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.models.base import PublicModel
from fastem.models.binomial import BinomialMixture
from fastem.models.latent_class import LatentClass
from fastem.models.multinomial import MultinomialMixture
from fastem.models.poisson import PoissonMixture
from fastem.models.split_multinomial import SplitMultinomial
from fastem.problem.options import METHODS, Options
from fastem.problem.problem import Problem
from fastem.problem.solution import Agreement, Mirrors, Solution
from fastem.results.fit import Fit, Fits
from fastem.results.manifest import Manifest, from_json
from fastem.results.stored import ASCENT_FIELDS, FORMAT_VERSION, OPTIONS, Arrays, is_built_in
from fastem.solver.ascents import Ascents
from fastem.solver.protocol import COUNTS
from fastem.studies.records import Record
from fastem.studies.table import Cohort, Study

MODELS: dict[str, Callable[..., PublicModel]] = {
    model.__name__: model
    for model in (BinomialMixture, MultinomialMixture, PoissonMixture, LatentClass, SplitMultinomial)
}


def _from_bytes(content: bytes) -> Fit | Fits | Study:
    return read(io.BytesIO(content), "the pickle")


def _reduce(result: Fit | Fits | Study) -> tuple[Callable, tuple]:
    if not isinstance(result, Study) and not is_built_in(result.model):
        return type(result), (result._solutions,)
    buffer = io.BytesIO()
    result._write(buffer)
    return _from_bytes, (buffer.getvalue(),)


_from_bytes.__module__ = "fastem"  # where pickles look for it
copyreg.pickle(Fit, _reduce)
copyreg.pickle(Fits, _reduce)
copyreg.pickle(Study, _reduce)


def read(file: IO[bytes], name: str) -> Fit | Fits | Study:
    try:
        arrays = read_arrays(file)
        manifest = from_json(arrays["manifest"].tobytes())
        if (version := manifest["format_version"]) in range(1, FORMAT_VERSION + 1):
            return restore(manifest, arrays)
    except (LookupError, ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is damaged, or was not saved by fastem ({error})") from error
    raise ValueError(f"{name} has format version {version}, which needs a newer fastem")


def restore(manifest: Manifest, arrays: Arrays) -> Fit | Fits | Study:
    if manifest["kind"] == "Study":
        return _study_of(manifest, arrays)
    model = model_of(manifest["model"])
    problem = model._problem_of({key: as_tuples(value) for key, value in manifest["shape"].items()})
    settings = manifest["options"]
    options = Options(
        METHODS[settings["method"]], **{name: as_tuples(settings[name]) for name in OPTIONS if name in settings}
    )
    parts: list[Arrays] = [{} for _ in manifest["checked"]]
    for key, array in arrays.items():
        if key != "manifest":
            part, _, name = key.partition(".")
            parts[int(part)][name] = array
    if manifest.get("format_version") == 1 and "groups" in manifest["shape"] and "data.statistics" in parts[0]:
        assert isinstance(problem, MixtureProblem)
        parts[0]["data.statistics"] = _without_pairs_of_groups(problem.mixture, parts[0]["data.statistics"])
    solutions = [_solution_of(problem, options, *each) for each in zip(parts, manifest["checked"], strict=True)]
    return Fit(solutions) if manifest["kind"] == "Fit" else Fits(solutions)


def _without_pairs_of_groups(mixture: Mixture, statistics: np.ndarray) -> np.ndarray:
    """Format 1 kept the last pass of a fit without its rows with a zero covariance for each two groups."""
    n, first = mixture.n_components, COUNTS + mixture.space.size
    n_features, by_pair = mixture.n_features, statistics[first:].reshape(-1, n * (n + 1) // 2)
    covariances = np.zeros((mixture.membership.n_pairs(n_features), by_pair.shape[1]))
    covariances[mixture.membership.pair_places(*np.tril_indices(mixture.space.size // n), n_features)] = by_pair
    return np.append(statistics[:first], covariances)


def model_of(settings: Manifest) -> PublicModel:
    return MODELS[settings["name"]](**{key: value for key, value in settings.items() if key != "name"})


def as_tuples(value: Any) -> Any:
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value


def _solution_of(problem: Problem, options: Options, arrays: Arrays, checked: bool) -> Solution:
    data = problem.storage.from_arrays(
        {key.removeprefix("data."): each for key, each in arrays.items() if key.startswith("data.")}
    )
    if arrays["theta"].shape != (data.n_sets, problem.space.size):
        raise ValueError("its estimates do not match its model")
    best = Ascents.empty(data.n_sets, problem.space, "paths" in arrays)._replace(objective=np.empty(data.n_sets))
    for name in ASCENT_FIELDS:
        getattr(best, name)[...] = arrays[name]
    if best.paths is not None:
        for fit, path in enumerate(np.split(arrays["paths"], np.cumsum(arrays["path_lengths"])[:-1])):
            best.paths[fit] = path
    agreement = Agreement(*(arrays[name] for name in Agreement._fields))
    starts, mirrors = (arrays["start_sets"], arrays["start_logliks"]), Mirrors(arrays["mirror_sets"], arrays["mirrors"])
    return Solution(problem, options, data, best, *starts, agreement, checked, mirrors, arrays.get("covariances"))


def _study_of(manifest: Manifest, arrays: Arrays) -> Study:
    table = {name: arrays[f"table.{name}"] for name in manifest["columns"]}
    if manifest["format_version"] < 3:
        stored = enumerate(manifest["estimates"])
        estimates = {
            as_tuples(own["key"]): dict(zip(own["names"], arrays[f"estimates.{i}"], strict=True)) for i, own in stored
        }
        return study_of_estimates(table, estimates, manifest["heading"])
    cohorts = {
        as_tuples(key): Cohort(Record.from_arrays(arrays, f"cohort.{i}."), arrays[f"cohort.{i}.runs"])
        for i, key in enumerate(manifest["cohorts"])
    }
    return Study(table, cohorts, manifest["heading"], tuple(manifest["factors"]))


def study_of_estimates(table: dict[str, np.ndarray], estimates: Mapping[tuple, Mapping], heading: str) -> Study:
    """From all that a study kept before format version 3."""
    cohorts, truths = {}, iter(table["truth"])
    for key, own in estimates.items():
        values, truth = np.array(list(own.values())), np.fromiter(truths, float, len(own))
        none = values[:0]
        record = Record(np.array(list(own)), truth, values, none, np.empty(0, bool), none, none, none > 0)
        cohorts[key] = Cohort(record, np.array([[0, values.shape[1]]]))
    return Study(table, cohorts, heading)
