"""A survey's clusters and strata."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.sparse import csc_array

from fastem.inputs.checks import brief
from fastem.inputs.columns import Column, distinct_values, one_column
from fastem.inputs.distinct import distinct, owners_of
from fastem.inputs.stack import Stack

SURVEY_KEYWORDS = ("clusters", "strata")


@dataclass(frozen=True, eq=False)
class Clustering:
    """Clusters are numbered by data set, and then by stratum. Without `clusters=`, each row is one.

    A cluster stays in its stratum when its rows are gone, or have no weight: it was still drawn.
    """

    of_row: np.ndarray
    positions: np.ndarray  # each row's number in its data set, as that was given
    strata: np.ndarray  # of each cluster, numbered from 0
    keys: np.ndarray  # (clusters, 2): numbers for each one's labels, which are the same in any call

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self | None:
        if "clusters" not in arrays:
            return None
        return cls(arrays["clusters"], arrays["positions"], arrays["strata"], arrays["cluster_keys"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"clusters": self.of_row, "positions": self.positions, "strata": self.strata, "cluster_keys": self.keys}

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        of_row, strata, n_clusters, n_strata = [], [], 0, 0
        for part in parts:
            of_row.append(part.of_row + n_clusters)
            strata.append(part.strata + n_strata)
            n_clusters, n_strata = n_clusters + len(part.strata), n_strata + len(part.sizes)
        positions, keys = [part.positions for part in parts], [part.keys for part in parts]
        return cls(*map(np.concatenate, (of_row, positions, strata, keys)))

    def take(self, rows: slice | np.ndarray) -> Self:
        """Without the strata before and after theirs, such as those of other data sets."""
        of_row = self.of_row[rows]
        lowest, highest = self.strata[[of_row.min(), of_row.max()]] if len(of_row) else (0, -1)
        first, stop = np.searchsorted(self.strata, [lowest, highest + 1]).tolist()
        return type(self)(of_row - first, self.positions[rows], self.strata[first:stop] - lowest, self.keys[first:stop])

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each stratum's number of clusters."""
        return np.bincount(self.strata)

    @property
    def corrections(self) -> np.ndarray:
        """For each cluster, n/(n - 1) of its stratum."""
        return (self.sizes / (self.sizes - 1))[self.strata]

    def totals(self, weights: np.ndarray, figures: np.ndarray) -> np.ndarray:
        """Each cluster's weighted sums of `figures` (rows, ...)."""
        sums = csc_array((weights, self.of_row, np.arange(len(weights) + 1)), (len(self.strata), len(weights)))
        return np.reshape(sums @ figures.reshape(len(weights), -1), (len(self.strata), *figures.shape[1:]))

    def centred(self, totals: np.ndarray) -> np.ndarray:
        """Totals (..., clusters, figures), less the mean of each one's stratum."""
        means = np.add.reduceat(totals, np.cumsum(self.sizes) - self.sizes, axis=-2) / self.sizes[:, None]
        return totals - means[..., self.strata, :]

    def counts(self, is_counted: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In each data set, the number of clusters and of strata that have any of these rows."""
        sets = owners_of(bounds)[is_counted]
        of_cluster, of_stratum = np.full(len(self.strata), -1), np.full(len(self.sizes), -1)
        of_cluster[self.of_row[is_counted]] = sets
        of_stratum[self.strata[of_cluster >= 0]] = of_cluster[of_cluster >= 0]
        n_clusters, n_strata = (np.bincount(own + 1, minlength=len(bounds))[1:] for own in (of_cluster, of_stratum))
        return n_clusters, n_strata

    def resampled(self, n_sets: int, rng: np.random.Generator) -> np.ndarray:
        """What each replicate multiplies each row's weight by. It draws n - 1 of a stratum's n (Rao & Wu 1988)."""
        n_clusters, strata = len(self.strata), np.arange(len(self.sizes)).repeat(self.sizes - 1)
        drawn = np.searchsorted(self.strata, strata) + rng.integers(self.sizes[strata], size=(n_sets, len(strata)))
        drawn += n_clusters * np.arange(n_sets)[:, None]
        times = np.bincount(drawn.ravel(), minlength=n_sets * n_clusters).reshape(n_sets, n_clusters)
        return (times * self.corrections)[:, self.of_row]

    def places_in(self, other: Self) -> np.ndarray:
        """For one data set: where each cluster is among another's, by its labels, or -1."""
        if np.array_equal(self.keys, other.keys):
            return np.arange(len(self.keys))
        ours, theirs = np.split(distinct(np.vstack([self.keys, other.keys]))[1], [len(self.keys)])
        places = np.full(len(ours) + len(theirs), -1)
        places[theirs] = np.arange(len(theirs))
        return places[ours]


def survey_keywords(data: Mapping[str, object]) -> tuple[str, ...]:
    """Those that a call gave."""
    return tuple(name for name in SURVEY_KEYWORDS if data.get(name) is not None)


def read_clustering(data: Mapping[str, object], stack: Stack) -> Clustering | None:
    """From a call's data. A label of a cluster may be used again in another stratum."""
    columns = {name: one_column(data[name], name, stack) for name in survey_keywords(data)}
    if not columns:
        return None
    sets = owners_of(stack.bounds)
    positions = np.arange(stack.n_rows) - stack.bounds[sets]
    strata, stratum_keys = _coded(columns["strata"]) if "strata" in columns else (np.zeros_like(sets), np.zeros(1))
    clusters, keys = _coded(columns["clusters"]) if "clusters" in columns else (positions, np.arange(stack.n_rows))
    within_sets = distinct_values(sets * len(stratum_keys) + strata)[1]
    pairs, of_row = distinct_values(within_sets * len(keys) + clusters)
    examples = np.empty(len(pairs), np.int64)
    examples[of_row] = np.arange(stack.n_rows)
    labels = np.column_stack([stratum_keys[strata[examples]], keys[clusters[examples]]])
    clustering = Clustering(of_row.astype(np.int32), positions.astype(np.int32), within_sets[examples], labels)
    if (is_lonely := clustering.sizes[clustering.strata] == 1).any():
        row = int(examples[is_lonely.argmax()])
        where = f" in replicate {sets[row]}" if stack.many else ""
        if "strata" not in columns:
            raise ValueError(f"clusters has only one label{where}, but errors need at least two clusters")
        raise ValueError(
            f"stratum {brief(columns['strata'].values[row])} has only one {'cluster' if len(columns) > 1 else 'row'}"
            f"{where}, so its variance is unknown. Merge it with a similar stratum. To fit part of a survey, keep the "
            "other rows, with sample_weight 0"
        )
    return clustering


def _coded(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Each row's level, and a number for each level's label."""
    if column.values.dtype.kind in "biuf":
        levels, codes = distinct_values(column.numbers())
        return codes, levels + 0.0
    codes, labels = column.labels()
    digests = (hashlib.blake2b(str(label).encode(), digest_size=6).digest() for label in labels)
    return codes, np.fromiter(map(int.from_bytes, digests), float)
