"""A mixture's estimates as a reader wants them: names down, components across, and no more than a screen."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastem.mixture.abilities import Measured, Regression
from fastem.mixture.mixture import Mixture
from fastem.mixture.views.names import component_names, feature_keys, feature_names
from fastem.problem.solution import ranks_within
from fastem.report import Table, beside, rounded, shortened
from fastem.solver.kinds import INFINITE

_MOST_ACROSS, _MOST_WITH_ERRORS = 10, 6  # components
_LEADING_FACES = 10
_STATISTICS: dict[str | None, str] = {"means": "mean", "variances": "sd", "rates": "rate"}


class Estimates(NamedTuple):
    """Of one fit."""

    values: np.ndarray
    errors: np.ndarray | None
    remarks: np.ndarray  # "fixed", "boundary" or nothing, to stand in for an error

    def as_matrices(self, n_components: int) -> Estimates:
        """(terms, components), as `cell` takes them."""
        errors = None if self.errors is None else self.errors.reshape(-1, n_components)
        return Estimates(self.values.reshape(-1, n_components), errors, self.remarks.reshape(-1, n_components))

    def cell(self, term: int, k: int, with_error: bool = True, spread: float | None = None) -> str:
        """With the `spread` of a measurement, to the digits that matter beside it."""
        scale = float(abs(self.values[term]).max())
        write = functools.partial(rounded, scale=scale) if spread is None else functools.partial(beside, spread)
        value = str(write(self.values[term, k]))
        if self.errors is None or not with_error:
            return value
        return f"{value} ({self.remarks[term, k] or write(self.errors[term, k])})"

    def with_deviations(self, terms: np.ndarray) -> Estimates:
        """In place of these variances."""
        values, errors = self.values.copy(), None if self.errors is None else self.errors.copy()
        values[terms] **= 0.5
        if errors is not None:
            errors[terms] /= 2 * values[terms]
        return Estimates(values, errors, self.remarks)


class _Row(NamedTuple):
    labels: list
    source: Estimates
    term: int
    spread: float | None = None
    deviation: int | None = None  # the term that follows a mean, in place of its error

    def cell(self, k: int, with_error: bool = True) -> str:
        if self.deviation is None:
            return self.source.cell(self.term, k, with_error, self.spread)
        return " ± ".join(self.source.cell(term, k, False, self.spread) for term in (self.term, self.deviation))


class Description:
    """`tables` with at most `most_rows` rows in all, and `notes` on what they leave out.

    `shares` are the components' mean responsibilities. An interval reaches `cutoff` errors to each side.
    """

    def __init__(
        self, mixture: Mixture, estimates: Estimates, shares: Estimates, most_rows: int, cutoff: float
    ) -> None:
        self._cutoff = cutoff
        estimates, shares = estimates.as_matrices(mixture.n_components), shares.as_matrices(mixture.n_components)
        self._mixture, self._estimates, self._sizes, self._room = mixture, estimates, shares.values[0], most_rows
        self._names = [shortened(name, 20) for name in component_names(mixture, estimates.values.reshape(1, -1))]
        self._keys, self._features = feature_keys(mixture), feature_names(mixture)
        self._groups = self._features.pop("group", [None] * mixture.n_features)  # of the features of varying items
        keys = list(dict.fromkeys(filter(None, self._keys)))
        regression = mixture.families[0] if isinstance(mixture.families[0], Regression) else None
        if regression is not None:
            self._features = {}
        elif any(isinstance(family, Measured) for family in mixture.families):
            categories = self._features.pop("category", None)
            titles = [_STATISTICS.get(key, own) for key, own in zip(self._keys, categories or self._keys, strict=True)]
            self._features["category" if categories else ""] = titles
        elif len(keys) > 1:
            self._features = {"parameter": self._keys, **self._features}
        self.tables: list[Table] = []
        self.notes: list[str] = []

        membership, n = mixture.membership, mixture.n_components
        top = self._leading_rows(shares)
        position = len(top)  # of any groups
        if not self._features:
            top += [_Row([key], estimates, a) for a, key in enumerate(self._keys) if key not in (None, "effects")]
        goes_down = not self._features and n > _MOST_WITH_ERRORS  # one number each, of which many fit on a screen
        if goes_down:
            self._list_downwards(top)
            top, position = [], 0
        self._shown = self._largest(_MOST_ACROSS, with_note=not goes_down or bool(membership.group_labels))
        if len(self._shown) > _MOST_WITH_ERRORS and not goes_down and estimates.errors is not None:
            self.notes.append(f"The errors of over {_MOST_WITH_ERRORS} components are left out.")

        room = max(self._room // 2, self._room - 1 - len(self._full_rows()))  # for groups or coefficients
        top[position:position] = self._group_rows(room)
        if top:
            self.tables.append(self._table(["component"], top))
            self._room -= len(top)
        has_effects = regression is not None and bool(regression.predictor_names)
        last = (
            [self._coefficients(self._room // 2 if has_effects else room)]
            if membership.covariate_names and n > 1
            else []
        )
        if membership.n_terms and n == 1:
            self.notes.append(
                f"The {membership.keyword} have no effect here. They bear only on which component a row is in, and "
                f"there is one: this is no regression of the {' or '.join(keys)}."
            )
        if self._features:
            self.tables += self._profile_tables()
        if regression is not None and has_effects:
            self.tables.append(self._effects(regression))
        self.tables += last

    @property
    def has_brackets(self) -> bool:
        """Whether any table shows errors in them."""
        last_cells = [str(table[-1][1][-1]) for table in self.tables]
        return any(cell.endswith(")") for cell in last_cells)

    def _leading_rows(self, shares: Estimates) -> list[_Row]:
        """The weights get a row of their own only where they are not the shares."""
        if self._mixture.membership.n_terms:
            return [_Row(["share"], shares, 0)]
        if np.allclose(self._sizes, self._estimates.values[0], atol=1e-6):
            return [_Row(["share"], self._estimates, 0)]
        return [_Row(["share"], shares, 0), _Row(["weight"], self._estimates, 0)]

    def _largest(self, most: int, with_note: bool = True) -> list[int]:
        if len(self._sizes) > most and with_note:
            self.notes.append(f"The {len(self._sizes) - most:,} smallest components are left out.")
        return np.sort(np.argsort(-self._sizes, kind="stable")[:most]).tolist()

    def _list_downwards(self, rows: list[_Row]) -> None:
        listed = self._largest(self._room // 2 if self._mixture.membership.n_terms else self._room)
        columns = [(row.labels[0], [row.cell(k) for k in listed]) for row in rows]
        self.tables.append([("component", [self._names[k] for k in listed]), *columns])
        self._room -= len(listed)

    def _table(self, titles: Sequence[str], rows: list[_Row]) -> Table:
        with_errors = len(self._shown) <= _MOST_WITH_ERRORS
        labels = zip(*(row.labels for row in rows), strict=True)
        table = [
            (title, ["" if each is None else shortened(each) for each in column])
            for title, column in zip(titles, labels, strict=True)
        ]
        return table + [(self._names[k], [row.cell(k, with_errors) for row in rows]) for k in self._shown]

    def _group_rows(self, most: int) -> list[_Row]:
        labels, first = self._mixture.membership.group_labels, self._mixture.n_features
        if len(labels) > most:
            self.notes.append(f"{len(labels) - most:,} more groups are left out.")
        return [_Row([f"group {label}"], self._estimates, first + g) for g, label in enumerate(labels[:most])]

    def _items(self) -> np.ndarray:
        """A number for each feature, which is the same for the categories of one item."""
        profile = self._mixture.profile
        if any(isinstance(family, Measured) for family in self._mixture.families):
            return np.append(-1, np.arange(len(profile.item_sizes)).repeat(profile.item_sizes))
        return np.append(-1, profile.simplex)

    def _full_rows(self) -> np.ndarray:
        """The features that are parameters. Of two categories, the second tells the first."""
        items, rows = self._items(), np.flatnonzero([key is not None for key in self._keys])
        is_first_of_two = (np.bincount(items[1:])[items[rows]] == 2) & (items[rows - 1] != items[rows])
        is_first_of_two &= np.isin(rows + 1, rows)
        return rows if not self._features else rows[~is_first_of_two]

    def _profile_tables(self) -> list[Table]:
        """Of the features that all groups share, and of any others."""
        rows = self._full_rows()
        varies = np.array([self._groups[a] is not None for a in rows])
        if not varies.any():
            return [self._profiles(rows)]
        by_group = self._side_by_side(rows[varies], max(self._room - (~varies).sum(), self._room // 2))
        self._room -= len(by_group[0][1]) + 2
        return [by_group] if varies.all() else [self._profiles(rows[~varies]), by_group]

    def _side_by_side(self, rows: np.ndarray, most: int) -> Table:
        """The groups across. If there is no room for all features, those in which the groups differ most."""
        groups = list(dict.fromkeys(self._groups[a] for a in rows))
        copies = np.array([[a for a in rows if self._groups[a] == group] for group in groups]).T
        profiles = self._estimates.values[1 : self._mixture.n_features].T
        gaps = np.ptp(self._mixture.profile.coordinates(profiles)[self._shown][:, copies - 1], axis=2)
        kept = np.sort(np.argsort(-gaps, axis=None, kind="stable")[:most])
        if gaps.size > most:
            self.notes.append(f"Of {gaps.size:,} figures that vary, these {most} differ most between the groups.")
        if len(groups) > _MOST_ACROSS:
            self.notes.append(f"The items of {len(groups) - _MOST_ACROSS:,} more groups are left out.")
        (shown, spreads), with_errors = self._with_deviations(), len(groups) <= _MOST_WITH_ERRORS
        lines = [(self._shown[i], copies[j]) for i, j in zip(*np.unravel_index(kept, gaps.shape), strict=True)]
        table = [("component", [self._names[k] for k, _ in lines])]
        table += [(title, [shortened(names[own[0]]) for _, own in lines]) for title, names in self._features.items()]
        for g, group in enumerate(groups[:_MOST_ACROSS]):
            cells = [shown.cell(own[g], k, with_errors, spreads.get(own[0])) for k, own in lines]
            table.append((f"group {shortened(group, 20)}", cells))
        return table

    def _variances(self) -> np.ndarray:
        """Their features, and those of their means."""
        of_variances = self._mixture.profile.variances
        return np.empty((2, 0), int) if of_variances is None else 1 + np.array(of_variances[:2])

    def _with_deviations(self) -> tuple[Estimates, dict[int, float]]:
        """In place of variances, and for each Gaussian feature its item's largest."""
        variances, means = self._variances()
        shown, pairs = self._estimates.with_deviations(variances), zip(means, variances, strict=True)
        return shown, {a: shown.values[own].max() for mean, own in pairs for a in (mean, own)}

    def _profiles(self, rows: np.ndarray) -> Table:
        if len(rows) > self._room and "face" in self._features:
            self.notes.append(f"Of {len(rows):,} faces, these are each component's likeliest.")
            return self._leading_faces(min(self._room, _LEADING_FACES))
        (variances, means), (shown, spreads), deviations = self._variances(), self._with_deviations(), {}
        if len(rows) > self._room and len(variances):
            self.notes.append("A mean is followed by ± its class's standard deviation.")
            rows, deviations = np.setdiff1d(rows, variances), dict(zip(means, variances, strict=True))
        if len(rows) > self._room:
            rows = self._telling_rows(rows)
        columns = self._features.values()
        named = [_Row([names[a] for names in columns], shown, a, spreads.get(a), deviations.get(a)) for a in rows]
        return self._table(list(self._features), named)

    def _leading_faces(self, n: int) -> Table:
        faces, estimates = self._features["face"], self._estimates
        order = 1 + np.argsort(-estimates.values[1 : len(faces)], axis=0, kind="stable")[:n]
        table = [("rank", [str(rank + 1) for rank in range(len(order))])]
        for k in self._shown:
            cells = [f"{estimates.cell(a, k, with_error=False)} {shortened(faces[a], 16)}" for a in order[:, k]]
            table.append((self._names[k], cells))
        return table

    def _telling_rows(self, rows: np.ndarray) -> np.ndarray:
        """Those in which the components differ most: one of each item, then a second of each, and so on."""
        profiles = self._estimates.values[1 : self._mixture.n_features].T
        points = self._mixture.profile.coordinates(profiles).T[rows - 1]
        spreads = (points - (points @ self._sizes)[:, None]) ** 2 @ self._sizes
        items, turns = self._items()[rows], np.empty(len(rows), np.int64)
        turns[np.lexsort((-spreads, items))] = ranks_within(items)
        n_items = len(np.unique(items))
        if n_items > self._room:
            self.notes.append(f"Of {n_items:,} items, these {self._room} differ most between the components.")
        if len(rows) > n_items:
            self.notes.append("Each item shows the categories in which the components differ most.")
        return np.sort(rows[np.lexsort((-spreads, turns))[: self._room]])

    def _coefficients(self, most: int) -> Table:
        self.notes.append(
            f"The odds are of being in a component, against component {self._names[0]}, with Wald's 95% intervals."
        )
        names, mixture = self._mixture.membership.covariate_names, self._mixture
        is_shown = np.broadcast_to(np.arange(mixture.n_components)[:, None] > 0, (mixture.n_components, 1 + len(names)))
        return self._ratios(mixture.n_features, names, is_shown, most, ("covariate", "coefficient", "odds ratio"))

    def _effects(self, family: Regression) -> Table:
        self.notes.append(
            f"The {family.ratio}s are within a component, for one unit of a predictor, with Wald's 95% intervals. An "
            "intercept's is the baseline."
        )
        terms = slice(1, 2 + len(family.predictor_names))
        is_shown = ((self._estimates.remarks[terms] != "fixed") | (self._estimates.values[terms] != 0)).T
        return self._ratios(1, family.predictor_names, is_shown, self._room, ("predictor", "effect", family.ratio))

    def _ratios(self, first: int, names: Sequence, is_shown: np.ndarray, most: int, titles: tuple[str, ...]) -> Table:
        """Of the coefficients from row `first` on, of which `is_shown` is (components, terms).

        If there are too many, the intercepts go first, then those without errors, and then the least clear.
        """
        (components, terms), estimates = np.nonzero(is_shown), self._estimates
        values, remarks = estimates.values[first + terms, components], estimates.remarks[first + terms, components]
        errors = (
            np.full(len(terms), np.nan) if estimates.errors is None else estimates.errors[first + terms, components]
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            strength = np.where(terms == 0, -1, np.where(errors > 0, abs(values) / errors, 0))
        kept = np.sort(np.argsort(-strength, kind="stable")[:most])
        self._room -= len(kept)
        if len(terms) > most:
            self.notes.append(f"Of {len(terms):,} {titles[1]}s, these {most} are the clearest.")
        diverges = remarks == "boundary"
        values = np.where(diverges | (abs(values) == INFINITE), np.copysign(np.inf, values), values)
        with np.errstate(over="ignore"):
            columns = {
                titles[1]: values,
                "stderr": errors,
                titles[2]: np.where(diverges, np.nan, np.exp(values)),
                "low": np.exp(values - self._cutoff * errors),
                "high": np.exp(values + self._cutoff * errors),
            }
        return [
            ("component", [self._names[k] for k in components[kept]]),
            (titles[0], [shortened(("intercept", *names)[p]) for p in terms[kept]]),
            *((title, [rounded(value, abs(value)) for value in column[kept]]) for title, column in columns.items()),
        ]
