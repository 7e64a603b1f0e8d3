"""The cells of a study: each is one condition at one sample size, and draws its replicates in blocks."""

import copy
import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastem.inputs.checks import brief, whole_number
from fastem.inputs.stack import length_of
from fastem.models.base import PublicModel, Truth
from fastem.parallel.streams import Entropy, stream, substream
from fastem.problem.data import Simulator
from fastem.problem.options import Keywords

DESIGN_KEYWORDS = ("tosses", "exposure", "groups", "varying", "covariates", "predictors", "units")
OVERRIDABLE = ("model", "truth", "n", "generate", *DESIGN_KEYWORDS)
_BLOCK_PARAMETERS, _BLOCK_VALUES = 1 << 15, 1 << 20
_GENERATED_ROWS, _MOST_GENERATED = 1 << 18, 500  # in a block
# Users' functions get the replicates in pieces that end at these, and then at every thousand, however many there are.
_FIRST_CUTS, _LATER_CUTS = (0, 25, 50, 100, 200, 300, 400, 500), 1000

type Name = str | int | float | tuple  # of a condition


class Cell(NamedTuple):
    """Its data depend on nothing but `seed`, `key` and the replicate's index."""

    condition: Name | None  # its name, or None in a study without conditions
    key: tuple[int, ...]  # n
    seed: Entropy
    model: PublicModel | None
    truth: Truth | None
    design: dict[str, object]  # keywords of `fit_many` that all replicates share
    generate: Callable | None
    replicator: Simulator | None = None  # without `generate`
    as_data: Callable[[np.ndarray], np.ndarray] | None = None  # from raw replicates to what `simulate` returns
    has_pieces: bool = True  # not in a store from before format version 3

    @property
    def n(self) -> int | tuple[int, ...]:
        return self.key[0] if len(self.key) == 1 else self.key

    @property
    def title(self) -> str:
        return f"n={self.n}" if self.condition is None else f"n={self.n} in condition {self.condition!r}"

    @property
    def block_size(self) -> int:
        """The most replicates in a block. Each is drawn whole, from its own stream. Stores depend on this."""
        if self.replicator is None or self.truth is None:
            return max(1, min(_GENERATED_ROWS // sum(self.key), _MOST_GENERATED))
        return max(1, min(_BLOCK_PARAMETERS // len(self.truth.theta), _BLOCK_VALUES // self.replicator.values_per_set))

    def pieces(self, replicates: range) -> list[range]:
        start, stop = replicates.start, replicates.stop
        cuts = [*_FIRST_CUTS, *range(max(start // _LATER_CUTS, 1) * _LATER_CUTS, stop, _LATER_CUTS)]
        inner = [cut for cut in cuts if start < cut < stop and self.has_pieces]
        return [range(*ends) for ends in itertools.pairwise([start, *inner, stop])]

    def _whole_blocks(self, n_replicates: int) -> list[range]:
        """Those that hold this many. With `generate` each is within a piece, so that a pilot draws little."""
        size = self.block_size
        runs = [range(n_replicates + size)]
        if self.generate is not None:
            runs = self.pieces(range(n_replicates + _LATER_CUTS + size))
        blocks = (own[first : first + size] for own in runs for first in range(0, len(own), size))
        return list(itertools.takewhile(lambda block: block.start < n_replicates, blocks))

    def blocks(self, n_replicates: int) -> list[range]:
        """The replicates in each."""
        return [range(block.start, min(block.stop, n_replicates)) for block in self._whole_blocks(n_replicates)]

    def rng(self, block: int) -> np.random.Generator:
        return stream(self.seed, 0, *self.key, block)

    def batches(self, block: int, replicates: range) -> Iterator[tuple[object, range, int]]:
        """Some replicates of a block, as methods get them: each batch, its replicates, and how many it holds."""
        if self.generate is not None:
            size = len(self._whole_blocks(replicates.stop)[block])
            batch = _checked_batch(self.generate(self.rng(block), self.n, size), size)
            if len(replicates) < size and isinstance(batch, Mapping) and size in self.key:
                yield batch, replicates, size  # what has an entry for each row cannot be told from the replicates
            else:
                yield _first_of(batch, len(replicates), size), replicates, len(replicates)
            return
        assert self.replicator is not None and self.as_data is not None
        first = block * self.block_size
        for raw in self.replicator.raw(self.block_size, replicates.stop - first, self.rng(block)):
            if own := range(max(first, replicates.start), min(first + len(raw), replicates.stop)):
                for piece in self.pieces(own):
                    yield self.as_data(raw[piece.start - first : piece.stop - first]), piece, len(piece)
            first += len(raw)
            if first >= replicates.stop:
                return


def _first_of(batch: object, n: int, size: int) -> object:
    """The first n of `size` replicates. What a dict has of another length serves them all."""
    if n == size:
        return batch
    if isinstance(batch, Mapping):
        return {key: _first_of(values, n, size) for key, values in batch.items()}
    return batch[:n] if length_of(batch) == size and not isinstance(batch, str) else batch  # type: ignore[index]


def _checked_batch(batch: object, n: int) -> object:
    lengths = list(map(length_of, batch.values())) if isinstance(batch, Mapping) else [length_of(batch)]
    if n not in lengths:
        raise ValueError(
            f"it must return {n} replicates along the first axis, or a dict that has them, not {brief(batch)}"
        )
    return batch


def own_copy(batch: object) -> object:
    """So that no method sees what another did to it."""
    return batch.copy() if isinstance(batch, np.ndarray) else copy.deepcopy(batch)


def name_digest(condition: object) -> str:
    return hashlib.sha256(repr(condition).encode()).hexdigest()[:16]


def cells_of(given: Keywords, conditions: object, seed: Entropy, has_methods: bool) -> list[list[Cell]]:
    """For each condition. `given` has the study's own values of what a condition may override."""
    if conditions is None:
        return [_condition_cells(None, given, seed, has_methods)]
    if (
        not isinstance(conditions, Mapping)
        or not conditions
        or not all(isinstance(each, Mapping) for each in conditions.values())
    ):
        raise TypeError(f"conditions must be a dict of named dicts, not {brief(conditions)}")
    grouped = []
    for name, overrides in conditions.items():
        name = _plain_name(name)
        try:
            if unknown := [key for key in overrides if key not in OVERRIDABLE]:
                raise ValueError(f"a condition can override {', '.join(OVERRIDABLE)}, but not {brief(unknown[0])}")
            own_seed = substream(seed, 2, int(name_digest(name), 16))
            grouped.append(_condition_cells(name, {**given, **overrides}, own_seed, has_methods))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"in condition {name!r}: {error}") from error
    return grouped


def _plain_name(name: object) -> Name:
    if isinstance(name, tuple):
        return tuple(map(_plain_name, name))
    if isinstance(name, np.generic):
        name = name.item()
    if not isinstance(name, str | int | float) or name != name:
        raise TypeError(f"a condition's name must be text, a number or a tuple of them, not {brief(name)}")
    return name


def _condition_cells(name: Name | None, given: Keywords, seed: Entropy, has_methods: bool) -> list[Cell]:
    model, truth, n, generate = (given[key] for key in OVERRIDABLE[:4])
    design = {key: given[key] for key in DESIGN_KEYWORDS if given.get(key) is not None}
    if generate is not None and not callable(generate):
        raise TypeError(f"generate must be a function of (rng, n, n_replicates), not {brief(generate)}")
    is_needless = model is None and truth is None and generate is not None and has_methods
    if not is_needless and not isinstance(model, PublicModel):
        raise TypeError(f"model must be a model, such as fastem.BinomialMixture(2), not {brief(model)}")

    def cell(size: object) -> Cell:
        if generate is None:
            known, key, simulator, as_data = model._condition(truth, size, design)
            return Cell(name, key, seed, model, known, design, None, simulator, as_data)
        key = tuple(whole_number(each, "n", 0) for each in size) if np.iterable(size) else (whole_number(size, "n"),)
        return Cell(name, key, seed, model, None if truth is None else model._truth(truth), design, generate)

    cells = list(map(cell, n if np.iterable(n) and not isinstance(n, str) else [n]))
    if not 0 < len(cells) == len({each.key for each in cells}) or not all(sum(each.key) for each in cells):
        raise ValueError(f"n must have one or more values, all different and none 0, not {brief(n)}")
    return cells
