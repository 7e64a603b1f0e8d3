"""A mixture as the search, inference and results see it."""

from dataclasses import dataclass

import numpy as np

from fastem.mixture.abilities import Regression
from fastem.mixture.analysis.classification import entropy
from fastem.mixture.analysis.collapse import VarianceCollapse
from fastem.mixture.analysis.replicates import MixtureReplicates
from fastem.mixture.analysis.ridges import MixtureRidges
from fastem.mixture.analysis.saturation import MixtureTables
from fastem.mixture.analysis.scores import MixtureScores
from fastem.mixture.analysis.subpopulations import outcomes_of
from fastem.mixture.matching import in_own_order
from fastem.mixture.membership.separation import Separations
from fastem.mixture.mixture import Mixture
from fastem.mixture.reading.parted import PartedRows
from fastem.mixture.search.by_group import VaryingStarts
from fastem.mixture.search.designed import DesignedProbing, DesignedStarts
from fastem.mixture.search.probing import MixtureProbing
from fastem.mixture.search.sampling import RowSampling
from fastem.mixture.search.starts import MixtureStarts
from fastem.mixture.search.symmetry import ComponentSymmetry
from fastem.mixture.storage import MixtureStorage
from fastem.mixture.varying import invariant
from fastem.problem.problem import Problem


@dataclass(eq=False, kw_only=True)
class MixtureProblem(Problem):
    mixture: Mixture

    @classmethod
    def of(cls, mixture: Mixture) -> MixtureProblem:
        membership, symmetry, outcomes = mixture.membership, ComponentSymmetry(mixture), outcomes_of(mixture)
        starts = (DesignedStarts if membership.n_terms else MixtureStarts)(mixture, symmetry)
        if mixture.variation is not None and membership.n_terms:
            starts = VaryingStarts(mixture, symmetry, cls.of(invariant(mixture.plain)))
        knows_groups = mixture.variation is None or membership.group_labels  # which a table is made within
        tables = MixtureTables(mixture, outcomes) if outcomes is not None and knows_groups else None
        separation = membership.separation(mixture.space, mixture.n_components)
        probing = DesignedProbing(mixture, separation) if membership.n_terms else MixtureProbing(mixture, tables)
        (family, *_), designs = mixture.families, [membership.keyword] if membership.n_terms else []
        separations = [] if separation is None else [separation]
        if isinstance(family, Regression) and (of_effects := family.separation(mixture.space, mixture.n_components)):
            designs, separations = ["predictors", *designs], [of_effects, *separations]
        if mixture.variation is not None:
            n = len(mixture.variation.varying)
            designs.append(f"{n:,} varying items" if n > 1 else "1 varying item")
        return cls(
            mixture=mixture,
            model=mixture.model,
            remark=f" with {' and '.join(designs)}" if designs else "",
            layout=mixture.layout,
            space=mixture.space,
            starts=starts,
            probing=probing if mixture.n_components > 1 else None,
            sampling=RowSampling(mixture.space.size),
            symmetry=symmetry,
            separation=Separations(separations) if separations else None,
            collapse=None if mixture.space.blocks.variances is None else VarianceCollapse(mixture),
            scores=MixtureScores(mixture),
            replicates=MixtureReplicates(mixture),
            tables=tables,
            ridges=MixtureRidges(mixture, tables),
            storage=MixtureStorage(mixture),
        )

    def in_own_order(self, params: object) -> object:
        return in_own_order(self.mixture, params)

    def remember(self, data: PartedRows, theta: np.ndarray, with_covariances: bool) -> None:
        """Have the parts tell now what the summary of the fit `theta` needs. They may be gone when it is read."""
        _ = data.n_obs, data.constants, data.emptied, data.has_labels, entropy(data, theta[None])
        if self.tables is not None:
            self.tables.overparameterised(data)
        if with_covariances:
            data.remember_covariances(theta)
