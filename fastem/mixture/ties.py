"""Parameters that are equal: from a user's numbers to the entries that are copies of others."""

import math

import numpy as np

from fastem.inputs.checks import brief, check_counts, numeric
from fastem.problem.layout import PADDING, ShapeError


def tie_numbers(given: object, label: str, shape: tuple[int, ...]) -> np.ndarray:
    """True stands for the same numbers in every component, and False for no ties."""
    if not isinstance(given, bool | np.bool_):
        return numeric(given, label)
    return np.broadcast_to(np.arange(math.prod(shape[1:])).reshape(shape[1:]) if given else -1, shape)


def tied_entries(
    given: object, key: str, places: np.ndarray, simplex: np.ndarray, earlier: np.ndarray | None
) -> np.ndarray:
    """`Space.ties` for numbers that are shaped like the `places` of params[key], added to the `earlier` keys'."""
    label = f"equal[{key!r}]"
    numbers = tie_numbers(given, label, places.shape)
    if numbers.shape != places.shape:
        raise ShapeError.of(label, places.shape, numbers.shape)
    exists = places != PADDING
    check_counts(numbers[exists], label, lambda i: f"entry {np.argwhere(exists)[i].tolist()}", -1)
    number = np.full(len(simplex), -1)
    number[places[exists]] = numbers[exists]

    def named(vector: np.ndarray) -> str:
        position = np.argwhere(np.isin(places, vector))[0].tolist()
        return f"{key}{position[:-1] or position}, numbered {brief(number[vector].tolist())}"

    order = np.argsort(simplex, kind="stable")
    ties = np.arange(len(simplex)) if earlier is None else earlier.copy()
    first_with: dict[int, np.ndarray] = {}  # the first vector to have each number
    for vector in np.split(order, np.flatnonzero(np.diff(simplex[order])) + 1):
        own = number[vector].tolist()
        for shared in set(own) - {-1}:
            first = first_with.setdefault(shared, vector)
            theirs = number[first].tolist()
            if first is not vector and (sorted(own) != sorted(theirs) or own.count(-1) > 1):
                raise ValueError(
                    f"in equal, {named(vector)}, shares the number {shared} with {named(first)}. Probability vectors "
                    "that share a number must be rearrangements of each other, entry for entry"
                )
            # A single entry without a number is what the others leave.
            for each in [shared, -1] if first is not vector and -1 in own else [shared]:
                ties[vector[number[vector] == each]] = first[theirs.index(each)]
    return ties


def split_kinds(kinds: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """Components stay of one kind only if trading their places leaves the same entries tied."""
    sources, split = ties.reshape(-1, len(kinds)), np.arange(len(kinds))
    for k in range(len(kinds)):
        for other in np.unique(split[:k][kinds[:k] == kinds[k]]):
            traded = sources.copy()
            traded[:, [k, other]] = sources[:, [other, k]]
            if np.array_equal(traded.ravel()[ties], traded.ravel()):
                split[k] = other
                break
    return np.unique(split, return_inverse=True)[1]
