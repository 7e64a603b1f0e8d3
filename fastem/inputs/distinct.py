"""Finding the equal rows of a table, and summing within groups of columns."""

import numpy as np


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each distinct row, in sorted order, and which of those each row is."""
    rows = np.ascontiguousarray(np.packbits(rows, axis=1) if rows.dtype == bool else rows)
    keys = rows.view(f"V{rows[0].nbytes}").ravel()  # each row's bytes as one value
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first, which


def equal_rows(rows: np.ndarray) -> list[np.ndarray]:
    """The numbers of the rows, in sets that are equal."""
    which = distinct(rows)[1]
    return np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])


def sums_within(amounts: np.ndarray, groups: np.ndarray, n: int) -> np.ndarray:
    """Each row's amounts, summed within each of n groups of columns."""
    cells = np.arange(len(amounts))[:, None] * n + groups
    return np.bincount(cells.ravel(), amounts.ravel(), len(amounts) * n).reshape(-1, n)


def owners_of(bounds: np.ndarray) -> np.ndarray:
    """For each row, the number of the range bounds[i]..bounds[i + 1] that has it."""
    return np.arange(len(bounds) - 1).repeat(np.diff(bounds))


def matched_rows(wanted: np.ndarray, offered: np.ndarray) -> list[int | None]:
    """For each wanted row, an offered one that is equal but for rounding, and not yet taken."""
    chosen: list[int | None] = []
    for row in wanted:
        same = np.flatnonzero(abs(offered - row).max(axis=1) <= 1e-9 * abs(row).max())
        chosen.append(next((j for j in same.tolist() if j not in chosen), None))
    return chosen
