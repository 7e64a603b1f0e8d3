"""Fitting, for any model: the parameter space, the solver's driver, the choice of starts, and threads."""
