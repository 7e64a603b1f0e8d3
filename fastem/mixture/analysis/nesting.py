"""A mixture within a larger one that was fitted to the same rows."""

from dataclasses import replace

import numpy as np

from fastem.inputs.distinct import distinct
from fastem.mixture.abilities import Regression
from fastem.mixture.analysis.nested_design import find_nested_design
from fastem.mixture.analysis.replicates import MixtureReplicates
from fastem.mixture.matching import in_own_columns, order_in
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.arguments import with_tables
from fastem.mixture.rows.rows import MixtureData, Rows, at_hand
from fastem.mixture.search.components import cheapest_matching
from fastem.mixture.search.leads import lead_from
from fastem.mixture.varying import Copies, varied_like
from fastem.problem.data import Simulator
from fastem.problem.roles import Nesting


class MixtureNesting(Nesting[MixtureData]):
    """Replicates come from the source: the null's components, with the larger model's membership.

    Where the larger model has more predictors, varying items or a dispersion, the null is first lifted to its families.
    """

    def __init__(self, null: Mixture, null_data: MixtureData, larger: Mixture, data: MixtureData) -> None:
        self._null, self._lifted, self._larger, self._extension = null, null, larger, None
        if isinstance(family := larger.families[0], Regression):
            self._extension = family.extension(null.families[0], at_hand(null_data), at_hand(data))
            model = replace(larger.model, n_components=null.n_components, fixed=None, equal=None)
            self._lifted = Mixture(model, larger.families, null.membership, null.component_names)
        elif larger.variation is not None and (lifted := varied_like(null, larger.variation)) is not None:
            self._lifted, self._extension = lifted, Copies(null, lifted)
        is_apart = self._lifted is not null and self._extension is None
        self._order = None if is_apart else order_in(self._lifted, larger)
        self._source, self._design = self._lifted, None
        if self._order is not None and null.membership.shape() != larger.membership.shape():
            self._source = self._lifted.with_membership(larger.membership)
            if null.membership.n_terms and larger.membership.n_terms:
                inner, outer = at_hand(null_data), at_hand(data)
                theirs = self._lowered(in_own_columns(self._lifted, larger, outer.tables(), self._order))
                self._design = find_nested_design(inner, np.hstack(inner.tables()), outer, np.hstack(theirs))

    def _lift(self, theta: np.ndarray) -> np.ndarray:
        return theta if self._extension is None else self._null.with_profiles(theta, self._extension.lifted)

    def _lowered(self, tables: list[np.ndarray]) -> list[np.ndarray]:
        return tables if self._extension is None else self._extension.lowered(tables)

    def fingerprints(self, null_data: MixtureData, data: MixtureData) -> tuple[list, list] | None:
        lacks_design = self._source is not self._lifted and self._null.membership.n_terms and self._design is None
        if self._order is None or lacks_design:
            return None
        return _fingerprint(self._for_null(_moved(at_hand(data), self._larger, self._source))), _fingerprint(null_data)

    def is_special_case(self, theta: np.ndarray) -> bool:
        """With as many components, each value that is fixed in the larger model must be so in the null."""
        null, larger = self._lifted, self._larger
        if self._extension is not None and not self._extension.is_nested:
            return False
        if null.n_components != larger.n_components:
            return null.n_components < larger.n_components
        required = larger.matrices(larger.space.fixed)[self._order, :, None]
        given = null.matrices(self._lift(self._null.space.fixed[None])[0])[:, None]
        clashes = ~np.isnan(required) & ~(abs(required - given) < 1e-9)
        if larger.membership.n_terms:  # its first row is no parameter
            clashes = clashes[1:]
        clashes = clashes.any(axis=0)
        matched = cheapest_matching(clashes[None].astype(float))[0]
        return not clashes[np.arange(null.n_components), matched].any()

    def simulator(self, null_data: MixtureData, data: MixtureData, theta: np.ndarray) -> Simulator:
        if self._source is self._null:
            return MixtureReplicates(self._null).simulator(null_data, theta)
        start = self._lead_for(self._source, theta[None])
        assert start is not None
        return MixtureReplicates(self._source).simulator(_moved(at_hand(data), self._larger, self._source), start[0])

    def for_both(self, drawn: MixtureData) -> tuple[Rows, Rows]:
        return self._for_null(at_hand(drawn)), _moved(at_hand(drawn), self._source, self._larger)

    def leads(self, theta: np.ndarray) -> np.ndarray | None:
        return self._lead_for(self._larger, theta)

    def _lead_for(self, mixture: Mixture, theta: np.ndarray) -> np.ndarray | None:
        to_own_rows = None if self._design is None else self._design.outer_rows
        return lead_from(mixture, self._lifted, self._lift(theta), to_own_rows)

    def _for_null(self, rows: Rows) -> Rows:
        """The source's rows, with the null's family and design."""
        if self._extension is not None:
            rows = with_tables(rows, self._null, self._lowered(rows.tables()))
        if self._source is self._lifted:
            return rows
        if self._design is None:
            return rows.plain
        annotations = rows.annotations.with_design(self._null.membership, self._design.design_of(rows.designs))
        return replace(rows, annotations=annotations.take(slice(None))).in_sweep_order()


def _moved(rows: Rows, source: Mixture, target: Mixture) -> Rows:
    """In the target's order of columns. The two have the same membership."""
    order = order_in(target, source)
    assert order is not None
    if np.array_equal(order, np.arange(len(order))) and np.array_equal(target.profile.origins, source.profile.origins):
        return rows
    return with_tables(rows, target, in_own_columns(target, source, rows.tables(), order))


def _fingerprint(data: MixtureData) -> list[np.ndarray]:
    rows = at_hand(data)
    counted = rows.weights > 0
    cells = rows.annotations.beside(np.hstack(rows.tables()))[counted]
    first, which = distinct(cells)
    return [cells[first], np.bincount(which, rows.weights[counted])]
