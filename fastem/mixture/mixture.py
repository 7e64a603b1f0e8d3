"""A mixture once its columns are known: a membership, a tuple of families, and the vector of their parameters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastem.inputs.checks import brief
from fastem.inputs.variation import Variation
from fastem.mixture.abilities import Items, Regression
from fastem.mixture.family import Family
from fastem.mixture.membership.base import Membership
from fastem.mixture.membership.pooled import POOLED
from fastem.mixture.reading.labels import TooFewComponentsError
from fastem.mixture.settings import MixtureSettings
from fastem.mixture.ties import tied_entries
from fastem.problem.layout import PADDING, Layout
from fastem.problem.params import Shape
from fastem.solver.blocks import Blocks
from fastem.solver.kinds import Block, Simplexes
from fastem.solver.protocol import FLOOR
from fastem.solver.space import Space

MOST_PARAMETERS = 2_000_000


class Mixture:
    """The vector is a (terms, components) matrix, row by row: the weights, each family's rows, and the membership's.

    The sweep gives every family a leading row, so each but the first begins with a row of ones. A component's profile
    is its column between the weights and the membership's rows.
    """

    def __init__(
        self,
        model: MixtureSettings,
        families: Sequence[Family],
        membership: Membership = POOLED,
        component_names: Sequence = (),
    ) -> None:
        self.model, self.families, self.membership = model, tuple(families), membership
        self.n_components, self.component_names = model.n_components, tuple(component_names)
        self.variation: Variation | None = None  # if any item varies by group
        if isinstance(families[0], Items) and families[0].own.variation.varying:
            self.variation = families[0].own.variation
        self.spans: list[slice] = []  # each family's rows
        self._profile_blocks: list[Block] = []
        self.n_features = 0  # the rows before the membership's
        for family in families:
            if self.spans:
                self._profile_blocks.append(Simplexes.of_sizes([1]))
            self._profile_blocks += family.blocks
            first = self.n_features + 1
            self.n_features = first + family.n_entries
            self.spans.append(slice(first, self.n_features))
        self.n_plain = self.n_features * self.n_components  # the entries in those rows
        self._check_size()
        self.layout = self._lay_out()
        self.space = self.layout.space

    def _check_size(self) -> None:
        n, n_named = self.n_components, len(self.component_names)
        if self.n_plain - n > MOST_PARAMETERS:
            noun = self._profile_blocks[0].plural
            raise ValueError(f"the model has {self.n_plain - n:,} {noun}; the limit is {MOST_PARAMETERS:,}")
        if n_named > n:
            raise TooFewComponentsError(
                f"labels names {n_named} components, {brief(list(self.component_names))}, but the model has {n}",
                n_named,
            )

    def _lay_out(self) -> Layout:
        model, membership, n = self.model, self.membership, self.n_components
        first_row, *term_rows = membership.blocks(n)
        blocks = Blocks([first_row, *(block.interleaved(n) for block in self._profile_blocks), *term_rows])
        index = {membership.key: np.arange(n)}
        if membership.n_terms:
            index[membership.key] = membership.to_params(self.membership_rows(np.arange(blocks.size)))
        count_index = index.copy()
        for family, span in zip(self.families, self.spans, strict=True):
            for key, places, counts in family.parameters:
                index[key] = self._places_of(span.start, places)
                for name, own in (counts or {key: places}).items():
                    count_index[name] = index[key] if own is places else self._places_of(span.start, own)
        fixed, equal, ties = model.fixed, model.equal, None
        if isinstance(self.families[0], Regression):
            fixed, equal = self.families[0].constraints(model)
        for key, numbers in (equal or {}).items():
            if key not in index:
                raise ValueError(f"equal has {key!r}, but the parameters are {', '.join(index)}")
            ties = tied_entries(numbers, key, index[key], blocks.simplex, ties)
        return Layout(index, count_index, blocks, fixed, model.pseudocount, ("weights",), ties)

    def _places_of(self, first: int, terms: np.ndarray) -> np.ndarray:
        """In the vector, of these rows counted from `first`: (components, *terms.shape)."""
        places = np.add.outer(np.arange(self.n_components), self.n_components * (first + terms))
        return np.where(terms == PADDING, PADDING, places)

    @property
    def profile_entries(self) -> np.ndarray:
        """Those of the vector that hold the components' profiles."""
        return np.arange(self.n_components, self.n_plain)

    @property
    def has_free_components(self) -> bool:
        """Whether no value is fixed or tied."""
        return not (self.model.fixed or self.model.equal)

    @property
    def is_multinomial(self) -> bool:
        """Whether a component's likelihood is a product of powers of its probabilities."""
        return self.profile.are_probabilities and self.profile.have_true_counts

    def shape(self) -> Shape:
        shape = {key: value for family in self.families for key, value in family.shape().items()}
        shape.update(self.membership.shape())
        if self.component_names:
            shape["components"] = self.component_names
        return shape

    # Views of vectors on the last axis.

    def matrices(self, theta: np.ndarray) -> np.ndarray:
        """The weights and profiles: (..., features, components)."""
        return theta[..., : self.n_plain].reshape(*theta.shape[:-1], self.n_features, self.n_components)

    def membership_rows(self, theta: np.ndarray) -> np.ndarray:
        """The rest: (..., terms, components)."""
        return theta[..., self.n_plain :].reshape(*theta.shape[:-1], self.membership.n_terms, self.n_components)

    def by_family(self, theta: np.ndarray) -> list[tuple[Family, np.ndarray]]:
        """Each family, with its own `theta`."""
        matrices = self.matrices(theta)
        return [(family, matrices[..., span, :]) for family, span in zip(self.families, self.spans, strict=True)]

    def with_profiles(self, theta: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The vectors of some fits, once their (fits, profile, components) are changed, perhaps to another size."""
        matrices = self.matrices(theta)
        return np.hstack([matrices[:, 0], change(matrices[:, 1:]).reshape(len(theta), -1), theta[:, self.n_plain :]])

    # One component's profile, for whatever works on any number of components.

    @cached_property
    def profile(self) -> Blocks:
        return Blocks(self._profile_blocks)

    @cached_property
    def profile_space(self) -> Space:
        """With nothing fixed or tied."""
        return Space(self.profile)

    @cached_property
    def space_for_one_more(self) -> Space:
        """That of a plain mixture with another component, and nothing fixed or tied."""
        n = self.n_components + 1
        return Space(Blocks([*POOLED.blocks(n), *(block.interleaved(n) for block in self._profile_blocks)]))

    def off_zero(self, matrices: np.ndarray) -> np.ndarray:
        """With all zeros raised to the floor, fixed ones too, so that every row is possible."""
        return np.maximum(matrices, self._floors)

    @cached_property
    def _floors(self) -> np.ndarray:
        floors = np.append(FLOOR, np.where(self.profile.is_real, -np.inf, FLOOR))
        return floors[:, None].repeat(self.n_components, axis=1)  # whole matrices broadcast faster

    # Related mixtures.

    def with_membership(self, membership: Membership) -> Mixture:
        """The same components, with another membership in which nothing is fixed."""
        fixed = {key: values for key, values in (self.model.fixed or {}).items() if key in self.model._keys}
        return Mixture(replace(self.model, fixed=fixed), self.families, membership, self.component_names)

    @cached_property
    def plain(self) -> Mixture:
        """Without groups or covariates. Its vector is the first `n_plain` entries of this one's."""
        return self.with_membership(POOLED) if self.membership.n_terms else self
