"""Fast EM for discrete latent-variable models."""

from fastem.comparison.likelihood_ratio import LikelihoodRatioTest, lr_test
from fastem.comparison.selection import Selection, Selections, select, select_many
from fastem.inference.goodness import GoodnessOfFit
from fastem.inputs.tosses import count_tosses
from fastem.models.binomial import BinomialMixture
from fastem.models.latent_class import LatentClass
from fastem.models.multinomial import MultinomialMixture
from fastem.models.poisson import PoissonMixture
from fastem.models.split_multinomial import SplitMultinomial
from fastem.results.dependence import LocalDependence
from fastem.results.fit import Fit, Fits
from fastem.results.outcomes import OutcomeMeans
from fastem.results.shrinkage import Shrinkage
from fastem.results.status import ConvergenceWarning, IdentifiabilityWarning
from fastem.results.wald import WaldTest
from fastem.storage.archive import _from_bytes as _from_bytes  # pickles name it, so it stays here for good
from fastem.storage.loading import load
from fastem.studies.grid import grid
from fastem.studies.records import Estimates
from fastem.studies.sample_size import SampleSize, sample_size
from fastem.studies.study import study
from fastem.studies.table import Study

__version__ = "0.8.1"

__all__ = [
    "BinomialMixture",
    "ConvergenceWarning",
    "Estimates",
    "Fit",
    "Fits",
    "GoodnessOfFit",
    "IdentifiabilityWarning",
    "LatentClass",
    "LikelihoodRatioTest",
    "LocalDependence",
    "MultinomialMixture",
    "OutcomeMeans",
    "PoissonMixture",
    "SampleSize",
    "Selection",
    "Selections",
    "Shrinkage",
    "SplitMultinomial",
    "Study",
    "WaldTest",
    "count_tosses",
    "grid",
    "load",
    "lr_test",
    "sample_size",
    "select",
    "select_many",
    "study",
]
