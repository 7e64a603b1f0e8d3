"""The family: its parameters, and how its rows are read and drawn."""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from fastem.families.glm.blocks import Effects
from fastem.families.glm.extension import FormExtension
from fastem.families.glm.outcomes import VisitOutcomes
from fastem.families.glm.responses import COINS, COUNTS, Response
from fastem.families.glm.separation import EffectSeparation
from fastem.families.glm.values import DispersedReader, Form, VisitReader
from fastem.families.multinomial.binomial import Binomial
from fastem.families.poisson.family import Poisson
from fastem.inputs.checks import holds, numeric
from fastem.inputs.covariates import Columns, Covariates
from fastem.inputs.stack import Stack
from fastem.inputs.units import Units, in_units
from fastem.mixture.abilities import Listable, Ranked, Regression
from fastem.mixture.family import Draw, Family, Parameter, Simulation
from fastem.mixture.rows.rows import Rows
from fastem.mixture.rows.values import ValueReader
from fastem.mixture.settings import MixtureSettings
from fastem.mixture.simulation import simulation_stack
from fastem.problem.layout import ShapeError
from fastem.problem.params import Shape, shape_behind
from fastem.solver.kinds import INFINITE
from fastem.solver.space import Space


class Glm(Regression, Ranked):
    """A table has each unit's visits side by side: see `values`. Its pattern has their sizes and predictors."""

    def __init__(self, response: Response, is_dispersed: bool, shape: Shape) -> None:
        predictors = Covariates(*shape["predictors"], noun="predictor") if "predictors" in shape else None
        self.form = form = Form(response, is_dispersed, predictors)
        self._plain, self.has_units = response.plain(shape), bool(shape.get("units"))
        self.arguments = (*self._plain.arguments, *(["predictors"] if predictors else []), "units")
        self.optional, self.pattern_keyword = (*self._plain.optional, "units"), self._plain.pattern_keyword
        self.n_columns, self.ratio = 2 + form.n_predictors, response.ratio
        self.blocks, self.parameters = self._plain.blocks, self._plain.parameters
        if predictors is not None:
            self.predictor_names, self.blocks = predictors.names, (Effects(predictors.pass_matrix),)
            self.parameters = (Parameter("effects", np.arange(1 + form.n_predictors)),)
        if is_dispersed:
            self.blocks += (response.dispersion(),)
            self.parameters += (Parameter("dispersions", np.array(form.first_of_dispersion)),)

    def shape(self) -> Shape:
        shape = dict(self._plain.shape())
        if self.form.predictors is not None:
            shape["predictors"] = self.form.predictors.shape()
        return shape | {"units": True} if self.has_units else shape

    def term_names(self) -> dict[str, list]:
        return {"predictor": ["intercept", *self.predictor_names]} if self.predictor_names else {}

    def rank(self, theta: np.ndarray) -> np.ndarray:
        return theta[:, 0]

    # Its rows.

    def read(self, data: Mapping[str, object], many: bool) -> ValueReader:
        plain = self._plain.read(data, many)
        return self.reader_with(plain, self._design_in(data, plain.stack), data.get("units"))

    def _design_in(self, data: Mapping[str, object], stack: Stack) -> Columns:
        if self.form.predictors is None:
            return []
        if data.get("predictors") is None:
            raise TypeError("these parameters have effects, so the rows need predictors= too")
        return self.form.predictors.encode(data["predictors"], stack, ())

    def reader_with(self, plain: ValueReader, design: Columns, units: object) -> ValueReader:
        """Of the plain family's rows, with their predictors and the labels of any units."""
        if units is None and not len(design):
            return DispersedReader(plain, self.form)
        stack = in_units(plain.stack, units)
        columns = [*plain.read(slice(0, plain.stack.n_rows)), *design]
        return VisitReader(stack, stack.side_by_side(columns) if isinstance(stack, Units) else columns, self.form)

    def reader(self, stack: Stack, table: np.ndarray) -> ValueReader:
        if table.shape[1] == 2:
            return DispersedReader(self._plain.reader(stack, table), self.form)
        return VisitReader(stack, table.T, self.form)

    def patterns(self, table: np.ndarray) -> np.ndarray:
        _, sizes, predictors = self.form.visits(table)
        return np.concatenate([sizes[..., None], predictors], axis=2).reshape(len(table), -1)

    def drawer(self, theta: np.ndarray) -> Draw:
        form, response = self.form, self.form.response

        def draw(labels: np.ndarray, patterns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            visits = patterns.reshape(len(patterns), -1, 1 + form.n_predictors)
            table = np.empty((len(labels), visits.shape[1], 2 + form.n_predictors))
            table[..., 1:] = visits
            means = form.own_means(theta.T[labels], table[..., 2:])
            table[..., 0] = response.draw(means, form.dispersions(theta)[labels, None], table[..., 1], rng)
            table[..., 1] = response.second(table[..., 0], table[..., 1])
            return table.reshape(len(labels), -1)

        return draw

    def simulation(self, keywords: Mapping[str, object], shape: tuple[int, ...], dtype: DTypeLike) -> Simulation:
        rows, plain = simulation_stack(shape), self._plain.simulation(keywords, shape, dtype)
        stack, design = in_units(rows, keywords.get("units")), self._design_in(keywords, rows)
        counts = functools.partial(_counts_in, plain.dtype, self.n_columns)
        if stack is rows and not len(design):
            return Simulation(plain.patterns.astype(float), plain.dtype, functools.partial(counts, 0))
        columns = [np.resize(plain.patterns, rows.n_rows), *design]
        if not isinstance(stack, Units):
            return Simulation(np.array(columns, float).T, plain.dtype, functools.partial(counts, 0))
        patterns, every = stack.side_by_side(columns).T, functools.partial(counts, slice(None))
        return Simulation(patterns, plain.dtype, every, units=stack)

    # See `Regression`.

    def in_own_terms(self, params: Mapping[str, object], model: MixtureSettings) -> Mapping[str, object]:
        key, given = self.form.response.key, dict(params)
        if not self.predictor_names:
            return params
        if "effects" in given:
            effects = self._effects_in(params, model, "effects")
        elif key in given:
            effects = self._flat(given.pop(key), model, key)
        else:
            return params
        if key in (fixed := model.fixed or {}):
            held = self._flat(fixed[key], model, f"fixed[{key!r}]")
            effects = np.where(np.isnan(held), effects, held)
        return given | {"effects": effects}

    def _effects_in(self, params: Mapping[str, object], model: MixtureSettings, label: str) -> np.ndarray:
        """With a fit's in the order of these predictors."""
        effects, shape = numeric(params["effects"], label).astype(float), (model.n_components, self.n_columns - 1)
        if effects.shape != shape:
            raise ShapeError.of(label, shape, effects.shape)
        effects[:, 0] = np.where(np.isinf(effects[:, 0]), np.sign(effects[:, 0]) * INFINITE, effects[:, 0])
        source = shape_behind(params, model._kind) or {}
        if "predictors" not in source or self.form.predictors is None:
            return effects
        places = Covariates(*source["predictors"]).places_of(self.form.predictors)
        return effects if places is None else effects[:, places]

    def _flat(self, means: object, model: MixtureSettings, label: str) -> np.ndarray:
        """The effects of components that have these constant means, with NaN where those are."""
        means, block = numeric(means, label).astype(float), self._plain.blocks[0]
        if means.shape != (model.n_components,):
            raise ShapeError.of(label, (model.n_components,), means.shape)
        if ((means < 0) | (means > block.highest) | np.isinf(means)).any():
            raise ValueError(f"{label} must be {block.allowed}, not {means.tolist()}")
        return np.column_stack([self.form.response.intercepts(means), *[0 * means] * self.form.n_predictors])

    def constraints(self, model: MixtureSettings) -> tuple[Mapping[str, object], Mapping[str, object]]:
        """A component whose mean is held has no slopes. One that is held at a limit has no dispersion either."""
        response, n = self.form.response, model.n_components
        fixed, equal = dict(model.fixed or {}), dict(model.equal or {})
        held = self._flat(fixed.get(response.key, np.full(n, np.nan)), model, f"fixed[{response.key!r}]")
        if self.predictor_names:
            fixed.pop(response.key, None)
            if "effects" in fixed:
                held = np.where(np.isnan(held), self._effects_in(fixed, model, "fixed['effects']"), held)
            fixed["effects"] = held
            if _ties_all(equal, "effects"):
                equal["effects"] = np.where(np.isnan(held), np.arange(held.shape[1]) - 1, -1)
        if self.form.is_dispersed and (is_certain := abs(held[:, 0]) == INFINITE).any():
            given = numeric(fixed.get("dispersions", np.full(n, np.nan)), "fixed['dispersions']")
            if given.shape == (n,):
                fixed["dispersions"] = np.where(is_certain & np.isnan(given), 0, given)
            if _ties_all(equal, "dispersions"):
                equal["dispersions"] = np.where(is_certain, -1, 0)
        return fixed, equal

    def separation(self, space: Space, n_components: int) -> EffectSeparation | None:
        return EffectSeparation(self.form, space, n_components) if self.predictor_names else None

    def extension(self, smaller: Family, their_rows: Rows, rows: Rows) -> FormExtension | None:
        theirs = form_of(smaller)
        if theirs is None or theirs.response.key != self.form.response.key:
            return None
        return FormExtension.found(theirs, their_rows, self.form, rows)


class ListableGlm(Glm, Listable):
    """Without units."""

    def __init__(self, response: Response, is_dispersed: bool, shape: Shape) -> None:
        super().__init__(response, is_dispersed, shape)
        self.outcomes = VisitOutcomes(self.form)


def glm(response: Response, is_dispersed: bool, shape: Shape) -> Glm:
    return (Glm if shape.get("units") else ListableGlm)(response, is_dispersed, shape)


def form_of(family: Family) -> Form | None:
    """Of any family with one column of coins or counts."""
    if isinstance(family, Glm):
        return family.form
    if isinstance(family, Binomial):
        return Form(COINS, False, None)
    return Form(COUNTS, False, None) if isinstance(family, Poisson) and family.has_histogram else None


def _ties_all(equal: Mapping[str, object], key: str) -> bool:
    return equal.get(key) is True or equal.get(key) is np.True_


def _counts_in(dtype: np.dtype, n_columns: int, visits: int | slice, table: np.ndarray) -> np.ndarray:
    counts = table[..., ::n_columns][..., visits]
    holds(dtype, int(counts.max()))
    return counts
