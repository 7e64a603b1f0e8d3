"""Fast EM for discrete latent-variable models."""

from fastem.comparison.likelihood_ratio import lr_test
from fastem.comparison.selection import select
from fastem.inputs.tosses import count_tosses
from fastem.models.binomial import BinomialMixture
from fastem.models.latent_class import LatentClass
from fastem.models.multinomial import MultinomialMixture
from fastem.models.split import SplitMultinomial
from fastem.results.fit import Fit, Fits
from fastem.results.status import ConvergenceWarning, IdentifiabilityWarning
from fastem.studies.study import Study, study

__version__ = "0.1.0"

__all__ = [
    "BinomialMixture",
    "ConvergenceWarning",
    "Fit",
    "Fits",
    "IdentifiabilityWarning",
    "LatentClass",
    "MultinomialMixture",
    "SplitMultinomial",
    "Study",
    "count_tosses",
    "lr_test",
    "select",
    "study",
]
