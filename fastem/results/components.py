"""The figures that only a mixture's fits have."""

from collections.abc import Callable
from functools import cached_property
from typing import cast

import numpy as np

from fastem.hints import Floats
from fastem.mixture.analysis.classification import classification, entropy, share_gradients, shares
from fastem.mixture.mixture import Mixture
from fastem.mixture.problem import MixtureProblem
from fastem.mixture.rows.rows import MixtureData
from fastem.mixture.views.names import component_names
from fastem.parallel.workers import default_threads
from fastem.problem.solution import Solution
from fastem.results.base import Result
from fastem.solver.protocol import HARD, RIDGE


class ComponentFigures[Real, Whole, Flag, Text](Result[Real, Whole, Flag, Text]):
    """For any other model they are a TypeError."""

    def _mixture_with(self, what: str = "components") -> Mixture:
        if not isinstance(self._problem, MixtureProblem):
            raise TypeError(f"a {type(self.model).__name__} has no {what}")
        return self._problem.mixture

    @property
    def component_names(self) -> list[str]:
        """For a mixture, its components' names: from `labels`, or raters' answers, or else their numbers."""
        return list(map(str, component_names(self._mixture_with(), self._theta)))

    @cached_property
    def shares(self) -> Floats:
        """For a mixture, (K,): each component's mean responsibility."""
        mixture, at_maximum = self._mixture_with(), self._options.method != HARD and bool((self._status <= RIDGE).all())
        with default_threads(self._options.n_threads):
            return self._public(self._gather(lambda each: shares(mixture, _rows(each), each.best.theta, at_maximum)))

    @cached_property
    def shares_stderr(self) -> Floats:
        """For a mixture, (K,): the errors of the components' mean chances, given the rows' groups or covariates."""
        self._check_weights("a standard error")
        mixture, variances = self._mixture_with(), []
        with default_threads(self._options.n_threads):
            for solution, known in zip(self._solutions, self._covariances, strict=True):
                for s, theta in enumerate(solution.best.theta):
                    gradients = share_gradients(mixture, _rows(solution), s, theta)
                    own = ((gradients @ np.nan_to_num(known.covariances[s])) * gradients).sum(axis=1)
                    lacking = np.isnan(known.variances[s, gradients.any(axis=0)])
                    is_unknown = lacking.any() and (lacking.all() or known.on_ridge[s])
                    variances.append(own * np.nan if is_unknown else own)
        return self._public(np.sqrt(np.maximum(variances, 0)))

    @property
    def icl(self) -> Real:
        """For a mixture, BIC plus twice the entropy of the responsibilities (Biernacki et al. 2000)."""
        self._check_weights("icl")
        return self._public(self.bic + 2 * self._entropies)

    @property
    def entropy(self) -> Real:
        """For a mixture, the relative entropy: 1 where every row's component is certain, and NaN for one component."""
        most = self._n_obs * np.log(self._mixture_with().n_components)
        return self._public(1 - self._entropies / np.where(most > 0, most, np.nan))

    @cached_property
    def classification(self) -> Floats:
        """For a mixture, (K, K): the mean responsibilities among the rows assigned to each component; NaN if none."""
        return self._public(self._of_each_fit(classification))

    @cached_property
    def _entropies(self) -> np.ndarray:
        return self._of_each_fit(lambda mixture, data, theta: entropy(data, theta))

    def _of_each_fit(self, figure: Callable[[Mixture, MixtureData, np.ndarray], np.ndarray]) -> np.ndarray:
        mixture = self._mixture_with()
        with default_threads(self._options.n_threads):
            return self._gather(lambda each: figure(mixture, _rows(each), each.best.theta))


def _rows(solution: Solution) -> MixtureData:
    return cast(MixtureData, solution.data)
