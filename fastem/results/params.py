"""Users' pickles of `fit.params` name this module."""

from fastem.problem.params import Params as Params
