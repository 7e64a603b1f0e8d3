"""What a split multinomial's plot shows."""

import numpy as np
lazy from matplotlib.axes import Axes

from fastem.plots.fits import plot_cells
from fastem.trees.tree import Trees


def plot_trees(trees: Trees, theta: np.ndarray, counts: np.ndarray, ax: Axes | None) -> Axes:
    """Observed and fitted counts. Cells without names are numbered within their trees."""
    names = list(trees.equations.cell_names)
    if not trees.equations.is_named:
        numbers = np.arange(len(counts)) - trees.bounds[trees.tree_of]
        is_one_tree = len(trees.bounds) == 2
        names = [
            f"{cell}" if is_one_tree else f"{tree}.{cell}" for tree, cell in zip(trees.tree_of, numbers, strict=True)
        ]
    return plot_cells(ax, names, counts, trees.totals(counts)[trees.tree_of] * trees.terms.probabilities(theta))
