"""A mixture's estimates as a reader wants them: names down, components across, and no more than a screen."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastem.inference.intervals import normal_cutoff
from fastem.models.mixture.membership import Groups, Logit
from fastem.report import Table, rounded, shortened

if TYPE_CHECKING:
    from fastem.models.mixture.problem import MixtureProblem

_MOST_ACROSS, _MOST_WITH_ERRORS = 10, 6  # components
_LEADING_FACES = 10


class _Shown(NamedTuple):
    """Of one fit, as (terms, components) matrices."""

    values: np.ndarray
    errors: np.ndarray | None
    remarks: np.ndarray  # "fixed", "boundary" or nothing, to stand in for an error

    def cell(self, term: int, k: int, with_error: bool = True) -> str:
        scale = float(abs(self.values[term]).max())
        value = str(rounded(self.values[term, k], scale))
        if self.errors is None or not with_error:
            return value
        return f"{value} ({self.remarks[term, k] or rounded(self.errors[term, k], scale)})"


def describe(
    problem: "MixtureProblem",
    theta: np.ndarray,
    errors: np.ndarray | None,
    remarks: np.ndarray,
    shares: np.ndarray,
    most_rows: int,
) -> tuple[list[Table], list[str]]:
    """Tables with at most `most_rows` rows in all, and notes on what they leave out."""
    n, notes = problem.n_components, []
    matrices = [None if each is None else each.reshape(-1, n) for each in (theta, errors, remarks)]
    estimates = _Shown(*matrices)  # type: ignore[arg-type]
    shown = np.sort(np.argsort(-shares, kind="stable")[:_MOST_ACROSS]).tolist()
    if n > _MOST_ACROSS:
        notes.append(f"The {n - _MOST_ACROSS:,} smallest components are left out.")
    across = estimates if len(shown) <= _MOST_WITH_ERRORS else estimates._replace(errors=None)
    names = [shortened(name, 20) for name in problem.names_of_components()]

    def table(titles: list[str], rows: list[tuple[list, list]]) -> Table:
        labels, cells = zip(*rows, strict=True)
        columns = [[shortened(each) for each in column] for column in zip(*labels, strict=True)]
        return list(zip([*titles, *(names[k] for k in shown)], [*columns, *(zip(*cells, strict=True))], strict=True))

    def row(labels: list, term: int) -> tuple[list, list]:
        return labels, [across.cell(term, k) for k in shown]

    first, membership = problem.n_plain // n, problem.membership
    is_weight = not membership.n_terms and np.allclose(shares, estimates.values[0], atol=1e-6)
    top = [row(["share"], 0)] if is_weight else [(["share"], [str(rounded(shares[k])) for k in shown])]
    top += [row(["weight"], 0)] * (not membership.n_terms and not is_weight)
    room = max(most_rows // 2, most_rows - 1 - len(_full_rows(problem)))  # for groups or coefficients
    if isinstance(membership, Groups):
        top += [row([f"group {label}"], first + g) for g, label in enumerate(membership.labels[:room])]
        notes += [f"{membership.n_terms - room:,} more groups are left out."] * (membership.n_terms > room)
    tables, most_rows = [], most_rows - len(top)
    if isinstance(membership, Logit) and n > 1:
        tables.append(_coefficients(estimates, first, membership, names, room, notes))
        most_rows -= len(tables[0][0][1])

    features = problem.feature_names()
    if not features:  # a coin, or one rate
        return [table(["component"], [*top, row([problem.key], 1)]), *tables], notes
    if len(rows := _full_rows(problem)) <= most_rows:
        profiles = table(list(features), [row([each[a] for each in features.values()], 1 + a) for a in rows])
    elif "face" in features:
        notes.append(f"Of {len(rows):,} faces, these are each component's likeliest.")
        profiles = table(["rank"], _leading_faces(estimates, features["face"], shown, min(most_rows, _LEADING_FACES)))
    else:
        profiles = table(list(features), _telling_items(problem, across, shares, shown, most_rows, notes))
    return [table(["component"], top), profiles, *tables], notes


def _items(problem: "MixtureProblem") -> list[range]:
    """Each item's features. Each of several rates is an item."""
    if problem.has_exposure:
        return [range(a, a + 1) for a in range(problem.sizes[0] - 1)]
    stops = np.cumsum(problem.sizes)
    return list(map(range, stops - problem.sizes, stops))


def _full_rows(problem: "MixtureProblem") -> list[int]:
    """Of two categories, the second tells the first."""
    return [a for own in _items(problem) for a in (own[1:] if len(own) == 2 else own)]


def _leading_faces(estimates: _Shown, faces: list, shown: list[int], n: int) -> list[tuple[list, list]]:
    order = np.argsort(-estimates.values[1 : 1 + len(faces)], axis=0, kind="stable")[:n]
    return [
        ([rank + 1], [f"{estimates.cell(1 + own[k], k, False)} {shortened(faces[own[k]], 16)}" for k in shown])
        for rank, own in enumerate(order)
    ]


def _telling_items(
    problem: "MixtureProblem", estimates: _Shown, shares: np.ndarray, shown: list[int], most: int, notes: list[str]
) -> list[tuple[list, list]]:
    """A line for each of the items in which the components differ most."""
    items, names = _items(problem), list(problem.feature_names().values())
    roots = np.sqrt(estimates.values[1 : 1 + items[-1].stop])
    spreads = np.add.reduceat((roots - (roots @ shares)[:, None]) ** 2 @ shares, [own.start for own in items])
    chosen = [items[j] for j in np.sort(np.argsort(-spreads, kind="stable")[:most])]
    if len(chosen) < len(items):
        notes.append(f"Of {len(items):,} items, these {most} differ most between the components.")
    if any(len(own) > 2 for own in chosen):
        notes.append("An item with several categories shows each component's likeliest, and its probability.")

    def line(own: range) -> tuple[list, list]:
        if len(own) <= 2:
            return [each[own[-1]] for each in names], [estimates.cell(1 + own[-1], k) for k in shown]
        likeliest = own.start + roots[own].argmax(axis=0)
        cells = [
            f"{shortened(names[1][likeliest[k]], 16)}: {estimates.cell(1 + likeliest[k], k, False)}" for k in shown
        ]
        return [names[0][own.start], "likeliest"], cells

    return list(map(line, chosen))


def _coefficients(estimates: _Shown, first: int, logit: Logit, names: list[str], most: int, notes: list[str]) -> Table:
    """If there are too many, the intercepts go first, and then those nearest to zero for their errors."""
    coef = estimates.values[first:, 1:].T
    errors = np.full(coef.shape, np.nan) if estimates.errors is None else estimates.errors[first:, 1:].T
    with np.errstate(divide="ignore", invalid="ignore"):
        strength = np.where(np.arange(logit.n_terms) > 0, np.nan_to_num(abs(coef) / errors, nan=np.inf), -1)
    components, terms = np.divmod(np.sort(np.argsort(-strength.ravel(), kind="stable")[:most]), logit.n_terms)
    if coef.size > most:
        notes.append(f"Of {coef.size:,} coefficients, these {most} are the clearest.")
    notes.append(f"The odds are against component {names[0]}, with Wald's 95% intervals.")
    values, errors = coef[components, terms], errors[components, terms]
    with np.errstate(over="ignore"):
        ratios = np.exp(values + normal_cutoff(0.95) * errors * np.array([[-1], [1]]))
        columns: dict[str, Any] = {
            "coefficient": values,
            "stderr": errors,
            "odds ratio": np.exp(values),
            "low": ratios[0],
            "high": ratios[1],
        }
    return [
        ("component", [names[k + 1] for k in components]),
        ("covariate", [shortened(("intercept", *logit.names)[p]) for p in terms]),
        *((title, [rounded(value, abs(value)) for value in column]) for title, column in columns.items()),
    ]


def naming_columns(problem: "MixtureProblem") -> dict[str, Any]:
    """For each shown entry: its component, and its group or covariate, item and category."""
    terms, components = np.divmod(problem.layout.shown, problem.n_components)
    first, membership = problem.n_plain // problem.n_components, problem.membership
    names = {key: ["", *map(str, each)] for key, each in problem.feature_names().items()}
    if isinstance(membership, Groups):
        names["group"] = [""] * first + list(map(str, membership.labels))
    if isinstance(membership, Logit):
        names["covariate"] = [""] * first + ["intercept", *map(str, membership.names)]
    columns = {key: np.array(each + [""] * (terms.max() + 1 - len(each)))[terms] for key, each in names.items()}
    return {
        "component": np.array(problem.names_of_components())[components] if problem.component_names else components,
        **columns,
    }
