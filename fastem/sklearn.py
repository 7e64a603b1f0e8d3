"""The mixtures as scikit-learn estimators. After `fit`, `fit_` is the native `Fit`."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

import fastem
from fastem.extras import require
from fastem.inputs.checks import check_counts, refuse, whole_number
from fastem.inputs.frames import as_frame, check_alignment

if TYPE_CHECKING:
    from sklearn import base
    from sklearn.utils import validation
else:
    base, validation = require("sklearn.base", "sklearn"), require("sklearn.utils.validation", "sklearn")

__all__ = ["BinomialMixture", "LatentClass", "MultinomialMixture", "PoissonMixture"]


@dataclass(repr=False, eq=False)
class _Estimator(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, base.DensityMixin, base.BaseEstimator):
    """`transform` is `predict_proba`, so that the components can feed a later step of a pipeline."""

    n_components: int = 2
    _: KW_ONLY
    fixed: Any = None
    equal: Any = None
    pseudocount: float = 0.0
    weight_type: str | None = None
    method: str = "auto"
    init: Any = None
    n_starts: int | None = None
    tol: float = 1e-8
    max_iter: int = 10_000
    n_threads: int | None = None
    random_state: Any = 0

    _takes_sparse: ClassVar[bool] = False

    def _model(self, **constraints: Any) -> Any:
        raise NotImplementedError

    def _data(self, X: Any, reset: bool) -> tuple:
        """The native call's arguments."""
        X = validation.validate_data(self, X, reset=reset, dtype="numeric", accept_sparse=self._takes_sparse and "csr")
        validation.check_non_negative(X, type(self).__name__)
        return (X,)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.positive_only = True  # whole numbers from 0 up
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, labels: Any = None) -> Self:
        """`y` is ignored, as in any density estimator. Known components go in `labels`."""
        check_alignment({"X": X, "sample_weight": sample_weight, "labels": labels})
        seed = self.random_state
        options = {
            name: getattr(self, name)
            for name in ("weight_type", "method", "init", "n_starts", "tol", "max_iter", "n_threads")
        }
        options["seed"] = seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed
        model = self._model(fixed=self.fixed, equal=self.equal, pseudocount=self.pseudocount)
        self.fit_ = model.fit(*self._data(X, reset=True), sample_weight=sample_weight, labels=labels, **options)
        for key, values in self.fit_.params.items():
            setattr(self, f"{key}_", values)
        self.converged_, self.n_iter_ = self.fit_.converged, self.fit_.n_iter
        self._n_features_out = self.n_components
        return self

    def _ask(self, question: str, X: Any) -> np.ndarray:
        validation.check_is_fitted(self)
        return getattr(self.fit_, question)(*self._data(X, reset=False))

    def predict(self, X: Any) -> np.ndarray:
        return self._ask("predict", X)

    def fit_predict(self, X: Any, y: Any = None, **keywords: Any) -> np.ndarray:
        return self.fit(X, **keywords).predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._ask("predict_proba", X)

    def transform(self, X: Any) -> np.ndarray:
        return self.predict_proba(X)

    def score_samples(self, X: Any) -> np.ndarray:
        return self._ask("score_samples", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row."""
        check_alignment({"X": X, "sample_weight": sample_weight})
        logliks = self.score_samples(X)
        if sample_weight is not None:  # an impossible row without weight does not count
            logliks = np.where(np.asarray(sample_weight) == 0, 0, logliks)
        return float(np.average(logliks, weights=sample_weight))


class MultinomialMixture(_Estimator):
    """`X` counts the faces of a die, a row for each trial. It may be sparse."""

    _takes_sparse = True

    def _model(self, **constraints: Any) -> Any:
        return fastem.MultinomialMixture(self.n_components, **constraints)


class PoissonMixture(_Estimator):
    """`X` has a column for each kind of event, counted at equal exposures. It may be sparse."""

    _takes_sparse = True

    def _model(self, **constraints: Any) -> Any:
        return fastem.PoissonMixture(self.n_components, **constraints)


@dataclass(repr=False, eq=False, kw_only=True)
class BinomialMixture(_Estimator):
    """With `tosses`, each column of `X` counts heads out of that many tosses of the row's coin.

    Without, the first column has the heads and the others the tails, unless `X` is three or more raw 0/1 tosses.
    """

    tosses: int | None = None

    def _model(self, **constraints: Any) -> Any:
        return fastem.BinomialMixture(self.n_components, **constraints)

    def _data(self, X: Any, reset: bool) -> tuple:
        (X,) = super()._data(X, reset)
        check_counts(X, "X")
        totals = X.sum(axis=1, dtype=float)
        if reset:
            self.tosses_ = 1 if self.tosses is None and X.shape[1] > 2 and X.max() <= 1 else self.tosses
        if self.tosses_ is not None:
            refuse(X > whole_number(self.tosses_, "tosses"), X, "X must be at most tosses")
            return totals, self.tosses_ * X.shape[1]
        if X.shape[1] == 1:
            raise ValueError("X has 1 feature(s), the heads, so tosses= must say out of how many")
        return X[:, 0], totals


@dataclass(repr=False, eq=False, kw_only=True)
class LatentClass(_Estimator):
    """`X` is a table of categorical items, with any gaps."""

    categories: Any = None
    missing: Any = None

    def _model(self, **constraints: Any) -> Any:
        return fastem.LatentClass(self.n_components, self.categories, self.missing, **constraints)

    def _data(self, X: Any, reset: bool) -> tuple:
        keep = as_frame(X) is not None or isinstance(
            X, np.ma.MaskedArray
        )  # their types and gaps say more than an array
        X = np.asarray(X, object) if isinstance(X, list) and np.asarray(X).dtype.kind == "U" else X
        X = validation.validate_data(self, X, reset=reset, skip_check_array=keep, dtype=None, ensure_all_finite=False)
        if not keep and X.dtype.kind in "if" and self.categories is None and self.missing is None and (X < 0).any():
            raise ValueError(
                "Negative values in data may be categories or gaps. Say which, with categories= or missing="
            )
        return (X,)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.positive_only = self.categories is None and self.missing is None
        return tags
