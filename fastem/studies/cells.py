"""The cells of a study: each is one condition at one sample size, and draws its replicates in blocks."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastem.inputs.checks import brief, whole_number
from fastem.inputs.stack import length_of
from fastem.models.base import PublicModel, Truth
from fastem.parallel.streams import Entropy, stream, substream
from fastem.problem.data import Simulator
from fastem.problem.options import Keywords

DESIGN_KEYWORDS = ("tosses", "exposure", "groups", "covariates", "predictors", "units")
_OVERRIDABLE = ("model", "truth", "n", "generate", *DESIGN_KEYWORDS)
_BLOCK_PARAMETERS, _BLOCK_VALUES = 1 << 15, 1 << 20
_GENERATED_ROWS, _MOST_GENERATED = 1 << 18, 500  # in a block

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

    @property
    def n(self) -> int | tuple[int, ...]:
        return self.key[0] if len(self.key) == 1 else self.key

    @property
    def title(self) -> str:
        return f"n={self.n}" if self.condition is None else f"n={self.n} in condition {self.condition!r}"

    @property
    def block_size(self) -> int:
        """Part of the checkpoint format: a block is drawn from its own stream, and by a replicator always whole."""
        if self.replicator is None or self.truth is None:
            return max(1, min(_GENERATED_ROWS // sum(self.key), _MOST_GENERATED))
        return max(1, min(_BLOCK_PARAMETERS // len(self.truth.theta), _BLOCK_VALUES // self.replicator.values_per_set))

    def rng(self, block: int) -> np.random.Generator:
        return stream(self.seed, 0, *self.key, block)

    def batches(self, block: int, n: int) -> Iterator[tuple[object, int]]:
        """The first n replicates of a block as methods get them, and how many each batch has."""
        if self.generate is not None:
            yield _checked_batch(self.generate(self.rng(block), self.n, n), n), n
            return
        assert self.replicator is not None and self.as_data is not None
        for raw in self.replicator.raw(self.block_size, self.rng(block)):
            yield self.as_data(raw[:n]), len(raw[:n])
            n -= len(raw)
            if n <= 0:
                return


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
            if unknown := [key for key in overrides if key not in _OVERRIDABLE]:
                raise ValueError(f"a condition can override {', '.join(_OVERRIDABLE)}, but not {brief(unknown[0])}")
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
    model, truth, n, generate = (given[key] for key in _OVERRIDABLE[:4])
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
