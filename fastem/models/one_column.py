"""What coins and counts share: overdispersion, predictors and units, which are all for one column."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from fastem.families.glm.family import glm
from fastem.families.glm.responses import Response
from fastem.inputs.checks import flag
from fastem.inputs.covariates import Columns, Covariates, read_covariates, triangular_factor
from fastem.inputs.stack import Stack
from fastem.mixture.rows.values import ValueReader
from fastem.models.mixture import MixtureModel, profiles_in
from fastem.problem.options import Keywords
from fastem.problem.params import Shape


@dataclass(frozen=True, repr=False, eq=False)
class OneColumnModel(MixtureModel):
    overdispersed: bool = field(default=False, kw_only=True)

    _response: ClassVar[Response]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("overdispersed", flag(self.overdispersed, "overdispersed"))

    def _is_glm(self, given: Mapping[str, object]) -> bool:
        """Given a shape, or a call's data."""
        return self.overdispersed or given.get("predictors") is not None or given.get("units") is not None

    def _refuse_columns(self, given: Mapping[str, object], n_columns: int) -> None:
        if n_columns > 1 and self._is_glm(given):
            raise ValueError(f"overdispersed=True, predictors= and units= are for one column, not {n_columns:,}")

    def _as_glm(self, shape: Shape, plain: ValueReader, data: Keywords) -> tuple[Shape, list[ValueReader]]:
        """From the plain family's shape and reader, to those for all of these data."""
        if not self._is_glm(data):
            return shape, [plain]
        shape, refusal = {**shape, **self._shape_of_units(data)}, ""
        design: Columns = []
        cautions: list[str] = []
        if data.get("predictors") is not None:
            predictors, design, cautions = read_covariates(data["predictors"], "predictors", plain.stack)
            predictors, refusal = _to_fit(predictors, design, plain.stack, data.get("sample_weight"))
            shape["predictors"] = predictors.shape()
        reader = glm(self._response, self.overdispersed, shape).reader_with(plain, design, data.get("units"))
        reader.cautions, reader.refusal = cautions, refusal
        return shape, [reader]

    def _shape_of_units(self, data: Keywords) -> Shape:
        return {} if data.get("units") is None else {"units": True}

    def _shape_to_draw(self, params: object, name: str, keywords: Keywords, stack: Stack) -> Shape:
        shape = dict(self._shape_of_units(keywords))
        if keywords.get("predictors") is None:
            return shape
        if isinstance(params, Mapping) and "effects" not in {**(self.fixed or {}), **params}:
            raise TypeError(f"with predictors=, {name} needs 'effects' in place of {self._response.key!r}")
        if self._known_shape(params) is None:
            predictors, design, _ = read_covariates(keywords["predictors"], "predictors", stack)
            shape["predictors"] = _to_fit(predictors, design, stack, None)[0].shape()
        return shape

    def _shape_of_effects(self, values: Mapping[str, object], name: str) -> Shape:
        effects = profiles_in(values, "effects", name, "components, 1 + predictors")
        if effects.shape[1] < 2:
            raise ValueError(f"{name}['effects'] must have an intercept and at least one slope")
        unnamed = (None,) * (effects.shape[1] - 1)
        return {"predictors": Covariates(unnamed, unnamed).shape()}


def _to_fit(predictors: Covariates, design: Columns, stack: Stack, sample_weight: object) -> tuple[Covariates, str]:
    """In their basis, or as they are with the reason that they cannot be fitted."""
    factor = triangular_factor(design, stack.weights(sample_weight))
    try:
        return predictors.orthonormal([factor]), ""
    except ValueError as error:
        return predictors, str(error)
