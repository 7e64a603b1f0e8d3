"""Checking that two fits are of the same data, and that one model is within the other."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from fastem.inference.refits import rounding_of
from fastem.inputs.checks import brief
from fastem.mixture.analysis.nesting import MixtureNesting
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.rows.rows import MixtureData
from fastem.problem.roles import Nesting
from fastem.problem.solution import Solution
from fastem.results.fit import Fit, Fits
from fastem.trees.nesting import TreeNesting
from fastem.trees.problem import TreeProblem


class Pair(NamedTuple):
    """Two fits of one data set."""

    null: Solution
    alternative: Solution
    nesting: Nesting


def checked_pair(null: Fit | Fits, alternative: Fit | Fits, index: int) -> tuple[Pair, float]:
    """That of one data set, with its statistic."""
    where = f" in data set {index}" if null._many else ""
    small, large = null._solution_of(index), alternative._solution_of(index)
    return _paired(small, large, where), _statistic(small, large, where)


def _paired(null: Solution, alternative: Solution, where: str) -> Pair:
    nesting = nesting_of(null, alternative)
    if (
        nesting is None
        or not are_drawn_alike(null, alternative)
        or not _are_equal(nesting.fingerprints(null.data, alternative.data))
    ):
        raise ValueError(
            f"null and alternative were fitted to different data{where}, or null has varying items "
            "or a design that alternative lacks"
        )
    return Pair(null, alternative, nesting)


def are_drawn_alike(null: Solution, alternative: Solution) -> bool:
    ours, theirs = (
        (each.options.weight_type, each.options.survey, each.data.design_df[0]) for each in (null, alternative)
    )
    return ours == theirs


def nesting_of(null: Solution, alternative: Solution) -> Nesting | None:
    small, large = null.problem, alternative.problem
    if isinstance(small, MixtureProblem) and isinstance(large, MixtureProblem):
        null_data, data = cast(MixtureData, null.data), cast(MixtureData, alternative.data)
        return MixtureNesting(small.mixture, null_data, large.mixture, data)
    if isinstance(small, TreeProblem) and isinstance(large, TreeProblem):
        return TreeNesting(small, large)
    return None


def _are_equal(fingerprints: tuple[list[np.ndarray], list[np.ndarray]] | None) -> bool:
    if fingerprints is None:
        return False
    pairs = zip(*fingerprints, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True) for a, b in pairs)


def _statistic(null: Solution, alternative: Solution, where: str) -> float:
    statistic = float(2 * (alternative.logliks - null.logliks)[0])
    rounding = 2 * rounding_of(alternative)
    if shortfalls([null], [alternative])[0] > rounding:
        raise ValueError(
            f"alternative fits worse than null{where} (the statistic is {brief(statistic)}). It must be the larger "
            "model, fitted to its maximum: are they swapped?"
        )
    return statistic if statistic > rounding else 0.0


def shortfalls(nulls: Sequence[Solution], alternatives: Sequence[Solution]) -> np.ndarray:
    """For each data set, twice the log-likelihood by which no start of the larger model reached the smaller's fit.

    A start that ended on a separation counts, though the estimate passes it over. A prior excuses any shortfall.
    """
    wanted = np.concatenate([each.logliks - each.problem.handicaps(each.best.theta, each.n_rows) for each in nulls])
    if alternatives[0].problem.space.pseudocount:
        return np.zeros(len(wanted))
    return 2 * (wanted - np.concatenate([each.highest_logliks for each in alternatives]))


def check_nested(null: Solution, alternative: Solution, nesting: Nesting) -> None:
    small, large = null.problem, alternative.problem
    if small.space.n_params > large.space.n_params or not nesting.is_special_case(null.theta):
        raise ValueError(
            f"null, {small.model!r}, is not a special case of alternative, {large.model!r}. Are they swapped? "
            "Compare models that are not nested by their aic or bic"
        )
