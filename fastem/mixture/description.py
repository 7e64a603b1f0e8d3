"""A mixture's estimates as a reader wants them: names down, components across, and no more than a screen."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastem.inference.intervals import normal_cutoff
from fastem.mixture.membership import Groups, Logit
from fastem.report import Table, name_column, rounded, shortened
from fastem.solver.solution import ranks_within

if TYPE_CHECKING:
    from fastem.mixture.problem import MixtureProblem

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
    shares: tuple[np.ndarray, np.ndarray | None],
    most_rows: int,
) -> tuple[list[Table], list[str]]:
    """Tables with at most `most_rows` rows in all, and notes on what they leave out."""
    n, membership, features = problem.n_components, problem.membership, problem.feature_names()
    notes: list[str] = []
    matrices = [None if each is None else each.reshape(-1, n) for each in (theta, errors, remarks)]
    estimates = _Shown(*matrices)  # type: ignore[arg-type]
    names = [shortened(name, 20) for name in problem.names_of_components(theta[None])]
    sizes, first = shares[0], problem.n_plain // n
    is_weight = not membership.n_terms and np.allclose(sizes, estimates.values[0], atol=1e-6)
    share_errors = None if shares[1] is None or not membership.n_terms else shares[1][None]
    shown_shares = estimates if is_weight else _Shown(sizes[None], share_errors, np.full((1, n), ""))
    leading = [("share", shown_shares, 0)]
    if not membership.n_terms and not is_weight:
        leading.append(("weight", estimates, 0))

    tables: list[Table] = []
    goes_down = not features and n > _MOST_WITH_ERRORS  # a coin or one rate, of which many fit on a screen
    if goes_down:
        listed = _largest(sizes, most_rows // 2 if membership.n_terms else most_rows, notes)
        columns = [
            (title, [own.cell(term, k) for k in listed]) for title, own, term in [*leading, (problem.key, estimates, 1)]
        ]
        tables, leading, most_rows = (
            [[("component", [names[k] for k in listed]), *columns]],
            [],
            most_rows - len(listed),
        )
    shown = _largest(sizes, _MOST_ACROSS, notes if not goes_down or isinstance(membership, Groups) else [])
    has_errors = len(shown) <= _MOST_WITH_ERRORS
    if not has_errors and not goes_down and errors is not None:
        notes.append(f"The errors of over {_MOST_WITH_ERRORS} components are left out.")

    def table(titles: list[str], rows: list[tuple[list, list]]) -> Table:
        labels, cells = zip(*rows, strict=True)
        columns = [[shortened(each) for each in column] for column in zip(*labels, strict=True)]
        return list(zip([*titles, *(names[k] for k in shown)], [*columns, *(zip(*cells, strict=True))], strict=True))

    def row(labels: list, term: int, source: _Shown = estimates) -> tuple[list, list]:
        return labels, [source.cell(term, k, has_errors) for k in shown]

    top = [row([title], term, source) for title, source, term in leading]
    room = max(most_rows // 2, most_rows - 1 - len(_full_rows(problem)))  # for groups or coefficients
    if isinstance(membership, Groups):
        top += [row([f"group {label}"], first + g) for g, label in enumerate(membership.labels[:room])]
        if membership.n_terms > room:
            notes.append(f"{membership.n_terms - room:,} more groups are left out.")
    if not features and not goes_down:
        top.append(row([problem.key], 1))
    if top:
        tables.append(table(["component"], top))
    most_rows, last = most_rows - len(top), []
    if isinstance(membership, Logit) and n > 1:
        last = [_coefficients(estimates, first, membership, names, room, notes)]
        most_rows -= len(last[0][0][1])
    if membership.n_terms and n == 1:
        notes.append(
            f"The {membership.keyword} have no effect here. They bear only on which component a row is in, and there "
            f"is one: this is no regression of the {problem.key}."
        )
    if not features:
        return tables + last, notes
    if len(rows := _full_rows(problem)) > most_rows and "face" in features:
        notes.append(f"Of {len(rows):,} faces, these are each component's likeliest.")
        faces = _leading_faces(estimates, features["face"], shown, min(most_rows, _LEADING_FACES))
        return [*tables, table(["rank"], faces), *last], notes
    if len(rows) > most_rows:
        rows = _telling_rows(problem, estimates.values, sizes, most_rows, notes)
    profiles = table(list(features), [row([each[a] for each in features.values()], 1 + a) for a in rows])
    return [*tables, profiles, *last], notes


def _largest(shares: np.ndarray, most: int, notes: list[str]) -> list[int]:
    if len(shares) > most:
        notes.append(f"The {len(shares) - most:,} smallest components are left out.")
    return np.sort(np.argsort(-shares, kind="stable")[:most]).tolist()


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


def _telling_rows(
    problem: "MixtureProblem", values: np.ndarray, shares: np.ndarray, most: int, notes: list[str]
) -> list[int]:
    """The features in which the components differ most: one of each item, then a second of each, and so on."""
    items, rows = _items(problem), np.array(_full_rows(problem))
    roots = np.sqrt(values[1 + rows])
    spreads = (roots - (roots @ shares)[:, None]) ** 2 @ shares
    item = np.searchsorted([own.stop for own in items], rows, side="right")
    turns = np.empty(len(rows), np.int64)
    turns[np.lexsort((-spreads, item))] = ranks_within(item)
    if len(items) > most:
        notes.append(f"Of {len(items):,} items, these {most} differ most between the components.")
    if len(rows) > len(items):
        notes.append("Each item shows the categories in which the components differ most.")
    return np.sort(rows[np.lexsort((-spreads, turns))[:most]]).tolist()


def _coefficients(estimates: _Shown, first: int, logit: Logit, names: list[str], most: int, notes: list[str]) -> Table:
    """If there are too many, the intercepts go first, then those without errors, and then the least clear."""
    coef = estimates.values[first:, 1:].T
    errors = np.full(coef.shape, np.nan) if estimates.errors is None else estimates.errors[first:, 1:].T
    with np.errstate(divide="ignore", invalid="ignore"):
        strength = np.where(np.arange(logit.n_terms) > 0, np.where(errors > 0, abs(coef) / errors, 0), -1)
    components, terms = np.divmod(np.sort(np.argsort(-strength.ravel(), kind="stable")[:most]), logit.n_terms)
    if coef.size > most:
        notes.append(f"Of {coef.size:,} coefficients, these {most} are the clearest.")
    notes.append(f"The odds are of being in a component, against component {names[0]}, with Wald's 95% intervals.")
    values, errors = coef[components, terms], errors[components, terms]
    diverges = estimates.remarks[first + terms, 1 + components] == "boundary"
    values = np.where(diverges, np.copysign(np.inf, values), values)
    with np.errstate(over="ignore"):
        ratios = np.exp(values + normal_cutoff(0.95) * errors * np.array([[-1], [1]]))
        columns: dict[str, Any] = {
            "coefficient": values,
            "stderr": errors,
            "odds ratio": np.where(diverges, np.nan, np.exp(values)),
            "low": ratios[0],
            "high": ratios[1],
        }
    return [
        ("component", [names[k + 1] for k in components]),
        ("covariate", [shortened(("intercept", *logit.names)[p]) for p in terms]),
        *((title, [rounded(value, abs(value)) for value in column]) for title, column in columns.items()),
    ]


def naming_columns(problem: "MixtureProblem", theta: np.ndarray) -> dict[str, Any]:
    """For each shown entry: its component, and its group or covariate, item and category."""
    terms, components = np.divmod(problem.layout.shown, problem.n_components)
    first, membership = problem.n_plain // problem.n_components, problem.membership
    names: dict[str, list] = {key: [None, *each] for key, each in problem.feature_names().items()}
    if isinstance(membership, Groups):
        names["group"] = [None] * first + list(membership.labels)
    if isinstance(membership, Logit):
        names["covariate"] = [None] * first + ["intercept", *membership.names]
    columns = {key: name_column(each + [None] * (terms.max() + 1 - len(each)))[terms] for key, each in names.items()}
    return {"component": name_column(problem.names_of_components(theta))[components], **columns}
