"""Reading pickles without running them, and the migration of those that fastem 0.1.0 wrote.

Every class and function that a pickle names becomes an inert record of its arguments and state.
"""

import pickle
from collections.abc import Iterator
from typing import IO, Any, Self, cast

import numpy as np

from fastem.mixture.problem import MixtureProblem
from fastem.mixture.reading.arguments import join
from fastem.mixture.reading.chunked import prepare_chunk
from fastem.mixture.rows.rows import Rows, at_hand
from fastem.problem.options import FREQUENCY, METHODS
from fastem.problem.problem import Problem
from fastem.problem.solution import NO_MIRRORS
from fastem.results.stored import Stored
from fastem.storage import archive

_OLD_LANES, _SAME_HEIGHT = 16, 0.01
_NUMPY = {"_reconstruct", "_frombuffer", "scalar"}


class _Record:
    name = ""
    arguments: tuple = ()
    state: Any = None

    def __new__(cls, *arguments: object) -> Self:
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.arguments += (value,)

    def __call__(self, *arguments: object) -> _Record:
        return _Record(*arguments)


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if name == "_reconstructor":  # how protocols 0 and 1 make an object
            return lambda kind, base, state: kind(*(state or ()))
        return type("Record", (_Record,), {"name": name})


def read_pickle(file: IO[bytes], name: str) -> object:
    """The result in a pickle, or its lists, tuples and dicts of results."""
    try:
        content = _plain(_Reader(file).load())
        if not _has_result(content):
            raise TypeError("it holds no result")
        return content
    except (
        pickle.UnpicklingError,
        EOFError,
        LookupError,
        AttributeError,
        TypeError,
        ValueError,
        OverflowError,
        MemoryError,
    ) as error:
        raise ValueError(f"{name} is damaged, or was not saved by fastem ({error})") from error


def _has_result(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_has_result, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Stored)


def _plain(value: object) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if not isinstance(value, _Record):
        return value
    if value.name in _NUMPY:
        return _array(value)
    if value.name == "Params":
        return _plain(value.arguments[0])
    if value.name == "encode":  # bytes, before protocol 3
        return value.arguments[0].encode("latin1")
    if value.name == "bytes":
        return b""
    if value.name == "_from_bytes":
        return archive._from_bytes(_plain(value.arguments[0]))
    if value.name in ("Fit", "Fits"):
        return _fit(value.name, *value.arguments)
    if value.name == "Study":
        table, estimates = _plain(value.state["table"]), _plain(value.state["estimates"])
        table["failed"] = np.array([np.isnan(values).mean() for own in estimates.values() for values in own.values()])
        return archive.study_of_estimates(table, estimates, value.state["heading"])
    raise TypeError(f"it holds a {value.name}")


def _array(record: _Record) -> np.ndarray | np.generic:
    axes = None
    if record.name == "scalar":
        (kind, content), shape, order = record.arguments, (), "C"
    elif record.name == "_frombuffer":
        content, kind, shape, order, *rest = record.arguments
        axes = rest[0] if rest else None
    else:
        _, shape, kind, is_fortran, content = record.state
        order = "F" if is_fortran else "C"
    if isinstance(content, list):  # of objects, in C's order
        return np.fromiter(_plain(content), object, len(content)).reshape(shape)
    dtype = np.dtype(kind.state[1] + kind.arguments[0])
    if dtype.kind not in "biufcSU":  # whose unit or fields are not read here
        raise TypeError(f"it holds an array of {dtype}")
    array = np.frombuffer(_plain(content), dtype).reshape(shape, order="F" if order == "F" else "C")
    return (array if axes is None else array.transpose(axes)).copy()[()]


def _fit(kind: str, design: _Record, solutions: list[_Record], plan: _Record, n_threads: int | None) -> Stored:
    model = design.state["model"]
    settings = {
        name: _plain(value) for name, value in model.state.items() if name[0] != "_" and name not in ("split", "fixed")
    }
    shape = {name: _plain(design.state.get(name)) for name in ("items", "categories")}
    shape["needs_names"] = model.state.get("_needs_names", False)
    problem = archive.MODELS[model.name](**settings)._problem_of(shape)
    try:
        settings["fixed"] = _plain(model.state["fixed"])
    except TypeError:  # it was given as a Series or the like, whose values the space has too
        fixed = problem.layout.to_params(_plain(design.state["space"].state["fixed"]))
        settings["fixed"] = {key: fixed[key] for key in model.state["fixed"].arguments[0]}

    method, tol, max_iter, trace = plan.arguments[0].arguments
    options = {"method": list(METHODS)[method], "tol": tol, "max_iter": max_iter, "trace": trace}
    options |= {"n_starts": plan.arguments[2], "n_threads": n_threads, "weight_type": FREQUENCY}
    checked = [bool(_plain(solution.state["checked"])) for solution in solutions]
    manifest = {
        "kind": kind,
        "model": {"name": model.name, **settings},
        "shape": shape,
        "options": options,
        "checked": checked,
    }
    parts = enumerate(_solution_arrays(solution.state, problem) for solution in solutions)
    return archive.restore(manifest, {f"{part}.{name}": array for part, own in parts for name, array in own.items()})


def _solution_arrays(solution: dict[str, Any], problem: Problem) -> dict[str, np.ndarray]:
    *figures, paths = _plain(solution["best"].arguments)
    arrays = dict(zip(("theta", "loglik", "objective", "status", "n_iter", "n_passes"), figures, strict=True))
    if paths is not None:
        arrays |= {"paths": np.concatenate(list(paths)), "path_lengths": np.array([len(path) for path in paths])}
    starts = _plain(solution["start_logliks"])
    ran = ~np.isnan(starts)
    arrays |= {"start_sets": np.nonzero(ran)[0], "start_logliks": starts[ran], "unsure": _plain(solution["lonely"])}
    arrays |= {"mirror_sets": NO_MIRRORS.sets, "mirrors": NO_MIRRORS.theta}
    agrees = abs(starts - arrays["loglik"][:, None]) <= _SAME_HEIGHT  # each start counts as a run
    arrays |= {"n_runs": ran.sum(axis=1), "n_agreeing": agrees.sum(axis=1)}
    return arrays | {f"data.{name}": array for name, array in _data_arrays(solution["data"], problem).items()}


def _data_arrays(data: _Record, problem: Problem) -> dict[str, np.ndarray]:
    if data.name == "CellCounts":
        return {"counts": _plain(data.state["counts"])}
    if data.name == "PartedRows":
        parts = list(_parts(data.state["parts"], problem, set()))
        if not parts:
            raise ValueError("its rows were on a cluster")
        return problem.storage.to_arrays(join(cast(MixtureProblem, problem).mixture, parts))
    values = _plain(data.state["columns"])[:, :-_OLD_LANES].T
    if data.name == "ItemRows":
        group, units, radices = (_plain(data.state["packing"].state[name]) for name in ("_group", "_units", "_radices"))
        values = (values[:, group] // units % radices).astype(np.uint8)
    arrays = {
        "values": values,
        "frequencies": _plain(data.state["frequencies"]),
        "bounds": _plain(data.state["bounds"]),
    }
    if (labels := _plain(data.state["label_column"])) is not None:
        arrays["labels"] = labels[0, :-_OLD_LANES].astype(np.int16) - 1
    return arrays


def _parts(value: object, problem: Problem, seen: set[int]) -> Iterator[Rows | None]:
    """The rows of each chunk: a Dask graph holds them ready, and a memory map's slices are read again."""
    if id(value) in seen or not isinstance(value, _Record | dict | list | tuple):
        return
    seen.add(id(value))
    if not isinstance(value, _Record):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _parts(each, problem, seen)
    elif value.name in ("CountRows", "ItemRows"):
        yield at_hand(problem.storage.from_arrays(_data_arrays(value, problem)))
    elif value.name == "partial" and value.arguments[0].name == "_chunk":
        _, names, *slices = _plain(value.state[1])
        yield prepare_chunk(dict(zip(names, slices, strict=True)), cast(MixtureProblem, problem).mixture)
    else:
        yield from _parts(value.arguments, problem, seen)
        yield from _parts(value.state, problem, seen)
