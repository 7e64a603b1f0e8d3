"""A model of the same column with fewer predictors, or without dispersion, as a case of a larger one."""

from collections.abc import Sequence

import numpy as np

from fastem.families.glm.values import Form
from fastem.inputs.distinct import matched_rows
from fastem.mixture.abilities import Extension
from fastem.mixture.rows.rows import Rows


class FormExtension(Extension):
    """The smaller's predictors are at these `places` among the larger's."""

    def __init__(self, smaller: Form, larger: Form, places: Sequence[int]) -> None:
        self._smaller, self._larger, self._places = smaller, larger, np.array(places, np.int64)
        self.is_nested = larger.is_dispersed or not smaller.is_dispersed

    @classmethod
    def found(cls, smaller: Form, their_rows: Rows, larger: Form, rows: Rows) -> FormExtension | None:
        """Fits merge and reorder their rows, so a predictor is known by how its values go with the counts."""
        places = matched_rows(_signatures(smaller, their_rows), _signatures(larger, rows))
        return None if None in places else cls(smaller, larger, places)  # type: ignore[arg-type]

    def lifted(self, theta: np.ndarray) -> np.ndarray:
        smaller, larger = self._smaller, self._larger
        lifted = np.ones((len(theta), larger.first_of_dispersion + 2, theta.shape[2]))
        if larger.predictors is None:
            lifted[:, :2] = theta[:, :2]
        else:
            lifted[:, : 1 + larger.n_predictors] = 0
            lifted[:, 0] = theta[:, 0] if smaller.predictors else smaller.response.intercepts(theta[:, 0])
            lifted[:, 1 + self._places] = theta[:, 1 : 1 + smaller.n_predictors]
        lifted[:, -2] = 0
        if smaller.is_dispersed:
            lifted[:, -2:] = theta[:, -2:]
        return lifted if larger.is_dispersed else lifted[:, :-2]

    def lowered(self, tables: Sequence[np.ndarray]) -> list[np.ndarray]:
        visits = tables[0].reshape(len(tables[0]), -1, 2 + self._larger.n_predictors)
        return [visits[..., [0, 1, *(2 + self._places)]].reshape(len(visits), -1)]


def _signatures(form: Form, rows: Rows) -> np.ndarray:
    """Sums of each predictor, and of its size, times arbitrary functions of the counts."""
    counts, sizes, predictors = form.visits(rows.tables()[0])
    marks = np.sin(np.arcsinh(counts)[..., None] * [1.3, 2.9] + np.arcsinh(sizes)[..., None] + 1)
    marks *= (rows.weights[:, None] * (sizes > 0))[..., None]
    return np.hstack([np.einsum("rvp,rvm->pm", *each) for each in ((predictors, marks), (abs(predictors), abs(marks)))])
