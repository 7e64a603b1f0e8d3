"""From the arguments of a call to a mixture's rows, in memory or in chunks."""
