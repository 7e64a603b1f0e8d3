"""The distributions that a mixture's components can have: a folder for each."""
