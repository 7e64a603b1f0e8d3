"""Fast EM for discrete latent-variable models."""

from fastem.inputs.tosses import count_tosses
from fastem.models.binomial import BinomialMixture
from fastem.results.fit import Fit, Fits
from fastem.results.status import ConvergenceWarning, IdentifiabilityWarning

__version__ = "0.1.0"

__all__ = [
    "BinomialMixture",
    "ConvergenceWarning",
    "Fit",
    "Fits",
    "IdentifiabilityWarning",
    "count_tosses",
]
