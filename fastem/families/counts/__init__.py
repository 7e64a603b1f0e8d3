"""Tables of counts, dense or sparse, whose log-densities are linear in the counts. Two families share this."""
