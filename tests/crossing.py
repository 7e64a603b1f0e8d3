"""Seeded data sets that cross the features of a mixture, and the containers that users hold them in.

A new feature joins `FEATURES`, and `crossed` says what it does to the data, the model and the oracle.
"""

import itertools
from dataclasses import dataclass

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scenarios

FEATURES = {
    "family": [
        scenarios.ragged_coins,
        scenarios.dice,
        scenarios.classes,
        scenarios.events,
        scenarios.columns_of_coins,
        scenarios.mixed_items,
    ],
    "design": [None, "groups", "covariates"],
    "weights": [None, "frequency", "sampling", "clustered"],
    "labels": [None, "numbers", "names"],
    "has_empty_rows": [False, True],
    "constraint": [None, "fixed", "equal"],
}
# Levels are declared in an order that is neither sorted nor that of their first rows.
LEVELS = {"groups": ["west", "east", "north"], "region": ["west", "east", "north"], "labels": ["y", "x", "z"]}
N_ROWS = 240


def every_pair_of_features(features=FEATURES):
    """Few combinations, in which each two values of different features meet."""
    rng, combinations = np.random.default_rng(0), list(itertools.product(*map(enumerate, features.values())))
    rng.shuffle(combinations := np.array([[i for i, _ in each] for each in combinations]))
    pairs = [set(itertools.combinations(enumerate(each.tolist()), 2)) for each in combinations]
    unmet = set().union(*pairs)
    while unmet:
        best = max(range(len(pairs)), key=lambda i: len(pairs[i] & unmet))
        unmet -= pairs[best]
        yield {name: values[i] for (name, values), i in zip(features.items(), combinations[best], strict=True)}


@dataclass
class Crossed:
    model: object
    oracle: object
    data: np.ndarray
    pattern: dict  # the tosses or the exposure
    design: dict  # as codes and numbers
    rows: dict  # the weights, the survey design and the labels
    weight_type: str | None
    has_names: bool

    def column_name(self, j):
        """`families` goes by position, so that it suits an array too."""
        return str(j) if getattr(self.model, "families", None) else f"item {j}"

    def arguments(self, container):
        """The data, then the keywords of prediction, and those that only a fit takes."""
        table, column = CONTAINERS[container]

        def held(name, values):
            if isinstance(values, dict):
                return table({key: column(each, LEVELS.get(key)) for key, each in values.items()})
            if values.ndim > 1 and container == "dask array":
                return da.from_array(values, chunks=(100, -1))
            if values.ndim > 1:
                return table({self.column_name(j): column(each, None) for j, each in enumerate(values.T)})
            return column(values, LEVELS.get(name) if name != "labels" or self.has_names else None)

        data = held("data", self.data)
        new_rows = {name: held(name, values) for name, values in {**self.pattern, **self.design}.items()}
        fitting = {name: held(name, values) for name, values in self.rows.items()}
        return data, new_rows, fitting | {"weight_type": self.weight_type}


def _pandas(values, levels):
    return pd.Series(values if levels is None else pd.Categorical.from_codes(values, levels, ordered=True))


def _polars(values, levels):
    if levels is None:
        return pl.Series(values)
    return pl.Series([None if code < 0 else levels[code] for code in values], dtype=pl.Enum(levels))


def _arrow(values, levels):
    if levels is None:
        return pa.array(values)
    return pa.DictionaryArray.from_arrays(pa.array(values, mask=values < 0), levels, ordered=True)


def _lazy_unless_declared(values, levels):
    return da.from_array(values, chunks=70) if levels is None else _polars(values, levels)


def _dask_frame(columns):
    return dd.from_pandas(pd.DataFrame({key: each.compute() for key, each in columns.items()}), 3)


# Each makes a table from a dict of columns, and a column from numbers or from the codes of some levels.
CONTAINERS = {
    "pandas": (pd.DataFrame, _pandas),
    "polars": (pl.DataFrame, _polars),
    "arrow": (pa.table, _arrow),
    "dask array": (dict, _lazy_unless_declared),
    "dask frame": (_dask_frame, lambda values, levels: dd.from_pandas(_pandas(values, levels), 3)),
    "frames beside dask": (
        lambda columns: pd.DataFrame({key: pd.Series(each) for key, each in columns.items()}),
        lambda values, levels: da.from_array(values, chunks=70) if levels is None else _pandas(values, levels),
    ),
    "arrow from polars": (lambda columns: pa.table(pl.DataFrame(columns)), _polars),
}


def crossed(seed, family, design, weights, labels, has_empty_rows, constraint):
    rng = np.random.default_rng(seed)
    case = family(rng, N_ROWS)
    shares = case.oracle().responsibilities(case.truth)
    components = (rng.random((N_ROWS, 1)) > shares.cumsum(axis=1)[:, :-1]).sum(axis=1)
    if has_empty_rows:
        case.data[5::40] = {scenarios.classes: -1, scenarios.mixed_items: np.nan}.get(family, 0)
        for values in case.keywords.values():
            values[5::40] = 0

    leaning, regions = components + rng.normal(0, 1.5, N_ROWS), rng.integers(3, size=N_ROWS)
    designs = {
        None: {},
        "groups": {"groups": regions},
        "covariates": {"covariates": {"age": leaning, "region": regions}},
    }
    for_oracle = {"covariates": np.column_stack([leaning, regions == 1, regions == 2])}
    for_oracle = for_oracle if design == "covariates" else designs[design]

    rows = {}
    if weights is not None:
        rows["sample_weight"] = rng.integers(0, 4, N_ROWS) if weights == "frequency" else rng.uniform(500, 900, N_ROWS)
    if labels is not None:
        rows["labels"] = np.where((np.arange(N_ROWS) % 7 == 0) & (np.arange(N_ROWS) < 100), components, -1)
    oracle = case.oracle(**for_oracle, **rows)
    if weights == "clustered":
        rows |= {"clusters": np.arange(N_ROWS) % 15, "strata": np.arange(N_ROWS) % 2}
        weights = "sampling"
    if weights == "sampling":
        is_empty = np.isin(np.arange(N_ROWS), np.arange(5, N_ROWS, 40) if has_empty_rows else [])
        oracle.weights = oracle.weights / oracle.weights[~is_empty].mean()

    key = oracle.key
    truth, constraints = np.array(case.truth[key], float), {}
    if constraint == "fixed":
        constraints["fixed"] = {key: np.full(truth.shape, np.nan)}
        constraints["fixed"][key][0] = truth[0]
    if constraint == "equal":
        constraints["equal"] = {key: _ties(family, truth.shape)}
    return Crossed(
        case.make_model(**constraints),
        oracle,
        case.data,
        case.keywords,
        designs[design],
        rows,
        weights,
        labels == "names",
    )


def _ties(family, shape):
    numbers = np.full(shape, -1)
    if family is scenarios.classes:  # two items work alike
        numbers[:, [0, 3], :2] = np.arange(4).reshape(2, 1, 2)
    elif family is scenarios.dice:  # two faces of a die are as likely
        numbers[0, 1:3] = 0
    elif len(shape) > 1:  # the components share one column's
        numbers[:, 1] = 0
    else:  # each coin has a number of its own, as tied coins would coincide
        numbers[:] = np.arange(len(numbers))
    return numbers
