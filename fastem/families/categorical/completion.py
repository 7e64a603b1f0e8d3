"""Categories that an item takes from other items, so that the same answer has the same place in `probs`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from fastem.families.categorical.categories import Categories, find_category
from fastem.families.categorical.responses import column_name
from fastem.inputs.checks import brief
from fastem.inputs.levels import in_order


def completed(
    found: Categories, listed: list[tuple], declared: dict[int, tuple], numbers: np.ndarray | None, names: Sequence
) -> Categories:
    """Add to the categories `found` in each item those that it lacks: of the items tied to it, or a second answer.

    `listed` categories stay as they are. `numbers` are those of `equal`, which ties entries with the same number.
    """
    categories = list(found)
    if numbers is not None and numbers.ndim == 3 and numbers.shape[1] == len(found):
        for items in tied_items(numbers, [len(own) for own in found]):
            shared = _shared_categories(items, found, listed, declared, numbers, names)
            if shared is not None:
                for j in items:
                    categories[j] = listed[j] or shared
    if constant := [j for j, own in enumerate(categories) if len(own) == 1 and not listed[j]]:
        pairs = [pair for pair, _ in Counter(own for own in categories if len(own) == 2).most_common()]
        varying = [own for own in categories if len(own) > 1]
        if not pairs and (not varying or any(0 in own for own in varying)):  # answers are counted from 0
            pairs = [(0, 1)]
        for j in constant:
            categories[j] = _pair_with(categories[j][0], [declared.get(j, ()), *pairs])
    return tuple(categories)


def _pair_with(value: object, pairs: list[tuple]) -> tuple:
    """The categories of an item that everyone answered alike: the first pair that has that answer, if any does."""
    if isinstance(value, bool):
        return False, True
    for pair in pairs:
        if len(pair) == 2 and find_category(value, pair) >= 0:
            return pair
    return (value,)


def tied_items(numbers: np.ndarray, sizes: list[int]) -> list[list[int]]:
    """The sets of two or more items that shared numbers link. An item has at least its first sizes[j] categories."""
    is_tied = (numbers >= 0) & (np.arange(numbers.shape[2]) < np.array(sizes)[:, None])
    distinct, which = np.unique(numbers[is_tied], return_inverse=True)
    # A graph with a node for each item and each number, and an edge where the item has that number.
    n_nodes = len(sizes) + len(distinct)
    items = np.nonzero(is_tied)[1]
    links = coo_array((np.ones(len(items)), (items, len(sizes) + which)), (n_nodes, n_nodes))
    sets = connected_components(links, directed=False)[1][: len(sizes)]
    return [np.flatnonzero(sets == own).tolist() for own in np.flatnonzero(np.bincount(sets) > 1)]


def _shared_categories(
    items: list[int],
    found: Categories,
    listed: list[tuple],
    declared: dict[int, tuple],
    numbers: np.ndarray,
    names: Sequence,
) -> tuple | None:
    """The categories that tied items share, or None where the user has said which answers go together."""
    unlisted = [j for j in items if not listed[j]]
    if not unlisted:
        return None
    answers = {answer for j in unlisted for answer in found[j]}
    n_numbered = int(np.flatnonzero((numbers[:, items] >= 0).any(axis=(0, 1))).max()) + 1
    # Listed categories come first, then a declared order, and then any item that has all the answers.
    for j in sorted(items, key=lambda j: (not listed[j], j not in declared)):
        if all(find_category(answer, found[j]) >= 0 for answer in answers):
            return found[j]
    if len(unlisted) == len(items) and len(answers) == n_numbered:
        return in_order(answers, next((declared[j] for j in items if j in declared), None))
    scales = {found[j] for j in items}
    are_disjoint = sum(map(len, scales)) == len(set().union(*scales))
    if are_disjoint and all(listed[j] or j in declared for j in items):
        return None
    one = items[0]
    other = next(j for j in items if set(found[j]) != set(found[one]))
    raise ValueError(
        f"equal ties {column_name(names, one)}, which has {brief(list(found[one]))}, to {column_name(names, other)}, "
        f"which has {brief(list(found[other]))}. List both in categories=, with the same answer in the same place"
    )
