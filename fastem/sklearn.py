"""The mixtures as scikit-learn estimators. After `fit`, `fit_` is the native `Fit`."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, ClassVar, Self, TypedDict, Unpack

import numpy as np
lazy from sklearn.utils import Tags

import fastem
from fastem.extras import require
from fastem.hints import CategoriesLike, FamiliesLike, MissingLike, ParamsLike, Seed, TableLike
from fastem.inputs.checks import check_counts, refuse, whole_number
from fastem.inputs.frames import as_frame, check_alignment

if TYPE_CHECKING:
    from sklearn import base
    from sklearn.utils import validation
else:
    base = require("sklearn.base", "sklearn")
    validation = require("sklearn.utils.validation", "sklearn")

__all__ = ["BinomialMixture", "LatentClass", "MultinomialMixture", "PoissonMixture"]


_Model = fastem.BinomialMixture | fastem.LatentClass | fastem.MultinomialMixture | fastem.PoissonMixture


class _Constraints(TypedDict):
    fixed: ParamsLike | None
    equal: ParamsLike | None
    pseudocount: float


@dataclass(repr=False, eq=False)
class _Estimator(
    base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, base.DensityMixin, base.BaseEstimator, ABC
):
    """`transform` is `predict_proba`, so that the components can feed a later step of a pipeline."""

    n_components: int = 2
    _: KW_ONLY
    fixed: ParamsLike | None = None
    equal: ParamsLike | None = None
    pseudocount: float = 0.0
    weight_type: str | None = None
    method: str = "auto"
    init: ParamsLike | None = None
    n_starts: int | None = None
    tol: float = 1e-8
    max_iter: int = 10_000
    n_threads: int | None = None
    random_state: Seed | np.random.RandomState = 0

    _takes_sparse: ClassVar[bool] = False

    @abstractmethod
    def _model(self, **constraints: Unpack[_Constraints]) -> _Model:
        """The native model that this estimator fits."""

    def _data(self, X: TableLike, reset: bool) -> tuple:
        """The native call's arguments."""
        sparse_format = "csr" if self._takes_sparse else False
        X = validation.validate_data(self, X, reset=reset, dtype="numeric", accept_sparse=sparse_format)
        validation.check_non_negative(X, type(self).__name__)
        return (X,)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.positive_only = True  # whole numbers from 0 up
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def fit(
        self, X: TableLike, y: object = None, sample_weight: TableLike | None = None, labels: TableLike | None = None
    ) -> Self:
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

    def _call_fit(self, method: str, X: TableLike) -> np.ndarray:
        validation.check_is_fitted(self)
        return getattr(self.fit_, method)(*self._data(X, reset=False))

    def predict(self, X: TableLike) -> np.ndarray:
        return self._call_fit("predict", X)

    def fit_predict(self, X: TableLike, y: object = None, **keywords: TableLike | None) -> np.ndarray:
        return self.fit(X, **keywords).predict(X)

    def predict_proba(self, X: TableLike) -> np.ndarray:
        return self._call_fit("predict_proba", X)

    def transform(self, X: TableLike) -> np.ndarray:
        return self.predict_proba(X)

    def score_samples(self, X: TableLike) -> np.ndarray:
        return self._call_fit("score_samples", X)

    def score(self, X: TableLike, y: object = None, sample_weight: TableLike | None = None) -> float:
        """The mean log-likelihood of a row."""
        check_alignment({"X": X, "sample_weight": sample_weight})
        logliks = self.score_samples(X)
        if sample_weight is None:
            return float(np.average(logliks))
        weights = np.asanyarray(sample_weight)
        logliks = np.where(np.asarray(weights) == 0, 0, logliks)  # an impossible row without weight does not count
        return float(np.average(logliks, weights=weights))


class MultinomialMixture(_Estimator):
    """`X` counts the faces of a die, a row for each trial. It may be sparse."""

    _takes_sparse = True

    def _model(self, **constraints: Unpack[_Constraints]) -> _Model:
        return fastem.MultinomialMixture(self.n_components, **constraints)


@dataclass(repr=False, eq=False, kw_only=True)
class PoissonMixture(_Estimator):
    """`X` has a column for each kind of event, counted at equal exposures. It may be sparse."""

    overdispersed: bool = False

    _takes_sparse = True

    def _model(self, **constraints: Unpack[_Constraints]) -> _Model:
        return fastem.PoissonMixture(self.n_components, overdispersed=self.overdispersed, **constraints)


@dataclass(repr=False, eq=False, kw_only=True)
class BinomialMixture(_Estimator):
    """With `tosses`, each column of `X` counts heads out of that many tosses of the row's coin.

    Without, the first column has the heads and the others the tails, unless `X` is three or more raw 0/1 tosses.
    """

    tosses: int | None = None
    overdispersed: bool = False

    def _model(self, **constraints: Unpack[_Constraints]) -> _Model:
        return fastem.BinomialMixture(self.n_components, overdispersed=self.overdispersed, **constraints)

    def _data(self, X: TableLike, reset: bool) -> tuple:
        (counts,) = super()._data(X, reset)
        check_counts(counts, "X")
        n_columns = counts.shape[1]
        totals = counts.sum(axis=1, dtype=float)
        if reset:
            are_raw_tosses = self.tosses is None and n_columns > 2 and counts.max() <= 1
            self.tosses_ = 1 if are_raw_tosses else self.tosses
        if self.tosses_ is not None:
            refuse(counts > whole_number(self.tosses_, "tosses"), counts, "X must be at most tosses")
            return totals, self.tosses_ * n_columns
        if n_columns == 1:
            raise ValueError("X has 1 feature(s), the heads, so tosses= must say out of how many")
        return counts[:, 0], totals


@dataclass(repr=False, eq=False, kw_only=True)
class LatentClass(_Estimator):
    """`X` is a table of items, with any gaps. They are categorical, unless `families` says otherwise."""

    categories: CategoriesLike | None = None
    missing: MissingLike | None = None
    families: FamiliesLike | None = None

    def _model(self, **constraints: Unpack[_Constraints]) -> _Model:
        return fastem.LatentClass(
            self.n_components, self.categories, self.missing, families=self.families, **constraints
        )

    @property
    def _has_defaults(self) -> bool:
        return self.categories is None and self.missing is None and self.families is None

    def _data(self, X: TableLike, reset: bool) -> tuple:
        # Converting a frame or a masked array would lose its columns' types or its gaps.
        keep = as_frame(X) is not None or isinstance(X, np.ma.MaskedArray)
        if isinstance(X, list) and np.asarray(X).dtype.kind == "U":
            X = np.asarray(X, object)  # an array of text would turn NaN into "nan"
        table = validation.validate_data(
            self, X, reset=reset, skip_check_array=keep, dtype=None, ensure_all_finite=False
        )
        if not keep and table.dtype.kind in "if" and self._has_defaults and (table < 0).any():
            raise ValueError(
                "Negative values in data may be categories or gaps. Say which, with categories= or missing="
            )
        return (table,)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.positive_only = self._has_defaults
        tags.input_tags.categorical = self.families != "gaussian"
        return tags
